// A tensor in words, for the tooltip, the inspector and the table.

import { breakable, make } from "./dom.js";
import { formatBytes, formatExact, grouped, listed, stepRange, stepSpan } from "./format.js";

/** Whose bytes a tensor lies in, or that it has none. */
function homeOf(layout, tensor) {
  const tie = layout.links.get(tensor);
  if (tie) return `${tie.isView ? "view of" : "in place of"} ${layout.label[tie.parent]}`;
  return layout.pool[tensor] < 0 ? "no pool memory" : "";
}

const OVERLAPS_SHOWN = 3;

/** Such as `safely overlaps image and wide`. */
function overlapsText(layout, tensor, inDetail) {
  const overlaps = layout.overlapsOf(tensor);
  const words = overlaps.slice(0, OVERLAPS_SHOWN).map(({ output, input, step, bytes }) => {
    const other = layout.label[layout.rootOf(output) === layout.rootOf(tensor) ? input : output];
    return inDetail ? `${other} by ${formatBytes(bytes)} at step ${step}` : other;
  });
  if (overlaps.length > words.length) words.push(`${grouped(overlaps.length - words.length)} more`);
  return words.length ? `safely overlaps ${listed(words)}` : "";
}

/** Why a tensor's row in the table may seem to collide with another row. */
export function noteOn(layout, tensor) {
  const notes = [
    homeOf(layout, tensor),
    layout.isEverAway(tensor) && "away at the other steps",
    layout.isEverPartial(tensor) && "holds only some of its bytes at times",
    overlapsText(layout, tensor, false),
  ];
  return notes.filter(Boolean).join("; ");
}

/** Explains live bytes that count some addresses twice. */
export function sharingAt(panel, step) {
  const shared = panel.sharedBytesAt(step);
  const used = formatBytes(panel.liveBytesAt(step) - shared);
  const overlap = `an output safely overlaps its input by ${formatBytes(shared)}`;
  return shared > 0n && make("p", { className: "good" }, `They take only ${used}: ${overlap}.`);
}

const SPELLS_SHOWN = 4;

/** The steps at which a tensor holds bytes, such as `1-2, 9`. */
export function spellsText(layout, tensor) {
  const spans = layout.spellsOf(tensor).map((spell) => stepSpan(...spell));
  if (spans.length > SPELLS_SHOWN) spans.splice(2, spans.length - 3, "\u2026");
  return spans.join(", ") || "none";
}

/** The same, with the steps' names if there is no gap. */
function stepsOf(layout, tensor) {
  const spells = layout.spellsOf(tensor);
  if (spells.length !== 1) return spellsText(layout, tensor);
  return [...new Set(spells[0])].map((step) => layout.stepLabel(step)).join(" to ");
}

const PIECES_SHOWN = 6;

function piecesText(pieces) {
  const words = pieces.slice(0, PIECES_SHOWN).map(([first, last, start, stop]) => {
    return `${formatBytes(stop - start)} at offset ${start} in ${stepRange(first, last)}`;
  });
  if (pieces.length > PIECES_SHOWN) words.push(`${grouped(pieces.length - PIECES_SHOWN)} more`);
  return words.join("; ") || "nothing";
}

const FAULTS_SHOWN = 3;

/** The errors and warnings that name a tensor. */
export function faultsOn(layout, tensor) {
  const faults = layout.faultsOf(tensor);
  const items = faults.slice(0, FAULTS_SHOWN).map(({ severity, code, message }) => {
    const tag = make("b", { className: severity }, `${severity}[${code}]`);
    return make("p", { className: "fault" }, tag, ` ${message}`);
  });
  const hidden = faults.length - items.length;
  return [...items, hidden && make("p", {}, `${grouped(hidden)} more among the diagnostics.`)];
}

export function factsOn(layout, i) {
  const [offset, extent] = [layout.offset[i], layout.extent[i]];
  const placed = layout.pool[i] >= 0;
  const strided = layout.strided.get(i);
  const facts = [
    ["Size", formatExact(layout.size[i])],
    [
      "Reserved",
      placed && extent !== layout.size[i] && !layout.links.has(i) && formatExact(extent),
    ],
    ["Shape", layout.shape[i]],
    ["From", layout.module[i] && breakable(layout.module[i])],
    ["Strides", strided && `${strided.strides} bytes`],
    ["Spread over", strided && formatExact(extent)],
    ["Pool", layout.pools.length > 1 && layout.pools[layout.pool[i]]],
    ["Offset", placed && `${grouped(offset)} (0x${offset.toString(16)})`],
    ["Steps", placed && stepsOf(layout, i)],
    ["Holds", layout.isEverPartial(i) && piecesText(layout.pieces.get(i))],
    ["Overlap", overlapsText(layout, i, true)],
    ["Lifespan", layout.lifespans[layout.lifespan[i]]],
    ["Memory", homeOf(layout, i)],
    ["Change", layout.change[i]],
  ];
  const pairs = facts.filter(([, value]) => value);
  return make(
    "dl",
    { className: "pairs" },
    pairs.map(([k, v]) => [make("dt", {}, k), make("dd", {}, v)]),
  );
}
