"""A spec's operators as a `Dataflow`, and a schedule of that as a spec again.

A *value* is what a group of tensors holds from one write to the next, so a write to any member
overwrites the value before it. An outermost operator, with its body, is one operator of the flow.
Two more stand for the inputs and for the end.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from memplan.core.lifespans import Lifespan
from memplan.passes.fitting import held_at
from memplan.planning.recomputation.dataflow import NEW, Dataflow
from memplan.pool.buffers import Buffers
from memplan.pool.live import LiveBytes
from memplan.pool.schedule import Schedule
from memplan.spec.model import Operator, Phase, Spec, outermost_steps
from memplan.spec.tensors import END, PoolSpec, TensorRequest, as_steps, step_of


class Values:
    """Only `buffers` take memory in the flow. No operator may have `frees`."""

    def __init__(self, schedule: Schedule, buffers: Buffers, pool: PoolSpec) -> None:
        self.schedule, self.units = schedule, list(outermost_steps(schedule.spec.ops))
        self.starts = [0, *(unit.number for unit in self.units), len(schedule.ops) + 1]
        """The first step of each of the flow's operators."""
        count = len(self.starts)
        self._reads: list[list[int]] = [[] for _ in range(count)]
        self._writes: list[list[int]] = [[] for _ in range(count)]
        self._repeatable = [False, *(_is_repeatable(unit.op) for unit in self.units), False]
        self._over: list[int] = []
        self.roots: list[int] = []
        """By value, the root of its group."""
        self.is_exact = not schedule.requests.where("trail")
        """Whether the flow has all the freedom that the spec has, so that its bounds hold."""
        for root in np.unique(schedule.groups.per_tensor("root")).tolist():
            self._follow(root)

        problem = buffers.problem_in(pool)
        size_of = dict(zip(buffers.root.tolist(), problem.size.tolist(), strict=True))
        costs = [cost_of(unit.op) for unit in self.units]
        sizes = [size_of.get(root, 0) for root in self.roots]
        flow = Dataflow(
            self._reads,
            self._writes,
            [0, *costs, 0],
            self._repeatable,
            sizes,
            self._over,
            [0] * count,
        )
        # Bodies, gaps, trimming and trailing hold fewer bytes than whole values would.
        held = held_at(problem, LiveBytes(problem, buffers.root), np.arange(self.starts[-1] + 1))
        live = np.maximum.reduceat(held, self.starts).tolist()
        adjustments = [a - b for a, b in zip(live[:-1], flow.loads(range(count)), strict=False)]
        self.flow = replace(flow, adjustments=[*adjustments, 0])
        self.is_exact &= not any(adjustments)

    def rewritten(self, schedule: Sequence[int]) -> tuple[Spec, dict[str, str]]:
        """The spec that runs this schedule, and for each of its reruns, the operator's own name."""
        return _Rewriter(self).rewrite(schedule)

    def _unit_at(self, step: int) -> int:
        return bisect_right(self.starts, step_of(step, self.schedule.window)) - 1

    def _follow(self, root: int) -> None:
        """Give a group its values, and its readers and writers their operands."""
        schedule, end = self.schedule, len(self.starts) - 1
        members = schedule.members(root)
        declared = [schedule.spec.tensors[i] for i in schedule.groups.group_of(root)]
        is_written: dict[int, bool] = {}
        for member in members:
            for step in member.orders or ():
                # What an order means that is no read is unknown, so it may be a write.
                may_write = step in member.writes or step not in (*member.reads, member.held_from)
                unit = self._unit_at(step)
                is_written[unit] = is_written.get(unit, False) or may_write
        is_lasting = any(member.lifespan.is_long or not member.lifespan for member in members)
        if is_lasting:
            is_written[0] = True
        if is_lasting or any(member.held for member in members):
            is_written.setdefault(end, False)
        has_steps = any(
            t.orders or t.gaps or m.busy for t, m in zip(declared, members, strict=True)
        )
        is_pinned = any(member.offset is not None for member in members)
        is_unique = has_steps or is_pinned or end in is_written or 0 in is_written
        self.is_exact &= not has_steps and not (is_pinned and not is_lasting)

        value = NEW
        for unit, writes in sorted(is_written.items()):
            if value != NEW:
                self._reads[unit].append(value)
            if writes or value == NEW:
                self._over.append(value)
                value = len(self.roots)
                self.roots.append(root)
                self._writes[unit].append(value)
                self._repeatable[unit] &= not is_unique
            if any(member.gaps for member in members):  # a rerun might fall into one
                self._repeatable[unit] = False


def cost_of(op: Operator) -> int:
    return 1 if op.cost is None else op.cost


def _is_repeatable(op: Operator) -> bool:
    return not (op.effects or op.body or op.until)


