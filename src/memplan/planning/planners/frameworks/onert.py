"""The planners of Samsung ONE's runtime, which claims a tensor's memory at its first step."""

from memplan.planning.planner import Placement, Planner, Policy, SearchOptions
from memplan.planning.planners.frameworks.fitting import PINS_FIRST, ROUNDS_UP, first_fit, ordered
from memplan.planning.problem import Problem

_FRAMEWORK = "Samsung ONE (onert) at commit 09b3fffef082"
_POLICY = Policy(holds_unread=True)
_DIFFERENCES = (
    ROUNDS_UP,
    PINS_FIRST,
    "Tensors that start at one step are claimed in the input's order, not the operator's.",
    "Upstream plans each back end apart, and can leave inputs and outputs to the caller.",
)


def place_first_fit(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, ordered(problem, problem.first))


def place_wic(problem: Problem, options: SearchOptions) -> Placement:
    return first_fit(problem, ordered(problem, -problem.size, problem.first))


ONERT_FIRST_FIT = Planner(
    "onert-first-fit",
    place_first_fit,
    "Samsung ONE: first fit as each tensor is claimed",
    _POLICY,
    framework=_FRAMEWORK,
    differences=_DIFFERENCES,
)
ONERT_WIC = Planner(
    "onert-wic",
    place_wic,
    "Samsung ONE's default: first fit, largest first",
    _POLICY,
    framework=_FRAMEWORK,
    differences=_DIFFERENCES,
)
