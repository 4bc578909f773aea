// Says when what is shown is old, or is only a part.

import { h } from "./dom.js";
import { hint, icon } from "./parts.js";
import { rowsOf, state } from "./state.js";
import { clock } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {() => string} Why what is shown may be out of date. */
export function staleness() {
  const stale = rowsOf("health").filter((row) => row.state === "stale");
  if (state.lostAt) return `There has been no news since ${clock(state.lostAt)}.`;
  if (!stale.length) return "";
  const since = clock(Math.min(...stale.map((row) => row.since)));
  const what = stale.length > 3 ? "the cluster" : stale.map((row) => row.id).join(", ");
  return `No news of ${what} since ${since}. ${stale[0].trouble.replace(/\.?$/, ".")}`;
}

/** @type {() => Child} A dialog has its own of these, as it covers the page's. */
export const news = () => [
  staleness() &&
    h(
      "div.stale",
      { role: "alert" },
      icon("bad"),
      h("p", null, h("strong", null, "This is the last state seen. "), staleness()),
    ),
  h("div.toast", { role: "status" }, state.toast && h("p", null, state.toast)),
];

/** @type {() => Child} */
export const unseenPods = () =>
  rowsOf("health").map(
    ({ id, state, trouble }) =>
      id.startsWith("pods of ") &&
      state === "denied" &&
      hint(`The ${id} are left out: ${trouble}.`),
  );
