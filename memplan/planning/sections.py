"""Sections: the maximal sets of buffers that are live together.

Two buffers are live at a common step exactly when they cover a common section, and there are
no more sections than buffers. So cost follows the number of buffers, never the step numbers.
"""

from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints as Ints


class Sections(NamedTuple):
    step: Ints
    """Per section, the first step at which all its buffers are live."""
    load: Ints
    """Per section, the bytes live."""
    lo: Ints
    """Per buffer, the first section it covers."""
    hi: Ints
    """Per buffer, the last section it covers."""


def find_sections(first: Ints, last: Ints, size: Ints) -> Sections:
    # A live set is maximal at the latest start before some buffer ends.
    starts = np.sort(first)
    closes = np.zeros(len(starts), dtype=bool)
    closes[np.searchsorted(starts, last, side="right") - 1] = True
    step = starts[closes]
    lo = np.searchsorted(step, first).astype(np.int64)
    hi = np.searchsorted(step, last, side="right").astype(np.int64) - 1
    return Sections(step, covering_sum(lo, hi, size, len(step)), lo, hi)


def covering_sum(lo: Ints, hi: Ints, values: Ints, count: int) -> Ints:
    """For each of `count` positions, the sum of the values whose range [lo, hi] holds it."""
    change = np.zeros(count + 1, dtype=np.int64)
    np.add.at(change, lo, values)
    np.subtract.at(change, hi + 1, values)
    return np.cumsum(change[:-1])


def covering_max(lo: Ints, hi: Ints, values: Ints, count: int) -> Ints:
    """Like `covering_sum`, for the greatest of values that are 0 or more."""
    # Two runs of 2^k positions make up any range. Runs hand their values down to their halves.
    level = np.frexp(hi - lo + 1)[1] - 1
    greatest = np.zeros(count, dtype=np.int64)
    for k in range(int(level.max(initial=0)), -1, -1):
        run, here = 1 << k, np.flatnonzero(level == k)
        greatest[run:] = np.maximum(greatest[run:], greatest[:-run])
        np.maximum.at(greatest, lo[here], values[here])
        np.maximum.at(greatest, hi[here] + 1 - run, values[here])
    return greatest


def count_pairs(lo: Ints, hi: Ints) -> int:
    """How many pairs of these ranges share a position."""
    return int((np.searchsorted(np.sort(lo), hi, side="right") - np.arange(1, len(lo) + 1)).sum())


def part_starts(first: Ints, last: Ints) -> Ints:
    """Of lifetimes sorted by first step, those that begin after all before them have ended."""
    return np.flatnonzero(first > np.append(-1, np.maximum.accumulate(last)[:-1]))


def distinct(values: Ints) -> Ints:
    """`np.unique`, without the import of `numpy.ma` that would outlast a small search."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
