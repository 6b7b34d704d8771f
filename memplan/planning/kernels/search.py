"""One run of the exact search: does everything fit within a given peak?

Some best layout has every buffer resting on the floor or on another buffer, so layouts are built
from the bottom up (see `partial`). Each step takes a buffer that could be placed now. It is
placed there, and if that leads nowhere, refused there. A run that ends before its allowance of
dead ends has therefore tried everything.

**Where.** Only in a *valley*: a run of sections at one floor, with higher floors on both sides.
Each dead end adds to the weight of the section that overflowed, and the next step is taken in the
section with the fewest choices for its weight. So the search works where it has been failing.

**Direction.** Ties go to the earliest section, and in half the runs to the latest. Otherwise the
search would always work from the left, and be quick on some problems only with time mirrored.

**Which.** The buffer that the guide puts there, if any. Otherwise the one of highest rank, with
some noise, and a bonus for each end that meets a wall of the valley, more if level with its top.
Three runs in four are *snug*: they also prefer a buffer if other candidates can fill the rest of
the valley beside it. Each run draws its own noise and bonuses, so that no two are alike.

**No choice.** A pin is placed when the floor reaches it. So is a buffer that covers all of the
part being solved, since moving it to the bottom would only shift the others up.

**Backjumping.** A dead end rests on a range of sections. Going back, steps that changed nothing in
that range are dropped untried, and only guide what follows; the others widen it by the sections
that they rested on. Refusals are kept as one such range per step, for the part being solved.

**Parts.** Once no unplaced buffer joins two runs of sections they are solved one by one. A dead
end in one goes straight back to the step that parted them. Steps are kept in arrays, by depth:
each has the part it was taken in, and its `parent`, the step that left that part. Step 0 is the
start, and `owner` is the step that left the current part.
"""

from memplan.planning.kernels import filled
from memplan.planning.kernels.partial import Partial

_RUNNING = 0
_FOUND = 1
_EXHAUSTED = 2
_GAVE_UP = 3
_HIGH = 1 << 62
_LEAST_WEIGHT = 16
"""What every section weighs at first. Each new run takes off a quarter of what it has gained."""
_BLAME = 64
"""What a dead end adds to its section's weight: one is enough to draw the search there."""


