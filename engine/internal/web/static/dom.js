// Every value reaches the page through h, as a text node or an attribute, and never as markup.

const svgTags = new Set(['svg', 'path', 'rect', 'line']);

// h makes an element. The tag may end in classes, as in 'td.number'.
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (name === 'style') Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  return fill(element, children);
}

// fill replaces an element's children, leaving out those that are false or null.
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(child => child !== false && child != null));
  return element;
}

// refill is fill for a part that is drawn again while someone may be in it: the focus and the scrolling stay.
export function refill(element, ...children) {
  const stops = () => [...element.querySelectorAll('a, button, [tabindex]')];
  const at = stops().indexOf(document.activeElement);
  const scrolled = [...element.querySelectorAll('.scroll')].map(box => [box.scrollLeft, box.scrollTop]);
  fill(element, children);
  element.querySelectorAll('.scroll').forEach((box, i) => box.scrollTo(...scrolled[i] ?? [0, 0]));
  if (at >= 0) (stops()[at] ?? stops().at(-1))?.focus({preventScroll: true});
}

export function notice(kind, message, fix) {
  return h(`div.notice.${kind}`, {role: kind === 'error' ? 'alert' : 'status'}, h('div', {}, message), fix ? h('div.fix', {}, 'Fix: ', fix) : null);
}

export const failure = error => notice('error', error.message, error.fix);

export function heading(title, ...rest) {
  document.title = `${title} · Varve`;
  return h('header.heading', {}, h('h1', {}, title), rest);
}

export const number = n => n.toLocaleString('en-US', {maximumFractionDigits: n < 100 ? 1 : 0});
export const count = (n, thing) => `${number(n)} ${thing}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${number(n / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's']].find(([size]) => seconds >= size) ?? [0.001, 'ms'];
  return `${number(seconds / size)} ${unit}`;
}

// instant shortens a timestamp for reading. Any other value of a sequence stays as it is.
export function instant(text) {
  const parts = /^(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.(\d+))?Z?$/.exec(text);
  return parts ? `${parts[1]} ${parts[2]}.${(parts[3] ?? '').padEnd(3, '0').slice(0, 3)}` : text;
}
