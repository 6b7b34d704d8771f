"""What a map of one pool shows, whichever way it is drawn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from memplan.analysis.overlaps import safe_overlaps
from memplan.analysis.result import Analysis
from memplan.core.abbreviations import Abbreviations
from memplan.core.text import printable
from memplan.core.units import format_bytes, format_percent
from memplan.pool.boxes import Box, Run, boxes_without, joined
from memplan.pool.layout import GIVEN, PoolLayout
from memplan.reports.blocks import Paragraph
from memplan.reports.names import NARROWEST, ShortNames
from memplan.reports.pictures.axes import Axis, address_axis, time_axis

_MOST_RUNS = 32
_MOST_OWN_PARTS = 3
_BUDGET_REACH = 2
"""A budget above this many times the peak would flatten the map, so it stays off the scale."""


class Hazard(NamedTuple):
    """Where an error is: steps `first` through `last`, bytes [start, end)."""

    code: str
    first: int
    last: int
    start: int
    end: int


class Shared(NamedTuple):
    """Bytes at which an output lies safely over an input that it trails."""

    output: int
    input: int
    distance: int
    box: Box


class Scene:
    """Box i belongs to `analysis.tensors[roots[i]]`, at steps [left, right), bytes [bottom, top).

    A buffer has one box, or one per piece if its bytes change over time.
    """

    def __init__(self, analysis: Analysis, pool: PoolLayout, short: ShortNames) -> None:
        self.analysis, self.pool, self.short = analysis, pool, short
        boxes = pool.problem.rectangles
        buffer, self.left, last, start, stop = boxes.select(boxes.stop > boxes.start)
        self.roots, self.right = pool.roots[buffer].tolist(), last + 1
        self.bottom, self.top = pool.offsets[buffer] + start, pool.offsets[buffer] + stop
        self.hazards = list(_hazards(analysis, pool))

    @cached_property
    def shared(self) -> list[Shared]:
        index = self.analysis.schedule.index
        return [
            Shared(index[each.output.name], index[each.input.name], each.distance, box)
            for each in sorted(safe_overlaps(self.analysis.layout), key=lambda each: each.step)
            if each.output.pool == self.pool.name
            for box in each.boxes
        ]

    @cached_property
    def own_parts(self) -> dict[int, list[Box]]:
        """For each root that overlaps another, the largest parts that it has to itself."""
        schedule, contested = self.analysis.schedule, defaultdict[int, list[Box]](list)
        for each in self.shared:
            for tensor in each.output, each.input:
                contested[schedule.groups.root_of(tensor)].append(each.box)
        for overlap in self.pool.verdict.overlaps:
            for buffer in overlap.a, overlap.b:
                contested[self.pool.roots.item(buffer)].append(Box(*overlap.steps, *overlap.bytes))
        return {
            root: nlargest(
                _MOST_OWN_PARTS, boxes_without(self.analysis.table[root].boxes(), others), key=_area
            )
            for root, others in contested.items()
        }

    @cached_property
    def absences(self) -> list[tuple[int, Box]]:
        """Each root with the bytes that it gives up and takes back later."""
        found = []
        schedule = self.analysis.schedule
        with_gaps = set(map(schedule.groups.root_of, schedule.requests.where("gaps")))
        for root in sorted(with_gaps & self.pool.pieces.keys()):
            row, pieces = self.analysis.table[root], self.pool.pieces[root]
            first, last = row.first or 0, row.last or 0
            since = boxes_without(box._replace(last=last) for box in pieces)
            until = boxes_without(box._replace(first=first) for box in pieces)
            outside = boxes_without(since, until)
            found += [(root, box) for box in boxes_without(since, [*pieces, *outside])]
        return found

    def members(self, root: int) -> list[int]:
        """The views and in-place tensors that have bytes in a root's buffer."""
        group = self.analysis.schedule.groups.members.get(root, ())
        return [i for i in group if i != root and self.analysis.tensors[i].extent]

    def titles(self, root: int) -> list[str]:
        """The labels that a buffer may get, the longest first."""
        requests, members = self.analysis.schedule.groups.requests, self.members(root)
        whole = self.analysis.schedule.names[root]
        name = self.short.of(whole)
        titles = [name]
        if members:
            later = [self.short.of(requests[i].name) for i in members if requests[i].in_place]
            titles = [" \u2192 ".join([name, *later]), f"{name} (+{len(members)})", name]
        titles.append(self.short._replace(width=NARROWEST).of(whole))
        return list(dict.fromkeys(map(printable, titles)))

    @property
    def fullness(self) -> str:
        """How much of its capacity the pool takes, which a map on its own scale does not show."""
        peak, capacity, arena = self.pool.peak_bytes, self.pool.capacity_bytes, self.analysis.arena
        if not capacity:
            return ""
        words = f"{format_percent(peak, capacity)} full: "
        words += f"{format_bytes(peak)} of {format_bytes(capacity)}"
        is_head = arena and self.pool is self.analysis.pools[0]
        return f"{words} left for tensors" if is_head else words


def _area(box: Box) -> int:
    return (box.last + 1 - box.first) * (box.stop - box.start)


def scenes_of(analysis: Analysis, short: ShortNames | None = None) -> list[Scene]:
    short = short or ShortNames(Abbreviations(analysis.schedule.names))
    return [Scene(analysis, pool, short) for pool in analysis.pools]


def map_caveats(analysis: Analysis) -> Iterator[Paragraph]:
    """What a reader could mistake the map for."""
    if analysis.spec.recording and analysis.planner not in (GIVEN, "stored"):
        words = "The map shows the static plan, not the addresses that the allocator chose."
        yield Paragraph(words, "quiet")


def strided_runs(analysis: Analysis, tensor: int) -> list[Run]:
    """The bytes that a strided view touches, counted in the pool; none if too many to draw."""
    row, dims = analysis.table[tensor], analysis.schedule.requests[tensor].dims or ()
    axes = sorted((s, n) for s, n in zip(row.strides or (), dims, strict=True) if n > 1)
    starts, length = [row.offset or 0], row.extent - sum(s * (n - 1) for s, n in axes)
    for stride, count in axes:
        if len(starts) == 1 and stride <= length:
            length += stride * (count - 1)
        elif len(starts) * count > _MOST_RUNS:
            return []
        else:
            starts = [start + stride * i for start in starts for i in range(count)]
    return joined((start, start + length) for start in starts)


def shared_axes(scenes: Sequence[Scene]) -> tuple[Axis, Axis]:
    """The steps and the addresses, on one scale that holds all these scenes."""
    starts, ends = zip(*(scene.analysis.window for scene in scenes), strict=True)
    events = np.concatenate([edge for scene in scenes for edge in (scene.left, scene.right)])
    peak = max(scene.pool.peak_bytes for scene in scenes)
    budgets = (scene.pool.capacity_bytes or 0 for scene in scenes)
    top = max([peak, *(budget for budget in budgets if budget <= _BUDGET_REACH * peak)])
    bottoms = np.concatenate([scene.bottom for scene in scenes])
    tops = np.concatenate([scene.top for scene in scenes])
    return time_axis((min(starts), max(ends)), events), address_axis(top, bottoms, tops)


def _hazards(analysis: Analysis, pool: PoolLayout) -> Iterator[Hazard]:
    for found in analysis.diagnostics:
        if found.severity == "error" and found.pool == pool.name and found.bytes and found.tensors:
            row = analysis.tensors[analysis.schedule.index[found.tensors[0]]]
            first, last = found.steps or (row.first or 0, row.last or 0)
            yield Hazard(found.code, first, last, *found.bytes)
