"""Products, convolutions, pooling, resizing, reductions and normalizations."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from memplan.formats.onnx.rules.call import (
    Call,
    InvalidNodeError,
    NotStaticError,
    Rule,
    agreed,
    axis_of,
    broadcast,
    rules,
    with_dim,
)
from memplan.formats.onnx.values import (
    FLOAT,
    INT32,
    INT64,
    Dim,
    Dims,
    Upto,
    Value,
    monotone,
    most,
    product,
)


def matmul(left: Dims, right: Dims) -> Dims:
    agreed(left[-1], right[-2:][0])
    columns = right[-1:] if len(right) > 1 else ()
    return (*broadcast(left[:-2], right[:-2]), *left[-2:-1], *columns)


def transposed(dims: Dims, flag: int) -> Dims:
    """`dims` with the last two swapped, if the flag is set."""
    return (*dims[:-2], *dims[-2:][::-1]) if flag else dims


def gemm(call: Call, right: int) -> Dims:
    return matmul(
        transposed(call.dims(), call.attribute("transA", 0)),
        transposed(call.dims(right), call.attribute("transB", 0)),
    )


def _einsum(call: Call) -> Value:
    terms, arrow, result = call.attribute("equation").replace(" ", "").partition("->")
    lengths: dict[str, Dims] = {}
    for index, term in enumerate(terms.replace("...", ".").split(",")):
        dims = call.dims(index)
        for position, label in enumerate(term):
            width = len(dims) - (len(term) - 1 - position) if label == "." else 1
            if width < 0 or width > len(dims):
                raise InvalidNodeError(f"its input {index} has too few dims for its equation")
            lengths[label], dims = broadcast(lengths.get(label, ()), dims[:width]), dims[width:]
        if dims:
            raise InvalidNodeError(f"its input {index} has too many dims for its equation")
    if not arrow:  # the dots, then the letters that come once
        result = sorted(label for label in lengths if label == "." or terms.count(label) == 1)
    labels = "".join(result).replace("...", ".")
    lengths.setdefault(".", ())
    return Value(call.arg().element, tuple(dim for label in labels for dim in lengths[label]))


class _Window(NamedTuple):
    """A kernel along one spatial axis, and the padding that is stated for that axis."""

    size: int
    span: int
    """Its size once dilated."""
    stride: int
    before: int
    after: int


def _windows(call: Call, kernel: Sequence[Dim]) -> list[_Window]:
    rank = len(kernel)
    dilations, strides = (call.attribute(name, [1] * rank) for name in ("dilations", "strides"))
    pads = call.attribute("pads", [0] * 2 * rank)
    if call.attribute("auto_pad", "") == "VALID":
        pads = [0] * 2 * rank
    if not all(isinstance(length, int) for length in kernel):
        raise NotStaticError
    sizes = list(map(most, kernel))
    if min((*dilations, *strides, *sizes)) < 1:
        raise InvalidNodeError("its kernel, strides and dilations must be 1 or more")
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    columns = zip(sizes, spans, strides, pads[:rank], pads[rank:], strict=True)
    return [_Window(*each) for each in columns]


def _pads_to_same(call: Call) -> bool:
    return bool(call.attribute("auto_pad", "").startswith("SAME"))


def _places(window: _Window, length: int, rounds_up: bool = False, trims: bool = True) -> int:
    """How many times a window fits. With `trims`, none may start in the padding at the end."""
    stride, room = window.stride, window.before + length + window.after - window.span
    if not rounds_up:
        return (room if room >= 0 else min(room + stride - 1, 0)) // stride + 1
    count = -(-room // stride) + 1
    return count - (trims and (count - 1) * stride >= window.before + length)


def _standard_places(call: Call, window: _Window, length: int) -> int:
    if _pads_to_same(call):
        return -(-length // window.stride)
    rounds_up = call.attribute("ceil_mode", 0) and call.attribute("auto_pad", "") != "VALID"
    return _places(window, length, rounds_up, trims=call.node.version >= 22)


def _runtime_places(call: Call, window: _Window, length: int) -> int:
    """ONNX Runtime's pools pad for the undilated kernel, and always heed `ceil_mode`."""
    if _pads_to_same(call):
        padding = (-(-length // window.stride) - 1) * window.stride + window.size - length
        before = int((padding + (call.attribute("auto_pad") == "SAME_LOWER")) / 2)
        window = window._replace(before=before, after=padding - before)
    return _places(window, length, call.attribute("ceil_mode", 0))


def _pool_places(call: Call, window: _Window, dim: Dim) -> Dim:
    runtime = monotone(partial(_runtime_places, call, window), dim)
    if "." in call.node.op:  # the runtime's own operator
        return runtime
    return call.choose(monotone(partial(_standard_places, call, window), dim), runtime)


def convolution(call: Call, weights: int, element: int) -> Value:
    (batch, channels, *space), (filters, depth, *kernel) = call.dims(), call.dims(weights)
    agreed(channels, monotone(lambda each: int(each * call.attribute("group", 1)), depth))
    pairs = zip(_windows(call, kernel), space, strict=True)
    places = (monotone(partial(_standard_places, call, window), dim) for window, dim in pairs)
    return Value(element, (batch, filters, *places))


def _transposed_convolution(call: Call) -> Value:
    (batch, _, *space), (_, depth, *kernel) = call.dims(), call.dims(1)

    def spread(window: _Window, extra: int, dim: Dim) -> Dim:
        full = monotone(lambda length: (length - 1) * window.stride + window.span + extra, dim)
        if not _pads_to_same(call):
            return monotone(lambda length: length - window.before - window.after, full)
        same = product((dim, window.stride))
        return call.choose(same, monotone(min, same, full))  # the runtime only ever crops

    extras = call.attribute("output_padding", [0] * len(space))
    dims = call.attribute("output_shape", [])[-len(space) :] or [
        spread(*axis) for axis in zip(_windows(call, kernel), extras, space, strict=True)
    ]
    filters = monotone(lambda each: int(each * call.attribute("group", 1)), depth)
    return Value(call.arg().element, (batch, filters, *dims))


def pooled(call: Call, is_global: bool = False) -> Value:
    dims = call.dims()
    first = 1 if call.attribute("channels_last", 0) else 2
    space = dims[first : first + len(dims) - 2]
    places: Dims = (1,) * len(space)
    if not is_global:
        pairs = zip(_windows(call, call.attribute("kernel_shape")), space, strict=True)
        places = tuple(_pool_places(call, *pair) for pair in pairs)
    return Value(call.arg().element, (*dims[:first], *places, *dims[first + len(space) :]))


def _resize(call: Call) -> Value:
    dims = list(call.dims())
    axes = [axis_of(axis, len(dims)) for axis in call.attribute("axes", range(len(dims)))]
    if call.has(3) and call.arg(3).count:
        sizes = call.extents(3)
        if (policy := call.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            sizes = _in_proportion([dims[axis] for axis in axes], sizes, policy)
    else:
        scales = call.numbers(2 if call.has(2) else 1, "scales") or []
        columns = zip(axes, scales, _cropped_shares(call, len(axes)), strict=True)
        sizes = [_scaled(call, dims[axis], scale, share) for axis, scale, share in columns]
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = size
    return Value(call.arg().element, tuple(dims))


def _cropped_shares(call: Call, count: int) -> list[float]:
    """The part of each axis that the region of interest covers. It may be more than the whole."""
    crops = call.attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    if not (crops and call.has(1) and call.arg(1).count):
        return [1.0] * count
    region = call.contents(1).ravel()
    return list(map(float, abs(region[len(region) // 2 :] - region[: len(region) // 2])))


def _scaled(call: Call, dim: Dim, scale: float, share: float) -> Dim:
    """ONNX Runtime ignores the region, and multiplies in single precision, where 10 * 0.7 is 7."""
    if scale == share == 1:
        return dim
    return call.choose(
        monotone(lambda length: int(length * share * scale), dim),
        monotone(lambda length: int(np.float32(scale) * np.float32(length)), dim),
    )


def _in_proportion(dims: list[Dim], sizes: list[Dim], policy: str) -> list[Dim]:
    if any(isinstance(dim, Upto) for dim in (*dims, *sizes)):
        raise NotStaticError
    ratios = np.array(sizes, np.float32) / np.array(dims, np.float32)
    scale = ratios.min() if policy == "not_larger" else ratios.max()
    return [int(float(scale * np.float32(most(dim))) + 0.5) for dim in dims]


def _reduced(call: Call, axes: Sequence[int], element: int) -> Value:
    dims, keeps = call.dims(), call.attribute("keepdims", 1) == 1
    gone = {axis_of(axis, len(dims)) for axis in axes}
    kept = (1 if i in gone else dim for i, dim in enumerate(dims) if keeps or i not in gone)
    return Value(element, tuple(kept))


def _reduce(call: Call) -> Value:
    axes = None if call.has(1) and not call.arg(1).count else call.numbers(1, "axes")
    if not axes and call.attribute("noop_with_empty_axes", 0):
        return call.arg().like()
    return _reduced(call, axes or range(len(call.dims())), call.arg().element)


def layer_normalization(call: Call) -> list[Value]:
    """The result has the type of the scale, which may be wider than that of the input."""
    result = call.arg().like(call.arg(1).element)
    if len(call.node.outputs) == 1:
        return [result]
    dims = call.dims()
    axis = call.axis(len(dims), -1)
    statistic = Value(call.attribute("stash_type", FLOAT), dims[:axis] + (1,) * len(dims[axis:]))
    return [result, statistic, statistic]


def recurrent(call: Call) -> list[Value]:
    steps, batch, _ = call.dims()
    ways = 2 if call.attribute("direction", "") == "bidirectional" else 1
    width = call.node.attributes.get("hidden_size") or call.dims(2)[-1]
    history: Dims = (steps, ways, batch, width)
    state: Dims = (ways, batch, width)
    if call.attribute("layout", 0):
        batch, steps = steps, batch
        history, state = (batch, steps, ways, width), (batch, ways, width)
    return [Value(call.arg().element, dims) for dims in (history, state, state)]


def _roi_align(call: Call) -> Value:
    size = (call.attribute(name, 1) for name in ("output_height", "output_width"))
    return Value(call.arg().element, (call.dims(1)[0], call.dims()[1], *size))


def _top_k(call: Call) -> list[Value]:
    dims, (k,) = call.dims(), call.extents(1, "k")
    axis = call.axis(len(dims), -1)
    k = k if isinstance(k, int) else Upto(min(k.most, most(dims[axis])))
    best = call.arg().rearranged(with_dim(dims, axis, k))
    return [best, best.like(INT64)]


RULES: dict[str, Rule] = {
    "MatMul": lambda call: Value(call.arg().element, matmul(call.dims(), call.dims(1))),
    "MatMulInteger": lambda call: Value(INT32, matmul(call.dims(), call.dims(1))),
    "QLinearMatMul": lambda call: Value(call.arg(7).element, matmul(call.dims(), call.dims(3))),
    "Gemm": lambda call: Value(call.arg().element, gemm(call, 1)),
    "Einsum": _einsum,
    "Conv": lambda call: convolution(call, 1, call.arg().element),
    "ConvInteger": lambda call: convolution(call, 1, INT32),
    "QLinearConv": lambda call: convolution(call, 3, call.arg(7).element),
    "ConvTranspose": _transposed_convolution,
    "MaxPool": lambda call: (pooled(call), pooled(call).like(INT64)),
    **rules(pooled, "AveragePool LpPool"),
    **rules(partial(pooled, is_global=True), "GlobalAveragePool GlobalLpPool GlobalMaxPool"),
    **rules(_resize, "Resize Upsample"),
    **rules(_reduce, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean"),
    **rules(_reduce, "ReduceMin ReduceProd ReduceSum ReduceSumSquare"),
    **rules(lambda call: _reduced(call, [call.attribute("axis", 0)], INT64), "ArgMax ArgMin"),
    **rules(
        layer_normalization, "LayerNormalization RMSNormalization SimplifiedLayerNormalization"
    ),
    **rules(recurrent, "GRU LSTM RNN"),
    "BatchNormalization": lambda call: [call.arg().like(), *[call.arg(3).like()] * 4],
    "GridSample": lambda call: Value(call.arg().element, call.dims()[:2] + call.dims(1)[1:-1]),
    "RoiAlign": _roi_align,
    "TopK": _top_k,
}
