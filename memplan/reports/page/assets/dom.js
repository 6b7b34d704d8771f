// Building elements. Strings become text nodes, so a name can never turn into markup.

export const byId = (id) => document.getElementById(id);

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

export function swatch(background, className = "") {
  const node = make("span", { className: `swatch ${className}`, ariaHidden: true });
  node.style.background = background;
  return node;
}
