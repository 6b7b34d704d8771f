"""Finding the joins and stacks that make blocks (see `search.blocks`).

Blocks are numbered as they are made, after the buffers. Each knows its `parent`, which is itself
until it is glued, and its offset `within` that. Its `net` size leaves out the padding inside, and
is what must match. A lifetime runs from `start` up to `stop`, which is excluded.

The outermost blocks are listed in three hash tables: by start and net size, by stop and net size,
and, unless pinned, by lifetime. Entry 3 x block + table is a link in a chain, whose head comes
after all entries. Chains are rings, linked both ways.
"""

from memplan.planning.kernels import filled

_STARTING = 0
_STOPPING = 1
_LIVING = 2
_MOST_TO_JOIN = 32
"""How far along a chain a block looks for one to be joined to."""
_MOST_TO_COMBINE = 12
"""With this many blocks of one lifetime, some two or three add up to almost any size."""
_SIZES_PER_TRY = 100
"""Two or three of a lifetime's m blocks give about m x m sums to try. A match counts only if there
are this many possible sizes for each try; with fewer, it is too often a coincidence."""
_PIN_WORK = 100_000_000
"""After so much work, nothing more is joined to a pin, since each try looks at all the pins."""
_PRIME = 2147483647
"""Hash values are taken modulo this."""
_NONE = 1 << 62


