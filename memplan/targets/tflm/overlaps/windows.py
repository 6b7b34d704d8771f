"""The geometry of layers that make each output pixel from a window of the input.

Distances here count elements. A pixel's distance is the index of its first output element minus
that of the lowest input element in its window. It is a sum of terms for the batch, the row and the
column, so the largest distance is found one axis at a time.
"""

from memplan.formats.tflite.shapes import window_count
from memplan.targets.tflm.kernels.base import Axis, Call, Convolution
from memplan.targets.tflm.overlaps.base import expect

_MOST_EXTENT = 0xFFFF  # CMSIS-NN holds extents in 16 bits


def convolution(call: Call) -> Convolution:
    conv = _checked(call, Convolution.of(call))
    expect_weights(call, rank=4)
    groups, rest = divmod(conv.channels, conv.filter_channels)
    expect(call.input(1).shape[0] == conv.output_channels)
    expect(not rest and conv.output_channels % groups == 0)
    return conv


def depthwise(call: Call) -> Convolution:
    """As a convolution with a group for each input channel."""
    conv = _checked(call, Convolution.of(call))
    expect_weights(call, rank=4)
    expect(conv.filter_channels == conv.output_channels)
    expect(conv.output_channels == conv.channels * call.options["depth_multiplier"])
    return conv._replace(filter_channels=1)


def pool(call: Call) -> Convolution:
    """As a depthwise convolution."""
    batches, _, _, channels = call.input().shape
    rows = Axis.of(call, 1, call.options["filter_height"])
    columns = Axis.of(call, 2, call.options["filter_width"])
    expect(call.output().shape[3] == channels)
    return _checked(call, Convolution(rows, columns, batches, channels, 1, channels))


def dense(call: Call) -> Convolution:
    """As a pointwise convolution on one row of pixels."""
    expect_weights(call, rank=2)
    units, depth = call.input(1).shape
    count = call.input().elements // depth
    expect(call.input().elements == count * depth and call.output().elements == count * units)
    expect(call.output().shape[-1] == units)
    return pointwise_row(count, depth, units)


def pointwise_row(count: int, channels: int, output_channels: int) -> Convolution:
    rows, columns = (Axis(size, 1, size, 1, 1, 0) for size in (1, count))
    return Convolution(rows, columns, 1, channels, channels, output_channels)


def expect_weights(call: Call, rank: int) -> None:
    """Packed weights have kernels of their own."""
    weights = call.input(1)
    expect(len(weights.shape) == rank)
    expect(weights.type == ("float32" if call.input().type == "float32" else "int8"))


def _checked(call: Call, conv: Convolution) -> Convolution:
    x, y = call.input().shape, call.output().shape
    expect(len(x) == len(y) == 4 and x[0] == y[0] and max(x + y) <= _MOST_EXTENT)
    padding = call.options["padding"]
    expect(padding in (0, 1))
    for axis in conv.rows, conv.columns:
        span = (axis.filter - 1) * axis.dilation + 1
        expect(min(axis.filter, axis.stride, axis.dilation) >= 1)
        expect(max(span, axis.stride) <= _MOST_EXTENT)
        expect(axis.output == window_count(axis.input, span, axis.stride, padding))
    return conv


def in_order(conv: Convolution) -> int:
    """The least safe distance for a kernel that computes and stores each element in turn."""
    groups = conv.channels // conv.filter_channels
    in_first_group = conv.output_channels // groups - 1
    in_last_group = conv.output_channels - 1 - (conv.channels - conv.filter_channels)
    return pixel_distance(conv) + max(in_first_group, in_last_group)


def pixel_distance(conv: Convolution) -> int:
    """The largest distance of any pixel."""
    return row_distance(conv) + _axis_distance(conv.columns, conv.output_channels, conv.channels)


def row_distance(conv: Convolution) -> int:
    """The largest distance between a row of the output and the first input row that it reads."""
    written = conv.columns.output * conv.output_channels
    read = conv.columns.input * conv.channels
    by_batch = conv.rows.output * written - conv.rows.input * read
    return max((conv.batches - 1) * by_batch, 0) + _axis_distance(conv.rows, written, read)


def _axis_distance(axis: Axis, written: int, read: int) -> int:
    """`written` and `read` are the sizes of a place along the axis, in the output and the input."""

    def distance_at(place: int) -> int:
        origin = place * axis.stride - axis.padding
        first_tap = origin if origin >= 0 else origin % axis.dilation
        return place * written - first_tap * read

    # Once the window has left the padding, the distance changes evenly, so its ends are enough.
    padded = min(axis.output, axis.padding // axis.stride + 2)
    return max(map(distance_at, [*range(padded), axis.output - 1]))
