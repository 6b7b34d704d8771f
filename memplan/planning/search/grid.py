"""The coarsest unit in which a problem can be searched at no loss.

Some best layout has every buffer on the floor, or at the first aligned offset above another. All
its offsets are then multiples of one unit, and sizes can be rounded up to that unit, except in
the peak itself: 20 and 40 bytes aligned to 16 take 2 and 3 units, yet fit in 68 bytes.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, distinct


class Grid(NamedTuple):
    unit: int
    """In bytes."""
    size: Ints
    alignment: Ints
    pin: Ints
    spare: Ints
    """Per buffer, the bytes by which its size was rounded up; less than a unit."""

    def next_peak(self, peak: int) -> int:
        """The least peak above `peak` bytes that a layout on this grid can have."""
        return peak + self.unit - int(((peak + self.spare) % self.unit).max())


def find_grid(problem: Problem) -> Grid:
    """The grid of a problem with no empty buffers."""
    pinned = problem.pin != UNPINNED
    alignments = distinct(problem.alignment[~pinned]).tolist()
    pins = int(np.gcd.reduce(problem.pin[pinned]))
    grain = gcd(pins, *alignments) or 1
    spare = -problem.size % grain
    unit = gcd(pins, int(np.gcd.reduce(problem.size + spare)))
    # Aligning must keep an offset on the grid: each alignment divides the unit or is a multiple.
    while awkward := [each for each in alignments if unit % each and each % unit]:
        unit = gcd(unit, awkward[0])
    return Grid(
        unit,
        (problem.size + spare) // unit,
        np.where(pinned, 1, np.maximum(problem.alignment // unit, 1)),
        np.where(pinned, problem.pin // unit, UNPINNED),
        spare,
    )
