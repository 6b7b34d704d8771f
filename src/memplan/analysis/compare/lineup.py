"""Which planners take part in a comparison."""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.planning.planner import Planner
from memplan.planning.planners import PlannerLike, all_planners, get_planner


class Lineup(NamedTuple):
    planners: Sequence[Planner]
    against: str | None
    """The name of the one among them that savings are measured over."""


def choose_planners(named: Sequence[PlannerLike], against: PlannerLike | None = None) -> Lineup:
    """Each planner once, `against` among them. Naming none is naming `all`."""
    chosen: dict[str, tuple[Planner, PlannerLike]] = {}
    for given in [*(named or ["all"]), *([] if against is None else [against])]:
        everyone = isinstance(given, str) and given.strip().lower() == "all"
        for planner in all_planners() if everyone else [get_planner(given)]:
            _, earlier = chosen.setdefault(planner.name, (planner, given))
            if earlier != given and not (isinstance(earlier, str) and isinstance(given, str)):
                raise InputError(
                    f"two planners are named {quoted(planner.name)}",
                    "Give each function a name of its own.",
                )
    planners = [planner for planner, _ in chosen.values()]
    return Lineup(planners, None if against is None else get_planner(against).name)
