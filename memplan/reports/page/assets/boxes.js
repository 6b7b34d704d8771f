// The buffers of a map. They are written straight into pixels: a canvas call for each of
// 60,000 boxes would be too slow to pan.

import { legend } from "./model.js";
import { matchesIn, selectedIn, state } from "./state.js";

const FADE = 0.8;
const PALE = 0.7; // the buffer around a selected view or in-place tensor
const SMALLEST_EDGED = 4; // pixels
const MOST_MAGNIFIED = 2000;

const channels = (hex) => [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));

/** A colour as one pixel of an ImageData, with `share` of another mixed in. */
function pixel(hex, other = hex, share = 0) {
  const added = channels(other);
  const mixed = channels(hex).map((value, i) => value + (added[i] - value) * share);
  return new Uint32Array(new Uint8ClampedArray([...mixed, 255]).buffer)[0];
}

export function cssColour(colour) {
  const [red, green, blue] = new Uint8Array(Uint32Array.of(colour).buffer);
  return `rgb(${red} ${green} ${blue})`;
}

const darker = (colour) => colour - ((colour >>> 2) & 0x3f3f3f);

/** Each buffer's colour, and whether it is lit, given the selection and the search. */
export function shade(panel, theme) {
  const { layout, roots } = panel;
  const selected = selectedIn(layout);
  const fills = new Uint32Array(layout.name.length);
  const lit = new Uint8Array(layout.name.length);
  const paint = (tensors, tints, isLit) => {
    for (const i of tensors) {
      const own = tints(i);
      fills[i] = own[i % own.length];
      lit[i] = isLit;
    }
  };
  const byKind = (fade) => {
    const pixels = legend.map(({ tints }) => tints.map((tint) => pixel(tint, theme.plot, fade)));
    return (i) => pixels[layout.kind[i]];
  };
  const all = (hex) => {
    const pixels = [pixel(hex), pixel(hex, "#ffffff", 0.25)];
    return () => pixels;
  };

  if (panel.has(selected)) {
    const { clashing, trailing, during, together, before, after } = panel.neighboursOf(selected);
    const faded = [pixel(theme.quiet, theme.plot, FADE)];
    const chosen = [pixel(theme.chosen, "#ffffff", layout.links.has(selected) ? PALE : 0)];
    paint(roots, () => faded, false);
    paint([...together, ...clashing, ...trailing], all(theme.together), true);
    paint([...before, ...during, ...after], all(theme.reuse), true);
    paint([layout.rootOf(selected)], () => chosen, true);
  } else if (state.query) {
    paint(roots, byKind(FADE), false);
    paint(
      matchesIn(layout).map((i) => layout.rootOf(i)),
      byKind(0),
      true,
    );
  } else {
    paint(roots, byKind(0), true);
  }
  const order = Int32Array.from([...roots.filter((i) => !lit[i]), ...roots.filter((i) => lit[i])]);
  return { fills, lit, order, picked: panel.has(selected) || state.query !== "", selected };
}

/** Paints the buffers in view into `image`, and returns those with room for a label. */
export function rasterize(image, panel, { fills, lit, order, picked }, theme, roomy) {
  const { width, height } = image;
  const { across, up } = panel.sheet;
  const { left, right, bottom, top, pieces } = panel;
  const [scaleX, scaleY] = [width / across.span, height / up.span];
  const [fromX, toX, fromY, toY] = [across.from, across.to, up.from, up.to];
  const pixels = new Uint32Array(image.data.buffer).fill(pixel(theme.plot));
  const paint = (x0, x1, y0, y1, colour) => {
    for (let row = y0 * width; row < y1 * width; row += width) {
      if (x1 - x0 > 16) pixels.fill(colour, row + x0, row + x1);
      else for (let at = row + x0; at < row + x1; at++) pixels[at] = colour;
    }
  };
  /** Returns whether the box has room for a label. */
  const paintBox = (i, from, to, low, high) => {
    if (to <= fromX || from >= toX || high <= fromY || low >= toY) return false;
    let x0 = Math.round((Math.max(from, fromX) - fromX) * scaleX);
    let x1 = Math.round((Math.min(to, toX) - fromX) * scaleX);
    let y0 = Math.round((toY - Math.min(high, toY)) * scaleY);
    let y1 = Math.round((toY - Math.max(low, fromY)) * scaleY);
    const hasRoom = x1 - x0 >= roomy && y1 - y0 >= roomy;
    if (x1 === x0 || y1 === y0) {
      // Among many, a box between two pixels is skipped, or the map would look fuller than it is.
      if (order.length > MOST_MAGNIFIED && !(picked && lit[i])) return false;
      if (x1 === x0) x1 = (x0 = Math.min(x0, width - 1)) + 1;
      if (y1 === y0) y1 = (y0 = Math.min(y0, height - 1)) + 1;
    }
    if (x1 - x0 >= SMALLEST_EDGED && y1 - y0 >= SMALLEST_EDGED) {
      paint(x0, x1, y0, y0 + 1, darker(fills[i]));
      paint(x1 - 1, x1, y0, y1, darker(fills[i]));
      x1--;
      y0++;
    }
    paint(x0, x1, y0, y1, fills[i]);
    return hasRoom;
  };
  const labelled = [];
  for (const i of order) {
    const hasRoom =
      pieces.size && pieces.has(i)
        ? pieces
            .get(i)
            .map((box) => paintBox(i, box.left, box.right, box.bottom, box.top))
            .includes(true)
        : paintBox(i, left[i], right[i], bottom[i], top[i]);
    if (hasRoom) labelled.push(i);
  }
  return labelled;
}
