"""Exact search on every piece that sets the peak, starting from the skyline's plan."""

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import skyline
from memplan.planning.problem import Problem
from memplan.planning.search.descent import search_exactly
from memplan.planning.search.effort import Effort
from memplan.planning.search.minimise import minimise


def place(problem: Problem, options: SearchOptions) -> Placement:
    effort = Effort(options)
    return minimise(problem, options, effort, skyline.passes(problem, effort.count), search_exactly)


SEARCH = Planner("search", place, "Exact search: proves its layout optimal, given the effort")
