import {get, link, poll, signIn, tablePath} from './api.js';
import {failure, fill, h, refill} from './dom.js';
import {showDiff} from './diff.js';
import {showFlows} from './flows.js';
import {showOperations} from './operations.js';
import {showSQL} from './sql.js';
import {showTimeline} from './timeline.js';
import {showRows} from './rows.js';

signIn();

const main = document.querySelector('main');
const find = document.getElementById('find');
let leave = new AbortController();
let tables = [];
let warnings = [];

// A view is given its element, its parameters, and a signal for when it is left.
async function show() {
  signIn();
  leave.abort();
  const {signal} = leave = new AbortController();
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [section, id, part] = path.split('/');
  const view = {element: h('div.view'), parameters: new URLSearchParams(search), signal};
  fill(main, view.element);
  markPlace();
  try {
    if (section === 'tables' && id) {
      const table = await get(tablePath(decodeURIComponent(id)), {}, signal);
      await (part === 'row' ? showTimeline : part === 'diff' ? showDiff : showRows)(view, table);
    } else {
      await (section === 'sql' ? showSQL : section === 'operations' ? showOperations : showFlows)(view);
    }
  } catch (error) {
    if (!signal.aborted) view.element.append(failure(error));
  }
}

function markPlace() {
  const place = `#/${location.hash.replace(/^#\/?/, '').split('?')[0].split('/').slice(0, 2).join('/')}`;
  for (const anchor of document.querySelectorAll('nav a')) {
    anchor.ariaCurrent = anchor.getAttribute('href') === place ? 'page' : null;
  }
}

function listTables() {
  const several = new Set(tables.map(table => table.target)).size > 1;
  const found = tables.filter(table => table.id.toLowerCase().includes(find.value.toLowerCase()));
  find.hidden = tables.length < 12;
  refill(document.getElementById('tables'),
    found.map(table => h('a', {href: link(tablePath(table.id)), title: table.id}, several ? table.id : table.name)),
    found.length === 0 && h('p.faint', {}, tables.length ? 'None matches.' : 'None yet.'),
    warnings.map(warning => h('p.faint', {}, warning)));
  markPlace();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.theme = theme;
  document.getElementById('theme').textContent = `Theme: ${theme}`;
}

const themes = ['auto', 'light', 'dark'];
setTheme(themes.includes(localStorage.theme) ? localStorage.theme : 'auto');
document.getElementById('theme').onclick = () => setTheme(themes[(themes.indexOf(localStorage.theme) + 1) % themes.length]);
document.getElementById('skip').onclick = () => main.focus();
find.oninput = listTables;
addEventListener('hashchange', () => {
  main.focus({preventScroll: true});
  show();
});
addEventListener('keydown', event => {
  const filter = document.getElementById('where');
  if (event.key === '/' && filter && !event.target.matches('input[type=text], input[type=search]')) {
    event.preventDefault();
    filter.focus();
  }
});

show();
get('flows').then(({pipeline}) => document.getElementById('pipeline').textContent = pipeline, () => {}); // the view reports a failure
poll(null, 15000, async () => {
  try {
    ({tables, warnings} = await get('tables'));
    listTables();
  } catch (error) {
    fill(document.getElementById('tables'), h('p.faint', {}, error.message));
  }
});
