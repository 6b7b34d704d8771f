// Drawing one panel: the map, the live-bytes curve under it, and their axes.

import { binaryStride, decimalStride } from "./axis.js";
import { cssColour, rasterize, shade } from "./boxes.js";
import { formatBytes, formatTick } from "./format.js";
import { LINE, clipped, widthOf, writeLabel } from "./labels.js";
import { state } from "./state.js";

const LABEL_INK = "#14181d"; // boxes are light in both themes
const HALO = "#ffffff"; // around a dark mark, so that it shows on the dark ground too
const CURSOR = "#0b62c4";
const THEME_KEYS = [
  "page",
  "plot",
  "ink",
  "quiet",
  "rule",
  "accent",
  "bad",
  "together",
  "reuse",
  "chosen",
  "safe",
  "safe-stripe",
];
const NAMES_MEASURED = 200;
const WIDEST_STEP_NAME = 90;
const HEAD = 22; // above the map and above the curve, for their captions

export class Plot {
  constructor(canvas, panel) {
    this.canvas = canvas;
    this.panel = panel;
    this.context = canvas.getContext("2d", { alpha: false });
  }

  /** Call when the selection, the search or the theme has changed. */
  recolour() {
    const style = getComputedStyle(this.canvas);
    this.font = `11px ${style.fontFamily}`;
    this.theme = Object.fromEntries(
      THEME_KEYS.map((key) => [key, style.getPropertyValue(`--${key}`).trim()]),
    );
    this.shades = shade(this.panel, this.theme);
    this.stripes = this.#hatch(this.theme.safe, `${this.theme["safe-stripe"]}66`, -1);
    this.hatch = this.#hatch("#ffffff80", "#e0112499", 1);
  }

  x(position) {
    const { across } = this.panel.sheet;
    return this.map.x + ((position - across.from) / across.span) * this.map.width;
  }

  y(position) {
    const { up } = this.panel.sheet;
    return this.map.y + ((up.to - position) / up.span) * this.map.height;
  }

  /** The part of a box that is in view, grown to at least `least` pixels; or null. */
  boxOf({ left, right, bottom, top }, least = 0) {
    const { across, up } = this.panel.sheet;
    if (right < across.from || left > across.to || top < up.from || bottom > up.to) return null;
    const [x0, x1] = [this.x(Math.max(left, across.from)), this.x(Math.min(right, across.to))];
    const [y0, y1] = [this.y(Math.min(top, up.to)), this.y(Math.max(bottom, up.from))];
    const [width, height] = [Math.max(x1 - x0, least), Math.max(y1 - y0, least)];
    return { x: (x0 + x1 - width) / 2, y: (y0 + y1 - height) / 2, width, height };
  }

  draw() {
    const ticks = this.#arrange();
    this.#drawBuffers();
    this.#drawFolds();
    this.#drawAddresses(ticks);
    this.#drawSteps();
    this.#drawCurve();
    this.#drawLimits();
    this.#drawMarks();
  }

  /** Sizes the canvas and its parts, and returns the address ticks, which set the margin. */
  #arrange() {
    const { canvas, context } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    const ratio = devicePixelRatio;
    const size = [Math.round(width * ratio), Math.round(height * ratio)];
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    Object.assign(context, { font: this.font, textBaseline: "middle" });
    this.#fill({ x: 0, y: 0, width: width + 1, height: height + 1 }, this.theme.page);

