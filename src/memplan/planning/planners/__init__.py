"""The planners, by name."""

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.planning.planner import Planner
from memplan.planning.planners.basic import BASIC
from memplan.planning.planners.best import BEST
from memplan.planning.planners.search import SEARCH
from memplan.planning.planners.skyline import SKYLINE

BUILT_IN = {planner.name: planner for planner in (BEST, SEARCH, SKYLINE, BASIC)}

PlannerLike = Planner | str


def get_planner(planner: PlannerLike) -> Planner:
    if isinstance(planner, Planner):
        return planner
    if found := BUILT_IN.get(str(planner).strip().lower()):
        return found
    raise InputError(f"unknown planner {quoted(str(planner))}", suggest(str(planner), BUILT_IN))
