"""How each type of field is read, in all the ways people write it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from memplan.core.dtypes import DType, parse_dtype
from memplan.core.errors import InputError, LimitError
from memplan.core.lifespans import Lifespan, parse_lifespan
from memplan.core.limits import INT_LIMIT, MAX_RANK
from memplan.core.text import quoted
from memplan.core.units import number_error
from memplan.pool import arguments
from memplan.pool.request import Steps, Window, as_steps
from memplan.spec.document import Document, Items, Node, Verbatim
from memplan.spec.fields import text
from memplan.spec.readers.yaml.scope import Scope

_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:([, ])[0-9]{3})(?:\1[0-9]{3})*")
_TIMES = re.compile(r"\s*\u00d7\s*|\s+[xX]\s+|(?<=[0-9)])\s*[xX]\s*(?=[\w(])")
_LISTED = re.compile(r"[,;:]")
_BRACKETED = re.compile(r"\[(.*)\]|\(\s*\)|\((.*[,;].*)\)", re.S)

_dtype = lru_cache(maxsize=256)(parse_dtype)
_lifespan = lru_cache(maxsize=256)(parse_lifespan)


def split_list(words: str) -> list[str]:
    """The items of `0, 2`, `(1, 3, 8, 8)`, `32:1:28:28` or `1 3 8`."""
    if _THOUSANDS.fullmatch(words):
        raise InputError(
            f"{quoted(words)} is ambiguous: it may be one number or a list",
            "Write one number without separators, or a list as [a, b].",
        )
    if match := _BRACKETED.fullmatch(words):
        words = (match[1] or match[2] or "").strip().removesuffix(",")
        if not words:
            return []
    if re.fullmatch(r"[0-9\s]+", words):
        return words.split()
    return [item.strip() for item in _LISTED.split(words)]


class Values:
    """Field types whose reading depends on the symbols in scope."""

    def __init__(self, document: Document, scope: Scope) -> None:
        self._document, self._scope = document, scope

    def name(self, node: Node) -> str:
        return str(node) if isinstance(node, Verbatim) else self._scope.expand(text(node))

    def count(self, node: Node) -> int:
        words = text(node)
        return _not_negative(words, self._scope.integer(words))

    def size(self, node: Node) -> int:
        if isinstance(node, str) and node.isdecimal() and len(node) < 19:
            return int(node)
        words = text(node)
        return _not_negative(words, self._scope.integer(words, units=True))

    def alignment(self, node: Node) -> int:
        if value := self.size(node):
            return value
        raise InputError("it is 0", "Use 1 or more; 1 means no constraint.")

    def dtype(self, node: Node) -> DType:
        return _dtype(text(node))

    def lifespan(self, node: Node) -> Lifespan:
        return _lifespan(tuple(map(text, node)) if isinstance(node, Items) else text(node))

    def dims(self, node: Node) -> tuple[int, ...]:
        dims = _plain_numbers(node)
        if dims is None:
            dims = self._written_dims(node)
        if len(dims) > MAX_RANK:
            raise LimitError(f"the rank is {len(dims)}", f"Use at most {MAX_RANK} dimensions.")
        return dims

    def _written_dims(self, node: Node) -> tuple[int, ...]:
        items = self._items(node)
        for item in items:
            if re.match(r"0[xX]", item):
                raise InputError(
                    f"{quoted(item)} is ambiguous: it may be hexadecimal or two dimensions",
                    "Write dims in decimal, as a list such as [1024] or [0, 400].",
                )
        if len(items) == 1 and self._may_be_product(items[0]):
            items = _TIMES.split(items[0])
        if unknown := self._scope.unknown_in([text(item) for item in items]):
            raise self._scope.unset(unknown)
        return tuple(map(self.count, items))

    def _may_be_product(self, words: str) -> bool:
        """Whether an x in `words` can mean "times": not if they are one symbol, such as d2x4."""
        return not words.isidentifier() or bool(self._scope.unknown_in([words]))

    def start(self, node: Node) -> int | tuple[int, ...]:
        items = self._items(node)
        if isinstance(node, str) and items == [node.strip()]:
            return self.count(node)
        return tuple(map(self.count, items))

    def orders(self, node: Node) -> Steps:
        steps = _plain_numbers(node)
        return as_steps(map(self._step, self._items(node)) if steps is None else steps)

    def step_range(self, node: Node) -> tuple[int, int]:
        steps = [self._step(item) for item in self._items(node)]
        if len(steps) != 2 or steps[1] < steps[0]:
            raise InputError(
                "this is not a range of steps", "Write [first, last]; both are included."
            )
        return steps[0], steps[1]

    def window(self, node: Node) -> Window:
        first, last = self.step_range(node)
        if last >= INT_LIMIT:
            raise InputError("a window cannot use its own 'end'", "Give the step's number.")
        return arguments.window(first, last)

    def _step(self, words: str) -> int:
        words = self._scope.expand(text(words))
        return _not_negative(words, self._scope.step(words))

    def _items(self, node: Node) -> Sequence[str]:
        items = list(map(text, node)) if isinstance(node, Items) else split_list(text(node))
        for a, b in pairwise(items):
            pair = f"{a},{b}"
            if b.startswith("0") and a[:1] != "0" and pair in self._document.grouped_digits:
                raise number_error(pair, "a number", "")
        return items


def _plain_numbers(node: Node) -> tuple[int, ...] | None:
    """The common case, quickly: a list of short decimal numbers without leading zeros."""
    if not isinstance(node, Items):
        return None
    numbers = []
    for item in node:
        if not (isinstance(item, str) and item.isdecimal() and len(item) < 19):
            return None
        if item[0] == "0" and len(item) > 1:
            return None
        numbers.append(int(item))
    return tuple(numbers)


def _not_negative(words: str, value: int) -> int:
    if value < 0:
        result = "" if words == str(value) else f" ({value})"
        raise InputError(f"{quoted(words)} is negative{result}", "Use 0 or more.")
    return value
