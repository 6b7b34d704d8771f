"""What other copies of TFLite Micro refuse or get wrong, and upstream's does not, by quirk.

The checks come from their source, and were held against upstream's reference kernels on emulated
cores.
"""

from collections.abc import Iterator, Mapping

from memplan.core.units import align_up
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.spec.model import UNSUPPORTED
from memplan.targets.tflm.faults import cmsis_nn
from memplan.targets.tflm.faults.base import DENSE_SCALES_REMEDY, MAY_HALT, Check, Fault
from memplan.targets.tflm.kernels.base import Call, Convolution, is_quantized
from memplan.targets.tflm.kernels.cmsis_nn import depthwise_is_optimized, is_one_row, is_pointwise
from memplan.targets.tflm.quirks import Quirk
from memplan.targets.tflm.support.signatures import MOST_DIMENSIONS

_IMAGE_RANK = 4
_MOST_OLD_RANK = 5
_MOST_REDUCED_AXES = 2
_LSTM_WEIGHTS = range(1, 9)
_LSTM_INTERMEDIATES = 5


def missing_kernel(call: Call) -> Iterator[Fault]:
    yield Fault(UNSUPPORTED, "has no kernel", f"Build the model without {call.node.kind}.")


def missing_types(call: Call) -> Iterator[Fault]:
    kind, taken = call.node.kind, call.input().type
    if f"{kind}:{taken}" in call.sdk.missing:
        yield Fault(UNSUPPORTED, f"has no kernel for {taken}", f"Give {kind} another type.")


def _rank(call: Call) -> int:
    numbers = (*call.node.inputs, *call.node.outputs)
    return max(len(call.model.tensors[number].shape) for number in numbers)


def _most_dimensions(most: int) -> Check:
    def check(call: Call) -> Iterator[Fault]:
        if _rank(call) > most:
            cause = f"has more than {most} dimensions, which its kernel does not take"
            yield Fault(UNSUPPORTED, cause, "Merge some of them with a reshape.")

    return check


def _broadcasts(most: int) -> Check:
    def check(call: Call) -> Iterator[Fault]:
        shapes = {call.model.tensors[number].shape for number in call.node.inputs}
        # PRELU has only the kernel that broadcasts.
        if _rank(call) > most and (len(shapes) > 1 or call.node.kind == "PRELU"):
            cause = f"broadcasts over more than {most} dimensions, which its kernel does not do"
            yield Fault(UNSUPPORTED, cause, "Merge some of them with a reshape.")

    return check


def _reducer(call: Call) -> Iterator[Fault]:
    if call.input(1).elements > _MOST_REDUCED_AXES or _rank(call) > _MOST_OLD_RANK:
        yield Fault(
            UNSUPPORTED,
            f"reduces more than {_MOST_REDUCED_AXES} axes or has more than {_MOST_OLD_RANK} "
            "dimensions, so its kernel writes past an array on the stack",
            "Merge the axes with a reshape.",
        )


def _sum(call: Call) -> Iterator[Fault]:
    if is_quantized(call.input()):
        cause = "is quantized, and its kernel then gives wrong results"
        yield Fault(UNSUPPORTED, cause, "Use a MEAN and a MUL in its place.")


def dense_scales(call: Call) -> Iterator[Fault]:
    if call.input().type != "float32" and call.input(1).scales > 1:
        cause = "has a scale per channel, which its kernel misreads or refuses"
        yield Fault(UNSUPPORTED, cause, f"{DENSE_SCALES_REMEDY}.")


def int16_dense(call: Call) -> Iterator[Fault]:
    if call.input().type == "int16":
        yield from dense_scales(call)
    yield from _int32_bias(call)


def _int32_bias(call: Call) -> Iterator[Fault]:
    if call.input().type == "int16" and (bias := call.optional(2)) and bias.type == "int32":
        cause = "is int16 with an int32 bias, which its kernel reads as int64"
        yield Fault(UNSUPPORTED, cause, "Convert it with an int64 bias.")


def _no_bias(call: Call) -> Iterator[Fault]:
    if call.optional(2) is None:
        yield Fault(
            UNSUPPORTED, "has no bias, and does not load without one", "Give it a bias of zeros."
        )


def _early_convolution(call: Call) -> Iterator[Fault]:
    yield from _no_bias(call)
    yield from _int32_bias(call)


