// Beside the map: the selected tensor with its neighbours, and what is live at the cursor.

import { factsOn, faultsOn } from "./describe.js";
import { byId, fill, link, make, swatch } from "./dom.js";
import { counted, formatBytes, formatExact, grouped } from "./format.js";
import { goToPeak } from "./keyboard.js";
import {
  goToStep,
  goToTensor,
  moveStep,
  state,
  subscribe,
  update,
  zoomToSelected,
} from "./state.js";

const NEIGHBOURS_SHOWN = 6;
const LIVE_SHOWN = 40;
const MORE_SHOWN = 200;

let sayings = [];

/** Tells a screen reader all that one action changed, in one go. */
function announce(words) {
  if (!sayings.length) queueMicrotask(() => (sayings = []));
  sayings.push(words);
  byId("announcer").textContent = sayings.join(". ");
}

/** A list of the first `shown` tensors, which grows on request. */
function tensorList(layout, tensors, shown, colour, bytesOf = (i) => layout.bytesOf(i)) {
  const list = make("ul", { className: "tensors" });
  const extend = (start, stop) => {
    for (const i of tensors.slice(start, stop)) {
      const size = make("span", { className: "quiet" }, formatBytes(bytesOf(i)));
      const name = link(layout.label[i], () => goToTensor(i), layout.name[i]);
      list.append(make("li", {}, swatch(colour ?? layout.colourOf(i)), name, size));
    }
    if (stop >= tensors.length) return;
    const more = link(`${grouped(tensors.length - stop)} more\u2026`, () => {
      more.parentNode.remove();
      extend(stop, stop + MORE_SHOWN);
      list.children[stop].querySelector("button").focus();
    });
    list.append(make("li", {}, more));
  };
  extend(0, shown);
  return list;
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
    ["trailing", "Overlaps it at a safe distance", trailing, "var(--together)"],
    ["together", "Live at the same time", together, "var(--together)"],
    ["before", "Had its bytes before", before, "var(--reuse)"],
    ["during", "Have some of its bytes in between", during, "var(--reuse)"],
    ["after", "Have its bytes after", after, "var(--reuse)"],
  ];
  return lists.map(([id, title, tensors, colour]) => {
    const heading = make("h3", {}, `${title} (${grouped(tensors.length)})`);
    return (
      tensors.length &&
      make("div", { id }, heading, tensorList(layout, tensors, NEIGHBOURS_SHOWN, colour))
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
    const heading = make("h2", { tabIndex: -1 }, layout.label[selected]);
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
      faultsOn(layout, selected),
      factsOn(layout, selected),
      why,
      placed && relatives(panel, selected),
      name !== label && [make("h3", {}, "Whole name"), make("p", { id: "whole-name" }, name)],
    );
    box.scrollTop = 0;
    const faults = layout.faultsOf(selected).map(({ severity, code }) => `${severity}: ${code}`);
    announce([label, formatBytes(layout.bytesOf(selected)), ...new Set(faults)].join(", "));
  }
  if (hadFocus)
    document.querySelector(box.hidden ? "figure.active canvas" : "#selection h2").focus();
}

function showLive() {
  const { panel, step } = state;
  const { layout } = panel;
  const hadFocus = byId("live").contains(document.activeElement);
  const held = new Map(panel.liveAt(step).map((i) => [i, layout.bytesAt(i, step)]));
  const live = [...held.keys()].sort((a, b) => compare(held.get(b), held.get(a)));
  const total = `${formatExact(panel.liveBytesAt(step))} live in ${counted(live.length, "buffer")}`;
  const name = layout.stepNames.get(`${step}`);
  Object.assign(byId("step"), { value: step, ariaInvalid: false });
  announce(`Step ${layout.stepLabel(step)}: ${total}`);
  fill(
    byId("live"),
    name && make("h3", {}, name),
    make("p", {}, total),
    tensorList(layout, live, LIVE_SHOWN, null, (i) => held.get(i)),
  );
  if (hadFocus) document.querySelector("figure.active canvas").focus({ preventScroll: true });
}

function onStepTyped({ target }) {
  const text = target.value.trim();
  const named = [...state.panel.layout.stepNames].find(([, name]) => name === text)?.[0];
  const step = /^\d+$/.test(text) ? text : named;
  target.ariaInvalid = step === undefined;
  if (step === undefined) return;
  goToStep(BigInt(step));
  target.value = state.step;
}

export function startInspector() {
  subscribe(["panel", "step"], showLive);
  subscribe(["panel", "selected"], showSelection);
  byId("step").onchange = onStepTyped;
  byId("step-back").onclick = () => moveStep(-1);
  byId("step-on").onclick = () => moveStep(1);
  byId("step-peak").onclick = goToPeak;
}
