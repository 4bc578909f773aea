// The first view: every host, beside the queues, the use and the balancer's decisions.

import { ceiling, lines } from "./charts.js";
import { h } from "./dom.js";
import { unseenPods } from "./freshness.js";
import { hostDrawer } from "./host.js";
import { showSide } from "./jobs.js";
import { card, heading, hint, mark, problem, SIDES, unknown } from "./parts.js";
import { byName, derived, link, redraw, rowsOf, state } from "./state.js";
import { glyph, isTroubled, kindOf, tiles } from "./tiles.js";
import { age, clock, counted, number, size, spaced } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

const MOST_LARGE_TILES = 48;
const LISTED_DECISIONS = 5;
const BOTH = ["Slurm", "Kubernetes"];
const hosts = derived("hosts", (rows) => rows.sort((a, b) => byName(a.id, b.id)));
const samples = derived("history", (rows) => rows.sort((a, b) => a.time - b.time));
const filter = { kind: "", text: "" };

/** @type {(host?: string) => Child} */
export function pool(host) {
  const sum = (/** @type {string} */ field) => hosts().reduce((n, row) => n + (row[field] ?? 0), 0);
  const whole = [counted(hosts().length, "host"), size(sum("cpus"), sum("memory"), sum("gpus"))];
  const [many, charts] = [hosts().length > MOST_LARGE_TILES, card("Use", null, use())];
  return [
    heading("Pool", state.tables.hosts && h("p.hint", null, whole.filter(Boolean).join(" · "))),
    h(
      "div.pool",
      null,
      h("div.stack", null, unknown("hosts", "hosts") ?? floor(many), !many && charts),
      h(
        "div.stack",
        null,
        card("Queues", null, queues()),
        many && charts,
        card("Balancer", null, balancers()),
      ),
    ),
    host && hostDrawer(host),
  ];
}

/** @type {(host: Row, kind: string) => boolean} */
const isOf = (host, kind) =>
  kind === "Moving"
    ? Boolean(host.step)
    : kind === "Troubled"
      ? isTroubled(host)
      : kindOf(host) === kind;

/** @type {(many: boolean) => Child} */
function floor(many) {
  if (!hosts().length) {
    const add = h("code", null, "sluice host add");
    return card(
      "No hosts",
      null,
      hint(`Namespace ${state.namespace} has none. Add one with `, add, "."),
    );
  }
  const words = (many ? filter.text : "").toLowerCase().trim();
  const shown = hosts().filter(
    (host) =>
      (!filter.kind || isOf(host, filter.kind)) &&
      (!words || `${host.id} ${host.group ?? ""}`.includes(words)),
  );
  const small = shown.length > MOST_LARGE_TILES;
  const sites = [...Map.groupBy(shown, (host) => host.site ?? "")].sort(([a], [b]) => byName(a, b));
  const named = hosts().some((host) => host.site);
  /** @type {(event: {target: HTMLInputElement}) => void} */
  const oninput = ({ target }) => {
    filter.text = target.value;
    redraw();
  };
  const search = { type: "search", value: filter.text, oninput };
  return h(
    "section.card",
    { "aria-label": "Hosts" },
    h(
      "div.chips",
      { role: "group", "aria-label": "Show only" },
      [...Object.keys(SIDES), "Free", "Off", "Other", "Moving", "Troubled"].map(chip),
      many && h("input", { ...search, placeholder: "Find a host", "aria-label": "Find a host" }),
    ),
    sites.map(([site, own]) =>
      h(
        "div.site",
        { key: site },
        named && h("h2", null, site || "No site", h("small", null, counted(own.length, "host"))),
        tiles(site ? `Hosts of ${site}` : "Hosts with no site", own, small),
      ),
    ),
    !shown.length && hint("No host is such."),
    small && hint("A filled tile has work, and a striped one is moving."),
  );
}

