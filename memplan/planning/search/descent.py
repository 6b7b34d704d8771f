"""Which peaks to ask the exact search about.

The bound is often reachable, and a search that has no room to waste prunes best, so one line of
runs *aims* at the goal itself. Meanwhile a second line *descends* from the best layout, in strides
that shorten as they get harder. Its last stride is one byte, which proves the layout optimal.
"""

from collections.abc import Iterator

from memplan.planning.search.exact import ExactSearch
from memplan.planning.search.part import Part

_HEAD_START = 2_000_000
"""Aiming gets this much work before the descent begins, which is all that most parts need."""
_HOPEFUL, _DOUBTFUL = 5, 1 / 8
"""The work of aiming for each unit of the descent's, while there is hope for the goal and after."""
_FAIR_TRY = 150_000_000
"""The goal is doubted after this much aiming, or as soon as a lower goal has been refuted."""
_NEAR = 50
"""Blocks that have come within 1/50 of the goal stay hopeful, however long they have aimed."""
_SHORTEST_STRIDE = 6
"""A stride is halved at most this many times. The one after that is a single byte."""
_MOST_BUFFERS, _MOST_COVER = 50_000, 100_000_000
"""A step of the kernel takes too long with more buffers, or more sections summed over them."""


def search_exactly(part: Part) -> Iterator[None]:
    _, _, lo, hi = part.problem.sections
    if len(lo) > _MOST_BUFFERS or (hi - lo).sum() > _MOST_COVER:
        return
    search = ExactSearch(part.problem, part.effort, part.random)
    aim, descend = _aim(part, search), _descend(part, search)
    aiming = descending = 0
    while True:
        before = part.effort.work
        if aiming <= _work_to_aim(part, descending):
            next(aim)
            aiming += part.effort.work - before
        else:
            next(descend)
            descending += part.effort.work - before
        yield


def _work_to_aim(part: Part, descending: int) -> float:
    """How much work aiming should have had, once the descent has had this much."""
    if part.goal == part.bound > part.plain_bound:
        return _DOUBTFUL * descending
    hopeful = _HEAD_START + _HOPEFUL * descending
    if part.glued and part.peak - part.goal < part.goal // _NEAR:
        return hopeful
    return min(hopeful, _FAIR_TRY + _DOUBTFUL * descending)


def _aim(part: Part, search: ExactSearch) -> Iterator[None]:
    while True:
        goal = part.goal
        for answer in search.runs(goal):
            part.learn(answer)
            yield
            if part.goal != goal:
                break


def _descend(part: Part, search: ExactSearch) -> Iterator[None]:
    """A stride is the gap to the goal, halved `halvings` times.

    It is halved again once it has taken a quarter as much work as all the strides before it.
    """
    halvings, total = 1, 0
    while True:
        last_stride = halvings > _SHORTEST_STRIDE
        target = part.peak - (1 if last_stride else max((part.peak - part.goal) >> halvings, 1))
        runs, started = search.runs(target, part.offsets), total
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
