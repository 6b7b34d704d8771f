// A tensor in words, for the tooltip, the inspector and the table.

import { make } from "./dom.js";
import { formatExact, grouped, stepSpan } from "./format.js";

/** Whose bytes a tensor lies in, or that it has none. */
export function noteOn(layout, tensor) {
  const tie = layout.links.get(tensor);
  if (tie) return `${tie.isView ? "view of" : "in place of"} ${layout.label[tie.parent]}`;
  if (layout.pieces.has(tensor)) return "held in part";
  return layout.pool[tensor] < 0 ? "no pool memory" : "";
}

const PIECES_SHOWN = 6;

function piecesText(pieces) {
  const words = pieces.slice(0, PIECES_SHOWN).map(([first, last, start, stop]) => {
    return `[${start}, ${stop}) at ${first === last ? "step" : "steps"} ${stepSpan(first, last)}`;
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
  const [first, last, offset, extent] = [
    layout.first[i],
    layout.last[i],
    layout.offset[i],
    layout.extent[i],
  ];
  const placed = layout.pool[i] >= 0;
  const steps = [...new Set([first, last])].map((step) => layout.stepLabel(step));
  const strided = layout.strided.get(i);
  const facts = [
    ["Size", formatExact(layout.size[i])],
    [
      "Reserved",
      placed && extent !== layout.size[i] && !layout.links.has(i) && formatExact(extent),
    ],
    ["Shape", layout.shape[i]],
    ["Strides", strided && `${strided.strides} bytes`],
    ["Spread over", strided && formatExact(extent)],
    ["Pool", layout.pools.length > 1 && layout.pools[layout.pool[i]]],
    ["Offset", placed && `${grouped(offset)} (0x${offset.toString(16)})`],
    ["Steps", placed && steps.join(" to ")],
    ["Holds", layout.pieces.has(i) && piecesText(layout.pieces.get(i))],
    ...(layout.trails.get(i) ?? []).map(([k, words]) => ["Trails", `${layout.label[k]} ${words}`]),
    ["Lifespan", layout.lifespans[layout.lifespan[i]]],
    ["Memory", !layout.pieces.has(i) || layout.links.has(i) ? noteOn(layout, i) : ""],
    ["Change", layout.change[i]],
  ];
  const pairs = facts.filter(([, value]) => value);
  return make(
    "dl",
    { className: "pairs" },
    pairs.map(([k, v]) => [make("dt", {}, k), make("dd", {}, v)]),
  );
}
