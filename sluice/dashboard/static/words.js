// How figures and times are written.

import { now } from "./state.js";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @type {(value: number) => string} */
export const number = (value) => (Math.abs(value) >= 100 ? whole : digits).format(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(mebibytes: number) => string} */
export function memory(mebibytes) {
  if (mebibytes >= 2 ** 20) return `${number(mebibytes / 2 ** 20)} TiB`;
  return mebibytes >= 1024 ? `${number(mebibytes / 1024)} GiB` : `${number(mebibytes)} MiB`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds >= 2 * 86400) return `${Math.round(seconds / 86400)} d`;
  if (seconds >= 2 * 3600) return `${Math.round(seconds / 3600)} h`;
  return seconds >= 120 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds)} s`;
}

/** @type {(time: string) => number} */
export const secondsOf = (time) => Date.parse(time) / 1000;

/** @type {(time: string) => string} */
export const age = (time) => duration(Math.max(now() - secondsOf(time), 0));

/** @type {(time: string) => string} */
export function relative(time) {
  const left = secondsOf(time) - now();
  return left > 1 ? `in ${duration(left)}` : `${age(time)} ago`;
}

/** @type {(seconds: number) => string} */
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString();

/** @type {(time: string) => string} */
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** @type {(name: string) => string} "ImagePullBackOff" as "Image pull back off". */
export const spaced = (name) =>
  name
    .replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/^./, (letter) => letter.toUpperCase());

/** @type {(cpus?: number, mebibytes?: number, gpus?: number) => string} */
export const size = (cpus, mebibytes, gpus) =>
  [cpus && counted(cpus, "CPU"), mebibytes && memory(mebibytes), gpus && counted(gpus, "GPU")]
    .filter(Boolean)
    .join(" · ");
