"""Planning straight from arrays, for callers who have no use for specs."""

from numpy.typing import ArrayLike

from memplan.core.errors import UnsafeLayoutError
from memplan.planning.layout import Layout, run_planner
from memplan.planning.occupancy import Rows, pieces_around_gaps, trailing
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints


def plan(
    first: ArrayLike,
    last: ArrayLike,
    size: ArrayLike,
    *,
    alignment: ArrayLike = 1,
    pin: ArrayLike = UNPINNED,
    planner: PlannerLike = "best",
    effort: float = 1,
    time_limit: float | None = None,
    budget: int | None = None,
    gaps: Rows = (),
    trails: Rows = (),
    base: int = 0,
) -> Ints:
    """Verified byte offsets, one per buffer, such that buffers live together do not overlap.

    Buffer i takes `size[i]` bytes from step `first[i]` through `last[i]`, both included. Its
    offset is a multiple of `alignment[i]`, and equals `pin[i]` unless that is -1. One number
    stands for all buffers. `effort` multiplies the counted work of the search, and `time_limit`
    replaces it with seconds. `budget` is the peak to aim for first; the result may exceed it.

    A row (buffer, first, last) of `gaps` frees the buffer's bytes at those steps, both included;
    with a start and a stop as well, it still holds those bytes. A row (output, input, distance) of
    `trails` lets the two overlap if offset[input] - offset[output] is at least the distance. With
    a `base`, it is base + offset that is aligned.

    Raises UnsafeLayoutError if pins overlap or are misaligned.
    """
    options = SearchOptions(effort=effort, time_limit=time_limit, budget=budget)
    problem = Problem(first, last, size, alignment, pin, base=base)
    pieces = pieces_around_gaps(problem.first, problem.last, problem.size, gaps)
    distances = trailing(trails, len(problem))
    if pieces is not None or distances is not None:
        problem = Problem(
            first, last, size, alignment, pin, pieces=pieces, distances=distances, base=base
        )
    layout = run_planner(get_planner(planner), problem, options)
    if layout.stop == "interrupted":
        raise KeyboardInterrupt  # bare offsets cannot say that they were cut short
    if not layout.valid:
        raise _unsafe(layout)
    return layout.offsets.copy()


def _unsafe(layout: Layout) -> UnsafeLayoutError:
    if layout.verdict.overlaps:
        a, b, (first, last), (start, end) = layout.verdict.overlaps[0]
        culprits = [a, b]
        cause = f"buffers {a} and {b} share bytes [{start}, {end}) at steps {first} to {last}"
    else:
        culprits = [i := layout.verdict.misaligned[0]]
        offset, alignment = layout.offsets[i], layout.problem.alignment[i]
        base = layout.problem.base
        place = f"offset {offset}, address {base + offset}" if base else f"offset {offset}"
        cause = f"buffer {i} is at {place}, which is not a multiple of {alignment}"
    if (layout.problem.pin[culprits] == UNPINNED).any():
        return UnsafeLayoutError(cause, "Use a planner whose layouts are safe, such as 'best'.")
    return UnsafeLayoutError(cause, "Move the pin, or set it to -1 to let the planner choose.")
