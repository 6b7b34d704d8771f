"""The contents of small tensors, which is how shape arithmetic is followed.

The shape of a tensor that has only a bound is known as a range. Ranges pass through the operators
that move elements, and through those that rise or fall with each operand.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from memplan.formats.onnx.rules.call import Call, NotStaticError
from memplan.formats.onnx.rules.movement import RESHAPES, slice_of
from memplan.formats.onnx.tensors import NUMPY_TYPES
from memplan.formats.onnx.values import BOOL, MOST_CONTENTS, Array, Value

_Fold = Callable[[Call, tuple[int, ...]], Any]
"""From a call and its result's dims, the result's elements."""


def _divide(one: Array, other: Array) -> Any:
    if one.dtype.kind == "f":
        return one / other
    return (one - np.fmod(one, other)) // other  # towards zero


def _slice(call: Call, _: tuple[int, ...]) -> Array:
    data, starts, ends = call.contents(0), call.numbers(1, "starts"), call.numbers(2, "ends")
    count = len(starts or ())
    axes, steps = call.numbers(3, "axes") or range(count), call.numbers(4) or [1] * count
    for axis, start, end, step in zip(axes, starts or (), ends or (), steps, strict=True):
        data = data.take(np.array(slice_of(start, end, step, data.shape[axis]), np.intp), axis)
    return data


def _reduce(function: Callable[..., Any]) -> _Fold:
    def fold(call: Call, _: tuple[int, ...]) -> Any:
        axes = tuple(call.numbers(1, "axes") or ())
        is_noop = call.attribute("noop_with_empty_axes", 0)
        return function(call.contents(0), axes if axes or is_noop else None)

    return fold


def _applied(function: Callable[..., Any]) -> _Fold:
    return lambda call, _: function(*map(call.contents, range(len(call.args))))


def _clip(call: Call, _: tuple[int, ...]) -> Array:
    data = call.contents(0)
    for index, name, limit in ((1, "min", np.maximum), (2, "max", np.minimum)):
        if numbers := call.numbers(index, name):
            data = limit(data, numbers[0])
    return data


def _pad(call: Call, _: tuple[int, ...]) -> Array:
    if call.attribute("mode", "constant") != "constant" or call.has(3):
        raise NotStaticError
    widths = np.reshape(call.numbers(1, "pads") or [], (2, -1)).T
    return np.pad(call.contents(0), widths, constant_values=(call.numbers(2, "value") or [0])[0])


def _scatter(call: Call, _: tuple[int, ...]) -> Array:
    if call.attribute("reduction", "none") != "none":
        raise NotStaticError
    data = call.contents(0).copy()
    data[tuple(np.moveaxis(call.contents(1), -1, 0))] = call.contents(2)
    return data


_MOVES: dict[str, _Fold] = {
    **dict.fromkeys([*RESHAPES.split(), "Cast", "CastLike"], lambda call, _: call.contents(0)),
    "Expand": lambda call, dims: np.broadcast_to(call.contents(0), dims),
    "Gather": lambda call, _: call.contents(0).take(call.contents(1), call.attribute("axis", 0)),
    "Slice": _slice,
    "Tile": lambda call, _: np.tile(call.contents(0), call.contents(1)),
    "Transpose": lambda call, _: call.contents(0).transpose(call.node.attributes.get("perm")),
    "ReduceMax": _reduce(np.max),
    "ReduceMin": _reduce(np.min),
    "ReduceSum": _reduce(np.sum),
    "ReduceProd": _reduce(np.prod),
    "Clip": _clip,
    "Concat": lambda call, _: np.concatenate(
        [call.contents(i) for i in range(len(call.args))], call.attribute("axis")
    ),
    "Where": _applied(np.where),
}
_MOVED = {"Concat": slice(None), "Where": slice(1, None)}
"""The inputs whose elements are moved, where that is not just the first."""
_MONOTONE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Sign": np.sign,
    "Relu": lambda data: np.maximum(data, 0),
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
}
_FOLDS: dict[str, _Fold] = {
    **_MOVES,
    **{op: _applied(function) for op, function in _MONOTONE.items()},
    "Abs": _applied(np.abs),
    "Equal": _applied(np.equal),
    "Xor": _applied(np.logical_xor),
    "Reciprocal": _applied(np.reciprocal),
    "Sum": _applied(lambda *operands: reduce(np.add, operands)),
    "Pow": _applied(lambda base, power: np.power(base.astype(np.float64), power)),
    "Mod": lambda call, dims: _applied(np.fmod if call.attribute("fmod", 0) else np.mod)(
        call, dims
    ),
    "Range": lambda call, dims: call.contents(0) + np.arange(dims[0]) * call.contents(2),
    "Pad": _pad,
    "ScatterND": _scatter,
}


def with_contents(call: Call, results: list[Value]) -> list[Value]:
    """The results, with their contents where those follow from the inputs'."""
    if not call.has(0) or call.arg().contents is None or call.arg().count > MOST_CONTENTS:
        return results
    if call.arg().element in NUMPY_TYPES and all(map(_is_followed, results)):
        with suppress(NotStaticError, ValueError, IndexError), np.errstate(all="ignore"):
            if call.node.op == "Split":
                return _split(call, results)
            if call.node.op in _FOLDS and not call.attribute("broadcast", 0):
                return [_folded(call, results[0])]
    return results


