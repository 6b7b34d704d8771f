// The pointer on a plot: hover, click, drag and wheel.

import { factsOn, sharingAt } from "./describe.js";
import { byId, fill, make } from "./dom.js";
import { formatExact, stepRange } from "./format.js";
import { activate, goToStep, redraw, select, state, zoomToSelected } from "./state.js";

const REACH = 2; // pixels within which a thin box counts as hit
const LEAST_DRAG = 4;
const SCROLL_GRACE = 250; // ms: a page that is scrolling past the map keeps scrolling

let scrolledAt = -Infinity;
addEventListener("scroll", (event) => (scrolledAt = event.timeStamp), { passive: true });

/** Where an event is: its shares of the map's width and height, and the part of the plot. */
function locate(plot, event) {
  const { map, panel } = plot;
  const { across, up, time } = panel.sheet;
  const corner = plot.canvas.getBoundingClientRect();
  const shareX = (event.clientX - corner.left - map.x) / map.width;
  const shareY = 1 - (event.clientY - corner.top - map.y) / map.height;
  const [x, y] = [across.from + shareX * across.span, up.from + shareY * up.span];
  const part = shareY < 0 ? "steps" : shareX < 0 || shareY > 1 ? "addresses" : "map";
  const reach = [(REACH * across.span) / map.width, (REACH * up.span) / map.height];
  const tensor = () => (part === "map" ? panel.tensorAt(x, y, ...reach) : -1);
  return { shareX, shareY, x, y, part, tensor, step: time.valueAt(x) };
}

function tipAt({ panel }, { part, step, x, y }, tensor) {
  const { layout } = panel;
  if (part === "steps") {
    const live = make("div", {}, `${formatExact(panel.liveBytesAt(step))} live`);
    return [make("b", {}, `Step ${layout.stepLabel(step)}`), live, sharingAt(panel, step)];
  }
  const isHere = (box) => box.left <= x && x < box.right && box.bottom <= y && y < box.top;
  const away = panel.absences.filter(isHere).map(({ root, first, last }) => {
    return make(
      "p",
      {},
      `${layout.label[root]} gives up these bytes at ${stepRange(first, last)}.`,
    );
  });
  if (tensor < 0) return away.length ? away : null;
  const here = panel.hazards.filter(isHere);
  const errors = layout.faultsOf(tensor).filter(({ severity }) => severity === "error");
  const codes = [...new Set([...here, ...errors].map(({ code }) => code))].join(", ");
  const warning = codes && make("div", { className: "bad strong" }, `Unsafe: ${codes}`);
  return [make("b", {}, layout.label[tensor]), warning, factsOn(layout, tensor), away];
}

function showTip(content, { clientX, clientY }) {
  const tip = byId("tooltip");
  tip.hidden = !content;
  if (!content) return;
  fill(tip, content);
  const beside = (at, size, room) =>
    at + 16 + size < room ? at + 16 : Math.max(at - 16 - size, 0);
  tip.style.left = `${beside(clientX, tip.offsetWidth, innerWidth - 16)}px`;
  tip.style.top = `${beside(clientY, tip.offsetHeight, innerHeight)}px`;
}

export function attachPointer(plot) {
  const { canvas, panel } = plot;
  const { across, up } = panel.sheet;
  const outline = make("div", { className: "hover", hidden: true });
  canvas.after(outline);
  let press = null;

  const unhover = () => (outline.hidden = byId("tooltip").hidden = true);
  const hover = (event) => {
    const place = locate(plot, event);
    const tensor = place.tensor();
    const { x: at, y: level } = place;
    const isUnder = (e) => e.left <= at && at < e.right && e.bottom <= level && level < e.top;
    const edges = tensor >= 0 && (panel.partsOf(tensor).find(isUnder) ?? panel.edgesOf(tensor));
    const box = edges && plot.boxOf(edges, 2);
    outline.hidden = !box;
    if (box) {
      const { x, y, width, height } = box;
      outline.style.cssText = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
    }
    showTip(tipAt(plot, place, tensor), event);
  };
  const drag = (event) => {
    const [dx, dy] = [event.clientX - press.x, event.clientY - press.y];
    if (!press.moved && Math.hypot(dx, dy) < LEAST_DRAG) return;
    Object.assign(press, { x: event.clientX, y: event.clientY, moved: true });
    canvas.classList.add("dragging");
    across.pan(-dx / plot.map.width);
    up.pan(dy / plot.map.height);
    unhover();
    redraw();
  };
  const release = () => {
    press = null;
    canvas.classList.remove("dragging");
  };

  canvas.onfocus = () => press || activate(panel); // dragging a map does not turn to it
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const { part, step } = locate(plot, event);
    press = { x: event.clientX, y: event.clientY, part, moved: false };
    canvas.setPointerCapture(event.pointerId);
    if (part === "steps") {
      if (state.selected < 0) activate(panel);
      goToStep(step);
    }
  };
  canvas.onpointermove = (event) => {
    if (press && press.part !== "steps") return drag(event);
    if (press) goToStep(locate(plot, event).step);
    hover(event);
  };
  canvas.onpointerup = (event) => {
    if (press?.part === "map" && !press.moved) select(panel, locate(plot, event).tensor());
    release();
  };
  canvas.onpointercancel = release;
  canvas.onpointerleave = unhover;
  canvas.addEventListener("keydown", unhover);
  canvas.ondblclick = () => {
    unhover();
    zoomToSelected();
  };
  const wheel = (event) => {
    const { part, shareX, shareY } = locate(plot, event);
    const [dx, dy] = [event.deltaX, event.deltaY].map((d) => (event.deltaMode ? 30 * d : d));
    const sideways = Math.abs(dx) > Math.abs(dy);
    const idle = across.whole && up.whole && (sideways || dy > 0);
    if (!event.ctrlKey && (idle || event.timeStamp - scrolledAt < SCROLL_GRACE)) return;
    event.preventDefault();
    const factor = Math.exp(-dy * (event.ctrlKey ? 0.008 : 0.002));
    if (sideways) across.pan(dx / plot.map.width);
    if (!sideways && part !== "addresses") across.zoom(factor, shareX);
    if (!sideways && part !== "steps") up.zoom(factor, shareY);
    unhover();
    redraw();
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
}
