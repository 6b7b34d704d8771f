"""Is a layout safe? O(n log n), however many overlaps it has, and no code shared with a planner.

Buffers enter in order of their first step. Those still live when one enters overlap it unless
they lie wholly below or wholly above it, and two running counts tell how many do.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.planning.kernels import cells, filled
from memplan.planning.kernels.sweep import count_overlaps

_Ints = NDArray[np.int64]

LISTED_OVERLAPS = 100


class Overlap(NamedTuple):
    """Buffers a < b share `bytes` [start, end) during `steps` [first, last]."""

    a: int
    b: int
    steps: tuple[int, int]
    bytes: tuple[int, int]


class Verdict(NamedTuple):
    overlap_count: int
    overlaps: tuple[Overlap, ...]
    """The earliest `LISTED_OVERLAPS` of them."""
    misaligned: tuple[int, ...]

    @property
    def safe(self) -> bool:
        return not self.overlap_count and not self.misaligned


def verify(first: _Ints, last: _Ints, size: _Ints, alignment: _Ints, offset: _Ints) -> Verdict:
    solid = np.flatnonzero(size)
    order = solid[np.argsort(first[solid], kind="stable")]
    boxes = first[order], last[order], offset[order], (offset + size)[order]
    hits = _overlaps_on_entry(*boxes)
    return Verdict(
        int(hits.sum()),
        tuple(islice(_name_overlaps(order, hits, *boxes), LISTED_OVERLAPS)),
        tuple(np.flatnonzero(offset % alignment).tolist()),
    )


def _overlaps_on_entry(first: _Ints, last: _Ints, bottom: _Ints, top: _Ints) -> _Ints:
    addresses, ranks = np.unique(np.concatenate([bottom, top]), return_inverse=True)
    hits = filled(len(first))
    count_overlaps(
        cells(first),
        cells(last),
        cells(ranks[: len(first)]),
        cells(ranks[len(first) :]),
        cells(np.argsort(last)),
        filled(len(addresses) + 1),
        filled(len(addresses) + 1),
        hits,
    )
    return np.asarray(hits, dtype=np.int64)


def _name_overlaps(
    order: _Ints, hits: _Ints, first: _Ints, last: _Ints, bottom: _Ints, top: _Ints
) -> Iterator[Overlap]:
    for i in np.flatnonzero(hits):
        meets = (last[:i] >= first[i]) & (bottom[:i] < top[i]) & (top[:i] > bottom[i])
        for j in np.flatnonzero(meets):
            a, b = sorted((int(order[i]), int(order[j])))
            steps = int(first[i]), int(min(last[i], last[j]))
            yield Overlap(a, b, steps, (int(max(bottom[i], bottom[j])), int(min(top[i], top[j]))))
