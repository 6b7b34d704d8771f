"""Fitting a layout under a lower peak by taking buffers out and putting them back.

The buffers that stick out are taken out and *wait*. The rest is always a safe layout. A *move*
picks a waiting buffer and a cheap place for it, takes out what is there and a little more, and
puts all of them back, heaviest first, each into the gap that it fits most snugly. The move stands
unless those left waiting weigh more than the one that was picked. A buffer gains weight each time
it is picked, so one that is hard to place ends up displacing others, which are easier.

Nothing is built from the bottom up, so a pin is a wall like any other, and one to lean on.

Free bytes get scattered in slivers. So now and then everything below a random level slides down
and everything above it slides up, which gathers them at that level.
"""

from memplan.planning.kernels import filled

_PLACES = 8
"""How many places a move compares, out of at most five times as many tries."""
_MOST_DISPLACED = 256
"""A place is not considered if more buffers than this lie there, which keeps a move short."""
_HEAVIEST = 1 << 36
"""Weights stop growing here, so that their sums cannot overflow."""
_NONE = 1 << 62


class Reinsertion:
    """Give buffers sorted by `lo`, none empty, and `pin` as -1 for a free one.

    `weight` is what each weighs at first, and `pairs` the number of pairs that share a section.
    """

    def __init__(
        self,
        sections: int,
        pairs: int,
        seed: int,
        lo: memoryview,
        hi: memoryview,
        size: memoryview,
        alignment: memoryview,
        pin: memoryview,
        weight: memoryview,
    ) -> None:
        count = len(lo)
        self.count, self.sections, self.random = count, sections, seed
        self.lo, self.hi, self.size, self.alignment, self.pin = lo, hi, size, alignment, pin
        self.weight, self.gain = weight, filled(count)
        self.offsets, self.placed, self.order = filled(count), filled(count), filled(count)
        self.starts, self.neighbours = filled(count + 1), filled(2 * pairs)
        self.near, self.bottom, self.outline = filled(count), filled(count), filled(sections)
        self.queue, self.waiting = filled(count), 0
        self.taken, self.taken_from, self.rank = filled(count), filled(count), filled(count)
        self.capacity = self.next_slide = 0
        self.work = 30 * count + 8 * pairs
        self._index()

    def _index(self) -> None:
        for i in range(self.count):
            self.order[i], self.gain[i] = i, 1 + self.weight[i] // 20
            j = i + 1
            while j < self.count and self.lo[j] <= self.hi[i]:
                self.starts[i + 1] += 1
                self.starts[j + 1] += 1
                j += 1
        for i in range(self.count):
            self.starts[i + 1] += self.starts[i]
            self.near[i] = self.starts[i]
        for i in range(self.count):
            j = i + 1
            while j < self.count and self.lo[j] <= self.hi[i]:
                self.neighbours[self.near[i]], self.neighbours[self.near[j]] = j, i
                self.near[i] += 1
                self.near[j] += 1
                j += 1

    def load(self, offsets: memoryview) -> None:
        """Start from this safe layout. The weights stay."""
        for i in range(self.count):
            self.offsets[i], self.placed[i] = offsets[i], 1
        self.waiting = 0

    def limit(self, capacity: int) -> None:
        """Set the peak to stay within, which no pin may pass."""
        self.capacity = capacity
        self.work += 3 * self.count
        for i in range(self.count):
            if self.placed[i] and self.offsets[i] + self.size[i] > capacity:
                self.placed[i], self.queue[self.waiting] = 0, i
                self.waiting += 1

    def advance(self, work: int) -> bool:
        """Go on for about this much work. True once `offsets` is a layout within the capacity."""
        until = self.work + work
        while self.waiting and self.work < until:
            if self.work >= self.next_slide:
                before = self.work
                self._slide(self._part_of(self.capacity))
                self.next_slide = self.work + 12 * (self.work - before)
            self._move(self._draw(self.waiting))
        if self.waiting == 0:
            self._slide(_NONE)
        return self.waiting == 0

    def _move(self, position: int) -> None:
        buffer = self.queue[position]
        self.weight[buffer] = min(self.weight[buffer] + self.gain[buffer], _HEAVIEST)
        count = self._gather(buffer)
        place = self._cheap_place(buffer, count)
        if place < 0:
            return
        taken = self._clear(place, place + self.size[buffer], count)
        if self._draw(2):
            self.offsets[buffer], self.placed[buffer] = place, 1
        else:
            taken = self._take(buffer, taken)
        allowance, waiting = self.weight[buffer], self.waiting
        self.waiting -= 1
        self.queue[position] = self.queue[self.waiting]
        for k in range(taken):
            if not self._insert(self.taken[k]):
                self.queue[self.waiting] = self.taken[k]
                self.waiting += 1
                allowance -= self.weight[self.taken[k]]
                if allowance < 0:
                    break
        if allowance < 0:
            for k in range(taken):
                self.offsets[self.taken[k]], self.placed[self.taken[k]] = self.taken_from[k], 1
            self.placed[buffer], self.queue[waiting - 1], self.waiting = 0, buffer, waiting

    def _gather(self, buffer: int) -> int:
        """List a buffer's placed neighbours in `near`, by rising `bottom`, and count them."""
        first, beyond = self.starts[buffer], self.starts[buffer + 1]
        highest = shifts = 0
        for k in range(first, beyond):  # insertion sort: they are much as they were last time
            i = self.neighbours[k]
            offset = self.offsets[i]
            if offset >= highest:
                highest = offset
                continue
            at = k
            while at > first and self.offsets[self.neighbours[at - 1]] > offset:
                self.neighbours[at] = self.neighbours[at - 1]
                at -= 1
            self.neighbours[at] = i
            shifts += 8 + k - at
            if shifts > 64 * (beyond - first):
                self._sort(self.neighbours, first, beyond)
                break
        count = 0
        for k in range(first, beyond):
            i = self.neighbours[k]
            self.near[count], self.bottom[count] = i, self.offsets[i]
            count += self.placed[i]
        self.work += 30 + 3 * (beyond - first) + shifts
        return count

    def _cheap_place(self, buffer: int, count: int) -> int:
        """Of a few offsets at which it touches something, the one that displaces least, or -1."""
        size, alignment = self.size[buffer], self.alignment[buffer]
        best, least, compared = -1, _NONE, 0
        for _ in range(5 * _PLACES):
            self.work += 25
            k = self._draw(2 * count + 2)
            if k & 1:
                top = self.bottom[k >> 1] if k >> 1 < count else self.capacity
                place = _align_down(top - size, alignment) if top >= size else -1
            else:
                top = self.bottom[k >> 1] + self.size[self.near[k >> 1]] if k >> 1 < count else 0
                place = _align_down(top + alignment - 1, alignment)
            if place < 0 or place + size > self.capacity:
                continue
            cost = displaced = k = 0
            while k < count and self.bottom[k] < place + size and cost < _NONE:
                i = self.near[k]
                if self.bottom[k] + self.size[i] > place:
                    displaced += 1
                    movable = self.pin[i] < 0 and displaced <= _MOST_DISPLACED
                    cost = cost + self.weight[i] if movable else _NONE
                k += 1
            self.work += 2 * k
            if cost < least:
                best, least = place, cost
            compared += cost < _NONE
            if compared == _PLACES:
                break
        return best

    def _clear(self, bottom: int, top: int, count: int) -> int:
        """Take out the free buffers in `near` from about `bottom` to `top`, and count them."""
        if 0 < count <= 4 * _MOST_DISPLACED:
            margin = self._part_of(self.size[self.near[self._draw(count)]])
            bottom -= self._part_of(margin)
            top += self._part_of(margin)
        taken = 0
        self.work += 40 + 2 * count
        for k in range(count):
            i = self.near[k]
            if self.bottom[k] >= top:
                break
            if self.bottom[k] + self.size[i] > bottom and self.pin[i] < 0:
                taken = self._take(i, taken)
        return taken

    def _take(self, buffer: int, taken: int) -> int:
        """Add a buffer to those taken out, which are sorted by weight with some noise."""
        rank, at = self.weight[buffer] * (256 + self._draw(256)), taken
        while at and self.rank[at - 1] < rank:
            self.taken[at], self.taken_from[at] = self.taken[at - 1], self.taken_from[at - 1]
            self.rank[at] = self.rank[at - 1]
            at -= 1
        self.taken[at], self.taken_from[at], self.rank[at] = buffer, self.offsets[buffer], rank
        self.placed[buffer] = 0
        self.work += 25 + 2 * (taken - at)
        return taken + 1

    def _insert(self, buffer: int) -> bool:
        """Put a buffer at the bottom or the top of a gap. False if there is none for it.

        A place scores for how much of the gap it fills, and for how long it touches the side it
        leans on. The other side counts as far as the gap is filled. All three are in 256ths.
        """
        count, size, alignment = self._gather(buffer), self.size[buffer], self.alignment[buffer]
        length = self.hi[buffer] - self.lo[buffer] + 1
        floor, best = 0, -1
        self.work += 2 * count
        for k in range(count + 1):
            ceiling = self.bottom[k] if k < count else self.capacity
            if ceiling - floor >= size:
                low = _align_down(floor + alignment - 1, alignment)
                if low + size <= ceiling:
                    below = 256 * self._touch_below(buffer, k, floor) // length if floor else 256
                    above = 256 * self._touch_above(buffer, k, count) // length
                    gap = ceiling - floor
                    fill = 256 * size // gap if gap < _HEAVIEST else size // (gap >> 8)
                    score = fill + below + (above * fill * fill >> 16) + self._draw(77)
                    if score > best:
                        best, self.offsets[buffer] = score, low
                    score = fill + above + (below * fill * fill >> 16) + self._draw(77)
                    if score > best:
                        best, self.offsets[buffer] = score, _align_down(ceiling - size, alignment)
                    self.work += 60 + k
            if k < count:
                floor = max(floor, ceiling + self.size[self.near[k]])
        self.placed[buffer] = best >= 0
        return best >= 0

    def _touch_below(self, buffer: int, beyond: int, floor: int) -> int:
        """In how many sections one of the first of `near` ends at `floor`."""
        sections = 0
        for k in range(beyond):
            if self.bottom[k] + self.size[self.near[k]] == floor:
                sections += self._shared(buffer, self.near[k])
        return sections

    def _touch_above(self, buffer: int, first: int, count: int) -> int:
        """In how many sections something starts as low as `near[first]`, or the capacity is."""
        if first == count:
            return self._shared(buffer, buffer)
        sections, k = 0, first
        while k < count and self.bottom[k] == self.bottom[first]:
            sections += self._shared(buffer, self.near[k])
            k += 1
        return sections

    def _shared(self, one: int, other: int) -> int:
        return min(self.hi[one], self.hi[other]) - max(self.lo[one], self.lo[other]) + 1

    def _slide(self, level: int) -> None:
        """Move every buffer as far from `level` as it goes without passing another."""
        self._sort(self.order, 0, self.count)
        for s in range(self.sections):
            self.outline[s] = 0
        for k in range(self.count):
            i = self.order[k]
            if self.placed[i] and self.offsets[i] + (self.size[i] >> 1) < level:
                if self.pin[i] < 0:
                    reach = self._reach(i) + self.alignment[i] - 1
                    self.offsets[i] = _align_down(reach, self.alignment[i])
                self._cover(i, self.offsets[i] + self.size[i])
        for s in range(self.sections):  # from here on the outline is measured from the top
            self.outline[s] = 0
        for k in range(self.count - 1, -1, -1):
            i = self.order[k]
            if self.placed[i] and self.offsets[i] + (self.size[i] >> 1) >= level:
                if self.pin[i] < 0:
                    reach = self.capacity - self._reach(i) - self.size[i]
                    self.offsets[i] = _align_down(reach, self.alignment[i])
                self._cover(i, self.capacity - self.offsets[i])

    def _reach(self, buffer: int) -> int:
        reach = 0
        for s in range(self.lo[buffer], self.hi[buffer] + 1):
            reach = max(reach, self.outline[s])
        return reach

    def _cover(self, buffer: int, reach: int) -> None:
        self.work += 30 + self.hi[buffer] - self.lo[buffer]
        for s in range(self.lo[buffer], self.hi[buffer] + 1):
            self.outline[s] = reach

    def _sort(self, buffers: memoryview, first: int, beyond: int) -> None:
        """Shell sort, by offset."""
        gap = 1
        while gap < (beyond - first) // 9:
            gap = 3 * gap + 1
        while gap:
            self.work += 10 * (beyond - first)
            for k in range(first + gap, beyond):
                i, at = buffers[k], k
                while at >= first + gap and self.offsets[buffers[at - gap]] > self.offsets[i]:
                    buffers[at] = buffers[at - gap]
                    at -= gap
                buffers[at] = i
            gap //= 3

    def _part_of(self, amount: int) -> int:
        share = self._draw(1024)
        return (amount >> 10) * share + ((amount & 1023) * share >> 10)

    def _draw(self, count: int) -> int:
        self.random = (self.random * 48271 + 11) % 2147483647
        return self.random * count >> 31


def _align_down(offset: int, alignment: int) -> int:
    return offset if alignment == 1 else offset - offset % alignment
