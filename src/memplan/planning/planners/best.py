"""The default: the smallest layout that memplan's planners can find.

It starts from the best of the heuristics. A piece that is still above the bound gets the exact
search if it is small, local repairs if it is large, and some of each in between.
"""

from collections.abc import Iterator

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import basic, skyline
from memplan.planning.problem import Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import Effort
from memplan.planning.search.minimise import minimise
from memplan.planning.search.piece import Piece
from memplan.planning.search.repair import improve_locally
from memplan.planning.sections import Ints

_EVEN_SHARES = 900
"""A piece of this many buffers gets as much exact search as repair."""
_MOST_SEARCHED = 5000


def place(problem: Problem, options: SearchOptions) -> Placement:
    effort = Effort(options)
    return minimise(problem, options, effort, _starting_plans(problem, effort), _take_turns)


def _starting_plans(problem: Problem, effort: Effort) -> Iterator[Ints]:
    yield from skyline.passes(problem, effort.count)
    if len(problem) <= 100_000:
        effort.count(400 * len(problem))
        yield basic.place(problem, SearchOptions()).offsets


def _take_turns(piece: Piece) -> Iterator[None]:
    count = len(piece.problem)
    exact, local = search_exactly(piece), improve_locally(piece)
    searched, repaired = 0, 1_000_000
    while True:
        before = piece.effort.work
        if (
            count <= _MOST_SEARCHED
            and (searched + count**2) * count**3 < repaired * _EVEN_SHARES**3
        ):
            next(exact)
            searched += piece.effort.work - before
        else:
            next(local)
            repaired += piece.effort.work - before
        yield


BEST = Planner("best", place, "The smallest layout that memplan can find (the default)")
