"""The forms of operators that CMSIS-NN fails on and the reference kernels take.

The checks come from its source, and were held against the reference kernels on emulated cores.
"""

from collections.abc import Iterator, Mapping
from math import prod

from memplan.formats.tflite.shapes import window_count
from memplan.spec.model import UNSUPPORTED
from memplan.targets.tflm.faults.base import (
    DENSE_SCALES_REMEDY,
    MAY_HALT,
    READS_PAST_INPUT,
    RESULTS_DIFFER,
    UNREAD_COLUMNS,
    Check,
    Fault,
)
from memplan.targets.tflm.kernels import cmsis_nn
from memplan.targets.tflm.kernels.base import Axis, Call, Convolution
from memplan.targets.tflm.quirks import Quirk

_MOST_RANK = 4
_MOST_EXTENT = 0xFFFF
_MOST_SIGNED_EXTENT = 0x7FFF
_MVE_GATHERED_ROWS = 8
_RELU, _RELU6 = 1, 3
_LOWEST_INT8 = -128
_LSTM_WEIGHTS_AND_BIASES = (*range(1, 9), *range(12, 16))
_SVDF_STATE = 4
_INT32_TYPE_CODE = 2
_MOST_INT16_PRODUCTS = 512
"""How many products of an int16 value and an int8 weight an int32 sum can always hold."""
_USE_REFERENCE = "build with the reference kernels and give --kernels reference."
_OR_REFERENCE = f"or {_USE_REFERENCE}"


def _unsupported(cause: str, remedy: str) -> Fault:
    return Fault(UNSUPPORTED, cause, f"{remedy}, {_OR_REFERENCE}")


def _too_many_dimensions(result: str) -> Fault:
    cause = f"has more than {_MOST_RANK} dimensions, so CMSIS-NN {result}"
    return _unsupported(cause, f"Reshape its operands to {_MOST_RANK} dimensions")


_TOO_LONG = _unsupported(
    "has a dimension that is too long for CMSIS-NN's 16-bit indices, so its results are wrong",
    "Split the tensor along that dimension",
)


def _overhang(axis: Axis) -> int:
    """How many pixels the last window reaches beyond the end of the input."""
    size, window, count, stride, dilation, padding = axis
    return (count - 1) * stride + (window - 1) * dilation + 1 - padding - size


def reads_past_row(conv: Convolution) -> bool:
    """For MVE's int8 kernel for one row, which copies the last windows to scratch.

    It assumes that the first of them overhangs by exactly one pixel. With a stride, it need not.
    """
    return conv.columns.stride > 1 and _overhang(conv.columns) > 1


def one_row_faults(call: Call, conv: Convolution) -> Iterator[Fault]:
    """Finds the faults of MVE's kernels for an input of one row. With int4 they copy nothing."""
    is_int4 = call.input(1).type == "int4"
    if call.node.kind == "CONV_2D":
        is_plain = conv.channels == conv.filter_channels
    else:
        is_plain = not is_int4 and cmsis_nn.depthwise_is_convolution(conv, call)
    if call.variant != "mve" or call.input().type != "int8" or not is_plain:
        return
    if call.sdk.has_early_kernels or cmsis_nn.is_pointwise(conv) or not cmsis_nn.is_one_row(conv):
        return
    if _overhang(conv.columns) < (-1 if is_int4 else 0):
        yield Fault(
            UNREAD_COLUMNS,
            "may fail or give wrong results with CMSIS-NN's MVE kernels, since its input is a "
            "single row whose last columns no window reads",
            "Compare outputs on the board, or slice the unread columns off.",
        )
    elif not is_int4 and reads_past_row(conv):
        yield Fault(
            READS_PAST_INPUT,
            "may read past its input with CMSIS-NN's MVE kernels, so that the results depend on "
            "the layout",
            "Compare outputs on the board, or pad the input explicitly.",
        )


def int16_sum_overflow(call: Call) -> Iterator[Fault]:
    """Checks an int16 convolution without a bias, which these kernels sum in 32 bits.

    ESP-NN's kernel and older reference kernels do so too. Upstream's reference kernel sums in 64
    bits, unless the operator's options ask for 32.
    """
    wants_64_bits = call.optional(2) is None and call.options["bias_type"] != _INT32_TYPE_CODE
    is_long = prod(call.input(1).shape[1:]) > _MOST_INT16_PRODUCTS
    if call.input().type == "int16" and wants_64_bits and is_long:
        yield Fault(
            RESULTS_DIFFER,
            "is int16 without a bias, so its kernel adds in 32 bits. Its filters have more than "
            f"{_MOST_INT16_PRODUCTS} weights, so large inputs can overflow that sum",
            "Give it an int64 bias of zeros.",
        )


