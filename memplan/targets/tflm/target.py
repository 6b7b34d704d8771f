"""TFLite Micro as a target, on no device in particular. `on_device` has the rest.

The file states only the tensors' part of the arena. The remainder is measured on this host, or
allowed for by a reserve, or unknown. A file that is written must suit every core that is known.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.text import listed, quoted
from memplan.core.units import format_exact
from memplan.formats.tflite.reader import accelerator_of
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import embed, model_source, offsets_of, reordered, stripped
from memplan.passes.interface import Interface, interface_of
from memplan.passes.step import Step
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import DAMAGED_PLAN, UNSUPPORTED, Kernels, KernelTrails, Note, Spec
from memplan.spec.tensors import PoolSpec, Trail
from memplan.targets.base import Header, OutputCheck, Target, TargetOptions, host_scope
from memplan.targets.model import OVERWRITES_INTERFACE, ModelTarget
from memplan.targets.tflm import tables
from memplan.targets.tflm.arena import arena_of
from memplan.targets.tflm.build import Build, known_builds, portable_builds, possible_builds
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.float_inputs import float_input_notes
from memplan.targets.tflm.loading import PLANNER, Loader
from memplan.targets.tflm.needs import misreads_plan
from memplan.targets.tflm.overlaps import trails_of
from memplan.targets.tflm.support import support_notes
from memplan.targets.usage import ARENA, UNMANAGED, Breakdown, Usage, pool_part

_IN_PLACE = (
    "tensors overlap on purpose, so the device's kernels must work in place too. Give 'verify' and "
    "'check' --alias as well, or they may call this plan unsafe"
)
_OVERLAPS = (
    "outputs lie over inputs, so the file is known to be safe only {scope}. Another release of the "
    "runtime may loop in another order: check it on the board with --self-test"
)


class TfliteMicro(ModelTarget):
    title = "TFLite Micro"
    planner = PLANNER
    export_command = "memplan export --to tflite"
    not_in_peak: Sequence[str] = ("kernel scratch", "the persistent tail")
    shrinking_effort = 0.2  # a model's few buffers seldom need more

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        self.scope = host_scope(options.measure)
        self._has_model = spec.format == "tflite"
        """False for a YAML spec that was exported from a model."""

    @cached_property
    def model(self) -> Model:
        return Model.of(model_source(self.spec, "--device" if self.options.device else "--measure"))

    @cached_property
    def builds(self) -> Mapping[Build, str]:
        """The builds that the firmware may be, each with the name of a core that has it."""
        return known_builds() if self._has_model else {}

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.spec, self.model)

    @cached_property
    def _interfaces(self) -> dict[Build, Interface[str]]:
        """Whether an input survives depends on where the build puts its scratch."""
        distinct = self.loader.distinct_builds(self.builds) if self.builds else []
        return {build: interface_of(self.loader.layout(build)) for build in distinct}

    # What is planned

    @property
    def kernels(self) -> Kernels | None:
        """The kernels that decide which overlaps are safe. Without a device, the file may say."""
        return self.spec.made_for

    def prepare(self, schedule: Schedule, is_stored_plan: bool) -> Schedule:
        if self.kernels:
            with suppress(InputError):  # a later release may record a device that is unknown here
                builds = (possible_builds if is_stored_plan else portable_builds)(*self.kernels)
                notes = [note for note in schedule.spec.notes if note.code != "aliased-plan"]
                trails = KernelTrails(self.kernels, self._trails_on(builds))
                return schedule.changed(kernel_trails=trails, notes=notes)
        return schedule

    def _trails_on(self, builds: Sequence[Build]) -> dict[str, tuple[Trail, ...]]:
        names = self.spec.tensor_columns.column("name")
        return {
            names[self.model.graphs[index].nodes[position].outputs[0]]: tuple(
                Trail(names[safe.tensor], safe.least, safe.most, safe.multiple)
                for safe in distances
            )
            for (index, position), distances in trails_of(self.model, builds).items()
        }

    def require(self, passes: Container[str]) -> None:
        if "trail" in passes and self._has_model and not self.kernels:
            raise InputError(
                "--trail needs a device, since the safe distances depend on its kernels",
                "Add --device NAME; 'memplan devices' lists them.",
                self.spec.place,
            )

    def interface(self, passes: Container[str] = ()) -> Interface[str]:
        return reduce(or_, self._interfaces.values(), Interface())

    def as_loaded(self, layout: TensorLayout) -> TensorLayout:
        spec = layout.spec
        if not spec.left_to_runtime:
            return layout
        tensors = [
            request._replace(stored_offset=None if row.name in spec.left_to_runtime else row.offset)
            for request, row in zip(spec.tensors, layout.tensors, strict=True)
        ]
        loaded = plan_layout(lower(replace(spec, tensors=tensors)), self.planner)
        if loaded.peak_bytes <= layout.peak_bytes:
            return layout
        return replace(loaded, planner=layout.planner, schedule=layout.schedule)

    @cached_property
    def findings(self) -> Sequence[Note]:
        return list(support_notes(self.model)) if self._has_model else []

    @property
    def _is_unsupported(self) -> bool:
        return any(note.code == UNSUPPORTED for note in (*self.spec.notes, *self.findings))

    def stored_plan_notes(self, passes: Container[str], is_shown: bool) -> Iterator[Note]:
        if not is_shown and not self.stored(passes).layout.valid:
            message = "The plan that the file holds is unsafe. 'memplan verify' says where."
            yield Note("unsafe-plan", "warning", message)

    def advice_on(self, layout: TensorLayout) -> Iterator[Note]:
        return float_input_notes(self.model, layout) if self._has_model else iter(())

    def _in_order(self, layout: TensorLayout) -> Model:
        order = [op.origin for op in layout.spec.ops if op.origin >= 0]
        if order == sorted(order):
            return self.model
        return Model(Source(self.spec.name, reordered(self.model, order)))

    def _faults_in(self, model: Model) -> set[tuple[str, str]]:
        """Each fault on any of the builds, by its code and the output of the operator."""
        notes = findings(model, list(self.builds))
        return {(note.code, output) for note in notes for output in note.tensors}

    def objection_to_order(self, layout: TensorLayout, original: Target) -> str:
        assert isinstance(original, TfliteMicro)
        is_changed = self._has_model and (model := self._in_order(layout)) is not original.model
        if is_changed and self._faults_in(model) - self._faults_in(original.model):
            return "would make a kernel halt or compute wrongly on some builds"
        return ""

    # What it needs

    @property
    def parts(self) -> Sequence[str]:
        """The arena holds the first pool."""
        return [ARENA, *super().parts[1:]]

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        if pool.name != self.spec.pools[0].name:
            return super().overheads(pool)
        tail = self._measured_as_is.tail_bytes if self._measured_as_is else 0
        return {ARENA: tail + (self.options.reserve or 0)}

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        if self._measured_as_is and layout.valid:
            model = embed(self.model, layout.spec, offsets_of(layout))
            return self._usage([pool.peak_bytes for pool in layout.pools], self._measure(model))
        return self.usage_as_is(layout)

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        return self._usage([pool.peak_bytes for pool in layout.pools], self._measured_as_is)

    def least_usage(self, layout: TensorLayout) -> Usage:
        bound, *others = (pool.lower_bound_bytes for pool in layout.pools)
        tail = self._measured_as_is.tail_bytes if self._measured_as_is else 0
        return self._usage([bound + tail, *others], None)

    def _usage(self, peaks: Sequence[int], breakdown: Breakdown | None) -> Usage:
        """Without a breakdown, the reserve stands for all that is not in the first pool."""
        reserve, pools = self.options.reserve, self.spec.pools
        arena = max(peaks[0], breakdown.needed_bytes if breakdown else 0) + (reserve or 0)
        parts = {
            pool_part(pool.name): peak for pool, peak in zip(pools[1:], peaks[1:], strict=True)
        }
        not_counted = () if breakdown else self.not_in_peak
        is_known = bool(breakdown) or reserve is not None
        total = arena + sum(peaks[1:])
        parts = {ARENA: arena, **parts, UNMANAGED: self.unmanaged_bytes}
        return Usage(parts, total, peaks[0], not_counted, is_known, reserve, breakdown)

    @cached_property
    def _measured_as_is(self) -> Breakdown | None:
        if not self.options.measure or self._is_unsupported:
            return None
        return self._measure(self.without_plan() if self.model.plan_fault else self.model.data)

    def _measure(self, model: bytes) -> Breakdown:
        from memplan.targets.tflm.host.interpreter import try_model

        return try_model(model, self.spec).measurement

    def check(self, needs_whole_arena: bool) -> None:
        options, residents = self.options, self.spec.residents
        is_exact, state = (
            options.measure or options.device,
            residents.state_bytes if residents else 0,
        )
        if not is_exact and options.reserve is None:
            if not needs_whole_arena or self._is_unsupported:
                return
            cause = "a budget must hold the whole arena, but the file gives only its tensors' sizes"
            remedy = (
                "Add --device NAME or --measure to count the rest, or --reserve SIZE to allow for "
                "kernel scratch and the persistent tail."
            )
        elif self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            remedy = "Drop --window, or else leave out --device, --measure and --reserve."
        elif not is_exact and (options.reserve or 0) < state:
            cause = (
                f"the reserve is less than the {format_exact(state)} that the model's state takes"
            )
            remedy = (
                "Reserve room for state, kernel scratch and the runtime's structures, or --measure."
            )
        else:
            return
        raise InputError(cause, remedy, self.spec.place)

    # Making it smaller

    @property
    def steps(self) -> list[Step]:
        """A file may name its kernels, but without a device their scratch is unknown."""
        return [step for step in super().steps if step.name != "trail" or self.firmware]

    @property
    def more_steps_with(self) -> Sequence[str]:
        return ["--device NAME"] if self._has_model and not self.why_fixed() else []

    def why_fixed(self) -> str:
        if accelerator := self._has_model and accelerator_of(self.model):
            return f"the model is compiled for {quoted(accelerator)}, and its offsets are built in"
        return ""

    def require_writable(self) -> None:
        if self._has_model and self.spec.window is not None:
            cause, remedy = "an offline plan must hold at every step", "Drop --window."
        elif self._has_model and self.spec.keep:
            cause = "TFLite Micro may put kernel scratch over a tensor that only --keep holds"
            remedy = "Drop --keep, and make the tensor an output of the model."
        else:
            return
        raise InputError(cause, remedy, self.spec.place)

    def unplanned(self) -> Spec:
        """Without a plan, every variable is in the tail."""
        if not self.spec.plan_damage and not self.spec.tensor_columns.has("stored_offset"):
            return self.spec
        tensors = [
            request._replace(
                stored_offset=None,
                lifespan=Lifespan.UNMANAGED if request.lifespan.is_long else request.lifespan,
            )
            for request in self.spec.tensors
        ]
        notes = [n for n in self.spec.notes if n.code not in (DAMAGED_PLAN, "planned-variable")]
        return replace(self.spec, tensors=tensors, notes=notes)

    def without_plan(self) -> bytes:
        return embed(self.model, self.spec, {})

    def stripped(self) -> bytes:
        return stripped(self.model)

    def objection_to_strip(self) -> str:
        if not self._has_model:
            return super().objection_to_strip()
        ends = {number for graph in self.model.graphs for number in graph.inputs + graph.outputs}
        has_names = any(t.name for n, t in enumerate(self.model.tensors) if n not in ends)
        if has_names and self.stripped() == self.model.data:
            return (
                "cannot drop anything: the file has a damaged part, or fields that are newer than "
                "memplan and may point anywhere in it"
            )
        return ""

    def header(self) -> Header | None:
        if self._has_model and tables.has_tables(self.model):
            return Header(tables.HEADER_NAME, tables.header_text(), tables.is_own_header)
        return None

    def objection(
        self, layout: TensorLayout, original: Target, keeps_interface: bool, may_lose: bool
    ) -> str:
        """Each build puts its scratch around the plan in its own way, so each is tried."""
        assert isinstance(original, TfliteMicro)
        if why := self.objection_to_order(layout, original):
            return why
        if not self._has_model:
            return ""
        if self._sdks_that_misread and (self.options.device or not may_lose):
            remedy = "name your SDK with --device and --sdk"
            return f"would be misread by {self._sdks_that_misread}; {remedy}"
        written = self.loader.with_layout(layout)
        for build in written.distinct_builds(self.builds) if keeps_interface else ():
            old = interface_of(original.loader.layout(build))
            if not old.holds_in(interface_of(written.layout(build))):
                return OVERWRITES_INTERFACE
        return self._objection_to_growth(written, original, may_lose)

    @cached_property
    def _sdks_that_misread(self) -> str:
        """Words for the SDKs that would misread any plan in this model, if there are some."""
        names = sorted({each.sdk.name for each in self.builds if misreads_plan(self.model, each)})
        words = "SDKs that give every subgraph the first one's offsets"
        return f"{words} ({listed(names, len(names))})" if names else ""

    def _objection_to_growth(self, written: Loader, original: "TfliteMicro", may_lose: bool) -> str:
        """Words for a build whose arena the plan would enlarge, if there is one."""
        for build, core in () if may_lose else self.builds.items():
            after, before = (arena_of([e.load(build)]).smallest for e in (written, original.loader))
            if after > before:
                scope = Kernels(core, build.kernels).scope
                return f"would add {after - before:,} B to the arena {scope}"
        return ""

    def cautions(self, passes: Container[str]) -> Iterator[tuple[str, str]]:
        stored = self.stored(passes)
        if "alias" in passes:
            yield "--alias", _IN_PLACE
        if self.kernels and stored.layout.spec.tensor_columns.where("trail"):
            yield "Overlaps", _OVERLAPS.format(scope=self.kernels.scope)
        if header := self.header():
            yield "Tables", f"the arena is this small only if the firmware uses {header.name}"
        if stored.has_plan and self._sdks_that_misread:
            yield "Subgraphs", f"do not run this file on {self._sdks_that_misread}"

    def compare_outputs(
        self, written: Source, passes: Container[str], reuse_io: bool, rewritten: Spec
    ) -> OutputCheck:
        """A device's plan holds for the reference kernels too, so the host can try it."""
        from memplan.targets.tflm.host.equivalence import compare_outputs

        if not self._has_model:
            return super().compare_outputs(written, passes, reuse_io, rewritten)
        unstripped = Model.of(model_source(rewritten, "--to tflite"))
        check = compare_outputs(self.model.data, written.data, self.spec, unstripped)
        if "alias" in passes and not check.is_verified and not check.differs:
            cause = f"--alias must be tested in the interpreter, and {check.words}"
            raise InputError(cause, "Drop --alias.", self.spec.place)
        return check

    def self_test(self, prefix: str | None) -> Callable[[Source], str]:
        from memplan.formats.c.text import prefix_for
        from memplan.targets.tflm.self_test import render_self_test

        if not self._has_model:
            return super().self_test(prefix)
        names = prefix_for(self.spec.name, prefix)
        return lambda written: render_self_test(Model(written), names)
