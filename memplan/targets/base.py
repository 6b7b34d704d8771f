"""A `Target`: what an input is planned for. This class is the plain one, for tensors alone.

A runtime is a subclass of `targets.model.ModelTarget`, and is listed in `targets.registry`.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.registry import FORMATS
from memplan.passes.base import MILDEST_FIRST, PASSES, get_passes
from memplan.passes.interface import Interface
from memplan.passes.step import PLAN, Step, step_for_pass
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import Schedule
from memplan.spec.model import Note, Spec
from memplan.spec.tensors import PoolSpec, sizes_of
from memplan.targets.usage import Budget, Limits, Usage, part_holding, pool_part

if TYPE_CHECKING:
    from memplan.targets.chips import Device


class TargetOptions(NamedTuple):
    """What the user says of the runtime, so that the rest of its arena can be counted."""

    measure: bool = False
    reserve: int | None = None
    """Bytes added to the tensors' peak; or to the arena, if that is measured or a device's."""
    device: str | None = None
    kernels: str | None = None
    sdk: str | None = None
    flash: int | None = None
    """A budget for the files."""
    others: tuple[str, ...] = ()
    """The files of `--with`: models that load after the input, into the same arena."""


class Firmware(NamedTuple):
    """The device that figures are for, and what its firmware needs besides the arena."""

    chip: "Device"
    kernels: str
    sdk: str
    """As it was named, or `any`."""
    sdks: Sequence[str]
    """The names of the SDKs that the figures cover."""
    unknown_operators: Sequence[str]
    operators: Sequence[str]
    """The resolver's methods, such as `AddConv2D`, for the operators to be registered."""
    files: Sequence[tuple[str, int]]
    """The name and the size of each model."""

    @property
    def flash_bytes(self) -> int:
        return sum(size for _, size in self.files)


def host_scope(is_measured: bool) -> str:
    return "on this host" if is_measured else "if the reserve is enough"


class Stored(NamedTuple):
    """A model file as it is: where its runtime puts the tensors, whatever the user's options."""

    layout: TensorLayout
    usage: Usage
    has_plan: bool
    """Whether the file gives offsets. Otherwise the runtime chooses them."""
    is_sound: bool
    """False if those offsets are unsafe, or could not be read."""


class Header(NamedTuple):
    """A file that is written beside a model, for its firmware."""

    name: str
    text: str
    may_replace: Callable[[bytes], bool]
    """Whether a file of that name with this content is one that memplan wrote."""


class OutputCheck(NamedTuple):
    """What is known of a written file's outputs."""

    words: str
    is_verified: bool = False
    """Whether it was run, and gave the original's outputs in a way that would show a fault."""
    differs: bool = False


