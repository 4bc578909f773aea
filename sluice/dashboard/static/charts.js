// Lines and bars. Each line has its own dashes, and each bar its own label.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").View} View */
/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} style A class, which gives its colour and dashes.
 * @property {[number, number | undefined][]} points Both from 0 to 1. No height is a gap.
 * @property {boolean} [filled]
 * @property {string} [value] For the legend.
 */

/** @type {(title: string, series: Series[], across: string[], up: string[]) => View} */
export function lines(title, series, across, up) {
  const frame = { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  const grid = up.map((_, step) => `M0 ${(100 * step) / (up.length - 1)}H1000`).join("");
  /** @type {(texts: string[]) => View[]} */
  const ticks = (texts) => texts.map((text) => h("span", null, text));
  return h(
    "figure.chart",
    null,
    h("figcaption", null, title),
    h(
      "div.plot",
      null,
      h("div.up", { "aria-hidden": "true" }, ticks(up.toReversed())),
      h("svg", frame, h("path.grid", { d: grid }), series.map(trace)),
      h("div.across", { "aria-hidden": "true" }, ticks(across)),
    ),
    h("ul.legend", null, series.map(key)),
  );
}

/** @type {(series: Series) => View} */
function trace({ points, style, filled }) {
  /** @type {number[][][]} */
  const runs = [[]];
  for (const [x, y] of points) {
    if (y === undefined) runs.push([]);
    else runs.at(-1)?.push([Math.round(x * 1000), Math.round(1000 - y * 1000) / 10]);
  }
  const drawn = runs.filter((run) => run.length);
  const areas = drawn.map((run) => `M${run[0][0]} 100L${run.join("L")}V100Z`);
  return h(
    "g",
    { class: style },
    filled && h("path.area", { d: areas.join("") }),
    h("path.line", { d: drawn.map((run) => `M${run.join("L")}h0`).join("") }),
  );
}

/** @type {(series: Series) => View} */
function key({ name, style, value }) {
  const sample = h("path.line", { d: "M1 4H27" });
  const frame = { class: style, viewBox: "0 0 28 8", "aria-hidden": "true" };
  return h("li", null, h("svg", frame, sample), name, value && h("strong", null, value));
}

/** @type {(most: number) => number} The next round figure whose half is whole. */
export function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= Math.max(most, 2)) ?? 10);
}

/** @type {(share: number, style?: string) => View} */
export const meter = (share, style) =>
  h(
    "span.meter",
    { class: style, "aria-hidden": "true" },
    h("span", { style: { width: `${Math.min(share, 1) * 100}%` } }),
  );

/** @type {(title: string, rows: {name: string, style: string, value: number, text: string}[], whole?: number) => View} */
export function bars(title, rows, whole = 0) {
  const most = Math.max(whole, ...rows.map((row) => row.value)) || 1;
  return h(
    "figure.chart",
    null,
    h("figcaption", null, title),
    h(
      "div.bars",
      null,
      rows.map(({ name, style, value, text }) => [
        h("span", null, name),
        meter(value / most, style),
        h("strong", null, text),
      ]),
    ),
  );
}
