"""Search over the choices of a `Differences`, learning a clause from every dead end.

It guesses an edge of a choice that clashes at the least addresses, the choice most often blamed
of late first. At a dead end it traces the blame back to a single edge of the last level, learns
that the edges blamed cannot all hold, and goes back to where that rule first applies. What one
stretch of time rules out is thus never tried again, whatever is guessed elsewhere.

A clause lists edges of which one must hold. Its first two are *watched*: it is looked at only
when one of those is refused. Clauses stay true when the peak is lowered, not when it is raised.
"""

from memplan.planning.kernels import filled
from memplan.planning.kernels.differences import Differences

OPEN, REFUSED = 0, 3
# A clause's fields. LINK and the cell after it chain the clauses that watch its first two edges.
LENGTH, LINK, EDGES = 0, 1, 3
NONE = -1
RESTART = 60
"""The search starts afresh after a multiple of this many dead ends."""
SHORT = 6
"""When the older half of the clauses is forgotten, those with at most this many edges stay."""


class Learner:
    """`activity` ranks the choices at first. `phase` is the side of each to try first, or NONE.

    Both have an entry for all the choices that `graph` has room for, and are kept up to date.
    """

    def __init__(self, graph: Differences, activity: memoryview, phase: memoryview) -> None:
        self.graph, self.activity, self.phase = graph, activity, phase
        room = len(activity)
        self.heap, self.place, self.waiting = filled(room), filled(room, NONE), 0
        self.watch = filled(2 * room, NONE)
        self.store, self.stored, self.allowance = filled(1024), 0, 20_000
        self.applied = self.failures = 0
        self.block = self.run = 1
        self.bump = 1 << 24
        self.found = self.exhausted = False

    def add(self, a: memoryview, b: memoryview, below: memoryview, above: memoryview) -> None:
        """Add choices, as in `Differences.add_choice`. The search can go on from where it is."""
        for k in range(len(a)):
            self.graph.add_choice(a[k], b[k], below[k], above[k])
        self.graph.work += 10 * len(a)
        self.found = False

    def cap(self, highest: memoryview) -> None:
        """Start again, with no buffer above these addresses."""
        self._undo(0)
        self.found = False
        self.graph.work += 5 * len(highest)
        if not self.graph.cap(highest):
            self.exhausted = not self.graph.overflowed

    def advance(self, work: int) -> None:
        """Search until `found` or `exhausted` is set, the graph overflows or the work is done."""
        graph = self.graph
        until = graph.work + work
        while graph.work < until and not (self.found or self.exhausted or graph.overflowed):
            if not self._propagate():
                if not graph.overflowed:
                    self._learn()
            elif self.failures >= RESTART * self.run:
                self._restart()
            else:
                self._guess()

    def _propagate(self) -> bool:
        graph = self.graph
        while self.applied < graph.taken:
            edge = graph.trail[self.applied]
            self.applied += 1
            graph.work += 30
            if not (self._visit_watchers(edge ^ 1) and graph.apply(edge)):
                return False
        return True

    def _visit_watchers(self, refused: int) -> bool:
        graph = self.graph
        clause, link = self.watch[refused], NONE
        while clause != NONE:
            at = clause + EDGES
            if self.store[at] == refused:
                self._swap(at, at + 1)
                self._swap(clause + LINK, clause + LINK + 1)
            following, other = self.store[clause + LINK + 1], self.store[at]
            k = end = at + self.store[clause + LENGTH]
            if graph.state[other] == OPEN or graph.state[other] == REFUSED:
                k = at + 2
                while k < end and graph.state[self.store[k]] == REFUSED:
                    k += 1
                graph.work += 2 * (k - at)
            graph.work += 12
            if k < end:
                self._swap(at + 1, k)
                self._watch(clause, 1)
                if link == NONE:
                    self.watch[refused] = following
                else:
                    self.store[link] = following
            elif graph.state[other] == REFUSED:
                self._blame_clause(clause, NONE)
                return False
            else:
                link = clause + LINK + 1
                if graph.state[other] == OPEN:
                    graph.take(other, clause, NONE)
            clause = following
        return True

    def _swap(self, i: int, j: int) -> None:
        self.store[i], self.store[j] = self.store[j], self.store[i]

    def _watch(self, clause: int, k: int) -> None:
        edge = self.store[clause + EDGES + k]
        self.store[clause + LINK + k] = self.watch[edge]
        self.watch[edge] = clause

    def _blame_clause(self, clause: int, implied: int) -> None:
        for k in range(clause + EDGES, clause + EDGES + self.store[clause + LENGTH]):
            if self.store[k] != implied:
                self.graph.blame(self.store[k] ^ 1)
        self.graph.work += 3 * self.store[clause + LENGTH]

    def _blame_reason(self, edge: int) -> None:
        graph = self.graph
        if graph.other_reason[edge >> 1] == NONE:
            self._blame_clause(graph.reason[edge >> 1], edge)
        else:
            graph.blame_misfit(edge ^ 1, graph.reason[edge >> 1], graph.other_reason[edge >> 1])

    def _learn(self) -> None:
        graph = self.graph
        if not graph.blames:
            self.exhausted = True
            return
        level = 0
        for k in range(graph.blames):
            level = max(level, graph.level_of[graph.blamed[k] >> 1])
        at, counted, unresolved = graph.taken, 0, 0
        while True:
            for k in range(counted, graph.blames):
                unresolved += graph.level_of[graph.blamed[k] >> 1] == level
            counted = graph.blames
            at -= 1
            while not graph.is_blamed[graph.trail[at] >> 1]:
                at -= 1
            unresolved -= 1
            if not unresolved:
                break
            self._blame_reason(graph.trail[at])
        self._store_clause(graph.trail[at] ^ 1, level)
        self.failures += 1

    def _store_clause(self, implied: int, level: int) -> None:
        """Either `implied` holds, or the opposite of an edge blamed below its level."""
        graph, clause = self.graph, self.stored
        if clause + EDGES + graph.blames > len(self.store):
            larger = filled(2 * (clause + EDGES + graph.blames))
            larger[:clause] = self.store[:clause]
            self.store = larger
        at = clause + EDGES
        self.store[at], end, back = implied, at + 1, 0
        blames = graph.blames
        for k in range(blames):
            edge = graph.blamed[k]
            if graph.level_of[edge >> 1] < level and not self._is_implied(edge):
                self.store[end] = edge ^ 1
                if graph.level_of[edge >> 1] > back:
                    back = graph.level_of[edge >> 1]
                    self._swap(at + 1, end)
                end += 1
        for k in range(blames):
            graph.is_blamed[graph.blamed[k] >> 1] = 0
            self._promote(graph.blamed[k] >> 1)
        graph.blames = 0
        self.bump += self.bump >> 4
        if self.bump >> 54:
            self.bump >>= 30
            for k in range(len(self.activity)):
                self.activity[k] >>= 30
            graph.work += len(self.activity)
        self._undo(back)
        self._close(clause, end)
        graph.take(implied, clause, NONE)

    def _is_implied(self, edge: int) -> bool:
        """Does this edge follow from others that are blamed? Then the clause can do without."""
        graph = self.graph
        if graph.reason[edge >> 1] == NONE:
            return False
        blames = graph.blames
        self._blame_reason(edge)
        implied = graph.blames == blames
        while graph.blames > blames:
            graph.blames -= 1
            graph.is_blamed[graph.blamed[graph.blames] >> 1] = 0
        return implied

    def _close(self, clause: int, end: int) -> None:
        """Keep the clause written last. A single edge is taken for good, and needs none."""
        if end > clause + EDGES + 1:
            self.store[clause + LENGTH], self.stored = end - clause - EDGES, end
            self._watch(clause, 0)
            self._watch(clause, 1)

    def _undo(self, level: int) -> None:
        graph = self.graph
        if level < graph.level:
            self.applied = graph.taken_before[level]
            for k in range(self.applied, graph.taken):
                self._queue(graph.trail[k] >> 1)
            graph.undo(level)

    def _restart(self) -> None:
        """Runs have lengths that follow Luby's sequence."""
        self.failures = 0
        if self.block & -self.block == self.run:
            self.block, self.run = self.block + 1, 1
        else:
            self.run *= 2
        self._undo(0)
        if self.stored > self.allowance:
            self._forget()

    def _forget(self) -> None:
        """At level 0, drop the long clauses of the older half, and those that always hold."""
        graph, stored = self.graph, self.stored
        for k in range(graph.edges):
            self.watch[k] = NONE
        clause = self.stored = 0
        while clause < stored:
            following = clause + EDGES + self.store[clause + LENGTH]
            end, useful = self.stored + EDGES, True
            for k in range(clause + EDGES, following):
                if graph.state[self.store[k]] == OPEN:
                    self.store[end] = self.store[k]
                    end += 1
                elif graph.state[self.store[k]] != REFUSED:
                    useful = False
            if useful and (2 * clause > stored or end - self.stored - EDGES <= SHORT):
                self._close(self.stored, end)
            clause = following
        self.allowance = max(self.allowance + 4000, self.stored + self.stored // 4)
        graph.work += 3 * stored + graph.edges

    def _guess(self) -> None:
        """Take an edge of the most active choice that clashes, or set `found`."""
        graph = self.graph
        while self.waiting:
            choice = self._pop()
            if self._clashes(choice):
                side = self.phase[choice]
                if side == NONE:
                    side = graph.slack(2 * choice + 1) > graph.slack(2 * choice)
                graph.decide(2 * choice + side)
                return
        for choice in range(graph.edges >> 1):
            if self._clashes(choice):
                self._queue(choice)
        graph.work += 2 * graph.edges + 10
        self.found = not self.waiting

    def _clashes(self, choice: int) -> bool:
        graph, edge = self.graph, 2 * choice
        return graph.state[edge] == OPEN and graph.lift(edge) > 0 and graph.lift(edge + 1) > 0

    def _promote(self, choice: int) -> None:
        self.activity[choice] += self.bump
        if self.place[choice] == NONE:
            self._queue(choice)
        else:
            self._rise(choice, self.place[choice])

    def _queue(self, choice: int) -> None:
        if self.place[choice] == NONE:
            self.waiting += 1
            self._rise(choice, self.waiting - 1)

    def _rise(self, choice: int, at: int) -> None:
        while at and self.activity[self.heap[(at - 1) >> 1]] < self.activity[choice]:
            self.heap[at] = self.heap[(at - 1) >> 1]
            self.place[self.heap[at]] = at
            at = (at - 1) >> 1
        self.heap[at], self.place[choice] = choice, at
        self.graph.work += 25

    def _pop(self) -> int:
        top, at = self.heap[0], 0
        self.waiting -= 1
        while 2 * at + 1 < self.waiting:
            child = 2 * at + 1
            child += self.activity[self.heap[child + 1]] > self.activity[self.heap[child]]
            if child == self.waiting:
                break
            self.heap[at] = self.heap[child]
            self.place[self.heap[at]] = at
            at = child
            self.graph.work += 8
        self._rise(self.heap[self.waiting], at)
        self.place[top] = NONE
        return top
