// Each site's quota, and what it lends.

import { meter } from "./charts.js";
import { h } from "./dom.js";
import { card, heading, hint, status, unknown } from "./parts.js";
import { rowsOf, state } from "./state.js";
import { memory, number, spaced } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

/** @type {[string, string, (value: number) => string][]} */
const AMOUNTS = [
  ["instances", "Machines", number],
  ["cpus", "CPUs", number],
  ["memoryMiB", "Memory", memory],
  ["gpus", "GPUs", number],
];
/** @type {Record<string, Parameters<typeof status>[0]>} */
const STATES = { Ready: "good", NotReady: "bad", Resting: "bad", Pending: "waiting" };
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD" }).format;

/** @type {() => Child} */
export function sites() {
  const all = rowsOf("sites");
  const none = hint("There are no Sites, so the pool is one machine room with no quota.");
  const blind = state.tables.hosts ? null : unknown("hosts", "hosts");
  return [
    heading("Sites"),
    blind ?? unknown("sites", "Sites") ?? h("div.cards", null, all.length ? all.map(site) : none),
  ];
}

/** @type {(row: Row) => Child} */
const site = (row) =>
  card(
    row.id,
    status(STATES[row.state] ?? "quiet", spaced(row.state)),
    hint(
      row.driver ? `Machines are made by ${row.driver}` : "Hosts that were added",
      row.hourlyCost > 0 && ` · ${dollars(row.hourlyCost)} an hour now`,
    ),
    row.message && h("p.notice", null, row.message),
    quotas(row, true),
    row.flavors?.length > 0 &&
      h(
        "p.tags",
        null,
        row.flavors.map((/** @type {string} */ name) => h("span", null, name)),
      ),
    row.borrowers?.map((/** @type {Row} */ item) => [
      h("h3", null, `Lent to ${item.name}`),
      quotas(item, false),
    ]),
  );

/** @type {(owner: Row, alsoUnlimited: boolean) => Child} */
function quotas({ used, quota }, alsoUnlimited) {
  const shown = AMOUNTS.filter(
    ([name], place) => name in quota || (alsoUnlimited ? used[name] : 0) || !place,
  );
  return h(
    "div.bars",
    null,
    shown.map(([name, title, write]) => [
      h("span", null, title),
      name in quota ? meter(used[name] / (quota[name] || 1)) : h("span.hint", null, "No limit"),
      h("strong", null, write(used[name]), name in quota && ` of ${write(quota[name])}`),
    ]),
  );
}
