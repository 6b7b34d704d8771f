// What the reader has chosen. Views subscribe to the keys that they show.

import { panelOf, sheets } from "./model.js";

export const state = {
  sheet: null,
  panel: null, // the one that the inspector, the diagnostics and the table describe
  selected: -1, // a tensor of that panel's layout
  step: 0n,
  query: "",
  view: 0, // counts moves of the camera and changes of theme
};

const subscribers = [];

export function subscribe(keys, callback) {
  subscribers.push({ keys, callback });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, callback } of subscribers) {
    if (keys.some((key) => changed.includes(key))) callback();
  }
}

export const redraw = () => update({ view: state.view + 1 });

/** The selected tensor as another layout numbers it, or -1. */
export function selectedIn(layout) {
  return state.panel ? state.panel.layout.counterpart(state.selected, layout) : -1;
}

/** A panel for each layout that is being compared, the active one first, whatever their pools. */
export function sides() {
  const { sheet } = state;
  const all = sheet.rival
    ? [sheet]
    : [sheet, ...sheets.filter(({ group }) => group === sheet.group)];
  const panels = [state.panel, ...all.flatMap((each) => each.panels)];
  return panels.filter((panel, i) => panels.findIndex((p) => p.layout === panel.layout) === i);
}

export function activate(panel, selected = selectedIn(panel.layout)) {
  const { sheet } = panel;
  const step = sheet === state.sheet ? state.step : (panel.peakStep ?? sheet.time.start);
  update({ sheet, panel, selected, step });
}

/** Selects a tensor, and takes the cursor to the nearest step at which it is live. */
export function select(panel, tensor) {
  activate(panel, tensor);
  if (!panel.has(tensor)) return;
  const { step } = state;
  const away = (other) => (other < step ? step - other : other - step);
  const steps = panel.layout.spellsOf(tensor).map(([a, b]) => (step < a ? a : step > b ? b : step));
  if (steps.length) update({ step: steps.reduce((a, b) => (away(b) < away(a) ? b : a)) });
}

/** Selects a tensor of a panel's layout, and brings it into view, whichever pool it is in. */
export function goToTensor(tensor, from = state.panel) {
  const { layout } = from;
  const panel = panelOf(layout, layout.pool[tensor], from.sheet) ?? from;
  if (panel.has(tensor) && layout.extent[tensor]) {
    panel.sheet.across.reveal(panel.left[tensor], panel.right[tensor]);
    panel.sheet.up.reveal(panel.bottom[tensor], panel.top[tensor]);
  }
  select(panel, tensor);
  redraw();
}

export function zoomToSelected() {
  const { panel, sheet, selected } = state;
  if (!panel.has(selected)) return;
  sheet.across.frame(panel.left[selected], panel.right[selected], 0.4);
  sheet.up.frame(panel.bottom[selected], panel.top[selected], 0.3);
  redraw();
}

/** Fills the view with the buffers of one colour, on the active map if it has any. */
export function zoomToKind(kind) {
  const ofKind = ({ roots, layout }) => roots.filter((i) => layout.kind[i] === kind);
  const panel = [state.panel, ...state.sheet.panels].find((each) => ofKind(each).length);
  const { left, right, bottom, top } = panel.edgesAround(ofKind(panel));
  state.sheet.across.frame(left, right, 0.9);
  state.sheet.up.frame(bottom, top, 0.9);
  redraw();
}

export function goToStep(wanted) {
  const { time, across } = state.sheet;
  const step = time.clamp(wanted);
  across.include(time.position(step), time.position(step + 1n));
  update({ step, view: state.view + 1 });
}

const MOST_WALKED = 2000n; // in a longer window, the cursor skips steps at which nothing changes

export function moveStep(direction) {
  const { time } = state.sheet;
  if (time.stop - time.start <= MOST_WALKED) goToStep(state.step + BigInt(direction));
  else goToStep(state.panel.nextChange(state.step, direction) ?? (direction > 0 ? time.stop : 0n));
}

const searches = new WeakMap();

/**
 * The tensors whose name or origin contains the query, in any letter case. `*`, `...` and the `{i}`
 * of a folded name stand for any text. An exact match comes first, then matches by name, then by
 * origin. Tensors with no memory come last.
 */
export function matchesIn(layout) {
  const { query } = state;
  if (searches.get(layout)?.query !== query) {
    const lower = query.toLowerCase();
    const parts = lower.split(/\*|\.\.\.|\u2026|\{[i-n]\}/);
    const holds = (name) => {
      let from = 0;
      return parts.every((part) => (from = name.indexOf(part, from) + part.length) >= part.length);
    };
    const label = query.replaceAll("...", "\u2026");
    const ranks = [[], [], [], [], []];
    layout.name.forEach((name, i) => {
      const folded = query && name.toLowerCase();
      if (name === query || layout.label[i] === label) ranks[0].push(i);
      else if (query && folded === lower) ranks[1].push(i);
      else if (holds(folded)) ranks[layout.pool[i] < 0 ? 4 : 2].push(i);
      else if (holds(layout.module[i].toLowerCase())) ranks[layout.pool[i] < 0 ? 4 : 3].push(i);
    });
    searches.set(layout, { query, found: ranks.flat(), isExact: ranks[0].length > 0 });
  }
  return searches.get(layout).found;
}

export const hasExactMatch = (layout) => matchesIn(layout) && searches.get(layout).isExact;
