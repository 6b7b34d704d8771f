"""The builds of TFLite Micro whose arenas are modelled."""

from typing import NamedTuple

from memplan.devices.tflm.structs import Abi

RELEASE = "TFLite Micro 90b983c2 (August 2026)"
"""The runtime release that is modelled, for reports."""

_KERNEL_RELEASES = {"cmsis-nn": "CMSIS-NN 4ab83cc3", "esp-nn": "ESP-NN d45b843c"}


class Build(NamedTuple):
    """All that the arena depends on besides the model."""

    abi: Abi
    kernels: str = "reference"
    """Or "cmsis-nn" or "esp-nn". Operators that those lack keep their reference kernels."""
    variant: str = "plain"
    """The instructions that optimized kernels use: "plain", "dsp", "mve" or "s3"."""
    recording: bool = False
    """Whether the allocator is the larger one that keeps a record, as in the Python package."""

    @property
    def release(self) -> str:
        """`RELEASE`, and that of the optimized kernels."""
        library = _KERNEL_RELEASES.get(self.kernels)
        return f"{RELEASE} with {library}" if library else RELEASE


HOST = Build(Abi.PYTHON_PACKAGE, recording=True)
"""The interpreter of the `tflite-micro` package, which `--measure` runs."""

_OPTIMIZED = {
    "cortex-m0plus": Build(Abi.ARM, "cmsis-nn"),
    "cortex-m3": Build(Abi.ARM, "cmsis-nn"),
    "cortex-m4": Build(Abi.ARM, "cmsis-nn", "dsp"),
    "cortex-m7": Build(Abi.ARM, "cmsis-nn", "dsp"),
    "cortex-m33": Build(Abi.ARM, "cmsis-nn", "dsp"),
    "cortex-m55": Build(Abi.ARM, "cmsis-nn", "mve"),
    "cortex-m85": Build(Abi.ARM, "cmsis-nn", "mve"),
    "esp32": Build(Abi.ILP32, "esp-nn"),
    "esp32-s3": Build(Abi.ILP32, "esp-nn", "s3"),
}


def build_for(core: str, kernels: str) -> Build:
    """The core and the kernels must be a pair that `devices.chips` allows."""
    optimized = _OPTIMIZED[core]
    if kernels not in ("reference", optimized.kernels):
        raise ValueError(f"{core} has no {kernels} kernels")
    return optimized if kernels == optimized.kernels else Build(optimized.abi)
