"""Sharing work among strategies."""

from collections.abc import Callable, Iterator, Sequence

from memplan.planning.search.effort import Effort

_HEAD_START = 1_000_000


def take_turns(
    effort: Effort, strategies: Sequence[Iterator[None]], shares: Callable[[], Sequence[float]]
) -> Iterator[None]:
    """Advance strategies by work in proportion to their shares. The largest share goes first."""
    work = [_HEAD_START] * len(strategies)
    while True:
        used = [done / share for done, share in zip(work, shares(), strict=True)]
        turn = used.index(min(used))
        before = effort.work
        next(strategies[turn])
        work[turn] += effort.work - before
        yield
