"""Exact search, starting from the skyline's plan."""

from memplan.planning.planner import Planner
from memplan.planning.planners.skyline import place

SEARCH = Planner("search", place, "Exact search: proves its layout optimal, given the effort")
