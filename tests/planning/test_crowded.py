"""Gluing buffers into blocks, squeezing a layout, and what they do for crowded problems."""

from itertools import islice
from random import Random

import numpy as np
import pytest

from benchmarks.families import CAPACITY, cuts, nested, tiling, variant
from memplan.planning.layout import check_layout
from memplan.planning.planner import SearchOptions
from memplan.planning.problem import Problem
from memplan.planning.search.blocks import glue
from memplan.planning.search.effort import Effort
from memplan.planning.search.part import Part
from memplan.planning.search.squeeze import squeeze
from tests.planning.oracle import optimum, planned, small_problem


def glued(problem, bold=False, net=None):
    return glue(problem, Effort(SearchOptions()), bold, net)


def solid(problem):
    """As a part would have it: nothing empty, and sorted by first step."""
    kept = np.flatnonzero(problem.size)
    return problem.select(kept[np.argsort(problem.first[kept], kind="stable")])


def alike(seed, scale=1):
    """Few sizes and lifetimes, so that much can be glued, with awkward alignments and pins."""
    random = Random(seed)
    alignments = random.choice([[1], [4], [1, 2, 8], [2, 3, 6], [4, 6]])
    rows = [
        (first, first + random.randint(0, 2), random.randint(1, 6), random.choice(alignments))
        for first in sorted(random.choices(range(8), k=random.randint(1, 60)))
    ]
    first, last, size, alignment = np.array(rows).T
    columns = first, last, size * scale, alignment
    offsets = planned(Problem(*columns), "skyline").offsets
    pinned = np.random.default_rng(seed).random(len(rows)) < random.choice([0, 0.1, 0.5])
    return Problem(*columns, np.where(pinned, offsets, -1))


def squeezed(problem, turns):
    part = Part(problem, planned(problem, "skyline").offsets, Effort(SearchOptions()), 0)
    steps = islice(squeeze(part), turns)
    while part.peak > part.goal and next(steps, True) is None:
        assert check_layout(problem, part.offsets).valid
    return part


def test_a_stack_is_made_for_a_join_or_else_only_boldly():
    problem = Problem([0, 2, 2, 7, 7], [1, 4, 4, 8, 8], [30, 10, 20, 5, 6])
    blocks = glued(problem)
    assert blocks.problem.size.tolist() == [30, 5, 6]
    assert blocks.expand(np.array([100, 0, 5])).tolist() == [100, 100, 110, 0, 5]
    assert glued(problem, bold=True).problem.size.tolist() == [30, 11]


@pytest.mark.parametrize("number", range(4))
def test_large_matches_are_glued_before_small_ones_in_any_order(number):
    """The 8 at step 1 could join the 8 after it, but with the 291 it matches the 299 before."""
    problem = variant(Problem([0, 1, 1, 2], [0, 1, 1, 2], [299, 291, 8, 8]), number)
    assert sorted(glued(problem).problem.size.tolist()) == [8, 299]


@pytest.mark.parametrize(("scale", "blocks"), [(1, 4), (1000, 2)])
def test_some_of_a_lifetime_are_stacked_only_if_the_match_is_unlikely_by_chance(scale, blocks):
    problem = Problem([0, 1, 1, 1], [0, 1, 1, 1], [5 * scale, 2 * scale, 3 * scale, 7])
    assert len(glued(problem).problem) == blocks


def test_a_buffer_joins_a_pin_only_where_no_other_pin_is():
    free = glued(Problem([0, 1], [0, 1], 2 * [8], 1, [16, -1])).problem
    assert (free.last.tolist(), free.pin.tolist()) == ([1], [16])
    assert len(glued(Problem([0, 1, 1], [0, 1, 1], [8, 8, 3], 1, [16, -1, 20])).problem) == 3


@pytest.mark.parametrize("scale", [1, 2**53])
def test_any_layout_of_blocks_is_a_safe_one_of_their_buffers(scale):
    saved = 0
    for seed in range(150):
        problem = alike(seed, scale)
        blocks = glued(problem)
        bolder = glued(blocks.problem, True, blocks.net)
        layout = planned(bolder.problem, "skyline")
        offsets = blocks.expand(bolder.expand(layout.offsets))
        assert layout.valid
        assert check_layout(problem, offsets).valid
        assert problem.peak_of(offsets) == layout.peak_bytes
        saved += len(problem) - len(bolder.problem)
    assert saved > 1000


@pytest.mark.parametrize("scale", [1, 2**53])
def test_squeezing_keeps_pins_and_alignment(scale):
    lowered = 0
    for seed in range(30):
        problem = alike(seed, scale)
        lowered += squeezed(problem, 3).peak < planned(problem, "skyline").peak_bytes
    assert lowered > 3


def test_squeezing_moves_a_buffer_that_has_thousands_of_neighbours():
    short = tiling(3000, 0, holes=0.2)
    rows = zip(short.columns[:3], (0, short.last.max() - 5, CAPACITY // 100), strict=True)
    problem = solid(Problem(*(np.append(column, value) for column, value in rows)))
    offsets = planned(problem, "skyline").offsets.copy()
    offsets[(problem.last - problem.first).argmax()] = peak = problem.peak_of(offsets)
    part = Part(problem, offsets, Effort(SearchOptions()), 0)
    for _ in islice(squeeze(part), 40):
        assert check_layout(problem, part.offsets).valid
    assert part.peak < peak


def test_squeezing_alone_finds_the_optimum_of_small_problems():
    problems = [solid(small_problem(seed)) for seed in range(100)]
    for problem in filter(len, problems):
        assert squeezed(problem, 8).peak == optimum(problem)


def test_an_arena_cut_into_a_thousand_is_put_together_again():
    assert planned(cuts(1000, 20)[0], effort=0.1).peak_bytes <= CAPACITY * 1.01


@pytest.mark.parametrize("options", [{}, {"aligned": True}, {"pinned": 0.1}], ids=str)
def test_crowded_problems_come_close_to_the_layout_they_were_cut_from(options):
    problem, known = cuts(300, 20, holes=0.1, **options)
    layout = planned(problem, effort=0.15)
    assert layout.valid
    assert layout.lower_bound_bytes <= known
    assert layout.peak_bytes <= known * 1.03


def test_the_gaps_between_thousands_of_pins_are_filled():
    problem, known = nested(3000, 0, pinned=0.3)
    layout = planned(problem, effort=0)
    assert layout.valid
    assert layout.peak_bytes <= known * 1.001
