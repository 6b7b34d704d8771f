"""Greedy layouts for buffers made of pieces, at any size (see the kernel). They use no distance."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from memplan.planning.kernels import cells
from memplan.planning.kernels.fit import Occupancy
from memplan.planning.kernels.stacking import Stack, fit_pieces
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, find_sections

_SLICE, _BATCH = 20_000_000, 2000
"""The kernels report after this much work, or this many buffers, so that Ctrl-C can stop them."""


class Stacking:
    """A problem made ready for any number of passes. `report` is told the work done."""

    def __init__(self, problem: Problem, report: Callable[[int], None]) -> None:
        pieces = problem.rectangles
        report(100_000 + 200 * len(pieces.buffer))
        self._problem, self._report = problem, report
        buffer, first, last, start, stop = pieces.select(pieces.stop > pieces.start)
        step, _, lo, hi = find_sections(first, last, stop - start)
        self._sections, self._columns = len(step), (lo, hi, start, stop)
        self._count = np.bincount(buffer, minlength=len(problem))
        self.length = np.bincount(buffer, hi - lo + 1, len(problem)).astype(np.float64)
        """Per buffer, the sections that its pieces cover."""

    def stack(self, priority: NDArray[np.float64]) -> Ints:
        """Offsets from a pass that takes the buffer that rests lowest, by priority on ties."""
        by_rank = np.argsort(-priority, kind="stable")
        kernel = Stack(self._sections, *self._pieces_of(by_rank))
        while kernel.placed < len(by_rank):
            self._report(kernel.advance(_SLICE))
        return self.fit(by_rank[np.asarray(kernel.order)])

    def fit(self, order: Ints) -> Ints:
        """Give each buffer in turn the lowest place that is free for its pieces."""
        problem = self._problem
        pinned = problem.pin != UNPINNED
        order = order[np.argsort(~pinned[order], kind="stable")]
        begin, lo, hi, start, stop = self._pieces_of(order)
        space = Occupancy(self._sections, lo, hi, 1)
        address = cells(problem.base + problem.lowest[order])
        buffers = cells(problem.alignment[order]), address, cells(pinned[order])
        for first in range(0, len(order), _BATCH):
            end = min(first + _BATCH, len(order))
            self._report(fit_pieces(space, begin, start, stop, *buffers, first, end))
        offsets = np.empty(len(order), dtype=np.int64)
        offsets[order] = np.asarray(address) - problem.base
        return offsets

    def _pieces_of(self, order: Ints) -> list[memoryview]:
        """Where each of these buffers' pieces begin, and then the pieces' columns."""
        self._report(50_000 + 100 * len(self._columns[0]))
        count = self._count[order]
        end = np.cumsum(count)
        piece = np.arange(count.sum()) + np.repeat(np.cumsum(self._count)[order] - end, count)
        return [cells(np.append(0, end)), *(cells(column[piece]) for column in self._columns)]
