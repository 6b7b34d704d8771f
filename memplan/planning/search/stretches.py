"""Pairwise searches of one stretch of time, for problems too large to be searched whole.

With its surroundings pinned, a stretch gives a lower layout. Taken alone, it gives a bound.
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.choices import count_meetings
from memplan.planning.search.exact import Answer
from memplan.planning.search.pairwise import Pairs, PairSearch
from memplan.planning.search.part import Part
from memplan.planning.search.peeling import Peeling
from memplan.planning.sections import Ints

_FEWEST_FREED = 16
_GROWTH_STEPS = 4
_MOST_MEETINGS = 50_000


def repair_pairs(part: Part) -> Iterator[None]:
    """A target holds until every buffer is below it. Failures free more, and then ask for less."""
    offsets, halvings, random = part.offsets, 1, part.random.random
    while True:
        target = part.peak - max((part.peak - part.goal) >> halvings, 1)
        failures = 0
        while part.peak > target >= part.goal and failures < 2 * _GROWTH_STEPS:
            if part.problem.peak_of(offsets) > part.peak:
                offsets = part.offsets
            freed = _FEWEST_FREED << min(failures // 2, int(_GROWTH_STEPS * random()))
            repaired = _repair(part, offsets, freed, target)
            if repaired is None:
                failures += 1
            else:
                offsets, failures = repaired, 0
                part.learn(Answer(offsets))
            yield
        halvings = halvings % 7 + 1 if failures else max(halvings - 1, 1)


def _repair(part: Part, offsets: Ints, freed: int, target: int) -> Ints | None:
    """Free the highest buffers near the topmost, pin those in their way, and search."""
    problem, (_, _, lo, hi), random = part.problem, part.problem.sections, part.random.random
    part.effort.spend(300_000 + 15 * len(problem))
    top = offsets + problem.size
    topmost = int(top.argmax())
    centre = lo[topmost] + int(random() * (hi[topmost] - lo[topmost] + 1))
    start, end = part.stretch(centre, int(2 * freed * random()))
    near = np.flatnonzero((lo <= end) & (hi >= start) & (problem.pin == UNPINNED))
    free = near[np.argsort(-top[near], kind="stable")[:freed]]
    ground = int(offsets[free].min())
    around = np.flatnonzero((lo <= hi[free].max()) & (hi >= lo[free].min()) & (top > ground))
    part.effort.count(60 * len(near) + 200 * len(around))
    pin = offsets.copy()
    pin[free] = UNPINNED
    few = problem.select(around)
    few = Problem(
        *few.columns[:4], pin[around], pieces=few.pieces, distances=few.distances, base=few.base
    )
    if count_meetings(few) > _MOST_MEETINGS:
        return None
    guide = offsets[around] if random() < 0.5 else None
    search = PairSearch(Pairs(few, part.effort, ground), guide)
    for answer in islice(search.within(target), 3 * freed // _FEWEST_FREED):
        if answer.offsets is not None:
            offsets = offsets.copy()
            offsets[around] = answer.offsets
            return offsets
    return None


def bound_by_stretches(part: Part) -> Iterator[None]:
    """What the buffers around the topmost cannot fit in, the whole cannot either."""
    problem, (_, _, lo, hi), random = part.problem, part.problem.sections, part.random.random
    for turn in count():
        part.effort.spend(200_000 + 15 * len(problem))
        topmost = int((part.offsets + problem.size).argmax())
        start, end = part.stretch(part.fullest_section(topmost), 8 << int(5 * random()))
        few = problem.select((lo <= end) & (hi >= start))
        if len(few) < len(problem):
            part.effort.spend(300_000 + 300 * len(few))
            yield from _refute(part, Peeling(few), 2 + turn // 4)
        yield


def _refute(part: Part, few: Peeling, slices: int) -> Iterator[None]:
    """If the goal is out of their reach, bisect for the least peak that is not."""
    if count_meetings(few.rest) > _MOST_MEETINGS:
        return
    pairs, target, beyond = Pairs(few.rest, part.effort), part.goal, part.peak
    while target < beyond:
        *_, answer = Answer(), *islice(PairSearch(pairs).within(target - few.height), slices)
        if answer.bound:
            part.learn(Answer(bound=answer.bound + few.height))
        yield
        beyond = min(beyond if answer.bound else target, part.peak)
        target = (part.goal + beyond) // 2 if part.goal < beyond else beyond
