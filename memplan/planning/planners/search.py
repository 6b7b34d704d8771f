"""Exact search on every part that sets the peak, starting from the skyline's plan."""

from collections.abc import Iterator
from dataclasses import replace

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import occupying, skyline
from memplan.planning.problem import Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import Effort, take_turns
from memplan.planning.search.minimise import minimise
from memplan.planning.search.part import Part
from memplan.planning.search.relaxation import bound_share, raise_bound

_SHARE = 0.3
"""This planner uses 30% of the counted work, so that `best` can afford to run all of it too."""


def place(problem: Problem, options: SearchOptions) -> Placement:
    if not problem.is_plain:
        return occupying.place(problem, options, SEARCH)
    options = replace(options, effort=options.effort * _SHARE)
    effort = Effort(options)
    return minimise(problem, options, effort, skyline.passes(problem, effort.count), _work_on)


def _work_on(part: Part) -> Iterator[None]:
    strategies = search_exactly(part), raise_bound(part)
    return take_turns(part.effort, strategies, lambda: (1, bound_share(part)))


SEARCH = Planner(
    "search", place, "Exact search: proves its layout optimal, given the effort", uses_pieces=True
)