    const { addresses, up, panels } = this.panel.sheet;
    const foot = panels.some(({ layout }) => layout.stepNames.size) ? 36 : 22;
    const curveHeight = Math.round(Math.min(height * 0.15, 90));
    const mapHeight = height - 2 * HEAD - curveHeight - foot;
    const stride = binaryStride((up.span * 36) / mapHeight);
    const ticks = [...addresses.ticks(up.from, up.to, stride)].map((address) => {
      return { position: addresses.position(address), text: formatTick(address, stride) };
    });
    const texts = [formatBytes(BigInt(this.#curveTop())), ...ticks.map(({ text }) => text)];
    const x = Math.ceil(Math.max(54, ...texts.map((text) => widthOf(context, text)))) + 10;
    this.map = { x, y: HEAD, width: Math.max(width - x - 2, 1), height: mapHeight };
    this.curve = { ...this.map, y: 2 * HEAD + mapHeight, height: curveHeight };
    return ticks;
  }

  #drawBuffers() {
    const { context, map, panel, shades } = this;
    const scaled = (length) => Math.max(Math.round(length * devicePixelRatio), 1);
    if (this.image?.width !== scaled(map.width) || this.image.height !== scaled(map.height)) {
      this.image = context.createImageData(scaled(map.width), scaled(map.height));
    }
    const roomy = rasterize(this.image, panel, shades, this.theme, scaled(LINE / 2));
    context.putImageData(this.image, scaled(map.x), scaled(map.y));
    this.#drawSelectedMember();
    this.#drawSharing();
    for (const hazard of panel.hazards) this.#drawHazard(this.boxOf(hazard, 6));
    this.#drawCursorLine();

    // The labels of buffers that overlap must also keep clear of one another.
    const contested = panel.shared.map((edges) => this.boxOf(edges)).filter(Boolean);
    for (const root of roomy) {
      const taken = panel.ownParts.has(root) ? contested : [];
      for (const part of panel.partsOf(root)) this.#drawContents(root, part, taken);
    }
    if (!panel.roots.length) {
      const [x, y] = [map.x + map.width / 2, map.y + map.height / 2];
      this.#write("No tensor takes memory here.", x, y, "center");
    }
  }

  #drawSelectedMember() {
    const { panel, shades, theme } = this;
    if (!panel.has(shades.selected) || !panel.layout.links.has(shades.selected)) return;
    for (const box of panel.partsOf(shades.selected).map((part) => this.boxOf(part))) {
      if (box && panel.isFinelyStrided(shades.selected)) this.#rule(box, theme.chosen, 2);
      else if (box) this.#fill(box, theme.chosen);
    }
  }

