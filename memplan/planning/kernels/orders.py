"""Is there an order of these operators that never has more than `limit` bytes live?

The bytes live between two operators depend only on the set that has finished, not on its order.
So the search goes layer by layer over such sets: layer k holds the sets of k operators that can
be reached within the limit, each once. A layer of more than `width` sets is cut to the most
promising, which turns the exact search into a beam search; `truncated` says if that happened.

An operator that fits and frees at least what it takes is run at once. Nothing is lost by that:
later it could only take less and free more, so every state on the way is no fuller for it.

Sets are bit fields of 32 bits a word. Lists per operator or buffer are slices of one array:
those of item i run from `x_start[i]` up to `x_start[i + 1]`.
"""

from memplan.planning.kernels import filled

RUNNING, FOUND, FAILED = 0, 1, 2
_MOST_CANDIDATES = 1 << 20


class OrderSearch:
    def __init__(
        self,
        before_start: memoryview,
        before: memoryview,
        after_start: memoryview,
        after: memoryview,
        touched_start: memoryview,
        touched: memoryview,
        user_start: memoryview,
        users: memoryview,
        taken: memoryview,
        freed: memoryview,
        scratch: memoryview,
        code: memoryview,
    ) -> None:
        """A buffer's first user takes `taken` bytes, and its last gives back `freed`.

        An operator needs `scratch` more while it runs. `code` is a random number for each.
        """
        self.before_start, self.before = before_start, before
        self.after_start, self.after = after_start, after
        self.touched_start, self.touched = touched_start, touched
        self.user_start, self.users = user_start, users
        self.taken, self.freed, self.scratch, self.code = taken, freed, scratch, code
        self.count = len(scratch)
        self.words = (self.count + 31) >> 5
        self.work = self.width = 0

    def start(self, live: int, limit: int, width: int, greed: int) -> None:
        """Begin with `live` bytes. Sets rank by live bytes less `greed` x bytes ever taken."""
        if width != self.width:
            self._make_room(width)
        self.limit, self.greed = limit, greed
        self.layer, self.states, self.truncated = 0, 1, False
        self.live[0], self.rank[0], self.key[0] = live, 0, 0
        for word in range(self.words):
            self.done[word] = self.ready[word] = 0
        for op in range(self.count):
            if self.before_start[op] == self.before_start[op + 1]:
                self.ready[op >> 5] |= _bit(op)

    def _make_room(self, width: int) -> None:
        self.width = width
        self.room = min(width * self.count, _MOST_CANDIDATES)
        # Layers take turns in the two halves of these.
        self.done, self.ready = filled(2 * width * self.words), filled(2 * width * self.words)
        self.live, self.rank, self.key = filled(2 * width), filled(2 * width), filled(2 * width)
        self.trail = filled(width * self.count)
        self.move, self.move_live = filled(self.room), filled(self.room)
        self.move_rank, self.move_slot = filled(self.room), filled(self.room)
        self.spare = filled(self.room)
        self.slots = filled(2 * self.room + 1, -1)

    def run(self, work: int) -> int:
        """Go on for about this much work."""
        work += self.work
        while self.layer < self.count:
            if self.work >= work:
                return RUNNING
            self.moves = 0
            for state in range(self.states):
                self._expand((self.layer & 1) * self.width + state)
            if not self.moves:
                return FAILED
            self._advance()
        return FOUND

    def trace(self, order: memoryview) -> None:
        """Write out the order that was found."""
        state = 0
        for layer in range(self.count - 1, -1, -1):
            move = self.trail[layer * self.width + state]
            state, order[layer] = move // self.count % self.width, move % self.count

    def _expand(self, state: int) -> None:
        options = 0
        self.work += self.words
        for word in range(self.words):
            bits, op = self.ready[state * self.words + word], word << 5
            while bits:
                if bits & 1 and self._fits(state, op):
                    if self.takes <= self.frees:
                        self._offer(state, op)
                        return
                    self.spare[options] = op
                    options += 1
                bits >>= 1
                op += 1
        for option in range(options):
            self._fits(state, self.spare[option])
            self._offer(state, self.spare[option])

    def _fits(self, state: int, op: int) -> bool:
        """Also leaves what the operator takes and frees in `takes` and `frees`."""
        self.takes = self.frees = 0
        self.work += 8
        for i in range(self.touched_start[op], self.touched_start[op + 1]):
            buffer = self.touched[i]
            first, last = self.taken[buffer] > 0, self.freed[buffer] > 0
            j = self.user_start[buffer]
            while (first or last) and j < self.user_start[buffer + 1]:
                if self._is_done(state, self.users[j]):
                    first = False
                elif self.users[j] != op:
                    last = False
                j += 1
            self.work += 2 + j - self.user_start[buffer]
            self.takes += self.taken[buffer] * first
            self.frees += self.freed[buffer] * last
        return self.live[state] + self.takes + self.scratch[op] <= self.limit

    def _is_done(self, state: int, op: int) -> bool:
        return self.done[state * self.words + (op >> 5)] & _bit(op) != 0

    def _offer(self, state: int, op: int) -> None:
        """Make the state plus this operator a candidate for the next layer, unless it is one."""
        self.work += 16
        key = self.key[state] ^ self.code[op]
        slot = key % len(self.slots)
        while self.slots[slot] >= 0:
            move = self.move[self.slots[slot]]
            other, its_op = move // self.count, move % self.count
            if self.key[other] ^ self.code[its_op] == key and self._same(state, op, other, its_op):
                return
            slot = (slot + 1) % len(self.slots)
        if self.moves == self.room:
            self.truncated = True
            return
        self.slots[slot], self.move_slot[self.moves] = self.moves, slot
        self.move[self.moves] = state * self.count + op
        self.move_live[self.moves] = self.live[state] + self.takes - self.frees
        self.move_rank[self.moves] = self.rank[state] + (1 - self.greed) * self.takes - self.frees
        self.moves += 1

    def _same(self, state: int, op: int, other: int, its_op: int) -> bool:
        self.work += self.words
        for word in range(self.words):
            mine = self.done[state * self.words + word] | _bit(op) * (op >> 5 == word)
            if mine != self.done[other * self.words + word] | _bit(its_op) * (its_op >> 5 == word):
                return False
        return True

    def _advance(self) -> None:
        """Turn the best candidates into the next layer; ties go to the first offered."""
        worst, ties = 0, 0
        if cut := self.moves > self.width:
            self.truncated = True
            worst, ties = self._rank_at(self.width - 1), self.width
            for i in range(self.moves):
                ties -= self.move_rank[i] < worst
        self.states = 0
        for i in range(self.moves):
            self.slots[self.move_slot[i]] = -1
            if cut and self.move_rank[i] >= worst:
                if self.move_rank[i] > worst or not ties:
                    continue
                ties -= 1
            self._enter(i)
        self.layer += 1

    def _enter(self, candidate: int) -> None:
        move = self.move[candidate]
        parent, op = move // self.count, move % self.count
        state = (~self.layer & 1) * self.width + self.states
        self.trail[self.layer * self.width + self.states] = move
        self.states += 1
        self.live[state], self.rank[state] = self.move_live[candidate], self.move_rank[candidate]
        self.key[state] = self.key[parent] ^ self.code[op]
        for word in range(self.words):
            self.done[state * self.words + word] = self.done[parent * self.words + word]
            self.ready[state * self.words + word] = self.ready[parent * self.words + word]
        self.done[state * self.words + (op >> 5)] |= _bit(op)
        self.ready[state * self.words + (op >> 5)] ^= _bit(op)
        self.work += 8 + self.words
        for i in range(self.after_start[op], self.after_start[op + 1]):
            follower = self.after[i]
            j = self.before_start[follower]
            while j < self.before_start[follower + 1] and self._is_done(state, self.before[j]):
                j += 1
            self.work += 1 + j - self.before_start[follower]
            if j == self.before_start[follower + 1]:
                self.ready[state * self.words + (follower >> 5)] |= _bit(follower)

    def _rank_at(self, place: int) -> int:
        """The rank that would stand at `place` if the candidates were sorted (quickselect)."""
        for i in range(self.moves):
            self.spare[i] = self.move_rank[i]
        left, right = 0, self.moves - 1
        while left < right:
            pivot, i, j = self.spare[(left + right) >> 1], left, right
            self.work += 2 * (right - left)
            while i <= j:
                while self.spare[i] < pivot:
                    i += 1
                while self.spare[j] > pivot:
                    j -= 1
                if i <= j:
                    self.spare[i], self.spare[j] = self.spare[j], self.spare[i]
                    i, j = i + 1, j - 1
            if place <= j:
                right = j
            elif place >= i:
                left = i
            else:
                break
        return self.spare[place]


def _bit(op: int) -> int:
    one = 1
    return one << (op & 31)