class _Rewriter:
    """The second run of an operator or copy of a tensor is `NAME@2`, and so on."""

    def __init__(self, values: Values) -> None:
        self._values, self._schedule = values, values.schedule
        self._declared = values.schedule.spec.tensor_columns
        names = "\n".join([*self._schedule.names, *self._schedule.ops.column("name")])
        self._mark = "@"
        while self._mark in names:  # so that no new name is taken
            self._mark += "@"
        self._names: dict[tuple[str, int], str] = {}
        self._added: list[TensorRequest] = []
        self._copies = Counter[int]()
        self._touched: set[int] = set()
        """The roots of the groups that reruns use."""

    def rewrite(self, order: Sequence[int]) -> tuple[Spec, dict[str, str]]:
        values, flow = self._values, self._values.flow
        number_of: dict[int, int] = {}  # by value, the copy that holds it now
        runs, ops, reruns = Counter[int](), list[Operator](), dict[str, str]()
        inserted: list[int] = []  # for each rerun, the old step that it comes before
        for unit in order:
            runs[unit] += 1
            for value in flow.writes[unit]:
                if flow.over[value] == NEW:
                    self._copies[values.roots[value]] += 1
                number_of[value] = number_of.get(
                    flow.over[value], self._copies[values.roots[value]]
                )
            if not 0 < unit <= len(values.units):
                continue
            operands = (*flow.reads[unit], *flow.writes[unit])
            numbers = {values.roots[value]: number_of[value] for value in operands}
            op = self._renamed(values.units[unit - 1].op, numbers)
            if runs[unit] > 1:
                op = self._rerun(op, runs[unit], reruns)
                self._touched.update(numbers)
                inserted.append(values.starts[len(runs)])
            ops.append(op)
        return self._spec(ops, inserted), reruns

    def _rerun(self, op: Operator, run: int, reruns: dict[str, str]) -> Operator:
        rerun = op._replace(name=self._fresh(op.name, run))
        reruns[rerun.name] = op.name
        if op.scratch:
            scratch = self._declared[self._schedule.index[op.scratch_name]]
            self._added.append(scratch._replace(name=rerun.scratch_name))
        return rerun

    def _renamed(self, op: Operator, numbers: Mapping[int, int]) -> Operator:
        def name(tensor: str) -> str:
            root = self._schedule.groups.root_of(self._schedule.index[tensor])
            return self._copy(tensor, numbers[root])

        return op._replace(
            reads=tuple(map(name, op.reads)),
            writes=tuple(map(name, op.writes)),
            trail=tuple(trail._replace(input=name(trail.input)) for trail in op.trail),
            body=tuple(self._renamed(inner, numbers) for inner in op.body),
        )

    def _copy(self, name: str, number: int) -> str:
        """Declare it, after the tensors that it lies in."""
        chain: list[TensorRequest] = []
        link: str | None = name
        while number > 1 and link is not None and (link, number) not in self._names:
            self._names[link, number] = self._fresh(link, number)
            chain.append(self._declared[self._schedule.index[link]])
            link = chain[-1].parent
        for tensor in reversed(chain):
            own, view_of, in_place = (
                n and self._names[n, number] for n in (tensor.name, tensor.view_of, tensor.in_place)
            )
            self._added.append(
                tensor._replace(name=own or "", view_of=view_of, in_place=in_place, trail=())
            )
        return self._names.get((name, number), name)

    def _fresh(self, name: str, number: int) -> str:
        return f"{name}{self._mark}{number}"

    def _spec(self, ops: Sequence[Operator], inserted: Sequence[int]) -> Spec:
        schedule, spec = self._schedule, self._schedule.spec

        def moved(step: int) -> int:
            if step == END:
                return step
            return (old := step_of(step, schedule.window)) + bisect_right(inserted, old)

        def followed(i: int, tensor: TensorRequest) -> TensorRequest:
            gaps = tuple(g._replace(first=moved(g.first), last=moved(g.last)) for g in tensor.gaps)
            orders = tensor.orders and as_steps(map(moved, tensor.orders))
            tensor = tensor._replace(orders=orders, gaps=gaps, stored_offset=None)
            return _in_any_phase(tensor) if schedule.groups.root_of(i) in self._touched else tensor

        touched = (name for i, name in enumerate(schedule.names) if self._is_copied(i))
        unread = {*spec.unread_by_design, *touched, *(tensor.name for tensor in self._added)}
        tensors = [*map(followed, range(len(spec.tensors)), spec.tensors)]
        tensors += map(_in_any_phase, self._added)
        read = set(_read_by(ops))
        return replace(
            spec,
            ops=ops,
            tensors=tensors,
            phases=[
                Phase(moved(a - 1) + 1 if a else 0, moved(b), kind) for a, b, kind in spec.phases
            ],
            step_names={moved(step): name for step, name in spec.step_names.items()},
            unread_by_design=frozenset(unread - read),
        )

    def _is_copied(self, tensor: int) -> bool:
        return self._copies[self._schedule.groups.root_of(tensor)] > 1


def _in_any_phase(tensor: TensorRequest) -> TensorRequest:
    return tensor.extended((), Lifespan.ITERATION)


def _read_by(ops: Sequence[Operator]) -> Iterator[str]:
    for op in ops:
        yield from (*op.reads, *_read_by(op.body))
