// Above the map: the sheets, the search, the legend, zoom and theme.

import { byId, fill, make, swatch } from "./dom.js";
import { grouped } from "./format.js";
import { showAll, zoomIn, zoomOut } from "./keyboard.js";
import { legend, sheets } from "./model.js";
import { recolourPlots } from "./panels.js";
import { activate, goToTensor, matchesIn, selectedIn, state, subscribe, update } from "./state.js";

function startSheets() {
  const buttons = sheets.map((sheet) => {
    return make("button", { onclick: () => activate(sheet.panels[0], -1) }, sheet.title);
  });
  fill(byId("sheets"), buttons);
  byId("sheets").hidden = sheets.length < 2;
  subscribe(["sheet"], () => {
    buttons.forEach((button, i) => (button.ariaPressed = sheets[i] === state.sheet));
  });
}

function showLegend() {
  const { panels, time, addresses } = state.sheet;
  const entry = (text, ...look) => make("li", {}, swatch(...look), text);
  const some = (test) => panels.some(test);
  const colours = some((panel) => panel.has(selectedIn(panel.layout)))
    ? [
        entry("selected", "var(--chosen)"),
        entry("live at the same time", "var(--together)"),
        entry("reuses the same bytes", "var(--reuse)"),
      ]
    : legend.map(({ name, tints }, kind) => {
        return some((p) => p.roots.some((i) => p.layout.kind[i] === kind)) && entry(name, tints[0]);
      });
  fill(
    byId("legend"),
    colours,
    some((p) => p.roots.some((i) => p.layout.members.has(i))) &&
      entry("view or in place", "", "member"),
    some((p) => p.shared.length) && entry("output over its input", "", "shared"),
    some((p) => p.absences.length) && entry("away in a gap", "", "away"),
    some((p) => p.hazards.length) && entry("unsafe", "", "hazard"),
    time.folds.length + addresses.folds.length && entry("not to scale", "", "fold"),
  );
}

function showMatches() {
  const found = matchesIn(state.panel.layout);
  const at = found.indexOf(state.selected);
  const count =
    at < 0 ? `${grouped(found.length)} found` : `${grouped(at + 1)} of ${grouped(found.length)}`;
  byId("matches").value = state.query ? count : "";
}

/** Enter goes to the tensor of just that name, then on through the matches; Shift goes back. */
function onSearchKey({ key, shiftKey }) {
  const { layout } = state.panel;
  const found = matchesIn(layout);
  if (key !== "Enter" || !state.query || !found.length) return;
  const at = found.indexOf(state.selected);
  const first = Math.max(found.indexOf(layout.name.indexOf(state.query)), 0);
  goToTensor(found.at(at < 0 ? first : (at + (shiftKey ? -1 : 1)) % found.length));
}

function onPageKey(event) {
  const search = byId("search");
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    search.focus();
    search.select();
  } else if (event.key === "Escape") {
    search.value = "";
    update({ selected: -1, query: "" });
  }
}

function startTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const apply = (dark) => {
    dataset.theme = dark ? "dark" : "light";
    recolourPlots();
  };
  preference.onchange = () => apply(preference.matches);
  byId("theme").onclick = () => apply(dataset.theme !== "dark");
  dataset.theme = preference.matches ? "dark" : "light";
}

export function startToolbar() {
  startTheme();
  startSheets();
  subscribe(["panel", "selected"], showLegend);
  subscribe(["panel", "selected", "query"], showMatches);
  byId("search").oninput = ({ target }) => update({ query: target.value.trim(), selected: -1 });
  byId("search").onkeydown = onSearchKey;
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-reset").onclick = showAll;
  addEventListener("keydown", onPageKey);
}
