"""Operators that select by the data. Each rule gives the worst case."""

import numpy as np

from memplan.formats.onnx.rules.call import Call, Rule, with_dim
from memplan.formats.onnx.values import INT64, MOST_CONTENTS, Dim, Upto, Value, most


def _non_zero(call: Call) -> Value:
    data, rank = call.arg(), max(len(call.dims()), 1)
    if data.known is None:
        return Value(INT64, (rank, Upto(data.count)))
    if data.count > MOST_CONTENTS and not any(data.known.strides):  # one element, repeated
        return Value(INT64, (rank, data.count if data.known.flat[0] else 0))
    found = np.array(np.nonzero(np.atleast_1d(data.known)), np.int64)
    return Value(INT64, found.shape, contents=found)


def _non_max_suppression(call: Call) -> Value:
    batch, classes, boxes = map(most, call.dims(1))
    if call.has(2) and (limits := call.ranges(2)):
        boxes = min(boxes, max(limits[0][1], 0))
    return Value(INT64, (Upto(batch * classes * boxes), 3))


def _along_axis(call: Call) -> tuple[Value, int, Dim]:
    """The tensor selected from, flattened if no axis is given; the axis; and its length."""
    data = call.arg()
    if "axis" not in call.node.attributes:
        length = data.count if data.is_exact else Upto(data.count)
        return Value(data.element, (length,)), 0, length
    axis = call.axis(len(call.dims()))
    return data, axis, call.dims()[axis]


def _compress(call: Call) -> Value:
    (data, axis, length), condition = _along_axis(call), call.arg(1)
    kept: Dim = Upto(min(most(length), condition.count))
    if isinstance(length, int) and condition.known is not None and condition.count <= MOST_CONTENTS:
        kept = int(np.count_nonzero(condition.known[:length]))
    return data.rearranged(with_dim(data.dims or (), axis, kept))


def _unique(call: Call) -> list[Value]:
    data, axis, length = _along_axis(call)
    distinct = Upto(most(length))
    each = Value(INT64, (distinct,))
    values = data.rearranged(with_dim(data.dims or (), axis, distinct))
    return [values, each, Value(INT64, (length,)), each]


RULES: dict[str, Rule] = {
    "NonZero": _non_zero,
    "NonMaxSuppression": _non_max_suppression,
    "Compress": _compress,
    "Unique": _unique,
}
