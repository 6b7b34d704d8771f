"""Whether a model still computes what it did, judged by the real interpreter."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from memplan.core.text import counted
from memplan.devices.tflm.interpreter import (
    InterpreterError,
    Observation,
    Trial,
    intermediates,
    try_model,
)
from memplan.spec.model import Spec

RUNS = 4
"""How many seeded inputs the outputs are compared on."""

_LAST_OPERATORS = 3
_SPREAD_OPERATORS = 5


class Evidence(NamedTuple):
    """What was compared, and was identical."""

    outputs: bool = False
    outputs_vary: bool = False
    intermediates: int = 0
    """Tensors that vary with the inputs, compared because some output does not."""

    @property
    def would_show_a_fault(self) -> bool:
        return self.outputs_vary or self.intermediates > 0

    @property
    def words(self) -> str:
        """What a report says of the outputs."""
        if not self.outputs:
            return "not compared: the model does not run on this host"
        if self.outputs_vary:
            return f"identical for {RUNS} seeded inputs"
        unvarying = f"an output is constant or NaN for {RUNS} seeded inputs"
        if self.intermediates:
            inner = counted(self.intermediates, "intermediate tensor")
            return f"{unvarying}, so the check took in {inner} too: all identical"
        return f"the check was blind: {unvarying}, and so is every other tensor tried"


class Reference:
    """The original model, to compare planned versions with. All have the order of `spec`."""

    def __init__(self, trial: Trial, spec: Spec, unplanned: Callable[[], bytes]) -> None:
        """`unplanned` gives the model in that order, with every tensor left to the runtime."""
        self.trial, self._spec, self._unplanned = trial, spec, unplanned

    @property
    def evidence(self) -> Evidence:
        """What `agrees` compares."""
        if (outputs := self.trial.outputs) is None:
            return Evidence()
        return Evidence(True, outputs.is_telling, len(self._intermediates))

    def attempt(self, data: bytes) -> Trial | None:
        """None if the interpreter does not load it."""
        try:
            return try_model(data, self._spec, RUNS if self.trial.outputs else 0)
        except InterpreterError:
            return None

    def agrees(self, data: bytes, trial: Trial) -> bool:
        if trial.outputs != self.trial.outputs:
            return False
        expected = self._intermediates
        return not expected or intermediates(data, self._spec, RUNS, expected) == expected

    @cached_property
    def _intermediates(self) -> dict[int, Observation]:
        """Late results depend on the most tensors. The others cover branches and saturation."""
        if self.trial.outputs is None or self.trial.outputs.is_telling:
            return {}
        positions = range(sum(op.origin >= 0 for op in self._spec.ops))[::-1]
        last, earlier = positions[:_LAST_OPERATORS], positions[_LAST_OPERATORS:]
        spread = earlier[:: -(-len(earlier) // _SPREAD_OPERATORS) or 1]
        found = intermediates(self._unplanned(), self._spec, RUNS, [*last, *spread])
        return {position: seen for position, seen in found.items() if seen.is_telling}
