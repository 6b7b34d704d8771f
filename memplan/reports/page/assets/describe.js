// A tensor in words, for the tooltip, the inspector and the table.

import { make } from "./dom.js";
import { formatExact, grouped } from "./format.js";

/** Whose bytes a tensor lies in, or that it has none. */
export function noteOn(layout, tensor) {
  const tie = layout.links.get(tensor);
  if (tie) return `${tie.isView ? "view of" : "in place of"} ${layout.name[tie.parent]}`;
  return layout.pool[tensor] < 0 ? "no pool memory" : "";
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
  const facts = [
    ["Size", formatExact(layout.size[i])],
    [
      "Reserved",
      placed && extent !== layout.size[i] && !layout.links.has(i) && formatExact(extent),
    ],
    ["Shape", layout.shape[i]],
    ["Pool", layout.pools.length > 1 && layout.pools[layout.pool[i]]],
    ["Offset", placed && `${grouped(offset)} (0x${offset.toString(16)})`],
    ["Steps", placed && steps.join(" to ")],
    ["Lifespan", layout.lifespans[layout.lifespan[i]]],
    ["Memory", noteOn(layout, i)],
    ["Change", layout.change[i]],
  ];
  const pairs = facts.filter(([, value]) => value);
  return make(
    "dl",
    { className: "pairs" },
    pairs.map(([k, v]) => [make("dt", {}, k), make("dd", {}, v)]),
  );
}
