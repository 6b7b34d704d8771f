"""The operators that can compute some rows of their output from some rows of their inputs."""

from collections.abc import Iterator
from itertools import count
from struct import unpack_from
from typing import NamedTuple

import numpy as np

from memplan.formats.tflite.graph import ABSENT, Node, Tensor
from memplan.formats.tflite.opcodes import ELEMENTWISE, RESHAPES
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.shapes import SAME, VALID, window_count
from memplan.targets.tflm.rewrites.editing import editable_operators
from memplan.targets.tflm.rewrites.tile.series import image_shape, is_series

# A strip may carry rows of meaningless values, and these kernels fail on some values.
_PARTIAL = {"DIV", "LOG", "RSQRT", "SQRT"}
_ROW_BY_ROW = (ELEMENTWISE - _PARTIAL) | {"CONCATENATION", "DEQUANTIZE", "PRELU", "QUANTIZE"}
_CONVOLUTIONS = "CONV_2D", "DEPTHWISE_CONV_2D"
_POOLS = "AVERAGE_POOL_2D", "MAX_POOL_2D"
_MOST_EXACT = 2**23
_MOST_STRIDE = 64
"""The search for a strip that is in step takes time with the stride's square."""


class Rows(NamedTuple):
    """Numbered as in the whole tensor."""

    start: int
    stop: int

    @property
    def height(self) -> int:
        return self.stop - self.start

    def covers(self, other: "Rows") -> bool:
        return self.start <= other.start and other.stop <= self.stop

    def hull(self, other: "Rows | None") -> "Rows":
        if other is None:
            return self
        return Rows(min(self.start, other.start), max(self.stop, other.stop))


class Window(NamedTuple):
    """A convolution or a pool along one axis."""

    size: int
    """The input's size along this axis."""
    span: int
    stride: int
    padding: int

    def outputs(self, size: int) -> int:
        return window_count(size, self.span, self.stride, self.padding)

    def margins(self, size: int) -> tuple[int, int]:
        """The padding that the kernel assumes before and after an input of this size."""
        total = max((self.outputs(size) - 1) * self.stride + self.span - size, 0)
        return total // 2, total - total // 2

    def reach(self, outputs: Rows) -> Rows:
        """What their windows cover, padding included."""
        before = self.margins(self.size)[0]
        last = (outputs.stop - 1) * self.stride - before
        return Rows(outputs.start * self.stride - before, last + self.span)

    def reads(self, outputs: Rows) -> Rows:
        start, stop = self.reach(outputs)
        return Rows(max(start, 0), min(stop, self.size))

    def writes(self, inputs: Rows) -> Rows | None:
        """What the unchanged operator gives for a strip. None if its windows are out of step.

        The kernel takes the strip's ends for the image's. So a row is right only if the strip has
        all that it `reads`, and then it has the same taps and the same count as in the whole.
        """
        shift = inputs.start - self.margins(inputs.height)[0] + self.margins(self.size)[0]
        start, misstep = divmod(shift, self.stride)
        rows = Rows(start, start + self.outputs(inputs.height))
        return None if misstep or not Rows(0, self.outputs(self.size)).covers(rows) else rows

    def reads_in_step(self, outputs: Rows) -> Rows:
        """The fewest rows for which the unchanged operator gives these. All of them always do."""
        start, stop = self.reads(outputs)
        strips = (
            Rows(max(start - above, 0), min(stop + more - above, self.size))
            for more in count()
            for above in range(more + 1)
        )
        return next(s for s in strips if (rows := self.writes(s)) and rows.covers(outputs))


class Layer(NamedTuple):
    """Without a window, a border or repeats, it gives each row from the same row of its images.

    A layer on series is described as it is once they are turned.
    """

    images: tuple[int, ...]
    """The inputs that are cut into rows. Every strip reads the others whole."""
    output: int
    window: Window | None = None
    """The window along the rows, for a convolution or a pool."""
    sides: tuple[int, int] | None = None
    """If a PAD can stand in for its own padding, the columns that this has left and right."""
    border: tuple[int, ...] = ()
    """For a PAD, what it adds before and after each dimension."""
    repeats: int = 0
    """For a resizing, how many rows it makes of each."""
    is_view: bool = False
    """Whether it only reshapes a tensor into one with the same image, so that strips omit it."""


def layers_of(model: Model) -> list[Layer | None]:
    """For each operator of the main graph. None for one that must run whole."""
    editable = editable_operators(model)
    return [
        _layer(model, node) if position in editable else None
        for position, node in enumerate(model.graphs[0].nodes)
    ]


def _layer(model: Model, node: Node) -> Layer | None:
    if len(node.outputs) != 1 or node.operand(0) == ABSENT or node.flaw:
        return None
    tensors, layer = model.tensors, None
    if not _is_image(tensors[node.outputs[0]]):
        return None
    if node.kind in _ROW_BY_ROW:
        layer = _row_by_row(model, node)
    elif _is_image(tensors[node.inputs[0]]) and all(tensors[i].data for i in node.inputs[1:]):
        x, y = tensors[node.inputs[0]], tensors[node.outputs[0]]
        if node.kind in RESHAPES:
            layer = _view(model, node)
        elif len(x.shape) != len(y.shape) or is_series(x.shape) != is_series(y.shape):
            return None
        elif node.kind == "PAD":
            layer = _pad(model, node)
        elif node.kind == "RESIZE_NEAREST_NEIGHBOR":
            layer = _enlargement(model, node)
        elif node.kind in _CONVOLUTIONS + _POOLS:
            layer = _windowed(model, node)
    is_sound = layer and layer.images and all(_is_image(tensors[i]) for i in layer.images)
    return layer if is_sound and not any(tensors[i].is_variable for i in node.inputs) else None


