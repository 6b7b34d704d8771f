"""Bounds from bytes that are never all live at once, and still cannot share an address.

A gap helps only the buffers that fit inside it: any other meets its owner before or after. So
buffers are cut into *slabs*, runs of bytes that are held at the same steps. In a *clique* every
two slabs are live together at some step or belong to one buffer, so they must all be stacked.
The lifetimes of a clique's buffers have a section in common, and each section is searched alone.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from memplan.planning.bounds import lower_bound
from memplan.planning.problem import Problem
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part
from memplan.planning.sections import Ints, covering_sum, distinct, find_sections

_MOST_PIECES = 800
"""A section with more pieces is skipped, since the work grows with the cube of their number."""
_MOVES = 40
"""The search for a heavy clique makes this many moves, and one more for each slab."""
_RESTING = 5
"""A slab that has left the clique stays out for this many moves."""


def bound_by_cliques(part: Part) -> Iterator[None]:
    """Try each section that could raise the bound, the fullest first."""
    problem = part.problem
    if problem.pieces is None:
        return
    step, load, lo, hi = problem.sections
    buffer, first, last, start, stop = problem.rectangles
    part.effort.spend(100_000 + 200 * len(buffer))
    span = np.searchsorted(step, first), np.searchsorted(step, last, side="right") - 1
    held = covering_sum(*span, stop - start, len(step))
    pieces = covering_sum(lo[buffer], hi[buffer], np.ones_like(buffer), len(step))
    padded = covering_sum(lo, hi, problem.size + problem.alignment - 1, len(step))
    order = np.argsort(-(held + (load - held) // 2), kind="stable")
    for section in order[pieces[order] <= _MOST_PIECES].tolist():
        if padded[section] > part.bound:
            part.effort.spend(900_000 + 20 * len(buffer) + int(pieces[section]) ** 3 // 4)
            few = problem.select((lo <= section) & (section <= hi))
            part.learn(Answer(bound=_clique_bound(few)))
            yield


def _clique_bound(problem: Problem) -> int:
    owner, start, size, held = _slabs(problem)
    bits = np.packbits(held, axis=1)
    may_share = ~(bits[:, None] & bits).any(axis=2)
    if problem.distances is not None:
        trails = np.zeros((len(problem), len(problem)), dtype=bool)
        trails[problem.distances.output, problem.distances.input] = True
        may_share |= (trails | trails.T)[np.ix_(owner, owner)]
    may_share &= owner[:, None] != owner
    clique = _heavy_clique(size, may_share)
    owner, start, size = owner[clique], start[clique], size[clique]
    # Neighbours are joined again, since a run that starts aligned forces more padding.
    runs = np.flatnonzero((np.diff(owner, prepend=-1) > 0) | (start != np.roll(start + size, 1)))
    alignment = np.gcd(problem.grain[owner], start)[runs]
    return lower_bound(Problem(0, 0, np.add.reduceat(size, runs), alignment, base=problem.base))


def _slabs(problem: Problem) -> tuple[Ints, Ints, Ints, NDArray[np.bool_]]:
    """Each slab's buffer, its start there, its size, and a row of the sections that hold it."""
    buffer, first, last, start, stop = problem.rectangles
    step, _, lo, hi = find_sections(first, last, stop - start)
    origin = np.cumsum(problem.size) - problem.size
    start, stop = origin[buffer] + start, origin[buffer] + stop
    cuts = distinct(np.concatenate([start, stop, origin, origin + problem.size]))
    change = np.zeros((len(cuts), len(step) + 1), dtype=np.int64)
    for edge, sign in ((start, 1), (stop, -1)):
        np.add.at(change, (np.searchsorted(cuts, edge), lo), sign)
        np.add.at(change, (np.searchsorted(cuts, edge), hi + 1), -sign)
    held = change.cumsum(axis=0).cumsum(axis=1)[:-1] > 0
    owner = np.searchsorted(origin, cuts[:-1], side="right") - 1
    return owner, cuts[:-1] - origin[owner], np.diff(cuts), held


def _heavy_clique(size: Ints, may_share: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Each move brings in the slab that gains most, and puts out those that may share with it."""
    inside: NDArray[np.bool_] = np.count_nonzero(may_share, axis=1) == 0
    best, loss = inside.copy(), np.zeros_like(size)
    rests_until = np.zeros_like(size)
    for move in range(_MOVES + len(size)):
        outside = np.flatnonzero(~inside & (rests_until <= move))
        if not len(outside):
            break
        slab = outside[(size - loss)[outside].argmax()]
        leaving = np.flatnonzero(inside & may_share[slab])
        loss += size[slab] * may_share[slab] - size[leaving] @ may_share[leaving]
        inside[slab], inside[leaving], rests_until[leaving] = True, False, move + _RESTING
        if size @ inside > size @ best:
            best = inside.copy()
    return best
