import {cancel, get, link, poll} from './api.js';
import {duration, failure, fill, h, heading, instant, number, refill} from './dom.js';

const kinds = {'': 'All', batch: 'Batches', copy: 'Copies', compaction: 'Compactions', query: 'Queries', connection: 'Connections'};
const phases = ['wait', 'work', 'commit'];

export async function showOperations({element, parameters, signal}) {
  const [kind, flow] = [parameters.get('kind') ?? '', parameters.get('flow')];
  const [list, live] = [h('div.results'), h('input', {type: 'checkbox', checked: true})];
  fill(element,
    heading('Operations', flow && h('span.faint', {}, `of the flow ${flow}`), h('label.end', {}, live, ' Live')),
    h('div.tabs', {}, Object.entries(kinds).map(([value, label]) =>
      h('a', {href: link('operations', {kind: value, flow}), 'aria-current': value === kind && 'page'}, label))),
    list);
  await poll(signal, 2000, async () => {
    if (!live.checked) return;
    try {
      const {operations} = await get('operations', {kind, flow}, signal);
      refill(list, operations.length ? grid(operations) : h('p.empty.card', {}, 'None since the daemon started.'));
    } catch (error) {
      fill(list, failure(error));
    }
  });
}

// An operation that cannot be canceled has just ended, as the next list shows.
const cancelButton = o => h('button.cancel', {type: 'button', onclick: () => cancel(o.id).catch(() => {})}, 'Cancel');

function grid(operations) {
  const longest = Math.max(...operations.map(o => o.seconds));
  const legend = phases.map(phase => h(`span.legend.${phase}`, {}, phase));
  return h('div.card', {}, h('div.scroll', {tabindex: 0}, h('table.grid', {},
    h('thead', {}, h('tr', {},
      ['Started (UTC)', 'Kind', 'Flow or client', 'Table'].map(name => h('th', {}, name)),
      ['Rows', 'Time'].map(name => h('th.number', {}, name)), h('th', {}, legend), h('th', {}, 'Id'))),
    h('tbody', {}, operations.map(o => h('tr', {},
      h('td', {}, instant(o.started_at)), h('td', {}, h(`span.badge.${o.error ? 'failed' : o.running ? 'running' : ''}`, {}, o.kind)), h('td', {}, o.flow || o.client), h('td', {}, o.table ?? ''),
      h('td.number', {}, number(o.rows)), h('td.number', {}, duration(o.seconds)),
      h('td', {title: o.error}, o.running ? cancelButton(o) : o.error ?? h('div.phases', {}, phases.map(phase =>
        h(`span.${phase}`, {title: `${phase}: ${duration(o.timings[phase])}`, style: {width: `${100 * o.timings[phase] / longest}%`}})))),
      h('td.id', {title: o.id}, o.id)))))));
}
