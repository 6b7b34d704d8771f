"""Bounds from a few buffers taken alone: what they cannot fit in, the whole cannot either.

Why a peak is out of reach usually lies in a few full sections close together. Searched without
the rest, they give the proof at once; with it, the proof is repeated for every choice elsewhere.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from memplan.planning.search.exact import Answer, ExactSearch
from memplan.planning.search.part import Part
from memplan.planning.search.reduction import Reduction
from memplan.planning.sections import distinct

_MOST_BUFFERS = 400
"""A choice of sections with more buffers is skipped, as a proof for it would take too long."""


def bound_share(part: Part) -> float:
    """How much work `raise_bound` deserves: more, once only some padding is in question."""
    return 1 / 2 if part.peak - part.goal < 4 * part.widest_alignment - 4 else 1 / 16


def raise_bound(part: Part) -> Iterator[None]:
    """Try random choices of the fullest sections in a stretch of time, at ever greater length."""
    problem, random = part.problem, part.random.random
    _, load, lo, hi = problem.sections
    for turn in count():
        part.effort.spend(50_000 + 15 * len(problem))
        topmost = int((part.offsets + problem.size).argmax())
        centre = part.fullest_section(topmost) if random() < 0.5 else int(load.argmax())
        start, end = part.stretch(centre, 16 << int(4 * random()))
        loads = distinct(load[start : end + 1])
        full = np.zeros(len(load) + 1, dtype=np.int64)
        least = loads[-1 - int(len(loads) * random() * random())]
        full[start + 1 : end + 2] = load[start : end + 1] >= least
        before = np.cumsum(full)
        chosen = np.flatnonzero(before[hi + 1] > before[lo])
        if before[-1] > 1 and len(chosen) < len(problem):
            part.effort.spend(300_000 + 400 * len(chosen))
            yield from _refute(part, Reduction(problem.select(chosen)), 3 + turn // 2)
        yield


def _refute(part: Part, few: Reduction, runs: int) -> Iterator[None]:
    """If the goal is out of their reach, bisect for the least peak that is not."""
    if len(few.rest) > _MOST_BUFFERS:
        return
    search = ExactSearch(few.rest, part.effort, part.random)
    target, beyond = part.goal, part.peak
    while True:
        if bound := search.settle(target - few.height, runs).bound:
            part.learn(Answer(bound=bound + few.height))
        else:
            beyond = target
        yield
        beyond = min(beyond, part.peak)
        if part.goal >= beyond:
            return
        target = beyond - 1 if beyond == part.peak else (part.goal + beyond) // 2
