// Starts the page.

import { startDiagnostics } from "./diagnostics.js";
import { startInspector } from "./inspector.js";
import { opening, sheets } from "./model.js";
import { startPanels } from "./panels.js";
import { activate, goToStep, goToTensor } from "./state.js";
import { startTable } from "./table.js";
import { startToolbar } from "./toolbar.js";

startToolbar();
startPanels();
startInspector();
startDiagnostics();
startTable();

const troubled = ({ sources }) => sources.some(({ troubled }) => troubled);
activate((sheets.find(troubled) ?? sheets[0]).panels[0], -1);
if (Number.isInteger(opening.tensor)) goToTensor(opening.tensor);
if ((opening.step ?? null) !== null) goToStep(BigInt(opening.step));
