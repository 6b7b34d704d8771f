"""Greedy layouts for buffers made of pieces. Buffer i has pieces `begin[i]` to `begin[i + 1]`.

`Stack` finds a good order. It keeps the outline of what is placed, and always takes the buffer
that would rest lowest on it, the first in rank on ties. `fit_pieces` then puts the buffers, in any
order, each at the lowest address where all its pieces are free, so it fills holes and avoids pins.
"""

from memplan.planning.kernels import filled
from memplan.planning.kernels.fit import Occupancy


class Stack:
    """Buffers are numbered by rank. Call `advance` until `placed` is their number.

    The outline is a binary tree over sections. `cover` is a height that all of a node's sections
    reach, and `peak` one that some section does. Buffers wait in a heap by the height at which
    they last rested, which can only have risen since.
    """

    def __init__(
        self,
        sections: int,
        begin: memoryview,
        lo: memoryview,
        hi: memoryview,
        start: memoryview,
        stop: memoryview,
    ) -> None:
        self.begin, self.lo, self.hi, self.start, self.stop = begin, lo, hi, start, stop
        self.leaves, self.depth = 1, 1
        while self.leaves < sections:
            self.leaves, self.depth = 2 * self.leaves, self.depth + 1
        self.cover, self.peak = filled(2 * self.leaves), filled(2 * self.leaves)
        self.waiting = len(begin) - 1
        self.heap, self.rest = filled(self.waiting), filled(self.waiting)
        self.order, self.placed = filled(self.waiting), 0
        for buffer in range(self.waiting):
            self.heap[buffer] = buffer

    def advance(self, work: int) -> int:
        """Place buffers until about this much work is done, and return how much was."""
        done = 0
        while self.waiting and done < work:
            buffer, rest = self.heap[0], self.rest[0]
            for k in range(self.begin[buffer], self.begin[buffer + 1]):
                rest = max(rest, self._height(self.lo[k], self.hi[k]) - self.start[k])
                done += 6 * self.depth
            if rest == self.rest[0]:
                for k in range(self.begin[buffer], self.begin[buffer + 1]):
                    self._raise(self.lo[k], self.hi[k], rest + self.stop[k])
                self.order[self.placed] = buffer
                self.placed += 1
                self.waiting -= 1
                buffer, rest = self.heap[self.waiting], self.rest[self.waiting]
            self._sink(buffer, rest)
            done += 10 * self.depth
        return done

    def _height(self, lo: int, hi: int) -> int:
        left, right = lo + self.leaves, hi + self.leaves
        height = max(self.peak[left], self.peak[right])
        while left:
            height = max(height, self.cover[left], self.cover[right])
            if left + 1 < right:
                if not left & 1:
                    height = max(height, self.peak[left + 1])
                if right & 1:
                    height = max(height, self.peak[right - 1])
            left, right = left >> 1, right >> 1
        return height

    def _raise(self, lo: int, hi: int, top: int) -> None:
        left, right = lo + self.leaves, hi + self.leaves
        while left:
            self.peak[left] = max(self.peak[left], top)
            self.peak[right] = max(self.peak[right], top)
            if left + 1 < right:
                if not left & 1:
                    self._cover(left + 1, top)
                if right & 1:
                    self._cover(right - 1, top)
            left, right = left >> 1, right >> 1

    def _cover(self, node: int, top: int) -> None:
        self.cover[node], self.peak[node] = max(self.cover[node], top), max(self.peak[node], top)

    def _sink(self, buffer: int, rest: int) -> None:
        at = 0
        while 2 * at + 1 < self.waiting:
            child = 2 * at + 1
            if child + 1 < self.waiting:
                child += self._precedes(child + 1, self.heap[child], self.rest[child])
            if not self._precedes(child, buffer, rest):
                break
            self.heap[at], self.rest[at] = self.heap[child], self.rest[child]
            at = child
        self.heap[at], self.rest[at] = buffer, rest

    def _precedes(self, at: int, buffer: int, rest: int) -> bool:
        return self.rest[at] < rest or (self.rest[at] == rest and self.heap[at] < buffer)


def fit_pieces(
    space: Occupancy,
    begin: memoryview,
    start: memoryview,
    stop: memoryview,
    alignment: memoryview,
    address: memoryview,
    pinned: memoryview,
    first: int,
    end: int,
) -> int:
    """Place buffers `first` to `end`, raising each `address` from its least. Returns the work."""
    work = 0
    for i in range(first, end):
        k, count = begin[i], begin[i + 1] - begin[i]
        free = count if pinned[i] else 0
        while free < count:
            space.focus(k)
            for walk in range(space.walks):
                work += 25 + ((space.stop[walk] - space.at[walk]) >> 1)
            space.gap_end = address[i] + start[k]
            space.next_gap(stop[k] - start[k], 1)
            rise = space.gap_start - start[k] - address[i]
            if rise:
                address[i] += (rise + alignment[i] - 1) // alignment[i] * alignment[i]
                free = 0
            if address[i] + stop[k] <= space.gap_end:
                free += 1
                k = k + 1 if k + 1 < begin[i + 1] else begin[i]
            work += 100
        for k in range(begin[i], begin[i + 1]):
            space.focus(k)
            space.occupy(address[i] + start[k], address[i] + stop[k])
            work += 100 + 50 * (space.wholes + space.parts)
    return work
