// Writing a name in a box: level if it fits, else upright, else cut, else not at all.

export const LINE = 13;
const PADDING = 3;
const SHORTEST_CUT = 8;
const measured = new Map();

/** All text on a canvas has one font, so widths can be kept. */
export function widthOf(context, text) {
  if (!measured.has(text)) measured.set(text, context.measureText(text).width);
  return measured.get(text);
}

/** The end of a text that fits: names tend to differ at their ends. */
export function clipped(context, text, room) {
  const width = widthOf(context, text);
  if (width <= room) return text;
  const letters = [...text];
  let kept = Math.floor((letters.length * room) / width);
  const cut = () => `\u2026${letters.slice(letters.length - kept).join("")}`;
  while (kept > 0 && widthOf(context, cut()) > room) kept--;
  return kept > 0 ? cut() : "";
}

function* placesIn(box, length) {
  const spots = (start, room) => {
    const margin = Math.min(PADDING, (room - LINE) / 2);
    return [(room - LINE) / 2, margin, room - LINE - margin].map((shift) => start + shift);
  };
  if (length + 2 * PADDING <= box.width) {
    const x = box.x + (box.width - length) / 2;
    for (const y of spots(box.y, box.height)) yield { x, y, width: length, height: LINE };
  }
  if (length + 2 * PADDING <= box.height) {
    const y = box.y + (box.height - length) / 2;
    for (const x of spots(box.x, box.width))
      yield { x, y, width: LINE, height: length, upright: true };
  }
}

const meet = (a, b) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

/**
 * Writes the first title that fits clear of `taken` and `avoided`, and adds its place to `taken`.
 * A `ground` colour behind it keeps it legible over lines. Returns whether anything was written.
 */
export function writeLabel(context, titles, box, taken, avoided, ground) {
  if (Math.min(box.width, box.height) < LINE) return false;
  const cut = clipped(context, titles.at(-1), Math.max(box.width, box.height) - 2 * PADDING);
  const telling = cut.length >= Math.max(SHORTEST_CUT, titles.at(-1).length / 2);
  for (const title of telling ? [...titles, cut] : titles) {
    for (const place of placesIn(box, widthOf(context, title))) {
      const isInTheWay = (other) => meet(place, other);
      if (taken.some(isInTheWay) || avoided.some(isInTheWay)) continue;
      taken.push(place);
      if (ground) {
        const ink = context.fillStyle;
        context.fillStyle = ground;
        context.fillRect(place.x - 1, place.y - 1, place.width + 2, place.height + 2);
        context.fillStyle = ink;
      }
      context.save();
      context.translate(place.x + place.width / 2, place.y + place.height / 2);
      if (place.upright) context.rotate(-Math.PI / 2);
      context.fillText(title, 0, 0);
      context.restore();
      return true;
    }
  }
  return false;
}
