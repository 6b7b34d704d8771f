// The diagnostics, each with links to its tensors and its step on the map.

import { byId, fill, focusMap, link, make } from "./dom.js";
import { grouped } from "./format.js";
import { panelOf } from "./model.js";
import { activate, goToStep, state, subscribe } from "./state.js";
import { showOnMap } from "./table.js";

const PER_CODE = 5;
const MOST_LINKS = 8;

function diagnosticItem(layout, { code, severity, message, tensors, step, pool }) {
  const toStep = () => {
    activate(panelOf(layout, pool, state.sheet) ?? state.panel);
    goToStep(BigInt(step));
    focusMap();
  };
  const links = [
    step !== null && link(`step ${step}`, toStep),
    tensors
      .slice(0, MOST_LINKS)
      .map((i) => link(layout.label[i], () => showOnMap(i), layout.name[i])),
  ];
  const tag = make("b", { className: severity }, `${severity}[${code}]`);
  return make("li", {}, tag, ` ${message}`, make("div", { className: "links" }, links));
}

/** The first few of one code, and a link that shows the rest. */
function itemsOf(layout, diagnostics) {
  const items = diagnostics.map((diagnostic) => diagnosticItem(layout, diagnostic));
  if (items.length <= PER_CODE + 1) return items;
  const rest = items.splice(PER_CODE);
  const more = link(`${grouped(rest.length)} more ${diagnostics[0].code} diagnostics\u2026`, () => {
    more.parentNode.replaceWith(...rest);
    rest[0].querySelector("button")?.focus();
  });
  return [...items, make("li", {}, more)];
}

function showDiagnostics() {
  const { layout } = state.panel;
  const codes = [...new Set(layout.diagnostics.map(({ code }) => code))];
  const items = codes.map((code) =>
    itemsOf(
      layout,
      layout.diagnostics.filter((d) => d.code === code),
    ),
  );
  const heading = make("h2", {}, layout.title ? `Diagnostics: ${layout.title}` : "Diagnostics");
  fill(byId("diagnostics"), codes.length && [heading, make("ul", { className: "bullets" }, items)]);
}

export function startDiagnostics() {
  subscribe(["panel"], showDiagnostics);
}
