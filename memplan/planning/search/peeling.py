"""Taking what needs no search out of a problem with pieces or distances, at no loss.

Empty buffers are set aside. A buffer that meets every other while both hold all their bytes lies
wholly above or below each, unless it has a distance. It can then be *peeled*: moved to the bottom,
if there are no pins and the shift keeps the others aligned. Under a single alignment only the
topmost buffer saves its padding, so the one with the most padding stays in.
"""

import numpy as np
from numpy.typing import NDArray

from memplan.planning.base import period
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.reduction import without_peeled
from memplan.planning.sections import Ints


class Peeling:
    """A layout of `rest`, which is sorted by first step, stands for one `height` bytes higher."""

    def __init__(self, problem: Problem) -> None:
        self._problem, solid = problem, (problem.size > 0) | ~problem.size.any()
        shift = period(problem.alignment[solid])
        padding = -problem.size % shift
        peeled = _movable(problem, solid) & (problem.base % shift == 0)
        if (problem.alignment[solid] != shift).any():
            peeled &= padding == 0
        if peeled.any() and (padding[peeled].any() or (peeled == solid).all()):
            peeled[np.where(peeled, padding, -1).argmax()] = False
        self._peeled, self._heights = np.flatnonzero(peeled), (problem.size + padding)[peeled]
        self.height = int(self._heights.sum())
        kept = np.flatnonzero(solid & ~peeled)
        self._kept = kept[np.argsort(problem.first[kept], kind="stable")]
        self.rest = problem.select(self._kept)

    def project(self, offsets: Ints) -> Ints:
        """A layout of `rest` from a safe one of the whole problem."""
        return without_peeled(offsets, self._kept, self._peeled, self._heights)

    def assemble(self, kept: Ints) -> Ints:
        """The layout of the whole problem for this layout of `rest`."""
        offsets = self._problem.lowest
        offsets[self._peeled] = np.cumsum(self._heights) - self._heights
        offsets[self._kept] = kept + self.height
        return offsets


def _movable(problem: Problem, solid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The buffers that every other lies wholly above or below, in any safe layout."""
    buffer, first, last, start, stop = problem.rectangles
    full = (stop - start == problem.size[buffer]) & solid[buffer]
    movable = np.zeros(len(problem), dtype=bool)
    if (problem.pin != UNPINNED).any():
        return movable
    if np.bincount(buffer[full], minlength=len(problem))[solid].all():
        always = (first <= last[full].min()) & (last >= first[full].max())
        movable[buffer[full & always]] = True
    if problem.distances is not None:
        movable[problem.distances.output] = movable[problem.distances.input] = False
    return movable & solid
