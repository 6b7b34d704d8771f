// The search box. It finds tensors on every side, and brings them into view.

import { byId, scrollToMap } from "./dom.js";
import { grouped } from "./format.js";
import {
  activate,
  goToTensor,
  hasExactMatch,
  matchesIn,
  redraw,
  sides,
  state,
  subscribe,
  update,
} from "./state.js";

let hits = []; // each name that matches, once, as [panel, tensor]
let chosen = null; // the side that the reader was on before the search turned to another

/** Stays on the reader's side, unless only another has a match, or has the exact name. */
function search(query) {
  const home = chosen ?? state.panel;
  update({ query, selected: -1 });
  const panels = [home, ...sides()];
  const best =
    panels.find(({ layout }) => hasExactMatch(layout)) ??
    panels.find(({ layout }) => matchesIn(layout).length);
  activate((query && best) || home, -1);
  chosen = home;
  findHits();
  if (query) includeMatches();
}

/** Searches for what a link elsewhere on the page stands for. */
export function searchFor(query) {
  byId("search").value = query;
  search(query);
  byId("viewer").scrollIntoView();
  byId("search").focus({ preventScroll: true });
}

/** Zooms out or pans as far as it takes to show every match on the active map. */
function includeMatches() {
  const { panel, sheet } = state;
  const matches = matchesIn(panel.layout).filter((i) => panel.has(i));
  if (!matches.length) return;
  const { left, right, bottom, top } = panel.edgesAround(matches);
  sheet.across.include(left, right);
  sheet.up.include(bottom, top);
  redraw();
}

function findHits() {
  const names = new Set();
  hits = [];
  for (const panel of state.query ? sides() : []) {
    for (const i of matchesIn(panel.layout)) {
      if (!names.has(panel.layout.name[i])) hits.push([panel, i]);
      names.add(panel.layout.name[i]);
    }
  }
  showMatches();
}

/** Whether the matches are those of another input, or of other planners. */
function isStale() {
  const { group, rival } = hits[0]?.[0].sheet ?? {};
  return group !== state.sheet.group || rival !== state.sheet.rival;
}

function hitAt() {
  const name = state.panel.layout.name[state.selected];
  return hits.findIndex(([panel, i]) => panel.layout.name[i] === name);
}

function showMatches() {
  const [at, total] = [hitAt(), grouped(hits.length)];
  const count = at < 0 ? `${total} found` : `${grouped(at + 1)} of ${total}`;
  byId("matches").value = state.query ? count : "";
}

function onSearchInput({ target }) {
  search(target.value.trim());
  if (!hits.length) return;
  scrollToMap();
  target.scrollIntoView({ block: "nearest" });
}

/** Enter and the down arrow go to the next match. Shift+Enter and the up arrow go back. */
function onSearchKey(event) {
  const direction = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!direction || !hits.length) return;
  event.preventDefault();
  const [at, home] = [hitAt(), chosen ?? state.panel];
  const [panel, tensor] = hits.at(at < 0 ? 0 : (at + direction) % hits.length);
  const atHome = home.layout.name.indexOf(panel.layout.name[tensor]);
  if (atHome < 0) goToTensor(tensor, panel);
  else goToTensor(atHome, home);
  if (atHome < 0) chosen = home;
  scrollToMap();
}

function onPageKey(event) {
  const box = byId("search");
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    box.focus();
    box.select();
  } else if (event.key === "Escape") {
    if (state.selected >= 0) chosen = null;
    box.value = "";
    search("");
  }
}

export function startSearch() {
  subscribe(["panel", "selected"], () => (chosen = null));
  subscribe(["panel", "selected"], showMatches);
  subscribe(["sheet"], () => isStale() && findHits());
  byId("search").oninput = onSearchInput;
  byId("search").onkeydown = onSearchKey;
  addEventListener("keydown", onPageKey);
}
