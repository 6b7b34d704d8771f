// The data that data.py wrote, and the questions that the page asks of it.

import { Axis } from "./axis.js";
import { Range } from "./camera.js";

const data = JSON.parse(document.getElementById("data").textContent);
const big = (value) => (value === null ? null : BigInt(value));
const PLAIN_COLUMNS = "name label pool lifespan kind change module shape why".split(" ");
const bigColumns = new Map();

function bigColumn(index) {
  if (!bigColumns.has(index)) bigColumns.set(index, data.columns[index].map(big));
  return bigColumns.get(index);
}

export const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

/** One analysis. Tensor i is `name[i]`, `offset[i]` and so on; `pool[i]` is -1 without memory. */
class Layout {
  #overlapsOf = new Map();

  constructor({ columns, links, pieces, overlaps, renamed, strided, ...rest }) {
    Object.assign(this, rest);
    for (const key of PLAIN_COLUMNS) {
      this[key] = data.columns[columns[key]];
    }
    for (const key of ["offset", "size", "extent", "first", "last"]) {
      this[key] = bigColumn(columns[key]);
    }
    this.stepNames = new Map(data.columns[columns.stepNames]);
    this.pieces = new Map(pieces.map(([i, boxes]) => [i, boxes.map((box) => box.map(big))]));
    this.renamed = new Map(renamed);
    this.overlaps = overlaps.map((o) => ({ ...o, step: big(o.step), bytes: big(o.bytes) }));
    this.strided = new Map(
      strided.map(([i, strides, runs]) => [i, { strides, runs: runs.map((run) => run.map(big)) }]),
    );
    this.links = new Map();
    this.members = new Map();
    for (const [tensor, root, parent, isView] of links) {
      this.links.set(tensor, { root, parent, isView });
      if (!this.members.has(root)) this.members.set(root, []);
      if (this.extent[tensor]) this.members.get(root).push(tensor);
    }
    for (const overlap of this.overlaps) {
      const tensors = [overlap.output, overlap.input].flatMap((i) => [i, this.rootOf(i)]);
      for (const i of new Set(tensors)) this.#overlapsOf.set(i, [...this.overlapsOf(i), overlap]);
    }
  }

  rootOf(tensor) {
    return this.links.get(tensor)?.root ?? tensor;
  }

  /** What a tensor holds, each as [first step, last step, first byte, byte after the last]. */
  boxesOf(i) {
    const { first, last, offset, extent } = this;
    return this.pieces.get(i) ?? [[first[i], last[i], offset[i], offset[i] + extent[i]]];
  }

  /** The stretches of steps at which a tensor is live, each as [first, last]. */
  spellsOf(tensor) {
    const spells = [];
    for (const [first, last] of [...this.boxesOf(tensor)].sort((a, b) => compare(a[0], b[0]))) {
      const latest = spells.at(-1);
      if (!latest || first > latest[1] + 1n) spells.push([first, last]);
      else if (last > latest[1]) latest[1] = last;
    }
    return spells;
  }

  /** Whether it holds no bytes at some steps of its life, as an offloaded tensor does. */
  isEverAway(i) {
    const isWholeLife = ([first, last]) => first === this.first[i] && last === this.last[i];
    return this.pieces.has(i) && !this.spellsOf(i).some(isWholeLife);
  }

  isEverPartial(i) {
    return Boolean(this.pieces.get(i)?.some(([, , start, stop]) => stop - start < this.extent[i]));
  }

  /** The safe overlaps of a tensor, or of the tensors that lie in its buffer. */
  overlapsOf(tensor) {
    return this.#overlapsOf.get(tensor) ?? [];
  }

  /** The number that another layout has for one of these tensors, or -1. */
  counterpart(tensor, other) {
    if (tensor < 0 || other === this) return tensor;
    return other.name.indexOf(this.renamed.get(tensor) ?? this.name[tensor]);
  }

  /** The errors and warnings that name a tensor. */
  faultsOf(tensor) {
    return this.diagnostics.filter((d) => d.severity !== "info" && d.tensors.includes(tensor));
  }

  bytesAt(tensor, step) {
    const held = this.boxesOf(tensor).filter(([first, last]) => first <= step && step <= last);
    return held.reduce((sum, [, , start, stop]) => sum + stop - start, 0n);
  }

  /** A root's bytes are those reserved for its whole group. */
  bytesOf(tensor) {
    return this.pool[tensor] < 0 || this.links.has(tensor)
      ? this.size[tensor]
      : this.extent[tensor];
  }

  colourOf(tensor) {
    return this.pool[tensor] < 0 ? "" : legend[this.kind[this.rootOf(tensor)]].tints[0];
  }

