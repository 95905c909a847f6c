// query leaves out the parameters that have no value. A list repeats its name.
export function query(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    Array.isArray(value) ? value.map(one => [name, one]) : value ? [[name, value]] : []);
  return pairs.length ? `?${new URLSearchParams(pairs)}` : '';
}

export const tablePath = (id, part = '') => `tables/${encodeURIComponent(id)}${part && `/${part}`}`;

// link is the address of a view, which holds all that the view shows.
export const link = (path, parameters = {}) => `#/${path}${query(parameters)}`;

// apiURL leaves out a user and password in the page's address, which fetch refuses.
export const apiURL = (path, parameters = {}) => new URL(`api/v1/${path}${query(parameters)}`, location.origin + location.pathname).href;

export async function get(path, parameters, signal) {
  const response = await fetch(apiURL(path, parameters), {signal}).catch(error => {
    throw signal?.aborted ? error : new Error('The daemon does not answer.');
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `The answer was ${response.status}.`), {fix: body.fix});
}

// poll calls work again and again while the page is in sight, until the signal.
export async function poll(signal, milliseconds, work) {
  for (let first = true; !signal?.aborted; first = false) {
    if (first || !document.hidden) await work();
    await new Promise(resolve => setTimeout(resolve, milliseconds));
  }
}
