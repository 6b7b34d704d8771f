"""The symbolic dimensions of a model's inputs, and the values that the user gives them."""

from collections.abc import Mapping
from contextlib import suppress

from memplan.core.errors import Fault, InputError, suggest
from memplan.core.text import listed, quoted
from memplan.formats.base import set_options, unmatched_symbol
from memplan.formats.onnx.graph import Model
from memplan.formats.onnx.tensors import Declared
from memplan.formats.onnx.values import Dim, Upto, Value
from memplan.formats.yaml.expressions import compile_expression, evaluate, names_in
from memplan.spec.symbols import batch_symbols

_NAMELESS = ("", "?", "*", "-1", "None")


class Symbols:
    """`values` has every symbol of the inputs; if one cannot be had, this raises."""

    def __init__(self, model: Model, given: Mapping[str, int]) -> None:
        self._inputs = {name: _named(name, model.declared[name]) for name in model.graph.inputs}
        self._users: dict[str, list[str]] = {}
        for name, declared in self._inputs.items():
            for dim in dict.fromkeys(declared.dims or ()):
                if isinstance(dim, str):
                    self._users.setdefault(dim, []).append(name)
        self.values = {name: value for name, value in given.items() if name in self._users}
        if "batch" in given and "batch" not in self._users:
            self._set_batch(given["batch"])
        for name in self._users:
            if (value := self._value_of(name)) is not None:
                self.values[name] = value
        if unset := [name for name in self._users if name not in self.values]:
            raise InputError.of([*self._unmatched(given, unset), self._unset(unset)])

    def input(self, name: str) -> Value:
        return self.resolved(self._inputs[name])

    def resolved(self, declared: Declared) -> Value:
        if declared.dims is None:
            return Value(declared.element)
        return Value(declared.element, tuple(map(self._dim, declared.dims)))

    def _dim(self, dim: int | str) -> Dim:
        value = dim if isinstance(dim, int) else self._value_of(dim)
        return Upto() if value is None else value

    def _value_of(self, name: str) -> int | None:
        """A name such as `past + new` follows from its parts, unless it is set itself."""
        if name in self.values:
            return self.values[name]
        with suppress(InputError, KeyError):
            value = evaluate(compile_expression(name, False), self.values.__getitem__)
            return value if value >= 0 else None
        return None

    def _follows(self, name: str) -> bool:
        with suppress(InputError):
            parts = names_in(compile_expression(name, False))
            return bool(parts) and all(part != name and part in self._users for part in parts)
        return False

    def _set_batch(self, size: int) -> None:
        """`--batch` sets the symbols that are plainly the batch, whatever the model calls them."""
        leading = {declared.dims[0] for declared in self._inputs.values() if declared.dims}
        for name in batch_symbols(self._users, leading):
            if self.values.setdefault(name, size) != size:
                raise InputError(
                    f"the batch is given as {size}, and {quoted(name)} as {self.values[name]}",
                    "Both name the same dimension of this model, so give only one.",
                )
            self.values["batch"] = size

    def _unmatched(self, given: Mapping[str, int], unset: list[str]) -> list[Fault]:
        return [
            unmatched_symbol(name, suggest(name, unset))
            for name in given
            if name not in self.values
        ]

    def _unset(self, unset: list[str]) -> Fault:
        names = [name for name in unset if not self._follows(name)] or unset
        users = list(dict.fromkeys(quoted(user) for name in names for user in self._users[name]))
        return Fault(
            f"the size of {listed(users, 3)} depends on {listed([*map(quoted, names)], 20)}, "
            f"which {'has' if len(names) == 1 else 'have'} no value",
            f"Add {set_options(names)}",
        )


def _named(name: str, declared: Declared) -> Declared:
    """A dim that is left open is named after its input and axis."""
    if declared.dims is None:
        return declared
    dims = (
        dim if isinstance(dim, int) else f"{name}_dim{axis}" if dim in _NAMELESS else dim.strip()
        for axis, dim in enumerate(declared.dims)
    )
    return declared._replace(dims=tuple(dims))
