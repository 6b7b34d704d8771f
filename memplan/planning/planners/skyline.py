"""A fast heuristic for any size: a few skyline passes (see the kernel), keeping the best.

Buffers are ranked by length x size^a. Passes differ in a, in whether length counts sections or
steps, and in the direction of time, and stop at the lower bound. Ties go by shape, so the order
of rows does not matter.
"""

from collections.abc import Callable, Iterator

import numpy as np

from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.problem import Problem
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.sections import Ints


def passes(problem: Problem, report: Callable[[int], None]) -> Iterator[Ints]:
    """The offsets from each of the planner's passes."""
    sections = problem.sections.hi - problem.sections.lo + 1
    steps = problem.last - problem.first + 1
    size = problem.size.astype(np.float64)
    eighth_root = np.sqrt(np.sqrt(np.sqrt(size)))  # unlike pow, sqrt rounds alike everywhere
    for mirrored, priorities in (
        (False, (sections * eighth_root, steps * size)),
        (True, (sections * size, steps * eighth_root)),
    ):
        yield from map(SkylinePasses(problem, report, mirrored).run, priorities)


def place(problem: Problem, options: SearchOptions) -> Placement:
    bound, plans = lower_bound(problem), passes(problem, lambda work: None)
    best = next(plans)
    try:
        while problem.peak_of(best) > bound and (offsets := next(plans, None)) is not None:
            best = min(best, offsets, key=problem.peak_of)
    except KeyboardInterrupt:
        return Placement(best, stop="interrupted")
    return Placement(best)


SKYLINE = Planner("skyline", place, "Fast heuristic that fills the lowest gap first; any size")
