// What the page knows. Whoever changes it calls `redraw`.

/** @typedef {Record<string, any>} Row */

export const state = {
  /** @type {Record<string, Map<string, Row>>} A table is absent until it is known. */
  tables: {},
  /** @type {Record<string, number>} Counts each table's changes. */
  versions: {},
  user: "",
  namespace: "",
  /** Since when the dashboard has not been heard, in its own time, or 0. */
  lostAt: 0,
  /** @type {{bearer: boolean, message: string} | null} */
  signIn: null,
  /** @type {(() => import("./dom.js").View) | null} */
  dialog: null,
  toast: "",
  /** The dashboard's clock less this device's, in seconds. */
  skew: 0,
};

let draw = () => {};
let due = false;

/** @type {(paint: () => void) => void} */
export function drawWith(paint) {
  draw = paint;
}

export function redraw() {
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    draw();
  });
}

export const now = () => Date.now() / 1000 + state.skew;

const collator = new Intl.Collator("en", { numeric: true });
/** @type {(a: string, b: string) => number} */
export const byName = collator.compare;

/**
 * What `make` gives for a table's rows, worked out again only when they have changed.
 * @template T
 * @param {string} table
 * @param {(rows: Row[]) => T} make
 * @returns {() => T}
 */
export function derived(table, make) {
  let version = -1;
  /** @type {T} */
  let value;
  return () => {
    if (version !== (state.versions[table] ?? 0)) {
      version = state.versions[table] ?? 0;
      value = make([...(state.tables[table]?.values() ?? [])]);
    }
    return value;
  };
}

/** @type {(table: string) => Row[]} */
export const rowsOf = (table) =>
  [...(state.tables[table]?.values() ?? [])].sort((a, b) => byName(a.id, b.id));

/** The parts of the address after `#/`. */
export function route() {
  try {
    return location.hash.slice(2).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @type {(...parts: string[]) => string} */
export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;

/** @type {(message: string) => void} */
export function toast(message) {
  state.toast = message;
  clearTimeout(toastTimer);
  if (message) toastTimer = setTimeout(() => toast(""), 6000);
  redraw();
}
