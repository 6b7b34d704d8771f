"""The interface to a runtime, whose arena holds more than the tensors that are planned."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, cast

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec

if TYPE_CHECKING:
    from memplan.devices.chips import Device


class ArenaOptions(NamedTuple):
    """How to learn the part of the arena that a model file does not tell."""

    measure: bool = False
    reserve: int | None = None
    """Bytes added to the tensors' peak; or to the arena, if that is measured or a device's."""
    device: str | None = None
    kernels: str | None = None
    flash: int | None = None
    """A budget for the files."""
    others: tuple[str, ...] = ()
    """The files of `--with`: models that load after the input, into the same arena."""

    @property
    def is_exact(self) -> bool:
        """Whether the whole arena is found out, and not allowed for by a reserve."""
        return self.measure or self.device is not None

    @property
    def given(self) -> bool:
        return self.is_exact or self.reserve is not None


WHOLE, HEAD, TAIL, FLASH = "arena", "head", "tail", "flash"
"""What a limit can be for: a runtime's one arena, either of its two, or the files."""


def pool_part(pool: str) -> str:
    """A pool's key in `ArenaSize.parts`, for an arena that is made of several pools."""
    return f"pool {quoted(pool)}"


class OnDevice(NamedTuple):
    """The device that figures are for, and what its firmware needs besides the arena."""

    chip: "Device"
    kernels: str
    release: str
    """Of the runtime and the kernels that are modelled."""
    unknown_operators: Sequence[str]
    operators: Sequence[str]
    """The resolver's methods for those that must be registered."""
    files: Sequence[tuple[str, int]]
    """The name and the size of each model."""

    @property
    def flash_bytes(self) -> int:
        return sum(size for _, size in self.files)


def device_scope(name: str, kernels: str) -> str:
    return f"on {name} with {kernels} kernels"


def host_scope(is_measured: bool) -> str:
    return "on this host" if is_measured else "if the reserve is enough"


class Measurement(NamedTuple):
    """The interpreter's arena: the real one's on this host, or as computed for a device."""

    head_bytes: int
    """The planned tensors and the kernels' scratch buffers."""
    tail_bytes: int
    """What persists: variables, kernel state and the interpreter's own structures."""
    total_bytes: int
    needed_bytes: int
    """The smallest arena that works. It is above the total if loading takes more than running."""
    uses: Mapping[str, int] = MappingProxyType({})
    """On a device, what the bytes of `needed_bytes` are for."""
    two_arenas: Mapping[str, int] = MappingProxyType({})
    """On a device, the smallest `HEAD` and `TAIL` for a runtime that is given them apart."""


class ArenaSize(NamedTuple):
    """The arena under one plan."""

    peak_bytes: int
    """The tensors alone."""
    measured: Measurement | None = None
    needed_bytes: int | None = None
    """The whole arena, with the reserve; None if some of it is neither known nor allowed for."""
    parts: Mapping[str, int] = MappingProxyType({})
    """The bytes needed of `HEAD`, `TAIL`, `FLASH` or each `pool_part`, as far as they are known."""

    def need(self, part: str) -> int | None:
        return self.needed_bytes if part == WHOLE else self.parts.get(part)

    def rooms(self, limits: Mapping[str, int]) -> dict[str, int]:
        """What is left of each limit whose need is known; negative where it is exceeded."""
        needs = ((part, self.need(part)) for part in limits)
        return {part: limits[part] - need for part, need in needs if need is not None}

    def exceeded(self, limits: Mapping[str, int]) -> list[str]:
        return [part for part, room in self.rooms(limits).items() if room < 0]

    def excess_bytes(self, limits: Mapping[str, int]) -> int:
        """The most by which a limit is exceeded."""
        return -min((0, *self.rooms(limits).values()))

    @property
    def cost(self) -> int:
        """As much of the arena as is known."""
        known = self.measured.needed_bytes if self.measured else self.peak_bytes
        return known if self.needed_bytes is None else self.needed_bytes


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
    limits: Mapping[str, int]
    """By part. A budget that is held against the tensors alone is not among them."""
    least: ArenaSize
    """No plan of these tensors, in this order, needs less."""

    @property
    def budget_bytes(self) -> int | None:
        return self.limits.get(WHOLE)

    @property
    def limits_tensors(self) -> bool:
        """Whether one of `limits` stands in for the capacity of the first pool."""
        return WHOLE in self.limits or HEAD in self.limits

    @property
    def reserve_bytes(self) -> int | None:
        return self.runtime.options.reserve

    @property
    def fits_as_is(self) -> bool:
        """Whether the file as it stands is safe, and within the budget."""
        return self.as_is_valid and not self.as_is.exceeded(self.limits)


