"""Bounds from a few buffers taken alone: what they cannot fit in, the whole cannot either.

Why a peak is out of reach usually lies in a few full sections close together. Searched without
the rest, they give the proof at once; with it, the proof is repeated for every choice elsewhere.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from memplan.planning.search.exact import Answer, ExactSearch
from memplan.planning.search.piece import Piece
from memplan.planning.search.reduction import Reduction
from memplan.planning.sections import distinct

_MOST_BUFFERS = 400


def bound_share(piece: Piece) -> float:
    """How much work `raise_bound` deserves: more, once only some padding is in question."""
    return 1 / 2 if piece.peak - piece.goal < 4 * piece.widest_alignment - 4 else 1 / 16


def raise_bound(piece: Piece) -> Iterator[None]:
    """Try random choices of the fullest sections in a stretch of time, at ever greater length."""
    problem, random = piece.problem, piece.random.random
    _, load, lo, hi = problem.sections
    for turn in count():
        piece.effort.spend(50_000 + 15 * len(problem))
        topmost = int((piece.offsets + problem.size).argmax())
        centre = piece.fullest_section(topmost) if random() < 0.5 else int(load.argmax())
        start, end = piece.stretch(centre, 16 << int(4 * random()))
        loads = distinct(load[start : end + 1])
        full = np.zeros(len(load) + 1, dtype=np.int64)
        least = loads[-1 - int(len(loads) * random() * random())]
        full[start + 1 : end + 2] = load[start : end + 1] >= least
        before = np.cumsum(full)
        chosen = np.flatnonzero(before[hi + 1] > before[lo])
        if before[-1] > 1 and len(chosen) < len(problem):
            piece.effort.spend(300_000 + 400 * len(chosen))
            yield from _refute(piece, Reduction(problem.select(chosen)), 3 + turn // 2)
        yield


def _refute(piece: Piece, few: Reduction, runs: int) -> Iterator[None]:
    """If the goal is out of their reach, bisect for the least peak that is not."""
    if len(few.rest) > _MOST_BUFFERS:
        return
    search = ExactSearch(few.rest, piece.effort, piece.random)
    target, beyond = piece.goal, piece.peak
    while True:
        if bound := search.settle(target - few.base, runs).bound:
            piece.learn(Answer(bound=bound + few.base))
        else:
            beyond = target
        yield
        beyond = min(beyond, piece.peak)
        if piece.goal >= beyond:
            return
        target = beyond - 1 if beyond == piece.peak else (piece.goal + beyond) // 2
