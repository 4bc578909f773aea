// Pods and Slurm's own jobs, in one list.

import { ask, may } from "./api.js";
import { h } from "./dom.js";
import { dialog, field, input, prompt } from "./forms.js";
import { unseenPods } from "./freshness.js";
import { logPane } from "./logs.js";
import { action, button, facts, heading, hint, mark, scope, status, unknown } from "./parts.js";
import { derived, link, redraw, rowsOf, state } from "./state.js";
import { age, moment, number, size, spaced } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

const PAGE = 100;
const STATES = ["Waiting", "Running", "Failed", "Succeeded"];
const SEARCHED = ["id", "name", "job", "user", "where", "side", "state", "reason", "why"];
const filter = { text: "", side: "", state: "", shown: PAGE };

/** @type {(a: string, b: string) => number} */
const order = (a, b) => (a < b ? -1 : Number(a > b));
const jobs = derived("jobs", (rows) =>
  rows.sort(
    (a, b) =>
      STATES.indexOf(a.state) - STATES.indexOf(b.state) ||
      order(b.created, a.created) ||
      b.id.length - a.id.length ||
      order(b.id, a.id),
  ),
);

/** @type {WeakMap<Row, string>} */
const texts = new WeakMap();

/** @type {(job: Row) => string} */
function textOf(job) {
  if (!texts.has(job))
    texts.set(
      job,
      SEARCHED.map((name) => job[name] ?? "")
        .join(" ")
        .toLowerCase(),
    );
  return texts.get(job) ?? "";
}

/** @type {(change: Partial<typeof filter>) => void} */
function narrow(change) {
  Object.assign(filter, { shown: PAGE }, change);
  redraw();
}

/** @type {(side: string) => void} */
export const showSide = (side) => narrow({ side, text: "", state: "" });

/** @type {(id?: string) => Child} */
export function jobsView(id) {
  return [
    heading("Jobs"),
    scope("jobs"),
    rowsOf("bridges").map((bridge) => !bridge.mirror && mirrorNotice(bridge.id)),
    unseenPods(),
    unknown("jobs", "pods") ?? listing(),
    id && jobDrawer(id),
  ];
}

/** @type {() => Child} */
function listing() {
  const words = filter.text.toLowerCase().split(/\s+/).filter(Boolean);
  const found = jobs().filter((job) => words.every((word) => textOf(job).includes(word)));
  /** @type {(job: Row, part: "side" | "state") => boolean} */
  const passes = (job, part) => !filter[part] || job[part] === filter[part];
  const shown = found.filter((job) => passes(job, "side") && passes(job, "state"));
  /** @type {(part: "side" | "state", other: "side" | "state") => (value: string) => Child} */
  const chip = (part, other) => (value) =>
    h(
      "button.chip",
      {
        type: "button",
        "aria-pressed": String(filter[part] === value),
        onclick: () => narrow({ [part]: filter[part] === value ? "" : value }),
      },
      part === "side" && h("span.mark", { class: value, "aria-hidden": "true" }, value[0]),
      value,
      h(
        "strong",
        null,
        number(found.filter((job) => job[part] === value && passes(job, other)).length),
      ),
    );
  /** @type {(event: {target: HTMLInputElement}) => void} */
  const oninput = ({ target }) => narrow({ text: target.value });
  const search = { type: "search", value: filter.text, oninput, "aria-label": "Search jobs" };
  return h(
    "section.card",
    { "aria-label": "Jobs" },
    h(
      "div.chips",
      null,
      h("input.wide", { ...search, placeholder: "Search by name, user, host or reason" }),
      ["Slurm", "Kubernetes"].map(chip("side", "state")),
      STATES.map(chip("state", "side")),
    ),
    jobList(shown.slice(0, filter.shown)),
    h(
      "div.more",
      null,
      h(
        "p.hint",
        { role: "status" },
        shown.length
          ? `${number(Math.min(filter.shown, shown.length))} of ${number(shown.length)}`
          : jobs().length
            ? "No job is such."
            : "There are no jobs.",
      ),
      shown.length > filter.shown &&
        button("Show more", () => narrow({ shown: filter.shown + PAGE })),
    ),
  );
}

/** @type {(job: Row) => Child} */
function stateOf({ state, leaving }) {
  if (leaving) return status("quiet", "Stopping");
  /** @type {Record<string, Parameters<typeof status>[0]>} */
  const kinds = { Waiting: "waiting", Running: "running", Succeeded: "good", Failed: "bad" };
  return status(kinds[state] ?? "quiet", state);
}

/** @type {(rows: Row[]) => Child} */
export const jobList = (rows) =>
  h(
    "ul.jobs",
    null,
    rows.map((job) =>
      h(
        "li",
        { key: job.id },
        h(
          "a",
          { href: link("jobs", job.id) },
          mark(job.side),
          h(
            "span.name",
            null,
            h("strong", null, job.name ?? job.pod),
            h(
              "small",
              null,
              [job.containers ? job.namespace : "sbatch", job.user, job.job && `job ${job.job}`]
                .filter(Boolean)
                .join(" · "),
            ),
          ),
          stateOf(job),
          h(
            "span.why",
            null,
            job.state === "Running" && !job.reason
              ? job.where && `On ${job.where}`
              : (job.why ?? spaced(job.reason ?? "")),
          ),
          h("span.asks", null, size(job.cpu, job.memory, job.gpus)),
          h("time", { datetime: job.created }, age(job.created)),
        ),
      ),
    ),
  );

/** @type {(id: string) => Child} */
function jobDrawer(id) {
  const job = state.tables.jobs?.get(id);
  const close = () => (location.hash = link("jobs"));
  if (!job)
    return dialog(
      "drawer wide",
      id,
      close,
      unknown("jobs", "pods") ?? hint("You can see no such job. It may have been deleted."),
    );
  return dialog(
    "drawer wide",
    job.name ?? job.pod,
    close,
    h("p.lead", null, mark(job.side), stateOf(job), job.reason && spaced(job.reason)),
    job.why && h("p.notice", null, job.why),
    facts([
      ["Pod", job.id],
      ["Slurm job", job.job && [job.job, job.user && ` of ${job.user}`]],
      ["On", job.where],
      ["Asks for", size(job.cpu, job.memory, job.gpus)],
      ["Created", moment(job.created)],
    ]),
    job.containers
      ? logPane(job)
      : hint("Slurm writes this job's output to its owner's file, so there is no log here."),
  );
}

/** @type {(bridge: string) => Child} */
function mirrorNotice(bridge) {
  const enable = () =>
    prompt(
      `List the jobs of ${bridge}`,
      "List them",
      () => [
        hint(
          "They appear as read-only pods. Whoever can read pods in this namespace sees every job's name and owner.",
        ),
        field(
          "Namespace",
          input("namespace", { value: state.namespace, autofocus: true }),
          "It must exist.",
        ),
      ],
      async (body) => {
        await ask("PUT", `bridges/${bridge}/mirror`, { body });
        return `The jobs of ${bridge} are being listed.`;
      },
    );
  return h(
    "div.notice",
    null,
    h("p", null, `Jobs that were sent to ${bridge} with sbatch are not listed.`),
    action("List them…", may("mirror"), enable),
  );
}
