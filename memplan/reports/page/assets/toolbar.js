// Above the map: the sheets, the search, the legend, zoom and theme.

import { byId, fill, make, swatch } from "./dom.js";
import { grouped } from "./format.js";
import { showAll, zoomIn, zoomOut } from "./keyboard.js";
import { legend, sheets } from "./model.js";
import { recolourPlots } from "./panels.js";
import {
  activate,
  goToTensor,
  hasExactMatch,
  matchesIn,
  selectedIn,
  state,
  subscribe,
  update,
} from "./state.js";

let side = null; // the layout last chosen among several, which a pool of one side does not change

function turnToSheet(sheet, keepsSelection) {
  const { panels } = sheet;
  const panel = panels.find(({ layout }) => layout === side) ?? panels.at(keepsSelection ? 1 : 0);
  activate(panel, keepsSelection ? selectedIn(panel.layout) : -1);
}

/** A button for each pool or input, and a list of the rivals that the best can be shown with. */
function startSheets() {
  const titles = [...new Set(sheets.map(({ title }) => title))];
  const titled = (wanted) => sheets.filter(({ title }) => title === wanted);
  const buttons = titles.map((title) => {
    const alike = () => titled(title).find(({ rival }) => rival === state.sheet.rival);
    return make("button", { onclick: () => turnToSheet(alike() ?? titled(title)[0], false) }, title);
  });
  fill(byId("sheets"), buttons);
  byId("sheets").hidden = titles.length < 2;
  const rivals = byId("rival");
  rivals.onchange = () => turnToSheet(titled(state.sheet.title)[rivals.selectedIndex], true);
  subscribe(["panel"], () => state.sheet.panels.length > 1 && (side = state.panel.layout));
  subscribe(["sheet"], () => {
    buttons.forEach((button, i) => (button.ariaPressed = titles[i] === state.sheet.title));
    const choices = titled(state.sheet.title);
    fill(
      rivals,
      choices.map((sheet) => make("option", { selected: sheet === state.sheet }, sheet.rival)),
    );
    rivals.parentNode.hidden = choices.length < 2;
  });
}

/** The legend that is not in use keeps its room, so that a click never moves the map. */
function showLegend() {
  const { panels, time, addresses } = state.sheet;
  const entry = (text, ...look) => make("li", {}, swatch(...look), text);
  const some = (test) => panels.some(test);
  const marks = () => [
    some((p) => p.roots.some((i) => p.layout.members.has(i))) &&
      entry("view or in place", "", "member"),
    some((p) => [...p.layout.strided.keys()].some((i) => p.has(i) && p.isFinelyStrided(i))) &&
      entry("strided view", "", "strided"),
    some((p) => p.shared.length) && entry("output over its input", "", "shared"),
    some((p) => p.absences.length) && entry("away in a gap", "", "away"),
    some((p) => p.hazards.length) && entry("unsafe", "", "hazard"),
    time.folds.length + addresses.folds.length && entry("not to scale", "", "fold"),
  ];
  const relations = [
    entry("selected", "var(--chosen)"),
    entry("live at the same time", "var(--together)"),
    entry("reuses the same bytes", "var(--reuse)"),
  ];
  const kinds = legend.map(({ name, tints }, kind) => {
    return some((p) => p.roots.some((i) => p.layout.kind[i] === kind)) && entry(name, tints[0]);
  });
  const isSelected = some((panel) => panel.has(selectedIn(panel.layout)));
  fill(byId("legend"), isSelected ? relations : kinds, marks());
  fill(byId("spare-legend"), isSelected ? kinds : relations, marks());
}

/** A panel for each layout in view. A pool that only one side has still searches both. */
function searchedPanels() {
  const all = state.sheet.rival ? [state.sheet] : [state.sheet, ...sheets];
  const panels = all.flatMap((sheet) => (sheet.group === state.sheet.group ? sheet.panels : []));
  return panels.filter((panel, i) => panels.findIndex((p) => p.layout === panel.layout) === i);
}

let hits = []; // each name that matches, once, as [panel, tensor]

/** Turns to another side if only that has a match, or has the very name. */
function search(query) {
  update({ query, selected: -1 });
  const panels = [state.panel, ...searchedPanels()];
  const best =
    panels.find(({ layout }) => hasExactMatch(layout)) ??
    panels.find(({ layout }) => matchesIn(layout).length);
  if (query && best) activate(best, -1);
  findHits();
}

function findHits() {
  const names = new Set();
  hits = [];
  for (const panel of state.query ? [state.panel, ...searchedPanels()] : []) {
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

/** Enter goes through the matches, and Shift goes back. */
function onSearchKey({ key, shiftKey }) {
  if (key !== "Enter" || !hits.length) return;
  const at = hitAt();
  const [panel, tensor] = hits.at(at < 0 ? 0 : (at + (shiftKey ? -1 : 1)) % hits.length);
  goToTensor(tensor, panel);
}

function onPageKey(event) {
  const box = byId("search");
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    box.focus();
    box.select();
  } else if (event.key === "Escape") {
    box.value = "";
    search("");
  }
}

function startTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const apply = (dark) => {
    dataset.theme = dark ? "dark" : "light";
    byId("theme").ariaPressed = dark;
    recolourPlots();
  };
  preference.onchange = () => apply(preference.matches);
  byId("theme").onclick = () => apply(dataset.theme !== "dark");
  apply(preference.matches);
}

export function startToolbar() {
  startTheme();
  startSheets();
  subscribe(["panel", "selected"], showLegend);
  subscribe(["panel", "selected"], showMatches);
  subscribe(["sheet"], () => isStale() && findHits());
  byId("search").oninput = ({ target }) => search(target.value.trim());
  byId("search").onkeydown = onSearchKey;
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-reset").onclick = showAll;
  addEventListener("keydown", onPageKey);
}
