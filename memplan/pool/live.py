"""Live bytes over time."""

from functools import cached_property

import numpy as np

from memplan.planning.problem import Problem
from memplan.planning.sections import Ints, covering_sum


class LiveCurve:
    """`live[i]` bytes are live from step `steps[i]` until the next entry; the last entry is 0."""

    def __init__(self, problem: Problem) -> None:
        edges = np.concatenate([problem.first, problem.last + 1])
        steps, position = np.unique(edges, return_inverse=True)
        count = len(problem)
        self.steps: Ints = steps
        self.live = covering_sum(position[:count], position[count:] - 1, problem.size, len(steps))
        self.peak_bytes = problem.live_bytes
        self.peak_step = int(steps[self.live.argmax()]) if count else None
        """The first step at which the most bytes are live."""

    @property
    def steps_at_peak(self) -> int:
        return int(np.diff(self.steps)[self.live[:-1] == self.peak_bytes].sum())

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
        return np.maximum.accumulate(self.live), np.maximum.accumulate(self.live[::-1])[::-1]