class Runtime(ABC):
    """One input as a runtime would load it. A new runtime is a subclass, listed in `_RUNTIMES`."""

    title: str
    """Its name in reports."""
    planner: str
    """The planner that follows its own rules."""
    device: OnDevice | None = None
    others: Sequence[Spec] = ()
    """The models that share the arena."""
    export_command = "memplan export --to tflite"
    is_told = False
    """Whether the file states the arena's size. The arena is then all pools, one part for each."""
    not_in_arena: Sequence[str] = ()
    """With `is_told`, the memory that the runtime needs besides the arena, in words."""

    def __init__(self, spec: Spec, options: ArenaOptions) -> None:
        self.spec, self.options = spec, options
        self.name = spec.runtime
        self.constant_bytes = spec.residents.constant_bytes if spec.residents else None
        self.state_bytes = spec.residents.state_bytes if spec.residents else None

    @abstractmethod
    def measure(self, layout: TensorLayout | None) -> Measurement:
        """The arena with this layout written into the file, or with the file as it is."""

    def prepared(self, schedule: Schedule) -> Schedule:
        """The input with what the runtime adds to a plan, such as its kernels' scratch."""
        return schedule

    @property
    def plan_bytes(self) -> int:
        """The most that a plan adds to the file."""
        return 0

    def unplanned(self) -> Spec:
        """The input without the plan that is stored in it."""
        return replace(self.spec, tensors=self.spec.tensor_columns.without("stored_offset"))

    def placed_by_runtime(self, schedule: Schedule, offsets: Mapping[str, int]) -> dict[str, int]:
        """Where it puts the tensors that `prepared` adds, if the others are at these offsets."""
        return {}

    def limits(self, asked: Mapping[str, int]) -> dict[str, int]:
        """The limits that hold, given those that the user asked for."""
        if HEAD in asked or TAIL in asked:
            cause = "a budget for the head or the tail is for a model's two arenas on a device"
            raise InputError(cause, "Add --device NAME, or give one budget.", self.spec.place)
        return dict(asked)

    def tensor_bytes(self, layout: TensorLayout) -> int:
        """What the tensors take of the arena."""
        return layout.pools[0].peak_bytes

    def size_of(self, layout: TensorLayout, measured: Measurement | None) -> ArenaSize:
        return self.arena_size(self.tensor_bytes(layout), measured)

    def size_as_is(self, layout: TensorLayout) -> ArenaSize:
        """Given the layout that the file gets as it stands."""
        return self.size_of(layout, self.measured_as_is)

    def least(self, layout: TensorLayout, planned: ArenaSize) -> ArenaSize:
        """The least arena for any plan of this layout's tensors."""
        bound = layout.pools[0].lower_bound_bytes
        tail = planned.measured.tail_bytes if planned.measured else 0
        return ArenaSize(bound, None, bound + tail + (self.options.reserve or 0))

    @cached_property
    def measured_as_is(self) -> Measurement | None:
        return self.measure(None) if self.options.is_exact else None

    @property
    def scope(self) -> str:
        """What a figure for the whole arena holds for, in words that can follow it."""
        if self.device:
            return device_scope(self.device.chip.name, self.device.kernels)
        return host_scope(self.options.measure)

    @property
    def fixed_bytes(self) -> int:
        """What the arena takes besides the tensors, at the least: the reserve and the tail."""
        return (self.options.reserve or 0) + self.tail_bytes

    @property
    def tail_bytes(self) -> int:
        return self.measured_as_is.tail_bytes if self.measured_as_is else 0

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
            remedy = (
                "Add --device NAME or --measure, or --reserve SIZE for kernel scratch and the "
                "persistent tail."
            )
        elif self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            remedy = "Drop --window, or --device, --measure and --reserve."
        elif not options.is_exact and (options.reserve or 0) < state:
            cause = (
                f"the reserve is less than the {format_exact(state)} that the model's state takes"
            )
            remedy = (
                "Reserve room for state, kernel scratch and the runtime's structures, or --measure."
            )
        else:
            return
        raise InputError(cause, remedy, self.spec.place)


_RUNTIMES = {
    "tflm": "memplan.devices.tflm.runtime:TfliteMicro",
    "executorch": "memplan.devices.executorch.runtime:ExecuTorch",
}
_ON_DEVICE = "memplan.devices.tflm.on_device:TfliteMicroOnDevice"


def runtime_of(spec: Spec, options: ArenaOptions, earlier: Runtime | None = None) -> Runtime | None:
    """None for an input whose tensors are all that it needs memory for.

    What an `earlier` runtime has read and worked out is used again, as far as it still holds.
    """
    if earlier and earlier.spec is spec and earlier.options == options:
        return earlier
    _check_device_options(options)
    if options.device is not None:
        return cast(Runtime, resolve_name(_ON_DEVICE)(spec, options, earlier))
    if spec.runtime:
        return cast(Runtime, resolve_name(_RUNTIMES[spec.runtime])(spec, options))
    if options.given:
        flag = "--measure" if options.measure else "--reserve"
        cause = f"{flag} is for TFLite models, and {quoted(spec.name)} is not one"
        raise InputError(cause, "Drop it.", spec.place)
    return None


def _check_device_options(options: ArenaOptions) -> None:
    if options.device is not None and options.measure:
        raise InputError("--measure is for this host, and --device for another", "Keep one.")
    given = {
        "--kernels": options.kernels is not None,
        "--flash": options.flash is not None,
        "--with": options.others,
    }
    if options.device is None and (flag := next(filter(given.get, given), None)):
        raise InputError(
            f"{flag} needs a device", "Add --device NAME; 'memplan devices' lists them."
        )


def default_planner(runtime: Runtime | None) -> str:
    """The planner for a figure of the input as it is: a runtime will use its own."""
    return runtime.planner if runtime else "best"
