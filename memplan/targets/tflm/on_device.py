"""TFLite Micro on a device, whose arena is computed by replaying the runtime's allocator."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from functools import cached_property

from memplan.core.errors import InputError
from memplan.core.text import listed, quoted
from memplan.formats.registry import open_input, read
from memplan.formats.tflite.writer import model_source, written_bytes
from memplan.passes.step import Step
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import ANY_SDK, DAMAGED_PLAN, UNSUPPORTED, Kernels, Note, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import Firmware, TargetOptions
from memplan.targets.chips import find_device, kernels_for
from memplan.targets.tflm.arena import DeviceArena, Load, arena_of
from memplan.targets.tflm.build import (
    Build,
    Builds,
    portable_builds,
    possible_builds,
    sdk_builds,
    sized_builds,
)
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.instructions import instructions_of, ranking_instructions
from memplan.targets.tflm.loading import Loader
from memplan.targets.tflm.needs import Needs
from memplan.targets.tflm.overlaps import has_untested_kernels
from memplan.targets.tflm.scratch import scratch_bytes, with_most_scratch, with_scratch
from memplan.targets.tflm.sdks import sdk_name
from memplan.targets.tflm.target import TfliteMicro
from memplan.targets.usage import ARENA, FLASH, HEAD, TAIL, Breakdown, Budget, Limits, Usage


class TfliteMicroOnDevice(TfliteMicro):
    """Every figure is the largest over the builds that the firmware may be."""

    firmware: Firmware
    must_run = True
    in_peak = "tensors and scratch"
    not_in_peak = ("the persistent tail",)
    planner_scope = "on this device"

    def __init__(
        self,
        spec: Spec,
        options: TargetOptions,
        others: Sequence["TfliteMicroOnDevice"] = (),
        sized: Sequence[Build] = (),
    ) -> None:
        """`others` are the models of `--with`, and `sized` the builds to count, if known."""
        super().__init__(spec, options)
        chip = find_device(options.device or "")
        kernels, sdk = kernels_for(chip, options.kernels), sdk_name(options.sdk or ANY_SDK)
        self._kernels = Kernels(chip.name, kernels, sdk)
        self.scope = self._kernels.scope
        self._sized = sized or sized_builds(*self._kernels)
        self._others = others or [_other_model(path, options) for path in options.others]
        needs = [
            each.loader.needs(build) for each in (self, *self._others) for build in self._sized
        ]
        self.firmware = Firmware(
            chip,
            kernels,
            sdk,
            list(sdk_builds(*self._kernels)),
            sorted({kind for each in needs for kind in each.unknown_operators}),
            sorted({method for each in needs for method in each.operators_to_register}),
            [(each.model.place.file, len(each.model.data)) for each in (self, *self._others)],
        )

    @property
    def full_scope(self) -> str:
        if self.firmware.sdk != ANY_SDK:
            return self.scope
        sdks = self.firmware.sdks
        return f"{self.scope} in any of the SDKs {listed(sdks, len(sdks))}"

    def for_spec(self, spec: Spec) -> "TfliteMicroOnDevice":
        return type(self)(spec, self.options, self._others, self._sized)

    def for_estimates(self) -> "TfliteMicroOnDevice":
        return self._of_largest_build

    @cached_property
    def _of_largest_build(self) -> "TfliteMicroOnDevice":
        return _Estimating(self.spec, self.options, self._others, [self._largest])

    @property
    def kernels(self) -> Kernels:
        return self._kernels

    @cached_property
    def builds(self) -> Mapping[Build, str]:
        return dict.fromkeys(possible_builds(*self.kernels), self.firmware.chip.name)

    @cached_property
    def _arenas_as_is(self) -> dict[Build, DeviceArena]:
        return self._arenas(self.loader.load)

    @cached_property
    def _largest(self) -> Build:
        """The build on which the file as it is needs most."""
        if len(self._sized) == 1:
            return self._sized[0]
        return max(self._sized, key=lambda build: self._arenas_as_is[build].smallest)

    @cached_property
    def _counted(self) -> Build:
        """The build whose instructions count: upstream's, unless another SDK is named."""
        return sized_builds(*self._kernels)[0]

    @cached_property
    def instructions(self) -> int | None:
        return instructions_of(self.model, self._counted)

    @cached_property
    def ranking_instructions(self) -> int:
        return ranking_instructions(self.model, self._counted)

    @cached_property
    def _most_scratch(self) -> Needs:
        return with_most_scratch([self.loader.needs(build) for build in self._sized])

    # What is planned

    def prepare(self, schedule: Schedule, is_stored_plan: bool) -> Schedule:
        needs = self.loader.needs(self._largest) if is_stored_plan else self._most_scratch
        spec = with_scratch(schedule.spec, needs)
        return super().prepare(schedule if spec is schedule.spec else lower(spec), is_stored_plan)

    def placed_by_runtime(self, schedule: Schedule, offsets: Mapping[str, int]) -> dict[str, int]:
        loaded = self.loader.with_plan(schedule.spec, offsets).layout(self._largest)
        scratch = loaded.table[len(self.spec.tensors) :]
        return {row.name: row.offset for row in scratch if row.offset is not None}

    @cached_property
    def findings(self) -> Sequence[Note]:
        notes = [*super().findings, *findings(self.model, list(self.builds))]
        for other in self._others:
            notes += _notes_on_other_model(other)
        unknown, chip = self.firmware.unknown_operators, self.firmware.chip.name
        if unknown and all(note.code != UNSUPPORTED for note in notes):
            result = "the arena is unknown. Give --reserve SIZE to allow for that memory"
            if self.options.reserve is not None:
                result = "the reserve must cover that memory"
            kinds = listed([*map(quoted, unknown)], len(unknown))
            message = f"The state and scratch of {kinds} are not known, so {result}."
            notes.append(Note("unknown-operator", "warning", message))
        if "AddEthosU" in self.firmware.operators:
            message = (
                f"The model needs an Ethos-U NPU, and memplan knows of none in {chip}. "
                "The figures hold only for a board that has one."
            )
            notes.append(Note("needs-accelerator", "warning", message))
        return notes

    def stored_plan_notes(self, passes: Container[str], is_shown: bool) -> Iterator[Note]:
        if not self.stored(passes).layout.valid:
            yield Note("unsafe-plan", "warning", self.why_unsafe)

    @property
    def why_unsafe(self) -> str:
        made_for = self.spec.made_for
        origin = f" It was made for running {made_for.scope}." if made_for else ""
        return (
            f"The plan that the file holds is unsafe {self.scope}: it overlaps tensors in a way "
            f"that those kernels do not allow.{origin} 'memplan shrink' or 'memplan export' with "
            "this device replaces it."
        )

    # What it needs

    @property
    def parts(self) -> Sequence[str]:
        return [*super().parts, HEAD, TAIL, FLASH]

    def limits(self, budget: Budget | None) -> Limits:
        """A chip's memories always limit, its RAM even where the arena is given as two."""
        flash = {} if self.options.flash is None else {FLASH: self.options.flash}
        memories = self.firmware.chip.limits(self.firmware.flash_bytes)
        return memories._replace(asked={**super().limits(budget).asked, **flash})

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        if pool.name != self.spec.pools[0].name:
            return super().overheads(pool)
        reserve = self.options.reserve or 0
        tail = max(arena.tail for arena in self._arenas_as_is.values())
        return {ARENA: tail + reserve, HEAD: reserve}

    @property
    def release(self) -> str:
        return self._largest.release

    @cached_property
    def _header_name(self) -> str:
        headers = (each.header() for each in (self, *self._others))
        return next((header.name for header in headers if header), "")

    def arenas_by_sdk(self) -> Mapping[str, int | None]:
        is_known = not self.firmware.unknown_operators
        return {
            name: max(self._arenas_as_is[build].smallest for build in builds) if is_known else None
            for name, builds in sdk_builds(*self.kernels).items()
        }

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        arenas = self._arenas(self.loader.with_layout(layout).load)
        peaks = [pool.peak_bytes for pool in layout.pools]
        return self._usage_of(arenas.values(), peaks, self._added_flash(layout, strip))

    def _added_flash(self, layout: TensorLayout, strip: bool) -> int:
        return written_bytes(self.model, layout.spec, strip) - len(self.model.data)

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        return self._usage_of(
            self._arenas_as_is.values(), [pool.peak_bytes for pool in layout.pools]
        )

    def least_usage(self, layout: TensorLayout) -> Usage:
        """The layout's bound assumes the largest scratch, so it is lowered for builds with less."""
        bounds = [pool.lower_bound_bytes for pool in layout.pools]

        def least(build: Build) -> Load:
            needs = self.loader.needs(build)
            pairs = zip(self._most_scratch.operators, needs.operators, strict=True)
            spared = max(
                (scratch_bytes(most) - scratch_bytes(own) for most, own in pairs), default=0
            )
            return Load(needs, max(bounds[0] - spared, 0))

        return self._usage_of(self._arenas(least).values(), bounds)

    def _arenas(self, load: Callable[[Build], Load]) -> dict[Build, DeviceArena]:
        """The arena on each build, with the models of `--with` loaded after this one."""
        return {
            build: arena_of([load(build), *(other.loader.load(build) for other in self._others)])
            for build in self._sized
        }

    def _usage_of(
        self, arenas: Collection[DeviceArena], peaks: Sequence[int], added_flash: int = 0
    ) -> Usage:
        """A reserve is a margin on each arena. An unknown operator needs one, or has no figure."""
        largest, reserve = max(arenas, key=lambda arena: arena.smallest), self.options.reserve
        uses = {str(use): size for use, size in largest.breakdown.items()}
        breakdown = Breakdown(largest.head, largest.tail, largest.used, largest.smallest, uses)
        usage = self._usage([0, *peaks[1:]], breakdown)
        parts = {
            HEAD: max(arena.smallest_head for arena in arenas) + (reserve or 0),
            TAIL: max(arena.smallest_tail for arena in arenas) + (reserve or 0),
            FLASH: self.firmware.flash_bytes + added_flash,
        }
        unknown = self.firmware.unknown_operators
        return usage._replace(
            parts={**usage.parts, **parts},
            peak_bytes=peaks[0],
            header=self._header_name,
            not_counted=[f"what {listed(unknown, len(unknown))} would take"] if unknown else (),
            is_arena_known=not unknown or reserve is not None,
        )

    def check(self, needs_whole_arena: bool) -> None:
        unknown = self.firmware.unknown_operators
        if (
            needs_whole_arena
            and unknown
            and self.options.reserve is None
            and not self._is_unsupported
        ):
            kinds = listed([*map(quoted, unknown)])
            raise InputError(
                f"a budget must hold the whole arena, but the needs of {kinds} are not known",
                "Add --reserve SIZE for its state and scratch.",
                self.spec.place,
            )
        super().check(needs_whole_arena)

    # Making it smaller

    @property
    def steps(self) -> list[Step]:
        from memplan.targets.tflm.rewrites import rewriting_steps

        can_rewrite = not self.firmware.unknown_operators and not self.why_fixed()
        builds = Builds(self._largest, self._counted, portable_builds(*self.kernels))
        return [*super().steps, *rewriting_steps(builds, can_rewrite)]

    def _objection_to_growth(self, written: Loader, original: TfliteMicro, may_lose: bool) -> str:
        """A plan that enlarges the reported arena is never written."""
        after = max(arena.smallest for arena in self._arenas(written.load).values())
        before = original.stored().usage.breakdown
        if before and after > before.needed_bytes:
            return f"would add {after - before.needed_bytes:,} B to the arena"
        return ""

    @property
    def more_steps_with(self) -> Sequence[str]:
        if any(map(has_untested_kernels, self.builds)):
            return ["--kernels reference"]
        # An SDK that runs CMSIS-NN on an ESP32 keeps 1x1 convolutions from overlapping.
        return ["--sdk NAME"] if len({build.kernels for build in self.builds}) > 1 else []


