"""`recompute`: a loss and its backward pass as a callable that stays within a budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from memplan.core.errors import InputError
from memplan.core.units import format_bytes, format_exact, format_percent, parse_bytes
from memplan.passes.values import Values
from memplan.planning.recomputation.search import recompute_within
from memplan.pool.buffers import make_buffers
from memplan.pool.schedule import lower
from memplan.spec.model import Spec
from memplan.torch.capture import Capture
from memplan.torch.errors import with_fallback
from memplan.torch.scratch import ScratchMeter
from memplan.torch.tape import Call, Geometry, Operand, Storage, new_storage
from memplan.torch.translation import Translation

_Older = Mapping[Storage, tuple[torch.UntypedStorage, int]]


def recompute(
    loss_of: Callable[..., torch.Tensor], /, *args: Any, budget: int | str
) -> "RecomputedStep":
    """A callable that does what `loss_of(*args).backward()` does, and returns the loss.

    It runs some operators twice, so that what it allocates, gradients included, fits `budget`.
    """
    if not callable(loss_of):
        cause = f"the loss function is {type(loss_of).__name__}"
        raise InputError(cause, "Give a function, then its inputs.")
    limit, capture = parse_bytes(budget), with_fallback(partial(Capture, loss_of, args))
    scratch = ScratchMeter().measure(capture.tape.calls)
    translation = Translation(capture.tape, capture.names, ())
    results = [capture.loss.storage, *(operand.storage for _, operand in capture.gradients)]
    schedule = lower(translation.as_replayed(results, scratch))
    values = Values(schedule, make_buffers(schedule), schedule.spec.pools[0])
    found = recompute_within(values.flow, limit)
    work = sum(values.flow.costs)
    if found.peak_bytes > limit:
        raise InputError(
            f"no schedule was found for a budget of {format_bytes(limit)}; the least that one "
            f"needs is {format_exact(found.peak_bytes)}",
            f"Pass budget={found.peak_bytes}, at {format_percent(found.extra_cost, work or 1)} "
            "more work, or use a smaller batch.",
        )
    planned, _ = values.rewritten(found.schedule)
    runs = list(_runs(capture.tape.calls, translation, schedule.spec, planned))
    return RecomputedStep(capture, runs, found.peak_bytes, work, found.extra_cost)


class _Run(NamedTuple):
    """One operator of the planned spec. Tensors go by their names there."""

    call: Call | None
    names: Mapping[Storage, str]
    """Which copy of each of the call's storages it uses."""
    is_rerun: bool
    state: str | None
    """The generator's state, to save here if there is no call, or to start a rerun from."""
    frees: Sequence[str]


def _runs(
    calls: Sequence[Call], translation: Translation, spec: Spec, planned: Spec
) -> Iterator[_Run]:
    storages = {tensor.name: storage for storage, tensor in translation.tensors.items()}
    states = {tensor.name for tensor in translation.states.values()}
    originals = {op.origin: op for op in spec.ops}
    ops, outputs, seen = list(planned.ops), set(planned.outputs), set[int]()
    last_uses = {name: i for i, op in enumerate(ops) for name in (*op.reads, *op.writes)}
    for i, op in enumerate(ops):
        used = (*op.reads, *op.writes)
        frees = [n for n in dict.fromkeys(used) if last_uses[n] == i and n not in outputs]
        state = next((name for name in used if name in states), None)
        if op.origin < 0:
            yield _Run(None, {}, False, state, frees)
            continue
        original = originals[op.origin]
        pairs = zip((*original.reads, *original.writes), used, strict=True)
        names = {storages[old]: new for old, new in pairs if old in storages}
        yield _Run(calls[op.origin], names, op.origin in seen, state, frees)
        seen.add(op.origin)


class RecomputedStep:
    """Call it with arguments like those that it was planned for."""

    def __init__(
        self, capture: Capture, runs: Sequence[_Run], peak_bytes: int, cost: int, extra_cost: int
    ) -> None:
        self._capture, self._runs = capture, runs
        self._results = {
            storage: name
            for run in runs
            for storage, name in run.names.items()
            if not run.is_rerun and storage.born is not None
        }
        self.peak_bytes = peak_bytes
        """The most that a call is predicted to allocate, with its gradients and kernel scratch."""
        self.cost, self.extra_cost = cost, extra_cost
        """The FLOPs of the step as it was, and of the operators that run again."""

    def __repr__(self) -> str:
        more = format_percent(self.extra_cost, self.cost or 1)
        return f"<RecomputedStep: peak {format_bytes(self.peak_bytes)}, {more} more work>"

    def __call__(self, *args: Any) -> torch.Tensor:
        leaves, older = self._capture.bind(args)
        replay = _Replay(older)
        with torch.autocast("cpu", enabled=False):
            for run in self._runs:
                replay.perform(run)
        inputs, gradients = [], []
        for target, operand in self._capture.gradients:
            gradient = replay.tensor(operand, self._results)
            if isinstance(target, int):  # autograd takes it on, to whatever made the argument
                inputs.append(leaves[target])
                gradients.append(gradient)
            elif target.grad is None:
                target.grad = gradient
            else:
                with torch.no_grad():
                    target.grad += gradient
        if inputs:
            torch.autograd.backward(inputs, gradients)
        return replay.tensor(self._capture.loss, self._results)


class _Replay:
    """The tensors that one call of a step holds."""

    def __init__(self, older: _Older) -> None:
        self._older = older
        self._held: dict[str, torch.Tensor] = {}
        """For each storage, the result that it was made for."""

    def tensor(self, operand: Operand, names: Mapping[Storage, str]) -> torch.Tensor:
        if operand.storage in self._older:
            return operand.geometry.on(*self._older[operand.storage])
        made = self._held[names[operand.storage]]
        if made.shape != operand.storage.geometry.shape:
            return made  # a kernel's own workspace, of which the fake knew nothing
        return operand.geometry.on(made.untyped_storage())

    def perform(self, run: _Run) -> None:
        if run.call and run.state and run.is_rerun:
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(self._held[run.state])
                self._call(run.call, run)
        elif run.call:
            self._call(run.call, run)
        elif run.state:
            self._held[run.state] = torch.get_rng_state()
        for name in run.frees:
            self._held.pop(name, None)

    def _call(self, call: Call, run: _Run) -> None:
        def tensor_for(operand: Operand) -> torch.Tensor | None:
            is_done = run.is_rerun and operand.storage in call.statistics
            return None if is_done else self.tensor(operand, run.names)

        made: dict[int, Storage] = {}
        for result, tensor in zip(call.results, call.run(tensor_for), strict=False):
            if result:
                tensor = _as_recorded(tensor, result)
                owner = made.setdefault(tensor.untyped_storage()._cdata, result.storage)
                is_shared = owner is not result.storage  # the kernel returned one tensor for two
                self._held[run.names[result.storage]] = tensor.clone() if is_shared else tensor


def _as_recorded(tensor: torch.Tensor | None, result: Operand) -> torch.Tensor:
    """Later calls find elements by the fake's strides, which a real kernel need not follow."""
    if tensor is None:  # the kernel leaves out what nothing asked for
        return torch.empty(0)
    geometry = Geometry.of(tensor)
    is_alike = (
        geometry.is_arranged_as(result.geometry) and geometry.offset == result.geometry.offset
    )
    if is_alike or geometry.shape != result.geometry.shape:
        return tensor
    return result.geometry.on(new_storage(result.storage.nbytes)).copy_(tensor)
