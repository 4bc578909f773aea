// The frame around the views: signing in, the tabs, and the warning that data is stale.

import { isBearer, signIn, signOut } from "./api.js";
import { clusters } from "./clusters.js";
import { h, painter } from "./dom.js";
import { Attempt, field, input } from "./forms.js";
import { news, staleness } from "./freshness.js";
import { jobsView } from "./jobs.js";
import { leases } from "./leases.js";
import { connect } from "./live.js";
import { button, hint, icon, problem, status } from "./parts.js";
import { pool } from "./pool.js";
import { simulate } from "./simulate.js";
import { sites } from "./sites.js";
import { drawWith, link, redraw, route, rowsOf, state } from "./state.js";
import { spaced } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

const VIEWS = { pool, jobs: jobsView, clusters, leases, sites, simulate };
const TABS = /** @type {(keyof typeof VIEWS)[]} */ (Object.keys(VIEWS));
const paint = painter(/** @type {Element} */ (document.getElementById("app")));
const entering = new Attempt();
const brand = () => h("span.brand", null, h("img", { src: "icon.svg", alt: "" }), "Sluice");

/** @type {() => Child} */
function frame() {
  const [asked, ...rest] = route();
  const tab = TABS.find((name) => name === asked) ?? "pool";
  const stale = staleness();
  const loading = !state.tables.health || rowsOf("health").some((row) => row.state === "loading");
  document.title = `${spaced(tab)} · Sluice`;
  const skip = () => document.querySelector("h1")?.focus();
  const leave = () => signOut("").then(() => location.reload());
  return [
    button("Skip to the content", skip, { class: "skip" }),
    h(
      "header.top",
      null,
      brand(),
      h(
        "nav",
        { "aria-label": "Views" },
        TABS.map((name) =>
          h(
            "a",
            { href: link(name), "aria-current": name === tab && "page" },
            icon(name),
            spaced(name),
          ),
        ),
      ),
      h("span.who", { title: state.user }, state.user),
      stale
        ? status("bad", "Stale")
        : loading
          ? status("waiting", "Loading")
          : status("good", "Live"),
      isBearer() && button("Sign out", leave),
    ),
    news(),
    h(
      "main",
      { key: tab, mount: () => scrollTo(0, 0), class: stale && "faded" },
      VIEWS[tab](rest.join("/")),
    ),
    state.dialog?.(),
  ];
}

/** @type {(door: {bearer: boolean, message: string}) => Child} */
function door({ bearer, message }) {
  const onsubmit = entering.submits(async ({ token }) => {
    await signIn(token.replace(/^\s*bearer\s+/i, "").replace(/\s+/g, ""));
    connect();
  });
  const token = input("token", {
    type: "password",
    mount: (/** @type {HTMLElement} */ e) => e.focus(),
  });
  return h(
    "main.door",
    null,
    h(
      "form.card",
      { onsubmit },
      h("h1", null, brand()),
      entering.view() || (message && problem(message)),
      bearer
        ? [
            field("Token", token, "A bearer token of this cluster, as from kubectl create token."),
            hint(
              "The dashboard can do only what your token can. This tab keeps it until you close it.",
            ),
            h("footer", null, entering.submit("Sign in")),
          ]
        : h(
            "p",
            null,
            "Open the last link that ",
            h("code", null, "sluice dashboard"),
            " printed. Each works once.",
          ),
    ),
  );
}

async function arrive() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", link("pool"));
  // A link that was used in this very browser needs no error, as the secret is still here.
  await entering.run(() => signIn(token));
  connect();
}

drawWith(() => paint(state.signIn ? door(state.signIn) : frame()));
addEventListener("hashchange", () => {
  state.dialog = null;
  arrive();
  redraw();
});
document.addEventListener("visibilitychange", connect);
redraw();
if (location.hash.startsWith("#token=")) arrive();
else connect();
