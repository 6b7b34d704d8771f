"""Operators that make, rearrange, join or cut tensors."""

from dataclasses import replace
from math import ceil, prod
from operator import add, floordiv, mul

import numpy as np

from memplan.formats.onnx.rules.call import (
    Call,
    InvalidNodeError,
    NotStaticError,
    Rule,
    agreed,
    axis_of,
    broadcast,
    with_dim,
)
from memplan.formats.onnx.values import (
    ENDLESS,
    FLOAT,
    INT64,
    STRING,
    Dim,
    Dims,
    Upto,
    Value,
    either,
    monotone,
    most,
    product,
    total,
)

RESHAPES = "Flatten Identity Reshape Squeeze Unsqueeze"
_LITERALS = {
    "value_float": (FLOAT, np.float32),
    "value_int": (INT64, np.int64),
    "value_string": (STRING, object),
}


def _constant(call: Call) -> Value:
    ((name, given),) = call.node.attributes.items()
    if isinstance(given, Value):
        return given
    element, dtype = _LITERALS[name.removesuffix("s")]
    contents = np.array(given, dtype)
    return Value(element, contents.shape, contents=contents)


def _measured(dims: Dims, shape: tuple[int, ...]) -> Value:
    """The dims themselves as a tensor."""
    least = np.array([dim if isinstance(dim, int) else 0 for dim in dims], np.int64).reshape(shape)
    ceiling = np.array([most(dim) for dim in dims], np.int64).reshape(shape)
    exact = all(isinstance(dim, int) for dim in dims)
    return Value(INT64, shape, contents=least, ceiling=None if exact else ceiling)


def _shape(call: Call) -> Value:
    dims = call.dims()[call.attribute("start", 0) : call.node.attributes.get("end")]
    return _measured(dims, (len(dims),))


def _size(call: Call) -> Value:
    data = call.arg()
    return _measured((data.count if data.is_exact else Upto(data.count),), ())


def _reshape(call: Call) -> Value:
    data = call.arg()
    try:
        dims = call.extents(1, "shape")
    except NotStaticError:
        return data.rearranged(None)
    for axis, dim in enumerate(() if call.attribute("allowzero", 0) else dims):
        if dim == 0:
            dims[axis] = Upto() if data.dims is None else data.dims[axis]
        elif isinstance(dim, Upto) and data.shape is not None and axis < len(data.shape):
            dims[axis] = either(dim, data.shape[axis])  # if it turns out 0, it copies the input's
    if -1 in dims:
        rest = product(with_dim(tuple(dims), dims.index(-1)))
        exact = data.is_exact and isinstance(rest, int)
        dims[dims.index(-1)] = data.count // max(most(rest), 1) if exact else _rest(data, dims)
    result = data.rearranged(dims)
    if result.is_exact and data.is_exact and result.count != data.count:
        raise InvalidNodeError(f"{data.count:,} elements do not fill the dims {dims}")
    return result


