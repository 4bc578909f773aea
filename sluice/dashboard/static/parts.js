// The pieces that the views are made of.

import { h } from "./dom.js";
import { lookIn } from "./live.js";
import { state } from "./state.js";

/** @typedef {import("./dom.js").View} View */
/** @typedef {import("./dom.js").Child} Child */

const ICONS = {
  pool: "M4 4h7v7H4zm9 0h7v7h-7zM4 13h7v7H4zm9 0h7v7h-7z",
  jobs: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  clusters: "m12 3 9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  leases: "M12 7v5l3 2m6-2a9 9 0 1 1-18 0 9 9 0 0 1 18 0",
  sites: "M12 21s7-6 7-11a7 7 0 0 0-14 0c0 5 7 11 7 11m2-11a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  simulate: "M4 4v16h16M8 15l4-5 3 3 5-7",
  close: "m6 6 12 12M18 6 6 18",
  good: "m5 12.5 4.5 4.5L19 7.5",
  waiting: "M7 4h10M7 20h10M8 4c0 6 8 10 8 16M16 4c0 6-8 10-8 16",
  running: "M8 5v14l11-7z",
  bad: "M12 4 3 20h18zm0 6v4m0 3v.1",
  quiet: "M6 12h12",
  moving: "M4 12h15m-5-6 6 6-6 6",
  off: "M12 4v8M7.5 7a7 7 0 1 0 9 0",
  free: "M17 12a5 5 0 1 1-10 0 5 5 0 0 1 10 0",
};

/** @type {(name: keyof typeof ICONS) => View} */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @type {(kind: "good" | "waiting" | "running" | "bad" | "quiet" | "moving", text: string) => View} */
export const status = (kind, text) => h("span.status", { class: kind }, icon(kind), text);

/** @type {Record<string, {letter: string, name: string}>} */
export const SIDES = {
  Slurm: { letter: "S", name: "Slurm" },
  Kubernetes: { letter: "K", name: "Kubernetes" },
  Lease: { letter: "L", name: "Lent" },
  Hypervisor: { letter: "V", name: "Hypervisor" },
  Claimed: { letter: "C", name: "Claimed" },
};

/** @type {(side: string) => View} */
export const mark = (side) =>
  h("span.mark", { class: side, role: "img", "aria-label": SIDES[side].name }, SIDES[side].letter);

/** @type {(title: Child, aside: Child, ...body: Child[]) => View} */
export const card = (title, aside, ...body) =>
  h("section.card", null, h("header", null, h("h2", null, title), aside), body);

/** @type {(title: string, ...aside: Child[]) => View} */
export const heading = (title, ...aside) =>
  h("div.heading", null, h("h1", { tabindex: -1 }, title), aside);

/** @type {(...text: Child[]) => View} */
export const hint = (...text) => h("p.hint", null, text);

/** @type {(...text: Child[]) => View} */
export const problem = (...text) =>
  h("div.problem", { role: "alert" }, icon("bad"), h("p", null, text));

/** @type {(text: string) => View} */
export const working = (text) => h("p.working", { role: "status" }, h("span.spinner"), text);

/** @type {(label: string, onclick: () => void, props?: import("./dom.js").Props) => View} */
export const button = (label, onclick, props) =>
  h("button", { type: "button", onclick, ...props }, label);

/**
 * A button for a write. Without the right, it stays in reach of the keyboard and says why.
 * @type {(label: string, allowed: boolean, onclick: () => void, props?: import("./dom.js").Props) => View}
 */
export const action = (label, allowed, onclick, props) =>
  button(label, allowed ? onclick : () => {}, {
    "aria-disabled": !allowed && "true",
    title: !allowed && `${state.user} may not do this.`,
    ...props,
  });

/** @type {(pairs: [string, Child][]) => View} */
export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.map(([name, value]) => value && [h("dt", null, name), h("dd", null, value)]),
  );

/**
 * The first cell of each row is its heading.
 * @type {(headings: string[], rows: Child[][]) => View}
 */
export const table = (headings, rows) =>
  h(
    "div.scrolls",
    { tabindex: 0, role: "group", "aria-label": `Table: ${headings.filter(Boolean).join(", ")}` },
    h(
      "table",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          headings.map((text) => h("th", { scope: "col" }, text)),
        ),
      ),
      h(
        "tbody",
        null,
        rows.map(([first, ...rest]) =>
          h(
            "tr",
            null,
            h("th", { scope: "row" }, first),
            rest.map((cell) => h("td", null, cell)),
          ),
        ),
      ),
    ),
  );

/**
 * What stands in for a table that is not known. That is never shown as empty.
 * @type {(name: string, noun: string, source?: string) => View | null}
 */
export function unknown(name, noun, source = name) {
  const health = state.tables.health?.get(source);
  if (health?.state === "denied") return hint(`${state.user} may not list ${noun}.`);
  if (state.tables[name]) return null;
  if (health?.state === "stale") return problem(`Cannot read ${noun}. ${health.trouble}`);
  return state.lostAt ? hint(`No word of ${noun} yet.`) : working(`Reading ${noun}…`);
}

/**
 * For a visitor who may list only in some namespaces.
 * @type {(name: string) => View | null}
 */
export function scope(name) {
  const only = state.tables.health?.get(name)?.only;
  if (!only) return null;
  /** @type {(event: SubmitEvent & {target: HTMLFormElement}) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    lookIn(String(new FormData(event.target).get("namespace")));
    event.target.reset();
  };
  const pattern = "[a-z0-9]([\\-a-z0-9]{0,61}[a-z0-9])?";
  const input = { name: "namespace", required: true, pattern, autocapitalize: "none" };
  return h(
    "form.notice",
    { onsubmit },
    h(
      "p",
      null,
      only.length ? `You see only these namespaces: ${only.join(", ")}.` : "Name yours.",
    ),
    h("input", { ...input, placeholder: "Namespace", "aria-label": "Another namespace" }),
    h("button", null, "Look there"),
  );
}
