"""Passes of the skyline heuristic, which its planner and the repairs share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memplan.planning.kernels import cells, filled
from memplan.planning.kernels.skyline import Skyline
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import FEW, Ints


class SkylinePasses:
    """A problem made ready for any number of passes in one direction of time.

    `report` is told the work done as it goes.
    """

    def __init__(self, problem: Problem, report: Callable[[int], None], mirrored: bool) -> None:
        report(100_000 + 200 * len(problem))
        self._report = report
        step, _, lo, hi = problem.sections
        if mirrored:
            lo, hi = len(step) - 1 - hi, len(step) - 1 - lo
        size, pin = problem.size, problem.pin
        (free,) = ((size > 0) & (pin == UNPINNED)).nonzero()
        (pins,) = ((size > 0) & (pin != UNPINNED)).nonzero()
        era = 1 + 2 * int((hi - lo)[pins].sum()) // max(len(pins), 1)
        pins = pins[np.lexsort((lo[pins], pin[pins], lo[pins] // era))]
        spread = _spread(np.arange(len(step) + 1))
        nearness = spread[lo[free]] << 1 | spread[hi[free]]
        order = _ordered_by(nearness, -size[free], -problem.alignment[free])
        self._free = free[order]
        self._fixed = np.maximum(pin, 0)
        columns = [
            *(column[self._free] for column in (lo, hi, size, problem.alignment)),
            np.searchsorted(nearness[order], 3 * spread),
            *(column[pins] for column in (lo, hi, pin, pin + size)),
        ]
        del free, spread, nearness, order  # the kernel's trees are the peak of a large run's memory
        self._kernel = Skyline(len(step), *(cells(columns.pop(0)) for _ in range(len(columns))))

    def run(self, priority: NDArray[np.float64]) -> Ints:
        """Offsets from one pass that prefers buffers of high priority."""
        offsets, placed = self._fixed.copy(), filled(len(self._free))
        self._report(30_000 + 130 * len(offsets))
        if len(self._free):
            by_rank = cells(_stable_order(-priority[self._free]))
            self._kernel.run(by_rank, placed, self._report)
            offsets[self._free] = placed
        return offsets


def _stable_order(keys: NDArray[Any]) -> Ints:
    """A stable argsort, from NumPy's unstable ones, which are faster on many keys."""
    if len(keys) < FEW:
        return keys.argsort(kind="stable")
    order = keys.argsort()
    ordered, ranks = keys[order], np.zeros(len(keys), dtype=np.int64)
    np.cumsum(ordered[1:] != ordered[:-1], out=ranks[1:])
    return np.asarray(np.sort(ranks * len(keys) + order) % max(len(keys), 1))


def _ordered_by(first: Ints, *others: Ints) -> Ints:
    """A stable sort by several keys. The later ones are looked at only where `first` ties."""
    if len(first) < FEW:
        return np.lexsort([*others[::-1], first])
    order = _stable_order(first)
    ordered, tied = first[order], np.zeros(len(order), dtype=bool)
    tied[1:] = ordered[1:] == ordered[:-1]
    tied[:-1] |= tied[1:]
    rows = order[tied]
    order[tied] = rows[np.lexsort([key[rows] for key in (*others[::-1], first)])]
    return order


def _spread(values: Ints) -> Ints:
    """Move bit k to bit 2k. Interleaving two such numbers orders points along a Z curve."""
    for shift, mask in (
        (16, 0x0000FFFF0000FFFF),
        (8, 0x00FF00FF00FF00FF),
        (4, 0x0F0F0F0F0F0F0F0F),
        (2, 0x3333333333333333),
        (1, 0x5555555555555555),
    ):
        values = (values | values << shift) & mask
    return values
