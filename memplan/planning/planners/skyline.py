"""A fast heuristic for any size: a few skyline passes (see the kernel), keeping the best.

Buffers are ranked by length x size^a. Passes differ in a, in whether length counts sections or
steps, and in the direction of time, and stop at the lower bound. Ties go by shape, so the order
of rows does not matter.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.problem import Problem
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.sections import Ints


def passes(problem: Problem, report: Callable[[int], None]) -> Iterator[Ints]:
    """The offsets from each of the planner's passes."""
    for mirrored in False, True:
        priorities = (_priority(problem, steps, steps == mirrored) for steps in (False, True))
        yield from map(SkylinePasses(problem, report, mirrored).run, priorities)


def _priority(problem: Problem, in_steps: bool, is_damped: bool) -> NDArray[np.float64]:
    """A buffer's length, in steps or in sections, times its size or the eighth root of that."""
    size, sections = problem.size.astype(np.float64), problem.sections
    length = problem.last - problem.first + 1 if in_steps else sections.hi - sections.lo + 1
    # Unlike pow, sqrt rounds alike everywhere.
    return length * (np.sqrt(np.sqrt(np.sqrt(size))) if is_damped else size)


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
