"""A layout built from the bottom up, and what follows from it for the buffers still to place.

Every buffer that is not placed has a *release*, the lowest offset left to it: the highest top
among its placed neighbours, aligned and moved clear of pins. The *floor* of a section is the
least release in it. A buffer may be placed when its release is the floor all along it.

    capacity  - - - - - - - - - - - - - - -
                    +-----------------+      The buffers of a section that are released at r or
                    | released at r   |      later must all fit between r and the capacity. One
           r  . . . +-----------+-----+      placement changes this only for r up to its top, so
              +-----+           |     |      only the few buffers released below that top are
              |     +-----------+     |      sorted and added up again.
              +-----+-----------+-----+

A buffer is *refused* once no layout has it at its release. Then:

- it rests on a neighbour not yet placed, so its release is the least top that one can have;
- some neighbour reaches into the slot it refused, or it could drop there;
- its *twins* (the same in every respect) are refused too, and do not count as neighbours;
- it is refused on top of a buffer of the same sections put in its slot, as the two could swap.

A pin is a buffer whose release never moves. Heights are in units (see `planning.grid`): the top
of a buffer may not pass its *ceiling*, and ceilings differ by one unit at most. A buffer with
the higher one is *tall*, and a section has the higher one while a tall buffer is left in it.

With room to spare, gaps left low down are noticed only near the top, too late to mend. *Caution*
keeps that many 65,536ths of the room above each release in reserve, so that gaps are spent evenly
on the way up. It rules out some layouts that fit, and so a cautious search proves nothing.

After a step, `changed` spans the buffers that it changed, and `reason` the sections whose buffers
it drew its conclusions from. Only the sections from `start` to `end` are worked on. A dead end
names the section that overflowed as `culprit` (-1 if none did). All changes go on a trail, from
which `undo` takes them back. An entry is 4 x index + (0 release, 1 floor, 2 refusal, 3 placement),
then the old value.
"""

from memplan.planning.kernels import filled

NONE = 1 << 62
MOST_TRAIL = 1 << 23


