"""Sizes as SymPy writes them, such as `Mul(Integer(8), Symbol('s27'))`. Parsed, never `eval`ed.

A symbol that depends on data is known only to lie in a range, so each value here is a range.
"""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import product

from memplan.core.errors import InputError, LimitError
from memplan.core.text import quoted

Number = int | float | Fraction
Range = tuple[Number, Number]
"""The least and the most, both included."""

_LONGEST = 50_000
_LARGEST = 1 << 128
_MOST_POWER = 128


def _power(base: Number, exponent: Number) -> Number:
    if not -_MOST_POWER <= exponent <= _MOST_POWER or base < 0:
        raise OverflowError
    result: Number = (Fraction(base) if isinstance(base, int) else base) ** exponent
    return result


def _same(value: Number) -> Number:
    return value


_MONOTONIC: dict[str, Callable[..., Number]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), _power),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), math.trunc),
    **dict.fromkeys(("Integer", "Identity"), _same),
    **dict.fromkeys(("Float", "ToFloat"), float),
    "Sub": operator.sub,
    "USub": operator.neg,
    "Min": min,
    "Max": max,
    "RoundToInt": round,
    "Rational": lambda a, b: Fraction(a) / Fraction(b),
    "CeilDiv": lambda a, b: -(-a // b),
    "OpaqueUnaryFn_sqrt": math.sqrt,
}
"""Each takes its extremes at the ends of its operands' ranges, if no divisor can be 0."""
_SIGNS = {"Mult": "Mul", "Div": "Rational"}
_OF_MANY = ("Add", "Mul", "Min", "Max")


def evaluate(text: str, range_of: Callable[[str], Range]) -> Range:
    if len(text) > _LONGEST:
        raise LimitError(f"the size {quoted(text, 40)} is too long", "Export with static shapes.")
    try:
        return _value(ast.parse(text, mode="eval").body, range_of)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as e:
        raise InputError(
            f"cannot work out the size {quoted(text, 100)}",
            "Check the symbols' values, or export with static shapes.",
        ) from e


def symbol_of(text: str) -> str | None:
    """The symbol, if the size is just one."""
    name = text.split("'")[1] if text.startswith("Symbol('") else text
    return name if name.isidentifier() else None


def _value(node: ast.expr, range_of: Callable[[str], Range]) -> Range:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return range_of(name)
        case ast.Constant(int(number) | float(number)):
            return number, number
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return float(digits), float(digits)
        case ast.Call(ast.Name(function), operands):
            pass
        case ast.BinOp(left, sign, right):
            function, operands = _SIGNS.get(type(sign).__name__, type(sign).__name__), [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            function, operands = "USub", [operand]
        case _:
            raise ValueError
    values = [_value(operand, range_of) for operand in operands]
    if function in _OF_MANY:
        return reduce(lambda a, b: _applied(function, [a, b]), values)
    return _applied(function, values)


def _applied(function: str, values: list[Range]) -> Range:
    if len(values) > 2:
        raise ValueError
    if ("Div" in function or "Mod" in function) and values[-1][0] <= 0 <= values[-1][1]:
        raise ZeroDivisionError
    if function in ("Mod", "PythonMod"):
        (least, most), (low, high) = values
        if low == high and least // low == most // low:
            return least % low, most % low
        return min(low + 1, 0), max(high - 1, 0)
    if function not in _MONOTONIC:
        raise ValueError
    corners = [_MONOTONIC[function](*corner) for corner in product(*map(set, values))]
    if not all(-_LARGEST <= corner <= _LARGEST for corner in corners):
        raise OverflowError
    return min(corners), max(corners)
