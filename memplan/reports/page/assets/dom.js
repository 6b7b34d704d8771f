// Building elements. Strings become text nodes, so a name can never turn into markup.

import { grouped } from "./format.js";

const MORE_SHOWN = 200;

export const byId = (id) => document.getElementById(id);

/** The canvas of the map that the inspector and the table describe. */
export const activeMap = () => document.querySelector("figure.active canvas");

/** Scrolls the page as little as it takes to show the map, with the details if they fit. */
export function scrollToMap() {
  byId("selection").scrollIntoView({ block: "nearest" });
  activeMap().closest("figure").scrollIntoView({ block: "nearest" });
}

export function focusMap() {
  activeMap().focus({ preventScroll: true });
  scrollToMap();
}

/** Children that are false, null or empty are left out. */
export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter(Boolean));
}

export function link(text, onclick, title = "") {
  return make("button", { className: "link", title, onclick }, make("bdi", {}, text));
}

/** A name in which a line may break after a slash. */
export function breakable(name) {
  return name.split(/(?<=\/)(?=[^/]{4})/).flatMap((part, i) => [i && make("wbr"), part]);
}

/** The first `shown` items, and after them a link that adds more. `wrap` holds that link. */
export function growing(items, shown, toNode, wrap) {
  const nodes = items.slice(0, shown).map(toNode);
  if (shown >= items.length) return nodes;
  const more = wrap(
    link(`${grouped(items.length - shown)} more\u2026`, () => {
      const added = growing(items.slice(shown), MORE_SHOWN, toNode, wrap);
      more.replaceWith(...added);
      added[0].querySelector("button")?.focus();
    }),
  );
  return [...nodes, more];
}

export function swatch(background, className = "") {
  const node = make("span", { className: `swatch ${className}`, ariaHidden: true });
  node.style.background = background;
  return node;
}
