// What the views of a table share.

import {apiURL, download, get, link, tablePath} from './api.js';
import {count, failure, fill, h, heading, instant, notice, number, refill} from './dom.js';

const pageSize = 50;
const longestValue = 2000;

const quoted = name => /^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
export const bareName = table => table.name.slice(table.name.indexOf('.') + 1);

export const queryOf = table => `SELECT *\nFROM ${quoted(table.name.split('.')[0])}.${quoted(bareName(table))}\nLIMIT 100`;

// toSQL opens a table on the page of SQL, at the instant that the slider has.
function toSQL(table) {
  const href = () => link('sql', {query: queryOf(table), as_of: document.getElementById('as_of')?.value});
  return h('a', {id: 'to-sql', href: href(), onclick: event => event.currentTarget.href = href()}, 'SQL');
}

export function tableHeading(table, current) {
  const tab = (part, label) => h('a', {href: link(tablePath(table.id, part)), 'aria-current': part === current && 'page'}, label);
  return [
    heading(table.name,
      h('span.badge', {}, table.sequence ? 'Type 2 history' : 'Type 1, current rows only'),
      table.complete_through && h('span.faint', {}, `in ${table.target}, complete through ${instant(table.complete_through)} UTC`)),
    h('div.tabs', {}, tab('', 'Rows'), table.sequence && tab('diff', 'Difference'), toSQL(table),
      current === 'row' && h('span', {'aria-current': 'page'}, 'Timeline')),
  ];
}

const alignment = column => /^(int|bigint|float|double|decimal)/.test(column.type) ? 'number' : '';

export const columnHeads = (table, columns) => columns.map(column =>
  h(`th.${alignment(column)}`, {scope: 'col'}, column.name, h('small', {}, column.type, table.keys.includes(column.name) && ' · key')));

// visible marks what would not be seen: control characters, and spaces at either end.
const visible = text => text.replace(/[\0-\x1f]/g, c => c === '\n' ? '↵' : String.fromCharCode(0x2400 + c.charCodeAt(0)))
  .replace(/^ +| +$/g, spaces => '␣'.repeat(spaces.length));

// value tells NULL from the text 'NULL', and from no text.
export function value(text) {
  if (text === null) return h('span.null', {}, 'NULL');
  if (text === '') return h('span.null', {}, 'empty');
  return h('bdi', {title: text.length > 40 && text.slice(0, longestValue)}, visible(text.length > longestValue ? `${text.slice(0, longestValue)}…` : text));
}

// cell shows a value, and before it the one that it replaced, unless that is undefined.
export function cell(column, shown, old) {
  return old === undefined ? h(`td.${alignment(column)}`, {}, shown)
    : h(`td.changed.${alignment(column)}`, {}, h('del', {}, value(old)), ' ', h('ins', {}, shown));
}

// keyed links a key's value to the timeline of its row.
export function keyed(table, row, column) {
  const shown = value(row[column.name]);
  if (!table.sequence || !table.keys.includes(column.name)) return shown;
  return h('a', {href: link(tablePath(table.id, 'row'), {key: table.keys.map(name => row[name])}), title: 'Open the timeline of this row'}, shown);
}

// results shows one page at a time of a route, and keeps the view's parameters in the address.
// Its update takes the parameters that have changed.
export function results({signal}, table, {view, route, parameters, noun, draw}) {
  const element = h('div.results');
  const earlier = []; // the places of the pages before this one
  let loading;

  async function load() {
    loading?.abort();
    loading = new AbortController();
    const either = AbortSignal.any([signal, loading.signal]);
    if (signal.aborted) return;
    history.replaceState(null, '', link(tablePath(table.id, view), parameters));
    element.ariaBusy = 'true';
    try {
      const page = await get(tablePath(table.id, route), {...parameters, values: 'text', limit: pageSize}, either);
      const drawn = page.rows.length ? await draw(page, either) : h('p.empty', {}, `No ${noun}s.`);
      refill(element, page.warnings.map(warning => notice('warning', warning)),
        h('div.card', {}, drawn, footer(page)));
    } catch (error) {
      if (either.aborted) return;
      fill(element, failure(error));
    }
    element.ariaBusy = 'false';
  }

  function footer(page) {
    const turn = after => {
      parameters.after = after;
      load();
    };
    const save = (format, label) => {
      const path = tablePath(table.id, route);
      const whole = {...parameters, after: '', format};
      const onclick = event => {
        event.preventDefault();
        download(path, whole, `${table.name}.${format}`).catch(error => element.prepend(failure(error)));
      };
      return h('a', {href: apiURL(path, whole), onclick}, label);
    };
    return h('footer.pager', {},
      h('span', {role: 'status'}, page.rows.length < page.total && `${number(page.offset + 1)}–${number(page.offset + page.rows.length)} of `, count(page.total, noun)),
      h('span.end', {}, save('csv', 'CSV'), save('arrow', 'Arrow')),
      h('button.previous', {type: 'button', disabled: !parameters.after, onclick: () => turn(earlier.pop())}, earlier.length || !parameters.after ? 'Previous' : 'First'),
      h('button.next', {type: 'button', disabled: !page.next, onclick: () => earlier.push(parameters.after) && turn(page.next)}, 'Next'));
  }

  load();
  return {
    element,
    update(changed) {
      Object.assign(parameters, changed, {after: ''});
      earlier.length = 0;
      load();
    },
  };
}

export const parametersOf = ({parameters}, ...names) => Object.fromEntries([...names, 'after'].map(name => [name, parameters.get(name)]));
