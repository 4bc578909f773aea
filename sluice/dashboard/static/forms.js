// Dialogs, and the forms in them. What is typed stays in the elements until it is sent.

import { h } from "./dom.js";
import { news } from "./freshness.js";
import { button, icon, problem } from "./parts.js";
import { redraw, state, toast } from "./state.js";

/** @typedef {import("./dom.js").View} View */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Props} Props */
/** @typedef {Record<string, any>} Values */

/** @type {(view: (() => View) | null) => void} */
export function show(view) {
  state.dialog = view;
  redraw();
}

/**
 * The browser keeps the focus inside, and gives it back afterwards.
 * @type {(kind: string, title: string, close: () => void, ...body: Child[]) => View}
 */
export function dialog(kind, title, close, ...body) {
  /** @type {(element: HTMLDialogElement) => () => void} */
  const mount = (element) => {
    element.showModal();
    return () => {
      element.onclose = null;
      element.close();
    };
  };
  /** @type {(event: MouseEvent) => void} */
  const onmousedown = ({ target, currentTarget }) => {
    if (kind.startsWith("drawer") && target === currentTarget) close();
  };
  const shut = { type: "button", "aria-label": "Close", onclick: close };
  return h(
    "dialog",
    { key: title, class: kind, "aria-label": title, mount, onclose: close, onmousedown },
    h("header", null, h("h2", null, title), h("button.plain", shut, icon("close"))),
    news(),
    h("div.body", null, body),
  );
}

/** @type {(element: HTMLElement) => void} */
const reveal = (element) => element.scrollIntoView({ block: "center" });

/** One request at a time, with what went wrong in the last. */
export class Attempt {
  busy = false;
  error = "";

  /** @param {() => Promise<unknown>} work */
  async run(work) {
    if (this.busy) return;
    [this.busy, this.error] = [true, ""];
    redraw();
    try {
      await work();
    } catch (error) {
      this.error = error instanceof Error && error.name !== "AbortError" ? error.message : "";
    }
    this.busy = false;
    redraw();
  }

  /** @type {(work: (values: Values) => Promise<unknown>) => (event: SubmitEvent) => void} */
  submits = (work) => (event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.target);
    const values = Object.fromEntries(new FormData(form));
    // Closing the form stops no write, so a refusal must still be told.
    this.run(() => work(values)).then(() => this.error && !form.isConnected && toast(this.error));
  };

  /** @type {(label: string, props?: Props) => View} */
  submit = (label, props) =>
    h("button.primary", { "aria-busy": this.busy && "true", ...props }, label);

  view = () => this.error && h("div", { key: this.error, mount: reveal }, problem(this.error));
}

/**
 * Opens a form. `send` returns what to announce, or throws what to show.
 * @type {(title: string, verb: string, fields: () => Child, send: (values: Values) => Promise<string>, props?: Props) => void}
 */
export function prompt(title, verb, fields, send, props) {
  const attempt = new Attempt();
  const onsubmit = attempt.submits(async (values) => finish(view, await send(values)));
  const view = () =>
    dialog(
      "sheet",
      title,
      () => show(null),
      h(
        "form",
        { onsubmit },
        fields(),
        attempt.view(),
        footer(attempt, attempt.submit(verb, props)),
      ),
    );
  show(view);
}

/** @type {(view: () => View, news: string) => void} */
export function finish(view, news) {
  if (state.dialog === view) show(null);
  toast(news);
}

/** @type {(attempt: Attempt, ...buttons: Child[]) => View} */
export const footer = (attempt, ...buttons) =>
  h(
    "footer",
    null,
    button(attempt.busy ? "Close" : "Cancel", () => show(null)),
    buttons,
  );

/** @type {(label: string, control: View, help?: string) => View} */
export const field = (label, control, help) =>
  h(
    "div.field",
    null,
    h("label", null, h("span", null, label), control),
    help && h("small", null, help),
  );

const VERBATIM = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };

/** @type {(name: string, props?: Props) => View} */
export const input = (name, props) => h("input", { name, required: true, ...VERBATIM, ...props });

/** @type {(name: string, value: number, min: number, max?: number) => View} */
export const count = (name, value, min, max) => input(name, { type: "number", value, min, max });

/** @type {(name: string, options: [string, string][], props?: Props, chosen?: string) => View} */
export const select = (name, options, props, chosen) =>
  h(
    "select",
    { name, ...props },
    options.map(([value, text]) =>
      h("option", { key: value, value, selected: value === chosen }, text),
    ),
  );

/** @type {(props: Props, title: Child, about?: Child) => View} */
export const choice = (props, title, about) =>
  h(
    "label.choice",
    { key: props.value },
    h("input", { type: "radio", ...props }),
    h("span", null, h("strong", null, title), about && h("small", null, about)),
  );

/** @type {(legend: string, ...choices: Child[]) => View} */
export const choices = (legend, ...choices) =>
  h("fieldset", null, h("legend", null, legend), h("div.choices", null, choices));
