"""What a map of one pool shows, whichever way it is drawn."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memplan.analysis.result import Analysis
from memplan.core.text import printable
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


class Scene:
    """Buffer i is `analysis.tensors[roots[i]]`, at steps [left, right) and bytes [bottom, top)."""

    def __init__(self, analysis: Analysis, pool: PoolLayout) -> None:
        self.analysis, self.pool = analysis, pool
        solid = np.flatnonzero(pool.problem.size)
        self.roots = pool.roots[solid].tolist()
        self.left, self.right = pool.problem.first[solid], pool.problem.last[solid] + 1
        self.bottom = pool.offsets[solid]
        self.top = self.bottom + pool.problem.size[solid]
        self.hazards = list(_hazards(analysis, pool))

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
        names = (self.analysis.tensors[root].name for root in self.roots)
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
