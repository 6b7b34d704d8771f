"""Lowering a spec: operators get steps, and tensors their groups and the steps of their uses.

This is done once per plan, on whole columns. Everything after it reads the `Schedule`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from memplan.core.abbreviations import Abbreviations, ambiguity
from memplan.core.columns import ABSENT, Columns, Ints, Mask, Ragged, integers
from memplan.core.errors import (
    MAX_FAULTS,
    MAX_GATHERED,
    Fault,
    InputError,
    Place,
    first_faults,
    suggest,
)
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.core.patterns import match_patterns
from memplan.core.text import quoted
from memplan.pool import declarations
from memplan.pool.declarations import OUTPUT
from memplan.pool.groups import GroupRequest, Groups, merge_group
from memplan.spec.model import Note, Operator, OperatorStep, Spec, number_steps
from memplan.spec.tensors import END, TensorRequest, Trail, Window, sizes_of

_NEVER = END + 1


def lower(spec: Spec) -> "Schedule":
    """The spec's schedule, or an `InputError` with all that keeps it from being planned."""
    schedule = Schedule(spec)
    if schedule.faults:
        raise InputError.of(first_faults(schedule.faults))
    return schedule


class Schedule:
    """A spec's tensors with all their uses. What is wrong is gathered in `faults`.

    Tensors go by their position in the spec. Names in `reported` belong to tensors whose own faults
    were reported elsewhere.
    """

    def __init__(self, spec: Spec, reported: Container[str] = ()) -> None:
        spec = declarations.with_scratch_tensors(spec)
        self.spec, self._reported = spec, reported
        self.faults: list[Fault] = []
        self.requests = spec.tensor_columns
        """The spec's tensors, with the uses that its operators give them."""
        self.names: Sequence[str] = self.requests.column("name")
        self.lifespans = self.requests.numbers("lifespan")
        self.orders = Ragged.of(self.requests.column("orders"))
        self.ops = spec.op_columns
        """Every operator in running order, each before its body. Operator i has step i + 1."""
        self.body_ends = {s.number: s.body_end for s in self._flatten() if s.op.body}
        """By the step of an operator that has a body, the last step of that body."""
        self.groups = self._link_groups()
        self.sizes = sizes_of(self.requests)
        if spec.ops or spec.inputs or spec.outputs or spec.keep:
            self._follow_operators()
        named = self.orders.values[self.orders.values < INT_LIMIT]  # `end` names no step
        self.last_step = max(int(named.max(initial=0)), len(self.ops))
        self.faults += self.groups.faults
        self.faults += first_faults(self._request_faults())
        self.faults += first_faults(declarations.block_faults(self.requests))
        self.faults += islice(self._occupancy_faults(), MAX_FAULTS)
        self.merged: dict[int, GroupRequest] = {}
        """By root, what all the members of a group ask for together."""
        for root in self.groups.members:
            try:
                self.merged[root] = merge_group(self.groups, root)
            except InputError as error:
                self.faults += error.faults
        vars(self).pop("index", None)  # planning, which is a run's peak of memory, does without it

    @property
    def window(self) -> Window:
        return self.spec.window or (0, self.last_step)

    @property
    def whole_window(self) -> Window:
        """Every step, be it planned or not."""
        return 0, max(self.last_step, self.window[1])

    @cached_property
    def index(self) -> dict[str, int]:
        """Each tensor's position."""
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def step_names(self) -> dict[int, str]:
        names = dict(enumerate(self.ops.column("name"), 1))
        return {**({0: "inputs"} if names else {}), **names, **self.spec.step_names}

    def step_name(self, step: int) -> str:
        """One of `step_names`, or nothing."""
        if step in self.spec.step_names or not self.ops or step > len(self.ops):
            return self.spec.step_names.get(step, "")
        return str(self.ops.column("name")[step - 1]) if step else "inputs"

    def members(self, root: int) -> list[TensorRequest]:
        """The requests that share the root's buffer, its own first."""
        return [self.requests[i] for i in self.groups.group_of(root)]

    def buffer_bytes(self, root: int) -> int:
        """The size of the root's buffer, which holds all of its group."""
        return self.merged[root].size if root in self.merged else self.sizes.item(root)

    def changed(self, **fields: Any) -> "Schedule":
        """The same schedule, with another `window`, `alignment`, `notes`, `trim` or `pools`."""
        other = copy(self)
        other.spec = replace(self.spec, **fields)
        return other

    def with_note(self, note: Note) -> "Schedule":
        return self.changed(notes=[*self.spec.notes, note])

    def _flatten(self) -> list[OperatorStep]:
        if not self.ops.where("body"):
            return []
        steps = number_steps(self.spec.ops)
        self.ops = Columns.of(Operator, (step.op for step in steps))
        return steps

    def _link_groups(self) -> Groups:
        children = sorted({*self.requests.where("view_of"), *self.requests.where("in_place")})
        groups = Groups(self.requests, self.index if children else {}, self._reported)
        for child in children:
            if len(groups.faults) < MAX_FAULTS:
                groups.add(child)
        dtypes = {i: request.dtype for i, request in groups.requests.items() if request.view_of}
        self.requests = self.requests.with_values("dtype", dtypes)
        return groups

    def _follow_operators(self) -> None:
        spec, count, declared = self.spec, len(self.names), self.orders
        inputs = self._find(spec.inputs, lambda _: ("'inputs' names", None))
        outputs = self._find(spec.outputs, lambda _: ("'outputs' names", None))
        inputs, outputs = inputs[inputs >= 0], outputs[outputs >= 0]
        reads = Ragged.gathered(count, *self._accesses("reads"))
        written, steps = self._accesses("writes")
        writes = Ragged.gathered(count, np.append(written, inputs), np.append(steps, 0 * inputs))
        self._check_reads(reads, writes, outputs)

        first_uses = np.minimum.reduce([uses.firsts(_NEVER) for uses in (declared, reads, writes)])
        scratch = [(self.index[self.ops[i].scratch_name], i + 1) for i in self.ops.where("scratch")]
        for tensor, step in scratch:
            first_uses[tensor] = step
        busy = self._busy_ranges(first_uses)
        held = self._held(outputs)
        more = [(i, last) for i, ranges in busy.items() for _, last in ranges]
        has_own_start = declared.lengths + writes.lengths > 0
        held_from = dict(self._starts_of_holding(held, first_uses, has_own_start))
        more += *scratch, *held_from.items()
        if self.ops.where("frees"):
            more += zip(*(own.tolist() for own in self._accesses("frees")), strict=True)
        tensors = np.concatenate(
            [declared.rows, reads.rows, writes.rows, integers(i for i, _ in more)]
        )
        steps = np.concatenate(
            [declared.values, reads.values, writes.values, integers(s for _, s in more)]
        )
        # Beside operators, a tensor without orders is unused, unless it is long-lived.
        omitted = declared.omitted & ((self.lifespans > Lifespan.ITERATION) | (not spec.ops))
        omitted[tensors] = omitted[outputs] = False
        self.orders = Ragged.gathered(count, tensors, steps, omitted)
        self.requests = (
            self.requests.with_columns(orders=self.orders, reads=reads, writes=writes)
            .with_values("busy", {i: tuple(sorted(ranges)) for i, ranges in busy.items()})
            .with_values("is_input", dict.fromkeys(inputs.tolist(), True))
            .with_values("held", held)
            .with_values("held_from", {i: s for i, s in held_from.items() if s < first_uses[i]})
            .with_values("trail", dict(self._trails(first_uses)))
        )

    def _trails(self, first_uses: Ints) -> Iterator[tuple[int, tuple[Trail, ...]]]:
        """Each output with what it may trail. That takes a first write, and an input read once."""
        for i in self.ops.where("trail"):
            op = self.ops[i]
            if faults := list(declarations.operator_trail_faults(op)):
                self.faults += faults
            elif (output := self.index.get(op.writes[0])) is not None and first_uses[output] > i:
                once = (
                    t for t in op.trail if op.reads.count(t.input) == 1 and t.input in self.index
                )
                own = (trail for trail in once if trail.input != op.writes[0])
                yield output, (*self.requests.column("trail")[output], *own)

    def _accesses(self, key: str) -> tuple[Ints, Ints]:
        """The tensor and the step of each of the operators' reads, writes or frees."""
        lists = self.ops.column(key)
        steps = np.repeat(np.arange(1, len(lists) + 1), integers(map(len, lists)))

        def user(position: int) -> tuple[str, Place | None]:
            op = self.ops[steps[position] - 1]
            return f"operator {quoted(op.name)} uses", op.place

        tensors = self._find(list(chain.from_iterable(lists)), user)
        return tensors[tensors >= 0], steps[tensors >= 0]

    def _find(self, names: Sequence[str], user: Callable[[int], tuple[str, Place | None]]) -> Ints:
        """Each name's tensor, or `ABSENT` and a fault. `user` tells who named it, and where."""
        found = integers(map(self.index.get, names, repeat(ABSENT)))
        unknown = (i for i in np.flatnonzero(found < 0).tolist() if names[i] not in self._reported)
        for i in islice(unknown, max(MAX_FAULTS - len(self.faults), 0)):
            who, place = user(i)
            cause = f"{who} {quoted(names[i])}, but no tensor has that name"
            remedy = suggest(names[i], self.index, "Declare it under 'tensors'.")
            self.faults.append(Fault(cause, remedy, place))
        return found

    def _check_reads(self, reads: Ragged, writes: Ragged, outputs: Ints) -> None:
        """Every tensor that is read has a value by then, its own or through its group."""
        ready = np.minimum(writes.firsts(END) + 1, self.orders.firsts(_NEVER))
        ready[(self.lifespans == 0) | (self.lifespans > Lifespan.ITERATION)] = 0
        if self._reported:
            ready[[i for i, name in enumerate(self.names) if name in self._reported]] = 0
        for i, request in self.groups.requests.items():
            if request.parent is not None and i not in self.groups.links and not request.orders:
                ready[i] = 0  # its link is broken, which is reported on its own
        roots = self.groups.per_tensor("root")
        np.minimum.at(ready, roots, ready.copy())
        first_reads, filled = reads.firsts(_NEVER), ready[roots]

        def unwritten(who: str, tensor: int, place: Place | None) -> None:
            cause = f"{who} {quoted(self.names[tensor])}, which nothing has written"
            remedy = (
                "Write it in an earlier operator, list it in 'inputs', or, for a constant, give it "
                "'lifespan: unmanaged'."
            )
            self.faults.append(Fault(cause, remedy, place))

        for tensor in np.flatnonzero(first_reads < filled)[:MAX_GATHERED].tolist():
            op = self.ops[first_reads[tensor] - 1]
            unwritten(f"operator {quoted(op.name)} reads", tensor, op.place)
        never = (filled[outputs] == _NEVER) & (first_reads[outputs] == _NEVER)
        for tensor in outputs[never][:MAX_FAULTS].tolist():
            unwritten("'outputs' names", tensor, self.requests[tensor].place)

    def _busy_ranges(self, first_uses: Ints) -> dict[int, set[Window]]:
        """By tensor, the ranges of steps throughout which a transfer or a body is at work on it."""
        busy: defaultdict[int, set[Window]] = defaultdict(set)
        reads, writes, scratch = map(self.ops.column, ("reads", "writes", "scratch"))

        def operands(step: int) -> Iterator[int]:
            names = (*reads[step - 1], *writes[step - 1])
            if scratch[step - 1]:
                names += (self.ops[step - 1].scratch_name,)
            return (self.index[name] for name in names if name in self.index)

        for step, end in self._operator_ends().items():
            for tensor in operands(step):
                busy[tensor].add((step, end))
        # What a body uses from outside lives until the body ends: a loop comes back for it.
        born = self._births(np.minimum(first_uses, len(self.ops))) if self.body_ends else first_uses
        for step, end in self.body_ends.items():
            for tensor in chain.from_iterable(map(operands, range(step + 1, end + 1))):
                if born[tensor] <= step:
                    busy[tensor].add((step, end))
        return busy

    def _births(self, first_uses: Ints) -> Ints:
        """For each tensor, the first use of its value, be it by a view or by the view's base."""
        values, births = self.groups.per_tensor("value"), first_uses.copy()
        np.minimum.at(births, values, first_uses)
        return births[values]

    def _operator_ends(self) -> dict[int, int]:
        """By step, the later step at which an operator with a body or an `until` is done."""
        untils, afters = self.ops.column("until"), self.ops.column("after")
        keyed = sorted({*self.ops.where("until"), *self.ops.where("after")})
        by_name: defaultdict[str, list[int]] = defaultdict(list)
        for step, name in enumerate(self.ops.column("name") if keyed else (), 1):
            by_name[name].append(step)
        ends = dict(self.body_ends)
        for i in keyed:
            if untils[i] and (later := self._partner(i + 1, "until", untils[i], by_name)):
                end = max(ends.get(i + 1, 0), self.body_ends.get(later, later))
                if end > i + 1:
                    ends[i + 1] = end
            for name in afters[i]:
                self._partner(i + 1, "after", name, by_name)
        return ends

    def _partner(self, step: int, key: str, name: str, by_name: Mapping[str, list[int]]) -> int:
        """The step of the operator that an `until` or `after` names; 0, and a fault, if none."""
        found, side = by_name.get(name, []), "later" if key == "until" else "earlier"
        if len(found) == 1 and (found[0] >= step) == (key == "until"):
            return found[0]
        if len(self.faults) >= MAX_FAULTS:
            return 0
        if not found:
            why = "but no operator has that name"
            remedy = suggest(name, by_name, f"Name an operator that runs {side}.")
        elif len(found) > 1:
            why, remedy = f"but {len(found)} operators have that name", "Give each its own name."
        else:
            why, remedy = f"which does not run {side}", "Reorder the operators."
        op = self.ops[step - 1]
        cause = f"'{key}' of {quoted(op.name)} names {quoted(name)}, {why}"
        self.faults.append(Fault(cause, remedy, op.place))
        return 0

    def _held(self, outputs: Ints) -> dict[int, str]:
        """The tensors that live on to the window's end, each with the reason."""
        keep = self.spec.keep
        wild = [pattern for pattern in keep if re.search(r"[*?[]", pattern)]
        kept, unmatched = match_patterns(wild, self.names)
        kept.update(self.index[name] for name in keep if name in self.index)
        matching = set(wild) - unmatched
        abbreviations = Abbreviations(self.names)
        others = {
            p: abbreviations.expand(p) for p in keep if p not in matching and p not in self.index
        }
        kept.update(self.index[found[0]] for found in others.values() if len(found) == 1)
        idle = (p for p, found in others.items() if len(found) != 1 and p not in self._reported)
        for pattern in islice(idle, MAX_FAULTS):
            if others[pattern]:
                cause = f"--keep {quoted(pattern)} {ambiguity(others[pattern])}"
                self.faults.append(
                    Fault(cause, "Give more of the name, or use * to keep them all.")
                )
                continue
            remedy = suggest(pattern, self.index, "Give a name, or a pattern such as 'fc1/*'.")
            cause = f"the --keep pattern {quoted(pattern)} matches no tensor"
            self.faults.append(Fault(cause, remedy))
        declared = self.requests.column("held")
        return {
            **dict.fromkeys(kept, "kept by --keep"),
            **{i: declared[i] for i in self.requests.where("held")},
            **dict.fromkeys(outputs.tolist(), OUTPUT),
        }

    def _starts_of_holding(
        self, held: Mapping[int, str], first_uses: Ints, has_own_start: Mask
    ) -> Iterator[tuple[int, int]]:
        """A held tensor that only its views or its base write is held from when they do."""
        born = self._births(first_uses)
        for i, reason in held.items():
            if has_own_start[i]:
                continue
            if born[i] < _NEVER:
                yield i, int(born[i])
            elif reason == OUTPUT:
                yield i, len(self.ops)  # a constant, or a long-lived state

    def _occupancy_faults(self) -> Iterator[Fault]:
        requests, declared = self.requests, self.spec.tensor_columns
        if self.ops.where("scratch"):
            yield from declarations.scratch_faults(self.ops, requests, self.index, self.spec)
        for i in declared.where("trail"):
            yield from declarations.tensor_trail_faults(declared[i], self.index, self._reported)
        for i in requests.where("gaps"):
            yield from declarations.gap_faults(requests[i], self.whole_window)

    def _request_faults(self) -> Iterator[Fault]:
        is_short = (self.lifespans > 0) & (self.lifespans <= Lifespan.ITERATION)
        orderless = self.orders.omitted & is_short
        for i in np.flatnonzero(orderless | (self.sizes >= INT_LIMIT)).tolist():
            if not orderless[i]:
                cause = f"{quoted(self.names[i])} takes 2^62 bytes or more"
                yield self.requests[i].fault(cause, "Check its dims for a typo.")
            elif self.names[i] not in self._reported:
                yield self.requests[i].fault(
                    f"{quoted(self.names[i])} has no 'exec_order'",
                    "List the steps that touch it, such as [0, 1], or give it 'lifespan: max'.",
                )
        known, wanted = (
            dict.fromkeys(p.name for p in self.spec.pools),
            self.requests.column("pools"),
        )
        for i in self.requests.where("pools"):
            for pool in wanted[i]:
                if pool not in known:
                    yield self.requests[i].fault(
                        f"unknown pool {quoted(pool)}", suggest(pool, known)
                    )
