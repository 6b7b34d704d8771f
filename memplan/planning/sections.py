"""Sections: the maximal sets of buffers that are live together.

Two buffers are live at a common step exactly when they cover a common section, and there are
no more sections than buffers. So cost follows the number of buffers, never the step numbers.
"""

from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints as Ints

FEW = 2000
"""With fewer buffers than this, time goes on the number of NumPy calls and not on their work."""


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
    """A live set is maximal at a step where a buffer begins, if one ends before the next begins."""
    if len(first) < FEW:
        firsts = np.sort(first)
        step = distinct(firsts[firsts.searchsorted(last, "right") - 1])
        lo, hi = step.searchsorted(first), step.searchsorted(last, "right") - 1
    else:
        steps, begins, ends = changes(first, last)
        begun, ended = np.zeros((2, len(steps) + 1), dtype=bool)
        begun[begins] = ended[ends] = True
        is_section = begun[:-1] & ended[1:]
        earlier: Ints = np.cumsum(is_section) - is_section
        step, lo, hi = steps[is_section], earlier[begins], earlier[ends] - 1
    return Sections(step, covering_sum(lo, hi, size, len(step)), lo, hi)


def changes(first: Ints, last: Ints) -> tuple[Ints, Ints, Ints]:
    """The steps at which the live set changes; and where each `first` and `last + 1` is in them."""
    every = np.concatenate([first, last + 1])
    if len(every) and 0 <= every.min() <= every.max() < 4 * len(every):  # dense: no need to sort
        is_change = np.bincount(every) > 0
        steps, position = np.flatnonzero(is_change), (np.cumsum(is_change) - 1)[every]
    else:
        steps, position = np.unique(every, return_inverse=True)
    return steps, position[: len(first)], position[len(first) :]


def covering_sum(lo: Ints, hi: Ints, values: Ints, count: int) -> Ints:
    """For each of `count` positions, the sum of the values whose range [lo, hi] holds it."""
    change = np.zeros(count + 1, dtype=np.int64)
    np.add.at(change, lo, values)
    np.subtract.at(change, hi + 1, values)
    return change[:-1].cumsum()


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
