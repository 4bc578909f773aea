// One host: its work, its history and its profile.

import { ask, may } from "./api.js";
import { h } from "./dom.js";
import { Attempt, dialog } from "./forms.js";
import { jobList } from "./jobs.js";
import { askToMove } from "./move.js";
import { action, facts, hint, mark, problem, SIDES, table, unknown, working } from "./parts.js";
import { link, route, state } from "./state.js";
import { doing } from "./tiles.js";
import { age, counted, number, relative, size, spaced } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

const STEPS = ["Draining", "Releasing", "Cleaning", "Joining"];
const LISTED_WORK = 20;
const FRESH_MILLISECONDS = 10_000;

/** @type {(name: string) => {name: string, row?: Row, at: number, detail?: Row, reading: Attempt, writing: Attempt}} */
const opening = (name) => ({ name, at: 0, reading: new Attempt(), writing: new Attempt() });
let opened = opening("");

/** @type {(host: Row) => void} */
function refresh(host) {
  if (opened.name !== host.id) opened = opening(host.id);
  const own = opened;
  const since = Date.now() - own.at;
  if (own.reading.busy || since < (own.row === host ? FRESH_MILLISECONDS : 500)) return;
  [own.row, own.at] = [host, Date.now()];
  own.reading.run(async () => (own.detail = await ask("GET", `hosts/${host.id}`)));
}

/** @type {(name: string) => Child} */
export function hostDrawer(name) {
  const host = state.tables.hosts?.get(name);
  const close = () => (location.hash = link("pool"));
  if (!host)
    return dialog(
      "drawer",
      name,
      close,
      unknown("hosts", "hosts") ?? hint("There is no such host."),
    );
  refresh(host);
  const { detail, reading, writing } = opened;
  const failed = !host.step && host.lastMove?.phase === "Failed";
  return dialog(
    "drawer",
    name,
    close,
    h("p.lead", null, host.side && [mark(host.side), `${SIDES[host.side].name} · `], doing(host)),
    host.step ? progress(host) : host.note && h("p.notice", null, host.note),
    failed && problem(`Its last move failed. ${host.lastMove.message}`),
    host.anomalies?.map((/** @type {string} */ text) => problem(text)),
    h("div.buttons", null, buttons(host)),
    writing.view(),
    facts([
      ["Group", host.group ?? host.cluster],
      ["Lease", host.lease],
      ["Site", host.site],
      ["Size", size(host.cpus, host.memory, host.gpus)],
      ["Address", detail?.address],
      ["System", detail?.facts && `${detail.facts.os}, ${detail.facts.architecture}`],
      ["Free by", host.freeAt && `${relative(host.freeAt)}, by its jobs' time limits`],
      ["Balancer", host.fixed && "Leaves it alone"],
    ]),
    h("h3", null, "Work"),
    work(host),
    reading.view(),
    detail
      ? [history(detail.events), profile(detail.profile)]
      : !reading.error && working("Reading…"),
  );
}

/** @type {(host: Row) => Child} */
function buttons(host) {
  /** @type {(method: string, part: string, body?: object) => () => void} */
  const write = (method, part, body) => () =>
    opened.writing.run(() => ask(method, `hosts/${host.id}/${part}`, { body }));
  /** @type {(draining: boolean) => () => void} Where it may go has perhaps just changed. */
  const move = (draining) => () =>
    opened.writing.run(async () => {
      const { destinations } = await ask("GET", `hosts/${host.id}`);
      if (route()[1] === host.id) askToMove(host, destinations, draining);
    });
  const allowed = may("move");
  return [
    !host.step && action("Move…", allowed, move(false), { class: "primary" }),
    !host.step && host.group && action("Drain…", allowed, move(true)),
    host.step && !host.committed && action("Cancel the move", allowed, write("DELETE", "move")),
    host.fixed &&
      action("Let the Balancer use it", allowed, write("PUT", "fixed", { fixed: false })),
  ];
}

/** @type {(host: Row) => Child} */
function progress({ step, movingTo, note }) {
  const steps = movingTo === "the pool" ? STEPS.slice(0, -1) : STEPS;
  const reached = step === "Done" ? steps.length : steps.indexOf(step);
  return h(
    "div.progress",
    { role: "status" },
    h("strong", null, `Moving to ${movingTo}`),
    h(
      "ol",
      null,
      steps.map((name, place) =>
        h(
          "li",
          { class: place < reached && "done", "aria-current": place === reached && "step" },
          name,
        ),
      ),
    ),
    hint(note),
  );
}

/** @type {(host: Row) => Child} */
function work(host) {
  if (!host.work) return hint(host.work === null ? "It is not known what runs here." : "None.");
  const [cluster, node] = host.node ?? [];
  /** @type {(job: Row) => boolean} */
  const isHere = (job) =>
    host.jobs
      ? host.jobs.includes(job.job) && job.node?.startsWith(`${host.cluster}-partition-`)
      : job.node === node && (job.cluster ?? "") === cluster && !job.resident;
  const live = [...(state.tables.jobs?.values() ?? [])].filter(
    (job) => (job.state === "Running" || job.state === "Waiting") && isHere(job),
  );
  const others = host.jobs?.filter(
    (/** @type {string} */ id) => !live.some((job) => job.job === id),
  );
  return [
    jobList(live.slice(0, LISTED_WORK)),
    live.length > LISTED_WORK && hint(`And ${counted(live.length - LISTED_WORK, "other")}.`),
    others?.length > 0 &&
      hint(`Slurm's ${others.length > 1 ? "jobs" : "job"} ${others.join(", ")}.`),
  ];
}

/** @type {(events: Row[] | null) => Child} */
const history = (events) => [
  h("h3", null, "History"),
  !events?.length &&
    hint(events ? "The cluster keeps no event of it." : "You may not list events."),
  h(
    "ol.timeline",
    null,
    events?.map(({ type, reason, message, time }) =>
      h(
        "li",
        { class: type === "Warning" && "warning" },
        h("strong", null, type === "Warning" && "Warning: ", spaced(reason)),
        h("time", { datetime: time }, `${age(time)} ago`),
        h("p", null, message),
      ),
    ),
  ),
];

/** @type {(value: unknown) => string} */
function written(value) {
  if (Array.isArray(value)) return value.map(written).join(", ") || "none";
  if (value && typeof value === "object") {
    return (
      Object.entries(value)
        .map(([name, part]) => `${name} ${written(part)}`)
        .join(", ") || "none"
    );
  }
  return typeof value === "number" ? number(value) : String(value);
}

/** @type {(found: Row | null) => Child} */
function profile(found) {
  const known = Object.entries(found?.values ?? {}).filter(([, item]) => item.origin !== "Unknown");
  return [
    h("h3", null, "Profile"),
    found?.failure && problem(found.failure),
    !known.length && hint("It has not been profiled."),
    known.length > 0 &&
      table(
        ["Name", "Value", "Origin"],
        known.map(([name, { value, unit, origin, stale, note }]) => [
          name,
          `${written(value)} ${unit ?? ""}`,
          h("span.hint", { title: stale ?? note }, spaced(origin), stale && ", stale"),
        ]),
      ),
    h(
      "p.tags",
      null,
      found?.labels.map((/** @type {string} */ word) => h("span", null, word)),
    ),
  ];
}
