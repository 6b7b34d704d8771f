// The offset table: sorted by any column, cut by the search, a page at a time.

import { noteOn, spellsText } from "./describe.js";
import { breakable, byId, fill, focusMap, link, make, swatch } from "./dom.js";
import { counted, grouped } from "./format.js";
import { compare, opening } from "./model.js";
import { goToTensor, matchesIn, state, subscribe } from "./state.js";

const PAGE = 50;
const byName = new Intl.Collator("en", { numeric: true }).compare;

let order = { key: opening.sort, reversed: false };
let rows = [];
let firstRow = 0;

/** Selects a tensor from further down the page, and scrolls to the map. */
export function showOnMap(tensor, panel = state.panel) {
  goToTensor(tensor, panel);
  focusMap();
}

const stepsHeld = (layout, i) => layout.spellsOf(i).reduce((sum, [a, b]) => sum + b + 1n - a, 0n);

function lifetimeBar(layout, i) {
  if (layout.pool[i] < 0) return "";
  const { time } = state.sheet;
  const bars = layout.spellsOf(i).map(([first, last]) => {
    const [left, right] = [first, last + 1n].map((step) => time.position(step) / time.length);
    const bar = swatch(layout.colourOf(i));
    bar.style.cssText += `left:${100 * left}%;width:max(${100 * (right - left)}%,2px);height:100%`;
    return bar;
  });
  const label = counted(stepsHeld(layout, i), "step");
  return make("span", { className: "track", role: "img", ariaLabel: label }, bars);
}

/** `value` sorts, and is null for a tensor that has none; `cell` shows. The keys are `--sort`'s. */
function columnsOf(layout) {
  const { name, pool, offset } = layout;
  const placed = (show) => (i) => (pool[i] < 0 ? null : show(i));
  const words = (key, title, value) => ({ key, title, className: "text", value, cell: value });
  const prose = (key, title, value) => {
    return { key, title, className: "prose", value, cell: (i) => breakable(value(i) ?? "") };
  };
  const number = (
    key,
    title,
    value,
    cell = (i) => (value(i) === null ? "-" : grouped(value(i))),
  ) => {
    return { key, title, className: "number", value, cell };
  };
  const named = (i) => {
    const button = link(breakable(layout.label[i]), () => showOnMap(i), name[i]);
    return make("div", {}, swatch(layout.colourOf(i)), button);
  };
  const length = placed((i) => stepsHeld(layout, i));
  return [
    { key: "name", title: "Tensor", className: "tensor", value: (i) => name[i], cell: named },
    layout.change.length && prose("change", "Change", (i) => layout.change[i] || null),
    layout.pools.length > 1 &&
      words(
        "pool",
        "Pool",
        placed((i) => layout.pools[pool[i]]),
      ),
    number("offset", "Offset", (i) => offset[i]),
    { ...number("size", "Bytes", (i) => layout.bytesOf(i)), descends: true },
    number(
      "first",
      "Steps",
      placed((i) => layout.spellsOf(i)[0]?.[0] ?? null),
      (i) => (pool[i] < 0 ? "-" : spellsText(layout, i)),
    ),
    {
      key: "lifetime",
      title: "Lifetime",
      value: length,
      cell: (i) => lifetimeBar(layout, i),
      descends: true,
    },
    !layout.replayed && words("lifespan", "Lifespan", (i) => layout.lifespans[layout.lifespan[i]]),
    layout.shape.some(Boolean) && words("shape", "Shape", (i) => layout.shape[i] || null),
    layout.module.some(Boolean) && prose("module", "From", (i) => layout.module[i] || null),
    (layout.links.size || layout.pieces.size || layout.overlaps.length || pool.includes(-1)) &&
      prose("note", "Memory", (i) => noteOn(layout, i) || null),
  ].filter(Boolean);
}

const descending = (column) => Boolean(column.descends) !== order.reversed;

function sortRows() {
  const { layout } = state.panel;
  const column = columnsOf(layout).find(({ key }) => key === order.key);
  rows = [...matchesIn(layout)];
  if (column) {
    const values = layout.name.map((_, i) => column.value(i));
    const [versus, sign] = [column.key === "name" ? byName : compare, descending(column) ? -1 : 1];
    const lacks = (i) => 2 * (layout.pool[i] < 0) + (values[i] === null);
    rows.sort((a, b) => lacks(a) - lacks(b) || sign * versus(values[a], values[b]));
  } else if (order.key === "input" && !state.query) {
    rows.sort((a, b) => a - b);
  }
  turnTo(0);
}

function header(column) {
  const button = link(column.title, () => {
    order = { key: column.key, reversed: order.key === column.key && !order.reversed };
    sortRows();
    document.querySelector("#offsets th[aria-sort] button").focus();
  });
  const cell = make("th", { className: column.className ?? "", scope: "col" }, button);
  if (order.key === column.key) cell.ariaSort = descending(column) ? "descending" : "ascending";
  return cell;
}

function turnTo(row) {
  const { layout } = state.panel;
  const columns = columnsOf(layout);
  firstRow = row - (row % PAGE);
  const shown = rows.slice(firstRow, firstRow + PAGE);
  const cells = (i) =>
    columns.map(({ className = "", cell }, k) => {
      return make("td", k ? { className } : { className, role: "rowheader" }, cell(i));
    });
  const part = (selector) => byId("offsets").querySelector(selector);
  fill(part("h2"), layout.title ? `Offsets: ${layout.title}` : "Offsets");
  fill(part("thead"), make("tr", {}, columns.map(header)));
  fill(
    part("tbody"),
    shown.map((i) => make("tr", { ariaCurrent: i === state.selected }, cells(i))),
  );
  const range = `${grouped(firstRow + 1)}-${grouped(firstRow + shown.length)}`;
  const count = rows.length ? `${range} of ${grouped(rows.length)}` : "No tensors";
  const cut = ` that match the search, among ${grouped(layout.name.length)}`;
  byId("rows").value = state.query ? count + cut : count;
  const left = rows.length - firstRow - shown.length;
  byId("more-rows").hidden = !left;
  byId("more-rows").textContent = `${counted(left, "more row")}\u2026`;
  byId("page-back").disabled = firstRow === 0;
  byId("page-on").disabled = firstRow + PAGE >= rows.length;
  byId("page-on").parentNode.hidden = rows.length <= PAGE;
}

export function startTable() {
  subscribe(["panel", "query"], sortRows);
  subscribe(["panel", "selected"], () => {
    const row = rows.indexOf(state.selected);
    turnTo(row < 0 ? firstRow : row);
  });
  byId("page-back").onclick = () => turnTo(firstRow - PAGE);
  byId("page-on").onclick = () => turnTo(firstRow + PAGE);
  byId("more-rows").onclick = () => {
    turnTo(firstRow + PAGE);
    byId("offsets").scrollIntoView();
    byId("offsets").querySelector("tbody button").focus({ preventScroll: true });
  };
}