  stepLabel(step) {
    const name = this.stepNames.get(`${step}`);
    return name ? `${step} (${name})` : `${step}`;
  }

  largestFirst(tensors) {
    return tensors.sort((a, b) => compare(this.extent[b], this.extent[a]));
  }
}

/** One pool of one layout, with its tensors' edges as positions on the sheet's axes. */
class Panel {
  constructor(source, sheet) {
    this.sheet = sheet;
    this.layout = layouts[source.layout];
    this.pool = source.pool;
    this.fullness = source.fullness;
    for (const key of ["peak", "bound", "budget", "peakStep"]) this[key] = big(source[key]);
    if (this.layout.replayed) this.bound = null;
    this.curveSteps = bigColumn(source.curveSteps);
    this.curveLive = bigColumn(source.curveLive);
    this.curveX = new Float64Array(this.curveSteps.map((step) => sheet.time.position(step)));
    this.curveY = new Float64Array(data.columns[source.curveLive]);
    this.titles = new Map(source.titles);
    this.hazards = source.hazards.map(([code, ...edges]) => {
      return { code, ...this.#edges(...edges.map(big)) };
    });
    const edgesOf = (box) => this.#edges(...box.map(big));
    this.shared = source.shared.map(([output, input, ...box]) => {
      return { roots: [output, input].map((i) => this.layout.rootOf(i)), ...edgesOf(box) };
    });
    this.overlaps = this.layout.overlaps.filter(({ output }) => this.has(output));
    this.sharedBytes = new Map(); // by step
    for (const { step, bytes } of this.overlaps) {
      this.sharedBytes.set(step, this.sharedBytesAt(step) + bytes);
    }
    this.absences = source.absences.map(([root, ...box]) => {
      return { root, first: big(box[0]), last: big(box[1]), ...edgesOf(box) };
    });
    this.ownParts = new Map(source.ownParts.map(([root, boxes]) => [root, boxes.map(edgesOf)]));
    this.pieces = new Map([...this.layout.pieces].map(([i, boxes]) => [i, boxes.map(edgesOf)]));
    this.runs = new Map();
    for (const [i, { runs }] of this.layout.strided) {
      if (!this.has(i) || !runs.length) continue;
      const spells = this.layout.spellsOf(i);
      const boxes = spells.flatMap((spell) => runs.map((run) => edgesOf([...spell, ...run])));
      this.runs.set(i, boxes);
    }

    const { pool, first, last, offset, extent, links } = this.layout;
    for (const key of ["left", "right", "bottom", "top"]) this[key] = new Float64Array(pool.length);
    this.roots = [];
    for (let i = 0; i < pool.length; i++) {
      if (pool[i] !== this.pool) continue;
      const spells = this.pieces.get(i)?.length && this.layout.spellsOf(i);
      const steps = spells ? [spells[0][0], spells.at(-1)[1]] : [first[i], last[i]];
      const edges = this.#edges(...steps, offset[i], offset[i] + extent[i]);
      this.left[i] = edges.left;
      this.right[i] = edges.right;
      this.bottom[i] = edges.bottom;
      this.top[i] = edges.top;
      if (extent[i] && !links.has(i)) this.roots.push(i);
    }
  }

  #edges(first, last, start, end) {
    const { time, addresses } = this.sheet;
    return {
      left: time.position(first),
      right: time.position(last + 1n),
      bottom: addresses.position(start),
      top: addresses.position(end),
    };
  }

  has(tensor) {
    return this.layout.pool[tensor] === this.pool;
  }

  edgesOf(i) {
    return { left: this.left[i], right: this.right[i], bottom: this.bottom[i], top: this.top[i] };
  }

  /** The edges of the smallest box around some tensors, of which there must be at least one. */
  edgesAround(tensors) {
    const bound = (pick, edges) => tensors.map((i) => edges[i]).reduce((a, b) => pick(a, b));
    const [left, bottom] = [this.left, this.bottom].map((edges) => bound(Math.min, edges));
    const [right, top] = [this.right, this.top].map((edges) => bound(Math.max, edges));
    return { left, right, bottom, top };
  }

  /** The edges of each box that a tensor holds; for a strided view, of its runs of bytes. */
  partsOf(i) {
    return this.runs.get(i) ?? this.pieces.get(i) ?? [this.edgesOf(i)];
  }

  /** Whether a view has too many runs of bytes to draw each. */
  isFinelyStrided(i) {
    return this.layout.strided.has(i) && !this.runs.has(i);
  }

