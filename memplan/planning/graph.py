"""Operators and buffers as integers: what may run when, and what it keeps live."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple


class Buffer(NamedTuple):
    """A buffer, live from the first of its `users` to run through the last."""

    size: int
    users: tuple[int, ...]
    early: bool = False
    """It is live before any operator."""
    late: bool = False
    """It stays live after them all."""


class Graph(NamedTuple):
    """Operators are numbered so that each comes after all that must run before it."""

    before: Sequence[frozenset[int]]
    """Per operator, those that must run before it."""
    buffers: Sequence[Buffer]
    scratch: Sequence[int]
    """Per operator, bytes to add while it runs; a body whose tensors take turns has fewer."""

    def followers(self) -> list[list[int]]:
        after: list[list[int]] = [[] for _ in self.before]
        for op, earlier in enumerate(self.before):
            for other in earlier:
                after[other].append(op)
        return after

    def touched(self) -> list[list[int]]:
        buffers: list[list[int]] = [[] for _ in self.before]
        for i, buffer in enumerate(self.buffers):
            for op in buffer.users:
                buffers[op].append(i)
        return buffers

    def loads(self, order: Sequence[int]) -> list[int]:
        """The bytes live while each operator of `order` runs."""
        turn = {op: i for i, op in enumerate(order)}
        change = [0] * (len(order) + 1)
        for size, users, early, late in self.buffers:
            turns = [turn[op] for op in users]
            change[0 if early else min(turns)] += size
            change[-1 if late else max(turns) + 1] -= size
        return [
            live + self.scratch[op] for op, live in zip(order, accumulate(change), strict=False)
        ]

    def pieces(self) -> Iterator[tuple[int, "Graph"]]:
        """The parts between the places where all paths meet, each with its first operator."""
        count, after = len(self.before), self.followers()
        # All paths meet at i if each earlier operator leads to one no later than i, and the like.
        reach = accumulate((min(later, default=count) for later in after), max, initial=0)
        sources = (max(earlier, default=-1) for earlier in reversed(self.before))
        roots = [*accumulate(sources, min, initial=count)][::-1]
        narrow = [
            i for i, far in zip(range(count), reach, strict=False) if far <= i <= roots[i + 1]
        ]
        edges = sorted({0, count, *narrow, *(i + 1 for i in narrow)})
        touched, loads = self.touched(), self.loads(range(count))
        for start, stop in pairwise(edges):
            yield start, self._piece(start, stop, touched, loads[start])

    def _piece(self, start: int, stop: int, touched: list[list[int]], load: int) -> "Graph":
        """Operators `start` up to `stop`; `load` is what is live while the first runs."""
        users: dict[int, list[int]] = {}
        for op in range(start, stop):
            for i in touched[op]:
                users.setdefault(i, []).append(op - start)
        buffers = []
        for i, own in users.items():
            size, everyone, early, late = self.buffers[i]
            early, late = early or everyone[0] < start, late or everyone[-1] >= stop
            buffers.append(Buffer(size, tuple(own), early, late))
        counted = sum(buffer.size for buffer in buffers if buffer.early or buffer.users[0] == 0)
        buffers.append(Buffer(load - self.scratch[start] - counted, (), True, True))
        before = [
            frozenset(o - start for o in self.before[op] if o >= start) for op in range(start, stop)
        ]
        return Graph(before, buffers, self.scratch[start:stop])

    def contracted(self) -> tuple["Graph", list[list[int]]]:
        """A smaller graph with the same best peak, and the operators that each of its own is.

        An operator with one follower, that frees nothing the follower does not need anyway, is
        best run just before it. That absorbs constants being unpacked and chains of in-place
        operators, which would otherwise hide the places where the graph narrows.
        """
        after, touched = self.followers(), [set(buffers) for buffers in self.touched()]
        home = list(range(len(self.before)))
        for op in reversed(home):
            homes = {home[later] for later in after[op]}
            if len(homes) == 1 and self.scratch[op] <= 0 <= self.scratch[host := homes.pop()]:
                kept = (self.buffers[i] for i in touched[op] - touched[host])
                if all(buffer.late and buffer.early for buffer in kept):
                    home[op] = host
        number = {op: i for i, op in enumerate(sorted(set(home)))}
        members: list[list[int]] = [[] for _ in number]
        for op, host in enumerate(home):
            members[number[host]].append(op)
        before = [
            frozenset(number[home[other]] for op in ops for other in self.before[op]) - {i}
            for i, ops in enumerate(members)
        ]
        buffers = [
            buffer._replace(users=tuple(sorted({number[home[op]] for op in buffer.users})))
            for buffer in self.buffers
        ]
        return Graph(before, buffers, [self.scratch[ops[-1]] for ops in members]), members

    def orders(self) -> Iterator[list[int]]:
        """Every order that respects `before`, for a small graph."""

        def extend(order: list[int]) -> Iterator[list[int]]:
            if len(order) == len(self.before):
                yield order
            for op, earlier in enumerate(self.before):
                if op not in order and earlier.issubset(order):
                    yield from extend([*order, op])

        return extend([])
