"""The CMSIS-NN kernels that need more room than the reference ones. No rule here allows less.

A kernel that reads several elements or pixels before it stores any, in the reference kernel's
order, needs nothing more. That covers those that first copy their windows to scratch (im2col), the
average pool, softmax and the element-wise ones. Floats run on the reference kernels.

Each rule is for one build. The kernels of 2022, which some SDKs have, differ in the convolutions.
Where those SDKs keep a reference kernel, as for `PAD`, the stricter rule here holds for it too.
Pico's matrix product shares the output channels between two cores. Where there are enough of them
for that, `_matrix_product` keeps the product's output wholly clear of its input.
"""

from collections.abc import Iterable, Iterator

from memplan.core.units import align_up
from memplan.targets.tflm.faults.cmsis_nn import reads_past_row
from memplan.targets.tflm.kernels import cmsis_nn as choice
from memplan.targets.tflm.kernels.base import Call, Convolution
from memplan.targets.tflm.kernels.older import has_int16_im2col
from memplan.targets.tflm.overlaps import movement, reference, windows
from memplan.targets.tflm.overlaps.base import SafeDistance, expect, first_input
from memplan.targets.tflm.quirks import Quirk

QUIRKS = frozenset({Quirk.CMSIS_NN_2022, Quirk.NO_DEPTHWISE_AS_CONVOLUTION})
"""All that these rules ask of an SDK."""

_MVE_PIXELS = 4
_SCALAR_CHANNELS = 2
_PADDED_RANK = 4


def _convolution(call: Call) -> Iterable[SafeDistance]:
    conv, x = windows.convolution(call), call.input()
    expect(x.type == "float32" or conv.channels == conv.filter_channels)  # groups are outermost
    if x.type == "int8":
        return [SafeDistance(first_input(call), _int8_convolution(conv, call))]
    if x.type == "int16" and call.sdk.has_early_kernels:
        # Without im2col, output channels are outermost.
        expect(has_int16_im2col(conv, call.variant))
    return reference.RULES["CONV_2D"].distances(call)


def _int8_convolution(conv: Convolution, call: Call) -> int:
    least, is_early = windows.in_order(conv), call.sdk.has_early_kernels
    is_strided = (conv.rows.stride, conv.columns.stride) != (1, 1)
    if choice.is_pointwise(conv) and not (is_early and is_strided):
        return max(least, _matrix_product(conv, call.variant))
    if call.variant == "mve" and choice.is_one_row(conv, is_early):
        expect(is_early or not reads_past_row(conv))
        # A matrix product on the input itself, four pixels at a time, from any pixel on.
        return max(least, windows.pixel_distance(conv) + _MVE_PIXELS * conv.output_channels - 1)
    return least


def _matrix_product(conv: Convolution, variant: str) -> int:
    """A pointwise convolution is one product for each row, or for all rows if it has no stride."""
    filters, columns = conv.output_channels, conv.columns
    if conv.rows.stride == columns.stride == 1:
        count = conv.batches * conv.rows.output * columns.output
        conv = windows.pointwise_row(count, conv.channels, filters)
    count = conv.columns.output
    if variant != "mve":
        # Each pair of output channels takes a pass over all the pixels.
        return windows.row_distance(conv) + (count * filters if filters > _SCALAR_CHANNELS else 0)
    if count < _MVE_PIXELS:
        return 0
    # Each output channel takes a pass over four pixels. Those left over are done in order.
    last_group = (count // _MVE_PIXELS - 1) * _MVE_PIXELS
    column_distance = max(last_group * (filters - columns.stride * conv.channels), 0)
    return windows.row_distance(conv) + column_distance + _MVE_PIXELS * filters - 1


def _depthwise(call: Call) -> Iterable[SafeDistance]:
    conv, number = windows.depthwise(call), first_input(call)
    if call.input().type == "int8" and call.variant == "mve":
        if choice.depthwise_is_convolution(conv, call):
            return [SafeDistance(number, _int8_convolution(conv, call))]
        if choice.depthwise_is_optimized(conv) and conv.channels > choice.MVE_CHANNEL_BLOCK:
            # Each block of channels takes a pass over the image, and may overwrite only its own.
            least = align_up(windows.in_order(conv), conv.channels)
            return [SafeDistance(number, least, multiple=conv.channels)]
    return reference.RULES["DEPTHWISE_CONV_2D"].distances(call)


def _fully_connected(call: Call) -> Iterable[SafeDistance]:
    if call.input().type == "int8" and choice.dense_is_convolution(call):
        return [SafeDistance(first_input(call), _int8_convolution(windows.dense(call), call))]
    return reference.RULES["FULLY_CONNECTED"].distances(call)


def _max_pool(call: Call) -> Iterable[SafeDistance]:
    """It copies a window's first pixel to the output with `memcpy`, and then raises it there."""
    x = call.input()
    if x.type == "float32":
        return reference.RULES["MAX_POOL_2D"].distances(call)
    conv, number = windows.pool(call), first_input(call)
    in_place = windows.pixel_distance(conv) * x.element_bytes
    clear = in_place + conv.channels * x.element_bytes
    return [SafeDistance(number, in_place, in_place), SafeDistance(number, clear)]


def _pad(call: Call) -> Iterator[SafeDistance]:
    """A `memcpy` for each row, or for each pixel if the channels are padded."""
    x, y = call.input(), call.output()
    if x.type != "int8":
        yield from movement.pad(call)
        return
    expect(len(x.shape) <= _PADDED_RANK)
    number, (first_distance, last_distance) = first_input(call), movement.pad_distances(call)
    *_, width, channels = (1, *x.shape)
    if first_distance == last_distance:
        yield SafeDistance(number, last_distance, last_distance)
    yield SafeDistance(number, last_distance + channels * (width if channels == y.shape[-1] else 1))


RULES = {
    kind: reference.RULES[kind]._replace(distances=distances)
    for kind, distances in {
        "CONV_2D": _convolution,
        "DEPTHWISE_CONV_2D": _depthwise,
        "FULLY_CONNECTED": _fully_connected,
        "MAX_POOL_2D": _max_pool,
        "PAD": _pad,
        "PADV2": _pad,
    }.items()
}
