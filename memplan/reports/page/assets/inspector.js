// Beside the map: the selected tensor with its neighbours, and what is live at the cursor.

import { factsOn, faultsOn, sharingAt } from "./describe.js";
import { activeMap, breakable, byId, fill, growing, link, make, swatch } from "./dom.js";
import { counted, formatBytes, formatExact, grouped } from "./format.js";
import { goToPeak } from "./keyboard.js";
import { compare } from "./model.js";
import {
  goToStep,
  goToTensor,
  moveStep,
  selectedIn,
  sides,
  state,
  subscribe,
  update,
  zoomToSelected,
} from "./state.js";

const NEIGHBOURS_SHOWN = 6;
const LIVE_SHOWN = 40;

let sayings = [];

/** Tells a screen reader all that one action changed, in one go. */
function announce(words) {
  if (!sayings.length) queueMicrotask(() => (sayings = []));
  sayings.push(words);
  byId("announcer").textContent = sayings.join(". ");
}

function listItem(look, name, bytes) {
  const size = make("span", { className: "quiet" }, formatBytes(bytes));
  return make("li", {}, swatch(...look), name, size);
}

function tensorItem(layout, i, bytes, look = [layout.colourOf(i)]) {
  return listItem(
    look,
    link(layout.label[i], () => goToTensor(i), layout.name[i]),
    bytes,
  );
}

/** A list of the first `shown` entries, which grows on request. */
function listOf(entries, shown, toItem) {
  const items = growing(entries, shown, toItem, (more) => make("li", {}, more));
  return make("ul", { className: "tensors" }, items);
}

/**
 * `held` has the bytes of each live buffer, the largest first. In a long list, those of one size
 * whose names differ only in their numbers share a row, so that repeated layers hide nothing.
 */
function liveList(layout, held) {
  const families = new Map();
  for (const [i, bytes] of held) {
    const key = held.size > LIVE_SHOWN ? `${bytes} ${layout.name[i].replace(/\d+/g, "0")}` : i;
    if (!families.has(key)) families.set(key, []);
    families.get(key).push(i);
  }
  const single = (i) => tensorItem(layout, i, held.get(i));
  const total = (members) => held.get(members[0]) * BigInt(members.length);
  const folded = (members) => {
    const words = `${layout.label[members[0]]} and ${grouped(members.length - 1)} alike`;
    const unfold = () => {
      const items = listOf(members, LIVE_SHOWN, single).children;
      const first = items[0].querySelector("button");
      item.replaceWith(...items);
      first.focus();
    };
    const item = listItem(
      [layout.colourOf(members[0])],
      link(words, unfold, words),
      total(members),
    );
    return item;
  };
  const rows = [...families.values()].sort((a, b) => compare(total(b), total(a)));
  return listOf(rows, LIVE_SHOWN, (members) =>
    members.length > 1 ? folded(members) : single(members[0]),
  );
}

/** Names the side that a box describes, if the page has several. */
function sideOf({ title }, ...more) {
  return title && make("div", { className: "side" }, make("b", {}, title), more);
}

/** A link to the selected tensor on the next side. */
function otherSide() {
  const other = sides()[1];
  if (!other) return null;
  const [tensor, { title }] = [selectedIn(other.layout), other.layout];
  if (tensor < 0) return make("span", { className: "quiet" }, `It is not in ${title}.`);
  return link(`Show it in ${title}`, () => goToTensor(tensor, other));
}

function relatives(panel, tensor) {
  const { layout } = panel;
  const root = layout.rootOf(tensor);
  const clobbered = layout.clobbers.filter(([writer]) => writer === tensor).map(([, i]) => i);
  const clobbering = layout.clobbers.filter(([, victim]) => victim === tensor).map(([i]) => i);
  const apart = new Set([tensor, ...clobbered, ...clobbering]);
  const group = [root, ...(layout.members.get(root) ?? [])].filter((i) => !apart.has(i));
  const { clashing, trailing, during, together, before, after } = panel.neighboursOf(tensor);
  const lists = [
    ["clashing", "Unsafe: live in the same bytes", clashing, "var(--bad)"],
    ["clobbered", "Unsafe: it destroys", clobbered, "var(--bad)"],
    ["clobbering", "Unsafe: destroyed by", clobbering, "var(--bad)"],
    ["group", "Shares its buffer with", group, "var(--chosen)"],
    ["trailing", "Overlaps it on purpose, safely", trailing, "", "shared"],
    ["together", "Live at the same time", together, "var(--together)"],
    ["before", "Use its bytes before it", before, "var(--reuse)"],
    ["during", "Use its bytes while it does not", during, "var(--reuse)"],
    ["after", "Use its bytes after it", after, "var(--reuse)"],
  ];
  return lists.map(([id, title, tensors, ...look]) => {
    const heading = make("h3", {}, `${title} (${grouped(tensors.length)})`);
    const toItem = (i) => tensorItem(layout, i, layout.bytesOf(i), look);
    return (
      tensors.length && make("div", { id }, heading, listOf(tensors, NEIGHBOURS_SHOWN, toItem))
    );
  });
}