def _transpose_convolution(call: Call) -> Iterator[Fault]:
    if call.input(2).type == "int16" and call.optional(3) is None:
        cause = "is int16 without a bias, so its kernel follows a null pointer while it loads"
        yield Fault(UNSUPPORTED, cause, "Give it a bias.")


def _transposed_activation(call: Call) -> Iterator[Fault]:
    if cmsis_nn.needs_its_activation(call):
        cause = "has a fused activation that its kernel does not apply"
        yield Fault(UNSUPPORTED, cause, "Make the activation an operator of its own.")


def _slice_offset(call: Call) -> Iterator[Fault]:
    if call.options["offset"]:
        cause = "has the option 'offset' set, which its kernel ignores"
        yield Fault(UNSUPPORTED, cause, "Give the end as an index, and not as a length.")


def _matmul(call: Call) -> Iterator[Fault]:
    left, right = ((1, *call.input(position).shape[:-2]) for position in (0, 1))
    if call.options["adj_x"] and left[-1] > 1 and len(right) > 1 and right[-1] == 1:
        cause = "transposes its first operand and broadcasts its second, and its results are wrong"
        yield Fault(UNSUPPORTED, cause, "Make the transposition an operator of its own.")


def _select(call: Call) -> Iterator[Fault]:
    cause = "gives wrong results, since its kernel takes its operands in the wrong order"
    yield Fault(UNSUPPORTED, cause, "Build the model without SELECT_V2.")


def _pool_batch(call: Call) -> Iterator[Fault]:
    has_loop = Quirk.INFINEON_KERNELS in call.sdk.quirks and call.node.kind == "AVERAGE_POOL_2D"
    if is_quantized(call.input()) and call.input().shape[0] > 1 and not has_loop:
        cause = "has a batch of more than 1, and CMSIS-NN pools only its first image"
        yield Fault(UNSUPPORTED, cause, "Convert the model with a batch of 1.")


def _depthwise_batch(call: Call) -> Iterator[Fault]:
    if call.input().type == "int8" and call.input().shape[0] > 1:
        cause = "has a batch of more than 1, which fails an assertion in its kernel"
        yield Fault(MAY_HALT, cause, "Convert the model with a batch of 1, or build with NDEBUG.")


def _grouped(call: Call) -> Iterator[Fault]:
    conv = Convolution.of(call)
    if is_quantized(call.input()) and conv.channels != conv.filter_channels:
        cause = "has groups, which its CMSIS-NN kernel does not take"
        yield Fault(UNSUPPORTED, cause, "Split it into a convolution for each group.")


def _grouped_without_scratch(call: Call) -> Iterator[Fault]:
    """Its scratch is sized for the special kernels, but it runs on the general one."""
    conv = Convolution.of(call)
    if is_pointwise(conv) or (call.variant == "mve" and is_one_row(conv)):
        yield from _grouped(call)


def _float_groups(call: Call) -> Iterator[Fault]:
    conv = Convolution.of(call)
    if call.input().type == "float32" and conv.channels != conv.filter_channels:
        cause = "is float32 with groups, which its kernel does not load"
        yield Fault(UNSUPPORTED, cause, "Split it into a convolution for each group.")


def _int4_depthwise(call: Call) -> Iterator[Fault]:
    """It gives CMSIS-NN a byte of scratch for each weight, and the optimized kernel fills two."""
    weights = call.input(1)
    is_overrun = align_up(weights.elements, ALIGNMENT) < 2 * weights.elements
    if weights.type == "int4" and is_overrun and depthwise_is_optimized(Convolution.of(call)):
        cause = "has int4 weights, so its kernel writes past its scratch"
        yield Fault(UNSUPPORTED, cause, "Quantize its weights to int8.")


def _extremum(call: Call) -> Iterator[Fault]:
    """It takes any operand of another rank than 2, 3 or 4 for a single value."""
    operands = call.input(0), call.input(1)
    if call.output().type == "int8" and any(
        x.elements > 1 and not 2 <= len(x.shape) <= _IMAGE_RANK for x in operands
    ):
        cause = "has an operand of 1 or more than 4 dimensions, which CMSIS-NN misreads"
        yield Fault(UNSUPPORTED, cause, "Reshape its operands to 4 dimensions.")


