"""The default: the smallest layout that memplan's planners can find."""

from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.planners import basic, skyline
from memplan.planning.problem import Problem


def place(problem: Problem, options: SearchOptions) -> Placement:
    plans = (planner.place(problem, options) for planner in (skyline, basic))
    return min(plans, key=lambda plan: problem.peak_of(plan.offsets))


BEST = Planner("best", place, "The smallest layout that memplan can find (the default)")