/** @type {(kind: string) => Child} */
function chip(kind) {
  const count = hosts().filter((host) => isOf(host, kind)).length;
  if (!count && filter.kind !== kind && ![...BOTH, "Free"].includes(kind)) return null;
  const onclick = () => {
    filter.kind = filter.kind === kind ? "" : kind;
    redraw();
  };
  const sign = { Moving: "→", Troubled: "!" }[kind] ?? glyph(kind);
  return h(
    "button.chip",
    { key: kind, type: "button", "aria-pressed": String(filter.kind === kind), onclick },
    h("span.mark", { class: kind, "aria-hidden": "true" }, sign),
    SIDES[kind]?.name ?? (kind === "Other" ? "Not ready" : kind),
    h("strong", null, number(count)),
  );
}

/** @type {() => Child} */
function queues() {
  const unmirrored = rowsOf("bridges").some((bridge) => !bridge.mirror);
  const only = state.tables.health?.get("jobs")?.only;
  return (
    unknown("queues", "pods", "jobs") ?? [
      h(
        "div.queues",
        null,
        BOTH.map((side) => queue(state.tables.queues.get(side) ?? {})),
      ),
      only && hint(`Only in ${only.join(", ")}.`),
      unseenPods(),
      unmirrored &&
        hint(
          "Jobs from sbatch are not counted until you ",
          h("a", { href: link("jobs") }, "list them"),
          ".",
        ),
    ]
  );
}

/** @type {(row: Row) => Child} */
const queue = ({ id, waiting, running, oldest, reasons }) =>
  h(
    "a.queue",
    { href: link("jobs"), onclick: () => showSide(id) },
    h("h3", null, mark(id), id),
    h("p.figure", null, h("strong", null, number(waiting)), " waiting"),
    hint(`${number(running)} running`),
    oldest && hint(`Longest wait: ${age(oldest)}`),
    h(
      "ul",
      null,
      reasons.map((/** @type {[string, number]} */ [reason, count]) =>
        h("li", null, h("span", null, spaced(reason)), h("strong", null, number(count))),
      ),
    ),
  );

/** @type {() => Child} */
function use() {
  const all = samples();
  if (all.length < 2) return hint("The charts begin as the dashboard watches. It stores nothing.");
  const [first, last] = [all[0], all[all.length - 1]];
  /** @type {(title: string, field: string) => Child} */
  const chart = (title, field) => {
    const top = ceiling(Math.max(...BOTH.flatMap((s) => all.map((row) => row[field + s] ?? 0))));
    const series = BOTH.map((side) => {
      const [latest, held] = [last[field + side], field === "busy" && last[`held${side}`]];
      /** @type {[number, number | undefined][]} */
      const points = all.map((row) => [
        (row.time - first.time) / (last.time - first.time),
        field + side in row ? row[field + side] / top : undefined,
      ]);
      const value =
        latest === undefined ? "unknown" : number(latest) + (held ? ` of ${number(held)}` : "");
      return { name: side, style: side, filled: true, points, value };
    });
    return lines(title, series, [first.time, last.time].map(clock), [0, top / 2, top].map(number));
  };
  return h("div.pair", null, chart("Hosts at work", "busy"), chart("Work waiting", "waiting"));
}

/** @type {() => Child} */
function balancers() {
  const all = rowsOf("balancers");
  const none = hint("There is no Balancer, so hosts move only when you move them.");
  return unknown("balancers", "Balancers") ?? (all.length ? all.map(balancer) : none);
}

/** @type {(row: Row, place: number, all: Row[]) => Child} */
function balancer({ id, mode, note, decisions, recommendations, waits }, _, all) {
  const steps = (mode === "Act" ? decisions : recommendations).slice(0, LISTED_DECISIONS);
  return [
    all.length > 1 && h("h3", null, id),
    note && problem(note),
    mode !== "Act" && hint("It only recommends."),
    !steps.length && hint("It has had nothing to do."),
    h("ol.timeline", null, steps.map(decision)),
    waits.length > 0 && h("h3", null, "Not being done"),
    waits.slice(0, 3).map((/** @type {Row} */ wait) => hint(wait.message)),
  ];
}

/** @type {(step: Row) => Child} */
const decision = ({ action, host, to, message, time }) =>
  h(
    "li",
    null,
    h(
      "strong",
      null,
      `${spaced(action)} `,
      h("a", { href: link("pool", host) }, host),
      to && ` to ${to}`,
    ),
    time && h("time", { datetime: time }, `${age(time)} ago`),
    h("p", null, message),
  );
