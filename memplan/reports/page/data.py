"""What the page's script is given. `assets/model.js` reads it.

A *layout* is one analysis. A *panel* is the map of one of its pools. A *sheet* is the panels
that are shown together, on one scale. Tensors are stored by column, and a column that several
layouts share is stored once. Integers that a double cannot hold are written as strings.

Where more than two layouts are compared, a pool has a sheet for each *rival* of the first.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memplan.analysis.overlaps import Overlap, safe_overlaps
from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import distances_text, why_live
from memplan.core.text import bytes_text, printable
from memplan.reports.names import ShortNames
from memplan.reports.pictures.axes import Axis
from memplan.reports.pictures.palette import TINTS, Colour, lifespan_colours, tinted
from memplan.reports.pictures.scene import Scene, scenes_of, shared_axes, strided_runs
from memplan.spec.tensors import TensorRequest

_MOST_EXPLAINED = 20_000
"""With more tensors than this, the sentences on why each is live would make the file too large."""

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Mark(NamedTuple):
    """How a tensor changed."""

    kind: str
    """The entry of the legend that colours it."""
    words: str
    other_name: str = ""
    """Its name on the other side, if it was renamed."""


class Shown(NamedTuple):
    """An analysis on a page."""

    analysis: Analysis
    title: str = ""
    marks: Sequence[Mark] = ()
    """One for each tensor. Without them, colours go by lifespan."""
    saved_as_valid: bool | None = None
    """What a saved report said, if the analysis replays one. It knows no lifespan or bound."""


def lifespan_legend(analyses: Iterable[Analysis]) -> dict[str, Colour]:
    lifespans = (share.lifespan for analysis in analyses for share in analysis.by_lifespan)
    return {lifespan.label: colour for lifespan, colour in lifespan_colours(lifespans).items()}


def page_data(
    groups: Mapping[str, Sequence[Shown]],
    legend: Mapping[str, Colour],
    opening: Mapping[str, object],
    short: ShortNames,
) -> str:
    """JSON that is safe inside a script element. Each group gives sheets for each pool."""
    columns: dict[str, int] = {}
    layouts: list[dict[str, object]] = []
    sheets = []
    for number, (name, group) in enumerate(groups.items()):
        pools: dict[str, list[tuple[int, Scene]]] = {}
        for shown in group:
            for scene in scenes_of(shown.analysis, short):
                pools.setdefault(scene.pool.name, []).append((len(layouts), scene))
            layouts.append(_layout(shown, list(legend), columns, short))
        for pool, panels in pools.items():
            parts = [part for part, among in ((name, groups), (pool, pools)) if len(among) > 1]
            title = printable(": ".join(parts))
            drawn = [(scene, _panel(layout, scene, columns)) for layout, scene in panels]
            for (layout, _), rival in zip(panels[1:], drawn[1:], strict=True):
                if len(panels) > 2:
                    sheets.append(
                        _sheet(number, title, layouts[layout]["title"], [drawn[0], rival])
                    )
            sheets.append(_sheet(number, title, "all the others" if len(panels) > 2 else "", drawn))
    document = {
        "legend": [
            {"name": name, "tints": [tinted(colour, turn) for turn in range(len(TINTS))]}
            for name, colour in legend.items()
        ],
        "layouts": layouts,
        "sheets": sheets,
        "opening": opening,
    }
    text = f'{{"columns":[{",".join(columns)}],{_encode(document)[1:]}'
    return text.replace("<", "\\u003c")


def exact(value: int | None) -> int | str | None:
    return value if value is None or value < 1 << 53 else str(value)


def _store(values: Iterable[object], columns: dict[str, int]) -> int:
    return columns.setdefault(_encode(list(values)), len(columns))


def _layout(
    shown: Shown, legend: list[str], columns: dict[str, int], short: ShortNames
) -> dict[str, object]:
    analysis = shown.analysis
    rows, layout = analysis.tensors, analysis.layout
    pools = {pool.name: i for i, pool in enumerate(analysis.pools)}
    lifespans = {lifespan: i for i, lifespan in enumerate(sorted({r.lifespan for r in rows}))}
    kinds = {kind: i for i, kind in enumerate(legend)}
    coloured = [mark.kind for mark in shown.marks] or [row.lifespan.label for row in rows]
    replayed = shown.saved_as_valid is not None
    explained = range(0 if replayed or len(rows) > _MOST_EXPLAINED else len(rows))
    tensors: dict[str, Iterable[object]] = {
        "name": (printable(row.name) for row in rows),
        "label": (printable(short.of(row.name)) for row in rows),
        "pool": (-1 if row.pool is None else pools[row.pool] for row in rows),
        "offset": (exact(row.offset) for row in rows),
        "size": (exact(row.size) for row in rows),
        "extent": (exact(row.extent) for row in rows),
        "first": (exact(row.first) for row in rows),
        "last": (exact(row.last) for row in rows),
        "lifespan": (lifespans[row.lifespan] for row in rows),
        "kind": (kinds.get(kind, 0) for kind in coloured),
        "change": (printable(short.in_text(mark.words)) for mark in shown.marks),
        "module": (printable(row.module) for row in rows),
        "shape": map(_shape, layout.schedule.requests),
        "why": (printable(short.in_text(why_live(analysis, i))) for i in explained),
        "stepNames": ((str(step), printable(name)) for step, name in analysis.step_names.items()),
    }
    return {
        "title": printable(shown.title),
        "replayed": replayed,
        "safe": analysis.valid and shown.saved_as_valid is not False,
        "wholeBuffers": any(pool.whole_buffers for pool in analysis.pools),
        "pools": [printable(pool) for pool in pools],
        "lifespans": [] if replayed else [lifespan.label for lifespan in lifespans],
        "columns": {key: _store(values, columns) for key, values in tensors.items()},
        "links": [
            (i, link.root, link.parent, link.value != i)
            for i, link in sorted(layout.schedule.groups.links.items())
            if link.depth
        ],
        "pieces": [
            (i, [list(map(exact, box)) for box in row.pieces])
            for i, row in enumerate(rows)
            if row.pieces is not None
        ],
        "renamed": [
            (i, printable(mark.other_name)) for i, mark in enumerate(shown.marks) if mark.other_name
        ],
        "overlaps": [
            _overlap(each, layout.schedule.index, replayed)
            for each in sorted(safe_overlaps(layout), key=lambda each: each.step)
        ],
        "strided": [
            (i, str(list(row.strides)), [list(map(exact, r)) for r in strided_runs(analysis, i)])
            for i, row in enumerate(rows)
            if row.strides and row.extent
        ],
        "clobbers": [(clobber.writer, clobber.victim) for clobber in layout.clobbers],
        "diagnostics": [
            _diagnostic(analysis, found, pools, short) for found in analysis.diagnostics
        ],
    }


def _overlap(overlap: Overlap, index: Mapping[str, int], replayed: bool) -> object:
    """A replayed report has lost the distances that its kernels need."""
    trails = [trail for trail in overlap.output.trails if trail.input == overlap.input.name]
    return {
        "output": index[overlap.output.name],
        "input": index[overlap.input.name],
        "step": exact(overlap.step),
        "bytes": exact(overlap.shared_bytes),
        "distance": bytes_text(overlap.distance),
        "needs": "" if replayed else distances_text(trails),
    }


def _shape(request: TensorRequest) -> str:
    return "" if request.dims is None else f"{request.element} {list(request.dims)}"


def _diagnostic(
    analysis: Analysis, found: Diagnostic, pools: Mapping[str, int], short: ShortNames
) -> object:
    index = analysis.schedule.index
    return {
        "code": found.code,
        "severity": found.severity,
        "message": printable(short.in_text(found.message)),
        "tensors": [index[name] for name in found.tensors if name in index],
        "step": exact(found.steps[0]) if found.steps else None,
        "pool": None if found.pool is None else pools[found.pool],
    }


def _sheet(group: int, title: str, rival: object, panels: Sequence[tuple[Scene, object]]) -> object:
    time, addresses = shared_axes([scene for scene, _ in panels])
    return {
        "title": title,
        "group": group,
        "rival": rival,
        "time": _axis(time),
        "addresses": _axis(addresses),
        "panels": [panel for _, panel in panels],
    }


def _axis(axis: Axis) -> object:
    return {"values": list(map(exact, axis.values)), "positions": axis.positions}


def _panel(layout: int, scene: Scene, columns: dict[str, int]) -> object:
    pool = scene.pool
    return {
        "layout": layout,
        "pool": scene.analysis.pools.index(pool),
        "peak": exact(pool.peak_bytes),
        "bound": exact(pool.lower_bound_bytes),
        "budget": exact(pool.capacity_bytes),
        "fullness": scene.fullness,
        "troubled": bool(scene.hazards or pool.excess_bytes),
        "peakStep": exact(pool.peak_step),
        "curveSteps": _store(map(exact, pool.live.steps.tolist()), columns),
        "curveLive": _store(map(exact, pool.live.totals.tolist()), columns),
        "titles": [
            (root, own) for root in dict.fromkeys(scene.roots) if len(own := scene.titles(root)) > 1
        ],
        "shared": [(e.output, e.input, *map(exact, e.box)) for e in scene.shared],
        "absences": [(root, *map(exact, box)) for root, box in scene.absences],
        "ownParts": [
            (root, [list(map(exact, box)) for box in parts])
            for root, parts in scene.own_parts.items()
        ],
        "hazards": [(hazard.code, *map(exact, hazard[1:])) for hazard in scene.hazards],
    }
