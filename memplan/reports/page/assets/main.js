// Starts the page.

import { startDiagnostics } from "./diagnostics.js";
import { byId } from "./dom.js";
import { startInspector } from "./inspector.js";
import { opening, sheets } from "./model.js";
import { startPanels } from "./panels.js";
import { activate, goToStep, goToTensor } from "./state.js";
import { startTable } from "./table.js";
import { startToolbar } from "./toolbar.js";

if (sheets.length) {
  startToolbar();
  startPanels();
  startInspector();
  startDiagnostics();
  startTable();

  const { panel = 0, tensor = null, step = null } = opening;
  const firsts = sheets.filter(({ title }, i) => title !== sheets[i - 1]?.title);
  const troubled = tensor === null && firsts.find(({ sources }) => sources.at(panel).troubled);
  activate((troubled || sheets[0]).panels.at(panel), -1);
  if (tensor !== null) {
    goToTensor(tensor);
    const canvas = document.querySelector("figure.active canvas");
    canvas.focus({ preventScroll: true, focusVisible: false });
  }
  if (step !== null) goToStep(BigInt(step));
} else {
  byId("viewer").hidden = byId("offsets").hidden = true; // no planner made a layout
}
