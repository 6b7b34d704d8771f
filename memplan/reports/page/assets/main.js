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
  const sheet = sheets.find(({ sources }) => sources.at(panel).troubled) ?? sheets[0];
  activate(sheet.panels.at(panel), -1);
  if (tensor !== null) goToTensor(tensor);
  if (step !== null) goToStep(BigInt(step));
} else {
  byId("viewer").hidden = byId("offsets").hidden = true; // no planner made a layout
}
