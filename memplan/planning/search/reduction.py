"""Taking a problem apart, at no loss, into smaller ones that are planned alone.

Empty buffers are set aside. Buffers that cover every section, such as weights, are *peeled*: any
layout can be turned into one with them at the bottom, provided that there are no pins and that
the shift keeps the others aligned. What is left falls into *parts* that share no section.

Under a single alignment sizes need not be multiples of it. Only the topmost buffer saves its
padding, so the peeled buffer with the most padding may do better on top. It becomes the *lid*.
Every buffer that is left is then cut to at least the lid's padding, which makes the peak of the
parts the better of the two choices, and `assemble` takes that one.
"""

import numpy as np

from memplan.planning.base import period
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, part_starts


class Reduction:
    """`rest` holds the parts one after another; part k starts at its buffer `starts[k]`.

    A layout of `rest` stands for a layout of the whole problem with a peak `height` bytes higher.
    The buffers of `rest` are sorted by shape, so the order of the input's rows does not matter.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        solid = np.flatnonzero(problem.size)
        first, last, size, alignment, pin = (
            column[solid]
            for column in (
                problem.first,
                problem.last,
                problem.size,
                problem.alignment,
                problem.pin,
            )
        )
        shift = period(alignment)
        uniform = bool((alignment == shift).all())
        padding = -size % shift if uniform else np.zeros_like(size)
        peeled = (first <= last.min()) & (last >= first.max()) & ((size + padding) % shift == 0)
        peeled &= (pin == UNPINNED).all()
        by_padding = np.flatnonzero(peeled)[np.argsort(padding[peeled], kind="stable")]
        if peeled.all():  # one stays behind, so that there is always a part
            peeled[by_padding[0]], by_padding = False, by_padding[1:]
        self._peeled, self._heights = solid[by_padding], (size + padding)[by_padding]
        self._shift, self.height = shift, int(self._heights.sum())

        cut = size - np.maximum(int(padding[peeled].max(initial=0)) - padding, 0)
        columns = first, last, cut, alignment, pin
        order = np.flatnonzero(~peeled)
        order = order[np.lexsort([column[order] for column in columns[::-1]])]
        self._kept = solid[order]
        self.rest = Problem.unchecked(*(column[order] for column in columns))
        self.starts = part_starts(self.rest.first, self.rest.last)

    def project(self, offsets: Ints) -> Ints:
        """A layout of `rest`, no worse than this layout of the whole problem."""
        return without_peeled(offsets, self._kept, self._peeled, self._heights)

    def assemble(self, kept: Ints) -> Ints:
        """The layout of the whole problem for this layout of `rest`."""
        offsets = np.maximum(self._problem.pin, 0)
        offsets[self._peeled] = np.cumsum(self._heights) - self._heights
        offsets[self._kept] = kept + self.height
        top = int((kept + self._problem.size[self._kept]).max())
        if top > self.rest.peak_of(kept):
            lid = self._peeled[-1]
            offsets[self._kept] -= self._heights[-1]
            offsets[lid] += top + -top % self._shift
        return offsets


def without_peeled(offsets: Ints, kept: Ints, peeled: Ints, heights: Ints) -> Ints:
    """The offsets of the kept buffers, each lowered by the heights of the peeled ones below it."""
    order = np.argsort(offsets[peeled])
    beneath = np.searchsorted(offsets[peeled][order], offsets[kept])
    drop: Ints = np.append(0, np.cumsum(heights[order]))[beneath]
    return offsets[kept] - drop
