"""The planners, by name. Frameworks' and users' planners are imported only when asked for."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.planning.planner import Planner
from memplan.planning.planners.basic import BASIC
from memplan.planning.planners.best import BEST
from memplan.planning.planners.search import SEARCH
from memplan.planning.planners.skyline import SKYLINE
from memplan.planning.planners.stored import STORED
from memplan.planning.problem import Problem

_OWN = (BEST, SEARCH, SKYLINE, BASIC)

PlannerLike = Planner | str | Callable[[Problem], ArrayLike]
"""A planner, its name, `package.module:name`, `cmd:PROGRAM ARGS`, or a function that returns an
offset per buffer."""


def built_in_planners() -> tuple[Planner, ...]:
    from memplan.planning.planners.frameworks import FRAMEWORKS

    return *_OWN, *FRAMEWORKS


def all_planners() -> tuple[Planner, ...]:
    """The built-in planners, then the installed ones whose names are free."""
    from memplan.planning.planners.hosting import installed_planner
    from memplan.planning.planners.plugins import installed_points

    built_in = built_in_planners()
    taken = {planner.name for planner in built_in}
    points = (point for name, point in installed_points().items() if name not in taken)
    return *built_in, *map(installed_planner, points)


def get_planner(planner: PlannerLike) -> Planner:
    """Naming a Python plug-in starts its process, so keep the result for as long as it is used."""
    if isinstance(planner, Planner):
        return planner
    if isinstance(planner, str):
        name = planner.strip().lower().replace("_", "-")
        if found := _built_in(name):
            return found
    return _users_planner(planner)


def _built_in(name: str) -> Planner | None:
    return _named(name, (*_OWN, STORED)) or _named(name, built_in_planners())


def _named(name: str, planners: tuple[Planner, ...]) -> Planner | None:
    return next((planner for planner in planners if planner.name == name), None)


def _users_planner(planner: object) -> Planner:
    from memplan.planning.planners import hosting, plugins, programs

    if callable(planner):
        return plugins.as_planner(planner, getattr(planner, "__name__", type(planner).__name__))
    name = str(planner).strip()
    if name.startswith(programs.PREFIX):
        return programs.program_planner(name)
    if ":" in name:
        return hosting.imported_planner(name)
    points = plugins.installed_points()
    if name.lower() in points:
        return hosting.installed_planner(points[name.lower()])
    known = [*(planner.name for planner in built_in_planners()), *points]
    own = "or your own, as module:name or 'cmd:PROGRAM ARGS'"
    remedy = suggest(name, known, f"Use one of: {', '.join(known)}; {own}.")
    raise InputError(f"unknown planner {quoted(name)}", remedy)
