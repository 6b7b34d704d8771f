"""Planning straight from arrays, for callers who have no use for specs."""

from numpy.typing import ArrayLike

from memplan.core.errors import UnsafeLayoutError
from memplan.planning.layout import Layout, run_planner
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
) -> Ints:
    """Verified byte offsets, one per buffer, such that buffers live together do not overlap.

    Buffer i takes `size[i]` bytes from step `first[i]` through `last[i]`, both included. Its
    offset is a multiple of `alignment[i]`, and equals `pin[i]` unless that is -1. One number
    stands for all buffers. `effort` multiplies the counted work of the search, and `time_limit`
    replaces it with seconds. `budget` is the peak to aim for first; the result may exceed it.

    Raises UnsafeLayoutError if pins overlap or are misaligned.
    """
    options = SearchOptions(effort=effort, time_limit=time_limit, budget=budget)
    layout = run_planner(get_planner(planner), Problem(first, last, size, alignment, pin), options)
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
        cause = f"buffer {i} is at offset {offset}, which is not a multiple of {alignment}"
    if (layout.problem.pin[culprits] == UNPINNED).any():
        return UnsafeLayoutError(cause, "Use a planner whose layouts are safe, such as 'best'.")
    return UnsafeLayoutError(cause, "Move the pin, or set it to -1 to let the planner choose.")
