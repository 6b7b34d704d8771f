"""One call of a step, on real tensors: the program runs, and a plan decides what stays in memory.

While the loss function runs, each operator is noted with the arguments that it really got, and is
matched with a call of the plan. Autograd's saved tensors pass through hooks, which hold only those
that the plan keeps. The others are made again from the noted calls when the backward pass asks for
them, and are checked against a checksum. A tensor that the program holds is never touched.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from memplan.core.errors import InputError, Place
from memplan.core.units import format_bytes
from memplan.torch import kernels, reruns
from memplan.torch.errors import place_in_program, refusal
from memplan.torch.history import END, History, NotedCall, Value
from memplan.torch.plan import FIRST, UNKNOWN, Plan, PlannedCall
from memplan.torch.tape import Geometry

_NOTHING = torch.empty(0, device="cpu")


class OffPlanError(InputError):
    """The step differs so much from its plan that it cannot go on within the budget."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class _Saved:
    """What autograd holds in place of a tensor."""

    counter: torch.Tensor
    """It shares the tensor's version counter, which autograd does not check for hooks."""
    version: int
    tensor: torch.Tensor | None
    stage: int | None = None
    dropped: tuple[Value, Geometry] | None = None


class Execution(History):
    def __init__(self, plan: Plan, budget: int) -> None:
        super().__init__(plan.keeps_masks)
        self._plan, self._room = plan, budget - plan.peak_bytes
        self._next, self._unmatched = 0, dict(enumerate(plan.calls))
        self._stage, self._is_backward, self._is_closed = 0, False, False
        self._expiries: list[tuple[int, int, Value]] = []
        self._dropped = defaultdict[int | None, list["weakref.ref[_Saved]"]](list)
        """By stage, the saved tensors to make again for it."""
        self._difference: tuple[str, Place | None] | None = None
        """The first operator that was not as planned, and where the program called it."""
        self._unplanned: dict[Value, int] = {}
        """The bytes that each value takes beyond the plan."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self, saved_tensors_hooks(self._pack, self._unpack):
            yield

    def backward(self, loss: torch.Tensor) -> None:
        if self._difference or self._unmatched:
            leaves = (leaf for leaf in _leaves_under(loss) if id(leaf) not in self._plan.trained)
            self._require_room(sum(leaf.nbytes for leaf in leaves if leaf.grad is None))
        self._is_backward = True
        loss.backward()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        """Lets go of every tensor, though the program may still hold a part of the graph."""
        self._expire(END)
        self.calls, self.values, self._is_backward, self._is_closed = [], {}, False, True

    # The forward pass

    def follow(self, call: NotedCall) -> None:
        """Matches the call with the plan, and holds its results for as long as that says."""
        for old, _ in call.changed:
            if old.saves:
                self._keep_overwritten(old)
        if (planned := self._match(call)) is None:
            self._note_difference(call)
            if call.op.namespace != "aten":  # it may have effects, so it never runs again
                for value in (*call.made.values(), *(new for _, new in call.changed)):
                    if value.maker is not None:
                        self._hold_unplanned(value)
            return
        for index, value in call.made.items():
            self._place(value, planned.made.get(index, UNKNOWN), call, planned.stage)
        if call.changed:
            for (_, value), number in zip(call.changed, planned.changed, strict=False):
                if value.maker is not None:
                    self._place(value, number, call, planned.stage)
        self._expire(planned.stage)

    def _place(self, value: Value, number: int, call: NotedCall, stage: int) -> None:
        value.planned = number
        if (until := self._plan.holds.get((number, FIRST), FIRST)) > stage:
            self._hold(value, value.original(), until)
        if number != UNKNOWN and value.nbytes > self._plan.sizes[number]:
            self._note_difference(call)

    def _keep_overwritten(self, value: Value) -> None:
        """Holds a dropped tensor again if it is overwritten unseen by autograd, as through `.data`.

        Eager PyTorch would use the new contents in the backward pass, and a rerun gives the old.
        """
        for reference in chain.from_iterable(self._dropped.values()):
            if (saved := reference()) and saved.dropped and saved.dropped[0] is value:
                storage = value.original()
                assert storage is not None
                saved.tensor = saved.dropped[1].on(storage)

    def _match(self, call: NotedCall) -> PlannedCall | None:
        """The plan's next call, or else another with the same operands and sizes."""
        found = self._next
        if not self._has_same_operands(call, found):
            for found in chain(range(self._next, len(self._plan.calls)), range(self._next)):
                if self._has_same_operands(call, found) and self._has_same_sizes(call, found):
                    break
            else:
                return None
        self._next = found + 1
        return self._unmatched.pop(found)

    def _has_same_operands(self, call: NotedCall, number: int) -> bool:
        planned = self._unmatched.get(number)
        if planned is None or planned.op is not call.op or len(planned.reads) != len(call.reads):
            return False
        for index, value in enumerate(call.reads):
            # An older tensor, UNKNOWN in the plan, may have been given a result as its `data`.
            expected = planned.reads[index]
            if value.planned != expected and value.planned != UNKNOWN and expected != UNKNOWN:
                return False
        return True

    def _has_same_sizes(self, call: NotedCall, number: int) -> bool:
        sizes = {i: self._plan.sizes[value] for i, value in self._plan.calls[number].made.items()}
        return all(sizes.get(index) == value.nbytes for index, value in call.made.items())

    def _pack(self, tensor: torch.Tensor) -> _Saved:
        value = self.value_of(tensor) if tensor.layout is torch.strided else None
        if (value is None or value.maker is None) and tensor.is_leaf:
            return _Saved(tensor, tensor._version, tensor)
        with torch._C._DisableTorchDispatch():
            alias = tensor.detach()  # a result that held its own node would never be freed
        saved = _Saved(alias, tensor._version, alias)
        if value is None or value.maker is None:
            return saved
        if not (planned := self._plan.saves.get(value.planned)):
            self._hold_unplanned(value)
            return saved
        if (growth := value.nbytes - self._plan.sizes[value.planned]) > 0:
            self._unplanned[value] = growth
            self._require_room()
        saved.stage, is_kept = planned[value.saves if value.saves < len(planned) else -1]
        value.saves += 1
        if not is_kept:
            if value.is_defined and value.checksum is None:
                checksum = reruns.checksum(tensor.untyped_storage(), self.is_shared_with_numpy)
                value.checksum = self.is_shared_with_numpy, checksum
            saved.tensor, saved.dropped, alias.data = None, (value, Geometry.of(tensor)), _NOTHING
            self._dropped[saved.stage].append(weakref.ref(saved))
        return saved

    # Calls that are not as planned

    def _note_difference(self, call: NotedCall) -> None:
        self._difference = self._difference or (kernels.name_of(call.op), place_in_program())

    def _hold_unplanned(self, value: Value) -> None:
        self._hold(value, value.original(), END)
        self._unplanned[value] = value.nbytes
        self._require_room()

    def _require_room(self, gradients: int = 0) -> None:
        """Keeps to the budget. The largest unplanned value counts twice, for its gradient."""
        sizes = self._unplanned.values()
        if (extra := sum(sizes) + max(sizes, default=0) + gradients) > self._room:
            excess = format_bytes(extra - self._room)
            raise self._off_plan(f"it would exceed its budget by about {excess}")

    def _off_plan(self, consequence: str) -> OffPlanError:
        name, place = self._difference or ("", None)
        where = f"from {name} on" if name else "in its operators"
        return OffPlanError(
            f"the step differs from its plan {where}, and {consequence}",
            "Call the step again, which makes a new plan for what it does now. If branches or "
            "shapes change from call to call, as in a mixture of experts, give recompute the "
            "arguments that need the most memory.",
            place,
        )

    # The backward pass

    def _unpack(self, saved: _Saved) -> torch.Tensor:
        if saved.counter._version != saved.version:
            raise refusal(
                "a tensor that the backward pass needs was changed in place after it was used",
                "Use the form that is not in place, such as add for add_. Eager PyTorch refuses "
                "this step too.",
            )
        if self._is_backward and saved.stage is not None and saved.stage != self._stage:
            self._stage = saved.stage
            if saved.stage in self._dropped:
                self._restore([reference() for reference in self._dropped.pop(saved.stage)])
            self._expire(saved.stage)
        if (tensor := saved.tensor) is None:
            if self._is_closed:
                raise refusal(
                    "a later backward pass needs a tensor that a recomputed step dropped, and that "
                    "step has ended",
                    "Add every loss to the one that the function returns, and detach any tensor "
                    "that the function stores for later.",
                )
            self._restore([saved])
            tensor, saved.tensor = saved.tensor, None
            self._expire(self._stage)
        assert tensor is not None
        return tensor

    def _restore(self, saves: Sequence[_Saved | None]) -> None:
        dropped = {s: s.dropped for s in saves if s and s.dropped and s.tensor is None}
        was_grad_enabled = torch.is_grad_enabled()
        try:
            # Within the loss function, this mode would take reruns for the program's calls.
            unseen = nullcontext() if self._is_backward else torch._C._DisableTorchDispatch()
            with unseen, torch._C._DisableAutocast():
                self._remake({value for value, _ in dropped.values()})
                for saved, (value, geometry) in dropped.items():
                    saved.tensor = value.tensor(geometry)
        finally:
            torch._C._set_grad_enabled(was_grad_enabled)

    def _remake(self, wanted: set[Value]) -> None:
        """Runs the calls that these values need in their first order, as the plan assumes."""
        numbers, missing, last_reads = set[int](), list(wanted), dict.fromkeys(wanted, END)
        while missing:
            if (value := missing.pop()).held is not None or value.maker in numbers:
                continue
            if value.maker is None or self.calls[value.maker].op.namespace != "aten":
                raise self._off_plan("a tensor that was dropped cannot be computed again")
            numbers.add(value.maker)
            for operand in self.calls[value.maker].reads:
                last_reads[operand] = max(last_reads.get(operand, FIRST), value.maker)
                missing.append(operand)
        for number in sorted(numbers):
            self._rerun(number, last_reads)

    def _rerun(self, number: int, last_reads: dict[Value, int]) -> None:
        call, stage = self.calls[number], self._stage
        for value, tensor in call.run_again():
            until = self._plan.holds.get((value.planned, stage), stage)
            if value.until != END and (until > stage or last_reads.get(value, FIRST) > number):
                self._hold(value, tensor, until)
        for value in call.reads:
            if value.until <= stage and last_reads[value] == number:
                value.held = None

    def _hold(self, value: Value, held: Any, until: int) -> None:
        value.held, value.until = held, until
        heappush(self._expiries, (until, id(value), value))

    def _expire(self, stage: int) -> None:
        while self._expiries and self._expiries[0][0] <= stage:
            if (value := heappop(self._expiries)[2]).until <= stage:
                value.held = None


def _leaves_under(loss: torch.Tensor) -> Iterator[torch.Tensor]:
    nodes, seen = [loss.grad_fn], set[Any]()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += (earlier for earlier, _ in node.next_functions)
            if (leaf := getattr(node, "variable", None)) is not None:
                yield leaf
