import {fill, h} from './dom.js';
import {slider, steps} from './slider.js';
import {cell, columnHeads, keyed, parametersOf, results, tableHeading} from './table.js';

export function showRows(view, table) {
  const parameters = parametersOf(view, 'as_of', 'where');
  const draw = page => h('div.scroll', {tabindex: 0}, h('table.grid', {},
    h('thead', {}, h('tr', {}, columnHeads(table, page.columns))),
    h('tbody', {}, page.rows.map(row => h('tr', {}, page.columns.map(column => cell(column, keyed(table, row, column))))))));
  const rows = results(view, table, {view: '', route: 'rows', parameters, noun: 'row', draw});
  const filter = h('input', {
    type: 'text', id: 'where', value: parameters.where, spellcheck: 'false', autocomplete: 'off',
    placeholder: `A SQL condition, such as ${table.columns.at(-1).name} IS NOT NULL`, onchange: () => rows.update({where: filter.value.trim()}),
  });
  fill(view.element, tableHeading(table, ''),
    h('div.card.controls', {},
      table.sequence && slider(table, 'As of', 'as_of', parameters.as_of, steps(table, view.signal), as_of => rows.update({as_of})),
      h('div.field', {}, h('label', {for: 'where'}, 'Where'), filter)),
    rows.element);
}
