"""How each type of field is read, in all the ways people write it."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from memplan.core.dtypes import DType, parse_dtype
from memplan.core.errors import InputError, LimitError
from memplan.core.lifespans import Lifespan, parse_lifespan
from memplan.core.limits import INT_LIMIT, MAX_RANK
from memplan.core.text import quoted
from memplan.core.units import number_error
from memplan.formats.text.document import Document
from memplan.formats.text.fields import text
from memplan.formats.text.tree import Items, Node, Verbatim
from memplan.formats.yaml.scope import Scope
from memplan.pool import arguments
from memplan.spec.tensors import Steps, Window, as_steps

_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:([, ])[0-9]{3})(?:\1[0-9]{3})*")
_TIMES = re.compile(r"\u00d7|(?<=\s)[xX](?=\s)|(?<=[0-9)])[xX]|(?<=\s)[xX](?=[0-9])")
_LISTED = re.compile(r"[,;:]")
_RANGE = re.compile(r"([0-9]+)\s*(?:-|\.\.\.?|\u2013|to)\s*([0-9]+)")
_LONG_LIST = 16

_dtype = lru_cache(maxsize=256)(parse_dtype)
_lifespan = lru_cache(maxsize=256)(parse_lifespan)


def unbracketed(words: str) -> str:
    """`[a, b]` or `(a, b)` without its brackets. Those of `(a + b)` and `(a) * (b)` stay."""
    inner = words[1:-1].strip()
    is_tuple = words[0] + words[-1] == "()" and (not inner or "," in inner or ";" in inner)
    is_list = words[0] + words[-1] == "[]" and "[" not in inner
    return inner.removesuffix(",") if is_tuple or is_list else words


def _split_list(words: str) -> list[str]:
    """The items of `0, 2`, `(1, 3, 8, 8)`, `32:1:28:28` or `1 3 8`."""
    if _THOUSANDS.fullmatch(words):
        raise InputError(
            f"{quoted(words)} is ambiguous: it may be one number or a list",
            "Write one number without separators, or a list as [a, b].",
        )
    words = unbracketed(words)
    if re.fullmatch(r"[0-9\s]*", words):
        return words.split()
    return [text(item) for item in _LISTED.split(words)]


class Values:
    """Field types whose reading depends on the symbols in scope."""

    def __init__(self, document: Document, scope: Scope) -> None:
        self._document, self._scope = document, scope
        self.has_nntrainer_qint = False
        """Whether a dtype was spelt as NNTrainer spells those that it stores with scales."""
        self._shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        """One copy of each, to save memory."""
        self._long_orders: dict[int | None, Steps] = {}
        """By position, since an alias or a `repeat` may come back to a list many times."""

    def name(self, node: Node) -> str:
        if type(node) is Verbatim and node:
            return str(node)
        name = text(node)
        # Interning lets operators share their tensors' names, which saves memory.
        return sys.intern(self._scope.expand(name) if "{" in name else name)

    def count(self, node: Node) -> int:
        return _not_negative([text(node)], self._scope.integers)[0]

    def size(self, node: Node) -> int:
        if isinstance(node, str) and node.isdecimal() and len(node) < 19:
            return int(node)
        return _not_negative([text(node)], lambda words: self._scope.integers(words, True))[0]

    def distance(self, node: Node) -> int:
        """Bytes, which may be negative."""
        return self._scope.integer(text(node), units=True)

    def alignment(self, node: Node) -> int:
        if value := self.size(node):
            return value
        raise InputError("the value is 0", "Use 1 or more; 1 means no constraint.")

    def dtype(self, node: Node) -> DType:
        word = text(node)
        self.has_nntrainer_qint |= word.startswith("QINT")
        return _dtype(word)

    def lifespan(self, node: Node) -> Lifespan:
        if isinstance(node, Items):
            return _lifespan(tuple(map(text, node)))
        return _lifespan(unbracketed(text(node)))

    def dims(self, node: Node) -> tuple[int, ...]:
        dims = _plain_numbers(node)
        if dims is None:
            dims = _not_negative(self._dimensions(node), self._scope.integers)
        if len(dims) > MAX_RANK:
            raise LimitError(f"the rank is {len(dims):,}", f"Use at most {MAX_RANK} dimensions.")
        return self._shapes.setdefault(dims, dims)

    def _dimensions(self, node: Node) -> Sequence[str]:
        items = self._items(node)
        for item in items:
            if item in ("-1", "?"):
                raise InputError(
                    f"{quoted(item)} leaves a dimension open, so the tensor has no size",
                    "Write the largest value that it can have, or a symbol such as batch.",
                )
            if item.startswith(("0x", "0X")):
                raise InputError(
                    f"{quoted(item)} is ambiguous: it may be hexadecimal or two dimensions",
                    "Write dims in decimal, as a list such as [1024] or [0, 400].",
                )
        if len(items) == 1 and not self._scope.is_known(items[0]):  # d2x4 may be one symbol
            factors = [factor.strip() for factor in _TIMES.split(items[0])]
            return factors if all(factors) else items
        return items

    def start(self, node: Node) -> int | tuple[int, ...]:
        items = self._items(node)
        origin = _not_negative(items, self._scope.integers)
        return origin[0] if isinstance(node, str) and items == [node.strip()] else origin

    def orders(self, node: Node) -> Steps:
        long_list = node.at if isinstance(node, Items) and len(node) > _LONG_LIST else None
        if long_list in self._long_orders:
            return self._long_orders[long_list]
        if (steps := _plain_numbers(node)) is None:
            return as_steps(self._steps(node))
        if long_list is None:
            return as_steps(steps)
        return self._long_orders.setdefault(long_list, as_steps(steps))

    def step(self, node: Node) -> int:
        if len(steps := self._steps(text(node))) != 1:
            raise InputError(f"{quoted(text(node))} is not one step", "Give one number.")
        return steps[0]

    def step_range(self, node: Node) -> tuple[int, int]:
        steps = self._steps(node)
        if len(steps) != 2 or steps[1] < steps[0]:
            raise InputError(
                "this is not a range of steps", "Write [first, last]; both are included."
            )
        return steps[0], steps[1]

    def window(self, node: Node) -> Window:
        first, last = self.step_range(node)
        if last >= INT_LIMIT:
            raise InputError(
                "'end' means the window's last step, so it cannot set the window",
                "Give the step's number.",
            )
        return arguments.window(first, last)

    def _steps(self, node: Node) -> tuple[int, ...]:
        items = [self._scope.expand(item) for item in self._items(node)]
        for item in items:
            if (span := _RANGE.fullmatch(item)) and (len(span[1]), span[1]) < (
                len(span[2]),
                span[2],
            ):
                raise InputError(
                    f"{quoted(item)} is not a step",
                    f"For a range, write [{span[1][:20]}, {span[2][:20]}]; both are included.",
                )
        return _not_negative(items, self._scope.step_numbers)

    def _items(self, node: Node) -> Sequence[str]:
        items = list(map(text, node)) if isinstance(node, Items) else _split_list(text(node))
        items = _with_whole_calls(items)
        for a, b in pairwise(items):
            if b[0] == "0" != a[0] and len(b) == 3 and f"{a},{b}" in self._document.grouped_digits:
                raise number_error(f"{a},{b}", "a number", "")
        return items


def _with_whole_calls(items: list[str]) -> list[str]:
    """A list is split at every comma, those of `min(a, b)` included."""
    joined: list[str] = []
    depth = 0
    for item in items:
        if depth > 0:
            joined[-1] += f", {item}"
        else:
            joined.append(item)
        if depth > 0 or "min" in item or "max" in item:
            depth = max(depth + item.count("(") - item.count(")"), 0)
    return joined


def _plain_numbers(node: Any) -> tuple[int, ...] | None:
    """The common case, quickly: a list of short decimal numbers without leading zeros."""
    is_list = isinstance(node, Items)
    try:
        return tuple(map(_plain_number, node)) if is_list else None
    except (TypeError, ValueError):  # an item is a list, or other text
        return None


@lru_cache(maxsize=4096)
def _plain_number(word: str) -> int:
    if not word.isdecimal() or len(word) > 18 or (word[0] == "0" and word != "0"):
        raise ValueError(word)
    return int(word)


def _not_negative(
    items: Sequence[str], evaluate: Callable[[Sequence[str]], list[int]]
) -> tuple[int, ...]:
    values = evaluate(items)
    if values and (value := min(values)) < 0:
        words = items[values.index(value)]
        result = "" if words == str(value) else f" ({value})"
        raise InputError(f"{quoted(words)} is negative{result}", "Use 0 or more.")
    return tuple(values)
