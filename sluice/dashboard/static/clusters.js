// The clusters and their groups: scaling them, and making another.

import { ask, may } from "./api.js";
import { meter } from "./charts.js";
import { h } from "./dom.js";
import { Attempt, count, dialog, field, finish, footer, input, prompt, show } from "./forms.js";
import { action, button, card, heading, hint, mark, problem, status, unknown } from "./parts.js";
import { redraw, rowsOf, state } from "./state.js";
import { kindOf } from "./tiles.js";
import { counted, number } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./state.js").Row} Row */

const freeHosts = () =>
  state.tables.hosts &&
  `The pool has ${counted([...state.tables.hosts.values()].filter((host) => kindOf(host) === "Free").length, "free host")}.`;

/** @type {() => Child} */
export function clusters() {
  const attached = rowsOf("bridges").filter((bridge) => bridge.attached);
  const all = [...rowsOf("clusters").map(cluster), ...attached.map(attachment)];
  return [
    heading("Clusters", action("New cluster…", may("create"), askToCreate, { class: "primary" })),
    unknown("clusters", "Clusters") ??
      h("div.cards", null, all.length ? all : hint("There are no clusters yet.")),
  ];
}

/** @type {(row: Row) => Child} */
function cluster({ id, side, phase, paused, available, note }) {
  const [bridge, groups] = [
    state.tables.bridges?.get(id),
    rowsOf("groups").filter((g) => g.cluster === id),
  ];
  return card(
    [mark(side), id],
    paused
      ? status("quiet", "Paused")
      : available
        ? status("good", "Available")
        : status("waiting", phase),
    hint(side, bridge?.version && ` ${bridge.version}`),
    note && h("p.notice", null, note),
    unknown("groups", "MachineDeployments") ?? groups.map(group),
  );
}

/** @type {(row: Row) => Child} */
const attachment = ({ id, version, nodes, note }) =>
  card(
    [mark("Slurm"), id],
    note ? status("bad", "Not ready") : status("good", "Attached"),
    hint(`Slurm ${version ?? ""}`, nodes && `, with ${counted(nodes, "node")} of its own`),
    note && h("p.notice", null, note),
  );

/** @type {(row: Row) => Child} */
const group = (row) =>
  h(
    "div.sized",
    { key: row.id },
    h("strong", null, row.id),
    h("span.hint", null, `${number(row.ready)} of ${number(row.replicas)} ready`),
    meter(row.ready / (row.replicas || 1), row.side),
    row.sizedElsewhere
      ? hint(row.sizedElsewhere)
      : action("Scale…", may("scale"), () => askToScale(row), { "aria-label": `Scale ${row.id}` }),
  );

/** @type {(group: Row) => void} */
function askToScale({ id, side, replicas }) {
  const balancer = rowsOf("balancers").find((row) => row.mode === "Act" && row.bounds[id]);
  const leaving = side === "Slurm" ? "its jobs have ended" : "its pods are evicted";
  prompt(
    `Scale ${id}`,
    "Scale",
    () => [
      field(
        "Hosts",
        input("replicas", {
          type: "number",
          value: replicas,
          min: 0,
          max: 100000,
          autofocus: true,
        }),
        freeHosts(),
      ),
      hint(
        `In scaling down, Cluster API picks the hosts. Each leaves once ${leaving}. To pick one, drain it.`,
      ),
      balancer &&
        h(
          "p.notice",
          null,
          `Balancer ${balancer.id} sizes this group, from ${balancer.bounds[id].join(" to ")}, and may undo this.`,
        ),
    ],
    async (values) => {
      const body = { replicas: Number(values.replicas), seen: replicas };
      await ask("PUT", `groups/${id}/replicas`, { body });
      return `${id} is scaled to ${body.replicas}.`;
    },
  );
}

function askToCreate() {
  const attempt = new Attempt();
  /** @type {{body: Row, manifests: string, refusal: string | null} | null} */
  let preview = null;
  const onsubmit = attempt.submits(async (body) => {
    if (!preview) {
      preview = { body, ...(await ask("POST", "manifests", { body })) };
      return;
    }
    await ask("POST", "clusters", { body: preview.body });
    finish(view, `${body.name} is being built.`);
  });
  const back = () => {
    [preview, attempt.error] = [null, ""];
    redraw();
  };
  /** @type {(element: HTMLElement) => void} */
  const mount = (element) => element.focus();
  const name = { pattern: "[a-z]([\\-a-z0-9]*[a-z0-9])?", maxlength: 40, autofocus: true };
  const view = () =>
    dialog(
      "sheet",
      "New Slurm cluster",
      () => show(null),
      h(
        "form",
        { onsubmit },
        h(
          "div.fields",
          { hidden: Boolean(preview) },
          field("Name", input("name", name), "Small letters, digits and hyphens."),
          field(
            "Host labels",
            input("hostLabels", { required: false }),
            "Such as rack=a. By default, any host.",
          ),
          field("Compute hosts", count("workers", 1, 0, 100000), freeHosts()),
          field(
            "Controllers",
            count("controllers", 1, 1, 2),
            "Each takes a host. A second is the backup.",
          ),
          field(
            "Shared folder",
            input("sharedFolder", { value: "/shared" }),
            "Every host must mount it.",
          ),
          field(
            "Account for pods",
            input("account"),
            `Pods of ${state.namespace} run as this Unix user.`,
          ),
        ),
        preview && [
          hint("These are applied as they stand."),
          h(
            "pre.manifests",
            { tabindex: 0, "aria-label": "Manifests", role: "region", mount },
            preview.manifests,
          ),
          preview.refusal && problem(`The cluster would refuse them: ${preview.refusal}`),
        ],
        attempt.view(),
        footer(
          attempt,
          preview && button("Back", back),
          attempt.submit(preview ? "Create" : "Show the manifests", {
            disabled: Boolean(preview?.refusal),
          }),
        ),
      ),
    );
  show(view);
}