def _convolution(call: Call) -> Iterator[Fault]:
    conv, x, weights = Convolution.of(call), call.input(), call.input(1)
    yield from one_row_faults(call, conv)
    yield from int16_sum_overflow(call)
    if x.type == "float32":
        return
    if conv.channels != conv.filter_channels:
        if x.type == "int16" or weights.type == "int4":
            cause = "has groups, which CMSIS-NN ignores with int16 values or int4 weights"
            yield _unsupported(cause, "Quantize it to int8")
        elif call.optional(2) is None:
            cause = "has groups and no bias, so CMSIS-NN reads a bias from near address 0"
            yield _unsupported(cause, "Give it a bias")
    if x.type == "int8" and not cmsis_nn.is_pointwise(conv) and max(x.shape) > _MOST_EXTENT:
        yield _TOO_LONG


def _depthwise(call: Call) -> Iterator[Fault]:
    conv, x = Convolution.of(call), call.input()
    yield from one_row_faults(call, conv)
    is_unpacked = call.sdk.has_early_kernels or Quirk.INFINEON_KERNELS in call.sdk.quirks
    if call.input(1).type == "int4" and not is_unpacked and _misreads_int4(call, conv):
        cause = "has int4 weights in a form for which CMSIS-NN's results are wrong"
        yield _unsupported(cause, "Quantize its weights to int8")
    if x.type != "float32" and max(x.shape[1:3]) > _MOST_SIGNED_EXTENT:
        yield _TOO_LONG


def _misreads_int4(call: Call, conv: Convolution) -> bool:
    if cmsis_nn.depthwise_is_optimized(conv):
        return call.variant == "mve" and conv.channels > 1  # seen under QEMU; no cause is known
    # With an odd number of channels, the general kernel finds the next weight in the wrong half of
    # a byte, unless each channel has one filter and no window is cut off by an edge.
    is_cut_off = max(_overhang(conv.rows), _overhang(conv.columns)) > 0
    is_multiplied = conv.output_channels > conv.channels
    return conv.channels % 2 == 1 and conv.taps > 1 and (is_multiplied or is_cut_off)


def _dense_rank(call: Call) -> Iterator[Fault]:
    if not 2 <= len(call.output().shape) <= _MOST_RANK:
        yield Fault(
            MAY_HALT,
            "fails an assertion in the CMSIS-NN kernel, which expects an output of 2 to 4 "
            "dimensions",
            "Reshape its input to 2 dimensions, or build with NDEBUG.",
        )


def _dense(call: Call) -> Iterator[Fault]:
    x, weights, bias = call.input(), call.input(1), call.optional(2)
    if x.type == "int8" or Quirk.BEFORE_LATE_2024 not in call.sdk.quirks:
        yield from _dense_rank(call)
    if x.type == "int16" and weights.scales > 1:
        yield _unsupported(
            "is int16 with a scale per channel, which CMSIS-NN does not load",
            DENSE_SCALES_REMEDY,
        )
    if x.type == "int16" and bias and bias.type == "int32":
        cause = "is int16 with an int32 bias, which CMSIS-NN reads as int64"
        yield _unsupported(cause, "Convert it with an int64 bias")
    drops_offset = (
        x.type == "int16" or weights.type == "int4" or cmsis_nn.dense_is_convolution(call)
    )
    if drops_offset and x.type != "float32" and weights.zero_point:
        cause = "has weights whose zero point is not 0, which CMSIS-NN ignores in this form"
        yield _unsupported(cause, "Quantize the weights symmetrically")


def needs_its_activation(call: Call) -> bool:
    """Whether a quantized layer's fused activation changes its results.

    The converter fits an int8 output's range to the activation, which then clamps nothing.
    """
    y = call.output()
    is_clamped_anyway = y.type == "int8" and y.zero_point == _LOWEST_INT8
    is_rectified = call.options["activation"] in (_RELU, _RELU6)
    return y.type != "float32" and is_rectified and not is_clamped_anyway


def _transpose_convolution(call: Call) -> Iterator[Fault]:
    x = call.input(2)
    if x.type == "int16" and call.optional(3) is None:
        cause = "is int16 without a bias, so CMSIS-NN follows a null pointer while it loads"
        yield _unsupported(cause, "Give it a bias")
    if needs_its_activation(call):
        cause = "has a fused activation that CMSIS-NN does not apply"
        yield _unsupported(cause, "Make the activation an operator of its own")
    if x.type == "int8" and not cmsis_nn.transposed_is_convolution(call):
        yield from _rolling_buffer_faults(call)


