"""What a set of cuts makes of a sequence of operators: the reruns, and the bytes live at each.

A *cut* `(value, stage)` says that the value is not carried into that stage. Stage t is operator t,
after whatever must be run again for it. A value that is needed after a cut is made again just in
time, and so is each input of its producer that has been cut or overwritten. Any other input is
held until then.
"""

from memplan.planning.kernels import filled

SLOTS = 16
"""The most cuts that one value can have."""


class Reruns:
    """Operator i reads `reads[read_begin[i] : read_begin[i + 1]]`, and writes likewise.

    After `run`, entry p of `ran`, `stage` and `load` describes the p-th of `length` runs. Each of
    the `idle_count` entries of `idle_*` is a value that waits between two runs of different stages.
    `work` grows with the time that all runs so far have taken.
    """

    def __init__(
        self,
        read_begin: memoryview,
        reads: memoryview,
        write_begin: memoryview,
        writes: memoryview,
        size: memoryview,
        producer: memoryview,
        over: memoryview,
        repeatable: memoryview,
        weight: memoryview,
        adjustment: memoryview,
        most_runs: int,
    ) -> None:
        self.read_begin, self.reads = read_begin, reads
        self.write_begin, self.writes = write_begin, writes
        self.size, self.producer, self.over = size, producer, over
        self.repeatable, self.weight, self.adjustment = repeatable, weight, adjustment
        self.operators, self.slots = len(weight), SLOTS
        values = len(size)
        self.cut_count, self.cuts = filled(values), filled(values * SLOTS)
        self.cut_used, self.last = filled(values * SLOTS), filled(values)
        self.mark, self.pending = filled(self.operators), filled(self.operators + 1)
        self.ran, self.stage = filled(most_runs), filled(most_runs)
        self.load, self.stage_load = filled(most_runs + 1), filled(self.operators)
        most_idle = 4 * len(reads) + most_runs
        self.idle_value, self.idle_from = filled(most_idle), filled(most_idle)
        self.idle_to = filled(most_idle)
        self.length = self.idle_count = self.peak = self.cost = self.turn = self.work = 0
        self.excess, self.is_trial = 0.0, False

    def add_cut(self, value: int, stage: int) -> bool:
        """False if the cut is there already, or the value has no room for another."""
        base, count = value * self.slots, self.cut_count[value]
        for k in range(base, base + count):
            if self.cuts[k] == stage:
                return False
        if count == self.slots:
            return False
        self.cuts[base + count] = stage
        self.cut_count[value] += 1
        return True

    def remove_cut(self, value: int, stage: int) -> None:
        base, count = value * self.slots, self.cut_count[value]
        for k in range(base, base + count):
            if self.cuts[k] == stage:
                self.cuts[k] = self.cuts[base + count - 1]
                self.cut_count[value] -= 1
                return

    def drop_unused_cuts(self) -> None:
        """Those that made no difference to the last run, which must have been of these cuts."""
        for value in range(len(self.size)):
            base, count = value * self.slots, 0
            for k in range(base, base + self.cut_count[value]):
                if self.cut_used[k] == self.turn:
                    self.cuts[base + count] = self.cuts[k]
                    self.cut_used[base + count] = self.turn
                    count += 1
            self.cut_count[value] = count

    def run(self, limit: int, most_cost: int, is_trial: bool) -> bool:
        """False if a value cannot be made again, or it takes too many runs or too much cost.

        `excess` is the sum, over the stages, of how far each goes above `limit`. A trial lists no
        waiting values, which saves time.
        """
        self.is_trial = is_trial
        self.turn += 1
        self.length = self.idle_count = self.cost = 0
        self.load[0] = 0
        for stage in range(self.operators):
            self.mark[stage] = -1
            count = self._gather(stage)
            if count < 0 or self.length + count > len(self.ran):
                return False
            for k in range(count - 1, 0, -1):
                self.cost += self.weight[self.pending[k]]
                self._perform(self.pending[k], stage)
            if self.cost > most_cost:
                return False
            self._perform(stage, stage)

        live = 0
        for p in range(self.length):
            live += self.load[p]
            stage = self.stage[p]
            self.load[p] = live + self.adjustment[stage]
            if p == 0 or self.stage[p - 1] != stage or self.load[p] > self.stage_load[stage]:
                self.stage_load[stage] = self.load[p]
        self.peak, self.excess = 0, 0.0
        for stage in range(self.operators):
            self.peak = max(self.peak, self.stage_load[stage])
            self.excess += max(self.stage_load[stage] - limit, 0)
        return True

    def _gather(self, stage: int) -> int:
        """Put the stage's operators into `pending`, the latest first, and count them."""
        self.pending[0] = stage
        count, done = 1, 0
        while done < count:
            op = self.pending[done]
            done += 1
            self.work += 1 + self.write_begin[op + 1] - self.write_begin[op]
            for k in range(self.read_begin[op], self.read_begin[op + 1]):
                maker = self.producer[self.reads[k]]
                self.work += 2 + 3 * self.cut_count[self.reads[k]]
                if self.mark[maker] == stage or self._is_held(self.reads[k], stage):
                    continue
                if not self.repeatable[maker]:
                    return -1
                self.mark[maker] = stage
                at = count
                while self.pending[at - 1] < maker:
                    self.pending[at] = self.pending[at - 1]
                    at -= 1
                self.pending[at] = maker
                self.work += 4 + (count - at) // 4
                count += 1
        return count

    def _is_held(self, value: int, stage: int) -> bool:
        if self.last[value] == -1:
            return False
        base = value * self.slots
        for k in range(base, base + self.cut_count[value]):
            if self.stage[self.last[value]] < self.cuts[k] <= stage:
                self.cut_used[k] = self.turn
                return False
        return True

    def _perform(self, op: int, stage: int) -> None:
        """Until `run` sums them up, `load` holds the changes in live bytes."""
        p = self.length
        self.length += 1
        self.ran[p], self.stage[p], self.load[p + 1] = op, stage, 0
        for k in range(self.read_begin[op], self.read_begin[op + 1]):
            value = self.reads[k]
            before = self.last[value]
            self.load[before + 1] += self.size[value]
            self.load[p + 1] -= self.size[value]
            self.last[value] = p
            if self.is_trial or self.idle_count == len(self.idle_value):
                continue
            if before + 1 < p and self.stage[before] < stage:
                self.idle_value[self.idle_count] = value
                self.idle_from[self.idle_count], self.idle_to[self.idle_count] = before, p
                self.idle_count += 1
        for k in range(self.write_begin[op], self.write_begin[op + 1]):
            value = self.writes[k]
            self.last[value] = p
            if self.over[value] == -1:
                self.load[p] += self.size[value]
                self.load[p + 1] -= self.size[value]
            else:
                self.last[self.over[value]] = -1
