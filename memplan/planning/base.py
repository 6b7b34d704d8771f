"""Planning above a base address with planners that align offsets, not addresses.

Offset 0 is moved to an address that is a multiple of every alignment. No buffer can start before
the first address that suits one of them, so that is tried first; with a single alignment it
always serves. Otherwise offset 0 moves down, and pinned *fillers* take the bytes below the base.
"""

from collections.abc import Callable
from dataclasses import replace
from math import lcm

import numpy as np

from memplan.core.limits import INT_LIMIT
from memplan.planning.planner import SearchOptions
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, distinct, part_starts


class Shift:
    """`problem` is the given one without its base: an offset there is `lift` bytes too low.

    Fillers come after the buffers. They could not keep the unheld bytes of a buffer above the
    base, so a problem that is not plain keeps what is left of its base instead. Without
    `fillers`, offset 0 moves up. That wastes bytes, and bounds found there prove nothing.
    """

    def __init__(self, given: Problem, fillers: bool = True) -> None:
        self._given = self.problem = given
        self.lift, self.exact = 0, True
        if not given.base:
            return
        cycle = period(given.alignment)
        self.lift = -given.base % (int(np.gcd.reduce(given.grain)) or 1)
        rest = (given.base + self.lift) % cycle
        if rest and not fillers:
            self.lift, self.exact, rest = -given.base % cycle, False, 0
        elif given.is_plain:
            self.lift -= rest
        pin = np.where(given.pin == UNPINNED, UNPINNED, given.pin - self.lift)
        columns = [given.first, given.last, given.size, given.alignment, pin, *given.columns[5:]]
        if rest and given.is_plain:
            filler = np.broadcast_arrays(*_spans(given), rest, given.alignment.max(), 0, False, 0)
            columns, rest = [np.append(*both) for both in zip(columns, filler, strict=True)], 0
        self.problem = Problem(*columns, pieces=given.pieces, distances=given.distances, base=rest)

    def options(self, given: SearchOptions) -> SearchOptions:
        """The same options, with the budget and the progress in the shifted problem's bytes."""
        if not self.lift:
            return given
        budget = None if given.budget is None else max(given.budget - self.lift, 0)
        return replace(given, budget=budget, progress=self._progress(given.progress))

    def _progress(
        self, report: Callable[[int, int], None] | None
    ) -> Callable[[int, int], None] | None:
        return report and (lambda peak, bound: report(peak + self.lift, self.bound(bound)))

    def offsets(self, shifted: Ints) -> Ints:
        """Offsets from the base, for a layout of `problem`."""
        given = self._given
        if not given.base:
            return shifted
        offsets = shifted[: len(given)] + self.lift
        return np.where((given.size == 0) & (given.pin == UNPINNED), given.lowest, offsets)

    def bound(self, shifted: int) -> int:
        """The bound that follows from one for `problem`."""
        return shifted + self.lift if self.exact and len(self._given) else 0


def _spans(problem: Problem) -> tuple[Ints, Ints]:
    """The first and last steps of each independent part. One filler for all would join them."""
    order = np.argsort(problem.first)
    starts = part_starts(problem.first[order], problem.last[order])
    return problem.first[order][starts], np.maximum.reduceat(problem.last[order], starts)


def period(alignment: Ints) -> int:
    """The least shift that keeps every offset aligned, or more than any size if there is none."""
    shift = 1
    for each in distinct(alignment).tolist():
        shift = lcm(shift, each)
        if shift >= INT_LIMIT:
            return INT_LIMIT
    return shift
