"""Spilling by rule, for inputs of any size.

Every buffer starts in its first choice. Pool by pool, a sweep over time evicts buffers to their
next choice wherever too much is live, and those that turn out to fit after all come back. If
the plan then still overflows, through alignment or holes, the sweep is repeated with less room.
"""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from memplan.planning.sections import Ints
from memplan.pool.spilling.choices import Choices

_ROUNDS = 12


def greedy_homes(choices: Choices, work: int) -> Iterator[Ints]:
    """One assignment for each of a few orders of eviction; coarser ones once past `work`."""
    size, touches = choices.size, choices.touches
    _, _, lo, hi = choices.sections
    area = size.astype(np.float64) * (hi - lo + 1)
    for keys in (
        (-size, touches),  # least touched
        (touches / np.maximum(area, 1),),  # frees most for each touch
        (touches, -hi),  # in the way longest
        (touches, size),  # smallest
    ):
        rank = np.empty(len(size), dtype=np.int64)
        rank[np.lexsort(keys)] = np.arange(len(size))
        homes = choices.preferred.copy()
        for _ in range(1 if choices.later_pools else len(choices.pools)):
            for pool in range(len(choices.pools)):
                homes = _relieved(choices, pool, homes, rank, work)
        yield homes


def _relieved(choices: Choices, pool: int, homes: Ints, rank: Ints, work: int) -> Ints:
    """Evict until the pool's plan fits: step the room down, then bisect back up."""
    capacity = room = choices.capacity[pool]
    if choices.pools[pool].capacity is None:
        return homes
    enough, too_much, cut = -1, capacity + 1, 0
    best = None
    for _ in range(_ROUNDS):
        attempt = _evicted(choices, pool, homes, rank, room)
        layout = choices.plan(pool, attempt)
        hurried = choices.work > work
        live = int(choices.load(pool, attempt).max(initial=0))
        if layout.peak_bytes <= capacity or live > room:  # or nothing more can go
            best, enough = attempt, room
        else:
            too_much = live
            cut = max(2 * cut, 1, (layout.peak_bytes - capacity) // (1 if hurried else 4))
        if too_much - enough <= 1 + capacity // 256 or (hurried and best is not None):
            break
        middle = (enough + too_much) // 2
        room = max(too_much - cut, middle) if best is None else middle
    return _evicted(choices, pool, homes, rank, -1) if best is None else best


def _evicted(choices: Choices, pool: int, homes: Ints, rank: Ints, room: int) -> Ints:
    load, homes = choices.load(pool, homes), homes.copy()
    lo, hi, extent = (c.tolist() for c in (*choices.sections[2:], choices.extent[pool]))
    movable = [
        i
        for i in np.flatnonzero(homes == pool).tolist()
        if choices.allowed[i][-1] != pool and extent[i]
    ]
    choices.work += 10 * len(movable)
    movable.sort(key=lambda i: -lo[i])
    live: list[tuple[int, int]] = []
    evicted = []
    for section in np.flatnonzero(load > room).tolist():
        while movable and lo[movable[-1]] <= section:
            heappush(live, (int(rank[movable[-1]]), movable.pop()))
        while live and load[section] > room:
            i = heappop(live)[1]
            if hi[i] >= section:
                choices.shift(load, pool, i, -1)
                evicted.append(i)
    for i in sorted(evicted, key=lambda i: -rank[i]):
        if choices.shift(load, pool, i, 1).max() > room:
            choices.shift(load, pool, i, -1)
            homes[i] = choices.allowed[i][choices.allowed[i].index(pool) + 1]
    return homes
