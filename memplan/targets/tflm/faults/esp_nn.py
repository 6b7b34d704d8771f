"""The forms that the kernels around ESP-NN fail on. The checks come from their source."""

from collections.abc import Iterator, Mapping

from memplan.core.units import align_up
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.spec.model import UNSUPPORTED
from memplan.targets.tflm.faults.base import Check, Fault
from memplan.targets.tflm.faults.cmsis_nn import int16_sum_overflow
from memplan.targets.tflm.faults.older import dense_scales, int16_dense
from memplan.targets.tflm.kernels.base import Call, Convolution
from memplan.targets.tflm.quirks import Quirk


def _grouped(call: Call) -> Iterator[Fault]:
    """It asserts that the filters are as deep as the input, and then relies on that."""
    conv = Convolution.of(call)
    is_optimized = call.input().type == call.input(1).type == "int8" and not conv.is_dilated
    if is_optimized and conv.channels != conv.filter_channels:
        cause = "has groups, which its ESP-NN kernel does not take"
        yield Fault(UNSUPPORTED, cause, "Split it into a convolution for each group.")


def _no_bias(call: Call) -> Iterator[Fault]:
    """It asserts that there is a bias. With `NDEBUG` it reads address 0, which faults."""
    if call.input().type == call.input(1).type == "int8" and call.optional(2) is None:
        cause = "is int8 without a bias, so its ESP-NN kernel follows a null pointer"
        yield Fault(UNSUPPORTED, cause, "Give it a bias of zeros.")


def _convolution(call: Call) -> Iterator[Fault]:
    yield from _no_bias(call)
    yield from _grouped(call)
    yield from int16_sum_overflow(call)


def _softmax(call: Call) -> Iterator[Fault]:
    """It asks for four bytes for each element of the second dimension, and fills the last's."""
    shape = call.input().shape
    is_int8 = call.input().type == call.output().type == "int8"
    if is_int8 and align_up(4 * shape[1], ALIGNMENT) < 4 * shape[-1]:
        cause = "has a last dimension larger than its second, so ESP-NN writes past its scratch"
        yield Fault(UNSUPPORTED, cause, "Reshape its input to 2 dimensions.")


def _only_int8(call: Call) -> Iterator[Fault]:
    if any(call.model.tensors[number].type in ("int16", "int4") for number in call.node.inputs):
        cause = "has int16 or int4 operands, which its ESP-NN kernel does not take"
        yield Fault(UNSUPPORTED, cause, "Quantize it to int8.")


CHECKS: Mapping[str, Check] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _no_bias,
    "FULLY_CONNECTED": int16_dense,
    "SOFTMAX": _softmax,
}

_WITHOUT_INT16 = "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MUL"

OLDER_CHECKS: Mapping[Quirk, Mapping[str, Check]] = {
    Quirk.BEFORE_MID_2025: {"FULLY_CONNECTED": dense_scales},
    Quirk.EDGE_IMPULSE_KERNELS: dict.fromkeys(_WITHOUT_INT16.split(), _only_int8),
}
