// Above the map: the sheets, the legend, zoom and theme.

import { byId, fill, link, make, swatch } from "./dom.js";
import { showAll, zoomIn, zoomOut } from "./keyboard.js";
import { legend, sheets } from "./model.js";
import { recolourPlots } from "./panels.js";
import { activate, selectedIn, state, subscribe, zoomToKind } from "./state.js";

const THEME_KEY = "memplan-theme";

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
    return make(
      "button",
      { onclick: () => turnToSheet(alike() ?? titled(title)[0], false) },
      title,
    );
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
  const toOverlaps = () =>
    link("output over its input (safe)", () => {
      activate(state.panel.shared.length ? state.panel : panels.find((p) => p.shared.length));
      byId("overlaps").scrollIntoView();
    });
  const marks = () => [
    some((p) => p.roots.some((i) => p.layout.members.has(i))) &&
      entry("view or in place", "", "member"),
    some((p) => [...p.layout.strided.keys()].some((i) => p.has(i) && p.isFinelyStrided(i))) &&
      entry("strided view", "", "strided"),
    some((p) => p.shared.length) && entry(toOverlaps(), "", "shared"),
    some((p) => p.absences.length) && entry("free until its tensor returns", "", "away"),
    some((p) => p.hazards.length) && entry("unsafe", "", "hazard"),
    time.folds.length + addresses.folds.length && entry("not to scale", "", "fold"),
  ];
  const relations = [
    entry("selected", "var(--chosen)"),
    entry("live at the same time", "var(--together)"),
    entry("reuses the same bytes", "var(--reuse)"),
  ];
  const kinds = legend.map(({ name, tints }, kind) => {
    const zoom = link(name, () => zoomToKind(kind), "Zoom to these tensors");
    zoom.tabIndex = -1; // a long legend would stand between the search and the map
    return some((p) => p.roots.some((i) => p.layout.kind[i] === kind)) && entry(zoom, tints[0]);
  });
  const isSelected = some((panel) => panel.has(selectedIn(panel.layout)));
  fill(byId("legend"), isSelected ? relations : kinds, marks());
  fill(byId("spare-legend"), isSelected ? kinds : relations, marks());
}

/** A browser may forbid storage. The choice then lasts until the page is closed. */
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

/** The page follows the system's theme until the reader chooses the other. */
function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const { dataset } = document.documentElement;
  const apply = (theme) => {
    dataset.theme = theme;
    byId("theme").ariaPressed = theme === "dark";
    recolourPlots();
  };
  system.onchange = () => apply(withStorage((s) => s.getItem(THEME_KEY)) ?? systemTheme());
  byId("theme").onclick = () => {
    const theme = dataset.theme === "dark" ? "light" : "dark";
    withStorage((s) =>
      theme === systemTheme() ? s.removeItem(THEME_KEY) : s.setItem(THEME_KEY, theme),
    );
    apply(theme);
  };
  system.onchange();
}

export function startToolbar() {
  startTheme();
  startSheets();
  subscribe(["panel", "selected"], showLegend);
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-reset").onclick = showAll;
}
