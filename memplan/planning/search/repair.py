"""Lowering the top of a large layout by searching only around it.

A repair frees some of the highest buffers near the topmost one. The buffers around them become
pins, and the exact search packs the free ones under a lower peak. How many are freed, and from how
wide a stretch of time, is drawn at random, and grows with each failure.

A repair cannot close a gap deep in a stack of long-lived buffers. So when repairs stall they
begin again from an *anchored* skyline: one that first stacks the buffers spanning the most crowded
stretch of time, which leaves no gap among them there.
"""

from collections.abc import Callable, Iterator
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.exact import Answer, ExactSearch
from memplan.planning.search.part import Part
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.sections import Ints, covering_max, distinct

_FEWEST_FREED = 24
"""The first repair frees this many buffers, and each failure doubles the number."""
_GROWTH_STEPS = 7
"""After this many failures in a row, the repairs of a layout have stalled."""
_MOST_BUFFERS = 2500
"""A repair is not tried if its free buffers and pins together are more than this."""
_PASSES = 200
"""Reranking starts afresh after this many passes, which also keeps its weights within range."""


def improve_locally(part: Part) -> Iterator[None]:
    anchored = _anchored_plans(part)
    while True:
        yield from _repairs(part, part.offsets)
        for offsets in islice(anchored, 8):
            peak = part.problem.peak_of(offsets)
            part.learn(Answer(offsets))
            yield
            # A pass costs far less than repairs, so they go only to plans that are near.
            if peak - part.goal <= max(2 * (part.peak - part.goal), part.goal // 100):
                yield from _repairs(part, offsets)


def _repairs(part: Part, offsets: Ints) -> Iterator[None]:
    """Repair this layout, which need not be the best, until that stalls."""
    failures = 0
    while failures < _GROWTH_STEPS:
        peak = part.problem.peak_of(offsets)
        # Half way from the best peak is progress too, and more often within reach.
        ambitious = peak > part.peak or failures == 0 or part.random.random() < 0.5
        target = part.goal if ambitious else (part.goal + part.peak - 1) // 2
        if peak > part.peak and part.random.random() < 0.3:
            target = part.peak - 1
        repaired = _repair(part, offsets, _FEWEST_FREED << failures, target)
        if repaired is None:
            failures += 1
        else:
            offsets, failures = repaired, failures // 2
            part.learn(Answer(offsets))
        yield


def _repair(part: Part, offsets: Ints, count: int, target: int) -> Ints | None:
    problem, (_, _, lo, hi) = part.problem, part.problem.sections
    part.effort.spend(250_000 + 8 * len(problem))
    top = offsets + problem.size
    topmost = int(top.argmax())
    reach = count << int(4 * part.random.random() * part.random.random())
    start, end = part.stretch(part.fullest_section(topmost), reach)
    near = np.flatnonzero((lo <= end) & (hi >= start) & (problem.pin == UNPINNED))
    part.effort.count(60 * len(near))
    highest = near[np.argsort(-top[near], kind="stable")[:count]]
    width = end - start
    short = highest[(lo[highest] >= start - width) & (hi[highest] <= end + width)]
    for free in (highest, distinct(np.append(short, topmost))):
        around = _surroundings(part, offsets, free, target)
        if len(around) <= min(8 * count, _MOST_BUFFERS):
            search = ExactSearch(around, part.effort, part.random)
            if (found := search.settle(target, 3).offsets) is None:
                return None
            offsets = offsets.copy()
            offsets[free] = found[: len(free)]
            return offsets
    return None


def _surroundings(part: Part, offsets: Ints, free: Ints, target: int) -> Problem:
    """The free buffers, then pins for all that is in their way. None may go below the lowest."""
    problem, (_, _, lo, hi) = part.problem, part.problem.sections
    start, end, ground = lo[free].min(), hi[free].max(), offsets[free].min()
    in_the_way = (
        (lo <= end) & (hi >= start) & (offsets < target) & (offsets + problem.size > ground)
    )
    in_the_way[free] = False
    fixed = np.flatnonzero(in_the_way)
    part.effort.count(4 * len(problem) + 200 * len(fixed))
    boxes = np.array(
        [
            np.append(np.maximum(lo[fixed], start), start),
            np.append(np.minimum(hi[fixed], end), end),
            np.append(np.maximum(offsets[fixed], ground), 0),
            np.append(np.minimum(offsets[fixed] + problem.size[fixed], target), ground),
        ]
    )
    first, last, bottom, top = _fused(boxes[:, boxes[2] < boxes[3]])
    return Problem(
        np.append(lo[free], first),
        np.append(hi[free], last),
        np.append(problem.size[free], top - bottom),
        np.append(problem.alignment[free], np.ones_like(first)),
        np.append(problem.pin[free], bottom),
    )


def _fused(boxes: Ints) -> Ints:
    """Join boxes (rows: first, last, bottom, top) of one lifetime that lie on one another."""
    boxes = boxes[:, np.lexsort(boxes[2::-1])]
    opens = np.ones(boxes.shape[1], dtype=bool)
    opens[1:] = (boxes[:2, 1:] != boxes[:2, :-1]).any(axis=0) | (boxes[2, 1:] != boxes[3, :-1])
    return np.vstack([boxes[:3, opens], boxes[3, np.roll(opens, -1)]])


def _anchored_plans(part: Part) -> Iterator[Ints]:
    problem, random = part.problem, part.random.random
    _, load, lo, hi = problem.sections
    directions = [SkylinePasses(problem, part.effort.spend, each) for each in (False, True)]
    for passes in cycle(directions):
        crowded = np.flatnonzero(load >= load.max() * (1 - 0.06 * random() * random()))
        weight = problem.size.astype(np.float64)
        for _ in range(1 + int(3 * random())):
            weight = np.sqrt(weight)
        priority = (hi - lo + 1) * weight
        priority[(lo <= crowded[0]) & (hi >= crowded[-1])] *= 2.0**64
        yield passes.run(priority)


def rerank(
    part: Part, greedy: Callable[[NDArray[np.float64]], Ints] | None = None
) -> Iterator[None]:
    """Buffers that end high gain weight, and so do their sections, for every buffer in them.

    `greedy` makes a layout from priorities. The default is a skyline pass.
    """
    problem, random = part.problem, part.random.random
    _, load, lo, hi = problem.sections
    while True:
        run = greedy or SkylinePasses(problem, part.effort.spend, random() < 0.5).run
        weight, section_weight = np.sqrt(np.sqrt(problem.size)), np.ones(len(load))
        for _ in range(_PASSES):
            before = np.append(0, np.cumsum(section_weight))
            offsets = run((before[hi + 1] - before[lo]) * weight)
            part.learn(Answer(offsets))
            yield
            part.effort.spend(150_000 + 60 * len(problem))
            excess = np.maximum(offsets + problem.size - (part.goal + part.peak) // 2, 0)
            weight[excess > 0] *= 1 + 0.5 * random()
            section_weight *= 1 + 0.3 * covering_max(lo, hi, excess, len(load)) / excess.max()
