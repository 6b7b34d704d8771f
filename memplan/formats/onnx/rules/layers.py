"""Products, convolutions, pooling, resizing, reductions and normalizations."""

from collections.abc import Sequence
from functools import partial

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


def _windows(call: Call, kernel: Sequence[Dim]) -> list[tuple[int, int, int, int]]:
    """Per spatial axis: the span of the kernel, the stride, and the padding before and after."""
    rank = len(kernel)
    dilations, strides = (call.attribute(name, [1] * rank) for name in ("dilations", "strides"))
    pads = call.attribute("pads", [0] * 2 * rank)
    if call.attribute("auto_pad", "") == "VALID":
        pads = [0] * 2 * rank
    if not all(isinstance(length, int) for length in kernel):
        raise NotStaticError
    if min((*dilations, *strides, *map(most, kernel))) < 1:
        raise InvalidNodeError("its kernel, strides and dilations must be 1 or more")
    spans = [(most(k) - 1) * dilation + 1 for k, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(spans, strides, pads[:rank], pads[rank:], strict=True))


def window_counts(call: Call, dims: Dims, kernel: Sequence[Dim]) -> Dims:
    """The places that a kernel takes along each of the spatial `dims`."""

    def places(span: int, stride: int, before: int, after: int, length: int) -> int:
        if call.attribute("auto_pad", "").startswith("SAME"):
            return -(-length // stride)
        room = before + length + after - span
        if not call.attribute("ceil_mode", 0):
            return (room if room >= 0 else min(room + stride - 1, 0)) // stride + 1
        count = -(-room // stride) + 1
        return count - ((count - 1) * stride >= before + length)  # none starts in the padding

    pairs = zip(dims, _windows(call, kernel), strict=True)
    return tuple(monotone(partial(places, *window), dim) for dim, window in pairs)


def convolution(call: Call, weights: int, element: int) -> Value:
    (batch, channels, *space), (filters, depth, *kernel) = call.dims(), call.dims(weights)
    agreed(channels, monotone(lambda each: int(each * call.attribute("group", 1)), depth))
    return Value(element, (batch, filters, *window_counts(call, tuple(space), kernel)))


def _transposed_convolution(call: Call) -> Value:
    (batch, _, *space), (_, depth, *kernel) = call.dims(), call.dims(1)

    def spread(span: int, stride: int, before: int, after: int, extra: int, length: int) -> int:
        full = (length - 1) * stride + span + extra
        is_same = call.attribute("auto_pad", "").startswith("SAME")
        return min(full, length * stride) if is_same else full - before - after

    extras = call.attribute("output_padding", [0] * len(space))
    dims = call.attribute("output_shape", [])[-len(space) :] or [
        monotone(partial(spread, *window, extra), dim)
        for dim, window, extra in zip(space, _windows(call, kernel), extras, strict=True)
    ]
    filters = monotone(lambda each: int(each * call.attribute("group", 1)), depth)
    return Value(call.arg().element, (batch, filters, *dims))


def pooled(call: Call, is_global: bool = False) -> Value:
    dims = call.dims()
    first = 1 if call.attribute("channels_last", 0) else 2
    space = dims[first : first + len(dims) - 2]
    places = (
        (1,) * len(space)
        if is_global
        else window_counts(call, space, call.attribute("kernel_shape"))
    )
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
        pairs = zip(axes, scales, strict=True)
        sizes = [monotone(partial(_scaled, scale), dims[axis]) for axis, scale in pairs]
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = size
    return Value(call.arg().element, tuple(dims))


def _scaled(scale: float, length: int) -> int:
    """Runtimes multiply in single precision, where 10 * 0.7 is 7; in double it is 6.99."""
    return length if scale == 1 else int(np.float32(scale) * np.float32(length))


def _in_proportion(dims: list[Dim], sizes: list[Dim], policy: str) -> list[Dim]:
    if any(isinstance(dim, Upto) for dim in (*dims, *sizes)):
        raise NotStaticError
    ratios = np.array(sizes, np.float32) / np.array(dims, np.float32)
    scale = ratios.min() if policy == "not_larger" else ratios.max()
    return [int(float(scale * np.float32(most(dim))) + 0.5) for dim in dims]


def _reduced(call: Call, axes: Sequence[int], element: int) -> Value:
    dims, keeps = call.dims(), call.attribute("keepdims", 1)
    gone = {axis_of(axis, len(dims)) for axis in axes}
    kept = (1 if i in gone else dim for i, dim in enumerate(dims) if keeps or i not in gone)
    return Value(element, tuple(kept))


def _reduce(call: Call) -> Value:
    axes = None if call.has(1) and not call.arg(1).count else call.numbers(1, "axes")
    if not axes and call.attribute("noop_with_empty_axes", 0):
        return call.arg().like()
    return _reduced(call, axes or range(len(call.dims())), call.arg().element)


def layer_normalization(call: Call) -> list[Value]:
    if len(call.node.outputs) == 1:
        return [call.arg().like()]
    dims = call.dims()
    axis = call.axis(len(dims), -1)
    statistic = Value(call.attribute("stash_type", FLOAT), dims[:axis] + (1,) * len(dims[axis:]))
    return [call.arg().like(), statistic, statistic]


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
    **rules(layer_normalization, "LayerNormalization SimplifiedLayerNormalization"),
    **rules(recurrent, "GRU LSTM RNN"),
    "BatchNormalization": lambda call: [call.arg().like(), *[call.arg(3).like()] * 4],
    "GridSample": lambda call: Value(call.arg().element, call.dims()[:2] + call.dims(1)[1:-1]),
    "RoiAlign": _roi_align,
    "TopK": _top_k,
}
