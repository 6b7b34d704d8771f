"""The type and dims of each operator's outputs, from those of its inputs.

The common operators have rules of their own, which also carry upper bounds along and follow
ONNX Runtime where the standard leaves room. A file's `value_info` plays no part.
"""

from contextlib import suppress
from typing import Literal

from memplan.formats.onnx.rules import (
    classical,
    elementwise,
    layers,
    microsoft,
    movement,
    selection,
    sequences,
    standard,
)
from memplan.formats.onnx.rules.call import Call, InvalidNodeError, NotStaticError
from memplan.formats.onnx.values import ELEMENTS, UNTYPED, Value

_RULES = {
    **elementwise.RULES,
    **movement.RULES,
    **layers.RULES,
    **selection.RULES,
    **sequences.RULES,
    **classical.RULES,
    **microsoft.RULES,
}
_RESHAPES = frozenset(movement.RESHAPES.split())
_SAME_BYTES = _RESHAPES | {"Transpose", *elementwise.UNARY.split(), *elementwise.SAME_DIMS.split()}
_BY_ELEMENT = frozenset(
    f"{elementwise.UNARY} {elementwise.ARITHMETIC} {elementwise.COMPARISONS} Cast Where".split()
)
_RANDOM = frozenset(
    {"Bernoulli", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
MEASURING = frozenset({"Shape", "Size"})
NEWEST_OPSET = 29
"""The rules have been held against the standard's own examples up to this version."""
SELECTING = frozenset({*selection.RULES, "Slice", "Split", "TopK"})
"""Their worst case is known, but it is the data that decides."""


def results_of(call: Call) -> list[Value] | None:
    """One value for each output; None if the operator is unknown."""
    op, count = call.node.op, len(call.node.outputs)
    is_typed = all(arg.element != UNTYPED for arg in call.given)
    if not is_typed and op in _SAME_BYTES:
        return [call.arg().rearranged(None)] * count
    if op in _RULES and is_typed:
        with suppress(NotStaticError):
            found = _RULES[op](call)
            results = [found] if isinstance(found, Value) else list(found)
            return (results + [Value()] * count)[:count]
    elif op not in _RULES:
        if (schema := standard.schema_of(call.node)) is None:
            return None
        if is_typed and not call.node.bodies:
            return standard.inferred(call, schema)
    return _types_alone(call) if is_typed else [Value()] * count


def _types_alone(call: Call) -> list[Value]:
    if not call.node.bodies and (schema := standard.schema_of(call.node)):
        bare = call._replace(args=[arg and Value(arg.element) for arg in call.args])
        with suppress(InvalidNodeError):
            return [Value(result.element) for result in standard.inferred(bare, schema)]
    return [Value()] * len(call.node.outputs)


def is_random(call: Call) -> bool:
    if call.node.op == "Dropout" and call.has(2):
        training = call.arg(2).known
        return training is None or bool(training.any())
    return call.node.op in _RANDOM


def aliasing_of(call: Call, result: Value) -> Literal["", "reshape", "elementwise"]:
    """See `Operator.aliasing`."""
    op, args = call.node.op, call.given
    if op in _RESHAPES or (op == "Dropout" and not is_random(call)):
        return "reshape" if result.items is None else ""
    # A sum of three may be built up in its output, and so overwrite the third before reading it.
    is_by_element = op in _BY_ELEMENT or (op in elementwise.VARIADIC.split() and len(args) == 2)
    # A tensor that has only a bound may turn out smaller than the result, and be broadcast.
    is_plain = all(arg.is_exact for arg in args) or sum(arg.count != 1 for arg in args) == 1
    is_numeric = all(value.element in ELEMENTS for value in (*args, result))
    return "elementwise" if is_by_element and is_plain and is_numeric else ""
