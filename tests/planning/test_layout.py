import numpy as np
import pytest

from memplan.core.errors import InputError, PlannerError
from memplan.planning.layout import check_layout, run_planner
from memplan.planning.planner import Placement, Planner, SearchOptions
from memplan.planning.problem import Problem

PAIR = Problem([0, 1], [1, 2], [8, 4])
PINNED = Problem([0, 1], [1, 2], [8, 4], pin=[-1, 16])


def answering(offsets, bound=0, **traits):
    return Planner("mine", lambda problem, options: Placement(np.array(offsets), bound), **traits)


def test_a_layout_is_optimal_only_if_it_is_safe_and_at_its_bound():
    assert check_layout(PAIR, [0, 8]).optimal
    assert not check_layout(PAIR, [0, 9]).optimal
    unsafe = run_planner(answering([4, 4]), PAIR)
    assert (unsafe.peak_bytes, unsafe.valid, unsafe.optimal) == (12, False, False)


@pytest.mark.parametrize(
    ("planner", "problem", "cause"),
    [
        (answering([0]), PAIR, "no layout"),
        (answering(0), PAIR, "no layout"),
        (answering([0, -8]), PAIR, "no layout"),
        (answering([0, 8.5]), PAIR, "no layout"),
        (answering([0, 8], bound=13), PAIR, "above its own peak"),
        (answering([0, 8]), PINNED, "moved a pinned"),
        (answering([0, 16], honours_pins=False), PINNED, "cannot honour pins"),
    ],
)
def test_a_planner_that_breaks_the_contract_is_an_error(planner, problem, cause):
    with pytest.raises(PlannerError, match=cause):
        run_planner(planner, problem)


@pytest.mark.parametrize("value", [-1, float("inf"), float("nan")])
@pytest.mark.parametrize("option", ["effort", "time_limit"])
def test_limits_are_finite_and_not_negative(option, value):
    with pytest.raises(InputError):
        SearchOptions(**{option: value})
