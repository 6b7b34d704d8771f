"""How `best` and `search` plan a problem that has pieces or distances.

Greedy passes come first, then a short search, which settles most networks. If the plan could
still be worse than one of whole buffers, that is planned too, with an effort of its own. The
search then goes on from the better of the two.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from memplan.planning.bounds import lower_bound
from memplan.planning.layout import pins_overlap, place_checked
from memplan.planning.planner import Placement, Planner, SearchOptions, Stop
from memplan.planning.planners.stacking import Stacking
from memplan.planning.problem import Problem
from memplan.planning.search.effort import Effort, EffortSpent
from memplan.planning.search.exact import Answer
from memplan.planning.search.minimise import SEED
from memplan.planning.search.pairwise import search_pairs
from memplan.planning.search.part import Part
from memplan.planning.sections import Ints

LEAST_EFFORT = 0.005
"""The greedy passes use no distance, so some search is done however small the effort."""
_SHORT_SEARCH = 100_000_000


def place(problem: Problem, options: SearchOptions, planner: Planner) -> Placement:
    """Never worse than the layout that `planner` finds for whole buffers."""
    effort = Effort(replace(options, effort=max(options.effort, LEAST_EFFORT)))
    stacking = Stacking(problem, effort.count)
    plans = _greedy_plans(problem, stacking)
    part = Part(problem, next(plans), effort, SEED)
    stop: Stop = "finished"
    try:
        cost = effort.work
        while part.peak > part.bound and effort.affords(cost):
            if (offsets := next(plans, None)) is None:
                break
            part.learn(Answer(offsets))
        if not pins_overlap(problem):
            turns = search_pairs(part)
            _search(part, turns, options.budget, effort.work + _SHORT_SEARCH)
            if part.peak > part.bound:
                _try_whole_buffers(part, stacking, options, planner)
            _search(part, turns, options.budget, None)
            stop = effort.reason if effort.spent else stop
    except KeyboardInterrupt:
        stop = "interrupted"
    return Placement(part.offsets, part.bound, "optimal" if part.peak == part.bound else stop)


def _greedy_plans(problem: Problem, stacking: Stacking) -> Iterator[Ints]:
    yield stacking.stack(stacking.length * np.sqrt(np.sqrt(problem.size)))
    yield stacking.fit(np.argsort(-problem.size, kind="stable"))


def _search(part: Part, turns: Iterator[None], budget: int | None, until: int | None) -> None:
    """Go on until the peak meets the bound. Aim no lower than an undecided budget."""
    effort = part.effort
    try:
        while part.peak > part.bound and (until is None or effort.work < until):
            effort.peak, effort.bound = part.peak, part.bound
            part.enough = budget if budget is not None and budget < part.peak else 0
            effort.spend(3_000)
            if next(turns, True):
                return
    except EffortSpent:
        return


def _try_whole_buffers(
    part: Part, stacking: Stacking, options: SearchOptions, planner: Planner
) -> None:
    whole = part.problem.whole()
    if part.peak <= lower_bound(whole) or pins_overlap(whole):
        return
    seconds = None if options.time_limit is None else part.effort.seconds_left / 2
    options = replace(options, time_limit=seconds, progress=_progress(part, options))
    offsets, _, stop = place_checked(planner, whole, options)
    part.learn(Answer(offsets))
    if stop == "interrupted":
        raise KeyboardInterrupt
    part.learn(Answer(stacking.fit(np.argsort(offsets, kind="stable"))))


def _progress(part: Part, options: SearchOptions) -> Callable[[int, int], None] | None:
    """A bound for whole buffers is none for the problem."""
    report = options.progress
    return report and (lambda peak, _: report(min(peak, part.peak), part.bound))
