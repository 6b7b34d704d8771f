import itertools

import numpy as np
import pytest

from memplan.core.errors import InputError, LimitError, StateError
from memplan.planning.bounds import lower_bound
from memplan.planning.problem import Problem
from memplan.planning.sections import covering_max, covering_sum
from tests.planning.oracle import optimum, small_problem


def test_a_problem_copies_its_input_and_cannot_be_changed():
    size = np.array([4, 8])
    problem = Problem([0, 1], [1, 2], size, alignment=4)
    size[0] = 99
    assert problem.size.tolist() == [4, 8]
    assert problem.alignment.tolist() == [4, 4]
    assert problem.select(np.array([1])).first.tolist() == [1]
    with pytest.raises(StateError):
        problem.size = size
    with pytest.raises(ValueError, match="read-only"):
        problem.size[0] = 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0], [0], [-1]), r"size\[0\] is -1"),
        (([0], [0], [1.5]), "not integers"),
        (([0], [0], [2**70]), "not integers"),
        (([0, 0], [0], [1]), "'first' has shape"),
        (([0], [0], [[1], [1, 2]]), "'size' has shape"),
        (([2], [1], [1]), "before its first"),
        (([0], [0], [1], 0), r"alignment\[0\] is 0"),
        (([0], [0], [1], 1, -2), r"pin\[0\] is -2"),
    ],
)
def test_bad_columns_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Problem(*arguments)


def test_a_total_that_could_overflow_is_refused():
    with pytest.raises(LimitError):
        Problem(0, 0, [2**61] * 8)


def test_buffers_share_a_section_exactly_when_they_share_a_step():
    for seed in range(200):
        p = small_problem(seed, 10)
        step, load, lo, hi = p.sections
        for a, b in itertools.combinations(range(len(p)), 2):
            together = max(p.first[a], p.first[b]) <= min(p.last[a], p.last[b])
            assert together == (max(lo[a], lo[b]) <= min(hi[a], hi[b]))
        live = [p.size[(p.first <= s) & (s <= p.last)].sum() for s in range(12)]
        assert load.tolist() == [live[s] for s in step]
        assert p.live_bytes == max(live)


def test_sums_and_maxima_over_ranges():
    rng = np.random.default_rng(0)
    for count in range(1, 40):
        lo, hi = np.sort(rng.integers(0, count, (2, 9)), axis=0)
        values = rng.integers(0, 100, 9)
        covering = [values[(lo <= s) & (s <= hi)].tolist() for s in range(count)]
        assert covering_sum(lo, hi, values, count).tolist() == list(map(sum, covering))
        assert covering_max(lo, hi, values, count).tolist() == [max([0, *v]) for v in covering]


@pytest.mark.parametrize(
    ("problem", "bound"),
    [
        (Problem([], [], []), 0),
        (Problem(0, 0, [20, 40], 16), 68),
        (Problem(0, 0, [20, 40, 3], [16, 16, 1]), 68),
        (Problem(0, 0, [20, 40, 30], [16, 16, 1]), 90),
        (Problem(0, 0, [8, 0], 1, [-1, 100]), 100),
    ],
)
def test_the_bound_counts_padding_and_pins(problem, bound):
    assert lower_bound(problem) == bound


def test_the_bound_is_never_above_the_optimum():
    for seed in range(500):
        problem = small_problem(seed, 6)
        assert problem.live_bytes <= lower_bound(problem) <= optimum(problem), seed
