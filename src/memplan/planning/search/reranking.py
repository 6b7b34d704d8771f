"""More skyline passes, each ranking higher whatever stuck out in the ones before."""

from collections.abc import Iterator

import numpy as np

from memplan.planning.planners.skyline import SkylinePasses
from memplan.planning.search.exact import Answer
from memplan.planning.search.piece import Piece
from memplan.planning.sections import covering_max

_PASSES = 200
"""Before starting afresh, which also keeps the weights within range."""


def rerank(piece: Piece) -> Iterator[None]:
    """Buffers that end high gain weight, and so do their sections, for every buffer in them."""
    problem, random = piece.problem, piece.random.random
    _, load, lo, hi = problem.sections
    while True:
        passes = SkylinePasses(problem, piece.effort.spend, random() < 0.5)
        weight, section_weight = np.sqrt(np.sqrt(problem.size)), np.ones(len(load))
        for _ in range(_PASSES):
            before = np.append(0, np.cumsum(section_weight))
            offsets = passes.run((before[hi + 1] - before[lo]) * weight)
            piece.learn(Answer(offsets))
            yield
            piece.effort.spend(150_000 + 60 * len(problem))
            excess = np.maximum(offsets + problem.size - (piece.goal + piece.peak) // 2, 0)
            weight[excess > 0] *= 1 + 0.5 * random()
            section_weight *= 1 + 0.3 * covering_max(lo, hi, excess, len(load)) / excess.max()