class _Estimating(TfliteMicroOnDevice):
    """Estimates compare only arenas, so this target does not work out the written file's size."""

    def _added_flash(self, layout: TensorLayout, strip: bool) -> int:
        return 0


def _other_model(path: str, options: TargetOptions) -> TfliteMicroOnDevice:
    if path == "-":
        raise InputError("--with cannot read standard input", "Name the model's file.")
    spec = read(open_input(path), ReadOptions()).spec
    model_source(spec, "--with")
    return TfliteMicroOnDevice(spec, options._replace(others=()))


def _notes_on_other_model(other: TfliteMicroOnDevice) -> Iterator[Note]:
    """What the input's report must say of a model that shares its arena."""
    name = quoted(other.spec.name)
    for pool in other.spec.pools[1:]:
        message = (
            f"{name} also needs the memory {quoted(pool.name)}, which lies outside the arena and "
            "is not counted here. Analyze that model alone to see its size."
        )
        yield Note("other-memory", "warning", message)
    for note in (*other.spec.notes, *other.findings):
        if note.code in (UNSUPPORTED, DAMAGED_PLAN):
            yield Note(UNSUPPORTED, "warning", f"In {name}: {note.message}")
        elif note in other.findings:
            yield Note(note.code, note.severity, f"In {name}: {note.message}")
    if not other.stored().layout.valid:
        yield Note("unsafe-plan", "error", f"In {name}: {other.why_unsafe}")
