"""Placing buffers one at a time, each in a gap that those placed before it leave free.

Frameworks find the gaps by walking over every placed buffer, which is quadratic. `Occupancy`
finds the same gaps with a binary tree over sections (node k has children 2k and 2k + 1). A
buffer's sections are a few *whole* nodes, and it covers their ancestors in *part*. Each node
keeps two sorted lists of occupied byte ranges, in which neighbours merge:

    list 2k       what is occupied in any of node k's sections
    list 2k + 1   what is occupied by buffers that have k as a whole node

A buffer conflicts with exactly the first list of its whole nodes and the second of the others.
"""

from memplan.planning.kernels import filled

NONE = 1 << 62
MAX_NODES = 256


class Occupancy:
    """Call `focus` for a buffer, then `next_gap` as often as needed, then `occupy`.

    Every offset that is asked for must be a multiple of `grain`.
    """

    def __init__(self, sections: int, lo: memoryview, hi: memoryview, grain: int) -> None:
        self.lo, self.hi, self.grain = lo, hi, grain
        self.leaves = 1
        while self.leaves < sections:
            self.leaves *= 2

        # All lists lie in `store`, as pairs of bottom and top. One that is full moves to the end.
        self.store, self.used = filled(1024), 0
        self.begin = filled(4 * self.leaves)
        self.end = filled(4 * self.leaves)
        self.limit = filled(4 * self.leaves)

        self.whole, self.part = filled(MAX_NODES), filled(MAX_NODES)
        self.at, self.stop = filled(MAX_NODES), filled(MAX_NODES)
        self.wholes = self.parts = self.walks = self.gap_start = self.gap_end = 0
        self.ever_whole = filled(2 * self.leaves)
        self._mark_whole_nodes()

    def _mark_whole_nodes(self) -> None:
        """No buffer reads or fills the lists of a node that is whole for none."""
        for buffer in range(len(self.lo)):
            self.focus(buffer)
            for k in range(self.wholes):
                self.ever_whole[self.whole[k]] = 1

    def focus(self, buffer: int) -> None:
        """Start a walk from offset 0 over what conflicts with this buffer."""
        self.wholes = self.parts = self.walks = self.gap_end = 0
        self._descend(1, 0, self.leaves, self.lo[buffer], self.hi[buffer] + 1)

    def _descend(self, node: int, left: int, right: int, lo: int, hi: int) -> None:
        if lo <= left and right <= hi:
            self.whole[self.wholes] = node
            self.wholes += 1
            self._walk(2 * node)
            return
        if self.ever_whole[node]:
            self.part[self.parts] = node
            self.parts += 1
            self._walk(2 * node + 1)
        middle = (left + right) >> 1
        if lo < middle:
            self._descend(2 * node, left, middle, lo, hi)
        if middle < hi:
            self._descend(2 * node + 1, middle, right, lo, hi)

    def _walk(self, ranges: int) -> None:
        if self.begin[ranges] < self.end[ranges]:
            self.at[self.walks], self.stop[self.walks] = self.begin[ranges], self.end[ranges]
            self.walks += 1

    def next_gap(self, size: int, alignment: int) -> None:
        """Set `gap_start` and `gap_end` to the next gap with room. The last one ends at NONE."""
        cursor = self.gap_end
        reach = _align(cursor, alignment) + size
        ceiling = 0
        while ceiling < reach:
            ceiling = NONE
            k = 0
            while k < self.walks:
                at, stop = self.at[k], self.stop[k]
                while at < stop and self.store[at] < reach:
                    if self.store[at + 1] > cursor:
                        cursor = self.store[at + 1]
                        reach = _align(cursor, alignment) + size
                    at += 2
                if at < stop:
                    ceiling = min(ceiling, self.store[at])
                    self.at[k] = at
                    k += 1
                else:
                    self.walks -= 1
                    self.at[k], self.stop[k] = self.at[self.walks], self.stop[self.walks]
        self.gap_start, self.gap_end = cursor, ceiling

    def occupy(self, bottom: int, top: int) -> None:
        """Give these bytes to the buffer in focus."""
        for k in range(self.wholes):
            self._insert(2 * self.whole[k], bottom, top)
            if self.whole[k] < self.leaves:
                self._insert(2 * self.whole[k] + 1, bottom, top)
        for k in range(self.parts):
            self._insert(2 * self.part[k], bottom, top)

    def _insert(self, ranges: int, bottom: int, top: int) -> None:
        """Add a range to a list, merged with all that leave no usable offset in between."""
        if self.end[ranges] == self.limit[ranges]:
            self._make_room(ranges)
        at, end = self.begin[ranges], self.end[ranges]
        after = end
        while at < after:
            middle = at + ((after - at) >> 2 << 1)
            if _align(self.store[middle + 1], self.grain) < bottom:
                at = middle + 2
            else:
                after = middle
        while after < end and self.store[after] <= _align(top, self.grain):
            bottom, top = min(bottom, self.store[after]), max(top, self.store[after + 1])
            after += 2
        shift = at + 2 - after
        if shift > 0:
            for i in range(end - 1, after - 1, -1):
                self.store[i + 2] = self.store[i]
        elif shift < 0:
            for i in range(after, end):
                self.store[i + shift] = self.store[i]
        self.store[at], self.store[at + 1] = bottom, top
        self.end[ranges] = end + shift

    def _make_room(self, ranges: int) -> None:
        length = self.end[ranges] - self.begin[ranges]
        room = max(2 * length, 4)
        if self.used + room > len(self.store):
            larger = filled(2 * (self.used + room))
            larger[: self.used] = self.store[: self.used]
            self.store = larger
        for i in range(length):
            self.store[self.used + i] = self.store[self.begin[ranges] + i]
        self.begin[ranges], self.end[ranges] = self.used, self.used + length
        self.used += room
        self.limit[ranges] = self.used


