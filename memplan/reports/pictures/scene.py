"""What a map of one pool shows, whichever way it is drawn."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.analysis.result import Analysis
from memplan.core.text import printable
from memplan.pool.boxes import Box, boxes_without
from memplan.pool.layout import PoolLayout
from memplan.reports.pictures.axes import Axis, address_axis, time_axis

_SHORT_NAME = 24
_PART = re.compile("[^/;]+")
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
    output: int
    input: int
    lead: int
    box: Box


class Scene:
    """Box i belongs to `analysis.tensors[roots[i]]`, at steps [left, right), bytes [bottom, top).

    A buffer has one box, unless it is not whole.
    """

    def __init__(self, analysis: Analysis, pool: PoolLayout) -> None:
        self.analysis, self.pool = analysis, pool
        boxes = pool.problem.rectangles
        buffer, self.left, last, start, stop = boxes.select(boxes.stop > boxes.start)
        self.roots, self.right = pool.roots[buffer].tolist(), last + 1
        self.bottom, self.top = pool.offsets[buffer] + start, pool.offsets[buffer] + stop
        self.hazards = list(_hazards(analysis, pool))

    @cached_property
    def shared(self) -> list[Shared]:
        """Where an output lies over an input that it trails, at a distance that will do."""
        found = []
        for each in self.pool.trails:
            output, input = (self.analysis.table[i] for i in (each.output, each.input))
            low, high = output.offset or 0, input.offset or 0
            box = Box(
                each.step, each.step, max(low, high), min(low + output.size, high + input.size)
            )
            if not box.is_empty and any(trail.allows(high - low) for trail in each.trails):
                found.append(Shared(each.output, each.input, high - low, box))
        return found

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
        """What to write on a buffer, the fullest wording first."""
        requests, members = self.analysis.schedule.groups.requests, self.members(root)
        name = self.analysis.schedule.names[root]
        titles = [name]
        if members:
            later = [requests[i].name for i in members if requests[i].in_place]
            titles = [" \u2192 ".join([name, *later]), f"{name} (+{len(members)})", name]
        if len(name) > _SHORT_NAME:
            telling = [part for part in _PART.findall(name) if self._parts[part] == 1]
            titles += telling[-1:]
        return list(dict.fromkeys(map(printable, titles)))

    @cached_property
    def _parts(self) -> Counter[str]:
        """Converters write names as long paths, of which one part often tells them apart."""
        names = (self.analysis.tensors[root].name for root in set(self.roots))
        return Counter(part for name in names for part in set(_PART.findall(name)))


def scenes_of(analysis: Analysis) -> list[Scene]:
    return [Scene(analysis, pool) for pool in analysis.pools]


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
