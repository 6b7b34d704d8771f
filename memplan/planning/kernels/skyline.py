"""One pass of the skyline planner.

The outline of what is placed is a row of segments, each a run of sections at one height:

    height
      |          +-----+
      |  +-------+     |           Take the lowest segment. Place on it the best-ranked
      |  |       |     +--------+  buffer that lies wholly inside it. If there is none,
      +--+-------+-----+--------+  raise it to its lower neighbour and merge the two.
                     sections

Any *valley*, a segment lower than both its neighbours, will do as well as the lowest, since nothing
else can change it or them first. Taking the leftmost keeps the work in the cache.

Pins are not part of the outline. A buffer that would hit one sleeps until the outline has risen
to where it clears them, which leaves the room below the pin to smaller buffers. With very many
pins that would take quadratic time, so once enough work has gone on it, buffers go there at once.

Implicit binary trees answer the questions (node 1 is the root, node k has children 2k and 2k + 1):
the best buffer inside a range, the first there to wake, and the pins in a buffer's way.
"""

from collections.abc import Callable

from memplan.planning.kernels import filled

NONE = 1 << 62
SLICE = 1_000_000
"""The work between two reports, which is about a millisecond."""
SLEEP_WORK = 1_000_000_000
"""After about this much work, a buffer that would hit a pin goes above it and does not sleep."""


class Skyline:
    """Give buffers along a Z curve through (lo, hi), and pins by rough time, then offset.

    `curve[s]` is the number of buffers that come before the point (s, s) on that curve.
    """

    def __init__(
        self,
        sections: int,
        lo: memoryview,
        hi: memoryview,
        size: memoryview,
        alignment: memoryview,
        curve: memoryview,
        pin_lo: memoryview,
        pin_hi: memoryview,
        pin_bottom: memoryview,
        pin_top: memoryview,
    ) -> None:
        self.sections, self.count = sections, len(lo)
        self.size, self.alignment, self.curve = size, alignment, curve

        # Buffers: each node knows its box of (lo, hi) and the best rank still waiting in it.
        self.leaves = _leaves_for(self.count)
        self.box = _boxes(lo, hi, self.leaves)
        self.best, self.alarm = filled(0), filled(0)
        self.found, self.found_under, self.work = NONE, 0, 0

        self.pinned = len(pin_lo) > 0
        self.pin_leaves = _leaves_for(len(pin_lo))
        self.pin_lo = _tree(pin_lo, self.pin_leaves, 1)
        self.pin_hi = _tree(pin_hi, self.pin_leaves, -1)
        self.pin_bottom = _tree(pin_bottom, self.pin_leaves, 1)
        self.pin_top = _tree(pin_top, self.pin_leaves, -1)

        # A segment goes by its first section.
        self.height = filled(sections)
        self.end = filled(sections + 1)
        self.before = filled(sections + 1)

    def run(self, by_rank: memoryview, offsets: memoryview, report: Callable[[int], None]) -> None:
        """Fill `offsets`, preferring buffers that come early in `by_rank`.

        `report` is told the work done now and then, which also lets Python see a Ctrl-C.
        """
        rank = filled(self.count)
        for position in range(self.count):
            rank[by_rank[position]] = position
        self.best = _tree(rank, self.leaves, 1)
        self.alarm = filled(2 * self.leaves if self.pinned else 0, NONE)
        self._open(0, self.sections - 1, -1, 0)
        waiting, left, allowance = self.count, 0, SLEEP_WORK + 1000 * self.count
        self.work = 20 * self.count
        while waiting:
            if self.work > SLICE:
                report(self.work)
                allowance -= self.work
                self.work = 0
            self.work += 100
            start = self._valley(left)
            level, left = self.height[start], max(self.before[start], 0)
            alarm = self._least(start, True) if self.pinned else NONE
            if alarm <= level:
                buffer = self._sleeper()
                _set(self.alarm, self.leaves + buffer, NONE)
                _set(self.best, self.leaves + buffer, rank[buffer])
                continue
            if self._least(start, False) == NONE:
                self._lift(start, alarm)
                continue
            buffer = by_rank[self.found]
            _set(self.best, self.leaves + buffer, NONE)
            resting = _align(level, self.alignment[buffer])
            clear, tried = resting, -1
            while clear != tried:
                tried, clear = clear, self._clear_of_pins(1, buffer, clear)
            if clear > resting and allowance > 0:
                _set(self.alarm, self.leaves + buffer, clear)
            else:
                offsets[buffer] = clear
                self._cover(start, buffer, clear + self.size[buffer])
                waiting -= 1
        report(self.work)

    def _valley(self, start: int) -> int:
        """The first segment from `start` on that is lower than the next."""
        while self._level(self.end[start] + 1) < self._level(start):
            start = self.end[start] + 1
        return start

    def _least(self, start: int, asleep: bool) -> int:
        """The best rank, or the earliest alarm, among the buffers inside a segment."""
        end = self.end[start]
        left = self.leaves + min(self.curve[start], self.count - 1)
        right = self.leaves + max(self.curve[end + 1] - 1, 0)
        while left != right:
            left, right = left >> 1, right >> 1
        self.found = NONE
        self._search(left, start, end, asleep)
        return self.found

    def _search(self, node: int, start: int, end: int, asleep: bool) -> None:
        """Lower `found` to the least key under `node` that lies within [start, end]."""
        self.work += 8
        box, key = 4 * node, self._key(node, asleep)
        if key >= self.found or self.box[box + 2] < start or self.box[box + 1] > end:
            return
        if self.box[box] >= start and self.box[box + 3] <= end:
            self.found, self.found_under = key, node
            return
        child = 2 * node + (self._key(2 * node, asleep) != key)
        self._search(child, start, end, asleep)
        self._search(child ^ 1, start, end, asleep)

    def _key(self, node: int, asleep: bool) -> int:
        return self.alarm[node] if asleep else self.best[node]

    def _sleeper(self) -> int:
        """The buffer whose alarm was just found."""
        node = self.found_under
        while node < self.leaves:
            node = 2 * node + (self.alarm[2 * node] != self.found)
        return node - self.leaves

    def _clear_of_pins(self, node: int, buffer: int, offset: int) -> int:
        """Move `offset` up past each pin under `node` in turn that `buffer` would hit there."""
        box = 4 * (self.leaves + buffer)
        self.work += 4
        if (
            self.pin_top[node] <= offset
            or self.pin_bottom[node] >= offset + self.size[buffer]
            or self.pin_hi[node] < self.box[box]
            or self.pin_lo[node] > self.box[box + 1]
        ):
            return offset
        if node >= self.pin_leaves:
            return _align(self.pin_top[node], self.alignment[buffer])
        offset = self._clear_of_pins(2 * node, buffer, offset)
        return self._clear_of_pins(2 * node + 1, buffer, offset)

    def _cover(self, start: int, buffer: int, top: int) -> None:
        """Split the segment at `start` around a buffer just placed on it."""
        box = 4 * (self.leaves + buffer)
        lo, hi = self.box[box], self.box[box + 1]
        end, level, left = self.end[start], self._level(start), self.before[start]
        if lo > start:
            self.end[start] = lo - 1
            left = start
        self._open(lo, hi, left, top)
        if hi < end:
            self._open(hi + 1, end, lo, level)
        self._merge(lo)

    def _lift(self, start: int, ceiling: int) -> None:
        level = min(ceiling, self._level(self.before[start]), self._level(self.end[start] + 1))
        self.height[start] = level
        self._merge(start)

    def _merge(self, start: int) -> None:
        if self._level(self.end[start] + 1) == self._level(start):
            self._absorb_next(start)
        if self._level(self.before[start]) == self._level(start):
            self._absorb_next(self.before[start])

    def _absorb_next(self, start: int) -> None:
        following = self.end[start] + 1
        self.end[start] = self.end[following]
        self.before[self.end[start] + 1] = start

    def _open(self, start: int, end: int, left: int, level: int) -> None:
        self.end[start], self.before[start], self.before[end + 1] = end, left, start
        self.height[start] = level

    def _level(self, start: int) -> int:
        return self.height[start] if 0 <= start < self.sections else NONE