function showSelection() {
  const { panel, selected } = state;
  const { layout } = panel;
  const box = byId("selection");
  const hadFocus = box.contains(document.activeElement);
  box.hidden = selected < 0;
  if (selected >= 0) {
    const placed = panel.has(selected);
    const heading = make("h2", { tabIndex: -1 }, breakable(layout.label[selected]));
    const zoom = placed && make("button", { onclick: zoomToSelected }, "Zoom");
    const close = make("button", { ariaLabel: "Clear the selection" }, "\u00d7");
    close.onclick = () => update({ selected: -1 });
    const why =
      layout.why[selected] && make("p", { className: "quiet" }, `It is ${layout.why[selected]}.`);
    const controls = make("div", { className: "controls" }, heading, zoom, close);
    const [name, label] = [layout.name[selected], layout.label[selected]];
    fill(
      box,
      controls,
      sideOf(layout, otherSide()),
      faultsOn(layout, selected),
      factsOn(layout, selected),
      why,
      placed && relatives(panel, selected),
      name !== label && [make("h3", {}, "Whole name"), make("p", { id: "whole-name" }, name)],
    );
    box.scrollTop = 0;
    const faults = layout.faultsOf(selected).map(({ severity, code }) => `${severity}: ${code}`);
    const words = [label, layout.title, formatBytes(layout.bytesOf(selected)), ...new Set(faults)];
    announce(words.filter(Boolean).join(", "));
  }
  if (hadFocus) (box.hidden ? activeMap() : box.querySelector("h2")).focus();
}

function showLive() {
  const { panel, step } = state;
  const { layout } = panel;
  const hadFocus = byId("live").contains(document.activeElement);
  const live = panel.liveAt(step).map((i) => [i, layout.bytesAt(i, step)]);
  live.sort(([, a], [, b]) => compare(b, a));
  const total = `${formatExact(panel.liveBytesAt(step))} live in ${counted(live.length, "buffer")}`;
  const name = layout.stepNames.get(`${step}`);
  byId("step").value = step;
  complain("");
  announce(`Step ${layout.stepLabel(step)}: ${total}`);
  fill(
    byId("live"),
    sideOf(layout),
    name && make("h3", {}, name),
    make("p", {}, total),
    sharingAt(panel, step),
    liveList(layout, new Map(live)),
  );
  if (hadFocus) activeMap().focus({ preventScroll: true });
}

function complain(words) {
  byId("step").ariaInvalid = words !== "";
  byId("step-error").textContent = words;
}

function onStepTyped({ target }) {
  const text = target.value.trim();
  const { time } = state.sheet;
  const names = [...state.panel.layout.stepNames];
  const named =
    names.find(([, name]) => name === text) ??
    names.find(([, name]) => name.toLowerCase() === text.toLowerCase());
  const number = /^\d[\d,]*$/.test(text) ? text.replaceAll(",", "") : named?.[0];
  const step = text ? number && BigInt(number) : state.step;
  if (step === undefined || time.clamp(step) !== step) {
    const numbers = `a number from ${time.start} to ${time.stop - 1n}`;
    const remedy = names.length ? `${numbers}, or a name such as ${names.at(-1)[1]}` : numbers;
    complain(`There is no step "${text}". Give ${remedy}.`);
  } else {
    goToStep(step);
    showLive();
  }
}

export function startInspector() {
  subscribe(["panel", "step"], showLive);
  subscribe(["panel", "selected"], showSelection);
  byId("step").onchange = onStepTyped;
  byId("step-back").onclick = () => moveStep(-1);
  byId("step-on").onclick = () => moveStep(1);
  byId("step-peak").onclick = goToPeak;
}
