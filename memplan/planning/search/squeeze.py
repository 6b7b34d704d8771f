"""Lowering the peak a stride at a time, by the reinsertion kernel. It proves nothing."""

from collections.abc import Iterator

import numpy as np

from memplan.planning.kernels import cells
from memplan.planning.kernels.reinsertion import Reinsertion
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part
from memplan.planning.sections import count_pairs

_SLICE = 2_000_000
"""The work of one turn, after which the other strategies get theirs."""
_MOST_PAIRS = 2_000_000
"""The kernel lists every pair of buffers that are live together, so larger parts are skipped."""
_LONGEST_STRIDE = 100
"""A stride is at most the peak divided by this."""


def squeeze(part: Part) -> Iterator[None]:
    """A stride that takes long is halved. What has been done toward it is kept."""
    problem, (step, _, lo, hi) = part.problem, part.problem.sections
    if (pairs := count_pairs(lo, hi)) > _MOST_PAIRS:
        return
    weight = np.sqrt((hi - lo + 1.0) * problem.size)
    weight = 1 + weight / weight.max() * 2**20
    columns = map(cells, (lo, hi, problem.size, problem.alignment, problem.pin, weight))
    kernel = Reinsertion(len(step), pairs, int(part.random.random() * 2**30), *columns)
    capacity, halvings, started, counted = part.peak, 0, 0, 0
    while True:
        if part.peak <= capacity:
            kernel.load(cells(part.offsets))
        stride = min(part.peak // _LONGEST_STRIDE, part.peak - part.goal) >> halvings
        capacity = part.peak - max(stride, 1)
        kernel.limit(capacity)
        if kernel.advance(_SLICE):
            part.learn(Answer(np.array(kernel.offsets, dtype=np.int64)))
            halvings, started = max(halvings - 1, 0), kernel.work
        elif kernel.work > started + started // 2 + 20 * _SLICE and stride > 1:
            halvings, started = halvings + 1, kernel.work
        part.effort.count(20_000 + kernel.work - counted)
        counted = kernel.work
        yield