class Search:
    """`period` is the least shift that keeps every buffer aligned.

    `offsets` receives the layout. After a run that found none, `furthest` holds the offsets at
    the dead end that had placed the largest `area`, with -1 for the other buffers.
    """

    def __init__(self, partial: Partial, period: int, seed: int) -> None:
        self.partial, self.period, self.random = partial, period, seed
        count, sections = self.partial.count, self.partial.sections
        self.offsets, self.furthest, self.area = filled(count), filled(count), 0
        self.weight, self.choices = filled(sections, _LEAST_WEIGHT), filled(sections + 1)
        self.bare_before, self.bare_after = filled(sections + 1), filled(sections + 1)
        self.priority, self.guide = filled(count), filled(0)
        self.chosen, self.forced = filled(count + 1), filled(count + 1)
        self.mark, self.parent = filled(count + 1), filled(count + 1)
        self.start, self.end, self.covered = filled(count + 1), filled(count + 1), filled(count + 1)
        self.changed_lo, self.changed_hi = filled(count + 1), filled(count + 1)
        self.reason_lo, self.reason_hi = filled(count + 1), filled(count + 1)
        self.refusal_lo, self.refusal_hi = filled(count + 1), filled(count + 1)
        self.depth = self.owner = self.patience = self.wall_bonus = self.level_bonus = 0
        self.valley_lo = self.valley_hi = self.section = self.its_choices = self.its_weight = 0
        self.state, self.fits, self.snug, self.coarseness = _GAVE_UP, False, False, 1

    def restart(
        self, peak: int, unit: int, patience: int, rank: memoryview, guide: memoryview
    ) -> None:
        """Begin a run that gives up after `patience` dead ends. Ranks are below 2^30."""
        partial = self.partial
        self.patience, self.guide = patience, guide
        for s in range(partial.sections):
            self.weight[s] = _LEAST_WEIGHT + (self.weight[s] - _LEAST_WEIGHT) * 3 // 4
        for i in range(partial.count):
            self.priority[i] = rank[i] * (1024 + self._draw(512))
        self.wall_bonus, self.level_bonus = 16 + self._draw(13), 8 + self._draw(13)
        partial.backwards, self.snug = self._draw(2) == 1, self._draw(4) > 0
        self.depth = self.owner = self.area = 0
        self.end[0], self.coarseness = partial.sections - 1, 1 + (peak // unit >> 30)
        self.state, self.fits = _RUNNING, partial.clear(peak, unit)
        if self.fits:
            self._enter_part()
        else:
            self.state = _EXHAUSTED

    def advance(self, work: int) -> bool:
        """Go on for about this much work. False once the run is over."""
        partial = self.partial
        until = partial.work + work
        while self.state == _RUNNING and partial.work < until:
            if not partial.reserve():
                self.state = _GAVE_UP
            else:
                self.fits = self._step() if self.fits else self._backtrack()
        return self.state == _RUNNING

    @property
    def found(self) -> bool:
        return self.state == _FOUND

    @property
    def exhausted(self) -> bool:
        """The run tried everything, which proves the peak out of reach."""
        return self.state == _EXHAUSTED

    def _step(self) -> bool:
        partial = self.partial
        buffer = self._choose()
        depth = self.depth + 1
        self.chosen[depth], self.forced[depth] = buffer, self._is_forced(buffer)
        self.mark[depth], self.parent[depth] = partial.mark, self.owner
        self.start[depth], self.end[depth] = partial.start, partial.end
        length = partial.hi[buffer] - partial.lo[buffer] + 1
        area = length * (partial.size[buffer] // self.coarseness)
        self.covered[depth] = self.covered[depth - 1] + area
        self.depth = self.owner = depth
        self.offsets[buffer] = partial.release[buffer]
        self.refusal_lo[depth], self.refusal_hi[depth] = _HIGH, -1
        fits = partial.place(buffer)
        self.changed_lo[depth], self.changed_hi[depth] = partial.changed_lo, partial.changed_hi
        self.reason_lo[depth], self.reason_hi[depth] = partial.reason_lo, partial.reason_hi
        if fits:
            self._enter_part()
        return fits

    def _backtrack(self) -> bool:
        """Take back the last choice that led to this dead end, and refuse it."""
        partial = self.partial
        lo, hi, depth = partial.reason_lo, partial.reason_hi, self.owner
        if partial.culprit >= 0:
            lo, hi = min(lo, partial.culprit), max(hi, partial.culprit)
            self._note_dead_end()
        while depth:
            partial.work += 5
            if self.refusal_lo[depth] <= hi and self.refusal_hi[depth] >= lo:
                lo, hi = min(lo, self.refusal_lo[depth]), max(hi, self.refusal_hi[depth])
            if self.changed_lo[depth] <= hi and self.changed_hi[depth] >= lo:
                lo, hi = min(lo, self.reason_lo[depth]), max(hi, self.reason_hi[depth])
                if not self.forced[depth]:
                    break
            else:
                self.guide[self.chosen[depth]] = self.offsets[self.chosen[depth]]
            depth = self.parent[depth]
        if partial.overflowed or depth == 0 or self.patience < 0:
            self.state = _EXHAUSTED if depth == 0 and not partial.overflowed else _GAVE_UP
            return False
        partial.undo(self.mark[depth])
        partial.start, partial.end = self.start[depth], self.end[depth]
        self.depth, self.owner = depth - 1, self.parent[depth]
        fits = partial.refuse(self.chosen[depth])
        self.refusal_lo[self.owner] = min(self.refusal_lo[self.owner], lo, partial.reason_lo)
        self.refusal_hi[self.owner] = max(self.refusal_hi[self.owner], hi, partial.reason_hi)
        return fits

    def _note_dead_end(self) -> None:
        self.weight[self.partial.culprit] = min(self.weight[self.partial.culprit] + _BLAME, 1 << 30)
        self.patience -= 1
        if self.covered[self.depth] > self.area:
            self.area = self.covered[self.depth]
            self.partial.work += self.partial.count
            for i in range(self.partial.count):
                self.furthest[i] = self.offsets[i] if self.partial.release[i] == _HIGH else -1

    def _enter_part(self) -> None:
        """Turn to the unsolved part of greatest weight that the nearest step has left."""
        partial = self.partial
        while True:
            heaviest, weight, start = 0, 0, self.start[self.owner]
            partial.work += 5 + self.end[self.owner] - start
            for s in range(self.start[self.owner], self.end[self.owner] + 1):
                weight = max(weight, self.weight[s])
                if partial.crossing[s] == 0:
                    if partial.load[s] and weight > heaviest:
                        heaviest, partial.start, partial.end = weight, start, s
                    weight, start = 0, s + 1
            if heaviest:
                self.refusal_lo[self.owner], self.refusal_hi[self.owner] = _HIGH, -1
                return
            if self.owner == 0:
                self.state = _FOUND
                return
            self.owner = self.parent[self.owner]

    def _is_forced(self, buffer: int) -> bool:
        partial = self.partial
        return partial.pin[buffer] >= 0 or (
            partial.lo[buffer] == partial.start
            and partial.hi[buffer] == partial.end
            and len(partial.pins) == 0
            and partial.ceiling[buffer] == partial.capacity
            and partial.size[buffer] % self.period == 0
        )

    def _choose(self) -> int:
        """There is always a candidate: the lowest buffer of a part is never a refused one."""
        partial = self.partial
        self.its_choices, self.its_weight = 1, 0
        lo = partial.start
        partial.work += 60 + 2 * (partial.end - lo)
        while lo <= partial.end:
            floor, hi = partial.floor[lo], lo
            while hi < partial.end and partial.floor[hi + 1] == floor:
                hi += 1
            if self._wall(lo - 1) > floor and self._wall(hi + 1) > floor:
                forced = self._survey(lo, hi)
                if forced >= 0:
                    return forced
            lo = hi + 1
        return self._best_candidate()

    def _wall(self, s: int) -> int:
        return self.partial.floor[s] if self.partial.start <= s <= self.partial.end else _HIGH

    def _survey(self, lo: int, hi: int) -> int:
        """Note this valley's section if it is the best yet. Return a forced buffer, or -1."""
        partial = self.partial
        floor = partial.floor[lo]
        for s in range(lo, hi + 2):
            self.choices[s] = 0
        partial.work += 20 + 3 * (hi - lo + partial.starts[hi + 1] - partial.starts[lo])
        for i in range(partial.starts[lo], partial.starts[hi + 1]):
            if partial.release[i] == floor and partial.refused[i] < 0:
                if self._is_forced(i):
                    return i
                self.choices[partial.lo[i]] += 1
                self.choices[partial.hi[i] + 1] -= 1
        candidates = 0
        for s in range(lo, hi + 1):
            candidates += self.choices[s]
            choices = candidates + (floor + partial.load[s] < partial.capacity)  # or leave a gap
            lead = self.its_choices * self.weight[s] - choices * self.its_weight
            if candidates and lead + partial.backwards > 0:
                self.its_choices, self.its_weight = choices, self.weight[s]
                self.section, self.valley_lo, self.valley_hi = s, lo, hi
        return -1

    def _best_candidate(self) -> int:
        partial = self.partial
        section, floor = self.section, partial.floor[self.section]
        left, right = self._wall(self.valley_lo - 1), self._wall(self.valley_hi + 1)
        best = best_score = -1
        if self.snug:
            self._count_bare(floor)
        for i in range(partial.starts[self.valley_lo], partial.starts[section + 1]):
            if partial.release[i] != floor or partial.refused[i] >= 0 or partial.hi[i] < section:
                continue
            if self.guide[i] == floor:
                return i
            score, top = self.priority[i], floor + partial.size[i]
            if partial.lo[i] == self.valley_lo:
                score = score * self.wall_bonus * (self.level_bonus if top == left else 4) >> 4
            if partial.hi[i] == self.valley_hi:
                score = score * self.wall_bonus * (self.level_bonus if top == right else 4) >> 4
            if self.snug:
                score = score * self._snugness(i) >> 16
            if score > best_score:
                best, best_score = i, score
        return best

    def _count_bare(self, floor: int) -> None:
        """How few sections must candidates leave bare, before and after each in the valley?"""
        partial, lo, hi = self.partial, self.valley_lo, self.valley_hi
        partial.work += 4 * (hi - lo + partial.starts[hi + 1] - partial.starts[lo])
        for s in range(lo, hi + 2):
            self.bare_before[s], self.bare_after[s] = s - lo, 0
        for s in range(lo, hi + 1):
            self.bare_before[s + 1] = min(self.bare_before[s + 1], self.bare_before[s] + 1)
            for i in range(partial.starts[s], partial.starts[s + 1]):
                if partial.release[i] == floor and partial.refused[i] < 0:
                    end = partial.hi[i] + 1
                    self.bare_before[end] = min(self.bare_before[end], self.bare_before[s])
        for s in range(hi, lo - 1, -1):
            self.bare_after[s] = self.bare_after[s + 1] + 1
            for i in range(partial.starts[s], partial.starts[s + 1]):
                if partial.release[i] == floor and partial.refused[i] < 0:
                    end = partial.hi[i] + 1
                    self.bare_after[s] = min(self.bare_after[s], self.bare_after[end])

    def _snugness(self, buffer: int) -> int:
        """In 65,536ths: the eighth power of the share of the valley that it lets be covered."""
        partial = self.partial
        bare = self.bare_before[partial.lo[buffer]] + self.bare_after[partial.hi[buffer] + 1]
        needless = bare - self.bare_after[self.valley_lo]
        share = 65536 - (needless << 16) // (self.valley_hi - self.valley_lo + 1)
        for _ in range(3):
            share = share * share >> 16
        return share + 1

    def _draw(self, count: int) -> int:
        self.random = (self.random * 48271 + 11) % 2147483647
        return self.random * count >> 31
