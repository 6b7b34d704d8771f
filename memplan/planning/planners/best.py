"""The default: the smallest layout that memplan's planners can find.

It starts from the best heuristic plan. A part that is still above the bound gets the exact
search if it is small, local repairs and more skyline passes if it is large, and some of each in
between. If it is crowded, or stays open, it is also glued into blocks and squeezed.

A small problem is usually proved sooner than the other planners could run, so they come last, and
only if it is still open. If it is crowded, so do all the skyline passes but the first. `search` is
among those planners, since either way of spending the effort can be the luckier one.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import lcm

import numpy as np

from memplan.core.errors import InputError
from memplan.planning.bounds import lower_bound
from memplan.planning.layout import check_layout
from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners import basic, occupying, search, skyline
from memplan.planning.planners.stacking import Stacking
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import DEFAULT_WORK, Effort, EffortSpent, take_turns
from memplan.planning.search.levels import Levels
from memplan.planning.search.minimise import minimise
from memplan.planning.search.part import Part
from memplan.planning.search.relaxation import bound_share, raise_bound
from memplan.planning.search.repair import improve_locally, rerank
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.sections import Ints, count_pairs

_EVEN_SHARES = 800
"""A part of this many buffers gets as much exact search as repair."""
_SMALL = 2000
"""Up to this many buffers, the other planners run after the search and not before it."""
_CROWDED, _FEW = 10, 100
"""A problem is crowded if it has at least 100 buffers, and starts a tenth above its bound."""
_HEAD_START, _LEAST_HEAD_START = 60_000, 30_000_000
"""A part that is not crowded is glued and squeezed only after this much work for each buffer, and
this much in all."""
_CLOSE = 1000
"""Nor is it glued or squeezed while it is within a thousandth of its bound. What is missing then
is mostly a proof about padding."""


def place(problem: Problem, options: SearchOptions) -> Placement:
    if not problem.is_plain:
        return occupying.place(problem, options, BEST)
    effort = Effort(options)
    plans = _starting_plans(problem, effort)
    start = next(plans)
    search_first = len(problem) <= _SMALL and _is_crowded(problem, start, problem.live_bytes)
    starts = iter([start]) if search_first else chain([start], plans)
    found = minimise(problem, options, effort, starts, _work_on)
    if found.stop not in ("effort", "time-limit") or len(problem) > _SMALL:
        return found
    offsets, bound, stop = found
    try:
        offsets = min([offsets, *plans, *_other_planners(problem, effort)], key=problem.peak_of)
        if stop == "effort" and options.effort and problem.peak_of(offsets) > bound:
            other = search.place(problem, replace(options, progress=None))
            offsets = min(offsets, other.offsets, key=problem.peak_of)
            bound, stop = max(bound, other.bound), other.stop
    except KeyboardInterrupt:
        stop = "interrupted"
    return Placement(offsets, bound, "optimal" if problem.peak_of(offsets) == bound else stop)


def _starting_plans(problem: Problem, effort: Effort) -> Iterator[Ints]:
    passes = skyline.passes(problem, effort.count)
    if len(problem) > _SMALL and (fitted := _fit_between_pins(problem, effort)) is not None:
        settled = problem.peak_of(fitted) == lower_bound(problem)
        yield fitted if settled else min(next(passes), fitted, key=problem.peak_of)
    yield from passes
    lo, hi = problem.sections.lo, problem.sections.hi
    if (problem.alignment != problem.alignment[0]).any():
        # Stacked by falling alignment, whole elements need no padding.
        priority = (hi - lo + 1) - 1 / (problem.alignment + 1)
        yield SkylinePasses(problem, effort.count, False).run(priority)
    if len(problem) > _SMALL:
        yield from _other_planners(problem, effort)


def _fit_between_pins(problem: Problem, effort: Effort) -> Ints | None:
    """First fit by falling area, if there are pins and it proves cheap.

    Among thousands of pins that are live together, a skyline tries each buffer below each pin
    until it runs out of patience.
    """
    pins, until = problem.pin[problem.pin != UNPINNED], effort.work + DEFAULT_WORK // 4
    if not len(pins):
        return None

    def report(work: int) -> None:
        effort.count(work)
        if effort.work > until:
            raise EffortSpent

    # With their padding, buffers that lie on one another are passed over as one.
    size = problem.size + -problem.size % np.gcd.reduce(np.append(problem.alignment, pins))
    with suppress(EffortSpent, InputError):  # rounding can pass the limit on total bytes
        stacking = Stacking(Problem(*problem.columns[:2], size, *problem.columns[3:]), report)
        return stacking.fit(np.argsort(-stacking.length * size, kind="stable"))
    return None


def _other_planners(problem: Problem, effort: Effort) -> Iterator[Ints]:
    """Their safe layouts, where they beat the best so far, if running them all is cheap."""
    from memplan.planning.planners.frameworks import FRAMEWORKS

    lo, hi = problem.sections.lo, problem.sections.hi
    work = 100_000 + 1208 * len(problem) + 8 * count_pairs(lo, hi)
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


def _is_crowded(problem: Problem, offsets: Ints, goal: int) -> bool:
    return len(problem) >= _FEW and problem.peak_of(offsets) - goal >= goal // _CROWDED


def _work_on(part: Part) -> Iterator[None]:
    """Most parts that start near their bound are soon settled as they are, so that comes first."""
    turns = _search_and_repair(part)
    if not _is_crowded(part.problem, part.offsets, part.goal):
        until = part.effort.work + max(_HEAD_START * len(part.problem), _LEAST_HEAD_START)
        while part.effort.work < until or part.peak - part.goal < part.goal // _CLOSE:
            yield next(turns)
    yield from Levels(_search_and_repair).work_on(part, turns)


def _search_and_repair(part: Part) -> Iterator[None]:
    ratio = len(part.problem) / _EVEN_SHARES
    exact = 1 / (1 + ratio * ratio * ratio)
    local = max(1 - exact, 1 / 32)
    strategies = search_exactly(part), improve_locally(part), rerank(part), raise_bound(part)
    return take_turns(part.effort, strategies, lambda: (exact, local, local / 3, bound_share(part)))


BEST = Planner(
    "best", place, "The smallest layout that memplan can find (the default)", uses_pieces=True
)
