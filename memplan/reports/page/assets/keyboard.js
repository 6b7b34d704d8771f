// The keyboard on a plot.

import { compare } from "./model.js";
import { goToStep, goToTensor, moveStep, redraw, state, zoomToSelected } from "./state.js";

const PAN = 0.2;
const ZOOM = 1.6;

function move(change) {
  change(state.sheet.across, state.sheet.up);
  redraw();
}

export const zoomIn = () => move((...ranges) => ranges.forEach((range) => range.zoom(ZOOM)));
export const zoomOut = () => move((...ranges) => ranges.forEach((range) => range.zoom(1 / ZOOM)));
export const showAll = () => move((...ranges) => ranges.forEach((range) => range.reset()));
export const goToPeak = () => goToStep(state.panel.peakStep ?? state.step);

/** Selects the next buffer above or below, among those live at the cursor. */
function climb(direction) {
  const { layout } = state.panel;
  const live = state.panel.liveAt(state.step);
  live.sort((a, b) => direction * compare(layout.offset[a], layout.offset[b]));
  const at = live.indexOf(layout.rootOf(state.selected));
  if (live.length) goToTensor(live[(at + 1) % live.length]);
}

const KEYS = {
  ArrowLeft: () => moveStep(-1),
  ArrowRight: () => moveStep(1),
  ArrowUp: () => climb(1),
  ArrowDown: () => climb(-1),
  Home: () => goToStep(state.sheet.time.start),
  End: () => goToStep(state.sheet.time.stop),
  Enter: zoomToSelected,
  p: goToPeak,
  P: goToPeak,
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: showAll,
};
const SHIFTED_KEYS = {
  ArrowLeft: () => move((across) => across.pan(-PAN)),
  ArrowRight: () => move((across) => across.pan(PAN)),
  ArrowUp: () => move((_, up) => up.pan(PAN)),
  ArrowDown: () => move((_, up) => up.pan(-PAN)),
};

export function onPlotKey(event) {
  const action = (event.shiftKey && SHIFTED_KEYS[event.key]) || KEYS[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}
