"""Which tensors of a rehearsed step to hold, and until when.

The step becomes a `Dataflow`, whose operators are called stages here. A *value* is what a storage
holds from one write to the next. Each call of the forward pass is a stage, and may run again. The
backward pass is a stage for each autograd node that reads saved values, and one for each stretch
between those; its own tensors only add to a stage's load. A value cannot be dropped while the
program holds it, so operators run again only in the backward pass.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import torch
from torch._ops import OpOverload

from memplan.core.errors import InputError
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.planning.recomputation.dataflow import NEW, Dataflow
from memplan.planning.recomputation.search import recompute_within
from memplan.torch.kernels import draws_mask, duration_of
from memplan.torch.rehearsal import Rehearsal, Save
from memplan.torch.tape import Call, Storage

UNKNOWN = -1
"""In place of a value that the step does not make, or that the plan does not have."""
FIRST = -1
"""In place of the stage at which a value was made again: its first copy."""
_HEADROOM_PERCENT = 10
"""How much of the budget a plan leaves free if the step's calls are likely to differ from it."""


class PlannedCall(NamedTuple):
    op: OpOverload | None
    reads: Sequence[int]
    changed: Sequence[int]
    """The value that each storage has after the call writes to it in place."""
    made: Mapping[int, int]
    """By its place among the results, the value of each new storage."""
    stage: int
    """The last stage before the next call."""


class PlannedSave(NamedTuple):
    stage: int | None
    """When the backward pass needs the tensor, if it does."""
    is_kept: bool


class Plan(NamedTuple):
    calls: Sequence[PlannedCall]
    """Those of the forward pass."""
    sizes: Sequence[int]
    saves: Mapping[int, Sequence[PlannedSave]]
    """By value, an entry for each time that autograd saves it."""
    holds: Mapping[tuple[int, int], int]
    """By a value and the stage that makes a copy of it, the last stage that needs this copy."""
    trained: Mapping[int, torch.Tensor]
    """By `id`, the tensors whose gradients the plan has room for."""
    keeps_masks: bool
    """Whether dropout's masks are held as bits. Drawing them again takes longer than all else."""
    peak_bytes: int
    cost: int
    extra_cost: int


def plan_within(rehearsal: Rehearsal, budget: int) -> Plan:
    """The cheapest plan that is found. It gives up headroom if it must, but never the budget."""
    target = budget - budget * _HEADROOM_PERCENT // 100 if rehearsal.may_differ else budget
    has_masks = any(draws_mask(call.op) for call in rehearsal.calls)
    for keeps_masks in (True, False) if has_masks else (False,):
        stages = _Stages(rehearsal, keeps_masks)
        found = recompute_within(flow := stages.flow(), target)
        if found.peak_bytes <= budget:
            break
    cost = sum(call.cost for call in rehearsal.calls)
    extra_cost = sum(stages.flops[op] for op in found.schedule) - sum(stages.flops)
    if found.peak_bytes > budget:
        raise InputError(
            f"no way was found to run the step within {format_bytes(budget)}; the least budget "
            f"that works is {format_exact(found.peak_bytes)}",
            f"Pass budget={found.peak_bytes}, which costs "
            f"{format_percent(extra_cost, cost or 1)} more work, or use a smaller batch.",
        )
    holds = _holds(flow, found.schedule)
    saves = defaultdict[int, list[PlannedSave]](list)
    for save, value in stages.saved.items():
        stage = stages.needed.get(save)
        is_kept = stage is not None and holds.get((value, FIRST), FIRST) >= stage
        saves[value].append(PlannedSave(stage, is_kept))
    return Plan(
        stages.calls,
        flow.sizes,
        dict(saves),
        holds,
        {id(tensor): tensor for tensor in rehearsal.trained},
        keeps_masks,
        found.peak_bytes,
        cost,
        extra_cost,
    )


def _holds(flow: Dataflow, schedule: Sequence[int]) -> dict[tuple[int, int], int]:
    holds, made_at, stage = dict[tuple[int, int], int](), dict[int, int](), 0
    for op in schedule:
        for value in flow.reads[op]:
            holds[value, made_at[value]] = stage
        made_at.update(dict.fromkeys(flow.writes[op], FIRST if op == stage else stage))
        stage += op == stage
    return holds


