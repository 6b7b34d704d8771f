// The overlaps that are on purpose: outputs over their inputs, and tensors that are away.

import { breakable, byId, fill, growing, link, make } from "./dom.js";
import { formatBytes, listed, grouped, stepRange } from "./format.js";
import { state, subscribe } from "./state.js";
import { showOnMap } from "./table.js";

const OVERLAP_ROWS = 12;
const VISITORS_SHOWN = 3;

function overlapTable(label, columns, items) {
  const cells = (tag, content) =>
    columns.map(([title, className, cell]) => make(tag, { className }, content(title, cell)));
  const row = (item) =>
    make(
      "tr",
      {},
      cells("td", (_, cell) => cell(item)),
    );
  const wrap = (more) => make("tr", {}, make("td", { colSpan: columns.length }, more));
  const table = make(
    "table",
    { ariaLabel: label },
    make(
      "thead",
      {},
      make(
        "tr",
        {},
        cells("th", (title) => title),
      ),
    ),
    make("tbody", {}, growing(items, OVERLAP_ROWS, row, wrap)),
  );
  return make("div", { className: "scrolls" }, table);
}

const tensorLink = (layout, i) =>
  link(breakable(layout.label[i]), () => showOnMap(i), layout.name[i]);

function trailBlocks({ layout, overlaps }) {
  const columns = [
    ["Output", "tensor", ({ output }) => tensorLink(layout, output)],
    ["Input", "tensor", ({ input }) => tensorLink(layout, input)],
    ["Shared", "number", ({ bytes }) => formatBytes(bytes)],
    ["Step", "text", ({ step }) => layout.stepLabel(step)],
    ["Distance", "number", ({ distance }) => distance],
    !layout.replayed && ["The kernel needs", "text", ({ needs }) => needs],
  ];
  const words =
    "Each of these outputs is written over an input that no later step needs. That is safe, " +
    "because at this distance between the two, the kernel has read each byte by the time that " +
    "it overwrites it.";
  return [make("p", {}, words), overlapTable("Safe overlaps", columns.filter(Boolean), overlaps)];
}

function absenceBlocks(panel) {
  const { layout, absences } = panel;
  const visitorsOf = (away) => {
    const meets = (box) =>
      box.left < away.right &&
      away.left < box.right &&
      box.bottom < away.top &&
      away.bottom < box.top;
    const visitors = panel.roots.filter((i) => panel.partsOf(i).some(meets));
    const names = visitors.slice(0, VISITORS_SHOWN).map((i) => layout.label[i]);
    if (visitors.length > names.length)
      names.push(`${grouped(visitors.length - names.length)} more`);
    return listed(names) || "nothing";
  };
  const columns = [
    ["Tensor", "tensor", ({ root }) => tensorLink(layout, root)],
    ["Away at", "text", ({ first, last }) => stepRange(first, last)],
    ["Its bytes are used by", "prose", visitorsOf],
  ];
  const words =
    "These tensors give up their bytes for some steps, for example to wait in another memory. " +
    "Other tensors can safely use the bytes meanwhile.";
  return [make("p", {}, words), overlapTable("Tensors that are away", columns, absences)];
}

function showOverlaps() {
  const { panel } = state;
  const { layout, overlaps, absences } = panel;
  const where = [layout.title, layout.pools.length > 1 && layout.pools[panel.pool]].filter(Boolean);
  const title = ["Safe overlaps, made on purpose", where.join(", ")].filter(Boolean).join(": ");
  fill(
    byId("overlaps"),
    overlaps.length + absences.length && make("h2", {}, title),
    overlaps.length && trailBlocks(panel),
    absences.length && absenceBlocks(panel),
  );
}

export function startOverlaps() {
  subscribe(["panel"], showOverlaps);
}
