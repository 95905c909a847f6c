import {get, link, poll} from './api.js';
import {bytes, count, duration, failure, fill, h, heading, instant, notice, number, refill} from './dom.js';

export async function showFlows({element, signal}) {
  const [summary, trouble, cards] = [h('span.faint'), h('div'), h('div.cards')];
  fill(element, heading('Flows', summary), trouble, cards);
  await poll(signal, 2000, async () => {
    try {
      const {flows} = await get('flows', {series: 'true'}, signal);
      fill(summary, `${flows.filter(flow => flow.state === 'running').length} of ${flows.length} running`);
      fill(trouble);
      refill(cards, flows.map(flow => card(flow, flows)));
    } catch (error) {
      fill(trouble, failure(error));
    }
    cards.classList.toggle('stale', trouble.hasChildNodes());
  });
}

function card(flow, flows) {
  const series = flow.series ?? [];
  const failing = ['retrying', 'failed'].includes(flow.state);
  const error = flow.last_error;
  return h('section.card.flow', {'aria-label': `Flow ${flow.name}`},
    h('header', {},
      h('h2', {}, flow.name), h(`span.badge.${flow.state}`, {}, flow.state),
      flow.complete_through && h('span.faint', {}, `complete through ${instant(flow.complete_through)} UTC`),
      h('a.end', {href: link('operations', {flow: flow.name})}, 'Operations')),
    (flow.paths ?? []).map(path => graph(path, flow, flows)),
    error && notice(failing ? 'error' : 'past', `${failing ? '' : 'Last error, '}${instant(error.at)}: ${error.message}`, failing ? error.fix : ''),
    flow.warnings.map(warning => notice('warning', warning)),
    flow.suspended.map(({table, reason}) => notice('warning', `${table} is suspended: ${reason}`)),
    flow.left_out.map(({table, reason}) => notice('past', `${table} is left out: ${reason}`)),
    flow.tasks.map(task => h('label.task', {}, `${task.name}: ${count(task.rows, 'row')}`, h('progress', {value: task.done_bytes, max: task.total_bytes}))),
    h('div.charts', {},
      chart('Lag', flow.lag_seconds, series, 'lag_seconds', duration),
      chart('Changes a second', series.at(-1)?.changes_per_second ?? flow.changes_per_second, series, 'changes_per_second', number)),
    h('dl.figures', {},
      figure('Changes read', flow.changes_read, number), figure('Behind', flow.lag_bytes, bytes), figure('Messages behind', flow.lag_messages, number),
      figure('Log on the source', flow.retained_bytes, bytes), figure('State', flow.state_bytes, bytes),
      figure('Late records', flow.counts.late, number), figure('Bad records', flow.counts.bad, number), figure('Errors', flow.counts.restarts, number)));
}

const figure = (label, value, format) => value != null && h('div', {}, h('dt', {}, label), h('dd', {}, format(value)));

// graph draws a path from a source or another flow, through its steps, to where its rows go.
function graph(path, flow, flows) {
  const read = flows.some(other => other.paths?.some(([first]) => first === flow.name));
  const isStep = text => /^(auto_cdc|where|select|dedupe|aggregate|expect|transform|exec|join .*|asof_join .*)$/.test(text);
  const node = (role, name) => h(`div.node.${role}`, {}, h('small', {}, role), name);
  return h(`ol.graph.${flow.state}`, {}, path.map((text, i) => h('li', {},
    i === 0 ? node(flows.some(other => other !== flow && other.name === text) ? 'flow' : 'source', text)
      : i < path.length - 1 || read && isStep(text) ? node('step', text)
        : h('div.fan', {}, text.split(', ').map(name => node('target', name))))));
}

// chart shows up to five minutes, with now at the right.
function chart(title, now, series, field, format) {
  const [width, height] = [600, 100];
  const peak = Math.max(0, ...series.map(sample => sample[field]));
  const top = roundUp(peak || 1);
  const times = series.map(sample => Date.parse(sample.at));
  const span = Math.max(times.at(-1) - times[0] || 0, 30000);
  const points = series.map((sample, i) => [width * (1 - (times.at(-1) - times[i]) / span), height * (1 - sample[field] / top)]);
  return h(`figure.chart.${field}`, {},
    h('figcaption', {}, h('span', {}, title), h('strong', {}, now == null ? '–' : format(now))),
    h('div.plot', {},
      h('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title}, at most ${format(peak)} lately`},
        [0, height / 2, height].map(y => h('line', {x1: 0, x2: width, y1: y, y2: y})),
        points.length > 1 && [
          h('path.area', {d: `M${points[0][0]},${height}L${points.join('L')}V${height}Z`}),
          h('path.curve', {d: `M${points.join('L')}`})]),
      h('div.scale', {}, h('span', {}, format(top)), h('span', {}, '0'))),
    h('div.axis', {}, h('span', {}, `${duration(Math.round(span / 1000))} ago`), h('span', {}, 'now')));
}

function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 2, 3, 5, 10].find(step => step * unit >= n);
}
