"""The plan that a file holds, for a runtime that has no planner of its own."""

from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners.fitting import first_fit, ordered
from memplan.planning.problem import Problem


def place(problem: Problem, options: SearchOptions) -> Placement:
    """Stored offsets arrive as pins. If a pass has dropped them, the largest buffers go first."""
    return first_fit(problem, ordered(problem, -problem.size))


STORED = Planner("stored", place, "The plan that the file holds", Policy(obeys_stored_plan=True))
