// The page of SQL.

import {get, link, post, save} from './api.js';
import {count, duration, fill, h, heading, notice} from './dom.js';
import {slider, steps} from './slider.js';
import {bareName, cell, columnHeads, queryOf, value} from './table.js';

const mostRows = 1000;
const mostStops = 120;

export async function showSQL({element, parameters, signal}) {
  const {tables} = await get('tables', {}, signal);
  const state = {query: parameters.get('query') ?? (tables.length ? queryOf(tables[0]) : 'SHOW TABLES'), as_of: parameters.get('as_of')};
  const editor = h('textarea', {id: 'query', rows: 7, spellcheck: 'false', autocomplete: 'off'}, state.query);
  const stop = h('button', {type: 'button', id: 'stop', disabled: true, onclick: () => running?.abort()}, 'Stop');
  const [track, results] = [h('div'), h('div.results')];
  let running;
  let sliding; // the ids of the tables whose changes the slider shows

  async function run() {
    running?.abort();
    const own = running = new AbortController();
    history.replaceState(null, '', link('sql', state));
    showSlider();
    results.ariaBusy = 'true';
    stop.disabled = false;
    const began = performance.now();
    try {
      const response = await post('sql', {as_of: state.as_of, values: 'text', limit: mostRows}, state.query, AbortSignal.any([signal, own.signal]));
      draw(await response.json(), (performance.now() - began) / 1000);
    } catch (error) {
      if (own !== running) return;
      fill(results, own.signal.aborted ? notice('warning', 'The query was stopped.') : mistake(error));
    }
    results.ariaBusy = 'false';
    stop.disabled = true;
  }

  function draw(answer, seconds) {
    const download = (format, label) => h('a', {href: link('sql', state), onclick: event => {
      event.preventDefault();
      post('sql', {as_of: state.as_of, format}, state.query).then(response => save(response, `result.${format}`))
        .catch(error => results.prepend(mistake(error)));
    }}, label);
    fill(results, answer.warnings.map(warning => notice('warning', warning)), h('div.card', {},
      h('div.scroll', {tabindex: 0}, h('table.grid', {},
        h('thead', {}, h('tr', {}, columnHeads({keys: []}, answer.columns))),
        h('tbody', {}, answer.rows.map(row => h('tr', {}, answer.columns.map(column => cell(column, value(row[column.name])))))))),
      h('footer.pager', {},
        h('span', {role: 'status'}, answer.more && 'The first ', count(answer.rows.length, 'row')), h('span', {}, `in ${duration(seconds)}`),
        h('span.end', {}, download('csv', 'CSV'), download('arrow', 'Arrow')))));
  }

  // mistake also puts the cursor at the fault, unless the text has been edited since.
  function mistake(error) {
    if (!error.position) return notice('error', error.message, error.fix);
    const before = [...state.query].slice(0, error.position - 1).join('');
    if (editor.value === state.query) editor.setSelectionRange(before.length, before.length + /^[\w"]*/.exec(state.query.slice(before.length))[0].length);
    return notice('error', `Line ${before.split('\n').length}: ${error.message}`, error.fix);
  }

  // showSlider gives the slider the changes of the tables that the query names.
  function showSlider() {
    const histories = tables.filter(table => table.kind === 'scd2');
    const named = histories.filter(table => state.query.toLowerCase().includes(bareName(table).toLowerCase()));
    const shown = (named.length ? named : histories).slice(0, 4);
    const ids = shown.map(table => table.id).join();
    if (ids === sliding) return;
    sliding = ids;
    const stops = Promise.all(shown.map(table => steps(table, signal))).then(merge);
    fill(track, slider({sequence: 'timestamptz'}, 'As of', 'as_of', state.as_of, stops, as_of => {
      state.as_of = as_of;
      run();
    }));
  }

  function submit() {
    state.query = editor.value;
    run();
  }

  editor.onkeydown = event => {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      submit();
    }
  };
  fill(element, heading('SQL', h('span.faint', {}, 'All tables are read at one instant.')),
    h('div.card.controls', {}, track,
      h('div.field', {}, h('label', {for: 'query'}, 'Query'), editor),
      h('div.actions', {}, h('button', {type: 'button', id: 'run', onclick: submit}, 'Run'), stop, h('span.faint', {}, 'Ctrl-Enter runs it.'))),
    results);
  await run();
}

// merge puts several tables' stops in order, and joins neighbours until they fit on one slider.
function merge(lists) {
  const byInstant = new Map();
  for (const {at, changes} of lists.flat()) byInstant.set(at, (byInstant.get(at) ?? 0) + changes);
  const order = at => /^\d{4}-/.test(at) ? Date.parse(at) : Number(at);
  const all = [...byInstant].sort(([a], [b]) => order(a) - order(b));
  const size = Math.ceil(all.length / mostStops);
  return Array.from({length: Math.ceil(all.length / size) || 0}, (_, i) => all.slice(i * size, (i + 1) * size))
    .map(group => ({at: group.at(-1)[0], changes: group.reduce((sum, [, changes]) => sum + changes, 0)}));
}
