"""The builds of TFLite Micro that are modelled, and which of them a device's firmware can be."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from memplan.targets.chips import CORES, REFERENCE_KERNELS, find_device, kernels_for
from memplan.targets.tflm.sdks import ANY, COPIES, NEXT_RELEASE, UPSTREAM, Sdk, sdk_name, sdks_for
from memplan.targets.tflm.structs import Abi, Structs, structs_of

_KERNEL_RELEASES = {"cmsis-nn": "CMSIS-NN 4ab83cc3", "esp-nn": "ESP-NN d45b843c"}


class Build(NamedTuple):
    """All that the arena, the safe overlaps and the kernels' faults depend on besides the model."""

    abi: Abi
    kernels: str = REFERENCE_KERNELS
    """Or "cmsis-nn" or "esp-nn". Operators that those lack keep their reference kernels."""
    variant: str = "plain"
    """The instructions that optimized kernels use: "plain", "dsp", "mve", "s3" or "p4"."""
    recording: bool = False
    """Whether the allocator is the larger one that keeps a record, as in the Python package."""
    sdk: Sdk = UPSTREAM
    accelerated: frozenset[str] = frozenset()
    """The operators that the chip's maker replaces with kernels for its accelerator."""
    is_armv6: bool = False
    """Whether CMSIS-NN is compiled for a Cortex-M0 or M0+. Only the instructions depend on it."""

    @property
    def structs(self) -> Structs:
        return structs_of(self.abi, self.sdk.sizes)

    def kernels_of(self, kind: str) -> str:
        """`kernels`, unless the SDK has only the reference kernel for this operator."""
        return REFERENCE_KERNELS if kind in self.sdk.unoptimized else self.kernels

    @property
    def release(self) -> str:
        """That of the runtime, and of upstream's optimized kernels."""
        library = self.sdk.name == UPSTREAM.name and _KERNEL_RELEASES.get(self.kernels)
        return f"{self.sdk.release} with {library}" if library else self.sdk.release


class Builds(NamedTuple):
    """The builds that a rewrite of a model is made for."""

    sized: Build
    """The build whose arena the rewrite is to shrink."""
    counted: Build
    """The build whose instructions `--max-slowdown` limits."""
    safe_on: tuple[Build, ...]
    """Every change must hold on all of these."""

    @property
    def may_dilate(self) -> bool:
        """Whether all have CMSIS-NN. ESP-NN leaves a dilated layer to the slow reference kernel."""
        return all(build.kernels == "cmsis-nn" for build in self.safe_on)


HOST = Build(Abi.PYTHON_PACKAGE, recording=True, sdk=NEXT_RELEASE)
"""The interpreter of the `tflite-micro` package, which `--measure` runs."""


def build_for(device: str, kernels: str | None = None) -> Build:
    """Upstream for the core's whole instruction set, with its optimized kernels by default."""
    chip = find_device(device)
    core, kernels = CORES[chip.core], kernels_for(chip, kernels)
    abi = Abi.ARM if core.has_short_enums else Abi.ILP32
    if kernels != core.kernels:
        return Build(abi)
    return Build(
        abi, kernels, core.variants[0], accelerated=chip.accelerated, is_armv6=core.is_armv6
    )


def sdk_builds(
    device: str, kernels: str | None = None, sdk: str = ANY
) -> Mapping[str, tuple[Build, ...]]:
    """By SDK, the builds for the core's whole instruction set. The largest gives its figure."""
    build, copies = build_for(device, kernels), sdks_for(device, kernels, sdk)
    return {
        name: tuple(
            _with_sdk(build._replace(variant=copy.variant or build.variant), copy)
            for copy in copies
            if copy.name == name
        )
        for name in dict.fromkeys(copy.name for copy in copies)
    }


def sized_builds(device: str, kernels: str | None = None, sdk: str = ANY) -> tuple[Build, ...]:
    """The builds whose largest figure is the answer. `build_for` is first if it is among them.

    `ANY` also covers a core without its optional instructions, and upstream's next release.
    """
    if sdk_name(sdk) != ANY:
        return sdk_builds(device, kernels, sdk)[sdk_name(sdk)]
    copies = (*sdks_for(device, kernels), NEXT_RELEASE)
    variants = CORES[find_device(device).core].variants
    return _variations(build_for(device, kernels), variants, copies)


def possible_builds(device: str, kernels: str | None = None, sdk: str = ANY) -> tuple[Build, ...]:
    """The builds that firmware for this device can be. A stored plan is judged by them."""
    variants = CORES[find_device(device).core].variants
    return _variations(build_for(device, kernels), variants, sdks_for(device, kernels, sdk))


def portable_builds(device: str, kernels: str | None = None, sdk: str = ANY) -> tuple[Build, ...]:
    """The builds that a new plan must suit: those of every core that has these kernels.

    A written file is then safe on any Cortex-M. They include all of `possible_builds`.
    """
    build, copies = build_for(device, kernels), sdks_for(device, kernels, sdk)
    if sdk_name(sdk) == ANY and build.kernels == "cmsis-nn":
        copies = tuple(copy for copy in COPIES if build.kernels in copy.kernels)
    cores = [core for core in CORES.values() if core.kernels == build.kernels]
    return _variations(build, dict.fromkeys(v for core in cores for v in core.variants), copies)


def known_builds() -> dict[Build, str]:
    """The builds of every core, with upstream's reference kernels too, each with a core's name."""
    return {
        build._replace(is_armv6=False): core
        for core in reversed(CORES)
        for kernels in (REFERENCE_KERNELS, None)
        for build in possible_builds(core, kernels, ANY if kernels is None else UPSTREAM.name)
    }


def _with_sdk(build: Build, copy: Sdk) -> Build:
    if copy.replaces_esp_nn:
        return build._replace(sdk=copy, kernels="cmsis-nn", variant="plain")
    return build._replace(sdk=copy)


def _variations(build: Build, variants: Iterable[str], copies: Iterable[Sdk]) -> tuple[Build, ...]:
    """Only CMSIS-NN is built for several instruction sets on one core."""
    variants = tuple(variants) if build.kernels == "cmsis-nn" else (build.variant,)
    return tuple(
        _with_sdk(build._replace(variant=variant), copy) for copy in copies for variant in variants
    )
