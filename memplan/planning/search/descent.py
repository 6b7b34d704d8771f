"""Which peaks to ask the exact search about.

The bound is often reachable, and a search that has no room to waste prunes best, so the goal
itself is tried first. Meanwhile a second line of runs works down from the best layout, in strides
that shorten as they get harder. Its last stride is one byte, which proves the layout optimal.
"""

from collections.abc import Iterator

from memplan.planning.search.exact import ExactSearch
from memplan.planning.search.piece import Piece

_FAIR_TRY = 150_000_000
"""Work after which the goal looks out of reach, and gets a smaller share."""
_SHORTEST_STRIDE = 6
_MOST_BUFFERS = 50_000
_MOST_COVER = 100_000_000
"""Sections summed over buffers. Beyond these two, one step of the kernel takes too long."""


def search_exactly(piece: Piece) -> Iterator[None]:
    _, _, lo, hi = piece.problem.sections
    if len(lo) > _MOST_BUFFERS or (hi - lo).sum() > _MOST_COVER:
        return
    search = ExactSearch(piece.problem, piece.effort, piece.random)
    aim, descend = _aim(piece, search), _descend(piece, search)
    aiming = descending = 0
    while True:
        before, refuted = piece.effort.work, piece.goal == piece.bound > piece.plain_bound
        if aiming <= (0 if refuted else min(3 * descending, _FAIR_TRY)) + descending // 8:
            next(aim)
            aiming += piece.effort.work - before
        else:
            next(descend)
            descending += piece.effort.work - before
        yield


def _aim(piece: Piece, search: ExactSearch) -> Iterator[None]:
    while True:
        goal = piece.goal
        for answer in search.runs(goal, piece.plain_bound):
            piece.learn(answer)
            yield
            if piece.goal != goal:
                break


def _descend(piece: Piece, search: ExactSearch) -> Iterator[None]:
    """A stride is the gap to the goal, halved `halvings` times."""
    halvings, total = 1, 0
    while True:
        last_stride = halvings > _SHORTEST_STRIDE
        target = piece.peak - (1 if last_stride else max((piece.peak - piece.goal) >> halvings, 1))
        runs, started = search.runs(target, piece.plain_bound, piece.offsets), total
        while True:
            before = piece.effort.work
            answer = next(runs)
            total += piece.effort.work - before
            piece.learn(answer)
            yield
            if answer.bound:
                halvings = _SHORTEST_STRIDE + 1
            elif piece.peak <= target:
                halvings = 2 if last_stride else max(halvings - 1, 1)
            elif not last_stride and total > started + started // 4:
                halvings += 1
            elif target >= piece.goal:
                continue
            break
