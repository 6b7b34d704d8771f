"""What the look-alikes share: an order of buffers, and a rule that fits each in turn.

Alignment rounds an offset up, and rules out a place where the buffer then no longer fits. It
changes no other choice, so a layout that needs no rounding is the framework's own.
"""

import numpy as np
from numpy.typing import NDArray

from memplan.planning.kernels import cells, filled
from memplan.planning.kernels.fit import Occupancy, fit_buckets, fit_gaps, fit_objects
from memplan.planning.planner import Placement, SearchOptions
from memplan.planning.planners.basic import BASIC
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints

ROUNDS_UP = "Offsets are rounded up where a tensor needs more alignment than upstream gives."
OPEN_TIES = "Upstream leaves the order of ties open; here they keep the input's order."
PINS_FIRST = "Upstream has no pins; here pinned tensors are placed first."
NO_SCRATCH = "Kernels' scratch buffers are not in a model file, so they are left out."


def ordered(problem: Problem, *keys: Ints | NDArray[np.bool_]) -> Ints:
    """The buffers that take bytes, by ascending keys and then in the order given."""
    order = np.lexsort(keys[::-1])
    return order[problem.size[order] > 0]


def later_first(problem: Problem) -> Ints:
    """A key for `ordered` that reverses the order given."""
    return -np.arange(len(problem), dtype=np.int64)


def common_alignment(problem: Problem) -> int:
    """The largest alignment that every buffer has."""
    return int(np.gcd.reduce(problem.alignment[problem.size > 0])) or 1


def first_fit(problem: Problem, order: Ints) -> Placement:
    """Each buffer takes the lowest gap that holds it."""
    return _in_gaps(problem, order, False, 1, 1)


def best_fit(problem: Problem, order: Ints, offered_from: int = 1, kept_from: int = 1) -> Placement:
    """Each buffer takes the smallest gap that holds it, the lowest on ties, or else the top.

    A gap is measured from a multiple of `offered_from`, and the smallest so far from a multiple
    of `kept_from`.
    """
    return _in_gaps(problem, order, True, offered_from, kept_from)


def bucket_fit(problem: Problem, order: Ints, floor: int = 0) -> Placement:
    """Buffers share buckets, which lie end to end from `floor` and never grow."""
    placed = filled(len(order))
    space = _space(problem, order, common_alignment(problem))
    fit_buckets(space, cells(problem.size[order]), cells(problem.alignment[order]), placed, floor)
    return _placement(problem, order, np.asarray(placed))


def object_fit(problem: Problem, order: Ints) -> Placement:
    """Buffers take turns in objects, which lie end to end and grow to their largest buffer."""
    owner, room = filled(len(order)), filled(len(order))
    count = fit_objects(_space(problem, order, 1), cells(problem.size[order]), owner, room)
    owners, alignment = np.asarray(owner), np.ones(count, dtype=np.int64)
    np.lcm.at(alignment, owners, problem.alignment[order])
    objects = Problem(0, 0, np.asarray(room)[:count], alignment)
    return _placement(problem, order, BASIC.place(objects, SearchOptions()).offsets[owners])


def _in_gaps(
    problem: Problem, order: Ints, smallest: bool, offered_from: int, kept_from: int
) -> Placement:
    order = order[np.argsort(problem.pin[order] == UNPINNED, kind="stable")]
    size, alignment, placed = (
        cells(column[order]) for column in (problem.size, problem.alignment, problem.pin)
    )
    space = _space(problem, order, common_alignment(problem))
    fit_gaps(space, size, alignment, placed, smallest, offered_from, kept_from)
    return _placement(problem, order, np.asarray(placed))


def _space(problem: Problem, order: Ints, grain: int) -> Occupancy:
    step, _, lo, hi = problem.sections
    return Occupancy(len(step), cells(lo[order]), cells(hi[order]), grain)


def _placement(problem: Problem, order: Ints, placed: Ints) -> Placement:
    offsets = np.maximum(problem.pin, 0)
    offsets[order] = placed
    return Placement(offsets)
