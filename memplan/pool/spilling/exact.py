"""Branch and bound over every assignment, for as long as counted work allows.

Buffers are decided largest first. A branch ends when a pool's live bytes pass its capacity, or
when what is decided already costs as much as the best assignment known. What survives to a leaf
is really planned.
"""

from memplan.planning.layout import Layout
from memplan.planning.problem import UNPINNED
from memplan.pool.spilling.choices import Assignment, Choices, Cost

_NODE_WORK = 12


class ExactSpiller:
    def __init__(self, choices: Choices, best: Assignment) -> None:
        self._choices, self.best = choices, best
        free = [i for i, allowed in enumerate(choices.allowed) if len(allowed) > 1]
        self._free = sorted(free, key=lambda i: (-choices.size[i], -choices.touches[i]))
        self._homes = choices.preferred.copy()
        self._homes[self._free] = -1
        pools = range(len(choices.pools))
        self._load = [choices.load(pool, self._homes) for pool in pools]
        # The last pool must take whatever the others cannot hold between them.
        tightest = int(choices.sections.load.max(initial=0))
        self._least = [int(load.max(initial=0)) for load in self._load]
        self._least[-1] = max(self._least[-1], tightest - sum(choices.capacity[:-1]))
        self._undecided_cost: Cost | None = None
        """The least that an assignment which was neither accepted nor refuted might cost."""

    def run(self, work: int) -> bool:
        """Improve `best`. Returns whether it is proved that nothing fits at a lower cost."""
        choices, free = self._choices, self._free
        if any(least > most for least, most in zip(self._least, choices.capacity, strict=True)):
            return True
        work += choices.work
        node_work = _NODE_WORK + len(self._load[0]) // 500
        # Per decided buffer: its next option, and the peaks, bytes and touches before it.
        stack = [(0, self._least, 0, 0)]
        while stack:
            option, peaks, spilled, touched = stack.pop()
            i = free[len(stack)]
            if option:
                self._shift(i, -1)
            if option == len(choices.allowed[i]):
                continue
            choices.work += node_work
            if choices.work > work:
                return False
            pool = self._homes[i] = choices.allowed[i][option]
            stack.append((option + 1, peaks, spilled, touched))
            peaks = peaks.copy()
            peaks[pool] = max(peaks[pool], self._shift(i, 1))
            if option:
                spilled, touched = spilled + int(choices.size[i]), touched + int(choices.touches[i])
            least = (0, 0, *(peaks[later] for later in choices.later_pools), spilled, touched)
            if peaks[pool] > choices.capacity[pool] or least >= self.best.cost:
                continue
            if len(stack) < len(free):
                stack.append((0, peaks, spilled, touched))
            else:
                self._try_leaf()
        return self._undecided_cost is None or self._undecided_cost >= self.best.cost

    def _shift(self, buffer: int, sign: int) -> int:
        """Add the buffer to its pool, or take it out; returns the most then live beside it."""
        pool = self._homes.item(buffer)
        covered = self._choices.shift(self._load[pool], pool, buffer, sign)
        return int(covered.max()) if sign > 0 else 0

    def _try_leaf(self) -> None:
        choices = self._choices
        assignment = choices.attempt(self._homes)
        choices.work += 100
        self.best = min(self.best, assignment, key=lambda known: known.cost)
        if not any(_pins_are_at_fault(layout) for layout in assignment.layouts):
            bounds = [layout.lower_bound_bytes for layout in assignment.layouts]
            hope = (0, *choices.cost(self._homes, bounds))
            if not hope[1]:
                self._undecided_cost = min(self._undecided_cost or hope, hope)


def _pins_are_at_fault(layout: Layout) -> bool:
    pinned, verdict = layout.problem.pin != UNPINNED, layout.verdict
    clashing = any(pinned[overlap.a] and pinned[overlap.b] for overlap in verdict.overlaps)
    return clashing or any(pinned[i] for i in verdict.misaligned)
