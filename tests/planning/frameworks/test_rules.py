"""Each look-alike gives the offsets of a literal reading of its framework's rules."""

import random
from itertools import combinations
from math import gcd

import pytest

from memplan.planning.layout import run_planner
from memplan.planning.planner import RefusalError
from memplan.planning.planners import get_planner
from memplan.planning.planners.frameworks import FRAMEWORKS
from memplan.planning.problem import Problem
from tests.planning.frameworks import rules

NAMES = [planner.name for planner in FRAMEWORKS]
SAFE = [name for name in NAMES if name != "nntrainer-v2"]


def cases(count=120):
    """Few distinct steps and sizes, so that every tie-break is used."""
    for seed in range(count):
        rng = random.Random(seed)
        steps, reach = rng.choice([3, 12, 70]), rng.choice([2, 6, 40])
        sizes = [rng.randint(1, rng.choice([4, 40, 400])) for _ in range(rng.choice([3, 30]))]
        firsts = [rng.randrange(steps) for _ in range(rng.randint(1, rng.choice([6, 80])))]
        yield rng, [(first, first + rng.randrange(reach), rng.choice(sizes)) for first in firsts]


def plan(name, buffers, **columns):
    return run_planner(get_planner(name), Problem(*zip(*buffers, strict=True), **columns))


def offsets(name, buffers, **columns):
    return plan(name, buffers, **columns).offsets.tolist()


@pytest.mark.parametrize("name", SAFE)
def test_offsets_follow_the_rules(name):
    for _, buffers in cases():
        assert offsets(name, buffers) == getattr(rules, name.replace("-", "_"))(buffers)


def test_nntrainer_v2_follows_the_rules_even_into_overlaps():
    safe = set()
    for rng, buffers in cases():
        gradient = [rng.random() < 0.5 for _ in buffers]
        layout = plan("nntrainer-v2", buffers, weight_gradient=gradient)
        assert layout.offsets.tolist() == rules.nntrainer_v2(buffers, gradient)
        safe.add(layout.valid)
    assert safe == {True, False}


@pytest.mark.parametrize("name", ["litert", "xla", "iree"])
@pytest.mark.parametrize("alignment", [8, 64])
def test_gaps_are_measured_as_upstream_measures_them(name, alignment):
    for _, buffers in cases():
        expected = getattr(rules, name)(buffers, alignment)
        assert offsets(name, buffers, alignment=alignment) == expected


def test_tflm_plans_around_an_offline_plan():
    for rng, buffers in cases():
        pins = {i: rng.randrange(300) for i in range(len(buffers)) if rng.random() < 0.2}
        column = [pins.get(i, -1) for i in range(len(buffers))]
        assert offsets("tflm", buffers, pin=column) == rules.tflm(buffers, pins)


@pytest.mark.parametrize("name", NAMES)
def test_an_alignment_that_upstream_meets_anyway_changes_nothing(name):
    for rng, buffers in cases():
        gradient = [rng.random() < 0.3 for _ in buffers]
        upstream = offsets(name, buffers, weight_gradient=gradient)
        met = [gcd(offset, 48) for offset in upstream]
        met[rng.randrange(len(met))] = 1
        assert offsets(name, buffers, alignment=met, weight_gradient=gradient) == upstream


@pytest.mark.parametrize("name", NAMES)
def test_alignments_pins_and_empty_buffers_are_honoured(name):
    for rng, solid in cases():
        buffers = [(first, last, size * (rng.random() < 0.9)) for first, last, size in solid]
        alignment = [rng.choice([1, 2, 4, 12, 64]) * 2 for _ in buffers]
        pin = [-1] * len(buffers)
        if get_planner(name).honours_pins:
            pin[0] = alignment[0] * rng.randrange(20)
        placed = offsets(name, buffers, alignment=alignment, pin=pin)
        assert pin[0] in (-1, placed[0])
        assert not any(offset % a for offset, a in zip(placed, alignment, strict=True))
        for (a, at), (b, other) in combinations(zip(buffers, placed, strict=True), 2):
            assert not rules.conflict(a, b) or min(at + a[2], other + b[2]) <= max(at, other)


@pytest.mark.parametrize("name", NAMES)
def test_nothing_to_place_and_huge_numbers(name):
    assert run_planner(get_planner(name), Problem([], [], [])).peak_bytes == 0
    assert offsets(name, [(0, 1, 0), (1, 2, 0)]) == [0, 0]
    layout = plan(name, [(0, 2**62 - 1, 2**60), (2**61, 2**62 - 1, 2**60), (5, 2**61, 2**60)])
    assert (layout.valid, layout.peak_bytes) == (True, 3 * 2**60)


@pytest.mark.parametrize("name", [p.name for p in FRAMEWORKS if not p.honours_pins])
def test_pins_are_refused_by_name(name):
    with pytest.raises(RefusalError, match=f"'{name}' cannot honour pins"):
        plan(name, [(0, 1, 4)], pin=[8])