def _rolling_buffer_faults(call: Call) -> Iterator[Fault]:
    """This kernel adds each input row into a ring of output rows, and emits a stride of them."""
    rows, columns = _transposed_axis(call, 1), _transposed_axis(call, 2)
    reach = (rows.input - 1) * rows.stride + max(rows.filter, rows.stride) - rows.padding
    emitted = rows.input * rows.stride - rows.padding  # before it empties the ring
    width = (columns.input - 1) * columns.stride + max(columns.filter, columns.stride)
    if rows.padding % rows.stride or emitted < 0:
        yield _unsupported(
            "crops rows from the top of its output, and CMSIS-NN then misplaces the others",
            "Use VALID padding and crop the result",
        )
    elif not emitted <= rows.output <= reach or columns.padding + columns.output > width:
        cause = "has an output size that CMSIS-NN does not produce for its input and stride"
        yield _unsupported(cause, "Leave out the output padding")
    if columns.stride > max(columns.filter, rows.stride):
        cause = "has a stride wider than its filter, so CMSIS-NN writes past its scratch buffer"
        yield _unsupported(cause, "Make the filter as wide as the stride")


def _transposed_axis(call: Call, dim: int) -> Axis:
    """Its padding is what is cropped from the start of the output."""
    size, window, output = (t.shape[dim] for t in (call.input(2), call.input(1), call.output()))
    stride = call.options["stride_h" if dim == 1 else "stride_w"]
    count = window_count(output, window, stride, call.options["padding"])
    return Axis(
        size, window, output, stride, 1, max((count - 1) * stride + window - output, 0) // 2
    )


def _extremum(call: Call) -> Iterator[Fault]:
    shapes = [call.input(position).shape for position in (0, 1)]
    if max(map(len, shapes)) > _MOST_RANK:
        if Quirk.BEFORE_MID_2026 not in call.sdk.quirks:
            yield _too_many_dimensions("halts")
        return
    # It steps twice for each row of an operand that has one value a row.
    first, second = ((1, 1, 1, *shape)[-3:] for shape in shapes)
    for (rows, *row), (_, width, _) in (first, second), (second, first):
        if call.output().type == "int8" and rows > 1 and prod(row) == 1 and width > 1:
            yield Fault(
                READS_PAST_INPUT,
                "broadcasts an input over its last two dimensions. CMSIS-NN then reads past that "
                "input, and its results are wrong",
                f"Merge those two dimensions with a reshape, {_OR_REFERENCE}",
            )


def _pad(call: Call) -> Iterator[Fault]:
    if call.input().type == "int8" and prod(call.output().shape[:-_MOST_RANK]) > 1:
        yield _too_many_dimensions("pads only the last four")


def _transpose(call: Call) -> Iterator[Fault]:
    x = call.input()
    if x.type != "int8":
        return
    rank, order = len(x.shape), call.integers(1)
    if rank > _MOST_RANK:
        yield _too_many_dimensions("leaves its output unwritten")
    # These go to a kernel that swaps the last two dimensions, whatever the order says of them.
    elif rank == 2 or (call.variant == "mve" and rank == _MOST_RANK and order[:2] == (0, 1)):
        rows, columns = x.shape[-2:]
        gathered = min(rows, _MVE_GATHERED_ROWS) - 1 if call.variant == "mve" else 0
        if order[-1] == rank - 1 and min(rows, columns) > 1:
            cause = "changes nothing, but CMSIS-NN swaps its last two dimensions"
            yield _unsupported(cause, "Remove it")
        elif max(rows, columns, gathered * columns) > _MOST_EXTENT:
            yield _TOO_LONG


def _batch_matmul(call: Call) -> Iterator[Fault]:
    if len(call.output().shape) > _MOST_RANK:
        yield _too_many_dimensions("does not load it")


def _lstm(call: Call) -> Iterator[Fault]:
    if not all(call.input(position).is_constant for position in _LSTM_WEIGHTS_AND_BIASES):
        cause = "has weights or biases that are not constants, which CMSIS-NN does not load"
        yield _unsupported(cause, "Make them constants")
    elif call.input().type != "float32":  # the kernel keeps its state in scratch, and clears it
        yield Fault(
            RESULTS_DIFFER,
            "starts from a zero state in every call with CMSIS-NN, whereas the reference kernel "
            "carries its state over. That does no harm if each call gets a whole sequence",
            f"To feed it a stream, {_USE_REFERENCE}",
        )


def _svdf(call: Call) -> Iterator[Fault]:
    """Its kernel for an int8 state takes no zero point for it, and clamps it to int16's range."""
    state = call.input(_SVDF_STATE)
    if state.type == "int8":
        cause = "has an int8 state, which CMSIS-NN wraps around where the reference kernel clamps"
        if state.zero_point:
            cause = "has an int8 state whose zero point CMSIS-NN ignores, so its results are wrong"
        yield Fault(RESULTS_DIFFER, cause, f"Quantize its state to int16, {_OR_REFERENCE}")


CHECKS: Mapping[str, Check] = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "MAXIMUM": _extremum,
    "MINIMUM": _extremum,
    "PAD": _pad,
    "PADV2": _pad,
    "SVDF": _svdf,
    "TRANSPOSE": _transpose,
    "TRANSPOSE_CONV": _transpose_convolution,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
}
