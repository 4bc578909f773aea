// Describes elements, and brings the page in line with a description. Text is only ever text.

/**
 * @typedef {Record<string, any>} Props Attributes, with `key`, `on…` handlers, a `style` object,
 *   and `mount`, which gets the new element and may return what to do before it goes.
 * @typedef {{tag: string, props: Props, children: View[], text?: string, slot?: string,
 *   node?: any, unmount?: (() => void) | void}} View
 * @typedef {View | string | number | null | undefined | false | Child[]} Child
 */

const SVG = "http://www.w3.org/2000/svg";
const NOT_ATTRIBUTES = new Set(["key", "mount"]);

/** @type {(name: string, props?: Props | null, ...children: Child[]) => View} */
export function h(name, props, ...children) {
  const [tag, ...classes] = name.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: all || null }, children: flatten(children, "", []) };
}

/**
 * A child is known by its key, or else by its place, so that one that comes and goes does not
 * take the focus or the typed text from its neighbours.
 * @type {(children: Child[], prefix: string, into: View[]) => View[]}
 */
function flatten(children, prefix, into) {
  children.forEach((child, place) => {
    if (Array.isArray(child)) {
      flatten(child, `${prefix}${place}.`, into);
    } else if (child && typeof child === "object") {
      child.slot = `${prefix}${child.tag}:${child.props.key ?? place}`;
      into.push(child);
    } else if (child || child === 0) {
      into.push({ tag: "", props: {}, children: [], text: String(child), slot: prefix + place });
    }
  });
  return into;
}

/** @type {(root: Element) => (...children: Child[]) => void} */
export function painter(root) {
  /** @type {View[]} */
  let shown = [];
  return (...children) => {
    const [old, fresh] = [shown, /** @type {View[]} */ ([])];
    const focused = /** @type {HTMLElement | null} */ (document.activeElement);
    shown = flatten(children, "", []);
    patchChildren(root, old, shown, fresh);
    // An element loses the focus when it is moved, as well as when it goes.
    if (focused !== document.body && document.activeElement === document.body) {
      const heir = [...root.querySelectorAll("h1, dialog[open] > header button")].at(-1);
      /** @type {HTMLElement | undefined} */ (focused?.isConnected ? focused : heir)?.focus({
        preventScroll: true,
      });
    }
    for (const view of fresh) view.unmount = view.props.mount(view.node);
  };
}

/** @type {(parent: Element, old: View[], views: View[], fresh: View[]) => void} */
function patchChildren(parent, old, views, fresh) {
  const kept = new Set(views.map((view) => view.slot));
  const before = new Map();
  for (const view of old) {
    if (kept.has(view.slot) && !before.has(view.slot)) {
      before.set(view.slot, view);
    } else {
      unmount(view);
      view.node.remove();
    }
  }
  let next = parent.firstChild;
  for (const view of views) {
    const was = before.get(view.slot);
    before.delete(view.slot);
    if (was !== view) patch(parent, was, view, fresh);
    if (view.node === next) next = view.node.nextSibling;
    else parent.insertBefore(view.node, next);
  }
}

/** @type {(parent: Element, was: View | undefined, view: View, fresh: View[]) => void} */
function patch(parent, was, view, fresh) {
  if (!view.tag) {
    view.node = was?.node ?? document.createTextNode("");
    if (was?.text !== view.text) view.node.data = view.text;
    return;
  }
  const drawing = view.tag === "svg" || parent.namespaceURI === SVG;
  view.node =
    was?.node ??
    (drawing ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag));
  view.unmount = was?.unmount;
  if (!was && view.props.mount) fresh.push(view);
  for (const name in { ...was?.props, ...view.props }) {
    if (view.props[name] !== was?.props[name]) set(view.node, name, view.props[name]);
  }
  // An element that is described as empty may be filled by its `mount`.
  if (view.children.length || was?.children.length) {
    patchChildren(view.node, was?.children ?? [], view.children, fresh);
  }
}

/** @type {(node: any, name: string, value: any) => void} */
function set(node, name, value) {
  if (NOT_ATTRIBUTES.has(name)) return;
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name === "style") for (const part in value) node.style.setProperty(part, value[part]);
  else if (value === false || value == null) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

/** @type {(view: View) => void} */
function unmount(view) {
  view.children.forEach(unmount);
  if (typeof view.unmount === "function") view.unmount();
}
