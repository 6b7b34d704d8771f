import pytest

from benchmarks.families import read_trace, tiling, variant
from memplan.planning.problem import Problem
from tests.planning.oracle import planned, small_problem


@pytest.mark.parametrize("planner", ["basic", "skyline"])
def test_layouts_are_safe_with_pins_and_alignment(planner):
    for seed in range(300):
        assert planned(small_problem(seed, 40), planner).valid, seed


def test_basic_reuses_nothing_and_starts_above_the_pins():
    problem = Problem([0, 1, 2, 3], [0, 1, 2, 3], [5, 4, 0, 2], [1, 2, 1, 8], [-1, 6, -1, -1])
    assert planned(problem, "basic").offsets.tolist() == [10, 6, 0, 16]


def test_skyline_fills_the_room_below_a_pin():
    problem = Problem(0, 0, [4, 20, 8], pin=[8, -1, -1])
    assert planned(problem, "skyline").offsets.tolist() == [8, 12, 0]


def test_skyline_ignores_the_order_of_rows():
    problem = tiling(300, 0, holes=0.2)
    assert len({planned(variant(problem, k), "skyline").peak_bytes for k in (0, 2, 4)}) == 1


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(
    ("name", "most"),
    [("Y_1", 497_261_190_115), ("S_1", 1_498_635_932 * 1.0025), ("pangu_2.6B", 5_572_042_815)],
)
def test_skyline_on_the_large_traces(public_data, name, most, number):
    problem = variant(read_trace(public_data / "allocation" / f"{name}.csv"), number)
    layout = planned(problem, "skyline")
    assert layout.valid
    assert layout.peak_bytes <= most
