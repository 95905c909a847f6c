import {fill, h} from './dom.js';
import {slider, steps} from './slider.js';
import {cell, columnHeads, keyed, parametersOf, results, tableHeading} from './table.js';

export async function showDiff(view, table) {
  const parameters = parametersOf(view, 'from', 'to');
  const stops = steps(table, view.signal);
  fill(view.element, tableHeading(table, 'diff'));
  parameters.from ??= (await stops)[0]?.at ?? 'now';
  const changes = results(view, table, {view: 'diff', route: 'diff', parameters, noun: 'difference', draw: page => draw(table, page)});
  view.element.append(
    h('div.card.controls', {},
      slider(table, 'From', 'from', parameters.from, stops, from => changes.update({from: from || 'now'})),
      slider(table, 'To', 'to', parameters.to, stops, to => changes.update({to}))),
    changes.element);
}

// The first column says what happened, and the last has the values that were replaced.
function draw(table, page) {
  const [change, old, columns] = [page.columns[0].name, page.columns.at(-1).name, page.columns.slice(1, -1)];
  const replaced = (row, column) => row[old] && Object.hasOwn(row[old], column.name) ? row[old][column.name] : undefined;
  return h('div.scroll', {tabindex: 0}, h('table.grid', {},
    h('thead', {}, h('tr', {}, h('th.narrow', {scope: 'col'}, 'Change'), columnHeads(table, columns))),
    h('tbody', {}, page.rows.map(row => h(`tr.${row[change]}`, {},
      h('td', {}, h(`span.badge.${row[change]}`, {}, row[change])),
      columns.map(column => cell(column, keyed(table, row, column), replaced(row, column))))))));
}