def _is_image(tensor: Tensor) -> bool:
    """Whether SLICE, PAD and CONCATENATION take it, and each of its rows is contiguous."""
    if len(image_shape(tensor.shape)) != 4 or tensor.shape[0] != 1 or min(tensor.shape) < 1:
        return False
    if tensor.is_constant or tensor.is_variable or tensor.shape != tensor.stored_shape:
        return False
    if tensor.type == "int8":
        return tensor.scales == 1 and -128 <= tensor.zero_point <= 127
    return tensor.type == "float32" or (tensor.type == "int16" and tensor.is_symmetric)


def _row_by_row(model: Model, node: Node) -> Layer | None:
    """An input is as high as the output, or else is the same for every row."""
    shape = model.tensors[node.outputs[0]].shape
    down = -2 if is_series(shape) else -3
    inner_axes = *range(down + 1, 0), *range(len(shape) + down + 1, len(shape))
    if node.kind == "CONCATENATION" and node.options["axis"] not in inner_axes:
        return None
    heights = {i: (1, 1, 1, *model.tensors[i].shape)[down] for i in node.inputs}
    if set(heights.values()) - {1, shape[down]}:
        return None
    return Layer(tuple(i for i, height in heights.items() if height > 1), node.outputs[0])


def _view(model: Model, node: Node) -> Layer | None:
    """The kernel copies bytes, which stand for other values if the quantization changes."""

    def form(x: Tensor) -> object:
        scales = model.data[x.scales_start : x.scales_start + 4 * x.scales]
        return image_shape(x.shape), x.type, x.zero_point, scales

    is_same = form(model.tensors[node.inputs[0]]) == form(model.tensors[node.outputs[0]])
    return Layer(node.inputs[:1], node.outputs[0], is_view=True) if is_same else None


def _pad(model: Model, node: Node) -> Layer | None:
    x, paddings, y = (model.tensors[i] for i in (node.inputs[0], node.inputs[-1], node.outputs[0]))
    if (
        len(node.operands) != 2
        or paddings.type != "int32"
        or len(paddings.data) != 8 * len(x.shape)
    ):
        return None
    border = unpack_from(f"<{2 * len(x.shape)}i", model.data, paddings.data.start)
    shape = tuple(map(sum, zip(x.shape, border[::2], border[1::2], strict=True)))
    if min(border) < 0 or shape != y.shape:
        return None
    if is_series(x.shape):
        border = (0, 0, *border[-4:-2], 0, 0, *border[-2:])
    return Layer(node.inputs[:1], node.outputs[0], border=border)


def _enlargement(model: Model, node: Node) -> Layer | None:
    """The kernel finds its rows in floating point, which is exact for a power of two."""
    x, size, y = (model.tensors[i] for i in (node.inputs[0], node.inputs[-1], node.outputs[0]))
    if len(node.operands) != 2 or size.type != "int32" or len(size.data) != 8:
        return None
    height = image_shape(y.shape)[1]
    repeats, rest = divmod(height, image_shape(x.shape)[1])
    if rest or repeats.bit_count() != 1 or height > _MOST_EXACT or node.options["align_corners"]:
        return None
    if len(y.shape) != 4 or unpack_from("<2i", model.data, size.data.start) != y.shape[1:3]:
        return None
    return Layer(node.inputs[:1], node.outputs[0], repeats=repeats)


def _windowed(model: Model, node: Node) -> Layer | None:
    windows, shape = list(_windows(model, node)), model.tensors[node.outputs[0]].shape
    if len(shape) != 4 or tuple(window.outputs(window.size) for window in windows) != shape[1:3]:
        return None
    down, across = reversed(windows) if is_series(shape) else windows
    if is_series(shape) and (
        across.span > 1 or any(model.tensors[i].is_sparse for i in node.inputs)
    ):
        return None  # its weights would have to be stored in another order
    may_pad = node.kind in _CONVOLUTIONS and _ignores_zeros(model, model.tensors[node.inputs[1]])
    sides = across.margins(across.size) if may_pad and down.padding == SAME else None
    return Layer(node.inputs[:1], node.outputs[0], down, sides)


def _windows(model: Model, node: Node) -> Iterator[Window]:
    """The windows along the rows and the columns. One with invalid options is left out."""
    options, sizes = node.options, model.tensors[node.inputs[0]].shape[1:3]
    if node.kind in _POOLS:
        taps, dilations = (options["filter_height"], options["filter_width"]), (1, 1)
    elif node.operand(1) != ABSENT and len(shape := model.tensors[node.inputs[1]].shape) == 4:
        taps, dilations = (shape[1], shape[2]), (options["dilation_h"], options["dilation_w"])
    else:
        return
    strides = options["stride_h"], options["stride_w"]
    for size, length, dilation, stride in zip(sizes, taps, dilations, strides, strict=True):
        is_known = options["padding"] in (SAME, VALID)
        if is_known and min(length, dilation) > 0 and 0 < stride <= _MOST_STRIDE:
            yield Window(size, (length - 1) * dilation + 1, stride, options["padding"])


def _ignores_zeros(model: Model, weights: Tensor) -> bool:
    """A kernel skips its own padding, but multiplies a PAD's, and 0 times infinity is not 0."""
    if weights.type != "float32":
        return True
    values = np.frombuffer(model.data, "<f4", len(weights.data) // 4, weights.data.start)
    return bool(np.isfinite(values).all())
