// The keys that move the cursor, the selection and the view.

import { activeMap, byId, focusMap } from "./dom.js";
import { compare } from "./model.js";
import { activate, goToStep, moveStep, redraw, select, state, zoomToSelected } from "./state.js";

const PAN = 0.2;
const ZOOM = 1.6;

function move(change) {
  change(state.sheet.across, state.sheet.up);
  redraw();
}

/** About the selection, at the cursor if it is too long to see whole; else about the cursor. */
function zoomBy(factor) {
  const { panel, selected, sheet, step } = state;
  const cursor = sheet.time.middle(step);
  move((across, up) => {
    if (panel.has(selected)) {
      const { left, right, bottom, top } = panel.edgesOf(selected);
      const isLong = right - left > Math.max(across.span / factor, across.least);
      across.zoomOn(factor, isLong ? cursor : (left + right) / 2);
      up.zoomOn(factor, (bottom + top) / 2);
    } else {
      const share = (cursor - across.from) / across.span;
      across.zoom(factor, share >= 0 && share <= 1 ? share : 0.5);
      up.zoom(factor);
    }
  });
}

export const zoomIn = () => zoomBy(ZOOM);
export const zoomOut = () => zoomBy(1 / ZOOM);
export const showAll = () => move((...ranges) => ranges.forEach((range) => range.reset()));
export const goToPeak = () => goToStep(state.panel.peakStep ?? state.step);

/** Selects the next buffer above or below, among those live at the cursor. */
function climb(direction) {
  const { layout } = state.panel;
  const live = state.panel.liveAt(state.step);
  live.sort((a, b) => direction * compare(layout.offset[a], layout.offset[b]));
  const at = live.indexOf(layout.rootOf(state.selected));
  if (!live.length) return;
  const [next, { panel, step }] = [live[(at + 1) % live.length], state];
  select(panel, next);
  move((across, up) => {
    across.include(panel.sheet.time.position(step), panel.sheet.time.position(step + 1n));
    up.reveal(panel.bottom[next], panel.top[next]);
  });
}

function turnToNextMap() {
  const { panels } = state.sheet;
  activate(panels[(panels.indexOf(state.panel) + 1) % panels.length]);
  focusMap();
}

const KEYS = {
  ArrowLeft: () => moveStep(-1),
  ArrowRight: () => moveStep(1),
  ArrowUp: () => climb(1),
  ArrowDown: () => climb(-1),
  Home: () => goToStep(state.sheet.time.start),
  End: () => goToStep(state.sheet.time.stop),
  Enter: zoomToSelected,
  m: turnToNextMap,
  M: turnToNextMap,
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

/** Text boxes and wide tables keep their keys. Up and down scroll the page if the map is away. */
function isForMap({ key, target }) {
  if (target.matches("input, select, .scrolls")) return false;
  if (key === "Enter") return target.matches("canvas, body");
  if (key === "Home" || key === "End") return byId("viewer").contains(target);
  if (key !== "ArrowUp" && key !== "ArrowDown") return true;
  const { top, bottom } = activeMap().getBoundingClientRect();
  return byId("viewer").contains(target) || (top < innerHeight && bottom > innerHeight / 3);
}

export function startKeyboard() {
  addEventListener("keydown", (event) => {
    const action = (event.shiftKey && SHIFTED_KEYS[event.key]) || KEYS[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || !isForMap(event)) return;
    event.preventDefault();
    const isOutside = !byId("viewer").contains(event.target);
    action();
    if (isOutside) focusMap();
  });
}
