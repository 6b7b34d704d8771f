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

- Some neighbour reaches into the slot that it refused, or it could drop there.
- It lies above a neighbour that *sticks out* of its sections. If everything beneath it lay within
  its sections, all of that could move up and it could take the slot after all. So its release is
  the least top that such a neighbour can have, and it stays refused until one is placed.
- Its *twins* (the same in every respect) are refused too, and do not count as neighbours.

A pin is a buffer whose release never moves. Heights are in units (see `search.grid`): the top
of a buffer may not pass its *ceiling*, and ceilings differ by one unit at most. A buffer with
the higher one is *tall*, and a section has the higher one while a tall buffer is left in it.

After a step, `changed` spans the buffers that it changed, and `reason` the sections whose buffers
it drew its conclusions from. Only the sections from `start` to `end` are worked on. A dead end
names the section that overflowed as `culprit` (-1 if none did): the first of several, or the last
if the search runs `backwards`. All changes go on a trail, from which `undo` takes them back. An
entry is 4 x index + (0 release, 1 floor, 2 refusal, 3 placement), then the old value.
"""

from memplan.planning.kernels import filled

NONE = 1 << 62
MOST_TRAIL = 1 << 23
"""A run gives up when its trail has this many numbers, which is 64 MiB."""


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
        self.pin_reach, self.earliest = filled(len(pins)), filled(sections)
        self._index()

        self.release, self.refused = filled(count), filled(count)
        self.support, self.blocker = filled(count), filled(count)
        self.ceiling, self.capacity = filled(count), 0
        self.floor, self.load = filled(sections + 1), filled(sections + 1)
        self.tall, self.crossing = filled(sections + 1), filled(sections + 1)
        self.trail, self.mark = filled(0), 0
        self.queue, self.room = filled(count), filled(sections + 1)
        self.lowest, self.tight = filled(sections + 1), filled(sections + 1)
        self.tight_before = filled(sections + 1)
        self.start = self.end = self.reason_lo = self.reason_hi = 0
        self.changed_lo = self.changed_hi = self.changed_bottom = self.changed_top = 0
        self.culprit, self.overflowed, self.backwards = 0, False, False

    def _index(self) -> None:
        s = 0
        for i in range(self.count):
            while s <= self.hi[i]:
                self.earliest[s] = i
                s += 1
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

    def clear(self, peak: int, unit: int) -> bool:
        """Start afresh, to stay within `peak` bytes. False if that is plainly out of reach."""
        self.mark, self.capacity, self.overflowed = 0, NONE, False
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
        self.changed_bottom, self.changed_top = 0, NONE
        return self.reserve() and self._propagate()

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
        lo, hi, bottom = self.lo[buffer], self.hi[buffer], self.release[buffer]
        top = bottom + self.size[buffer]
        self._record(4 * buffer + 3, bottom)
        self.release[buffer] = NONE
        self._begin_step(buffer, bottom, top)
        self._count(buffer, -1)
        if self.ceiling[buffer] > self.capacity:
            self.changed_top = NONE
        first, beyond = self._first_in(lo), self.starts[hi + 1]
        self.work += 40 + beyond - first
        for i in range(first, beyond):
            if (self.hi[i] >= lo) & ((self.release[i] < top) | (self.refused[i] >= 0)):
                release = self._settle(i, top)
                if self.refused[i] >= 0:
                    slot = max(self.refused[i], release)
                    self._set_refused(i, -1 if self._sticks_out(buffer, i) else slot)
                if release > self.release[i] and not self._raise(i, release):
                    return False
        return self._propagate()

    def refuse(self, buffer: int) -> bool:
        """Rule out `buffer` at its release. False if the rest can no longer fit."""
        self._begin_step(buffer, NONE, 0)
        twin = self.kind[buffer]
        while twin < self.count and self.kind[twin] == self.kind[buffer]:
            if self.release[twin] != NONE:
                self._set_refused(twin, self.release[twin])
            twin += 1
        return self._propagate()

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

    def _begin_step(self, buffer: int, bottom: int, top: int) -> None:
        self.changed_lo = self.reason_lo = self.lo[buffer]
        self.changed_hi = self.reason_hi = self.hi[buffer]
        self.changed_bottom, self.changed_top = bottom, top

    def _propagate(self) -> bool:
        """Draw the conclusions from a step. False at a dead end."""
        if not self._lift_refused() or not self._check_room():
            return False
        self._renew_floors()
        return True

    def _first_in(self, section: int) -> int:
        """No unplaced buffer before this one covers the section."""
        return max(self.earliest[section], self.starts[self.start])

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

    def _sticks_out(self, lower: int, upper: int) -> bool:
        """Does anything keep `lower` from moving up by the size of `upper`, to let that below?"""
        return (
            self.lo[lower] < self.lo[upper]
            or self.hi[lower] > self.hi[upper]
            or self.ceiling[lower] < self.ceiling[upper]
            or self.pin[lower] >= 0
            or (self.alignment[lower] > 1 and self.size[upper] % self.alignment[lower] != 0)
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
        self.changed_bottom = min(self.changed_bottom, self.release[buffer])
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
        first, beyond = self._first_in(lo), self.starts[self.hi[buffer] + 1]
        least_top = least_release = NONE
        support = blocker = buffer
        self.work += 10 + 2 * (beyond - first)
        for i in range(first, beyond):
            release = self.release[i]
            if (release < least_top) & (self.hi[i] >= lo) and self.kind[i] != kind:
                if release + self.size[i] < least_top and self._sticks_out(i, buffer):
                    least_top, support = release + self.size[i], i
                if release < least_release:
                    least_release, blocker = release, i
        if support == buffer or least_release >= self.refused[buffer] + self.size[buffer]:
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

    def _check_room(self) -> bool:
        """Do the buffers that are released at each height or later still fit above it?"""
        tight = self._list_tight()
        if tight == 0:
            return True
        lo, hi = self.tight[0], self.tight[tight - 1]
        for k in range(self._queue_below(lo, hi)):
            i = self.queue[k]
            release, size = self.release[i], self.size[i]
            first = self.tight_before[max(lo, self.lo[i])]
            beyond = self.tight_before[min(hi, self.hi[i]) + 1]
            self.work += 10 + 2 * (beyond - first)
            for t in range(first, beyond):
                if release > self.room[t]:
                    return self._fit_above(release, t, beyond)
                self.room[t] += size
        return self._fit_above(self.changed_top, 0, tight)

    def _fit_above(self, height: int, first: int, beyond: int) -> bool:
        """Does what is left in these tight sections fit above `height`? If not, name a culprit."""
        for k in range(first, beyond):
            t = first + beyond - 1 - k if self.backwards else k
            s = self.tight[t]
            if height > self.room[t] and self.room[t] < self.capacity + (self.tall[s] > 0):
                self.culprit = s
                return False
        return True

    def _list_tight(self) -> int:
        """List and count the changed sections whose buffers do not all fit above what changed.

        No other section can have overflowed. `room` is the height from which they do all fit.
        """
        top, count = self.changed_top, 0
        self.work += 2 * (self.changed_hi - self.changed_lo)
        for s in range(self.changed_lo, self.changed_hi + 1):
            room = self.capacity + (self.tall[s] > 0) - self.load[s]
            self.tight_before[s], self.tight[count], self.room[count] = count, s, room
            count += (room < top) & (self.load[s] > 0)
        self.tight_before[self.changed_hi + 1] = count
        return count

    def _queue_below(self, lo: int, hi: int) -> int:
        """Queue these sections' buffers that are released below what changed, lowest first."""
        first, beyond = self._first_in(lo), self.starts[hi + 1]
        count, top = 0, self.changed_top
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

    def _renew_floors(self) -> None:
        """Only a floor between the bottom and the top of what changed can have risen."""
        lo, hi = self.changed_lo, self.changed_hi
        while lo <= hi and not self.changed_bottom <= self.floor[lo] < self.changed_top:
            lo += 1
        while lo <= hi and not self.changed_bottom <= self.floor[hi] < self.changed_top:
            hi -= 1
        if lo > hi:
            return
        for s in range(lo, hi + 1):
            self.lowest[s] = NONE
        first, beyond, lowered = self._first_in(lo), self.starts[hi + 1], 0
        for i in range(first, beyond):
            # Buffers come by rising `lo`, so `lowest` only rises along this one's sections.
            s, start, release = min(hi, self.hi[i]), max(lo, self.lo[i]), self.release[i]
            if (s >= lo) & (release < self.lowest[s]):
                lowered += 8
                while s >= start and release < self.lowest[s]:
                    self.lowest[s] = release
                    s, lowered = s - 1, lowered + 1
        self.work += 2 * (beyond - first + hi - lo) + lowered
        for s in range(lo, hi + 1):
            if self.floor[s] != self.lowest[s]:
                self._record(4 * s + 1, self.floor[s])
                self.floor[s] = self.lowest[s]

    def _set_refused(self, buffer: int, slot: int) -> None:
        self._record(4 * buffer + 2, self.refused[buffer])
        self.refused[buffer] = slot

    def _record(self, what: int, old: int) -> None:
        self.trail[self.mark], self.trail[self.mark + 1] = what, old
        self.mark += 2
