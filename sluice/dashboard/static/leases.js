// Machines that are lent to people.

import { ask, may } from "./api.js";
import { h } from "./dom.js";
import { count, field, input, prompt, select } from "./forms.js";
import { action, card, facts, heading, hint, mark, scope, status, unknown } from "./parts.js";
import { now, rowsOf, state } from "./state.js";
import { counted, moment, relative, secondsOf } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

/** @type {Record<string, Parameters<typeof status>[0]>} */
const PHASES = { Active: "good", Pending: "waiting", Expired: "bad" };
const HOUR = 3600;

/** @type {() => Child} */
export function leases() {
  const only = state.tables.health?.get("leases")?.only;
  const lentTo = rowsOf("sites")
    .flatMap((site) => site.borrowers ?? [])
    .map((item) => item.name);
  const homes = [...new Set([...(only ?? lentTo), state.namespace])].slice(0, 8);
  const home = homes.find((name) => may("request", name));
  const all = rowsOf("leases");
  return [
    heading(
      "Leases",
      action("Request a lease…", Boolean(home), () => askForLease(home), { class: "primary" }),
    ),
    scope("leases"),
    unknown("leases", "leases") ??
      h("div.cards", null, all.length ? all.map(lease) : hint("Nothing is lent.")),
  ];
}

/** @type {(row: Row) => Child} */
function lease(row) {
  const { id, name, namespace, phase, until, machines, logins, knownHosts } = row;
  const over = phase === "Ended" || phase === "Releasing";
  const asleep =
    phase === "Active" && machines.some((/** @type {Row} */ m) => m.state === "Suspended");
  const view = card(
    [mark("Lease"), name],
    status(PHASES[phase] ?? "quiet", phase),
    row.note && h("p.notice", null, row.note),
    facts([
      ["For", `${row.user}, in ${namespace}`],
      [
        "What",
        [
          counted(row.count, row.type === "VM" ? "VM" : "whole host"),
          row.flavor && ` (${row.flavor})`,
          row.site && ` at ${row.site}`,
        ],
      ],
      ["Machines", machines.map((/** @type {Row} */ m) => `${m.host}: ${m.state}`).join(", ")],
      ["Ends", h("time", { datetime: until }, `${moment(until)}, ${relative(until)}`)],
    ]),
    logins.length > 0 && h("pre", null, logins.join("\n")),
    knownHosts &&
      h(
        "details",
        null,
        h("summary", null, "Host keys, for known_hosts"),
        h("pre", null, knownHosts),
      ),
    h(
      "div.buttons",
      null,
      !over &&
        action("Renew…", may("renew", namespace), () => askToRenew(row), {
          "aria-label": `Renew ${name}`,
        }),
      asleep &&
        action("Wake…", may("renew", namespace), () => askToWake(row), {
          "aria-label": `Wake ${name}`,
        }),
      phase !== "Releasing" &&
        action("Release…", may("release", namespace), () => askToRelease(row), {
          "aria-label": `Release ${name}`,
        }),
    ),
  );
  return { ...view, props: { ...view.props, key: id } };
}

/** @type {(seconds: number) => string} As a field of the type datetime-local has it. */
function local(seconds) {
  const date = new Date(seconds * 1000);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @type {(typed: string) => string} */
const utc = (typed) => new Date(typed).toISOString().replace(".000", "");

/** @type {(seconds: number, help: string, autofocus?: boolean) => Child} */
const end = (seconds, help, autofocus) =>
  field(
    "Until",
    input("until", { type: "datetime-local", value: local(seconds), autofocus }),
    help,
  );

/** @type {(name: string, answer: Row) => string} */
const granted = (name, { until }) =>
  until
    ? `${name} is yours until ${moment(until)}.`
    : `The request for ${name} stands. Its card shows how far it is.`;

/** @type {(namespace?: string) => void} */
function askForLease(namespace) {
  const until = now() + 8 * HOUR;
  const keys = {
    name: "keys",
    required: true,
    rows: 3,
    spellcheck: "false",
    placeholder: "ssh-ed25519 AAAA…",
  };
  prompt(
    "Request a lease",
    "Request",
    () => [
      h(
        "div.fields",
        null,
        field("Name", input("name", { autofocus: true })),
        field("Namespace", input("namespace", { value: namespace }), "One that a site lends to."),
        field(
          "Kind",
          select("type", [
            ["VM", "VMs"],
            ["Host", "Whole hosts"],
          ]),
        ),
        field("How many", count("count", 1, 1, 64)),
        field("Site", input("site", { required: false }), "By default, the cheapest with room."),
        field("Flavor", input("flavor", { required: false }), "Of a VM. By default, the cheapest."),
        field("User", input("user"), "The account is lease-USER."),
        end(until, "In your own time zone."),
      ),
      field(
        "Public key",
        h("textarea", keys),
        "As in ~/.ssh/id_ed25519.pub. Never the private key.",
      ),
    ],
    async ({ namespace, ...values }) => {
      // It should not even leave the browser.
      if (/PRIVATE KEY|PuTTY-User-Key-File/i.test(values.keys)) {
        throw new Error("That is a private key, which must stay with you. Paste the .pub file.");
      }
      const body = { ...values, until: utc(values.until) };
      return granted(
        values.name,
        await ask("POST", `leases/${encodeURIComponent(namespace.trim())}`, { body }),
      );
    },
  );
}

/** @type {(lease: Row) => void} */
function askToRenew({ id, name, until, renewableUntil }) {
  const latest = renewableUntil ? secondsOf(renewableUntil) : Infinity;
  const offered = Math.min(Math.max(secondsOf(until), now()) + 24 * HOUR, latest);
  const bound = renewableUntil ? ` It can run until ${moment(renewableUntil)}.` : "";
  prompt(
    `Renew ${name}`,
    "Renew",
    () => end(offered, `It ends ${moment(until)}.${bound}`, true),
    async (values) => {
      if (utc(values.until) < until)
        throw new Error(`That would shorten it. Pick a time after ${moment(until)}.`);
      return granted(
        name,
        await ask("PUT", `leases/${id}/until`, { body: { until: utc(values.until) } }),
      );
    },
  );
}

/** @type {(lease: Row) => void} */
const askToWake = ({ id, name }) =>
  prompt(
    `Wake ${name}`,
    "Wake",
    () => hint("Its VMs were suspended while idle. They go on where they stopped."),
    async () => granted(name, await ask("POST", `leases/${id}/wake`)),
  );

/** @type {(lease: Row) => void} */
const askToRelease = ({ id, name, uid }) =>
  prompt(
    `Release ${name}`,
    "Release",
    () =>
      h("p", null, "The machines go back now. All files on them are lost, with no grace period."),
    async () => {
      await ask("DELETE", `leases/${id}?${new URLSearchParams({ uid })}`);
      return `${name} is being released.`;
    },
    { class: "danger" },
  );
