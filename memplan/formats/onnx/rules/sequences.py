"""Sequences, which take the bytes of their items together, and optional values."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from memplan.formats.onnx.rules.call import Call, NotStaticError, Rule, axis_of, with_dim
from memplan.formats.onnx.rules.movement import concatenated
from memplan.formats.onnx.values import BOOL, FLOAT, INT64, MOST_CONTENTS, Value, joined


def _holding(element: int, items: Sequence[Value]) -> Value:
    return Value(element, items=tuple(item.like() for item in items))


def _items_and_position(call: Call, index: int, default: int) -> tuple[list[Value], int] | None:
    items = call.arg().items
    if items is None or (call.has(index) and call.arg(index).known is None):
        return None
    return list(items), int(call.contents(index).item()) if call.has(index) else default


def _at(call: Call) -> Value:
    if found := _items_and_position(call, 1, 0):
        return found[0][found[1]]
    items = call.arg().items
    return reduce(joined, items) if items else call.arg().rearranged(None)


def _insert(call: Call) -> Value:
    sequence, item = call.arg(), call.arg(1)
    if (found := _items_and_position(call, 2, MOST_CONTENTS)) and len(found[0]) < MOST_CONTENTS:
        items, position = found
        return _holding(item.element, [*items[:position], item, *items[position:]])
    return Value(item.element).capped(sequence.count + item.count)


def _erase(call: Call) -> Value:
    if not (found := _items_and_position(call, 1, -1)):
        return call.arg().rearranged(None)
    items, position = found
    del items[position]
    return _holding(call.arg().element, items)


def _length(call: Call) -> Value:
    items = call.arg().items
    return Value(INT64, (), contents=None if items is None else np.array(len(items), np.int64))


def _split(call: Call) -> Value:
    data = call.arg()
    if data.dims is None or (call.has(1) and call.arg(1).known is None):
        return data.rearranged(None)
    axis = call.axis(len(data.dims), 0)
    whole, split = data.dims[axis], call.contents(1).tolist() if call.has(1) else 1
    if not isinstance(split, list):
        if not isinstance(whole, int) or whole > split * MOST_CONTENTS:
            return data.rearranged(None)
        split = [min(split, whole - start) for start in range(0, whole, split)]
    keeps = call.has(1) or call.attribute("keepdims", 1)
    shapes = (with_dim(data.dims, axis, *[length][: bool(keeps)]) for length in split)
    return _holding(data.element, [data.rearranged(dims) for dims in shapes])


def _concatenate(call: Call) -> Value:
    sequence, axis = call.arg(), call.attribute("axis")
    if not sequence.items or any(item.dims is None for item in sequence.items):
        return sequence.rearranged(None)
    parts = list(sequence.items)
    for i, part in enumerate(parts if call.attribute("new_axis", 0) else ()):
        dims = list(part.dims or ())
        dims.insert(axis_of(axis, len(dims) + 1), 1)
        parts[i] = part.rearranged(dims)
    return concatenated(parts, axis)


def _optional(call: Call) -> Value:
    if not call.has(0):
        raise NotStaticError
    return call.arg().like()


RULES: dict[str, Rule] = {
    "SequenceEmpty": lambda call: _holding(call.attribute("dtype", FLOAT), ()),
    "SequenceConstruct": lambda call: _holding(call.arg().element, call.given),
    "SequenceAt": _at,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceLength": _length,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concatenate,
    "Optional": _optional,
    "OptionalGetElement": _optional,
    "OptionalHasElement": lambda _: Value(BOOL, ()),
}
