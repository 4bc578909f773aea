// Compares scheduling policies on one workload.

import { ask } from "./api.js";
import { bars, lines } from "./charts.js";
import { h } from "./dom.js";
import { Attempt, choice, choices, count, field } from "./forms.js";
import { button, card, heading, hint, table, working } from "./parts.js";
import { redraw } from "./state.js";
import { duration } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

const CHARTED = ["mean_wait_s", "mean_bounded_slowdown", "utilisation.cpu", "energy_kwh"];
const [loading, running] = [new Attempt(), new Attempt()];
/** @type {{offer?: Row, result?: Row, workload: string, ownHosts: boolean, stop?: AbortController}} */
const page = { workload: "batch", ownHosts: true };

/** @type {() => Child} */
export function simulate() {
  const mount = () => void loading.run(async () => (page.offer = await ask("GET", "simulations")));
  return [
    heading("Simulate"),
    h(
      "div.simulate",
      { mount },
      page.offer ? form(page.offer) : loading.view() || working("Reading…"),
      h("div.stack", null, running.view(), outcome()),
    ),
  ];
}

/** @type {(offer: Row) => Child} */
function form({ workloads, policies, limits }) {
  /** @type {(event: {target: HTMLInputElement}) => void} */
  const onchange = ({ target }) => {
    if (target.name === "workload") page.workload = target.value;
    if (target.name === "ownHosts") page.ownHosts = target.checked;
    redraw();
  };
  const onsubmit = running.submits(async (values) => {
    const chosen = Object.values(policies)
      .flatMap(Object.keys)
      .filter((name) => values[`policy ${name}`]);
    if (!chosen.length || chosen.length > limits.policies)
      throw new Error(`Pick 1 to ${limits.policies} policies.`);
    const { trace, hosts, cpus, memoryGib, gpus } = values;
    if (trace?.size > limits.uploadBytes) {
      throw new Error(
        `An upload holds up to ${limits.uploadBytes / 2 ** 20} MiB. Compress it with gzip, or use sluice sim compare.`,
      );
    }
    const nodes = hosts && { count: hosts, cpus, memoryGib, gpus };
    const question = JSON.stringify({
      workload: page.workload,
      policies: chosen,
      file: trace?.name,
      nodes,
    });
    const title = trace?.name ?? workloads[page.workload].title;
    const { signal } = (page.stop = new AbortController());
    page.result = undefined;
    page.result = {
      title,
      ...(await ask("POST", `simulations?${new URLSearchParams({ question })}`, {
        body: trace,
        signal,
      })),
    };
  });
  /** @type {(policy: [string, any]) => Child} */
  const policy = ([name, about]) => {
    const checked = workloads[page.workload].policies.includes(name);
    return choice({ type: "checkbox", name: `policy ${name}`, value: name, checked }, name, about);
  };
  return h(
    "form.card",
    { onsubmit, onchange },
    choices(
      "Workload",
      Object.entries(workloads).map(([value, { title, about }]) =>
        choice({ name: "workload", value, checked: value === page.workload }, title, about),
      ),
    ),
    page.workload === "upload" && upload(limits),
    h(
      "div.policies",
      { key: page.workload },
      Object.entries(policies).map(([side, offered]) =>
        choices(`Policies for ${side}`, Object.entries(offered).map(policy)),
      ),
    ),
    h(
      "footer",
      null,
      running.busy && button("Stop", () => page.stop?.abort()),
      running.submit("Compare"),
    ),
  );
}

/** @type {(limits: Row) => Child} */
const upload = ({ uploadBytes, seconds }) => [
  field(
    "Trace",
    h("input", { type: "file", name: "trace", required: true }),
    `Up to ${uploadBytes / 2 ** 20} MiB, and ${seconds} s of simulation. It is not kept.`,
  ),
  choice(
    { type: "checkbox", name: "ownHosts", checked: page.ownHosts },
    "Give the hosts",
    "An SWF log can name its own machine",
  ),
  page.ownHosts &&
    h(
      "div.fields",
      null,
      field("Hosts", count("hosts", 16, 1, 10000)),
      field("CPUs each", count("cpus", 64, 1, 4096)),
      field("GiB each", count("memoryGib", 256, 1, 65536)),
      field("GPUs each", count("gpus", 0, 0, 16)),
    ),
];

/** @type {() => Child} */
function outcome() {
  /** @type {(element: HTMLElement) => void} On a phone, it is below the form. */
  const mount = (element) => element.scrollIntoView({ block: "nearest" });
  if (running.busy) return h("div.card.blank", { key: "busy", mount }, working("Simulating…"));
  if (!page.result)
    return h(
      "div.card.blank",
      null,
      hint("Pick a workload and some policies. Each gets the same jobs."),
    );
  const { title, policies, seeds, figures, notes } = page.result;
  const charted = CHARTED.flatMap((name) =>
    figures.filter((/** @type {Row} */ f) => f.name === name),
  );
  /** @type {(figure: Row) => Child} */
  const compared = ({ name: figure, label, mean, cells }) =>
    bars(
      label,
      policies.map((/** @type {string} */ name, /** @type {number} */ at) => ({
        name,
        style: `series${at}`,
        value: mean[at],
        text: cells[at],
      })),
      Number(figure.startsWith("utilisation")),
    );
  return h(
    "div.stack",
    { key: "result", mount },
    card(
      title,
      h(
        "p.hint",
        { role: "status" },
        seeds > 1 ? `Means of ${seeds} seeds, with 95% intervals` : "One run each",
      ),
      notes.map((/** @type {string} */ text) => h("p.notice", null, text)),
      h("div.pair", null, charted.map(compared), curves(page.result)),
    ),
    card(
      "All figures",
      null,
      table(
        ["", ...policies],
        figures.map((/** @type {Row} */ f) => [f.label, ...f.cells]),
      ),
    ),
  );
}

/** @type {(result: Row) => Child} */
function curves(result) {
  /** @type {{seconds: number, cpu: number[], waits: number[]}[]} */
  const runs = result.lines;
  const span = Math.max(...runs.map((run) => run.seconds));
  const top = Math.log1p(Math.max(1, ...runs.flatMap((run) => run.waits)));
  /** @type {(points: (run: (typeof runs)[0]) => [number, number][]) => import("./charts.js").Series[]} */
  const series = (points) =>
    runs.map((run, at) => ({
      name: result.policies[at],
      style: `series${at}`,
      points: points(run),
    }));
  return [
    lines(
      "CPU allocated, in the first run",
      series(({ cpu, seconds }) =>
        cpu.map((share, at) => [((at / (cpu.length - 1)) * seconds) / span, share]),
      ),
      [0, span / 2, span].map(duration),
      ["0", "50%", "100%"],
    ),
    lines(
      "Wait by percentile of jobs, logarithmic",
      series(({ waits }) =>
        waits.map((wait, at) => [at / (waits.length - 1), Math.log1p(wait) / top]),
      ),
      ["0", "50%", "100%"],
      [0, top / 2, top].map(Math.expm1).map(duration),
    ),
  ];
}
