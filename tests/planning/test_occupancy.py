from random import Random

import pytest

from memplan.planning.bounds import lower_bound
from memplan.planning.layout import check_layout
from tests.planning.occupancy_oracle import FEATURES, Judge, random_problem
from tests.planning.oracle import planned

MIXTURES = [
    *((feature,) for feature in FEATURES[:5]),
    *((feature, "alignment", "pins") for feature in FEATURES[:5]),
    ("alignment", "base"),
    ("alignment", "pins", "base"),
    ("windows", "trails", "alignment"),
    ("trails", "in-place", "multiples"),
    FEATURES,
]
mixtures = pytest.mark.parametrize("features", MIXTURES, ids="+".join)


def check_against_brute_force(problem, planner="best", **options):
    layout, judge = planned(problem, planner, **options), Judge(problem)
    offsets = layout.offsets.tolist()
    if not layout.valid:
        assert all(min(problem.pin[[a, b]]) >= 0 for a, b in judge.overlaps(offsets))
        assert judge.overlaps(offsets)
        return
    assert not judge.overlaps(offsets)
    assert all(offset in judge.places(i, layout.peak_bytes) for i, offset in enumerate(offsets))
    assert layout.optimal
    assert not judge.fits(layout.peak_bytes - 1)
    assert lower_bound(problem) <= layout.peak_bytes


@mixtures
def test_the_optimum_is_found_and_proved(features):
    for seed in range(40):
        planner, budget = ("best", "search")[seed % 2], seed // 2 if seed % 3 else None
        check_against_brute_force(random_problem(seed, features), planner, budget=budget)


@mixtures
def test_the_verifier_names_exactly_the_pairs_that_overlap(features):
    for seed in range(40):
        problem, random = random_problem(seed, features, most=8), Random(seed)
        offsets = [random.randint(0, 9) for _ in range(len(problem))]
        verdict, expected = check_layout(problem, offsets).verdict, Judge(problem).overlaps(offsets)
        assert {overlap[:2] for overlap in verdict.overlaps} == expected
        assert verdict.overlap_count == len(expected)
