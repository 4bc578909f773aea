// The hosts as tiles. Colour is the side; a letter, the fill and a sign say the same and more.

import { h } from "./dom.js";
import { icon, SIDES } from "./parts.js";
import { link } from "./state.js";
import { counted, spaced } from "./words.js";

/** @typedef {import("./dom.js").View} View */
/** @typedef {import("./state.js").Row} Row */

const TROUBLED = new Set(["Unavailable", "Quarantined", "SetAside"]);
const ASLEEP = new Set(["Off", "PoweringOff", "PoweringOn"]);

/** @type {(host: Row) => boolean} */
export const isTroubled = (host) => TROUBLED.has(host.phase) || Boolean(host.anomalies);

/** @type {(host: Row) => string} Each host is of one kind. */
export function kindOf(host) {
  if (host.side || ASLEEP.has(host.phase)) return host.side ?? "Off";
  return host.phase === "Available" ? "Free" : "Other";
}

/** @type {(host: Row) => string} */
export function doing(host) {
  if (host.step) return host.step;
  if (TROUBLED.has(host.phase) || !host.side) {
    return host.phase === "Available" ? "Free" : spaced(host.phase);
  }
  if (host.side === "Lease" || host.side === "Hypervisor") return SIDES[host.side].name;
  if (host.role && host.role !== "Compute") return host.role;
  if (host.work === null) return "Work unknown";
  if (host.work) return counted(host.work, host.side === "Slurm" ? "job" : "pod");
  return host.note ? "Not ready" : "Idle";
}

/** @type {(kind: string) => import("./dom.js").Child} */
export const glyph = (kind) =>
  SIDES[kind]?.letter ?? icon(kind === "Free" ? "free" : kind === "Off" ? "off" : "quiet");

/** @type {WeakMap<Row, {view: View, variant: string}>} A thousand tiles redraw at the cost of one. */
const drawn = new WeakMap();
let entered = "";

/** @type {(host: Row, small: boolean, entry: boolean) => View} */
function tile(host, small, entry) {
  const variant = `${small} ${entry}`;
  const last = drawn.get(host);
  if (last?.variant === variant) return last.view;
  const [kind, troubled] = [kindOf(host), isTroubled(host)];
  const target = host.movingTo && `to ${host.movingTo}`;
  const said = [SIDES[kind]?.name, doing(host), target, troubled && "needs attention"];
  const label = `${host.id}: ${[...new Set(said)].filter(Boolean).join(", ")}`;
  const looks = [kind, host.work && "busy", host.step && "moving", troubled && "troubled"];
  const view = h(
    "a.tile",
    {
      key: host.id,
      class: looks.filter(Boolean).join(" "),
      href: link("pool", host.id),
      tabindex: entry ? 0 : -1,
      title: label,
      "aria-label": label,
      "data-host": host.id,
    },
    h("span.glyph", null, small && host.step ? icon("moving") : glyph(kind)),
    troubled && h("span.alarm", null, "!"),
    !small && [
      h("strong", null, host.id),
      h("span.doing", null, doing(host)),
      h(
        "span.group",
        null,
        host.step ? [icon("moving"), host.movingTo] : (host.group ?? host.cluster ?? host.lease),
      ),
    ],
  );
  drawn.set(host, { view, variant });
  return view;
}

/**
 * One stop for the Tab key. The arrow keys move within.
 * @type {(label: string, hosts: Row[], small: boolean) => View}
 */
export function tiles(label, hosts, small) {
  const entry = hosts.find((host) => host.id === entered) ?? hosts[0];
  return h(
    "div.tiles",
    { class: small && "small", role: "group", "aria-label": label, onkeydown },
    hosts.map((host) => tile(host, small, host === entry)),
  );
}

/** @type {(event: KeyboardEvent & {currentTarget: HTMLElement}) => void} */
function onkeydown(event) {
  const all = /** @type {HTMLElement[]} */ ([...event.currentTarget.children]);
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const from = all.findIndex((element) => element === event.target);
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const step = { ...steps, Home: -from, End: all.length - 1 - from }[event.key];
  if (step === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const next = all[from + step];
  if (!next) return;
  for (const element of all) element.tabIndex = element === next ? 0 : -1;
  entered = next.dataset.host ?? "";
  next.focus();
}