  /** Level lines, for a view that has only some of these bytes. */
  #rule(box, colour, height) {
    for (let y = Math.ceil(box.y); y + height <= box.y + box.height; y += 4) {
      this.#fill({ ...box, y, height }, colour);
    }
  }

  /**
   * Dots around the bytes of a tensor that is away, and stripes where an output lies over its
   * input. The stripes hide the colour below them, with which they could pass for an error.
   */
  #drawSharing() {
    const { context, panel, shades, theme } = this;
    for (const box of panel.absences.map((edges) => this.boxOf(edges))) {
      if (!box) continue;
      const width = Math.min(box.width, box.height) < LINE ? 1 : 2;
      this.#outline(box, HALO, width);
      this.#outline(box, LABEL_INK, width, [width, 3]);
    }
    for (const { roots, ...edges } of panel.shared) {
      const box = this.boxOf(edges);
      if (!box) continue;
      context.globalAlpha = roots.some((root) => shades.lit[root]) ? 1 : 0.25;
      this.#fill(box, this.stripes);
      this.#outline(box, theme["safe-stripe"], 1);
      context.globalAlpha = 1;
    }
  }

  /** In one part of a buffer: its name, and the outlines and names of the tensors in it. */
  #drawContents(root, part, taken) {
    const whole = this.boxOf(part);
    if (!whole) return;
    const { context, panel, shades } = this;
    const { layout } = panel;
    const ink = shades.lit[root] ? LABEL_INK : this.theme.quiet;
    const cursor = panel.sheet.time.middle(state.step);
    const isCrossed = panel.hazards.length > 0 || (part.left <= cursor && cursor < part.right);
    const ground = isCrossed && cssColour(shades.fills[root]);
    const inPart = (parts) =>
      parts
        .map((edges) => common(edges, part))
        .map((edges) => edges && this.boxOf(edges))
        .filter(Boolean);
    const views = [];
    for (const member of layout.members.get(root) ?? []) {
      const boxes = inPart(panel.partsOf(member));
      for (const box of boxes) {
        if (panel.isFinelyStrided(member)) this.#rule(box, `${ink}33`, 1);
        this.#outline(box, `${ink}66`, 1, [3, 2]);
      }
      if (!boxes.length || !layout.links.get(member).isView) continue;
      Object.assign(context, { textAlign: "center", fillStyle: ink });
      writeLabel(context, [layout.label[member]], boxes[0], taken, [], ground);
      views.push(...boxes);
    }
    Object.assign(context, { textAlign: "center", fillStyle: ink });
    const titles = panel.titles.get(root) ?? [layout.label[root]];
    const own = inPart(panel.ownParts.get(root) ?? []);
    // On bytes that it shares unsafely, a label could pass for the other tensor's.
    (own.length && panel.hazards.length ? own : [...own, whole]).some((box) =>
      [views, []].some((avoided) => writeLabel(context, titles, box, taken, avoided, ground)),
    );
  }

  #drawHazard(box) {
    if (!box) return;
    this.#fill(box, this.hatch);
    this.#outline(box, this.theme.bad, 2);
  }

  /** Diagonal lines that rise to the right if `slope` is 1, and fall if it is -1. */
  #hatch(fillStyle, strokeStyle, slope) {
    const tile = Object.assign(document.createElement("canvas"), { width: 10, height: 10 });
    const context = tile.getContext("2d");
    Object.assign(context, { fillStyle, strokeStyle, lineWidth: 2 });
    context.fillRect(0, 0, 10, 10);
    context.setTransform(slope, 0, 0, 1, slope < 0 ? 10 : 0, 0);
    context.stroke(new Path2D("M-5 5L5 -5M-5 15L15 -5M5 15L15 5"));
    return this.context.createPattern(tile, "repeat");
  }

  #drawFolds() {
    const { time, addresses } = this.panel.sheet;
    const whole = { left: 0, right: time.length, bottom: 0, top: addresses.length };
    const folds = [
      ...time.folds.map(([left, right]) => ({ ...whole, left, right })),
      ...addresses.folds.map(([bottom, top]) => ({ ...whole, bottom, top })),
    ];
    for (const box of folds.map((fold) => this.boxOf(fold))) {
      if (box) this.#fill(box, `${this.theme.quiet}40`);
    }
  }

  #drawAddresses(ticks) {
    const { map } = this;
    this.#write("Offset", map.x - 8, 7, "right", this.theme.ink);
    let below = Infinity;
    for (const { position, text } of ticks) {
      const y = this.y(position);
      if (y < map.y - 1 || y > map.y + map.height + 1 || y > below - LINE) continue;
      below = y;
      this.#line(map.x - 4, y, map.x, y, this.theme.quiet);
      this.#write(text, map.x - 8, y, "right");
    }
  }

  #drawSteps() {
    const { context, curve, panel } = this;
    const { time, across } = panel.sheet;
    const y = curve.y + curve.height;
    const perStep = curve.width / across.span;
    const pitch = widthOf(context, `${time.stop}`) + 28;
    this.widestName ??= [...panel.layout.stepNames.values()]
      .slice(0, NAMES_MEASURED)
      .reduce((most, name) => Math.max(most, widthOf(context, name) + 8), 0);
    const nameWidth = Math.min(this.widestName, WIDEST_STEP_NAME);
    const stride = decimalStride(Math.max(pitch, nameWidth) / perStep);
    const room = Math.min(Number(stride) * perStep - 6, curve.width);
    this.#write("Step", curve.x - 8, y + 12, "right", this.theme.ink);
    const reached = [-Infinity, -Infinity]; // by the numbers, and by the names
    for (const step of time.ticks(across.from, across.to, stride)) {
      const x = this.x(time.middle(step));
      if (x < curve.x || x > curve.x + curve.width || step === time.stop) continue;
      this.#line(x, y, x, y + 4, this.theme.quiet);
      const name = clipped(context, panel.layout.stepNames.get(`${step}`) ?? "", room);
      [`${step}`, name].forEach((text, row) => {
        const width = widthOf(context, text);
        const least = row ? 0 : curve.x - 2; // names may reach under the word "Step"
        const left = Math.min(Math.max(x - width / 2, least), curve.x + curve.width - width);
        if (!text || left < reached[row] + 4) return;
        this.#write(text, left, y + 12 + 14 * row, "left");
        reached[row] = left + width;
      });
    }
  }

  /** Each column of pixels shows the most of its steps, so that no spike is lost. */
  #drawCurve() {
    const { context, curve, panel, theme } = this;
    const { curveX, curveY, sheet } = panel;
    const top = this.#curveTop();
    this.#fill(curve, theme.plot);
    const heightOf = (bytes) => curve.y + curve.height * (1 - Number(bytes) / top);
    const { from, span } = sheet.across;
    context.fillStyle = `${theme.quiet}66`;
    for (let column = 0, entry = -1, start = 0, level = 0; column <= curve.width; column++) {
      while (curveX[entry + 1] <= from + (span * column) / curve.width) entry++;
      let most = curveY[entry] ?? 0;
      while (curveX[entry + 1] < from + (span * (column + 1)) / curve.width) {
        most = Math.max(most, curveY[++entry]);
      }
      const height = Math.min(Math.ceil((curve.height * most) / top), curve.height);
      if (height === level && column < curve.width) continue;
      context.fillRect(curve.x + start, curve.y + curve.height - level, column - start, level);
      [start, level] = [column, height];
    }
    for (const [step, shared] of panel.sharedBytes) {
      const [left, right] = [step, step + 1n].map((edge) => sheet.time.position(edge));
      const column = this.boxOf({ left, right, bottom: 0, top: sheet.addresses.length });
      const y = heightOf(panel.liveBytesAt(step));
      const height = (curve.height * Number(shared)) / top;
      if (column) this.#fill({ ...column, y, height }, this.stripes);
    }
    for (const { bytes, colour, dash } of this.#limits()) {
      const y = heightOf(bytes);
      if (bytes <= top) this.#line(curve.x, y, curve.x + curve.width, y, colour, dash);
    }
    this.#write(formatBytes(BigInt(top)), curve.x - 8, curve.y + 4, "right");
    this.#write("0 B", curve.x - 8, curve.y + curve.height - 4, "right");
    this.#write("Live bytes", curve.x, curve.y - 9, "left", theme.ink);
  }

  /** The curve has the map's scale, unless that would flatten it. */
  #curveTop() {
    const { panel } = this;
    const { addresses, panels } = panel.sheet;
    if (addresses.folds.length) return Number(panel.liveBytesAt(panel.peakStep)) || 1;
    const top = (panels.length > 2 && Number(panel.peak)) || addresses.length;
    const most = (each) => (each.shared.length ? Number(each.liveBytesAt(each.peakStep)) : 0);
    return Math.max(top, ...panels.map(most)); // shared bytes are live twice
  }

  #limits() {
    const { panel, theme } = this;
    const tight = panel.peak === panel.bound;
    const limits = [
      { name: "budget", bytes: panel.budget, colour: theme.bad, dash: [] },
      { name: "peak", bytes: tight ? null : panel.peak, colour: theme.quiet, dash: [] },
      {
        name: tight ? "peak = bound" : "bound",
        bytes: panel.bound,
        colour: theme.ink,
        dash: [6, 4],
      },
    ];
    return limits.filter(({ bytes }) => bytes !== null && panel.roots.length);
  }

  /** The lines cross the map, and their key stands above it, where it hides nothing. */
  #drawLimits() {
    const { context, map, panel, theme } = this;
    const { time, addresses } = panel.sheet;
    if (panel.budget !== null && panel.budget < panel.peak) {
      const [bottom, top] = [addresses.position(panel.budget), addresses.length];
      const over = this.boxOf({ left: 0, right: time.length, bottom, top });
      if (over) this.#fill(over, `${theme.bad}26`);
    }
    const limits = this.#limits().map((limit) => {
      return { ...limit, text: `${limit.name} ${formatBytes(limit.bytes)}` };
    });
    const keyed = limits.filter(({ bytes }) => bytes <= addresses.stop); // the caption has the rest
    const words = keyed.reduce((sum, { text }) => sum + widthOf(context, text), 0);
    const sample = words + 33 * keyed.length <= map.width ? 16 : 0;
    let right = map.x + map.width;
    for (const { bytes, colour, dash, text } of keyed) {
      const y = this.y(addresses.position(bytes));
      if (y > map.y - 1 && y < map.y + map.height + 1) {
        this.#line(map.x, y, map.x + map.width, y, colour, dash);
      }
      if (right - widthOf(context, text) < map.x - 4) continue;
      this.#write(text, right, 7, "right", colour);
      right -= widthOf(context, text) + 5;
      if (sample) this.#line(right - sample, 7, right, 7, colour, dash);
      right -= sample ? sample + 12 : 5;
    }
  }

  /** The column of the map at the cursor's step, if it is in view. */
  #cursorBand() {
    const { time, addresses } = this.panel.sheet;
    const [left, right] = [time.position(state.step), time.position(state.step + 1n)];
    const column = { left, right, bottom: 0, top: addresses.length };
    return this.panel.roots.length ? this.boxOf(column, 2) : null;
  }

  #drawCursorLine() {
    const band = this.#cursorBand();
    if (!band) return;
    const x = Math.round(band.x + band.width / 2);
    this.#fill({ ...band, x: x - 2, width: 4 }, `${HALO}aa`);
    this.#fill({ ...band, x: x - 1, width: 2 }, CURSOR);
  }

  /** The cursor on the curve, and the outline of the selected tensor. */
  #drawMarks() {
    const { context, curve, panel, theme } = this;
    const band = this.#cursorBand();
    if (band) {
      const x = band.x + band.width / 2;
      this.#fill({ ...band, y: curve.y, height: curve.height }, `${theme.accent}55`);
      const brief = `${formatBytes(panel.liveBytesAt(state.step))} at step ${state.step}`;
      const shared = panel.sharedBytesAt(state.step);
      const full = `${brief}, counting ${formatBytes(shared)} twice`;
      const text = shared && widthOf(context, full) + 72 <= curve.width ? full : brief;
      const width = widthOf(context, text) + 12;
      const start = Math.min(Math.max(x - width / 2, curve.x + 60), curve.x + curve.width - width);
      this.#fill({ x: start, y: curve.y - 18, width, height: 17 }, theme.accent);
      this.#write(text, start + 6, curve.y - 9, "left", theme.page);
    }
    const { selected } = this.shades;
    for (const part of panel.has(selected) ? panel.partsOf(selected) : []) {
      const box = this.boxOf(part, 6);
      if (!box) continue;
      this.#outline(box, HALO, 5);
      this.#outline(box, LABEL_INK, 2);
    }
  }

  #fill({ x, y, width, height }, style) {
    this.context.fillStyle = style;
    this.context.fillRect(x, y, width, height);
  }

  #outline({ x, y, width, height }, strokeStyle, lineWidth, dash = []) {
    Object.assign(this.context, { strokeStyle, lineWidth }).setLineDash(dash);
    this.context.strokeRect(x, y, width, height);
  }

  #line(x0, y0, x1, y1, strokeStyle, dash = []) {
    const { context } = this;
    const crisp = (value) => Math.round(value - 0.5) + 0.5;
    Object.assign(context, { strokeStyle, lineWidth: 1 }).setLineDash(dash);
    context.beginPath();
    context.moveTo(crisp(x0), crisp(y0));
    context.lineTo(crisp(x1), crisp(y1));
    context.stroke();
  }

  #write(text, x, y, textAlign, fillStyle = this.theme.quiet) {
    Object.assign(this.context, { textAlign, fillStyle }).fillText(text, x, y);
  }
}

/** What two boxes have in common; or null. */
function common(a, b) {
  const [left, right] = [Math.max(a.left, b.left), Math.min(a.right, b.right)];
  const [bottom, top] = [Math.max(a.bottom, b.bottom), Math.min(a.top, b.top)];
  return left < right && bottom < top ? { left, right, bottom, top } : null;
}