class Gluing:
    """Give columns with room for twice `count` blocks, and `pin` as -1 for a free buffer."""

    def __init__(
        self,
        count: int,
        start: memoryview,
        stop: memoryview,
        size: memoryview,
        alignment: memoryview,
        pin: memoryview,
        net: memoryview,
    ) -> None:
        self.count, self.work, self.least = count, 0, _NONE
        self.start, self.stop, self.size, self.alignment = start, stop, size, alignment
        self.pin, self.net = pin, net
        self.parent, self.within = filled(2 * count), filled(2 * count)
        self.heads, self.chains = 6 * count, 4 * count + 1
        self.after, self.before = filled(10 * count + 1), filled(10 * count + 1)
        self.group, self.seen, self.round = filled(count), filled(2 * count), 0
        self.pins, self.pinned = filled(2 * count), 0
        self._list_buffers()

    def _list_buffers(self) -> None:
        count = self.count
        for entry in range(len(self.after)):
            self.after[entry] = self.before[entry] = entry
        for i in range(count):
            self.parent[i] = i
            if self.pin[i] >= 0:
                self.pins[self.pinned] = i
                self.pinned += 1
        for i in range(count):
            self._list(i)

    def join_down_to(self, least: int) -> None:
        """From now on, glue blocks whose net size is `least` or more. Make their joins."""
        before, self.least = self.least, least
        self.work += 2 * self.count
        for block in range(self.count):
            if self.parent[block] == block and least <= self.net[block] < before:
                self._join(block)

    def stack_to_join(self) -> bool:
        """Stack all blocks of a lifetime if a block of that size is just before or after them."""
        count = self.count
        self.round += 1
        for block in range(count):
            members = self._gather(block)
            if members > 1 and self._has_match(self._net_of(members)):
                self._stack(members)
        return self.count > count

    def stack_some_to_join(self, unit: int) -> bool:
        """The same for two or three blocks of a lifetime. Net sizes are multiples of `unit`."""
        count = self.count
        self.round += 1
        for block in range(count):
            members = self._gather(block)
            if 2 < members < _MOST_TO_COMBINE:
                possible_sizes = self._net_of(members) // unit
                if possible_sizes >= _SIZES_PER_TRY * members * members:
                    self._stack_some(members)
        return self.count > count

    def stack_within(self, length: int) -> bool:
        """Stack all blocks that share a lifetime of at most this length, if any do."""
        count = self.count
        self.round += 1
        for block in range(count):
            if self.stop[block] - self.start[block] <= length:
                members = self._gather(block)
                if members > 1:
                    self._stack(members)
        self.work += count
        return self.count > count

    def flatten(self) -> None:
        """Make the outermost block each one's parent."""
        for block in range(self.count - 1, -1, -1):
            self.within[block] += self.within[self.parent[block]]
            self.parent[block] = self.parent[self.parent[block]]

    def _gather(self, block: int) -> int:
        """Put the free blocks of this one's lifetime in `group`, once a round, and count them."""
        self.work += 3
        if self.parent[block] != block or self.pin[block] >= 0 or self.seen[block] == self.round:
            return 0
        start, stop, members = self.start[block], self.stop[block], 0
        entry = self.after[self._head(_LIVING, start, stop)]
        while entry < self.heads:
            other = entry // 3
            if entry % 3 == _LIVING and self.start[other] == start and self.stop[other] == stop:
                self.group[members], self.seen[other] = other, self.round
                members += 1
            entry = self.after[entry]
            self.work += 15
        return members

    def _net_of(self, members: int) -> int:
        net = 0
        for k in range(members):
            net += self.net[self.group[k]]
        return net

    def _has_match(self, net: int) -> bool:
        """Is a block of this net size just before or after the lifetime of the group?"""
        block = self.group[0]
        return net >= self.least and (
            self._find(_STOPPING, self.start[block], net, -1) >= 0
            or self._find(_STARTING, self.stop[block], net, -1) >= 0
        )

    def _stack_some(self, members: int) -> None:
        """Stack the first two of the group that have a match, or else the first three."""
        for i in range(members):
            for j in range(i + 1, members):
                if self._has_match(self.net[self.group[i]] + self.net[self.group[j]]):
                    self.group[0], self.group[1] = self.group[i], self.group[j]
                    self._stack(2)
                    return
        for i in range(members):
            for j in range(i + 1, members):
                net = self.net[self.group[i]] + self.net[self.group[j]]
                for k in range(j + 1, members):
                    if self._has_match(net + self.net[self.group[k]]):
                        self.group[0], self.group[1] = self.group[i], self.group[j]
                        self.group[2] = self.group[k]
                        self._stack(3)
                        return

    def _stack(self, members: int) -> None:
        """Stack the first of the group by falling alignment, if each divides the strictest."""
        block, strictest = self.count, 1
        for k in range(members):
            strictest = max(strictest, self.alignment[self.group[k]])
        for k in range(members):
            if strictest % self.alignment[self.group[k]]:
                return
        top, alignment = 0, strictest
        while alignment:
            lesser = 0
            for k in range(members):
                member = self.group[k]
                if self.alignment[member] == alignment:
                    top = (top + alignment - 1) // alignment * alignment
                    self._absorb(member, top)
                    top += self.size[member]
                elif self.alignment[member] < alignment:
                    lesser = max(lesser, self.alignment[member])
            alignment = lesser
            self.work += 5 * members
        self.start[block], self.stop[block] = self.start[self.group[0]], self.stop[self.group[0]]
        self.size[block], self.net[block] = top, self._net_of(members)
        self.alignment[block], self.pin[block], self.parent[block] = strictest, -1, block
        self.count += 1
        self._list(block)
        self._join(block)

    def _list(self, block: int) -> None:
        start, stop, net = self.start[block], self.stop[block], self.net[block]
        self._link(3 * block + _STARTING, self._head(_STARTING, start, net))
        self._link(3 * block + _STOPPING, self._head(_STOPPING, stop, net))
        if self.pin[block] < 0:
            self._link(3 * block + _LIVING, self._head(_LIVING, start, stop))

    def _join(self, block: int) -> None:
        """Join a block to a neighbour for as long as there is one."""
        while True:
            start, stop, net = self.start[block], self.stop[block], self.net[block]
            other = self._find(_STOPPING, start, net, block)
            if other < 0:
                other = self._find(_STARTING, stop, net, block)
            if other < 0:
                return
            if (self.pin[block] < 0) != (self.pin[other] < 0):
                self.pins[self.pinned] = self.count
                self.pinned += 1
            self._absorb(block, 0)
            self._absorb(other, 0)
            both = self.count
            self.start[both] = min(start, self.start[other])
            self.stop[both] = max(stop, self.stop[other])
            self.size[both] = max(self.size[block], self.size[other])
            self.alignment[both] = max(self.alignment[block], self.alignment[other])
            self.pin[both] = max(self.pin[block], self.pin[other])
            self.net[both], self.parent[both] = net, both
            block = both
            self.count += 1
            self._list(block)

    def _find(self, table: int, step: int, net: int, partner: int) -> int:
        """A block that starts, or stops, at `step`, and can be joined to `partner` if given."""
        entry = self.after[self._head(table, step, net)]
        for _ in range(_MOST_TO_JOIN):
            self.work += 15
            if entry >= self.heads:
                break
            block = entry // 3
            edge = self.start[block] if table == _STARTING else self.stop[block]
            matches = entry % 3 == table and edge == step and self.net[block] == net
            if matches and (partner < 0 or self._can_join(block, partner)):
                return block
            entry = self.after[entry]
        return -1

    def _can_join(self, one: int, other: int) -> bool:
        """Can they share an offset? A free block that joins a pin must be clear of all others."""
        pinned, free = (one, other) if self.pin[other] < 0 else (other, one)
        bottom, alignment = self.pin[pinned], self.alignment[free]
        if self.alignment[pinned] % alignment and alignment % self.alignment[pinned]:
            return False
        if bottom < 0:
            return True
        if self.pin[free] >= 0:
            return self.pin[free] == bottom and self.size[free] == self.size[pinned]
        if self.size[free] > self.size[pinned] or bottom % alignment or self.work > _PIN_WORK:
            return False
        self.work += 3 * self.pinned
        for k in range(self.pinned):
            i = self.pins[k]
            if (
                self.start[i] < self.stop[free]
                and self.stop[i] > self.start[free]
                and self.pin[i] < bottom + self.size[pinned]
                and self.pin[i] + self.size[i] > bottom
            ):
                return False
        return True

    def _absorb(self, block: int, within: int) -> None:
        """Make a block part of the next one to be made."""
        self.parent[block], self.within[block] = self.count, within
        for entry in range(3 * block, 3 * block + 3):
            self.after[self.before[entry]] = self.after[entry]
            self.before[self.after[entry]] = self.before[entry]

    def _link(self, entry: int, head: int) -> None:
        self.work += 30
        self.before[entry], self.after[entry] = self.before[head], head
        self.after[self.before[head]] = entry
        self.before[head] = entry

    def _head(self, table: int, one: int, other: int) -> int:
        mixed = (one % _PRIME * 3 + table) * 715827883 + other % _PRIME * 48271
        return self.heads + mixed % _PRIME % self.chains
