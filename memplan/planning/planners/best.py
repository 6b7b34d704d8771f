"""The default: the smallest layout that memplan's planners can find.

It starts from the best heuristic plan. A part that is still above the bound gets the exact
search if it is small, local repairs and more skyline passes if it is large, and some of each in
between. A small problem is usually proved sooner than the other planners could run, so they come
last, if it is still open; `search` among them, as two ways to spend effort will trade wins.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import lcm

import numpy as np

from memplan.core.errors import InputError
from memplan.planning.layout import check_layout
from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners import basic, occupying, search, skyline
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import DEFAULT_WORK, Effort, take_turns
from memplan.planning.search.minimise import minimise
from memplan.planning.search.part import Part
from memplan.planning.search.relaxation import bound_share, raise_bound
from memplan.planning.search.repair import improve_locally, rerank
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.sections import Ints

_EVEN_SHARES = 800
"""A part of this many buffers gets as much exact search as repair."""
_SMALL = 2000


def place(problem: Problem, options: SearchOptions) -> Placement:
    if not problem.is_plain:
        return occupying.place(problem, options, BEST)
    effort = Effort(options)
    found = minimise(problem, options, effort, _starting_plans(problem, effort), _work_on)
    if found.stop not in ("effort", "time-limit") or len(problem) > _SMALL:
        return found
    offsets, bound, stop = found
    try:
        offsets = min([offsets, *_other_planners(problem, effort)], key=problem.peak_of)
        if stop == "effort" and options.effort and problem.peak_of(offsets) > bound:
            other = search.place(problem, replace(options, progress=None))
            offsets = min(offsets, other.offsets, key=problem.peak_of)
            bound, stop = max(bound, other.bound), other.stop
    except KeyboardInterrupt:
        stop = "interrupted"
    return Placement(offsets, bound, "optimal" if problem.peak_of(offsets) == bound else stop)


def _starting_plans(problem: Problem, effort: Effort) -> Iterator[Ints]:
    yield from skyline.passes(problem, effort.count)
    lo, hi = problem.sections.lo, problem.sections.hi
    if (problem.alignment != problem.alignment[0]).any():
        # Stacked by falling alignment, whole elements need no padding.
        priority = (hi - lo + 1) - 1 / (problem.alignment + 1)
        yield SkylinePasses(problem, effort.count, False).run(priority)
    if len(problem) > _SMALL:
        yield from _other_planners(problem, effort)


def _other_planners(problem: Problem, effort: Effort) -> Iterator[Ints]:
    """Their safe layouts, where they beat the best so far, if running them all is cheap."""
    from memplan.planning.planners.frameworks import FRAMEWORKS

    lo, hi = problem.sections.lo, problem.sections.hi
    conflicts = int((np.searchsorted(np.sort(lo), hi, side="right") - np.arange(len(lo))).sum())
    work = 100_000 + 1200 * len(problem) + 8 * conflicts
    planners, pinned = (basic.BASIC, *FRAMEWORKS), bool((problem.pin != UNPINNED).any())
    if len(planners) * work > DEFAULT_WORK // 8:
        return
    for planner in planners:
        if planner.honours_pins or not pinned:
            for variant in _as_seen_by(planner.policy, problem, pinned):
                effort.count(work)
                offsets = planner.place(variant, SearchOptions()).offsets
                if problem.peak_of(offsets) < effort.peak and check_layout(problem, offsets).valid:
                    yield offsets


def _as_seen_by(policy: Policy, problem: Problem, pinned: bool) -> Iterator[Problem]:
    """The problem, and its framework's rounded one, whose other order may win by luck."""
    yield problem
    if not pinned and max(policy.pad_to, policy.alignment) > 1:
        size = -(-problem.size // policy.pad_to) * policy.pad_to
        with suppress(InputError):  # rounding can pass the limit on total bytes
            alignment = [lcm(each, policy.alignment) for each in problem.alignment.tolist()]
            yield Problem(problem.first, problem.last, size, alignment)


def _work_on(part: Part) -> Iterator[None]:
    ratio = len(part.problem) / _EVEN_SHARES
    exact = 1 / (1 + ratio * ratio * ratio)
    local = max(1 - exact, 1 / 32)
    strategies = search_exactly(part), improve_locally(part), rerank(part), raise_bound(part)
    return take_turns(part.effort, strategies, lambda: (exact, local, local / 3, bound_share(part)))


BEST = Planner(
    "best", place, "The smallest layout that memplan can find (the default)", uses_pieces=True
)
