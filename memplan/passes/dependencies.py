"""A spec's operators as a graph: what must precede what, and which buffers each keeps live.

An operator moves together with its body. Those outside the window do not move, and none leaves
its phase.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product

import numpy as np

from memplan.planning.graph import Buffer, Graph
from memplan.pool.buffers import make_buffers
from memplan.pool.lifetimes import why_held
from memplan.pool.overlap import share_bytes, spans_that_meet
from memplan.pool.schedule import Schedule
from memplan.spec.model import OperatorStep, number_steps, outermost_steps
from memplan.spec.tensors import Gap, step_of

_MOST_EDGES = 500_000
"""Past this many between views, or between phases, a simpler and stricter rule is used."""


class OperatorGraph:
    """Its graphs number the movable operators from 0; the first is `spec.ops[skipped]`."""

    def __init__(self, schedule: Schedule) -> None:
        self.spec = spec = schedule.spec
        self._schedule, self._groups, self._steps = (
            schedule,
            schedule.groups,
            number_steps(spec.ops),
        )
        self._window = start, end = schedule.window
        self.whole = schedule.whole_window
        self.complete = True
        """Whether the graphs allow every lawful order."""
        self.outermost = list(outermost_steps(spec.ops))
        self._units = [
            step
            for step in self.outermost
            if spec.window is None or (start <= step.number and step.body_end <= end)
        ]
        self.skipped = sum(step.number < start for step in self.outermost)
        self._unit_at = {
            number: unit
            for unit, step in enumerate(self._units)
            for number in range(step.number, step.body_end + 1)
        }
        self._before: list[set[int]] = [set() for _ in self._units]
        self._number = {step.op.name: step.number for step in self._steps}
        self._spare_edges = _MOST_EDGES + 8 * len(spec.tensors)
        self._follow_data()
        self._follow_keys()
        self._follow_phases()
        self._follow_gaps()

    def graph(self, pool: int | None = None) -> Graph:
        """With every buffer, or with those whose first choice is this pool."""
        return Graph([frozenset(earlier) for earlier in self._before], *self._buffers(pool))

    def _must_precede(self, earlier: int, later: int) -> None:
        """The arguments are steps."""
        a, b = self._unit_at.get(earlier), self._unit_at.get(later)
        if a is not None and b is not None and a < b:
            self._before[b].add(a)

    def _accesses(self) -> Iterator[tuple[int, bool, int]]:
        """(step, whether it may write, tensor). A transfer is at work until its `until`."""
        index = self._schedule.index
        for number, op, _ in self._steps:
            for step in {number, number if op.until is None else self._number[op.until]}:
                yield from ((step, False, index[name]) for name in (*op.reads, *op.frees))
                yield from ((step, True, index[name]) for name in op.writes)
        for i, orders in enumerate(self.spec.tensor_columns.column("orders")):
            yield from ((step, True, i) for step in orders or ())

    def _follow_data(self) -> None:
        """Of two accesses to the same bytes, the later stays later unless both only read."""
        accesses = sorted(self._accesses())
        region, overlapping = self._regions(Counter(tensor for _, _, tensor in accesses))
        last_write: dict[int, int] = {}
        reads_since: defaultdict[int, list[int]] = defaultdict(list)
        for step, writes, tensor in accesses:
            own = region.get(tensor, tensor)
            for other in overlapping.get(own, (own,)):
                self._must_precede(last_write.get(other, 0), step)
                for read in reads_since[other] if writes else ():
                    self._must_precede(read, step)
            if writes:
                last_write[own], reads_since[own] = step, []
            else:
                reads_since[own].append(step)

    def _regions(self, accesses: Counter[int]) -> tuple[dict[int, int], dict[int, list[int]]]:
        """For each grouped tensor, one that stands for its bytes; for those, all they overlap."""
        groups, region, overlapping = self._groups, {}, {}
        for root, members in groups.members.items():
            if any(groups.requests[i].in_place for i in members):  # it ends every older value
                region.update(dict.fromkeys(members, root))
                continue
            distinct: dict[object, int] = {}
            visits: Counter[int] = Counter()
            for i in filter(accesses.get, members):
                link = groups.links[i]
                shape = link.strides and (link.strides, groups.requests[i].dims)
                region[i] = distinct.setdefault((link.delta, link.span, shape), i)
                visits[region[i]] += accesses[i]
            if (found := self._overlapping(visits)) is not None:
                overlapping.update(found)
            else:
                region.update(dict.fromkeys(members, root))
                self.complete = False
        return region, overlapping

    def _overlapping(self, visits: Counter[int]) -> dict[int, list[int]] | None:
        """For each of these tensors, all that it shares bytes with; None if that is too many."""
        found = {i: [i] for i in visits}
        for a, b in spans_that_meet(self._groups, visits):
            self._spare_edges -= 1
            if share_bytes(self._groups, a, b):
                found[a].append(b)
                found[b].append(a)
                self._spare_edges -= visits[a] * visits[b]
            if self._spare_edges < 0:
                return None
        return found

    def _follow_keys(self) -> None:
        for number, op, _ in self._steps:
            for name in op.after:
                self._must_precede(self._number[name], number)
            if op.until is not None:
                self._must_precede(number, self._number[op.until])
        for earlier, later in pairwise(step.number for step in self._steps if step.op.effects):
            self._must_precede(earlier, later)

    def uses_around(self, tensor: int, gap: Gap) -> tuple[list[int], list[int]]:
        """The steps at which the tensor's group is used before a gap, and after it."""
        whole, steps = self.whole, set[int]()
        for member in self._schedule.members(self._groups.root_of(tensor)):
            orders = (*(member.orders or ()), *(first for first, _ in member.busy))
            steps.update(step_of(order, whole) for order in orders if order != member.held_from)
        first, last = step_of(gap.first, whole), step_of(gap.last, whole)
        return [step for step in steps if step < first], [step for step in steps if step > last]

    def _follow_gaps(self) -> None:
        """No use passes from one side of a gap to the other."""
        requests = self._schedule.requests
        for tensor in requests.where("gaps"):
            for gap in requests[tensor].gaps:
                for earlier, later in product(*self.uses_around(tensor, gap)):
                    self._must_precede(earlier, later)

    def _follow_phases(self) -> None:
        ranges = [[step_of(step, self._window) for step in p[:2]] for p in self.spec.phases]
        edges = sorted({edge for first, last in ranges for edge in (first, last + 1)})
        stretches: defaultdict[int, list[int]] = defaultdict(list)
        for unit, step in enumerate(self._units):
            stretches[bisect_right(edges, step.number)].append(unit)
        for earlier, later in pairwise(stretches.values()):
            last = set(earlier).difference(*(self._before[unit] for unit in earlier))
            first = [unit for unit in later if max(self._before[unit], default=-1) < later[0]]
            if len(first) * len(last) > _MOST_EDGES:  # the first of the later phase stays first
                self._before[first[0]] |= last
                last, first, self.complete = {first[0]}, first[1:], False
            for unit in first:
                self._before[unit] |= last

    def _buffers(self, only: int | None) -> tuple[list[Buffer], list[int]]:
        found = []
        inner: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
        buffers, pools = make_buffers(self._schedule), self.spec.pools
        extents = np.zeros(len(buffers), dtype=np.int64)
        for pool, own in zip(pools, buffers.split(buffers.preferred, len(pools)), strict=True):
            extents[buffers.root.searchsorted(own.root)] = own.extents_in(pool)
        rows = np.array([buffers.root, buffers.first, buffers.last, extents, buffers.preferred])
        for root, first, last, size, home in rows.T.tolist() if self._units else ():
            if only in (None, home) and (buffer := self._buffer_of(root, first, last, size)):
                found.append(buffer)
                for unit in buffer.users:
                    if self._units[unit].op.body:
                        inner[unit].append((first, last, size))
        return found, [_slack(step, inner[unit]) for unit, step in enumerate(self._units)]

    def _buffer_of(self, root: int, born: int, dies: int, size: int) -> Buffer | None:
        members = self._schedule.members(root)
        steps = {step for member in members for step in member.orders or ()}
        users = tuple(sorted({self._unit_at[step] for step in steps if step in self._unit_at}))
        first, last = self._units[0].number, self._units[-1].body_end
        is_long = any(member.lifespan.is_long for member in members)
        early = is_long or min(steps) < first
        late = is_long or dies > last or any(map(why_held, members))
        if not users and (dies < first or born > last):
            return None
        return Buffer(size, users, early, late) if users else Buffer(size, (), True, True)


def _slack(step: OperatorStep, buffers: Sequence[tuple[int, int, int]]) -> int:
    """The most bytes of these that are live at once in a body, less their sum: 0 or below."""
    change = [0] * (step.body_end - step.number + 2)
    for first, last, size in buffers:
        change[max(first, step.number) - step.number] += size
        change[min(last, step.body_end) + 1 - step.number] -= size
    return max(accumulate(change)) - sum(size for _, _, size in buffers)