class Target:
    title = ""
    """The runtime's name in reports."""
    planner = "best"
    """The planner that gives the input's figure as it is: a runtime uses its own."""
    scope = ""
    """Words that follow a figure for the whole arena, such as "on this host"."""
    export_command = "memplan export"
    not_in_peak: Sequence[str] = ()
    """In words, the memory that the runtime needs besides what is planned."""
    in_peak = "tensors"
    """In words, what the peak consists of."""
    planner_scope = "when no kernel asks for scratch memory"
    """Words for when the offsets that `planner` gives are the ones that the runtime chooses."""
    firmware: Firmware | None = None
    must_run = False
    """Whether it is an error if the runtime cannot run the input, even with no budget."""
    states_arena = False
    """Whether the file states the arena's size, so that a budget needs no other option."""
    planning_effort = 1.0
    """The share of the requested search effort that one plan gets."""
    shrinking_effort = 1.0
    """The share of the usual effort that each of the many plans of `shrink` gets."""

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        self.spec, self.options = spec, options

    @property
    def full_scope(self) -> str:
        """`scope` in full, for a file that is read without the report."""
        return self.scope

    def for_spec(self, spec: Spec) -> "Target":
        """The same target for another version of the input."""
        return type(self)(spec, self.options)

    def for_estimates(self) -> "Target":
        """A quicker target, for comparing many rewrites. Its figures may be a little low."""
        return self

    # What is planned

    def prepare(self, schedule: Schedule, is_stored_plan: bool) -> Schedule:
        """The input with what the runtime adds: its kernels' scratch, and the overlaps allowed.

        A plan that exists already may use more overlaps than a new one is given.
        """
        return schedule

    def require(self, passes: Container[str]) -> None:
        """Refuses the passes that make no sense here."""

    def stored(self, passes: Container[str] = ()) -> Stored | None:
        """None if no runtime gives the input a layout. `passes` are those that the user names."""
        return None

    def interface(self, passes: Container[str] = ()) -> Interface[str]:
        """What applications may count on in the stored layout."""
        return Interface()

    def as_loaded(self, layout: TensorLayout) -> TensorLayout:
        """The layout that results when the runtime loads this plan, if that is larger."""
        return layout

    def placed_by_runtime(self, schedule: Schedule, offsets: Mapping[str, int]) -> dict[str, int]:
        """Where the runtime puts the tensors that `prepare` adds, given the others' offsets."""
        return {}

    @property
    def findings(self) -> Sequence[Note]:
        """What the runtime would refuse, misread or halt on, whatever the plan."""
        return ()

    def stored_plan_notes(self, passes: Container[str], is_shown: bool) -> Iterable[Note]:
        """Notes on the plan in the file. `is_shown` says whether the report shows that plan."""
        return ()

    def advice_on(self, layout: TensorLayout) -> Iterable[Note]:
        """Savings that only the model's author can make."""
        return ()

    def objection_to_order(self, layout: TensorLayout, original: "Target") -> str:
        """Why the runtime would fail on the operators in this order, and not on the original."""
        return ""

    # What it needs, and what it may take

    @property
    def parts(self) -> Sequence[str]:
        """The names of the parts that every `Usage` of this target has, besides `UNMANAGED`."""
        return [pool_part(pool.name) for pool in self.spec.pools]

    @cached_property
    def unmanaged_bytes(self) -> int:
        """What the unmanaged tensors take. One that lies in another tensor adds nothing."""
        tensors = self.spec.tensor_columns
        is_counted = tensors.numbers("lifespan") == 0
        is_counted[[*tensors.where("view_of"), *tensors.where("in_place")]] = False
        return sum(sizes_of(tensors)[is_counted].tolist()) if is_counted.any() else 0

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        """The memory needed once this layout is written. With `strip`, the file has no names."""
        peaks = {pool.name: pool.peak_bytes for pool in layout.pools}
        return Usage.of_pools(peaks, self.unmanaged_bytes)

    def least_usage(self, layout: TensorLayout) -> Usage:
        """A lower bound on each part, for any plan of these tensors in this order."""
        bounds = {pool.name: pool.lower_bound_bytes for pool in layout.pools}
        return Usage.of_pools(bounds, self.unmanaged_bytes)

    def limits(self, budget: Budget | None) -> Limits:
        pools, parts = self.spec.pools, self.parts
        declared = {
            part_holding(p.name, parts): p.capacity for p in pools if p.capacity is not None
        }
        names = [pool.name for pool in pools]
        return Limits(declared).with_budget(budget, self.spec.name, names, parts)

    @property
    def release(self) -> str:
        """On a device, the release of the runtime and the kernels that needs the largest arena."""
        return ""

    @property
    def instructions(self) -> int | None:
        """The estimate for one inference; None if the kernels' loops are not modelled."""
        return None

    @property
    def ranking_instructions(self) -> int:
        """A count for comparing rewrites, even where `instructions` is None. It is never shown."""
        return 0

    def arenas_by_sdk(self) -> Mapping[str, int | None]:
        """On a device, the smallest arena for the file as it is on each SDK, if that is known."""
        return {}

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        """Each part that holds this pool, with the least that it takes besides the pool."""
        return {pool_part(pool.name): 0}

    def check(self, needs_whole_arena: bool) -> None:
        """Refuses what could give a figure that is too small."""

    # Making it smaller

    @property
    def steps(self) -> list[Step]:
        """Every step that could lower the figures, the mildest first."""
        passes = {each.name: each for each in get_passes(PASSES)}
        return [PLAN, *(step_for_pass(passes[name]) for name in MILDEST_FIRST)]

    def can_record(self, step: Step) -> bool:
        """Whether a file of the input's format can hold what the step changes."""
        recorded = FORMATS[self.spec.format].passes if self.spec.format else None
        return recorded is None or step.name in recorded or step.name not in PASSES

    @property
    def more_steps_with(self) -> Sequence[str]:
        """Options for the target that would give it more steps."""
        return ()

    def why_fixed(self) -> str:
        """Why no other plan can be written into this input; empty if one can."""
        return ""

    def require_writable(self) -> None:
        """Refuses options under which a plan would not hold in the runtime."""

    def unplanned(self) -> Spec:
        """The input as a new plan starts from it."""
        return self.spec

    def without_plan(self) -> bytes | None:
        """The file with its unsound plan dropped; None if it cannot do without one."""
        return None

    def objection_to_strip(self) -> str:
        """Why the names cannot be dropped from this file; empty if they can."""
        cause = f"--strip is for TFLite models, and {quoted(self.spec.name)} is not one"
        raise InputError(cause, "Drop it.", self.spec.place)

    def stripped(self) -> bytes:
        """The file without what a device never reads. Ask `objection_to_strip` first."""
        raise NotImplementedError

    def header(self) -> Header | None:
        """A header that the firmware must include to run this file in the reported arena."""
        return None

    def objection(
        self, layout: TensorLayout, original: "Target", keeps_interface: bool, may_lose: bool
    ) -> str:
        """Why this layout must not be written in place of the original's; empty if it may be.

        With `may_lose`, the user wants a plan even if it enlarges the arena on some builds. A
        target with a device objects to that all the same.
        """
        return ""

    def cautions(self, passes: Container[str]) -> Iterable[tuple[str, str]]:
        """What a user should know of the plan that the file holds, by subject."""
        return ()

    def compare_outputs(
        self, written: Source, passes: Container[str], reuse_io: bool, rewritten: Spec
    ) -> OutputCheck:
        """Runs the input and a file that was written from it with these passes.

        `rewritten` is what the file was written from: the input, or a rewrite of its graph.
        """
        if FORMATS[self.spec.format].is_model:
            return OutputCheck("the layout is verified; outputs were not compared")
        return OutputCheck("the layout is verified", is_verified=True)

    def self_test(self, prefix: str | None) -> Callable[[Source], str]:
        """Returns a function that gives the C source of an on-board test for a written file."""
        cause = f"--self-test needs a TFLite model, and {quoted(self.spec.name)} is not one"
        raise InputError(cause, "Give the .tflite file.", self.spec.place)
