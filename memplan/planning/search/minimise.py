"""The main loop of a search: starting plans, then turns of work on whichever part sets the peak."""

from collections.abc import Iterator
from heapq import heapify, heapreplace

import numpy as np

from memplan.planning.bounds import lower_bound
from memplan.planning.layout import pins_overlap
from memplan.planning.planner import Placement, SearchOptions, Stop
from memplan.planning.problem import Problem
from memplan.planning.search.effort import Effort, EffortSpent
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part, Strategy
from memplan.planning.search.reduction import Reduction
from memplan.planning.sections import Ints

SEED = 0
"""Every search draws the same random numbers, so that its result can be repeated."""


def minimise(
    problem: Problem, options: SearchOptions, effort: Effort, plans: Iterator[Ints], how: Strategy
) -> Placement:
    """The best of `plans`, made smaller by `how`. Once there is a plan, Ctrl-C returns the best."""
    bound, best = lower_bound(problem), next(plans)
    parts: _Parts | None = None
    stop: Stop = "finished"
    try:
        effort.peak, effort.bound = problem.peak_of(best), bound
        cost = effort.work
        while effort.peak > bound and effort.affords(cost):
            if (offsets := next(plans, None)) is None:
                break
            best = min(best, offsets, key=problem.peak_of)
            effort.peak = problem.peak_of(best)
        if effort.peak > bound and not pins_overlap(problem):
            effort.spend(300_000 + 500 * len(problem))
            parts = _Parts(Reduction(problem), best, effort, how)
            parts.improve(options.budget)
    except EffortSpent:
        stop = effort.reason
    except KeyboardInterrupt:
        stop = "interrupted"
    if parts:
        best = parts.layout()
    bound = max(bound, effort.bound)
    return Placement(best, bound, "optimal" if problem.peak_of(best) == bound else stop)


class _Parts:
    """A part is set up only once it sets the peak. Parts of the same shape share their work."""

    def __init__(self, reduction: Reduction, offsets: Ints, effort: Effort, how: Strategy) -> None:
        self._reduction, self._effort, self._how = reduction, effort, how
        self._offsets = reduction.project(offsets)
        rest = reduction.rest
        self._shapes = np.column_stack([*rest.sections[2:], rest.size, rest.alignment, rest.pin])
        self._edges = np.append(reduction.starts, len(rest))
        lengths = self._edges[1:] - reduction.starts
        self._shapes[:, :2] -= np.repeat(self._shapes[reduction.starts, :1], lengths, axis=0)
        self._known: dict[bytes, tuple[Part, Iterator[None]]] = {}

    def layout(self) -> Ints:
        return self._reduction.assemble(self._offsets)

    def improve(self, budget: int | None) -> None:
        """Go on until the peak meets the bound. Aim no lower than an undecided budget."""
        effort, reduction, height = self._effort, self._reduction, self._reduction.height
        peaks = np.maximum.reduceat(self._offsets + reduction.rest.size, reduction.starts) + height
        above = np.flatnonzero(peaks > effort.bound)
        highest = list(zip((-peaks[above]).tolist(), above.tolist(), strict=True))
        heapify(highest)
        while highest and -highest[0][0] > effort.bound:
            effort.peak, number = -highest[0][0], highest[0][1]
            buffers = slice(*self._edges[number : number + 2])
            part, turns = self._part(buffers)
            while highest[0] == (-part.peak - height, number) and effort.peak > effort.bound:
                part.enough = effort.bound - height
                if budget is not None and effort.bound <= budget < effort.peak:
                    part.enough = budget - height
                if part.peak > part.goal:
                    effort.spend(3_000)
                    next(turns)
                effort.bound = max(effort.bound, part.bound + height)
            self._offsets[buffers] = part.offsets
            heapreplace(highest, (-part.peak - height, number))
            effort.spend(12_000 + 40 * len(part.offsets))

    def _part(self, buffers: slice) -> tuple[Part, Iterator[None]]:
        shape, offsets = self._shapes[buffers], self._offsets[buffers].copy()
        if known := self._known.get(shape.tobytes()):
            known[0].learn(Answer(offsets))
            return known
        part = Part(Problem.unchecked(*shape.T), offsets, self._effort, SEED)
        self._effort.spend(0)
        return self._known.setdefault(shape.tobytes(), (part, self._how(part)))