def _pad(call: Call) -> Iterator[Fault]:
    if call.input().type == "int8" and len(call.input().shape) != _IMAGE_RANK:
        cause = "does not have exactly 4 dimensions, so CMSIS-NN pads it wrongly"
        yield Fault(UNSUPPORTED, cause, "Reshape its input to 4 dimensions.")


def _svdf(call: Call) -> Iterator[Fault]:
    if call.input().type == "int8" and call.variant == "mve":
        cause = "is int8, which that SDK's build for MVE does not load"
        remedy = "Build with the reference kernels and give --kernels reference."
        yield Fault(UNSUPPORTED, cause, remedy)


def _lstm(call: Call) -> Iterator[Fault]:
    if call.input().type == "int16":
        cause = "is int16, which its kernel does not take"
        yield Fault(UNSUPPORTED, cause, "Quantize it to int8.")
    elif call.input().type == "int8" and len(call.node.intermediates) != _LSTM_INTERMEDIATES:
        cause = f"lacks the {_LSTM_INTERMEDIATES} intermediate tensors that its kernel needs"
        yield Fault(UNSUPPORTED, cause, "Convert it with TensorFlow's converter, which adds them.")


def _lstm_scales(call: Call) -> Iterator[Fault]:
    """Its gates are dense layers."""
    if any(call.input(position).scales > 1 for position in _LSTM_WEIGHTS):
        cause = "has weights with a scale per channel, which its kernel misreads or refuses"
        yield Fault(UNSUPPORTED, cause, "Give each of its weights one scale.")


def _int16_lstm_scales(call: Call) -> Iterator[Fault]:
    if call.input().type == "int16":
        yield from _lstm_scales(call)


def _each(kinds: str, check: Check) -> dict[str, Check]:
    return dict.fromkeys(kinds.split(), check)


_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
_IN_RUNTIME_SHAPES = [kind for kind, most in MOST_DIMENSIONS.items() if most == _MOST_OLD_RANK + 1]

CHECKS: Mapping[Quirk, Mapping[str, Check]] = {
    Quirk.BEFORE_MID_2026: {
        **_each(f"{_COMPARISONS} FLOOR_DIV FLOOR_MOD PRELU", _broadcasts(4)),
        "SQUARED_DIFFERENCE": _broadcasts(4),
        **_each("DIV MAXIMUM MINIMUM SELECT_V2", _broadcasts(5)),
        "BATCH_MATMUL": _matmul,
        "CONV_2D": cmsis_nn.int16_sum_overflow,
    },
    Quirk.BEFORE_MID_2025: {
        "FULLY_CONNECTED": int16_dense,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _int16_lstm_scales,
        "TRANSPOSE_CONV": _transposed_activation,
    },
    Quirk.BEFORE_LATE_2024: {"DEPTHWISE_CONV_2D": _no_bias},
    Quirk.BEFORE_MID_2023: {
        **_each("ADD MUL", _broadcasts(4)),
        "CONV_2D": _early_convolution,
        "STRIDED_SLICE": _slice_offset,
        "SUM": _sum,
        "TRANSPOSE_CONV": _transpose_convolution,
    },
    Quirk.EDGE_IMPULSE_KERNELS: {"BATCH_MATMUL": _most_dimensions(4), "SELECT_V2": _select},
    Quirk.FIVE_DIMENSIONS: dict.fromkeys(_IN_RUNTIME_SHAPES, _most_dimensions(5)),
    Quirk.LSTM_2022: {"UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm},
    Quirk.ONE_DENSE_SCALE: {
        "FULLY_CONNECTED": dense_scales,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm_scales,
    },
    Quirk.REDUCERS_ON_STACK: _each("MEAN SUM", _reducer),
}
"""For any kernels."""

CMSIS_NN_CHECKS: Mapping[Quirk, Mapping[str, Check]] = {
    Quirk.BEFORE_MID_2026: {
        **_each("AVERAGE_POOL_2D MAX_POOL_2D", _pool_batch),
        **_each("MAXIMUM MINIMUM", _extremum),
        **_each("PAD PADV2", _pad),
        "CONV_2D": _grouped_without_scratch,
        "DEPTHWISE_CONV_2D": _depthwise_batch,
    },
    Quirk.CMSIS_NN_2022: {"CONV_2D": _grouped},
    Quirk.INFINEON_KERNELS: {"CONV_2D": _float_groups, "DEPTHWISE_CONV_2D": _int4_depthwise},
    Quirk.NO_SPEED_FLAG: {"SVDF": _svdf},
}
