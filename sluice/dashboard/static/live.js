// Keeps the tables in step with the dashboard. Losing it leaves them as they were.

import { open, pieces } from "./api.js";
import { now, redraw, state } from "./state.js";

// The dashboard speaks every 2 s.
const SILENCE_MILLISECONDS = 6000;
const RETRY_MILLISECONDS = 1500;
const KEY = "sluice-namespaces";
let current = new AbortController();
let heardAt = 0;
/** @type {Set<string>} Tables from an earlier connection, which this one has yet to replace. */
let inherited = new Set();

/** Start afresh. A hidden tab lets go, as a browser allows few connections to one server. */
export async function connect() {
  current.abort();
  const { signal } = (current = new AbortController());
  while (!signal.aborted && !state.signIn && !document.hidden) {
    await listen(signal).catch(() => {});
    if (signal.aborted) return;
    state.lostAt ||= heardAt || now();
    redraw();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
  if (document.hidden) state.lostAt ||= heardAt;
}

/** @type {(namespace: string) => void} */
export function lookIn(namespace) {
  sessionStorage.setItem(KEY, [...new Set([namespace, ...namespaces()])].slice(0, 16).join(" "));
  connect();
}

const namespaces = () => sessionStorage.getItem(KEY)?.split(" ") ?? [];

/** @type {(replaced: AbortSignal) => Promise<void>} */
async function listen(replaced) {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(), SILENCE_MILLISECONDS);
  const query = new URLSearchParams(namespaces().map((name) => ["namespace", name]));
  const signal = AbortSignal.any([replaced, silent.signal]);
  let [timer, rest] = [watch(), ""];
  for await (const piece of pieces(await open("GET", `tables?${query}`, { signal }))) {
    clearTimeout(timer);
    timer = watch();
    const lines = piece.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    if (!state.signIn) lines.forEach((line) => take(JSON.parse(line)));
  }
}

/** @type {(message: Record<string, any>) => void} */
function take({ table, rows, gone, whole, withdrawn, ...rest }) {
  if (rest.user) {
    Object.assign(state, rest);
    inherited = new Set(Object.keys(state.tables).filter((name) => name !== "history"));
  }
  if (rest.now) [state.skew, heardAt] = [rest.now - Date.now() / 1000, rest.now];
  if (whole) state.tables[table] = new Map();
  for (const row of rows ?? []) state.tables[table].set(row.id, row);
  for (const id of gone ?? []) state.tables[table].delete(id);
  if (table) changed(table, withdrawn);
  if (table && !inherited.has("health")) {
    for (const name of inherited) if (isDenied(name)) changed(name, true);
    if (!inherited.size) state.lostAt = 0;
  }
  redraw();
}

/** @type {(table: string, withdrawn: boolean) => void} */
function changed(table, withdrawn) {
  if (withdrawn) delete state.tables[table];
  inherited.delete(table);
  state.versions[table] = (state.versions[table] ?? 0) + 1;
}

/** @type {(table: string) => boolean} */
const isDenied = (table) =>
  (({ queues: ["jobs"], sites: ["sites", "hosts"] })[table] ?? [table]).some(
    (source) => state.tables.health?.get(source)?.state === "denied",
  );
