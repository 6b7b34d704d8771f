// Makes links of the tensors and origins that the header and the findings name.

import { fill, link } from "./dom.js";
import { searchFor } from "./search.js";
import { sides } from "./state.js";
import { showOnMap } from "./table.js";

const FOLDED = /^(.*\{[i-n]\}.*) x[\d,]+$/; // a row for repeated layers, such as `l{i}.k x32`
const QUOTED = /(?<=(?<!\w)')([^']+)(?='(?!\w))/;

/** Selects the tensor on the reader's side, or else on the side that has it. */
function showLabelled(label) {
  const panel = sides().find(({ layout }) => layout.label.includes(label));
  if (panel) showOnMap(panel.layout.label.indexOf(label), panel);
}

export function linkNames() {
  const [labels, origins] = ["label", "module"].map((key) => {
    return new Set(sides().flatMap(({ layout }) => layout[key]));
  });
  for (const cell of document.querySelectorAll("#findings td.tensor, #findings td.prose")) {
    const text = cell.textContent;
    const linkTo = (action) => fill(cell, link([...cell.childNodes], action));
    if (cell.matches(".tensor") && labels.has(text)) linkTo(() => showLabelled(text));
    else if (text && origins.has(text)) linkTo(() => searchFor(text));
    else if (FOLDED.test(text)) linkTo(() => searchFor(text.match(FOLDED)[1]));
  }
  for (const holder of document.querySelectorAll("#verdict dd, #verdict dd > span")) {
    if (holder.children.length) continue;
    const parts = holder.textContent.split(QUOTED).map((part, i) => {
      if (i % 2 === 0 || !labels.has(part)) return part;
      return Object.assign(
        link(part, () => showLabelled(part)),
        { className: "link inline" },
      );
    });
    fill(holder, parts);
  }
}
