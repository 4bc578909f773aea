// Moves or drains a host. The button comes only after the simulator has had its say.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { Attempt, choice, choices, dialog, field, finish, footer, select, show } from "./forms.js";
import { button, hint, mark, problem, table, working } from "./parts.js";
import { now, redraw, rowsOf, state } from "./state.js";
import { clock, counted, duration } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

/** @type {[string, string][]} */
const DEADLINES = [
  ["", "Wait for them, however long"],
  ["86400", "Requeue them after a day"],
  ["7200", "Requeue them after 2 hours"],
  ["600", "Requeue them after 10 minutes"],
  ["0", "Requeue them now"],
];

/** @type {(host: Row, destinations: Row[], draining: boolean) => void} */
export function askToMove(host, destinations, draining) {
  const places = destinations.filter(({ to }) => (draining ? !to : to && to !== host.group));
  const first = places.find((place) => !place.objection);
  const live = () => state.tables.hosts?.get(host.id) ?? host;
  const move = {
    to: first?.to ?? null,
    deadlineSeconds: /** @type {number | null} */ (null),
    claim: host.claim ?? null,
    jobs: /** @type {string[]} */ ([]),
  };
  const sending = new Attempt();
  /** @type {{stop: AbortController, attempt: Attempt, at: number, answer?: Row} | undefined} */
  let prediction;
  let queue = Promise.resolve();

  function predict() {
    prediction?.stop.abort();
    move.jobs = live().jobs ?? [];
    /** @type {NonNullable<typeof prediction>} */
    const own = (prediction = { stop: new AbortController(), attempt: new Attempt(), at: now() });
    const options = { body: move, signal: own.stop.signal };
    queue = queue.then(() =>
      own.attempt.run(async () => {
        own.answer = await ask("POST", `hosts/${host.id}/prediction`, options);
      }),
    );
    redraw();
  }

  /** @type {(event: {target: HTMLInputElement}) => void} */
  function onchange({ target: { name, value } }) {
    if (name === "to") move.to = value;
    if (name === "deadline") move.deadlineSeconds = value ? Number(value) : null;
    if (name !== "fixed") predict();
  }

  const isSettled = () => Boolean(prediction?.answer || prediction?.attempt.error);
  const isGone = () => (live().claim ?? null) !== move.claim;
  const onsubmit = sending.submits(async ({ fixed }) => {
    if (!isSettled()) return;
    await ask("POST", `hosts/${host.id}/move`, { body: { ...move, fixed: Boolean(fixed) } });
    finish(view, draining ? `${host.id} is draining.` : `${host.id} is moving to ${move.to}.`);
  });
  const verb = draining ? "Drain" : "Move";
  const mount = () => () => prediction?.stop.abort();
  function view() {
    const isNew = (/** @type {string} */ job) => !move.jobs.includes(job);
    if (move.deadlineSeconds !== null && !sending.busy && live().jobs?.some(isNew)) predict();
    return dialog(
      "sheet",
      `${verb} ${host.id}`,
      () => show(null),
      h(
        "form",
        { onsubmit, onchange, mount },
        draining
          ? hint(`It leaves ${host.group}, is cleaned, and becomes free.`)
          : choices(
              "To",
              places.map((place) => destination(place, place === first)),
            ),
        !first &&
          problem((draining && places[0]?.objection) || "No group that you can see would take it."),
        first && [
          host.side === "Slurm" && field("Jobs that still run", select("deadline", DEADLINES)),
          host.side === "Kubernetes" &&
            hint("Its pods are evicted, within their disruption budgets."),
          move.deadlineSeconds !== null && warning(live()),
          rowsOf("balancers").length > 0 &&
            choice(
              { type: "checkbox", name: "fixed", checked: draining },
              "Keep the Balancer from moving it again",
            ),
          h(
            "section.prediction",
            { "aria-live": "polite" },
            h(
              "div.buttons",
              null,
              h(
                "h3",
                null,
                "Prediction",
                prediction && h("small", null, ` as of ${clock(prediction.at)}`),
              ),
              button("Again", predict),
            ),
            outlook(),
          ),
        ],
        isGone() &&
          !sending.busy &&
          problem(`${host.id} has changed hands. Close this, and look again.`),
        sending.view(),
        footer(
          sending,
          sending.submit(prediction?.attempt.error ? `${verb} without a prediction` : verb, {
            disabled: !isSettled() || isGone(),
          }),
        ),
      ),
    );
  }

  /** @type {() => Child} */
  function outlook() {
    if (prediction?.attempt.error) return problem(`There is none. ${prediction.attempt.error}`);
    if (!prediction?.answer) return working("Simulating the work that runs and waits now…");
    const { horizon, emptySeconds, arrivalSeconds, rows, caveats, assumptions } = prediction.answer;
    /** @type {(seconds: number) => string} */
    const when = (seconds) => (seconds < 1 ? "at once" : `in ${duration(seconds)}`);
    const goal = draining ? "be free" : `join ${move.to}`;
    const arrival =
      arrivalSeconds !== null && `${goal} ${duration(arrivalSeconds - emptySeconds)} later`;
    const course =
      emptySeconds === null
        ? `${host.id} would not be empty within ${horizon}. The move would go on waiting.`
        : `${host.id} would be empty ${when(emptySeconds)}${arrival ? `, and ${arrival}` : ""}.`;
    return [
      h("p.lead", null, course),
      table([`Over ${horizon}`, "If it stays", draining ? "If it drains" : "If it moves"], rows),
      caveats.map((/** @type {string} */ text) => hint(text)),
      h(
        "details",
        null,
        h("summary", null, "What is assumed"),
        assumptions.map((/** @type {string} */ text) => hint(text)),
      ),
    ];
  }

  if (first) predict();
  show(view);
}

/** @type {(host: Row) => Child} */
const warning = ({ jobs, work }) =>
  problem(
    "Jobs that still run then are stopped, on all their hosts. Batch jobs start again from the beginning. ",
    "Pods, interactive jobs and those with --no-requeue are cancelled for good. ",
    work === null
      ? "It is not known what runs here."
      : `Running now: ${jobs?.join(", ") ?? "none"}.`,
  );

/** @type {(place: Row, checked: boolean) => Child} */
function destination({ to, objection }, checked) {
  const group = state.tables.groups?.get(to);
  const about = objection ?? (group && `${group.side}, with ${counted(group.replicas, "host")}`);
  return choice(
    { name: "to", value: to, checked, disabled: Boolean(objection) },
    [group && mark(group.side), to],
    about,
  );
}
