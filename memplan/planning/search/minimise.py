"""The course of a search: starting plans, then turns of work on whichever piece sets the peak."""

from collections.abc import Iterator
from heapq import heapify, heapreplace

import numpy as np

from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Placement, SearchOptions, Stop
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.effort import Effort, EffortSpent
from memplan.planning.search.exact import Answer
from memplan.planning.search.piece import Piece, Strategy
from memplan.planning.search.reduction import Reduction
from memplan.planning.sections import Ints
from memplan.planning.verifier import verify

SEED = 0


def minimise(
    problem: Problem, options: SearchOptions, effort: Effort, plans: Iterator[Ints], how: Strategy
) -> Placement:
    """The best of `plans`, made smaller by `how`. Once there is a plan, Ctrl-C returns the best."""
    bound, best = lower_bound(problem), next(plans)
    pieces: _Pieces | None = None
    stop: Stop = "finished"
    try:
        effort.peak, effort.bound = problem.peak_of(best), bound
        cost = effort.work
        while effort.peak > bound and effort.affords(cost):
            if (offsets := next(plans, None)) is None:
                break
            best = min(best, offsets, key=problem.peak_of)
            effort.peak = problem.peak_of(best)
        if effort.peak > bound and not _pins_overlap(problem):
            effort.spend(300_000 + 500 * len(problem))
            pieces = _Pieces(Reduction(problem), best, effort, how)
            pieces.improve(options.budget)
    except EffortSpent:
        stop = effort.reason
    except KeyboardInterrupt:
        stop = "interrupted"
    if pieces:
        best = pieces.layout()
    bound = max(bound, effort.bound)
    return Placement(best, bound, "optimal" if problem.peak_of(best) == bound else stop)


def _pins_overlap(problem: Problem) -> bool:
    """Then no layout is safe, and there is nothing to search for."""
    pinned = np.flatnonzero(problem.pin != UNPINNED)
    columns = problem.first, problem.last, problem.size, problem.alignment, problem.pin
    return len(pinned) > 1 and verify(*(column[pinned] for column in columns)).overlap_count > 0


class _Pieces:
    """A piece is set up only once it sets the peak. Pieces of the same shape share their work."""

    def __init__(self, reduction: Reduction, offsets: Ints, effort: Effort, how: Strategy) -> None:
        self._reduction, self._effort, self._how = reduction, effort, how
        self._offsets = reduction.project(offsets)
        rest = reduction.rest
        self._shapes = np.column_stack([*rest.sections[2:], rest.size, rest.alignment, rest.pin])
        lengths = np.diff(reduction.starts, append=len(rest))
        self._shapes[:, :2] -= np.repeat(self._shapes[reduction.starts, :1], lengths, axis=0)
        self._edges = np.append(reduction.starts, len(rest))
        self._known: dict[bytes, tuple[Piece, Iterator[None]]] = {}

    def layout(self) -> Ints:
        return self._reduction.assemble(self._offsets)

    def improve(self, budget: int | None) -> None:
        """Go on until the peak meets the bound. Aim no lower than an undecided budget."""
        effort, reduction, base = self._effort, self._reduction, self._reduction.base
        peaks = np.maximum.reduceat(self._offsets + reduction.rest.size, reduction.starts) + base
        above = np.flatnonzero(peaks > effort.bound)
        highest = list(zip((-peaks[above]).tolist(), above.tolist(), strict=True))
        heapify(highest)
        while highest and -highest[0][0] > effort.bound:
            effort.peak, number = -highest[0][0], highest[0][1]
            buffers = slice(*self._edges[number : number + 2])
            piece, turns = self._piece(buffers)
            while highest[0] == (-piece.peak - base, number) and effort.peak > effort.bound:
                piece.enough = effort.bound - base
                if budget is not None and effort.bound <= budget < effort.peak:
                    piece.enough = budget - base
                if piece.peak > piece.goal:
                    effort.spend(3_000)
                    next(turns)
                effort.bound = max(effort.bound, piece.bound + base)
            self._offsets[buffers] = piece.offsets
            heapreplace(highest, (-piece.peak - base, number))
            effort.spend(12_000 + 40 * len(piece.offsets))

    def _piece(self, buffers: slice) -> tuple[Piece, Iterator[None]]:
        shape, offsets = self._shapes[buffers], self._offsets[buffers].copy()
        if known := self._known.get(shape.tobytes()):
            known[0].learn(Answer(offsets))
            return known
        piece = Piece(Problem(*shape.T), offsets, self._effort, SEED)
        return self._known.setdefault(shape.tobytes(), (piece, self._how(piece)))
