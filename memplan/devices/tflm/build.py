"""The builds of TFLite Micro whose arenas are modelled."""

from typing import NamedTuple

from memplan.devices.chips import CORES, find_device, kernels_for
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


def build_for(device: str, kernels: str | None = None) -> Build:
    """With the device's optimized kernels, unless others are named."""
    chip = find_device(device)
    core, kernels = CORES[chip.core], kernels_for(chip, kernels)
    abi = Abi.ARM if core.has_short_enums else Abi.ILP32
    return Build(abi, kernels, core.variant) if kernels == core.kernels else Build(abi)