def _rest(data: Value, dims: list[Dim]) -> Dim:
    return Upto(data.count // max(prod(d for d in dims if isinstance(d, int) and d != -1), 1))


def _flatten(call: Call) -> Value:
    if (dims := call.arg().dims) is None:
        return call.arg().rearranged((Upto(), Upto()))
    axis = call.attribute("axis", 1)
    return call.arg().rearranged((product(dims[:axis]), product(dims[axis:])))


def _squeeze(call: Call) -> Value:
    data = call.arg()
    if data.dims is None or (call.has(1) and call.arg(1).known is None):
        return data.rearranged(None)
    if axes := call.numbers(1, "axes"):
        gone = {axis_of(axis, len(data.dims)) for axis in axes}
        agreed(1, *(data.dims[axis] for axis in gone))
        return data.rearranged([dim for axis, dim in enumerate(data.dims) if axis not in gone])
    return data.rearranged([dim for dim in data.dims if dim != 1] if data.is_exact else None)


def _unsqueeze(call: Call) -> Value:
    data = call.arg()
    if data.dims is None or (call.has(1) and call.arg(1).known is None):
        return data.rearranged(None)
    dims, axes = list(data.dims), call.numbers(1, "axes") or []
    for axis in sorted(axis_of(axis, len(dims) + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return data.rearranged(dims)


def _transpose(call: Call) -> Value:
    data = call.arg()
    if data.dims is None:
        return data.like()
    order = call.attribute("perm", range(len(data.dims))[::-1])
    if sorted(order) != list(range(len(data.dims))):
        raise InvalidNodeError(f"{order} is not an order of its axes")
    return data.rearranged([data.dims[axis] for axis in order])


def concatenated(parts: list[Value], axis: int) -> Value:
    count = sum(part.count for part in parts)
    shapes = [part.dims for part in parts if part.dims is not None]
    if len(shapes) < len(parts):
        return Value(parts[0].element).capped(count)
    axis = axis_of(axis, len(shapes[0]))
    shapes = [dims for dims in shapes if 0 not in with_dim(dims, axis)] or shapes
    dims = (total(d) if i == axis else agreed(*d) for i, d in enumerate(zip(*shapes, strict=True)))
    return Value(parts[0].element, tuple(dims)).capped(count)


def _split(call: Call) -> list[Value]:
    dims, parts = call.dims(), len(call.node.outputs)
    axis = call.axis(len(dims), 0)
    whole, lengths = dims[axis], list[Dim]()
    if call.has(1) or "split" in call.node.attributes:
        lengths = [
            length if isinstance(length, int) else Upto(min(length.most, most(whole)))
            for length in call.extents(1, "split")
        ]
    if lengths:
        agreed(whole, total(lengths))
    else:
        each = monotone(lambda length: -(-length // parts), whole)
        last = whole - most(each) * (parts - 1) if isinstance(whole, int) else each
        lengths = [*[each] * (parts - 1), last]
    return [call.arg().rearranged(with_dim(dims, axis, length)) for length in lengths]


def slice_of(start: int, end: int, step: int, length: int) -> range:
    """The indices that Slice takes. Going backwards, it starts at 0 at the earliest."""
    if step < 0:
        start = max(start, -length)
        end = -length - 1 if end in (2**31 - 1, 2**63 - 1) else end  # as ONNX Runtime reads it
    return range(length)[start:end:step]


def _slice(call: Call) -> Value:
    data = call.arg()
    if data.dims is None:
        return data.like()
    dims = list(data.dims)
    starts, ends = call.ranges(1, "starts"), call.ranges(2, "ends")
    try:
        count = len(starts) if starts is not None else call.arg(1).count
        axes = call.numbers(3, "axes") or range(min(count, len(dims)))
        steps = call.numbers(4) or [1] * len(axes)
    except NotStaticError:
        return data.rearranged([Upto(most(dim)) for dim in dims])
    for i, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        dim = dims[axis_of(axis, len(dims))]
        dims[axis] = Upto(-(-most(dim) // abs(step)))
        if starts is not None and ends is not None:
            (start, latest), (earliest, end) = starts[i], ends[i]
            taken = len(slice_of(start, end, step, most(dim)))
            if isinstance(dim, int) and (start, earliest) == (latest, end):
                dims[axis] = taken
            elif step > 0 and start >= 0 and (earliest >= 0 or end < 0):
                dims[axis] = Upto(taken)
    return data.rearranged(dims)


def gather(call: Call, axis: int) -> Value:
    return Value(call.arg().element, with_dim(call.dims(), axis, *call.dims(1)))


def _gather_nd(call: Call) -> Value:
    *rows, depth = call.dims(1)
    if not isinstance(depth, int):
        raise NotStaticError
    rest = call.dims()[call.attribute("batch_dims", 0) + depth :]
    return Value(call.arg().element, (*rows, *rest))


def _tile(call: Call) -> Value:
    pairs = zip(call.dims(), call.extents(1), strict=True)
    return Value(call.arg().element, tuple(monotone(mul, *pair) for pair in pairs))


def _pad(call: Call) -> Value:
    dims = list(call.dims())
    pads, axes = call.ranges(1, "pads"), call.numbers(3) or range(len(dims))
    if pads is None:
        raise NotStaticError
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        low, high = before[0] + after[0], before[1] + after[1]
        dim = dims[axis_of(axis, len(dims))]
        dims[axis] = monotone(add, dim if low == high else Upto(most(dim)), high)
    return Value(call.arg().element, tuple(dims))


def _constant_of_shape(call: Call) -> Value:
    fill = call.attribute("value", Value(FLOAT, contents=np.zeros((), np.float32)))
    result = Value(fill.element, tuple(call.extents(0)))
    if fill.contents is None or result.shape is None or not 0 <= result.count < 2**56:
        return result
    return replace(result, contents=np.broadcast_to(fill.contents.reshape(()), result.shape))


def _range(call: Call) -> Value:
    starts, limits, step = call.ranges(0), call.ranges(1), call.contents(2).item()
    if starts is None or limits is None:
        raise NotStaticError
    spans = {limit - start for start in starts[0] for limit in limits[0]}
    length = max(0, *(-(-s // step) if isinstance(s, int) else ceil(s / step) for s in spans))
    if len(spans) > 1:
        return Value(call.arg().element, (Upto(length),))
    if call.arg().element != FLOAT:
        return Value(call.arg().element, (length,))
    # ONNX Runtime works in double precision. The standard leaves it open how the quotient rounds.
    span = np.float32(spans.pop())
    single = max(0, ceil(span / np.float32(step)), ceil(float(span) / step))
    return Value(FLOAT, (call.choose(single, length),))


def _blocks(call: Call, to_space: bool) -> Value:
    (batch, depth, *space), side = call.dims(), call.attribute("blocksize")

    def scaled(dim: Dim, factor: int, grows: bool) -> Dim:
        if isinstance(dim, int) and not grows and dim % factor:
            raise InvalidNodeError(f"{dim} is not a multiple of {factor}")
        return monotone(mul if grows else floordiv, dim, factor)

    space = [scaled(dim, side, to_space) for dim in space]
    return call.arg().rearranged((batch, scaled(depth, side * side, not to_space), *space))


def _one_hot(call: Call) -> Value:
    dims, (depth,) = call.dims(), call.ranges(1) or [(0, ENDLESS)]
    axis, length = call.axis(len(dims) + 1, -1), int(depth[1])
    classes = length if depth[0] == depth[1] else Upto(length)
    return Value(call.arg(2).element, (*dims[:axis], classes, *dims[axis:]))


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": _size,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Concat": lambda call: concatenated(call.given, call.attribute("axis")),
    "Split": _split,
    "Slice": _slice,
    "Gather": lambda call: gather(call, call.attribute("axis", 0)),
    "GatherElements": lambda call: call.arg(1).like(call.arg().element),
    "GatherND": _gather_nd,
    "Expand": lambda call: Value(call.arg().element, broadcast(call.dims(), call.extents(1))),
    "Tile": _tile,
    "Pad": _pad,
    "DepthToSpace": lambda call: _blocks(call, to_space=True),
    "SpaceToDepth": lambda call: _blocks(call, to_space=False),
    "OneHot": _one_hot,
}