def fit_gaps(
    space: Occupancy,
    size: memoryview,
    alignment: memoryview,
    offsets: memoryview,
    smallest: bool,
    offered_from: int,
    kept_from: int,
) -> None:
    """Place the buffers whose offset is negative, in order, in the lowest or the smallest gap.

    A gap becomes the smallest if, measured from a multiple of `offered_from`, it is shorter than
    the smallest so far, measured from a multiple of `kept_from`.
    """
    for i in range(len(size)):
        space.focus(i)
        if offsets[i] < 0:
            space.next_gap(size[i], alignment[i])
            start, shortest = space.gap_start, NONE
            while smallest and space.gap_end < NONE and shortest > size[i]:
                if space.gap_end - _align(space.gap_start, offered_from) < shortest:
                    start = space.gap_start
                    shortest = space.gap_end - _align(start, kept_from)
                space.next_gap(size[i], alignment[i])
            offsets[i] = _align(start, alignment[i])
        space.occupy(offsets[i], offsets[i] + size[i])


def fit_buckets(
    space: Occupancy, size: memoryview, alignment: memoryview, offsets: memoryview, top: int
) -> None:
    """Place each buffer in the first idle bucket, else on top inside one, else in a new one.

    The first bucket starts at `top`.
    """
    starts, ends, count = filled(len(size)), filled(len(size)), 0
    for i in range(len(size)):
        space.focus(i)
        idle = stacked = NONE
        while idle == NONE and space.gap_end < top:
            space.next_gap(size[i], alignment[i])
            bucket = _first_above(ends, count, space.gap_start)
            while idle == NONE and bucket < count and ends[bucket] <= space.gap_end:
                offset = _align(max(starts[bucket], space.gap_start), alignment[i])
                if offset + size[i] <= ends[bucket]:
                    if starts[bucket] >= space.gap_start:
                        idle = offset
                    stacked = min(stacked, offset)
                bucket += 1
        offset = stacked if idle == NONE else idle
        if offset == NONE:
            offset = _align(top, alignment[i])
            top = offset + size[i]
            starts[count], ends[count] = offset, top
            count += 1
        offsets[i] = offset
        space.occupy(offset, offset + size[i])


def fit_objects(space: Occupancy, size: memoryview, owner: memoryview, room: memoryview) -> int:
    """Give each buffer the smallest idle object that holds it, else the largest, else a new one.

    Object k occupies address k of `space`, and grows to `room[k]` bytes. Returns their number.
    """
    count = 0
    for i in range(len(size)):
        space.focus(i)
        need, chosen, held = size[i], count, 0
        while held != need and space.gap_end < count:
            space.next_gap(1, 1)
            for k in range(space.gap_start, min(space.gap_end, count)):
                if (room[k] > held) if held < need else (need <= room[k] < held):
                    chosen, held = k, room[k]
                    if held == need:
                        break
        count = max(count, chosen + 1)
        owner[i], room[chosen] = chosen, max(held, need)
        space.occupy(chosen, chosen + 1)
    return count


def _first_above(ascending: memoryview, count: int, value: int) -> int:
    low = 0
    while low < count:
        middle = (low + count) >> 1
        if ascending[middle] <= value:
            low = middle + 1
        else:
            count = middle
    return low


def _align(offset: int, alignment: int) -> int:
    if alignment & (alignment - 1):
        return (offset + alignment - 1) // alignment * alignment
    return (offset + alignment - 1) & -alignment
