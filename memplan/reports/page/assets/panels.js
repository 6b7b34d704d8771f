// The sheet's plots on the page, redrawn at most once a frame.

import { byId, fill, make } from "./dom.js";
import { counted, formatExact, grouped, stepSpan } from "./format.js";
import { Plot } from "./plot.js";
import { attachPointer } from "./pointer.js";
import { redraw, state, subscribe } from "./state.js";

let plots = [];
let frameRequested = false;

function captionOf({ layout, peak, budget, fullness }) {
  const filled = make("span", { className: peak > budget ? "bad" : "plain" });
  filled.style.width = `${Math.min((100 * Number(peak)) / Number(budget), 100)}%`;
  const gauge = make("span", { className: "track", ariaHidden: true }, filled);
  const parts = [
    layout.title && [make("b", {}, layout.title), " ", make("span", {}, formatExact(peak))],
    layout.title && layout.wholeBuffers && ", ignoring gaps and trails",
    layout.title && !layout.safe && make("b", { className: "bad" }, " UNSAFE"),
    fullness && make("div", { className: "gauge" }, gauge, fullness),
  ];
  return parts.some(Boolean) && make("figcaption", {}, parts);
}

function labelOf({ layout, pool, roots, peak }) {
  const names = [layout.title, layout.pools.length > 1 && layout.pools[pool]].filter(Boolean);
  const subject = names.length ? ` of ${names.join(", ")}` : "";
  return `Memory map${subject}: ${counted(roots.length, "buffer")} in ${formatExact(peak)}`;
}

function buildPlots() {
  const { panels } = state.sheet;
  plots = panels.map((panel) => {
    const canvas = make("canvas", { role: "application" });
    canvas.ariaLabel = labelOf(panel);
    canvas.setAttribute("aria-describedby", "help");
    const plot = new Plot(canvas, panel);
    const frame = make("div", { className: "plot" }, canvas);
    plot.figure = make("figure", {}, captionOf(panel), frame);
    attachPointer(plot);
    return plot;
  });
  byId("panels").classList.toggle("several", panels.length > 1);
  byId("panels").classList.toggle("many", panels.length > 2);
  byId("next-map").hidden = panels.length < 2;
  fill(
    byId("panels"),
    plots.map(({ figure }) => figure),
  );
}

export function recolourPlots() {
  for (const plot of plots) {
    plot.recolour();
    plot.figure.classList.toggle("active", plot.panel === state.panel);
    plot.canvas.tabIndex = plot.panel === state.panel ? 0 : -1; // so Tab never changes the side
  }
  requestFrame();
}

function drawPlots() {
  frameRequested = false;
  for (const plot of plots) plot.draw();
  const { time, addresses, across, up } = state.sheet;
  const ends = (axis, range) => [
    axis.valueAt(range.from),
    range.to < axis.length ? axis.valueAt(range.to) : axis.stop - 1n,
  ];
  const [low, high] = ends(addresses, up);
  const bytes = `[${grouped(low)}, ${grouped(high + 1n)})`;
  byId("in-view").value = `Steps ${stepSpan(...ends(time, across))}, bytes ${bytes}`;
}

function requestFrame() {
  if (!frameRequested) requestAnimationFrame(drawPlots);
  frameRequested = true;
}

export function startPanels() {
  subscribe(["sheet"], buildPlots);
  subscribe(["panel", "selected", "query"], recolourPlots);
  subscribe(["sheet"], drawPlots); // at once, so that the pointer never meets an unmeasured plot
  subscribe(["view", "step"], requestFrame);
  new ResizeObserver(redraw).observe(byId("panels"));
}
