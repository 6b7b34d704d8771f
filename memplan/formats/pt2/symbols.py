"""The dynamic dimensions of a program. Each is at its upper bound unless the user sets it."""

import math
import re
from collections.abc import Mapping

from memplan.core.errors import InputError
from memplan.core.limits import INT_LIMIT
from memplan.core.text import printable, quoted
from memplan.formats.base import set_options
from memplan.formats.pt2.archive import Json
from memplan.formats.pt2.expressions import Range, evaluate, symbol_of

_OF_DATA = re.compile(r"z?uf?\d+")
"""PyTorch's names for sizes that depend on a tensor's values."""


class UnboundedError(InputError):
    """A size depends on data, and nothing limits it."""


class Symbols:
    """PyTorch saves `Dim("seq")` as `s27`, say. It also goes by its place: `tokens_dim1`."""

    def __init__(self, program: Json, given: Mapping[str, int]) -> None:
        self._limits = {
            name: (limits["min_val"], limits["max_val"])
            for name, limits in program["range_constraints"].items()
        }
        self._places = _places(program["graph_module"])
        self._known: dict[str, int] = {}
        self._set: dict[str, int] = {}
        self.values: dict[str, int] = {}
        """Each symbol's value, by the name that the user gave, or else by its input and axis."""
        self.at_most: list[str] = []
        """Those that were left at their upper bounds."""
        self.worst_cases: dict[str, int] = {}
        """The symbols that data decides and the user did not set, each at its limit."""
        meanings = {name: symbol for symbol, names in self._places.items() for name in names}
        meanings |= {name: name for name in self._limits if name.isidentifier()}
        for name, value in given.items():
            if symbol := meanings.get(name):
                self._assign(name, symbol, value)
        self.unmatched = [name for name in given if name not in meanings]
        unset = [symbol for symbol in self._places if symbol not in self._set]
        if unbounded := [symbol for symbol in unset if self._most(symbol) is None]:
            raise self._unbounded(unbounded)
        for symbol in unset:
            self.at_most.append(name := self._places[symbol][0])
            self._assign(name, symbol, self._most(symbol) or 0)

    def _most(self, symbol: str) -> int | None:
        most = self._limits.get(symbol, (None, None))[1]
        return None if most is None or most >= INT_LIMIT else int(most)

    def _assign(self, name: str, symbol: str, value: int) -> None:
        least, most = self._limits.get(symbol, (None, None))[0] or 0, self._most(symbol)
        least = 0 if least <= 2 else least  # PyTorch traces for 2 or more, and then accepts less
        if value < least or (most is not None and value > most):
            allowed = f"{least:,} or more" if most is None else f"{least:,} to {most:,}"
            raise InputError(
                f"{quoted(name)} is {value:,}, and the program was exported for {allowed}",
                "Give a value in that range, or export with a wider torch.export.Dim.",
            )
        if self._set.setdefault(symbol, value) != value:
            cause = (
                f"{quoted(name)} is given as {value}, and as {self._set[symbol]} by another name"
            )
            raise InputError(cause, "Both names are one dimension, so set only one of them.")
        self.values[name] = value

    def _unbounded(self, symbols: list[str]) -> InputError:
        names = [self._places[symbol][0] for symbol in symbols]
        shown = ", ".join(f"{quoted(n)} ({s})" for n, s in zip(names, symbols, strict=True))
        stray = (
            f", and {quoted(self.unmatched[0])} is not one of its symbols" if self.unmatched else ""
        )
        return InputError(
            f"the program sets no upper bound for {shown}{stray}",
            f"Add {set_options(names)}, or export with a 'max' for every torch.export.Dim.",
        )

    def _range_of(self, symbol: str) -> Range:
        if _OF_DATA.fullmatch(symbol):
            least = self._limits.get(symbol, (None, None))[0]
            if (most := self._set.get(symbol, self._most(symbol))) is None:
                raise UnboundedError(
                    f"depends on data, through {quoted(symbol)}, and has no upper bound",
                    f"Or add --set {symbol}=N with the most that it can be.",
                )
            if symbol not in self._set:
                self.worst_cases[symbol] = most
            return min(-INT_LIMIT if least is None else least, most), most
        if symbol not in self._set:
            if (most := self._most(symbol)) is None:
                cause = f"the program sets no upper bound for {quoted(symbol)}"
                raise InputError(cause, f"Add --set {printable(symbol)}=N.")
            self._assign(symbol, symbol, most)
            self.at_most.append(symbol)
        return self._set[symbol], self._set[symbol]

    def number(self, entry: Json) -> int:
        """The most that a size, a stride or an offset can be."""
        if "as_int" in entry:
            if type(entry["as_int"]) is not int:
                raise TypeError
            return entry["as_int"]
        text = entry["as_expr"]["expr_str"]
        if text not in self._known:
            self._known[text] = math.ceil(evaluate(text, self._range_of)[1])
        return self._known[text]


def depends_on_data(entry: Json) -> bool:
    return "as_expr" in entry and bool(re.search(r"\bz?uf?\d+\b", entry["as_expr"]["expr_str"]))


def _places(module: Json) -> dict[str, list[str]]:
    """For each symbol that is a dimension of an input, its other names, the plainest first."""
    places: dict[str, list[str]] = {}
    inputs = (spec.get("user_input", {}).get("arg") for spec in module["signature"]["input_specs"])
    names = [each["as_tensor"]["name"] for each in inputs if each and "as_tensor" in each]
    for name in names:
        sizes = module["graph"]["tensor_values"][name]["sizes"]
        for axis, size in enumerate(sizes):
            if "as_expr" in size and (symbol := symbol_of(size["as_expr"]["expr_str"])):
                places.setdefault(symbol, []).append(f"{name}_dim{axis}")
                if name == names[0] and axis == 0:
                    places[symbol].append("batch")
    return places
