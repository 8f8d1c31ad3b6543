// Calls to the server. A refusal is an Error with the server's message and a `status`.

export async function send(path, { method = "GET", body, signal } = {}) {
  const raw = body === undefined || body instanceof Blob;
  const headers = { "X-Egoverse": "1", ...(raw ? {} : { "Content-Type": "application/json" }) };
  const answer = await fetch(path, { method, headers, signal, body: raw ? body : JSON.stringify(body) });
  if (answer.ok) return answer;
  const { detail } = await answer.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server answers ${answer.status}`), { status: answer.status });
}

export async function api(path, options) {
  const answer = await send(`/api/${path}`, options);
  return answer.status === 204 ? null : answer.json();
}

export const post = (path, body, method = "POST") => api(path, { method, body });

export const episodePath = (id) => `episodes/${encodeURIComponent(id)}`;

export const ROLES = ["viewer", "contributor", "admin"];

/** The labs in which the user has at least this role; "*" is every lab. */
export const labsOf = (me, role) =>
  me.folder ? [] : Object.keys(me.roles).filter((lab) => ROLES.indexOf(me.roles[lab]) >= ROLES.indexOf(role));

export const may = (me, role, lab) => labsOf(me, role).some((name) => name === lab || name === "*");
