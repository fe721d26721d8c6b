// Calls to central, and the address of the page that is shown.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const search = (values = {}) =>
  String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)))
    .replace(/^./, "?$&");

export const apiUrl = (path, query) => `/api/v1${path}${search(query)}`;

export async function request(method, url, body) {
  const raw = body === undefined || body instanceof Blob;
  const response = await fetch(url, {
    method,
    body: raw ? body : JSON.stringify(body),
    headers: { "X-Pilotage-Page": "1" },
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(response.status, problem.error);
}

export const get = (path, query) => request("GET", apiUrl(path, query));
export const send = (method, path, body) => request(method, apiUrl(path), body);
export const newKey = () => crypto.randomUUID();

export function place() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, id] = path.split("/");
  return { path, page, id, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const link = (path, query) => `#/${path}${search(query)}`;

// This page, with other filters and from its first row.
export function refiltered(changes) {
  const { path, query } = place();
  return link(path, { ...query, start: "", before: "", ...changes });
}

export const redraw = () => dispatchEvent(new Event("redraw"));
export const reload = () => dispatchEvent(new Event("reload"));
