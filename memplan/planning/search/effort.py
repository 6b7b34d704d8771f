"""Counting work and sharing it out, so that a search stops at the same point on every machine.

A unit of work is about one turn of a compiled inner loop, which takes a nanosecond or so. Kernels
count their own turns. Python code charges an estimate in the same units: for example,
`effort.spend(250_000 + 500 * len(problem))` stands for a quarter of a millisecond, and half a
microsecond for each buffer. An estimate that is off costs only time, never a wrong result.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from time import monotonic

from memplan.planning.planner import SearchOptions, Stop

DEFAULT_WORK = 2_000_000_000
"""The work that an effort of 1 allows, which is about two seconds."""
_PROGRESS_SECONDS = 0.1
"""The least time between two reports of progress."""
_HEAD_START = 1_000_000
"""Strategies that take turns start as if each had done this much work. So one with a large share
runs alone at first, and an easy problem is solved before the others have been set up."""


class EffortSpent(Exception):
    """Unwinds a search from wherever it has got to."""


class Effort:
    """The work done and the work allowed. It also passes `peak` and `bound` on as progress."""

    def __init__(self, options: SearchOptions) -> None:
        self.work = self.peak = self.bound = 0
        self._options = options
        self._started = self._reported = monotonic()

    @property
    def reason(self) -> Stop:
        """What to call it when the effort is spent."""
        return "effort" if self._options.time_limit is None else "time-limit"

    @property
    def spent(self) -> bool:
        if self._options.time_limit is None:
            return self.work >= self._options.effort * DEFAULT_WORK
        return monotonic() - self._started >= self._options.time_limit

    @property
    def seconds_left(self) -> float:
        """What remains of the time limit; 0 if there is none."""
        return max((self._options.time_limit or 0) - (monotonic() - self._started), 0)

    def affords(self, work: int) -> bool:
        """Is there room for a heuristic of this cost? Some are run however small the effort."""
        if self._options.time_limit is None:
            return self.work + work <= max(self._options.effort, 1) * DEFAULT_WORK
        return not self.spent or self.work + work <= DEFAULT_WORK // 8

    def count(self, work: int) -> None:
        """Record work that goes on whatever the limit."""
        self.work += work
        progress = self._options.progress
        if progress and self.peak and monotonic() - self._reported >= _PROGRESS_SECONDS:
            self._reported = monotonic()
            progress(self.peak, self.bound)

    def spend(self, work: int) -> None:
        """Record work, and stop the search if that was the last of it."""
        self.count(work)
        if self.spent:
            raise EffortSpent


def take_turns(
    effort: Effort, strategies: Sequence[Iterator[None]], shares: Callable[[], Sequence[float]]
) -> Iterator[None]:
    """Advance strategies by work in proportion to their shares. The largest share goes first.

    A strategy that has nothing to offer may end, though not all of them.
    """
    work: list[float] = [_HEAD_START] * len(strategies)
    while True:
        used = [done / share for done, share in zip(work, shares(), strict=True)]
        turn = used.index(min(used))
        before = effort.work
        ended = next(strategies[turn], True)
        work[turn] += inf if ended else effort.work - before
        yield