class _Stages:
    """Builds the flow. Stage 0 makes the values that are older than the step, and have no size."""

    def __init__(self, rehearsal: Rehearsal, keeps_masks: bool) -> None:
        self._rehearsal, self._keeps_masks = rehearsal, keeps_masks
        self._reads: list[list[int]] = [[]]
        self._writes: list[list[int]] = [[]]
        self._durations, self._repeatable, self._adjustments = [0], [False], [0]
        self._sizes: list[int] = []
        self._over: list[int] = []
        self._makers: list[int] = []
        self._held_until: dict[int, int] = {}
        self._values: dict[Storage, int] = {}
        self._originals = {c: save.operand.storage for save in rehearsal.saves for c in save.copies}
        self._lasting = 0
        """The bytes of constants, masks and generator states so far, which an execution holds."""
        self.flops = [0]
        self.calls: list[PlannedCall] = []
        self.saved: dict[Save, int] = {}
        self.needed: dict[Save, int] = {}
        self._deaths = self._storages_by_death()
        self._forward()
        self._backward()

    def flow(self) -> Dataflow:
        return Dataflow(
            self._reads,
            self._writes,
            self._durations,
            self._repeatable,
            self._sizes,
            self._over,
            self._adjustments,
            self._held_until,
        )

    def _storages_by_death(self) -> Mapping[int, list[Storage]]:
        """The storages of the forward pass, by the time at which the program lets go of them."""
        calls, forward_calls = self._rehearsal.calls, self._rehearsal.forward_calls

        def end_of(storage: Storage) -> int:
            return len(calls) if storage.died is None else storage.died

        ends = {s: end_of(s) for call in calls[:forward_calls] if call.op for s in call.made}
        for save in self._rehearsal.saves:
            if (storage := save.operand.storage) in ends:
                ends[storage] = max([ends[storage], *map(end_of, save.copies)])
        deaths = defaultdict[int, list[Storage]](list)
        for storage, end in ends.items():
            deaths[end].append(storage)
        return deaths

    def _forward(self) -> None:
        saves = defaultdict[int, list[Save]](list)
        for save in self._rehearsal.saves:
            saves[save.saved_at].append(save)
        for number, call in enumerate(self._rehearsal.calls[: self._rehearsal.forward_calls]):
            if call.op is None:  # what `torch.tensor` makes is older than any operator on it
                self._lasting += sum(storage.nbytes for storage in call.made)
                planned = PlannedCall(None, (), (), {}, 0)
            else:
                planned = self._call(call, self._rehearsal.scratch.get(number, 0))
            self._let_go([self._values[storage] for storage in self._deaths[number + 1]])
            self.saved |= {save: self._value(save.operand.storage) for save in saves[number + 1]}
            if call.op and (call.made or call.changed):
                self.calls.append(planned._replace(stage=len(self._reads) - 1))

    def _call(self, call: Call, scratch: int) -> PlannedCall:
        if self._keeps_masks and draws_mask(call.op):
            elements = prod(call.operands[0].geometry.shape)
            self._lasting += -(-elements // 8)
            scratch += elements  # a byte for each, on the way to bits and back
        elif call.is_random:
            self._lasting += (state_bytes := torch.get_rng_state().nbytes)
            scratch += state_bytes  # a rerun sets the present state aside
        reads = [self._value(o.storage) for o in call.operands if o.storage not in call.statistics]
        is_repeatable = not call.has_effects and all(
            self._makers[self._value(s)] for s in call.changed
        )
        self._stage(reads, 0, scratch)
        self._repeatable[-1] = is_repeatable
        self._durations[-1], self.flops[-1] = duration_of(call, self._keeps_masks), call.cost
        changed = [self._overwrite(storage) for storage in call.changed]
        for storage in call.made:
            self._values[storage] = self._write(storage.nbytes, NEW, len(self._reads) - 1)
        made = {i: self._values[each.storage] for i, each in enumerate(call.results) if each}
        if call.statistics:
            self._stage([], 0, 0)
            for storage in call.statistics:
                self._overwrite(storage)
        known = [value if self._makers[value] else UNKNOWN for value in reads]
        return PlannedCall(call.op, known, changed, made, 0)

    def _let_go(self, values: Sequence[int]) -> None:
        """Notes that the program has held these values until now.

        They may need a stage of their own, or a rerun of the last call would seem to read them.
        """
        if not {*self._reads[-1], *self._writes[-1]}.issuperset(values):
            self._stage(values, 0, 0)
        self._held_until.update(dict.fromkeys(values, len(self._reads) - 1))

    def _backward(self) -> None:
        calls, start = self._rehearsal.calls, self._rehearsal.forward_calls
        needs = defaultdict[int, list[Save]](list)
        for save in self.saved:
            if save.needed_at is not None:
                needs[save.needed_at].append(save)
        ends = (save.released_at or len(calls) for saves in needs.values() for save in saves)
        borders = sorted({start, len(calls), *needs, *ends})
        held = self._held_by_backward()
        reading: list[Save] = []
        for first, last in pairwise([*borders, len(calls) + 1]):
            reading = [s for s in reading if (s.released_at or len(calls)) > first] + needs[first]
            numbers = range(first, min(last, len(calls)))
            dying = [self._values[s] for n in numbers for s in self._deaths[n + 1]]
            before = held[first]
            peak = max(
                (
                    held[n] + _bytes(calls[n].made) + self._rehearsal.scratch.get(n, 0)
                    for n in numbers
                ),
                default=before,
            )
            saved = [self._values[save.operand.storage] for save in reading]
            stage = self._stage([*saved, *dying], before, max(peak - before, 0))
            self.needed |= dict.fromkeys(needs[first], stage)
            for value in dying:  # a rerun would make a second copy beside the program's
                self._repeatable[self._makers[value]] = False
            for save in needs[first]:  # an execution keeps what is overwritten after it was saved
                if (value := self._values[save.operand.storage]) != self.saved[save]:
                    self._repeatable[self._makers[value]] = False
            changed = (s for n in numbers for s in (*calls[n].changed, *calls[n].statistics))
            for storage in dict.fromkeys(s for s in changed if s in self._values):
                self._overwrite(storage)

    def _held_by_backward(self) -> list[int]:
        """Before each call, the bytes that the backward pass has allocated and still holds."""
        calls = self._rehearsal.calls
        changes = [0] * (len(calls) + 1)
        for number in range(self._rehearsal.forward_calls, len(calls)):
            for storage in calls[number].made:
                changes[number + 1] += storage.nbytes
                if storage.died is not None:
                    changes[storage.died] -= storage.nbytes
        return list(accumulate(changes))

    def _stage(self, reads: Iterable[int], load: int, scratch: int) -> int:
        """Adds a stage. Its `load` is live during the reruns before it too, but not `scratch`."""
        self._reads.append(list(dict.fromkeys(reads)))
        self._writes.append([])
        self._durations.append(0)
        self._repeatable.append(False)
        self._adjustments.append(self._lasting + load)
        self.flops.append(0)
        stage = len(self._reads) - 1
        if scratch:
            self._write(scratch, NEW, stage)
        return stage

    def _value(self, storage: Storage) -> int:
        storage = self._originals.get(storage, storage)
        if storage not in self._values:
            self._values[storage] = self._write(0, NEW, 0)
        return self._values[storage]

    def _overwrite(self, storage: Storage) -> int:
        old, stage = self._value(storage), len(self._reads) - 1
        if old not in self._reads[stage]:
            self._reads[stage].append(old)
        self._held_until[old] = stage
        self._values[storage] = self._write(self._sizes[old], old, stage)
        if not self._makers[old]:
            self._makers[-1] = 0
        return self._values[storage]

    def _write(self, size: int, over: int, stage: int) -> int:
        self._writes[stage].append(len(self._sizes))
        self._sizes.append(size)
        self._over.append(over)
        self._makers.append(stage)
        return len(self._sizes) - 1


def _bytes(storages: Iterable[Storage]) -> int:
    return sum(storage.nbytes for storage in storages)
