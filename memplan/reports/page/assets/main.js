// Starts the page.

import { startDiagnostics } from "./diagnostics.js";
import { activeMap, byId } from "./dom.js";
import { startInspector } from "./inspector.js";
import { startKeyboard } from "./keyboard.js";
import { linkNames } from "./links.js";
import { opening, sheets } from "./model.js";
import { startOverlaps } from "./overlaps.js";
import { startPanels } from "./panels.js";
import { startSearch } from "./search.js";
import { activate, goToStep, goToTensor } from "./state.js";
import { startTable } from "./table.js";
import { startToolbar } from "./toolbar.js";

if (sheets.length) {
  startToolbar();
  startSearch();
  startPanels();
  startKeyboard();
  startInspector();
  startOverlaps();
  startDiagnostics();
  startTable();

  const { panel = 0, tensor = null, step = null } = opening;
  const firsts = sheets.filter(({ title }, i) => title !== sheets[i - 1]?.title);
  const troubled = tensor === null && firsts.find(({ sources }) => sources.at(panel).troubled);
  activate((troubled || sheets[0]).panels.at(panel), -1);
  linkNames();
  if (tensor !== null) {
    goToTensor(tensor);
    activeMap().focus({ preventScroll: true, focusVisible: false });
  }
  if (step !== null) goToStep(BigInt(step));
} else {
  byId("viewer").hidden = byId("offsets").hidden = true; // no planner made a layout
}