def _is_followed(result: Value) -> bool:
    return result.element in NUMPY_TYPES and result.is_exact and result.count <= MOST_CONTENTS


def _split(call: Call, results: list[Value]) -> list[Value]:
    axis = call.attribute("axis", 0)
    ends = np.cumsum([(result.shape or ())[axis] for result in results])
    lows, highs = (np.split(end, ends[:-1], axis) for end in _ends(call.arg()))
    return [_between(*part) for part in zip(results, lows, highs, strict=True)]


def _folded(call: Call, result: Value) -> Value:
    op, dims = call.node.op, result.shape or ()
    if all(arg.ceiling is None for arg in call.given):
        contents = _FOLDS[op](call, dims)
        return _between(result, contents, contents)
    if op == "Equal":
        (low, high), (least, most) = map(_ends, call.given)
        return _between(result, (low == most) & (high == least), (low <= most) & (least <= high))
    if op in _MONOTONE and len(call.args) <= 4:
        ends = [_ends(arg) for arg in call.given]
        if op == "Div" and not (ends[1][0] > 0).all():
            raise NotStaticError
        corners = np.array([_MONOTONE[op](*corner) for corner in product(*ends)])
        return _between(result, corners.min(0), corners.max(0))
    # A product rises, and a number turns into a truth, in order only from zero up.
    if op in _MOVES and (
        (op != "ReduceProd" and result.element != BOOL) or (_ends(call.arg())[0] >= 0).all()
    ):
        moved = range(len(call.args))[_MOVED.get(op, slice(1))]
        return _between(result, *(_MOVES[op](_at_end(call, moved, end), dims) for end in (0, 1)))
    raise NotStaticError


def _ends(value: Value) -> tuple[Array, Array]:
    if value.contents is None:
        raise NotStaticError
    return value.contents, value.contents if value.ceiling is None else value.ceiling


def _at_end(call: Call, moved: range, end: int) -> Call:
    args = list(call.args)
    for index in moved:
        args[index] = replace(call.arg(index), contents=_ends(call.arg(index))[end], ceiling=None)
    return call._replace(args=args)


def _between(result: Value, low: Any, high: Any) -> Value:
    dtype, dims = NUMPY_TYPES[result.element], result.shape or ()
    contents = np.asarray(low).astype(dtype).reshape(dims)
    if low is high:
        return replace(result, contents=contents)
    ceiling = np.asarray(high).astype(dtype).reshape(dims)
    if not (contents <= ceiling).all():
        raise NotStaticError  # it overflowed
    return replace(
        result, contents=contents, ceiling=ceiling if (contents < ceiling).any() else None
    )
