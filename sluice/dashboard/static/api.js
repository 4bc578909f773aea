// Requests to the dashboard, and the secret that goes with each.

import { redraw, state } from "./state.js";

const KEY = "sluice-secret";
let secret = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";

/** @typedef {{body?: unknown, signal?: AbortSignal, token?: string}} Options */

/**
 * The answer, once it has begun. A refusal is thrown, with the server's words.
 * @type {(method: string, path: string, options?: Options) => Promise<Response>}
 */
export async function open(method, path, { body, signal, token } = {}) {
  const headers = { Authorization: `Bearer ${token ?? secret}` };
  const content = body instanceof Blob || body === undefined ? body : JSON.stringify(body);
  let response;
  try {
    response = await fetch(`api/v1/${path}`, { method, headers, body: content, signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    const doubt = method === "GET" ? "" : " Look whether this was done before you repeat it.";
    throw new Error(`The dashboard does not answer.${doubt}`);
  }
  if (response.ok) return response;
  const fallback = { error: `The server answers ${response.status}.` };
  const { error } = await response.json().catch(() => fallback);
  if (response.status === 401 && token === undefined) await signOut(secret ? error : "");
  throw new Error(error);
}

/** @type {(method: string, path: string, options?: Options) => Promise<any>} */
export const ask = async (method, path, options) => (await open(method, path, options)).json();

/** @type {(response: Response) => AsyncGenerator<string>} */
export async function* pieces(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece; reader && !(piece = await reader.read()).done;) yield piece.value;
}

export const isBearer = () => sessionStorage.getItem(KEY) !== null;

/** @type {(token: string) => Promise<void>} */
export async function signIn(token) {
  const { bearer } = await ask("GET", "session");
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token. Copy it again, whole.");
  secret = (await ask("POST", "session", { token })).secret;
  // A token of the cluster stays in this tab. The other secret ends with the dashboard's process.
  (bearer ? sessionStorage : localStorage).setItem(KEY, secret);
  state.signIn = null;
}

/** @type {(message: string) => Promise<void>} */
export async function signOut(message) {
  const { bearer } = await ask("GET", "session").catch(() => ({ bearer: isBearer() }));
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(KEY) === secret) storage.removeItem(KEY);
  }
  secret = "";
  allowed.clear();
  for (const name in state.versions) state.versions[name]++;
  Object.assign(state, { signIn: { bearer, message }, tables: {}, dialog: null, user: "" });
  redraw();
}

const RIGHTS_MILLISECONDS = 30_000;
/** @type {Map<string, {at: number, rights?: Record<string, boolean>}>} */
const allowed = new Map();

/**
 * False only once the cluster has said so.
 * @type {(action: string, namespace?: string) => boolean}
 */
export function may(action, namespace = state.namespace) {
  const known = allowed.get(namespace);
  if (namespace && Date.now() - (known?.at ?? 0) > RIGHTS_MILLISECONDS) {
    const entry = { at: Date.now(), rights: known?.rights };
    allowed.set(namespace, entry);
    ask("GET", `rights?${new URLSearchParams({ namespace })}`).then(
      (rights) => {
        entry.rights = rights;
        redraw();
      },
      () => {},
    );
  }
  return known?.rights?.[action] ?? true;
}
