"""The values of a function's SSA names, as far as integer arithmetic gives them.

A dynamic dimension of an argument is a symbol: `arg0_dim1` is dimension 1 of the first argument.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from memplan.core.limits import INT_LIMIT
from memplan.core.units import align_up

SSA_NAME = r"%[\w$.-]+(?:#\d+)?"


def _truncated_quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _quotient_rounded_up(a: int, b: int) -> int:
    return -(-a // b)


_SIGNED: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _truncated_quotient,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": _quotient_rounded_up,
    "arith.remsi": lambda a, b: a - b * _truncated_quotient(a, b),
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.select": lambda condition, a, b: a if condition else b,
    **{f"arith.cmpi {name}": getattr(operator, name) for name in ("eq", "ne")},
    **{f"arith.cmpi s{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_UNSIGNED: dict[str, Callable[..., int]] = {
    "util.align": align_up,
    "arith.divui": operator.floordiv,
    "arith.ceildivui": _quotient_rounded_up,
    "arith.remui": operator.mod,
    "arith.maxui": max,
    "arith.minui": min,
    "arith.andi": operator.and_,
    **{f"arith.cmpi u{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_IDENTITIES = ("util.assume.int", "util.optimization_barrier", "arith.index_cast")


class Size(NamedTuple):
    value: int | None = None
    """None if it is not known."""
    symbols: frozenset[str] = frozenset()
    """Those that it follows from."""
    is_opaque: bool = False
    """Whether it also depends on something that no symbol gives, such as data or a branch."""
    is_constant: bool = False


_OPAQUE = Size(is_opaque=True)


class Sizes:
    """It is given a function's operations in order, since regions use the same names again."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self._symbols = symbols
        self._known: dict[str, Size] = {}
        self.dimensions: list[str] = []
        """The function's symbols."""

    def __getitem__(self, name: str) -> Size:
        return self._known.get(name, _OPAQUE)

    def define(self, results: Sequence[str], operation: str, rest: str) -> None:
        """`rest` is the text that follows the operation's name."""
        found = self._evaluate(operation, rest)
        for i, name in enumerate(results):
            self._known[name] = found[i] if i < len(found) else _OPAQUE

    def _evaluate(self, operation: str, rest: str) -> list[Size]:
        if operation == "arith.constant" and (number := re.match(r" (-?\d{1,18}) : i", rest)):
            return [Size(int(number[1]), is_constant=True)]
        if operation == "hal.buffer_view.dim" and (
            dim := re.match(r"<%(arg\d+) .*\[(\d+)\]", rest)
        ):
            symbol = f"{dim[1]}_dim{dim[2]}"
            self.dimensions.append(symbol)
            return [Size(self._symbols.get(symbol), frozenset([symbol]))]
        if operation.startswith(_IDENTITIES):
            return [self[name]._replace(is_constant=False) for name in re.findall(SSA_NAME, rest)]
        if operation == "arith.cmpi":
            operation += rest.partition(",")[0]
        if operation in _SIGNED or operation in _UNSIGNED:
            return [_applied(operation, [self[name] for name in re.findall(SSA_NAME, rest)])]
        return []


def _applied(operation: str, operands: Sequence[Size]) -> Size:
    symbols = frozenset[str]().union(*(operand.symbols for operand in operands))
    values = [operand.value for operand in operands if operand.value is not None]
    if len(values) < len(operands):
        return Size(None, symbols, any(operand.is_opaque for operand in operands))
    if operation in _UNSIGNED and min(values, default=0) < 0:
        return _OPAQUE
    try:
        value = int((_SIGNED.get(operation) or _UNSIGNED[operation])(*values))
    except (ZeroDivisionError, TypeError):  # the latter for a wrong number of operands
        return _OPAQUE
    return Size(value, symbols) if abs(value) < INT_LIMIT**2 else _OPAQUE
