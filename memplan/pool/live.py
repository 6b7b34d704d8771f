"""What is live in a pool at each step. Every report asks here."""

from functools import cached_property

import numpy as np

from memplan.planning.problem import Problem
from memplan.planning.sections import Ints, changes, covering_sum


class LiveBytes:
    """`totals[i]` bytes are live from step `steps[i]` until the next entry; the last entry is 0.

    Sizes and lifetimes are the spec's, whatever a planner's framework rounds up or holds longer.
    """

    def __init__(self, problem: Problem, roots: Ints) -> None:
        self._problem, self._roots = problem, roots
        _, first, last, start, stop = problem.rectangles
        self.steps, begins, ends = changes(first, last)
        self.totals = covering_sum(begins, ends - 1, stop - start, len(self.steps))
        self.peak_bytes = problem.live_bytes
        self.peak_step = int(self.steps[self.totals.argmax()]) if len(first) else None
        """The first step at which the most bytes are live."""

    def during(self, first: int, last: int) -> list[tuple[int, int]]:
        """The buffers that are live at any of these steps, as (root, bytes), the largest first.

        One that is not whole counts with the pieces that it holds then.
        """
        problem = self._problem
        held = problem.rectangles
        held = held.select((held.first <= last) & (first <= held.last))
        held = held.select((held.start < held.stop) | (problem.size[held.buffer] == 0))
        starts = np.flatnonzero(np.diff(held.buffer, prepend=-1))
        live = held.buffer[starts]
        size = np.minimum(np.add.reduceat(held.stop - held.start, starts), problem.size[live])
        order = np.argsort(-size, kind="stable")
        return list(zip(self._roots[live[order]].tolist(), size[order].tolist(), strict=True))

    def lifetime(self, root: int) -> tuple[int, int]:
        """The first and last step of a root's buffer."""
        i = int(self._roots.searchsorted(root))
        return self._problem.first.item(i), self._problem.last.item(i)

    @property
    def steps_at_peak(self) -> int:
        return int(np.diff(self.steps)[self.totals[:-1] == self.peak_bytes].sum())

    def saving(self, size: int, first: int, last: int) -> int:
        """How far the peak falls if a buffer that is live then is absent from `first` to `last`."""
        before, after = self._highest
        earlier = int(np.searchsorted(self.steps, first))
        later = int(np.searchsorted(self.steps, last + 1, side="right")) - 1
        elsewhere = max(before[earlier - 1] if earlier else 0, after[later])
        return min(size, self.peak_bytes - int(elsewhere))

    @cached_property
    def _highest(self) -> tuple[Ints, Ints]:
        """The most bytes live up to each entry, and from each entry on."""
        return np.maximum.accumulate(self.totals), np.maximum.accumulate(self.totals[::-1])[::-1]
