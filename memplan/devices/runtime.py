"""The interface to a runtime, whose arena holds more than the tensors that are planned."""

from abc import ABC, abstractmethod
from functools import cached_property
from pkgutil import resolve_name
from typing import NamedTuple, cast

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec


class ArenaOptions(NamedTuple):
    """How to learn the part of the arena that a model file does not tell."""

    measure: bool = False
    reserve: int | None = None
    """Bytes added to the tensors' peak; or, with `measure`, to the measured arena."""

    @property
    def given(self) -> bool:
        return self.measure or self.reserve is not None


class Measurement(NamedTuple):
    """The real interpreter's arena on this host."""

    head_bytes: int
    """The planned tensors and the kernels' scratch buffers."""
    tail_bytes: int
    """What persists: variables, kernel state and the interpreter's own structures."""
    total_bytes: int
    needed_bytes: int
    """The smallest arena that works. It is above the total if loading takes more than running."""


class ArenaSize(NamedTuple):
    """The arena under one plan."""

    peak_bytes: int
    """The tensors alone."""
    measured: Measurement | None = None
    needed_bytes: int | None = None
    """The whole arena, with the reserve; None if it is neither measured nor given a reserve."""

    @property
    def cost(self) -> int:
        """As much of the arena as is known."""
        return self.peak_bytes if self.needed_bytes is None else self.needed_bytes


class Arena(NamedTuple):
    """A runtime's whole arena, which is the spec's first pool and what the runtime adds to it."""

    runtime: "Runtime"
    planned: ArenaSize
    """With the analysis's layout."""
    as_is: ArenaSize
    """With the layout that the runtime gives the file as it stands."""
    is_as_is: bool
    """Whether those two layouts are one."""
    as_is_valid: bool
    """False if the file holds an offline plan that is unsafe or damaged."""
    has_stored_plan: bool
    best_peak_bytes: int | None
    """The `best` planner's peak, if the analysis is by the runtime's planner."""
    budget_bytes: int | None
    """None too if the budget is held against the tensors alone."""

    @property
    def reserve_bytes(self) -> int | None:
        return self.runtime.options.reserve

    @property
    def fixed_bytes(self) -> int:
        """The part that no plan changes: the reserve and the measured tail."""
        measured = self.planned.measured
        return (self.reserve_bytes or 0) + (measured.tail_bytes if measured else 0)

    @property
    def fits_as_is(self) -> bool:
        """Whether the file as it stands is safe, and within the budget."""
        return self.as_is_valid and (self.as_is.needed_bytes or 0) <= (self.budget_bytes or 0)


class Runtime(ABC):
    """One input as a runtime would load it. A new runtime is a subclass, listed in `_RUNTIMES`."""

    title: str
    """Its name in reports."""
    planner: str
    """The planner that follows its own rules."""

    def __init__(self, spec: Spec, options: ArenaOptions) -> None:
        self.spec, self.options = spec, options
        self.name = spec.runtime
        self.constant_bytes = spec.residents.constant_bytes if spec.residents else None
        self.state_bytes = spec.residents.state_bytes if spec.residents else None

    @abstractmethod
    def measure(self, layout: TensorLayout | None) -> Measurement:
        """The arena with this layout written into the file, or with the file as it is."""

    @cached_property
    def measured_as_is(self) -> Measurement | None:
        return self.measure(None) if self.options.measure else None

    @property
    def fixed_bytes(self) -> int:
        """What the arena takes besides the tensors, at the least: the reserve and the tail."""
        measured = self.measured_as_is
        return (self.options.reserve or 0) + (measured.tail_bytes if measured else 0)

    def arena_size(self, peak: int, measured: Measurement | None) -> ArenaSize:
        """Without `options.measure`, the reserve stands for all that a measurement would add."""
        options = self.options
        known = max(measured.needed_bytes, peak) if measured and options.measure else peak
        return ArenaSize(peak, measured, known + (options.reserve or 0) if options.given else None)

    def check(self, has_budget: bool) -> None:
        """Refuse what could give a figure that is too small."""
        options, state = self.options, self.state_bytes or 0
        if not options.given:
            if not has_budget:
                return
            cause = "a budget must hold the whole arena, and the file tells only its tensors' part"
            remedy = "Add --measure, or --reserve SIZE for kernel scratch and the persistent tail."
        elif self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            remedy = "Drop --window, or --measure and --reserve."
        elif not options.measure and (options.reserve or 0) < state:
            cause = (
                f"the reserve is less than the {format_exact(state)} that the model's state takes"
            )
            remedy = (
                "Reserve room for state, kernel scratch and the runtime's structures, or --measure."
            )
        else:
            return
        raise InputError(cause, remedy, self.spec.place)


_RUNTIMES = {"tflm": "memplan.devices.tflm.runtime:TfliteMicro"}


def runtime_of(spec: Spec, options: ArenaOptions) -> Runtime | None:
    """None for an input whose tensors are all that it needs memory for."""
    if spec.runtime:
        return cast(Runtime, resolve_name(_RUNTIMES[spec.runtime])(spec, options))
    if options.given:
        flag = "--measure" if options.measure else "--reserve"
        cause = f"{flag} is for TFLite models, and {quoted(spec.name)} is not one"
        raise InputError(cause, "Drop it.", spec.place)
    return None


def default_planner(runtime: Runtime | None) -> str:
    """The planner for a figure of the input as it is: a runtime will use its own."""
    return runtime.planner if runtime else "best"
