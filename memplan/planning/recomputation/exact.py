"""The cheapest of all schedules, for a few operators.

It is a shortest path. A state is the next operator to run for the first time, and the set of values
that are held. A move runs that operator, or an earlier one at its cost. Values are dropped only
when a run does not fit otherwise, and then no more of them than it takes.
"""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from memplan.planning.recomputation.dataflow import NEW, Dataflow

_MOST_MOVES = 150_000

_State = tuple[int, int]


class Outcome(NamedTuple):
    schedule: list[int] | None
    """The cheapest, if one was found that costs less than the ceiling."""
    bound: int
    """No schedule costs less."""
    is_complete: bool


def cheapest(flow: Dataflow, limit: int, ceiling: int | None) -> Outcome:
    """Of equally cheap schedules, it finds one with the fewest runs."""
    moves = _Moves(flow, limit)
    best: dict[_State, tuple[int, int]] = {(0, 0): (0, 0)}
    came_from: dict[_State, tuple[_State, int]] = {}
    heap = [(0, 0, 0, 0)]
    while heap:
        cost, reruns, minus_stage, held = heappop(heap)
        state = stage, _ = -minus_stage, held
        if best[state] < (cost, reruns):
            continue
        if stage == len(flow):
            schedule = []
            while state in came_from:
                state, op = came_from[state]
                schedule.append(op)
            return Outcome(schedule[::-1], cost, True)
        for op, after in moves.of(stage, held):
            price = (cost, reruns) if op == stage else (cost + flow.costs[op], reruns + 1)
            following = stage + (op == stage), after
            is_hopeful = ceiling is None or price[0] < ceiling
            if is_hopeful and (following not in best or price < best[following]):
                best[following], came_from[following] = price, (state, op)
                heappush(heap, (*price, -following[0], after))
        if moves.count > _MOST_MOVES:
            return Outcome(None, cost, False)
    return Outcome(None, ceiling or 0, True)


def _mask(values: Iterable[int]) -> int:
    return sum(1 << value for value in set(values))


class _Moves:
    def __init__(self, flow: Dataflow, limit: int) -> None:
        self._flow, self._limit, self.count = flow, limit, 0
        self._reads, self._writes = list(map(_mask, flow.reads)), list(map(_mask, flow.writes))
        self._ended = [
            _mask(flow.over[v] for v in own if flow.over[v] != NEW) for own in flow.writes
        ]
        self._fresh = [
            sum(flow.sizes[v] for v in own if flow.over[v] == NEW) for own in flow.writes
        ]
        self._largest_first = sorted(range(len(flow.sizes)), key=lambda v: -flow.sizes[v])
        self._unique = _mask(v for v, op in enumerate(flow.producers) if not flow.repeatable[op])
        self._needed, self._useful = [0] * (len(flow) + 1), [0] * (len(flow) + 1)
        """From each stage on: the values that are read, and those that reruns may read too."""
        for stage in reversed(range(len(flow))):
            useful = self._needed[stage] = self._needed[stage + 1] | self._reads[stage]
            for op in reversed(range(len(flow))):
                if flow.repeatable[op] and self._writes[op] & useful:
                    useful |= self._reads[op]
            self._useful[stage] = useful

    def of(self, stage: int, held: int) -> Iterator[tuple[int, int]]:
        """Each operator that can run, with each set of values that may be held after it."""
        flow = self._flow
        for op in range(stage + 1):
            is_wanted = flow.repeatable[op] and self._writes[op] & self._useful[stage] & ~held
            if self._reads[op] & ~held or not (op == stage or is_wanted):
                continue
            kept = held & ~self._writes[op]
            values = [value for value in self._largest_first if kept >> value & 1]
            live = sum(flow.sizes[value] for value in values) + self._fresh[op]
            fixed = self._reads[op] | self._unique & self._needed[stage]
            spare = [value for value in values if flow.sizes[value] and not fixed >> value & 1]
            after = (kept & ~self._ended[op] | self._writes[op]) & self._useful[
                stage + (op == stage)
            ]
            for dropped in self._drops(spare, live + flow.adjustments[stage] - self._limit):
                yield op, after & ~dropped

    def _drops(self, spare: list[int], excess: int) -> Iterator[int]:
        """The sets of these values that free enough, and would not without any one of them."""
        self.count += 1
        if excess <= 0:
            yield 0
            return
        sizes = self._flow.sizes
        available = sum(sizes[value] for value in spare)
        for i, value in enumerate(spare):
            if available < excess or self.count > _MOST_MOVES:
                return
            for others in self._drops(spare[i + 1 :], excess - sizes[value]):
                yield others | 1 << value
            available -= sizes[value]
