"""Which peaks to ask the exact search about.

The bound is often reachable, and a search that has no room to waste prunes best, so the goal
itself is tried first. Meanwhile a second line of runs works down from the best layout, in strides
that shorten as they get harder. Its last stride is one byte, which proves the layout optimal.
"""

from collections.abc import Iterator

from memplan.planning.search.exact import ExactSearch
from memplan.planning.search.part import Part

_FAIR_TRY = 150_000_000
"""Work after which the goal looks out of reach, and gets a smaller share."""
_NEAR = 100
"""Blocks that have come within 1/100 of the goal go on aiming at it."""
_SHORTEST_STRIDE = 6
_MOST_BUFFERS = 50_000
_MOST_COVER = 100_000_000
"""Sections summed over buffers. Beyond these two, one step of the kernel takes too long."""


def search_exactly(part: Part) -> Iterator[None]:
    _, _, lo, hi = part.problem.sections
    if len(lo) > _MOST_BUFFERS or (hi - lo).sum() > _MOST_COVER:
        return
    search = ExactSearch(part.problem, part.effort, part.random, part.glued)
    aim, descend = _aim(part, search), _descend(part, search)
    aiming = descending = 0
    while True:
        before, refuted = part.effort.work, part.goal == part.bound > part.plain_bound
        near = part.glued and part.peak - part.goal < part.goal // _NEAR
        fair = 3 * descending if near else min(3 * descending, _FAIR_TRY)
        if aiming <= (0 if refuted else fair) + descending // 8:
            next(aim)
            aiming += part.effort.work - before
        else:
            next(descend)
            descending += part.effort.work - before
        yield


def _aim(part: Part, search: ExactSearch) -> Iterator[None]:
    while True:
        goal = part.goal
        for answer in search.runs(goal, part.plain_bound):
            part.learn(answer)
            yield
            if part.goal != goal:
                break


def _descend(part: Part, search: ExactSearch) -> Iterator[None]:
    """A stride is the gap to the goal, halved `halvings` times."""
    halvings, total = 1, 0
    while True:
        last_stride = halvings > _SHORTEST_STRIDE
        target = part.peak - (1 if last_stride else max((part.peak - part.goal) >> halvings, 1))
        runs, started = search.runs(target, part.plain_bound, part.offsets), total
        while True:
            before = part.effort.work
            answer = next(runs)
            total += part.effort.work - before
            part.learn(answer)
            yield
            if answer.bound:
                halvings = _SHORTEST_STRIDE + 1
            elif part.peak <= target:
                halvings = 2 if last_stride else max(halvings - 1, 1)
            elif not last_stride and total > started + started // 4:
                halvings += 1
            elif target >= part.goal:
                continue
            break
