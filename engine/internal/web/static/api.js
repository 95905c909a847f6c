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

// signIn keeps the token of a sign-in link, and takes it out of the address, which may then be shared.
// It is not kept in a cookie, since a browser sends those to every port of a host, whoever listens there.
export function signIn() {
  const linked = /^#token=(.*)$/s.test(location.hash) && new URLSearchParams(location.hash.slice(1)).get('token');
  const token = linked || decodeURIComponent(new URL(document.URL).password);
  if (token) localStorage.token = token;
  if (linked) history.replaceState(null, '', '#/');
}

// request has the browser ask for the token as a password, where none is kept.
async function request(path, parameters, signal, options = {}) {
  const {token} = localStorage;
  const headers = token ? {Authorization: `Bearer ${token}`} : {};
  const response = await fetch(apiURL(path, parameters), {headers, signal, ...options}).catch(error => {
    throw signal?.aborted ? error : new Error('The daemon does not answer.');
  });
  if (response.ok) return response;
  if (response.status === 401 && localStorage.token === token) delete localStorage.token;
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `The answer was ${response.status}.`), {fix: body.fix, position: body.position});
}

export const get = async (path, parameters, signal) => (await request(path, parameters, signal)).json();

export const post = (path, parameters, body, signal) => request(path, parameters, signal, {method: 'POST', body});

export const cancel = id => request(`operations/${encodeURIComponent(id)}`, {}, null, {method: 'DELETE'});

// download saves a whole result as a file. A plain link could not carry the token.
export const download = async (path, parameters, name) => save(await request(path, parameters), name);

export async function save(response, name) {
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement('a'), {href, download: name}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// poll calls work again and again while the page is in sight, until the signal.
export async function poll(signal, milliseconds, work) {
  for (let first = true; !signal?.aborted; first = false) {
    if (first || !document.hidden) await work();
    await new Promise(resolve => setTimeout(resolve, milliseconds));
  }
}
