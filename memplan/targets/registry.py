"""Which target an input has. A runtime's modules are imported only for its own models."""

from collections.abc import Hashable
from pkgutil import resolve_name
from typing import cast

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.registry import FORMATS
from memplan.passes.base import MILDEST_FIRST
from memplan.passes.step import PLAN
from memplan.spec.model import Spec
from memplan.targets.base import Target, TargetOptions
from memplan.targets.recorded.target import RecordedAllocator

_RUNTIMES = {
    "tflm": "memplan.targets.tflm.target:TfliteMicro",
    "executorch": "memplan.targets.executorch.target:ExecuTorch",
    "xla": "memplan.targets.compilers:Xla",
    "iree": "memplan.targets.compilers:Iree",
}
_ON_DEVICE = "memplan.targets.tflm.on_device:TfliteMicroOnDevice"

STEP_NAMES = (PLAN.name, *MILDEST_FIRST, "tables", "pointwise", "tile")
"""The names of all the steps that any target has."""


def target_for(spec: Spec, options: TargetOptions) -> Target:
    _check(options)
    if options.device is not None or spec.runtime:
        name = _RUNTIMES[spec.runtime] if options.device is None else _ON_DEVICE
        return cast(Target, resolve_name(name)(spec, options))
    if options.measure or options.reserve is not None:
        flag = "--measure" if options.measure else "--reserve"
        cause = f"{flag} is for TFLite models, and {quoted(spec.name)} is not one"
        raise InputError(cause, "Drop it.", spec.place)
    return (RecordedAllocator if spec.recording else Target)(spec, options)


def sdk_named(name: str) -> str:
    """The SDK's name, spelled as baselines and shrunk models record it."""
    return cast(str, resolve_name("memplan.targets.tflm.sdks:sdk_name")(name))


def builds_on(device: str) -> Hashable:
    """Equal for two devices if every model needs the same arena on both."""
    return cast(Hashable, resolve_name("memplan.targets.tflm.build:sized_builds")(device))


def takes_target_options(format: str) -> bool:
    """Whether options such as `--device`, given for several files at once, apply to this one."""
    return "tflite" in (format, *FORMATS[format].holds)


def _check(options: TargetOptions) -> None:
    if options.device is not None and options.measure:
        raise InputError(
            "--measure and --device cannot be combined: --measure runs the model on this host",
            "Use --device for a board's arena, or --measure for this host's.",
        )
    given = {
        "--kernels": options.kernels is not None,
        "--sdk": options.sdk is not None,
        "--flash": options.flash is not None,
        "--with": options.others,
    }
    if options.device is None and (flag := next(filter(given.get, given), None)):
        remedy = "Add --device NAME; 'memplan devices' lists them."
        raise InputError(f"{flag} needs a device", remedy)
