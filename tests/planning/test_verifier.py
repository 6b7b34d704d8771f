import itertools

import numpy as np
import pytest

from memplan.planning.verifier import LISTED_OVERLAPS, Overlap, verify


def pairwise(first, last, size, offset):
    for a, b in itertools.combinations(range(len(size)), 2):
        steps = max(first[a], first[b]), min(last[a], last[b])
        span = max(offset[a], offset[b]), min(offset[a] + size[a], offset[b] + size[b])
        if steps[0] <= steps[1] and span[0] < span[1]:
            yield Overlap(a, b, steps, span)


@pytest.mark.parametrize("seed", range(10))
def test_the_verifier_agrees_with_a_pairwise_check(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        count = rng.integers(0, 14)
        first = rng.integers(0, 10, count)
        last = first + rng.integers(0, 4, count)
        size, offset = rng.integers(0, 6, count), rng.integers(0, 24, count)
        alignment = rng.choice([1, 1, 1, 2, 3], count)
        verdict = verify(first, last, size, alignment, offset)
        expected = list(pairwise(first, last, size, offset))
        assert sorted(verdict.overlaps) == expected
        assert verdict.overlap_count == len(expected)
        assert verdict.misaligned == tuple(i for i in range(count) if offset[i] % alignment[i])
        assert verdict.safe == (not expected and not verdict.misaligned)


def test_a_long_list_of_overlaps_is_cut_but_counted():
    zeros, ones = np.zeros(20_000, dtype=np.int64), np.ones(20_000, dtype=np.int64)
    verdict = verify(zeros, zeros, ones, ones, zeros)
    assert verdict.overlap_count == 20_000 * 19_999 // 2
    assert len(verdict.overlaps) == LISTED_OVERLAPS
