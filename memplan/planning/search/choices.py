"""What makes a layout safe, as choices about pairs of buffers.

The *distance* of a pair a < b is address[b] - address[a]. Two pieces that are live together rule
out an interval of distances, and a trail allows some of them again. Each interval that remains is a
*choice*: the distance must lie below it or above it.

A trail with a multiple is a *comb*, which leaves an interval between every two of its teeth.
There can be any number of those, so each becomes a choice only when a layout falls into it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.planning.occupancy import overlapping_distances
from memplan.planning.problem import UNPINNED, Distances, Pieces, Problem
from memplan.planning.sections import Ints


class Choices(NamedTuple):
    """address[b] - address[a] is at most `below` or at least `above`."""

    a: Ints
    b: Ints
    below: Ints
    above: Ints


class Comb(NamedTuple):
    """A pair with a comb among its distances, given as (least, most, multiple)."""

    a: int
    b: int
    clashes: list[tuple[int, int]]
    distances: list[tuple[int, int, int]]

    def broken_by(self, distance: int) -> tuple[int, int, int, int] | None:
        """The choice that rules out this distance, if it is unsafe."""
        for below, above in self.clashes:
            if below < distance < above:
                for least, most, multiple in self.distances:
                    if least <= distance:
                        below = max(below, min(most, distance - distance % multiple))
                    if distance <= most:
                        above = min(above, max(least, distance + -distance % multiple))
                return (self.a, self.b, below, above) if below < distance else None
        return None


def count_meetings(problem: Problem) -> int:
    """How many pairs of pieces are live together."""
    return int(_in_order(problem)[1].sum())


def find_choices(problem: Problem) -> tuple[Choices, list[Comb]]:
    """A layout is safe if it keeps these choices and breaks none of these combs."""
    clashes, allowed = _clashes(problem), _allowed_distances(problem)
    grain = problem.grain
    unit = np.gcd(grain[clashes.a], grain[clashes.b])
    clashes = clashes._replace(
        below=clashes.below - clashes.below % unit, above=clashes.above + -clashes.above % unit
    )
    unit = np.gcd(grain[allowed.output], grain[allowed.input])
    toothed = (allowed.multiple > unit) & (allowed.least < allowed.most)
    return _remaining(clashes, allowed, grain), _combs(clashes, allowed, toothed, len(problem))


def _in_order(problem: Problem) -> tuple[Pieces, Ints]:
    """The pieces that hold bytes by first step, and how many of the next ones each meets."""
    pieces = problem.rectangles
    solid = np.flatnonzero(pieces.stop > pieces.start)
    pieces = pieces.select(solid[np.argsort(pieces.first[solid], kind="stable")])
    return pieces, np.searchsorted(pieces.first, pieces.last, "right") - np.arange(len(solid)) - 1


def _clashes(problem: Problem) -> Choices:
    """A choice for every two pieces that are live together, unless both are pinned."""
    (buffer, _, _, start, stop), meets = _in_order(problem)
    i = np.repeat(np.arange(len(meets)), meets)
    j = np.arange(len(i)) + (np.arange(len(meets)) + 1 + meets - np.cumsum(meets))[i]
    free = problem.pin[buffer] == UNPINNED
    movable = (buffer[i] != buffer[j]) & (free[i] | free[j])
    i, j = i[movable], j[movable]
    i, j = np.where(buffer[i] < buffer[j], (i, j), (j, i))
    return Choices(buffer[i], buffer[j], start[i] - stop[j], stop[i] - start[j])


def _allowed_distances(problem: Problem) -> Distances:
    """The distances, turned round where need be so that the lower number comes first."""
    output, source, least, most, multiple = overlapping_distances(problem)
    turned = np.where(
        output < source, (output, source, least, most), (source, output, -most, -least)
    )
    return Distances(turned[0], turned[1], turned[2], turned[3], multiple)


def _remaining(clashes: Choices, allowed: Distances, grain: Ints) -> Choices:
    """The union of each pair's clashes, less all that lies between the ends of a distance."""
    a, b = np.append(clashes.a, allowed.output), np.append(clashes.b, allowed.input)
    unit, count = np.gcd(grain[a], grain[b]), len(clashes.a)
    opens = np.append(clashes.below + unit[:count], allowed.least)
    closes = np.append(clashes.above, allowed.most + unit[count:])
    weight = np.where(np.arange(len(a)) < count, 1, -count)
    pair, distance = np.tile(a * len(grain) + b, 2), np.append(opens, closes)
    order = np.lexsort((distance, pair))
    pair, distance, depth = (
        pair[order],
        distance[order],
        np.cumsum(np.append(weight, -weight)[order]),
    )
    settled = np.ones(len(pair), dtype=bool)
    settled[:-1] = (pair[1:] != pair[:-1]) | (distance[1:] != distance[:-1])
    turns = np.flatnonzero(settled)[np.diff(depth[settled] > 0, prepend=False)]
    a, b = np.divmod(pair[turns[::2]], len(grain))
    return Choices(a, b, distance[turns[::2]] - np.gcd(grain[a], grain[b]), distance[turns[1::2]])


def _combs(
    clashes: Choices, allowed: Distances, toothed: NDArray[np.bool_], buffers: int
) -> list[Comb]:
    if not toothed.any():
        return []
    pairs = zip(allowed.output[toothed].tolist(), allowed.input[toothed].tolist(), strict=True)
    combs = {pair: Comb(*pair, [], []) for pair in pairs}
    for a, b, least, most, multiple in np.column_stack(allowed).tolist():
        if (a, b) in combs:
            combs[a, b].distances.append((least, most, multiple))
    keys, wanted = clashes.a * buffers + clashes.b, np.sort([a * buffers + b for a, b in combs])
    among = wanted[np.searchsorted(wanted, keys) % len(wanted)] == keys
    for a, b, below, above in np.column_stack(clashes)[among].tolist():
        combs[a, b].clashes.append((below, above))
    return list(combs.values())