def _align(offset: int, alignment: int) -> int:
    return offset if alignment == 1 else (offset + alignment - 1) // alignment * alignment


def _leaves_for(count: int) -> int:
    leaves = 1
    while leaves < count:
        leaves *= 2
    return leaves


def _tree(values: memoryview, leaves: int, sign: int) -> memoryview:
    """A tree of the least (`sign` 1) or greatest (-1) of `values`."""
    tree = filled(2 * leaves, sign * NONE)
    for i in range(len(values)):
        tree[leaves + i] = values[i]
    for i in range(leaves - 1, 0, -1):
        tree[i] = sign * min(sign * tree[2 * i], sign * tree[2 * i + 1])
    return tree


def _boxes(lo: memoryview, hi: memoryview, leaves: int) -> memoryview:
    """Four numbers a node, side by side for the cache: least lo and hi, greatest lo and hi."""
    box = filled(8 * leaves, NONE)
    for i in range(leaves):
        at = 4 * (leaves + i)
        if i < len(lo):
            box[at] = box[at + 2] = lo[i]
            box[at + 1] = box[at + 3] = hi[i]
        else:
            box[at + 2] = box[at + 3] = -1
    for i in range(leaves - 1, 0, -1):
        for k in range(2):
            box[4 * i + k] = min(box[8 * i + k], box[8 * i + 4 + k])
            box[4 * i + 2 + k] = max(box[8 * i + 2 + k], box[8 * i + 6 + k])
    return box


def _set(tree: memoryview, node: int, value: int) -> None:
    """Change a leaf in a tree of least values."""
    tree[node] = value
    while node > 1:
        value = min(value, tree[node ^ 1])
        node >>= 1
        if tree[node] == value:
            return
        tree[node] = value
