"""Axes: from exact steps and addresses to positions in a picture.

An axis is linear, except that a few stretches that would squeeze all else out of sight are
folded: the hole below a tensor pinned at 2^60, or a billion steps at which nothing changes.
Numbers are subtracted as integers before they become floats, so neighbours stay apart.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from memplan.planning.sections import Ints, distinct
from memplan.spec.tensors import Window

Floats = NDArray[np.float64]

_MOST_FOLDS = 16
_FOLD_RATIO = 200
"""A stretch is folded if it is this many times as long as all that stays unfolded."""


class Axis:
    """The values from `start` to `stop`, laid out on positions from 0 to `length`.

    `values` and `positions` are its knots. The stretches between them are kept and folded in turn.
    """

    def __init__(self, start: int, stop: int, gap_starts: Ints, gap_stops: Ints) -> None:
        self.start, self.stop = start, stop
        self.folds = _choose_folds(stop - start, gap_starts, gap_stops)
        self.values = [start, *(edge for fold in self.folds for edge in fold), stop]
        kept = stop - start - sum(b - a for a, b in self.folds)
        self.positions = [0]
        for i, (a, b) in enumerate(pairwise(self.values)):
            self.positions.append(self.positions[-1] + (-(-kept // 12) if i % 2 else b - a))
        self.length = self.positions[-1]

    def shares(self, values: Ints) -> Floats:
        """How far along the axis each value lies, from 0 to 1."""
        knots, positions = np.array(self.values), np.array(self.positions)
        i = np.clip(np.searchsorted(knots, values, side="right") - 1, 0, len(knots) - 2)
        slopes = np.diff(positions) / np.maximum(np.diff(knots), 1)
        return np.asarray((positions[i] + (values - knots[i]) * slopes[i]) / self.length)

    def share(self, value: int) -> float:
        return float(self.shares(np.array([value]))[0])

    def value_at(self, part: int, whole: int) -> int:
        """The value that lies `part / whole` of the way along, rounded down."""
        if part >= whole:
            return self.stop
        i = bisect_right(self.positions, part * self.length // whole) - 1
        beyond = part * self.length - self.positions[i] * whole
        width = (self.positions[i + 1] - self.positions[i]) * whole
        return self.values[i] + beyond * (self.values[i + 1] - self.values[i]) // width

    def ticks(self, most: int, binary: bool = False) -> Iterator[int]:
        """About `most` round values or fewer, none inside a fold."""
        stride = round_values(self.length, most, binary).step
        for a, b in zip(self.values[::2], self.values[1::2], strict=True):
            yield from range(-(-a // stride) * stride, b + 1, stride)


def round_values(highest: int, most: int, binary: bool = False) -> range:
    """About `most` of them or fewer, from 0 through `highest`."""
    least = max(-(-highest // most), 1)
    if binary:
        return range(0, highest + 1, 1 << (least - 1).bit_length())
    power = 10 ** (len(str(least)) - 1)
    return range(0, highest + 1, next(m * power for m in (1, 2, 5, 10) if m * power >= least))


def time_axis(window: Window, events: Ints) -> Axis:
    """Step s fills [s, s + 1). `events` are the steps at which what is live changes."""
    start, stop = window[0], window[1] + 1
    edges = distinct(np.concatenate([[start, stop], np.clip(events, start, stop)]))
    return Axis(start, stop, edges[:-1] + 1, edges[1:])


def address_axis(top: int, bottoms: Ints, tops: Ints) -> Axis:
    """Only addresses that no buffer ever has may be folded."""
    order = np.argsort(bottoms, kind="stable")
    reached = np.concatenate([[0], np.maximum.accumulate(tops[order])])
    return Axis(0, max(top, 1), reached[:-1], bottoms[order])


def _choose_folds(length: int, starts: Ints, stops: Ints) -> list[tuple[int, int]]:
    longest = np.argsort(starts - stops, kind="stable")[:_MOST_FOLDS]
    gaps = list(zip(starts[longest].tolist(), stops[longest].tolist(), strict=True))
    count, kept = 0, length
    for i, (start, stop) in enumerate(gaps):
        kept -= max(stop - start, 0)
        if kept and stop - start >= _FOLD_RATIO * kept:
            count = i + 1
    return sorted(gaps[:count])
