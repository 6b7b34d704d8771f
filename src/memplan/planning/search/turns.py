"""Sharing work among strategies."""

from collections.abc import Callable, Iterator, Sequence
from math import inf

from memplan.planning.search.effort import Effort

_HEAD_START = 1_000_000


def take_turns(
    effort: Effort, strategies: Sequence[Iterator[None]], shares: Callable[[], Sequence[float]]
) -> Iterator[None]:
    """Advance strategies by work in proportion to their shares. The largest share goes first.

    A strategy that has nothing to offer may end, though not all of them.
    """
    work: list[float] = [_HEAD_START] * len(strategies)
    while True:
        used = [done / share for done, share in zip(work, shares(), strict=True)]
        turn = used.index(min(used))
        before = effort.work
        ended = next(strategies[turn], True)
        work[turn] += inf if ended else effort.work - before
        yield
