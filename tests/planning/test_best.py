"""What `best` promises besides the optimum: limits, budgets, progress and interruption."""

from itertools import count, islice

import numpy as np
import pytest

from benchmarks.families import CAPACITY, tiling, variant
from memplan.core.errors import InputError, UnsafeLayoutError
from memplan.planning.arrays import plan
from memplan.planning.layout import check_layout
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import built_in_planners
from memplan.planning.problem import Problem
from memplan.planning.search import effort
from memplan.planning.search.part import Part
from memplan.planning.search.repair import improve_locally
from tests.planning.oracle import optimum, planned, small_problem

HARD = tiling(600, 3, live=30, holes=0.1)


@pytest.fixture
def fast_clock(monkeypatch):
    """Each look at the clock takes a second."""
    monkeypatch.setattr(effort, "monotonic", count().__next__)


def test_even_without_effort_no_built_in_planner_does_better():
    problems = [small_problem(seed, 30) for seed in range(40)] + [tiling(1000, 0, holes=0.3)]
    for problem in problems:
        best = planned(problem, effort=0)
        for planner in built_in_planners():
            if planner.honours_pins or (problem.pin < 0).all():
                other = planned(problem, planner, effort=0)
                assert not other.valid or best.peak_bytes <= other.peak_bytes, planner.name


def test_more_effort_continues_the_same_search():
    layouts = [planned(HARD, effort=amount) for amount in (0, 0.1, 0.15, 0.15)]
    assert [layout.stop for layout in layouts] == ["effort"] * 4
    assert layouts[0].peak_bytes > layouts[1].peak_bytes >= layouts[2].peak_bytes > CAPACITY
    assert layouts[2].offsets.tolist() == layouts[3].offsets.tolist()
    assert all(layout.lower_bound_bytes == CAPACITY for layout in layouts)


def test_a_time_limit_replaces_the_effort(fast_clock):
    layout = planned(HARD, effort=0, time_limit=600)
    assert layout.stop == "time-limit"
    assert layout.peak_bytes < planned(HARD, effort=0).peak_bytes


def test_a_budget_is_decided_and_the_peak_still_minimised():
    for seed in range(150):
        problem = small_problem(seed)
        best = optimum(problem)
        for budget in (0, best - 1, best, best + 1):
            layout = planned(problem, budget=budget)
            assert layout.peak_bytes == layout.lower_bound_bytes == best


def test_progress_is_true_and_only_improves(fast_clock):
    seen = []
    layout = planned(HARD, effort=0.1, progress=lambda *figures: seen.append(figures))
    peaks, bounds = zip(*seen, strict=True)
    assert list(peaks) == sorted(peaks, reverse=True)
    assert peaks[0] > peaks[-1] >= layout.peak_bytes
    assert set(bounds) == {CAPACITY}


@pytest.mark.parametrize("planner", ["best", "search"])
@pytest.mark.parametrize("calls", [0, 3, 12, 25, 60, 200])
def test_ctrl_c_returns_the_best_plan_so_far(fast_clock, planner, calls):
    seen = []

    def progress(peak, bound):
        seen.append(peak)
        if len(seen) > calls:
            raise KeyboardInterrupt

    layout = planned(HARD, planner, progress=progress)
    assert (layout.stop, layout.valid) == ("interrupted", True)
    assert layout.peak_bytes <= seen[-1]


@pytest.mark.parametrize("planner", ["best", "search", "skyline", "basic"])
@pytest.mark.parametrize(("pin", "overlaps", "misaligned"), [(4, 1, ()), (17, 0, (1,))])
def test_bad_pins_are_reported_and_the_rest_is_safe(planner, pin, overlaps, misaligned):
    problem = Problem(0, 0, [8, 8, 5, 13, 6], 4, [0, pin, -1, -1, -1])
    layout = planned(problem, planner)
    assert (layout.verdict.overlap_count, layout.verdict.misaligned) == (overlaps, misaligned)
    assert not layout.optimal


def test_many_copies_of_a_hard_block_are_solved_once():
    block = tiling(60, 1)
    assert not planned(block, "skyline").optimal
    shift = np.repeat(np.arange(500) * 1000, len(block))
    first, last, size = (np.tile(each, 500) for each in (block.first, block.last, block.size))
    weights = Problem(
        np.append(first + shift, 0), np.append(last + shift, 10**6), np.append(size, 77)
    )
    assert planned(variant(weights, 2), effort=0.2).peak_bytes == CAPACITY + 77


def test_repairs_keep_pins_and_alignment_and_lower_the_peak():
    p = tiling(1500, 1, holes=0.4)
    p = p.select(np.argsort(p.first, kind="stable"))
    rng = np.random.default_rng(0)
    alignment = rng.choice([1, 48, 64], len(p))
    size = p.size - rng.integers(0, 99, len(p))
    start = planned(Problem(p.first, p.last, size, alignment), "skyline")
    pinned = (rng.random(len(p)) < 0.05) & (start.offsets + size < CAPACITY // 2)
    problem = Problem(p.first, p.last, size, alignment, np.where(pinned, start.offsets, -1))
    piece = Part(problem, start.offsets, effort.Effort(SearchOptions()), 0)
    for _ in islice(improve_locally(piece), 60):
        assert check_layout(problem, piece.offsets).valid
        if piece.peak == piece.goal:
            break
    assert (piece.offsets == problem.pin)[pinned].all()
    assert piece.peak < start.peak_bytes


def test_plan_returns_offsets_for_arrays():
    offsets = plan(np.array([0, 1, 2], np.int32), [1, 2, 3], [20, 40, 20], alignment=16)
    assert (offsets.tolist(), offsets.dtype) == ([48, 0, 48], np.int64)
    assert offsets.flags.writeable
    assert plan([0, 1], [0, 1], [8, 8], planner="basic").tolist() == [0, 8]
    assert plan([], [], []).tolist() == []


def test_plan_refuses_unsafe_pins_and_bad_input():
    with pytest.raises(UnsafeLayoutError, match=r"buffers 0 and 1 share bytes \[4, 8\)"):
        plan(0, 0, [8, 8], pin=[0, 4])
    with pytest.raises(UnsafeLayoutError, match="buffer 0 is at offset 3"):
        plan(0, 0, [8], alignment=4, pin=3)
    with pytest.raises(InputError, match="unknown planner"):
        plan(0, 0, [8], planner="bets")
