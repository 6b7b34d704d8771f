"""Several planners on the same inputs, ranked by the memory that they take."""

from collections.abc import Sequence

from memplan.analysis.compare.lineup import choose_planners
from memplan.analysis.compare.results import Comparison
from memplan.analysis.compare.run import compare_specs
from memplan.core.errors import InputError
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.spec.model import Spec

__all__ = ["Comparison", "compare"]


def compare(
    specs: Spec | Sequence[Spec],
    planners: PlannerLike | Sequence[PlannerLike] = "all",
    *,
    against: PlannerLike | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
) -> Comparison:
    """Run planners on specs. `all` stands for every built-in and installed planner.

    A planner that refuses, fails or overlaps tensors gets a result that says so.
    """
    given = list(specs) if isinstance(specs, Sequence) else [specs]
    if not given or not all(isinstance(spec, Spec) for spec in given):
        raise InputError("there is no Spec to compare", "Pass what memplan.load(path) returns.")
    if isinstance(planners, str) or not isinstance(planners, Sequence):
        planners = [planners]
    lineup = choose_planners(planners, against)
    return compare_specs(given, lineup, SearchOptions(effort, time_limit))
