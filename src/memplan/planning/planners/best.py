"""The default: the smallest layout that memplan's planners can find.

It starts from the best of the heuristics. A piece that is still above the bound gets the exact
search if it is small, local repairs and more skyline passes if it is large, and some of each in
between.
"""

from collections.abc import Iterator

import numpy as np

from memplan.planning.layout import check_layout
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import basic, skyline
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import DEFAULT_WORK, Effort
from memplan.planning.search.minimise import minimise
from memplan.planning.search.piece import Piece
from memplan.planning.search.relaxation import bound_share, raise_bound
from memplan.planning.search.repair import improve_locally
from memplan.planning.search.reranking import rerank
from memplan.planning.search.turns import take_turns
from memplan.planning.sections import Ints

_EVEN_SHARES = 800
"""A piece of this many buffers gets as much exact search as repair."""


def place(problem: Problem, options: SearchOptions) -> Placement:
    effort = Effort(options)
    return minimise(problem, options, effort, _starting_plans(problem, effort), _work_on)


def _starting_plans(problem: Problem, effort: Effort) -> Iterator[Ints]:
    yield from skyline.passes(problem, effort.count)
    lo, hi = problem.sections.lo, problem.sections.hi
    if (problem.alignment != problem.alignment[0]).any():
        # Stacked by falling alignment, whole elements need no padding.
        priority = (hi - lo + 1) - 1 / (problem.alignment + 1)
        yield skyline.SkylinePasses(problem, effort.count, False).run(priority)
    yield from _other_planners(problem, effort)


def _other_planners(problem: Problem, effort: Effort) -> Iterator[Ints]:
    """Their safe layouts, where they beat the best so far, if running them all is cheap."""
    from memplan.planning.planners.frameworks import FRAMEWORKS

    lo, hi = problem.sections.lo, problem.sections.hi
    conflicts = int((np.searchsorted(np.sort(lo), hi, side="right") - np.arange(len(lo))).sum())
    work = 100_000 + 1200 * len(problem) + 8 * conflicts
    planners, pinned = (basic.BASIC, *FRAMEWORKS), (problem.pin != UNPINNED).any()
    if len(planners) * work > DEFAULT_WORK // 8:
        return
    for planner in planners:
        if planner.honours_pins or not pinned:
            effort.count(work)
            offsets = planner.place(problem, SearchOptions()).offsets
            if problem.peak_of(offsets) < effort.peak and check_layout(problem, offsets).valid:
                yield offsets


def _work_on(piece: Piece) -> Iterator[None]:
    ratio = len(piece.problem) / _EVEN_SHARES
    exact = 1 / (1 + ratio * ratio * ratio)
    local = max(1 - exact, 1 / 32)
    strategies = search_exactly(piece), improve_locally(piece), rerank(piece), raise_bound(piece)
    return take_turns(
        piece.effort, strategies, lambda: (exact, local, local / 3, bound_share(piece))
    )


BEST = Planner("best", place, "The smallest layout that memplan can find (the default)")
