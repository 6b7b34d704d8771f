"""Is a layout safe? O(n log n), however many overlaps it has, and no code shared with a planner.

Buffers enter in order of their first step. Those still live when one enters overlap it unless
they lie wholly below or wholly above it, and two running counts tell how many do.

With pieces, each is a box of its own. Pairs that keep a distance are swept a second time, each
alone, and what they meet there is taken off the counts.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.planning.kernels import cells, filled
from memplan.planning.kernels.sweep import count_overlaps

_Ints = NDArray[np.int64]

LISTED_OVERLAPS = 100
_TRACED_BOXES = 5000
_TRACED_PAIRS = 200_000
"""Past either of these, two buffers count once for every two of their pieces that meet."""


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


def verify(
    first: _Ints, last: _Ints, size: _Ints, alignment: _Ints, offset: _Ints, base: int = 0
) -> Verdict:
    solid = np.flatnonzero(size)
    order = solid[np.argsort(first[solid], kind="stable")]
    boxes = first[order], last[order], offset[order], (offset + size)[order]
    hits = _overlaps_on_entry(*boxes)
    named = (each for i in np.flatnonzero(hits) for each in _overlaps_of(int(i), order, *boxes))
    return Verdict(
        int(hits.sum()),
        tuple(islice(named, LISTED_OVERLAPS)),
        _misaligned(base + offset, alignment),
    )


def verify_pieces(
    pieces: Sequence[_Ints],
    distances: Sequence[_Ints] | None,
    alignment: _Ints,
    offset: _Ints,
    base: int,
) -> Verdict:
    """Like `verify`, given the columns of `Problem.rectangles` and `Problem.distances`.

    A pair of buffers is named once, where it first overlaps.
    """
    owner, first, last, start, stop = pieces
    solid = np.flatnonzero(stop > start)
    order = solid[np.argsort(first[solid], kind="stable")]
    owner = owner[order]
    boxes = first[order], last[order], offset[owner] + start[order], offset[owner] + stop[order]
    sharing = _pairs_at_a_distance(distances, offset)
    hits = _overlaps_on_entry(*boxes) - _shared_on_entry(sharing, owner, *boxes)

    named: list[Overlap] = []
    seen, traced = set(map(tuple, sharing.tolist())), 0
    for i in np.flatnonzero(hits)[:_TRACED_BOXES]:
        for overlap in _overlaps_of(i, owner, *boxes):
            if overlap[:2] not in seen:
                seen.add(overlap[:2])
                named.append(overlap)
        traced = i + 1
        if len(named) > _TRACED_PAIRS:
            break
    return Verdict(
        len(named) + int(hits[traced:].sum()),
        tuple(named[:LISTED_OVERLAPS]),
        _misaligned(base + offset, alignment),
    )


def _misaligned(address: _Ints, alignment: _Ints) -> tuple[int, ...]:
    return tuple(np.flatnonzero(address % alignment).tolist())


def _pairs_at_a_distance(distances: Sequence[_Ints] | None, offset: _Ints) -> _Ints:
    """Rows of two buffers a < b that may overlap where they lie, each pair once."""
    if distances is None:
        return np.empty((0, 2), dtype=np.int64)
    output, source, least, most, multiple = distances
    distance = offset[source] - offset[output]
    kept = (least <= distance) & (distance <= most) & (distance % multiple == 0)
    keys = np.minimum(output, source) * len(offset) + np.maximum(output, source)
    keys = np.sort(keys[kept])
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(offset)))


def _shared_on_entry(
    pairs: _Ints, owner: _Ints, first: _Ints, last: _Ints, bottom: _Ints, top: _Ints
) -> _Ints:
    """Per box, the earlier boxes that it meets and may. Each pair gets its own stretch of time."""
    by_owner = np.argsort(owner, kind="stable")
    begin, end = (np.searchsorted(owner[by_owner], pairs.ravel(), s) for s in ("left", "right"))
    count = end - begin
    box = by_owner[np.arange(count.sum()) + np.repeat(end - np.cumsum(count), count)]
    pair = np.repeat(np.arange(pairs.size) // 2, count)
    order = np.lexsort((box, pair))
    box, era = box[order], pair[order] * (len(first) + 1)
    enters, leaves = (era + np.searchsorted(first, step[box], "right") for step in (first, last))
    shared = np.zeros(len(first), dtype=np.int64)
    np.add.at(shared, box, _overlaps_on_entry(enters, leaves, bottom[box], top[box]))
    return shared


def _overlaps_on_entry(first: _Ints, last: _Ints, bottom: _Ints, top: _Ints) -> _Ints:
    ranks = _ranks(np.concatenate([bottom, top]))
    hits, count = filled(len(first)), int(ranks.max(initial=0)) + 2
    count_overlaps(
        cells(first),
        cells(last),
        ranks[: len(first)].data,
        ranks[len(first) :].data,
        cells(np.argsort(last)),
        filled(count),
        filled(count),
        hits,
    )
    return np.asarray(hits, dtype=np.int64)


def _ranks(values: _Ints) -> NDArray[np.longlong]:
    """How many distinct values lie below each. `np.unique` takes twice the memory to tell."""
    order = np.argsort(values)
    ranks = np.asarray(values, dtype=np.longlong)[order]
    ranks[order[1:]] = np.cumsum(ranks[1:] != ranks[:-1])
    ranks[order[:1]] = 0
    return ranks


def _overlaps_of(
    i: int, owner: _Ints, first: _Ints, last: _Ints, bottom: _Ints, top: _Ints
) -> Iterator[Overlap]:
    """Where box i meets earlier ones."""
    meets = (last[:i] >= first[i]) & (bottom[:i] < top[i]) & (top[:i] > bottom[i])
    for j in np.flatnonzero(meets):
        a, b = sorted((int(owner[i]), int(owner[j])))
        steps = int(first[i]), int(min(last[i], last[j]))
        yield Overlap(a, b, steps, (int(max(bottom[i], bottom[j])), int(min(top[i], top[j]))))
