"""From a spec to a pool's requests: operators get steps, and tensors the orders that follow."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from fnmatch import translate
from itertools import chain, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place, suggest
from memplan.core.text import quoted
from memplan.pool.buffers import request_faults
from memplan.pool.groups import Groups
from memplan.pool.tensor_pool import TensorPool
from memplan.spec.model import Operator, Spec
from memplan.spec.tensors import END, TensorRequest, Window, as_steps

_OUTPUT = "an output"


class Step(NamedTuple):
    """An operator at its step. `body_end` is the step of the last operator nested in it."""

    number: int
    op: Operator
    body_end: int


def number_steps(ops: Sequence[Operator], first: int = 1) -> list[Step]:
    """Every operator in running order, each one before its body."""
    steps: list[Step] = []
    for op in ops:
        number = first + len(steps)
        body = number_steps(op.body, number + 1) if op.body else ()
        steps += Step(number, op, number + len(body)), *body
    return steps


def outermost_steps(ops: Sequence[Operator]) -> Iterator[Step]:
    """The steps of `ops` themselves, without those of their bodies."""
    steps, position = number_steps(ops), 0
    while position < len(steps):
        yield steps[position]
        position = steps[position].body_end


def last_operator_step(spec: Spec) -> int:
    def count(ops: Sequence[Operator]) -> int:
        return len(ops) + sum(count(op.body) for op in ops if op.body)

    return count(spec.ops)


def step_names(spec: Spec) -> dict[int, str]:
    names = {step.number: step.op.name for step in number_steps(spec.ops)}
    return {**({0: "inputs"} if spec.ops else {}), **names, **spec.step_names}


class Schedule:
    """A spec's tensors with all their orders. What is wrong is gathered in `faults`.

    Names in `excused` belong to tensors whose own faults were reported elsewhere.
    """

    def __init__(self, spec: Spec, excused: Container[str] = ()) -> None:
        self.spec, self._excused = spec, excused
        self.faults: list[Fault] = []
        self.requests = list(spec.tensors)
        if spec.ops or spec.inputs or spec.outputs or spec.keep:
            self._index = {request.name: i for i, request in enumerate(spec.tensors)}
            self._groups = Groups(spec.tensors)
            self._follow_operators()
            self._keep()
            self._date_held_values()

    def _follow_operators(self) -> None:
        spec, steps = self.spec, number_steps(self.spec.ops)
        self._reads: defaultdict[int, list[int]] = defaultdict(list)
        self._writes: defaultdict[int, list[int]] = defaultdict(list)
        self._busy: defaultdict[int, set[Window]] = defaultdict(set)
        inputs = set(self._find(spec.inputs, "'inputs' names", None))
        outputs = dict.fromkeys(self._find(spec.outputs, "'outputs' names", None))
        for tensor in inputs:
            self._writes[tensor].append(0)
        self._record_uses(steps)
        self._check_reads(steps, outputs)
        self._hold_through_bodies(steps)
        for i, request in enumerate(self.requests):
            reads, writes = as_steps(self._reads.pop(i, ())), as_steps(self._writes.pop(i, ()))
            untouched = spec.ops and request.orders is None and not request.lifespan.is_long
            if reads or writes or untouched or i in outputs:
                busy = tuple(sorted(self._busy.pop(i))) if i in self._busy else ()
                ends = [last for _, last in busy]
                self.requests[i] = request._replace(
                    orders=as_steps(chain(request.orders or (), reads, writes, ends)),
                    busy=busy,
                    reads=reads,
                    writes=writes,
                    is_input=i in inputs,
                    held=_OUTPUT if i in outputs else request.held,
                )

    def _record_uses(self, steps: list[Step]) -> None:
        by_name: defaultdict[str, list[Step]] = defaultdict(list)
        named = {step.op.until for step in steps}.union(*(s.op.after for s in steps if s.op.after))
        for step in steps:
            if step.op.name in named:
                by_name[step.op.name].append(step)
        for step in steps:
            op, end = step.op, step.body_end
            if op.until is not None and (later := self._partner(step, "until", op.until, by_name)):
                end = max(end, later.body_end)
            for name in op.after:
                self._partner(step, "after", name, by_name)
            for names, uses in ((op.reads, self._reads), (op.writes, self._writes)):
                for tensor in self._find(names, op, op.place):
                    uses[tensor].append(step.number)
                    if end > step.number:
                        self._busy[tensor].add((step.number, end))

    def _partner(
        self, step: Step, key: str, name: str, by_name: dict[str, list[Step]]
    ) -> Step | None:
        """The operator that a step's `until` or `after` names."""
        what, found = f"'{key}' of {quoted(step.op.name)} names {quoted(name)}", by_name.get(name)
        side = "later" if key == "until" else "earlier"
        if not found:
            cause = f"{what}, but no operator has that name"
            names = dict.fromkeys(other.op.name for other in number_steps(self.spec.ops))
            remedy = suggest(name, names, f"Name an operator that runs {side}.")
        elif len(found) > 1:
            cause, remedy = f"{what}, and so do {len(found)} operators", "Give each its own name."
        elif (found[0].number >= step.number) != (key == "until"):
            cause, remedy = f"{what}, which does not run {side}", "Reorder the operators."
        else:
            return found[0]
        self.faults.append(Fault(cause, remedy, step.op.place))
        return None

    def _check_reads(self, steps: list[Step], outputs: dict[int, None]) -> None:
        """Every tensor that is read has a value by then, its own or through its group."""
        root_of, never = self._groups.root_of, END + 1
        filled: dict[int, int] = {}  # per root, the first step at which it can be read
        for i, request in enumerate(self.requests):
            ready = self._writes[i][0] + 1 if i in self._writes else never
            if not request.lifespan or request.lifespan.is_long or request.name in self._excused:
                ready = 0
            elif request.orders:
                ready = min(ready, request.orders[0])
            elif request.parent is not None and root_of(i) == i:
                ready = 0  # its link is broken, which is reported on its own
            filled[root_of(i)] = min(ready, filled.get(root_of(i), never))
        for tensor, reads in self._reads.items():
            if reads[0] < filled[root_of(tensor)]:
                op = steps[reads[0] - 1].op
                self._unwritten(f"operator {quoted(op.name)} reads", tensor, op.place)
        for tensor in outputs:
            if filled[root_of(tensor)] == never and tensor not in self._reads:
                self._unwritten("'outputs' names", tensor, self.requests[tensor].place)

    def _unwritten(self, who: str, tensor: int, place: Place | None) -> None:
        self.faults.append(
            Fault(
                f"{who} {quoted(self.requests[tensor].name)}, which nothing has written",
                "Write it in an earlier operator, list it in 'inputs', or, for a constant, give it "
                "'lifespan: unmanaged'.",
                place,
            )
        )

    def _hold_through_bodies(self, steps: list[Step]) -> None:
        """What a body uses from outside lives until the body ends: a loop comes back for it."""
        nested = [step for step in steps if step.body_end > step.number]
        born: dict[int, int] = {}
        for i, request in enumerate(self.requests if nested else ()):
            uses = chain(request.orders or (), self._writes.get(i, ()), self._reads.get(i, ()))
            value, last = self._groups.value_of(i), len(steps)
            born[value] = min(born.get(value, last), min(uses, default=last))
        for outer in nested:
            for step in steps[outer.number : outer.body_end]:
                for name in step.op.reads + step.op.writes:
                    tensor = self._index.get(name)
                    if tensor is not None and born[self._groups.value_of(tensor)] <= outer.number:
                        self._busy[tensor].add((outer.number, outer.body_end))

    def _keep(self) -> None:
        for pattern in self.spec.keep:
            kept = [self._index[pattern]] if pattern in self._index else []
            if re.search(r"[*?[]", pattern):
                matches = re.compile(translate(pattern)).match
                kept += (i for name, i in self._index.items() if matches(name))
            if not kept and pattern not in self._excused:
                remedy = suggest(pattern, self._index, "Give a name, or a pattern such as 'fc1/*'.")
                self.faults.append(
                    Fault(f"the --keep pattern {quoted(pattern)} matches no tensor", remedy)
                )
            for i in kept:
                request = self.requests[i]
                self.requests[i] = request._replace(held=request.held or "kept by --keep")

    def _date_held_values(self) -> None:
        """A held tensor that only its views or its base write is held from when they do."""
        value_of = self._groups.value_of
        born: dict[int, int] = {}
        for i in self._groups.links:
            for step in (self.requests[i].orders or ())[:1]:
                born[value_of(i)] = min(step, born.get(value_of(i), step))
        last = last_operator_step(self.spec)
        for i, request in enumerate(self.requests):
            if not request.held or request.writes or self.spec.tensors[i].orders:
                continue
            if value_of(i) in born:
                self.requests[i] = request.extended([born[value_of(i)]])
            elif request.held == _OUTPUT and not request.orders:
                self.requests[i] = request.extended([last])  # a constant, or a long-lived state

    def _find(
        self, names: Sequence[str], user: Operator | str, place: Place | None
    ) -> Iterator[int]:
        for name in names:
            if name in self._index:
                yield self._index[name]
            elif name not in self._excused and len(self.faults) < MAX_FAULTS:
                who = user if isinstance(user, str) else f"operator {quoted(user.name)} uses"
                self.faults.append(
                    Fault(
                        f"{who} {quoted(name)}, but no tensor has that name",
                        suggest(name, self._index, "Declare it under 'tensors'."),
                        place,
                    )
                )


_CHECKED: WeakKeyDictionary[Spec, list[TensorRequest]] = WeakKeyDictionary()
"""The requests of a spec that has no faults, until its first pool takes them."""


def spec_faults(spec: Spec, excused: Container[str] = ()) -> list[Fault]:
    """Everything that would keep the spec from being planned."""
    requests, faults = _scheduled(spec, excused)
    faults += islice(request_faults(Groups(requests, excused), spec.pools, excused), MAX_FAULTS)
    if not faults and not excused:
        _CHECKED[spec] = requests
    return faults[:MAX_FAULTS]


def _scheduled(spec: Spec, excused: Container[str] = ()) -> tuple[list[TensorRequest], list[Fault]]:
    schedule = Schedule(spec, excused)
    return schedule.requests, schedule.faults


def build_pool(spec: Spec) -> TensorPool:
    """A pool that holds the spec's tensors. Finalize it with `*(spec.window or ())`."""
    requests = _CHECKED.pop(spec, None)
    if requests is None:
        requests, faults = _scheduled(spec)
        if faults:
            raise InputError.of(faults[:MAX_FAULTS])
    pool = TensorPool(alignment=spec.alignment, pools=spec.pools)
    pool.add_requests(requests, last_operator_step(spec))
    return pool
