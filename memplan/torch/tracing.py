"""`trace`: a training step as a spec."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.formats.registry import read
from memplan.formats.yaml.writer import write_unplanned
from memplan.spec.model import Note, ReadOptions, Severity, Spec
from memplan.torch.devices import meta_as_cpu, refusing_other_autocast
from memplan.torch.errors import DataDependenceError
from memplan.torch.guesses import FLOATS
from memplan.torch.kernels import may_need_scratch, tensors_in
from memplan.torch.naming import Names
from memplan.torch.optimizers import named_optimizers, parameters_of
from memplan.torch.position import Position
from memplan.torch.recorder import Recorder, Values, is_input
from memplan.torch.scratch import ScratchMeter
from memplan.torch.state import ProgramState, every_tensor
from memplan.torch.symbols import other_batch, with_batch_symbol
from memplan.torch.tape import Call, Tape
from memplan.torch.translation import Translation

_CODE = "traced"
_MOST_RUNS = 32
"""How often in a row a step may run without the update that is waited for."""
_LEFT_OUT = (
    "This is a trace of a PyTorch step. It leaves out the allocator's own overhead, PyTorch "
    "itself, and tensors that the step does not touch."
)
_SCRATCH_MEASURED = "The scratch memory of kernels was measured on the CPU that made the trace."
_UNMEASURED = {
    False: "To measure it, pass scratch=True, which needs real memory for one operator at a time.",
    True: "It could not be measured by running the kernel on zeros, so leave a margin.",
}
_NO_OPTIMIZER = (
    "The step calls no optimizer, so no optimizer's state is counted. Gradients from earlier steps "
    "are counted only if they existed when it was traced."
)
_EXTRAPOLATED = (
    "At another batch, scratch is an estimate, and too low if PyTorch picks another kernel there, "
    "as it may for a convolution. Trace again at the batch that you choose."
)
_REMEDY = "If the step's branches or shapes depend on them, trace it with run=True."
_STAND_INS = {
    float: Note(_CODE, "info", f"Numbers such as loss.item() were guessed. {_REMEDY}"),
    int: Note(_CODE, "warning", f"Integers that depend on data were taken to be 1. {_REMEDY}"),
}


def trace(
    step: Callable[..., object],
    /,
    *args: Any,
    name: str | None = None,
    batch_dim: int | None = 0,
    run: bool = False,
    scratch: bool | None = None,
) -> Spec:
    """A spec of the tensors and operators of `step(*args)`. The model is left unchanged.

    Activations are not computed. Set `run` for a step whose branches or shapes depend on them.
    The step is traced again with longer arguments along `batch_dim`, to give a `batch` symbol.
    Each small kernel is run once by itself to measure its working memory; with `scratch=True`
    every kernel is, and with False none.
    """
    if not callable(step):
        cause = f"the first argument must be a function, and its type is {type(step).__name__}"
        raise InputError(cause, "Call trace(function, *inputs).")
    if not isinstance(batch_dim, int | None):
        raise InputError(f"batch_dim is {batch_dim!r}", "Give a dimension's number, or None.")
    title = str(name or getattr(step, "__name__", type(step).__name__)).strip("<>")

    def record(shows_fakes: bool) -> Spec:
        with (
            meta_as_cpu(every_tensor()) as meta_storages,
            ProgramState() as state,
            Position() as position,
            refusing_other_autocast(position),
        ):
            values: Values = "all" if run else "small"
            recorder = Recorder(state, position, values, shows_fakes, run or scratch, meta_storages)
            tracer = _Tracer(step, title, scratch is not False, state, position, recorder)
            return tracer.trace(args, batch_dim)

    text = "".join(write_unplanned(_with_fallback(record), has_formulas=True))
    return read(Source("<trace>.yaml", text.encode()), ReadOptions()).spec


def _with_fallback(record: Callable[[bool], Spec]) -> Spec:
    """`record` takes whether the program may see that its tensors are fakes.

    A library that looks at data, as at an attention mask, often has another path for fakes.
    """
    try:
        return record(False)
    except DataDependenceError:
        with suppress(Exception):
            return record(True)
        raise


@dataclass
class _Tracer:
    step: Callable[..., object]
    name: str
    measures_scratch: bool
    state: ProgramState
    position: Position
    recorder: Recorder
    meter: ScratchMeter = field(default_factory=ScratchMeter)
    updated: set[int] = field(default_factory=set)
    """By `id`, the parameters that an optimizer has updated in any run, and so has state for."""

    def trace(self, args: Sequence[Any], batch_dim: int | None) -> Spec:
        spec = self.largest_run(args)
        notes = list(spec.notes)
        notes += (note for kind, note in _STAND_INS.items() if kind in self.recorder.guesses.kinds)
        if batch_dim is not None and (batch := _batch_of(args, batch_dim)):
            found = self.generalised(spec, args, batch_dim, batch)
            if isinstance(found, Spec):
                spec = found
                if any(op.scratch for op in spec.ops):
                    notes.append(Note(_CODE, "info", _EXTRAPOLATED))
            else:
                words = f"There is no batch symbol: at a batch of {other_batch(batch)}, {found}."
                notes.append(Note(_CODE, "info", words))
        return replace(spec, notes=notes)

    def largest_run(self, args: Sequence[Any]) -> Spec:
        """Runs the step until each of its optimizers has taken a step with its state in place.

        A counter then reaches its update. Where a guessed number may have decided something, each
        guess gets a run. Of the runs with all state in place, the one with the highest peak counts.
        """
        guesses, optimizers = self.recorder.guesses, named_optimizers([self.step, args])
        runs: list[tuple[int, Spec]] = []
        updated_again, tried, idle_runs = set[int](), set[float](), 0
        while idle_runs < _MOST_RUNS:
            with_state, progress = set(self.updated), (len(self.updated), len(updated_again))
            spec, peak = self.spec_of(args)
            self.updated |= (updated := self.position.updated)
            trained = (parameters_of(each) & self.recorder.leaves.keys() for each in optimizers)
            expected = self.updated.union(*trained)
            guess = guesses.value
            if guesses.may_have_decided:
                guesses.move_on()
            if expected <= with_state:
                # Of runs whose peaks are within 1%, prefer the one that updates.
                runs.append((peak + peak // 100 if updated else peak, spec))
                updated_again |= updated
                tried.add(guess)
                is_explored = len(tried) == len(FLOATS) or not guesses.may_have_decided
                if expected <= updated_again and is_explored:
                    return max(runs, key=lambda run: run[0])[1]
            idle_runs = idle_runs + 1 if progress == (len(self.updated), len(updated_again)) else 0
        waiting = (type(o).__name__ for o in optimizers if parameters_of(o) - updated_again)
        raise InputError(
            f"the step may call {next(waiting, 'an optimizer')}.step(), but did not in "
            f"{_MOST_RUNS} runs, so its state and its update would be left out",
            "Trace a function that always updates. For gradient accumulation, let it run two "
            "backward passes and then the optimizer.",
        )

    def spec_of(self, args: Sequence[Any]) -> tuple[Spec, int]:
        """Run the step once more, on what its earlier runs left. The number is its peak."""
        recorder, state = self.recorder, self.state
        recorder.begin_again()
        stand_ins = {id(t): recorder.argument_for(t) for t in tensors_in(args) if is_input(t)}
        inputs = {recorder.operand(tensor).storage for tensor in stand_ins.values()}
        with recorder:
            result = self.step(
                *tree_map_only(torch.Tensor, lambda t: stand_ins.get(id(t), t), args)
            )
        tape = recorder.take_tape()
        if not tape.calls:
            raise InputError(
                "the step ran no PyTorch operator", "Give a function that calls the model."
            )
        called, storages = self.position.modules.values(), list(tape.storages())
        names = Names(state.modules, called, storages, state.optimizers, recorder.find)
        scratch = self.meter.measure(tape.calls) if self.measures_scratch else {}
        recorder.earlier_calls = tape.calls
        spec = Translation(tape, names, inputs).as_eager(self.name, scratch)
        del result  # it was alive until here, so that it counts as an output
        return replace(spec, notes=list(self.left_out(tape.calls, scratch))), _peak_of(tape)

    def left_out(self, calls: Sequence[Call], measured: Container[int]) -> Iterator[Note]:
        yield Note(_CODE, "info", f"{_LEFT_OUT} {_SCRATCH_MEASURED}" if measured else _LEFT_OUT)
        unknown = [c for i, c in enumerate(calls) if i not in measured and may_need_scratch(c)]
        severity: Severity = "warning" if self.measures_scratch else "info"
        for were_tried, remedy in _UNMEASURED.items():
            if kinds := sorted({c.name for c in unknown if self.was_tried(c) == were_tried}):
                words = f"The peak may be higher by the scratch memory of {', '.join(kinds)}."
                yield Note(_CODE, severity, f"{words} {remedy}")
        if (
            not self.position.updated
            and not self.updated
            and any(call.phase == "backward" for call in calls)
        ):
            yield Note(_CODE, "info", _NO_OPTIMIZER)

    def was_tried(self, call: Call) -> bool:
        return call.has_effects or (call.may_run_on_zeros and self.measures_scratch)

    def generalised(self, spec: Spec, args: Sequence[Any], dim: int, batch: int) -> Spec | str:
        def lengthened(tensor: torch.Tensor) -> torch.Tensor:
            if _batch_of([tensor], dim) != batch:
                return tensor
            order, shape = tensor.dim_order(), list(tensor.shape)
            shape[dim] = other_batch(batch)
            device = tensor.device if self.recorder.has_bytes(tensor) else "meta"
            longer = torch.empty_permuted(shape, order, dtype=tensor.dtype, device=device)
            if longer.is_meta:
                return longer
            rows = torch.arange(other_batch(batch), device=device) % batch
            return longer.copy_(tensor.detach().index_select(dim, rows))

        if not self.updated:  # the trace was of the program as it was found
            self.state.restore()
        longer = {id(tensor): lengthened(tensor) for tensor in tensors_in(args)}
        try:
            other = self.largest_run(tree_map_only(torch.Tensor, lambda t: longer[id(t)], args))
        except Exception as error:  # whatever the user's code raises for a shape it does not expect
            return f"the step raises {type(error).__name__}"
        return with_batch_symbol(spec, other, batch)


def _peak_of(tape: Tape) -> int:
    """The most bytes that the storages take at once, without scratch."""
    changes = [0] * (len(tape.calls) + 1)
    for storage in {*tape.storages(), *tape.carried}:
        changes[storage.born or 0] += storage.nbytes
        if storage.died is not None:
            changes[storage.died] -= storage.nbytes
    return max(accumulate(changes))


def _batch_of(args: Sequence[Any], dim: int) -> int:
    """The length of the first input that has this dimension; 0 if none has."""
    inputs = (t for t in tensors_in(args) if is_input(t) and -t.dim() <= dim < t.dim())
    return next((tensor.shape[dim] for tensor in inputs), 0)
