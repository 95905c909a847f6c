import {get, link, tablePath} from './api.js';
import {duration, fill, h, instant} from './dom.js';
import {place} from './slider.js';
import {cell, columnHeads, parametersOf, results, tableHeading, value} from './table.js';

export function showTimeline(view, table) {
  const key = view.parameters.getAll('key');
  if (key.length === 0 || !table.sequence) return location.replace(link(tablePath(table.id)));
  const versions = results(view, table, {
    view: 'row', route: 'history', parameters: {key, ...parametersOf(view)}, noun: 'version',
    draw: async (page, signal) => draw(table, page, await neighbours(table, key, page, signal)),
  });
  fill(view.element, tableHeading(table, 'row'),
    h('h2.key', {}, table.keys.map((name, i) => [i > 0 && ', ', `${name} = `, value(key[i] ?? null)])),
    versions.element);
}

// bounds names the columns of a version's start and end, which come last.
const bounds = page => page.columns.slice(-2).map(column => column.name);

// neighbours gives the version that a page's first replaced, and the one after its last, where those are on other pages.
function neighbours(table, key, page, signal) {
  const [start, end] = bounds(page);
  const one = parameters => get(tablePath(table.id, 'history'), {key, values: 'text', limit: 1, ...parameters}, signal).then(found => found.rows[0]);
  const at = `'${page.rows[0][start].replaceAll("'", "''")}'`;
  const where = `"${end.replaceAll('"', '""')}" = ${/^(int|bigint|decimal)/.test(table.sequence) ? page.rows[0][start] : at}`;
  return Promise.all([page.offset > 0 && one({where}), page.next && one({after: page.next})]);
}

function draw(table, page, [earlier, later]) {
  const [start, end] = bounds(page);
  const columns = page.columns.slice(0, -2);
  const lines = page.rows.map((row, i) => {
    const before = page.rows[i - 1] ?? earlier;
    const replaced = column => before && before[column.name] !== row[column.name] ? before[column.name] : undefined;
    return h('tr.version', {},
      h('td.stop', {}, h(`span.dot.${row[end] === null ? 'open' : ''}`, {}, String(page.offset + i + 1))),
      h('td', {}, h('a', {href: link(tablePath(table.id), {as_of: row[start]}), title: `The table as of ${row[start]}`}, instant(row[start]))),
      h('td.faint', {title: row[end]}, lasted(table, row[start], row[end])),
      columns.map(column => cell(column, value(row[column.name]), replaced(column))));
  });
  const deletion = (row, i) => row[end] !== null && (page.rows[i + 1] ?? later)?.[start] !== row[end] &&
    h('tr.removed', {}, h('td.stop', {}, h('span.dot.gone', {}, '×')), h('td', {}, instant(row[end])), h('td', {colspan: columns.length + 1}, 'deleted'));
  return [
    strip(table, page, lines),
    h('div.scroll', {tabindex: 0}, h('table.grid.timeline', {},
      h('thead', {}, h('tr', {}, ['Version', 'From', 'For'].map(name => h('th.narrow', {scope: 'col'}, name)), columnHeads(table, columns))),
      h('tbody', {}, page.rows.map((row, i) => [lines[i], deletion(row, i)])))),
  ];
}

function lasted(table, start, end) {
  if (end === null) return 'current';
  const milliseconds = /^(date|timestamp)/.test(table.sequence) ? place(table, end) - place(table, start) : NaN;
  return Number.isNaN(milliseconds) ? `until ${end}` : duration(milliseconds / 1000);
}

// strip draws the versions to scale, with a last share for the one that is open.
function strip(table, page, lines) {
  const {rows, offset} = page;
  const [start, end] = bounds(page);
  const open = rows.at(-1)[end] === null;
  const [first, last] = [rows[0][start], rows.at(-1)[open ? start : end]];
  const span = place(table, last) - place(table, first);
  const closed = !open ? 100 : rows.length > 1 ? 80 : 0;
  const at = (text, i) => closed * (span > 0 ? (place(table, text) - place(table, first)) / span : i / Math.max(rows.length - open, 1));
  return h('div.strip', {},
    h('div.spans', {}, rows.map((row, i) => {
      const [left, right] = [at(row[start], i), row[end] === null ? 100 : at(row[end], i + 1)];
      const mark = on => () => lines[i].classList.toggle('marked', on);
      return h(`span.${row[end] === null ? 'open' : ''}`, {
        style: {left: `${left}%`, width: `${right - left}%`}, title: `${row[start]} to ${row[end] ?? 'now'}`,
        onmouseenter: mark(true), onmouseleave: mark(false), onclick: () => lines[i].querySelector('a').focus(),
      }, String(offset + i + 1));
    })),
    h('div.axis', {}, h('span', {}, instant(first)), h('span', {}, open ? 'now' : instant(last))));
}
