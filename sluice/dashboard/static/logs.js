// Follows one container's log.

import { open, pieces } from "./api.js";
import { h } from "./dom.js";
import { select } from "./forms.js";
import { button, status } from "./parts.js";
import { redraw } from "./state.js";

/** @typedef {import("./state.js").Row} Row */

const KEPT_CHARACTERS = 500_000;
// Colours and cursor moves, and the control characters that a terminal would not show.
const ESCAPES = /\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]/g;
let pane = { id: "", container: "", previous: false, round: 0, state: "", message: "", seen: "" };

/** @type {(job: Row) => import("./dom.js").Child} */
export function logPane(job) {
  if (pane.id !== job.id)
    pane = { ...pane, id: job.id, container: job.containers[0], previous: false };
  // A job that has started or restarted has a log that it had not.
  const seen = `${job.state} ${job.reason} ${job.created}`;
  if (pane.state !== "following" && pane.seen !== seen)
    [pane.seen, pane.round] = [seen, pane.round + 1];
  /** @type {(change: Partial<typeof pane>) => void} */
  const change = (change) => {
    Object.assign(pane, change);
    redraw();
  };
  const { id, container, previous, round } = pane;
  /** @type {(element: HTMLElement) => () => void} */
  const mount = (element) => {
    const stop = new AbortController();
    pane.seen = seen;
    follow(
      job,
      element,
      stop.signal,
      (state, message) => stop.signal.aborted || change({ state, message }),
    );
    // A browser allows few connections to one server, so a hidden tab lets go of its own.
    const pause = () => (document.hidden ? stop.abort() : change({ round: round + 1 }));
    document.addEventListener("visibilitychange", pause);
    return () => {
      document.removeEventListener("visibilitychange", pause);
      stop.abort();
    };
  };
  const kind = pane.state === "following" ? "running" : pane.state === "broken" ? "bad" : "quiet";
  const names = job.containers.map((/** @type {string} */ name) => [name, name]);
  /** @type {(event: {target: HTMLSelectElement}) => void} */
  const onchange = ({ target }) => change({ container: target.value });
  return [
    h(
      "div.buttons",
      null,
      h("h3", null, "Log"),
      names.length > 1 &&
        select("container", names, { "aria-label": "Container", onchange }, container),
      button("Previous run", () => change({ previous: !previous }), {
        "aria-pressed": String(previous),
      }),
      button("Reload", () => change({ round: round + 1 })),
    ),
    h("p", { role: "status" }, status(kind, pane.message)),
    h("pre.log", {
      key: `${id} ${container} ${previous} ${round}`,
      mount,
      tabindex: 0,
      role: "log",
      "aria-live": "off",
      "aria-label": "Log",
    }),
  ];
}

/** @type {(job: Row, element: HTMLElement, signal: AbortSignal, tell: (state: string, message: string) => unknown) => Promise<void>} */
async function follow({ namespace, pod, cluster }, element, signal, tell) {
  const { container, previous } = pane;
  const query = new URLSearchParams({ namespace, pod, container, previous: String(previous) });
  if (cluster) query.set("cluster", cluster);
  tell("following", "Opening…");
  let [response, text, due] = [/** @type {Response | null} */ (null), "", false];
  const paint = () => {
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    element.append(text.replace(/\r(?!\n)/g, "\n").replace(ESCAPES, ""));
    [text, due] = ["", false];
    trim(element);
    if (atEnd) element.scrollTop = element.scrollHeight;
  };
  try {
    response = await open("GET", `logs?${query}`, { signal });
    tell("following", "Following, from the last 1,000 lines");
    for await (const piece of pieces(response)) {
      text = (text + piece).slice(-KEPT_CHARACTERS);
      if (!due) due = Boolean(requestAnimationFrame(paint));
    }
    tell("ended", "The log has ended.");
  } catch (error) {
    tell(
      "broken",
      response ? "The connection was lost. Reload to go on." : /** @type {Error} */ (error).message,
    );
  }
}

/** @type {(element: HTMLElement) => void} Whole pieces go, so that a selection in the rest stays. */
function trim(element) {
  let kept = 0;
  for (const piece of [...element.childNodes].reverse()) {
    if (kept > KEPT_CHARACTERS) piece.remove();
    // An empty piece costs something too.
    kept += (piece.nodeValue?.length ?? 0) + 50;
  }
}
