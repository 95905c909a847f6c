import {get, tablePath} from './api.js';
import {fill, h, instant} from './dom.js';

// steps gives the stops of a table's slider. Without them an instant can still be typed.
export const steps = (table, signal) => get(tablePath(table.id, 'activity'), {}, signal).then(activity => activity.steps, () => []);

// slider picks an instant: by its stops, of which the last is now, or as text. An empty one is now.
export function slider(table, label, name, initial, stopsSoon, picked) {
  const range = h('input', {type: 'range', id: `${name}-slider`, min: 0, max: 0, disabled: true, 'aria-label': `${label}, on a slider`});
  const text = h('input.instant', {type: 'text', id: name, value: initial, placeholder: 'now', spellcheck: 'false', autocomplete: 'off'});
  const [bars, first] = [h('div.bars', {'aria-hidden': 'true'}), h('span')];
  let stops = [];
  let pending;

  function move(position) {
    range.value = position;
    range.ariaValueText = instant(stops[position]?.at ?? 'now');
    [...bars.children].forEach((bar, i) => bar.classList.toggle('past', i <= position));
  }

  function follow() {
    const wanted = place(table, text.value);
    const after = stops.findIndex(stop => place(table, stop.at) > wanted);
    move(!text.value || Number.isNaN(wanted) ? stops.length : after < 0 ? stops.length - 1 : Math.max(after - 1, 0));
  }

  range.oninput = () => {
    move(range.valueAsNumber);
    text.value = stops[range.valueAsNumber]?.at ?? '';
    clearTimeout(pending);
    pending = setTimeout(() => picked(text.value), 80);
  };
  text.onchange = () => {
    follow();
    picked(text.value.trim());
  };
  stopsSoon.then(found => {
    stops = found;
    // The first step is mostly a copy of the whole table, which would flatten the rest.
    const most = Math.max(1, ...stops.slice(1).map(stop => stop.changes));
    fill(bars, [...stops, {changes: 0}].map(stop => h('span', {style: {height: `${100 * Math.sqrt(Math.min(stop.changes / most, 1))}%`}})));
    fill(first, instant(stops[0]?.at ?? ''));
    Object.assign(range, {max: stops.length, disabled: stops.length === 0});
    follow();
  });
  return h('div.slider', {},
    h('div.field', {}, h('label', {for: name}, label), text),
    h('div.track', {}, bars, range, h('div.axis', {}, first, h('span', {}, 'now'))));
}

// place turns a value of a table's sequence into something that compares, or NaN. It only places things on the screen.
export function place(table, text) {
  if (table.sequence === 'string') return text;
  if (!/^(date|timestamp)/.test(table.sequence)) return Number(text);
  const ago = /^([\d.]+) ?([smhd])\w* ago$/.exec(text);
  if (ago) return Date.now() - ago[1] * {s: 1e3, m: 6e4, h: 36e5, d: 864e5}[ago[2]];
  return Date.parse(/:\d\d(\.\d+)?$/.test(text) && !/[+-]\d\d:\d\d$/.test(text) ? `${text.replace(' ', 'T')}Z` : text);
}
