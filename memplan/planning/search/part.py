"""One independent part of a problem, and what is known about it."""

from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from memplan.planning.bounds import lower_bound
from memplan.planning.problem import Problem
from memplan.planning.search.effort import Effort
from memplan.planning.search.exact import Answer
from memplan.planning.sections import Ints


class Part:
    """No two pins overlap. If it is plain, no buffer is empty and they are sorted by first step."""

    def __init__(self, problem: Problem, offsets: Ints, effort: Effort, seed: int) -> None:
        effort.count(300_000 + 200 * len(problem))
        self.problem, self.effort = problem, effort
        self.offsets, self.peak = offsets, problem.peak_of(offsets)
        self.plain_bound = self.bound = lower_bound(problem)
        self.widest_alignment = int(problem.alignment.max())
        self.enough = 0
        """A peak at which this part no longer matters."""
        self.glued = False
        """Its buffers are blocks of another part's."""
        self.random = Random(seed)
        """Use its `random()` only: Python keeps that sequence the same in every version."""

    @property
    def goal(self) -> int:
        """The lowest peak that is worth looking for."""
        return max(self.bound, self.enough)

    def fullest_section(self, buffer: int) -> int:
        _, load, lo, hi = self.problem.sections
        return int(lo[buffer] + load[lo[buffer] : hi[buffer] + 1].argmax())

    def stretch(self, centre: int, count: int) -> tuple[int, int]:
        """The first and last of the sections around `centre` in which `count` buffers start."""
        lo = self.problem.sections.lo
        middle = int(np.searchsorted(lo, centre, side="right")) - 1
        return int(lo[max(middle - count // 2, 0)]), int(lo[min(middle + count // 2, len(lo) - 1)])

    def learn(self, answer: Answer) -> None:
        """Keep a better layout or bound."""
        self.bound = max(self.bound, answer.bound)
        if (
            answer.offsets is not None
            and (peak := self.problem.peak_of(answer.offsets)) < self.peak
        ):
            self.offsets, self.peak = answer.offsets, peak


Strategy = Callable[[Part], Iterator[None]]
"""Works on a part whose peak is above its goal, for as long as asked, pausing at each yield."""