class Partial:
    """Give buffers sorted by `lo` with twins together, and `pin` as -1 for a free buffer.

    `pins` lists the pinned buffers by rising offset; they may not overlap each other.
    """

    def __init__(
        self,
        sections: int,
        lo: memoryview,
        hi: memoryview,
        size: memoryview,
        alignment: memoryview,
        spare: memoryview,
        pin: memoryview,
        pins: memoryview,
    ) -> None:
        count = len(lo)
        self.count, self.sections, self.work = count, sections, 0
        self.lo, self.hi, self.size, self.alignment = lo, hi, size, alignment
        self.spare, self.pin, self.pins = spare, pin, pins
        self.starts, self.kind = filled(sections + 1), filled(count)
        self.pin_reach = filled(len(pins))
        self._index()

        self.release, self.refused = filled(count), filled(count)
        self.support, self.blocker = filled(count), filled(count)
        self.ceiling, self.capacity = filled(count), 0
        self.floor, self.load = filled(sections + 1), filled(sections + 1)
        self.tall, self.crossing = filled(sections + 1), filled(sections + 1)
        self.trail, self.mark = filled(0), 0
        self.queue, self.room = filled(count), filled(sections + 1)
        self.lowest = filled(sections + 1)
        self.start = self.end = self.changed_lo = self.changed_hi = self.changed_top = 0
        self.reason_lo = self.reason_hi = 0
        self.culprit, self.caution, self.overflowed = 0, 0, False

    def _index(self) -> None:
        for i in range(self.count):
            self.starts[self.lo[i] + 1] += 1
            twin = (
                i > 0
                and self.lo[i] == self.lo[i - 1]
                and self.hi[i] == self.hi[i - 1]
                and self.size[i] == self.size[i - 1]
                and self.alignment[i] == self.alignment[i - 1]
                and self.spare[i] == self.spare[i - 1]
                and self.pin[i] == self.pin[i - 1]
            )
            self.kind[i] = self.kind[i - 1] if twin else i
        for s in range(self.sections):
            self.starts[s + 1] += self.starts[s]
        for k in range(len(self.pins)):
            top = self.pin[self.pins[k]] + self.size[self.pins[k]]
            self.pin_reach[k] = max(top, self.pin_reach[k - 1]) if k else top

    def clear(self, peak: int, unit: int, caution: int) -> bool:
        """Start afresh, to stay within `peak` bytes. False if that is plainly out of reach."""
        self.mark, self.capacity, self.caution, self.overflowed = 0, NONE, caution, False
        self.work += 30 * (self.count + self.sections)
        for i in range(self.count):
            self.ceiling[i] = (peak + self.spare[i]) // unit
            self.capacity = min(self.capacity, self.ceiling[i])
        for s in range(self.sections + 1):
            self.load[s] = self.tall[s] = self.crossing[s] = self.floor[s] = 0
        for i in range(self.count):
            lo, hi, tall = self.lo[i], self.hi[i], self.ceiling[i] - self.capacity
            self.load[lo] += self.size[i]
            self.load[hi + 1] -= self.size[i]
            self.tall[lo] += tall
            self.tall[hi + 1] -= tall
            self.crossing[lo] += 1
            self.crossing[hi] -= 1
            self.refused[i], self.support[i], self.blocker[i] = -1, i, i
            self.release[i] = self.pin[i] if self.pin[i] >= 0 else self._settle(i, 0)
            if self.release[i] + self.size[i] > self.ceiling[i]:
                return False
        for s in range(self.sections):
            self.load[s + 1] += self.load[s]
            self.tall[s + 1] += self.tall[s]
            self.crossing[s + 1] += self.crossing[s]
        self.start = self.changed_lo = 0
        self.end = self.changed_hi = self.sections - 1
        self.changed_top = NONE
        return self.reserve() and self._check_sections()

    def reserve(self) -> bool:
        """Make room on the trail for one more step. False if it has grown too long."""
        needed = self.mark + 16 * (self.count + self.sections)
        if needed > len(self.trail):
            if self.mark > MOST_TRAIL:
                return False
            longer = filled(2 * needed)
            longer[: self.mark] = self.trail[: self.mark]
            self.trail = longer
        return True

    def place(self, buffer: int) -> bool:
        """Put `buffer` at its release. False if the rest can no longer fit."""
        lo, hi, size = self.lo[buffer], self.hi[buffer], self.size[buffer]
        bottom = self.release[buffer]
        top = bottom + size
        self._record(4 * buffer + 3, bottom)
        self.release[buffer] = NONE
        self.changed_lo, self.changed_hi, self.changed_top = lo, hi, top
        self.reason_lo, self.reason_hi = lo, hi
        self._count(buffer, -1)
        if self.ceiling[buffer] > self.capacity:
            self.changed_top = NONE
        self.work += 40 + self.starts[hi + 1] - self.starts[self.start]
        for i in range(self.starts[self.start], self.starts[hi + 1]):
            if (self.hi[i] >= lo) & ((self.release[i] < top) | (self.refused[i] >= 0)):
                release = self._settle(i, top)
                if self.refused[i] >= 0:
                    swaps = self.refused[i] == bottom and release == top and self._swap(i, buffer)
                    self._set_refused(i, top if swaps else -1)
                if release > self.release[i] and not self._raise(i, release):
                    return False
        return self._lift_refused() and self._check_sections()

    def refuse(self, buffer: int) -> bool:
        """Rule out `buffer` at its release. False if the rest can no longer fit."""
        self.changed_lo, self.changed_hi, self.changed_top = self.lo[buffer], self.hi[buffer], 0
        self.reason_lo, self.reason_hi = self.lo[buffer], self.hi[buffer]
        twin = self.kind[buffer]
        while twin < self.count and self.kind[twin] == self.kind[buffer]:
            if self.release[twin] != NONE:
                self._set_refused(twin, self.release[twin])
            twin += 1
        return self._lift_refused() and self._check_sections()

    def undo(self, mark: int) -> None:
        self.work += self.mark - mark
        while self.mark > mark:
            self.mark -= 2
            what, old = self.trail[self.mark], self.trail[self.mark + 1]
            if what & 3 == 0:
                self.release[what >> 2] = old
            elif what & 3 == 1:
                self.floor[what >> 2] = old
            elif what & 3 == 2:
                self.refused[what >> 2] = old
            else:
                self.release[what >> 2] = old
                self._count(what >> 2, 1)

    def _count(self, buffer: int, sign: int) -> None:
        """Add a buffer to the totals of what is left in its sections, or take it away."""
        lo, hi, size = self.lo[buffer], self.hi[buffer], sign * self.size[buffer]
        self.work += hi - lo
        for s in range(lo, hi):
            self.load[s] += size
            self.crossing[s] += sign
        self.load[hi] += size
        if self.ceiling[buffer] > self.capacity:
            for s in range(lo, hi + 1):
                self.tall[s] += sign

    def _swap(self, upper: int, lower: int) -> bool:
        """Could these two change places, were one directly on the other?"""
        return (
            self.lo[upper] == self.lo[lower]
            and self.hi[upper] == self.hi[lower]
            and self.ceiling[lower] >= self.ceiling[upper]
            and self.pin[lower] < 0
            and self.size[upper] % self.alignment[lower] == 0
        )

    def _settle(self, buffer: int, offset: int) -> int:
        """The first offset from `offset` on that is aligned and clear of pins."""
        alignment = self.alignment[buffer]
        if alignment > 1:
            offset = (offset + alignment - 1) // alignment * alignment
        if len(self.pins) == 0:
            return offset
        k, beyond = 0, len(self.pins)
        while k < beyond:
            middle = (k + beyond) >> 1
            if self.pin_reach[middle] > offset:
                beyond = middle
            else:
                k = middle + 1
        while k < len(self.pins) and self.pin[self.pins[k]] < offset + self.size[buffer]:
            pin = self.pins[k]
            top = self.pin[pin] + self.size[pin]
            if top > offset and self.lo[pin] <= self.hi[buffer] and self.hi[pin] >= self.lo[buffer]:
                offset = (top + alignment - 1) // alignment * alignment
            k += 1
        self.work += 20 + 3 * (k - beyond)
        return offset

    def _raise(self, buffer: int, release: int) -> bool:
        self.work += 6
        if release + self.size[buffer] > self.ceiling[buffer]:
            self.culprit = (self.lo[buffer] + self.hi[buffer]) >> 1
            return False
        self._record(4 * buffer, self.release[buffer])
        self.release[buffer] = release
        self.changed_lo = min(self.changed_lo, self.lo[buffer])
        self.changed_hi = max(self.changed_hi, self.hi[buffer])
        self.changed_top = max(self.changed_top, release)
        return True

    def _lift_refused(self) -> bool:
        """Bring the releases of refused buffers up to date."""
        first, beyond = self.starts[self.start], self.starts[self.end + 1]
        waiting = 0
        for i in range(first, beyond):
            self.queue[waiting] = i
            waiting += self.refused[i] >= 0
        self.work += beyond - first
        mark = -1
        while mark != self.mark:
            if self.mark + 2 * (waiting + self.sections) > len(self.trail):
                self.overflowed = True
                return False
            mark = self.mark
            self.work += 4 * waiting
            for k in range(waiting):
                if not self._still_held(self.queue[k]) and not self._lift(self.queue[k]):
                    return False
        return True

    def _still_held(self, buffer: int) -> bool:
        """Do the neighbours last seen to support and to block a refused buffer still do so?"""
        support, blocker = self.support[buffer], self.blocker[buffer]
        return (
            self.release[support] + self.size[support] <= self.release[buffer]
            and self.release[blocker] < self.refused[buffer] + self.size[buffer]
            and blocker != buffer
        )

    def _lift(self, buffer: int) -> bool:
        lo, kind, twin = self.lo[buffer], self.kind[buffer], buffer - 1
        if kind < buffer and self.refused[twin] == self.refused[buffer]:  # it has just been lifted
            self.support[buffer], self.blocker[buffer] = self.support[twin], self.blocker[twin]
            return self._lift_to(buffer, self.release[twin])
        first, beyond = self.starts[self.start], self.starts[self.hi[buffer] + 1]
        least_top = least_release = NONE
        support = blocker = buffer
        self.work += 10 + 2 * (beyond - first)
        for i in range(first, beyond):
            release = self.release[i]
            if (release < least_top) & (self.hi[i] >= lo) and self.kind[i] != kind:
                if release + self.size[i] < least_top:
                    least_top, support = release + self.size[i], i
                if release < least_release:
                    least_release, blocker = release, i
        if least_release >= self.refused[buffer] + self.size[buffer]:
            self._rely_on(lo, self.hi[buffer])
            self.culprit = -1
            return False
        self.support[buffer], self.blocker[buffer] = support, blocker
        return self._lift_to(buffer, self._settle(buffer, least_top))

    def _lift_to(self, buffer: int, release: int) -> bool:
        if release <= self.release[buffer]:
            return True
        self._rely_on(self.lo[buffer], self.hi[buffer])
        return self._raise(buffer, release)

    def _rely_on(self, lo: int, hi: int) -> None:
        self.reason_lo, self.reason_hi = min(self.reason_lo, lo), max(self.reason_hi, hi)

    def _check_sections(self) -> bool:
        """Check what changed against the capacity, and renew the floors there."""
        lo, hi, top = self.changed_lo, self.changed_hi, self.changed_top
        for s in range(lo, hi + 1):
            self.room[s] = self.capacity + (self.tall[s] > 0) - self.load[s]
            self.lowest[s] = NONE
        covered = 0
        for k in range(self._queue_below(top)):
            i = self.queue[k]
            release, size = self.release[i], self.size[i]
            start, end = max(lo, self.lo[i]), min(hi, self.hi[i])
            covered += 10 + end - start
            needed = self._with_margin(release)
            for s in range(start, end + 1):
                if needed > self.room[s]:
                    self.work += 2 * covered
                    self.culprit = s
                    return False
                self.room[s] += size
                self.lowest[s] = min(self.lowest[s], release)
        self.work += 2 * covered + 4 * (hi - lo)
        bare_lo, bare_hi, needed = hi + 1, lo - 1, self._with_margin(top)
        for s in range(lo, hi + 1):
            if needed > self.room[s] and self.room[s] < self.capacity + (self.tall[s] > 0):
                self.culprit = s
                return False
            if self.lowest[s] == NONE and self.load[s]:
                bare_lo, bare_hi = min(bare_lo, s), s
        if bare_lo <= bare_hi:
            self._find_high_floors(bare_lo, bare_hi)
        for s in range(lo, hi + 1):
            if self.floor[s] != self.lowest[s]:
                self._record(4 * s + 1, self.floor[s])
                self.floor[s] = self.lowest[s]
        return True

    def _with_margin(self, height: int) -> int:
        above = max(0, self.capacity - height)
        return height + (above >> 16) * self.caution + ((above & 0xFFFF) * self.caution >> 16)

    def _queue_below(self, top: int) -> int:
        """Queue the buffers of the changed sections that are released below `top`, lowest first."""
        lo, first, beyond = (
            self.changed_lo,
            self.starts[self.start],
            self.starts[self.changed_hi + 1],
        )
        count = 0
        for i in range(first, beyond):
            self.queue[count] = i
            count += (self.release[i] < top) & (self.hi[i] >= lo)
        self.work += beyond - first
        gap = 1
        while gap < count // 9:
            gap = 3 * gap + 1
        while gap:  # Shell sort
            self.work += 6 * count
            for k in range(gap, count):
                i, at = self.queue[k], k
                while at >= gap and self.release[self.queue[at - gap]] > self.release[i]:
                    self.queue[at] = self.queue[at - gap]
                    at -= gap
                self.queue[at] = i
            gap //= 3
        return count

    def _find_high_floors(self, lo: int, hi: int) -> None:
        """Set `lowest` in sections where every release is above what changed."""
        first, beyond = self.starts[self.start], self.starts[hi + 1]
        everywhere, covered = NONE, 0
        for i in range(first, beyond):
            release = self.release[i]
            if (release < everywhere) & (self.hi[i] >= lo):
                start, end = max(lo, self.lo[i]), min(hi, self.hi[i])
                if start == lo and end == hi:
                    everywhere = release
                    continue
                covered += 8 + end - start
                for s in range(start, end + 1):
                    self.lowest[s] = min(self.lowest[s], release)
        for s in range(lo, hi + 1):
            self.lowest[s] = min(self.lowest[s], everywhere)
        self.work += beyond - first + covered + hi - lo

    def _set_refused(self, buffer: int, slot: int) -> None:
        self._record(4 * buffer + 2, self.refused[buffer])
        self.refused[buffer] = slot

    def _record(self, what: int, old: int) -> None:
        self.trail[self.mark], self.trail[self.mark + 1] = what, old
        self.mark += 2