  /** The tensor at a point, or else within reach of it; the innermost of a group; or -1. */
  tensorAt(x, y, reachX, reachY) {
    const { left, right, bottom, top } = this;
    const reaches = (x0, x1, y0, y1, dx, dy) =>
      x0 - dx <= x && x < x1 + dx && y0 - dy <= y && y < y1 + dy;
    const near = (i, dx, dy) =>
      reaches(left[i], right[i], bottom[i], top[i], dx, dy) &&
      this.partsOf(i).some((box) => reaches(box.left, box.right, box.bottom, box.top, dx, dy));
    const nearby = this.roots.filter((i) => near(i, reachX, reachY));
    const isSliver = (i) => right[i] - left[i] < reachX || top[i] - bottom[i] < reachY;
    const alone = nearby.filter(isSliver).length === 1 ? nearby.find(isSliver) : undefined;
    const root = alone ?? nearby.findLast((i) => near(i, 0, 0)) ?? nearby.at(-1) ?? -1;
    return this.layout.members.get(root)?.findLast((i) => near(i, 0, 0)) ?? root;
  }

  liveAt(step) {
    const { first, last } = this.layout;
    const live = this.roots.filter((i) => first[i] <= step && step <= last[i]);
    return live.filter((i) => !this.pieces.has(i) || this.layout.bytesAt(i, step));
  }

  /** How many entries of the curve begin at or before a step. */
  #entriesUpTo(step) {
    let [low, high] = [0, this.curveSteps.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.curveSteps[middle] <= step) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  liveBytesAt(step) {
    return this.curveLive[this.#entriesUpTo(step) - 1] ?? 0n;
  }

  /** The bytes that are live twice at a step, since an output lies over its input. */
  sharedBytesAt(step) {
    return this.sharedBytes.get(step) ?? 0n;
  }

  /** The nearest step in a direction at which what is live changes, if there is one. */
  nextChange(step, direction) {
    return this.curveSteps[
      direction > 0 ? this.#entriesUpTo(step) : this.#entriesUpTo(step - 1n) - 1
    ];
  }

  /** The buffers that are live during a tensor's own life, or have its bytes at other times. */
  neighboursOf(tensor) {
    const { layout } = this;
    const { first, last, offset, extent } = layout;
    const root = layout.rootOf(tensor);
    const [start, end] = [offset[tensor], offset[tensor] + extent[tensor]];
    const found = { clashing: [], trailing: [], during: [], together: [], before: [], after: [] };
    const partners = this.shared.flatMap(({ roots }) => (roots.includes(root) ? roots : []));
    const [own, whole] = [layout.boxesOf(tensor), layout.boxesOf(root)];
    const meet = (boxes, i, inBytes) =>
      boxes.some(([from, to, low, high]) => {
        const hits = (b) => b[0] <= to && from <= b[1] && (!inBytes || (b[2] < high && low < b[3]));
        return layout.boxesOf(i).some(hits);
      });
    for (const i of this.roots) {
      if (i === root) continue;
      const shares = start < end && offset[i] < end && start < offset[i] + extent[i];
      if (last[i] < first[root]) shares && found.before.push(i);
      else if (first[i] > last[root]) shares && found.after.push(i);
      else {
        if (shares && !meet(whole, i, true)) found.during.push(i);
        if (!meet(own, i, false)) continue;
        if (!shares || !meet(own, i, true)) found.together.push(i);
        else (partners.includes(i) ? found.trailing : found.clashing).push(i);
      }
    }
    this.layout.largestFirst(found.together);
    found.before.sort((a, b) => compare(last[b], last[a]));
    found.after.sort((a, b) => compare(first[a], first[b]));
    return found;
  }
}

/** Panels on one scale. They are worked out when the sheet is first shown. */
class Sheet {
  #panels;

  constructor(source) {
    this.title = source.title;
    this.group = source.group;
    this.rival = source.rival;
    this.sources = source.panels;
    this.time = new Axis(source.time);
    this.addresses = new Axis(source.addresses);
    this.across = new Range(this.time.length);
    this.up = new Range(this.addresses.length);
  }

  get panels() {
    return (this.#panels ??= this.sources.map((source) => new Panel(source, this)));
  }
}

export const legend = data.legend;
export const opening = data.opening;
const layouts = data.layouts.map((source) => new Layout(source));
export const sheets = data.sheets.map((source) => new Sheet(source));

/** The map of a layout's pool, on a sheet with the same rival as `near` if there is one. */
export function panelOf(layout, pool, near) {
  const fits = (panel) => layouts[panel.layout] === layout && panel.pool === pool;
  const holding = sheets.filter(({ sources }) => sources.some(fits));
  const sheet = holding.find(({ rival }) => rival === near.rival) ?? holding[0];
  return sheet?.panels[sheet.sources.findIndex(fits)];
}
