"""The range left to each buffer's address, given the choices made about pairs.

A *choice* is two opposite *edges*, 2k and 2k + 1, of which a safe layout keeps one. Edge e says

    address[tail[e ^ 1]] >= address[tail[e]] + weight[e]

Buffer v has two *limits*: limit 2v is its least address, and limit 2v + 1 is minus its greatest.
Taking an edge raises limits along longest paths, each rounded up to its alignment. An edge that no
longer fits between the limits makes its opposite taken. If no choice clashes at the least
addresses, they are a safe layout.

Each raise is an *event* that records its cause, so a dead end can name the edges behind it.
"""

from memplan.planning.kernels import filled

OPEN, TAKEN, APPLIED, REFUSED = 0, 1, 2, 3
# An event's fields. EARLIER is the last event of the same limit, and CAUSE the one it follows from.
LIMIT, VALUE, EARLIER, CAUSE, EDGE, FIELDS = 0, 1, 2, 3, 4, 5
MOST_CELLS = 20_000_000
NONE = -1
FAR = 1 << 62


class Differences:
    """Has room for `room` choices. A shift by `period` keeps every address aligned.

    A method that returns False met a dead end, and has listed its edges in `blamed`; or it ran
    out of memory for events, and has set `overflowed`.
    """

    def __init__(self, lowest: memoryview, alignment: memoryview, period: int, room: int) -> None:
        self.alignment, self.period = alignment, period
        self.edges = self.taken = self.level = self.blames = self.work = self.used = 0
        self.overflowed = False
        self.tail, self.weight = filled(2 * room), filled(2 * room)
        self.state, self.next_out = filled(2 * room), filled(2 * room)
        self.first_out = filled(len(lowest), NONE)

        # Per choice. The reason is two events, or a learnt clause and NONE.
        self.level_of, self.reason, self.other_reason = filled(room), filled(room), filled(room)
        self.trail, self.blamed, self.is_blamed = filled(room), filled(room), filled(room)
        self.taken_before, self.used_before = filled(room + 1), filled(room + 1)

        self.limit, self.latest = filled(2 * len(lowest)), filled(2 * len(lowest))
        self.events = filled(FIELDS * (16 * len(lowest) + 16))
        for buffer in range(len(lowest)):
            self._record(2 * buffer, lowest[buffer], NONE, NONE)
            self._record(2 * buffer + 1, -FAR, NONE, NONE)

    def add_choice(self, a: int, b: int, below: int, above: int) -> None:
        """address[b] - address[a] is at least `above` (the even edge) or at most `below`."""
        edge = self.edges
        self.tail[edge], self.weight[edge] = a, above
        self.tail[edge + 1], self.weight[edge + 1] = b, -below
        self.next_out[edge], self.next_out[edge + 1] = self.first_out[a], self.first_out[b]
        self.first_out[a], self.first_out[b] = edge, edge + 1
        self.edges += 2

    def lift(self, edge: int) -> int:
        """How far the edge would raise a least address; 0 or less if they keep it already."""
        reach = self.limit[2 * self.tail[edge]] + self.weight[edge]
        return reach - self.limit[2 * self.tail[edge ^ 1]]

    def slack(self, edge: int) -> int:
        """The bytes to spare if the edge is taken."""
        reach = self.limit[2 * self.tail[edge]] + self.weight[edge]
        return -self.limit[2 * self.tail[edge ^ 1] + 1] - reach

    def cap(self, highest: memoryview) -> bool:
        """Lower the greatest addresses to these aligned ones. Only for level 0."""
        start = self.used
        for buffer in range(len(highest)):
            if highest[buffer] < self.limit[2 * buffer]:
                return False
            if -highest[buffer] > self.limit[2 * buffer + 1]:
                self._record(2 * buffer + 1, -highest[buffer], NONE, NONE)
        return self._spread(start, NONE)

    def take(self, edge: int, reason: int, other_reason: int) -> None:
        """Put the edge on the trail, to be applied in its turn."""
        self.state[edge], self.state[edge ^ 1] = TAKEN, REFUSED
        self.level_of[edge >> 1] = self.level
        self.reason[edge >> 1], self.other_reason[edge >> 1] = reason, other_reason
        self.trail[self.taken] = edge
        self.taken += 1

    def decide(self, edge: int) -> None:
        """Take an edge as a guess, which opens a level."""
        self.taken_before[self.level], self.used_before[self.level] = self.taken, self.used
        self.level += 1
        self.take(edge, NONE, NONE)

    def undo(self, level: int) -> None:
        """Go back to a lower level."""
        while self.taken > self.taken_before[level]:
            self.taken -= 1
            self.state[self.trail[self.taken]] = self.state[self.trail[self.taken] ^ 1] = OPEN
        while self.used > self.used_before[level]:
            self.used -= FIELDS
            limit, earlier = self.events[self.used + LIMIT], self.events[self.used + EARLIER]
            self.limit[limit], self.latest[limit] = self.events[earlier + VALUE], earlier
        self.level = level

    def apply(self, edge: int) -> bool:
        """Raise every limit that a taken edge raises."""
        self.state[edge] = APPLIED
        for side in range(2):
            start, source = self.used, 2 * self.tail[edge ^ side] + side
            target = 2 * self.tail[edge ^ side ^ 1] + side
            if self.limit[source] + self.weight[edge] > self.limit[target] and not (
                self._push(edge, self.latest[source], target) and self._spread(start, source)
            ):
                return False
        return True

    def _spread(self, start: int, source: int) -> bool:
        """Follow up the events from `start` on, all of which stem from the limit `source`."""
        event = start
        while event < self.used:
            limit = self.events[event + LIMIT]
            if limit == source and self._circles(event, start):
                return False
            side, value = limit & 1, self.limit[limit]
            out = self.first_out[limit >> 1] if self.latest[limit] == event else NONE
            while out != NONE:
                edge, target = out ^ side, 2 * self.tail[out ^ 1] + side
                reach = value + self.weight[edge]
                if reach > self.limit[target]:
                    if self.state[edge] == APPLIED:
                        if not self._push(edge, event, target):
                            return False
                    elif self.state[edge] == OPEN and reach + self.limit[target ^ 1] > 0:
                        self.take(edge ^ 1, event, self.latest[target ^ 1])
                out = self.next_out[out]
                self.work += 5
            event += FIELDS
        return True

    def _push(self, edge: int, cause: int, target: int) -> bool:
        reach = self.events[cause + VALUE] + self.weight[edge]
        if reach + self.limit[target ^ 1] > 0:
            self.blame(edge)
            self.blame_misfit(edge, cause, self.latest[target ^ 1])
            return False
        if self.used > MOST_CELLS:
            self.overflowed = True
            return False
        self._record(target, _round_up(reach, self.alignment[target >> 1]), cause, edge)
        return True

    def _record(self, limit: int, value: int, cause: int, edge: int) -> None:
        event = self.used
        if event == len(self.events):
            larger = filled(2 * event)
            larger[:event] = self.events
            self.events = larger
        self.events[event + LIMIT], self.events[event + VALUE] = limit, value
        self.events[event + EARLIER] = self.latest[limit]
        self.events[event + CAUSE], self.events[event + EDGE] = cause, edge
        self.limit[limit], self.latest[limit] = value, event
        self.used += FIELDS
        self.work += 20

    def _circles(self, event: int, start: int) -> bool:
        """A limit has raised itself. Will it for ever? If so, blame the edges on the way round.

        It will if their weights add up to more than 0. Rounding alone may come to rest, but not
        after a whole period, since from there everything repeats.
        """
        limit = self.events[event + LIMIT]
        lap, total = self.events[event + CAUSE], self.weight[self.events[event + EDGE]]
        while self.events[lap + LIMIT] != limit:
            total += self.weight[self.events[lap + EDGE]]
            lap = self.events[lap + CAUSE]
        if total <= 0:
            lap = self.events[start + CAUSE]
            if self.events[event + VALUE] - self.events[lap + VALUE] < self.period:
                return False
        while event != lap:
            self.blame(self.events[event + EDGE])
            event = self.events[event + CAUSE]
        return True

    def blame(self, edge: int) -> None:
        """List a taken edge, once, unless it holds whatever is guessed."""
        if self.level_of[edge >> 1] and not self.is_blamed[edge >> 1]:
            self.is_blamed[edge >> 1] = 1
            self.blamed[self.blames] = edge
            self.blames += 1

    def blame_misfit(self, edge: int, event: int, other: int) -> None:
        """Blame the paths to the two events between which this edge does not fit."""
        if self.level:
            self._blame_path(event, 1 - self.weight[edge] - self.events[other + VALUE])
            self._blame_path(other, self.events[other + VALUE])

    def _blame_path(self, event: int, needed: int) -> None:
        """Blame only as much of the path as it takes to bring the limit to `needed`."""
        while event >= self.used_before[0]:
            earlier = self.events[event + EARLIER]
            if self.events[earlier + VALUE] >= needed:
                event = earlier
            else:
                edge = self.events[event + EDGE]
                alignment = self.alignment[self.events[event + LIMIT] >> 1]
                self.blame(edge)
                needed = _round_up(needed, alignment) - alignment + 1 - self.weight[edge]
                event = self.events[event + CAUSE]
            self.work += 10


def _round_up(value: int, alignment: int) -> int:
    if alignment & (alignment - 1):
        rest = value % alignment  # in C it has the sign of the value
        return value - rest + alignment if rest > 0 else value - rest
    return (value + alignment - 1) & -alignment
