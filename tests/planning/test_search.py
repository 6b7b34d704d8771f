"""The exact search and its reductions, against brute force and known optima."""

import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import memplan
from benchmarks.families import CAPACITY, network, read_trace, tiling, variant
from memplan.planning.bounds import lower_bound
from memplan.planning.layout import check_layout
from memplan.planning.planner import SearchOptions
from memplan.planning.problem import Problem
from memplan.planning.search.effort import Effort
from memplan.planning.search.exact import ExactSearch
from memplan.planning.search.reduction import Reduction
from tests.planning.oracle import optimum, planned, small_problem


def exact_search(problem, seed):
    return ExactSearch(problem, Effort(SearchOptions()), Random(seed))


@pytest.mark.parametrize("planner", ["search", "best"])
def test_the_proved_peak_is_that_of_brute_force(planner):
    beyond_the_plain_bound = 0
    for seed in range(500):
        problem = small_problem(seed)
        layout = planned(problem, planner)
        assert (layout.peak_bytes, layout.stop) == (optimum(problem), "optimal"), seed
        assert layout.optimal
        beyond_the_plain_bound += layout.peak_bytes > lower_bound(problem)
    assert beyond_the_plain_bound > 20


def test_the_kernel_alone_finds_the_optimum_and_refutes_one_byte_less():
    for seed in range(1000, 1400):
        problem = small_problem(seed)
        if len(problem := problem.select(problem.size > 0)):
            best, search = optimum(problem), exact_search(problem, seed)
            assert search.settle(best - 1, 100).bound == best, seed
            layout = check_layout(problem, search.settle(best, 100).offsets)
            assert (layout.valid, layout.peak_bytes) == (True, best), seed


def test_backjumping_never_refutes_a_long_problem_that_fits():
    for seed in range(150):
        problem = tiling(70, seed, live=5, holes=0.05)
        answer = exact_search(problem, seed).settle(CAPACITY, 200)
        assert check_layout(problem, answer.offsets).optimal, seed


def test_a_reduction_loses_nothing():
    peeled = 0
    for seed in range(2000, 2400):
        problem = small_problem(seed, 6)
        if problem.size.all():
            reduction = Reduction(problem)
            assert optimum(reduction.rest) + reduction.height == optimum(problem), seed
            start = planned(problem, "basic")
            kept = reduction.project(start.offsets)
            layout = check_layout(problem, reduction.assemble(kept))
            assert layout.valid
            assert layout.peak_bytes == reduction.rest.peak_of(kept) + reduction.height
            assert layout.peak_bytes <= start.peak_bytes
            peeled += reduction.height > 0
    assert peeled > 50


def test_sizes_and_steps_near_the_limit_do_not_overflow():
    p = tiling(120, 1)
    scale = (2**62 - 1) // int(p.size.sum()) - 1
    assert not planned(p, "skyline").optimal
    layout = planned(Problem(p.first << 55, p.last << 55, p.size * scale - p.first % 2), "search")
    assert layout.valid
    assert layout.peak_bytes <= CAPACITY * scale
    for seed in range(150):
        p = small_problem(seed)
        scale = 2**61 // int((p.size + p.alignment).sum() + p.pin.max() + 1)
        pin = np.where(p.pin < 0, -1, p.pin * scale)
        layout = planned(Problem(p.first, p.last, p.size * scale, p.alignment * scale, pin))
        assert (layout.optimal, layout.peak_bytes) == (True, optimum(p) * scale)


def test_depth_is_not_limited_by_a_stack():
    steps = np.arange(3 * sys.getrecursionlimit())
    problem = Problem(steps, steps + 1, steps % 7 + 1)
    assert check_layout(problem, exact_search(problem, 0).settle(20, 1).offsets).valid


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("alignment", [4, 16, 64])
def test_networks_with_padding_are_proved_with_little_effort(alignment, training):
    for seed in range(4, 10):
        assert planned(network(24, seed, alignment, training), effort=0.15).optimal, seed


@pytest.mark.parametrize("number", [0, 1, 2])
@pytest.mark.parametrize("name", [*"ABCDEFGHIK", "G_1", "resnet50"])
def test_the_public_traces_are_proved_at_their_bounds(public_data, name, number):
    (path,) = (public_data / "allocation").glob(f"{name}.*csv")
    layout = planned(variant(read_trace(path), number))
    assert layout.optimal
    assert layout.peak_bytes == layout.live_bytes


@pytest.mark.parametrize("mirrored", [0, 1])
def test_the_hardest_of_minimallocs_traces_is_proved_either_way(public_data, mirrored):
    problem = variant(read_trace(public_data / "allocation" / "J.1048576.csv"), mirrored)
    assert planned(problem).peak_bytes == problem.live_bytes


@pytest.mark.parametrize("mirrored", [0, 1])
@pytest.mark.parametrize("name", "ABCEFGHIK")
def test_the_other_traces_need_little_work_either_way(public_data, name, mirrored):
    problem = variant(read_trace(public_data / "allocation" / f"{name}.1048576.csv"), mirrored)
    assert planned(problem, effort=0.015).optimal


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("S_1", 1_498_635_932 * 1.001),
        ("pangu_2.6B", 5_530_099_775 * 1.001),
    ],
)
def test_the_largest_public_traces_come_close(public_data, name, most):
    layout = planned(read_trace(public_data / "allocation" / f"{name}.csv"))
    assert layout.valid
    assert layout.peak_bytes <= most


SAME_EITHER_WAY = """
from benchmarks.families import cuts, tiling
from memplan.planning import kernels
from tests.planning.oracle import planned, small_problem

print("search" in kernels.uncompiled())
problems = [tiling(90, 2, holes=0.1), tiling(900, 0, holes=0.4), cuts(200, 1, 0.1, True, 0.1)[0]]
for problem in problems + [small_problem(seed, 20) for seed in range(12)]:
    layout = planned(problem, effort=0.012 if len(problem) > 50 else 0.003)
    print(layout.offsets.tolist(), layout.lower_bound_bytes, layout.stop)
"""


def test_compiled_and_uncompiled_kernels_give_the_same_layouts(tmp_path):
    package, root = Path(memplan.__file__).parent, Path(__file__).parents[2]
    shutil.copytree(package, tmp_path / "memplan", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    outputs = []
    for folder in (tmp_path, package.parent):
        script = f"import sys; sys.path[:0] = {[str(folder), str(root)]}{SAME_EITHER_WAY}"
        outputs.append(subprocess.check_output([sys.executable, "-c", script], text=True))
    plain, compiled = (output.splitlines() for output in outputs)
    assert plain[0] == "True"
    assert plain[1:] == compiled[1:]
    assert {line.split()[-1] for line in plain[1:]} == {"optimal", "effort"}
