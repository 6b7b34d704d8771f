"""Whether a model still computes what it did, judged by the real interpreter."""

from functools import cached_property
from typing import NamedTuple

from memplan.core.files import Source
from memplan.core.text import counted
from memplan.formats.tflite.schema import Model
from memplan.spec.model import Spec
from memplan.targets.base import OutputCheck
from memplan.targets.tflm.host import interpreter
from memplan.targets.tflm.host.interpreter import InterpreterError, Run, try_model
from memplan.targets.tflm.rewrites.operations import multiply_accumulates

RUNS = 4
"""How many seeded inputs the outputs are compared on."""

_MOST_WORK = 400_000_000
"""In multiply-accumulates, for all the runs of one version. Beyond it there are fewer runs."""
_WORK_OF_AN_ELEMENT = 20


class Evidence(NamedTuple):
    """What was compared, and was identical."""

    outputs: bool = False
    outputs_vary: bool = False
    intermediates: int = 0
    """Tensors that vary, compared because some output does not, or because the runs are few."""
    runs: int = RUNS

    @property
    def would_show_a_fault(self) -> bool:
        return self.outputs_vary or self.intermediates > 0

    @property
    def words(self) -> str:
        """What a report says of the outputs."""
        inputs = counted(self.runs, "seeded input")
        inner = counted(self.intermediates, "intermediate tensor")
        identical = f"identical on this host's reference kernels for {inputs}"
        if self.runs < RUNS:
            return f"outputs and {inner} are {identical}"
        if self.outputs_vary:
            return f"outputs are {identical}"
        if self.intermediates:
            return (
                f"an output is constant or NaN, so {inner} were compared too: all are {identical}"
            )
        return f"the check was blind to faults, as every tensor is constant or NaN for {inputs}"


def compare_outputs(original: bytes, written: bytes, spec: Spec, unstripped: Model) -> OutputCheck:
    """`spec` is that of the original. `unstripped` has the names that `written` may lack."""
    unmeasured = "outputs were not compared, and the plan is unmeasured"
    if not interpreter.is_installed():
        return OutputCheck(f"{unmeasured}: the interpreter (the extra 'tflm') is not installed")
    try:
        reference = Reference(original, spec)
    except InterpreterError as error:
        return OutputCheck(f"{unmeasured}: {error.faults[0].cause}")
    trial = reference.attempt(written)
    if trial is None:
        return OutputCheck("gave a file that the interpreter does not load", differs=True)
    if not reference.agrees(written, trial, unstripped):
        return OutputCheck("changed the model's outputs on this host", differs=True)
    if not reference.evidence.outputs:
        return OutputCheck("outputs were not compared: the model does not run on this host")
    return OutputCheck(reference.evidence.words, reference.evidence.would_show_a_fault)


class Reference:
    """The original model, to compare versions with that are planned, reordered or rewritten.

    A fault has to pass through every later layer to show in the outputs, and often does not. So a
    model that is slow to run gets fewer runs, in which every operator's result is compared.
    """

    def __init__(self, data: bytes, spec: Spec) -> None:
        """Raises `InterpreterError` if the interpreter does not load it."""
        self._data, self._spec = data, spec
        self._model = Model(Source(spec.name, data))
        self._runs = _affordable_runs(self._model)
        self.trial = self._try(data)
        if self._runs < RUNS and 2 * _count_varying(self.trial) <= len(self.trial.intermediates):
            self._runs = RUNS  # most of it is constant or NaN for these few inputs
            self.trial = self._try(data)

    @property
    def evidence(self) -> Evidence:
        """What `agrees` compares."""
        if (outputs := self.trial.outputs) is None:
            return Evidence()
        return Evidence(
            True, outputs.varies, _count_varying(self._probed or self.trial), self._runs
        )

    def attempt(self, data: bytes) -> Run | None:
        """None if the interpreter does not load it."""
        try:
            return self._try(data) if self.trial.outputs else try_model(data, self._spec)
        except InterpreterError:
            return None

    def agrees(self, data: bytes, trial: Run, unstripped: Model) -> bool:
        """Tiling removes tensors. Those that it keeps have their numbers and names."""
        pairs = enumerate(zip(self._model.tensors, unstripped.tensors, strict=False))
        kept = {number for number, (old, new) in pairs if old.name == new.name}
        if not _are_alike(self.trial, trial, kept):
            return False
        return not self._probed or _are_alike(self._probed, self._with_probes(data), kept)

    def _try(self, data: bytes) -> Run:
        return try_model(data, self._spec, self._runs, probes=self._runs < RUNS)

    def _with_probes(self, data: bytes) -> Run:
        return try_model(data, self._spec, RUNS, probes=True)

    @cached_property
    def _probed(self) -> Run | None:
        """A second trial, if the first shows only outputs, and they would hide a fault."""
        if self._runs < RUNS or self.trial.outputs is None or self.trial.outputs.varies:
            return None
        return self._with_probes(self._data)


def _affordable_runs(model: Model) -> int:
    """State takes several runs to show, and what other subgraphs or custom kernels do is unseen."""
    nodes = model.graphs[0].nodes
    has_state = model.variables or model.resources.variables
    if has_state or model.graphs[1:] or any(node.is_custom for node in nodes):
        return RUNS
    elements = sum(model.tensors[number].elements for node in nodes for number in node.outputs)
    work = sum(multiply_accumulates(model, node) for node in nodes) + _WORK_OF_AN_ELEMENT * elements
    return min(max(_MOST_WORK // max(work, 1), 1), RUNS)


def _count_varying(trial: Run) -> int:
    return sum(seen.varies for seen in trial.intermediates.values())


def _are_alike(expected: Run, found: Run, kept: set[int]) -> bool:
    return expected.outputs == found.outputs and all(
        found.intermediates.get(number, seen) == seen
        for number, seen in expected.intermediates.items()
        if number in kept
    )
