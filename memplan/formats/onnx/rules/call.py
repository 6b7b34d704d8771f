"""One node with what is known of its inputs: the argument of every rule."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from memplan.formats.onnx.graph import Node
from memplan.formats.onnx.values import Array, Dim, Dims, Upto, Value, either


class NotStaticError(Exception):
    """A rule needs a rank or contents that are not known before the model runs."""


class InvalidNodeError(ValueError):
    """The inputs or attributes are not such as the operator takes."""


class Convention:
    """Whose answer is taken where the standard and ONNX Runtime give different dims."""

    def __init__(self, follows: Literal["standard", "runtime", "either"]) -> None:
        self.follows = follows
        self.disputed: dict[str, None] = {}
        """The names of the nodes at which they have differed."""


class Call(NamedTuple):
    node: Node
    args: Sequence[Value | None]
    convention: Convention

    def choose(self, standard: Dim, runtime: Dim) -> Dim:
        """A dim for which the standard and ONNX Runtime each have a formula."""
        if standard != runtime:
            self.convention.disputed[self.node.name] = None
        choices = {"standard": standard, "runtime": runtime, "either": either(standard, runtime)}
        return choices[self.convention.follows]

    @property
    def given(self) -> list[Value]:
        return [arg for arg in self.args if arg is not None]

    def has(self, index: int) -> bool:
        return index < len(self.args) and self.args[index] is not None

    def arg(self, index: int = 0) -> Value:
        if index >= len(self.args) or (value := self.args[index]) is None:
            raise InvalidNodeError(f"its input {index} is missing")
        return value

    def dims(self, index: int = 0) -> Dims:
        if (dims := self.arg(index).dims) is None:
            raise NotStaticError
        return dims

    def attribute(self, name: str, default: Any = None) -> Any:
        """Without a default, the attribute is required."""
        if (found := self.node.attributes.get(name, default)) is None:
            raise InvalidNodeError(f"its attribute '{name}' is missing")
        return found

    def axis(self, rank: int, default: int | None = None) -> int:
        return axis_of(self.attribute("axis", default), rank)

    def contents(self, index: int) -> Array:
        if (contents := self.arg(index).known) is None:
            raise NotStaticError
        return contents

    def numbers(self, index: int, attribute: str = "") -> list[Any] | None:
        """An input that older operator sets give as an attribute; None if neither is there."""
        if attribute in self.node.attributes:
            found = self.node.attributes[attribute]
            return list(found) if isinstance(found, list) else [found]
        return list(self.contents(index).ravel().tolist()) if self.has(index) else None

    def ranges(self, index: int, attribute: str = "") -> list[tuple[Any, Any]] | None:
        """The least and the most that each element of a vector can be, if that is known."""
        if attribute in self.node.attributes:
            return [(number, number) for number in self.numbers(index, attribute) or ()]
        value = self.arg(index)
        if value.contents is None:
            return None
        ceiling = value.contents if value.ceiling is None else value.ceiling
        return list(zip(value.contents.ravel().tolist(), ceiling.ravel().tolist(), strict=True))

    def extents(self, index: int, attribute: str = "") -> list[Dim]:
        """An input whose elements are dims."""
        if (ranges := self.ranges(index, attribute)) is not None:
            return [
                int(low) if low == high else Upto(int(high)) if low >= 0 else Upto()
                for low, high in ranges
            ]
        shape = self.arg(index).shape
        if shape is None or len(shape) != 1 or shape[0] > 64:
            raise NotStaticError
        return [Upto()] * shape[0]


Rule = Callable[[Call], Value | Sequence[Value]]
"""Gives the type and dims of a node's outputs. It may give more outputs than the node has."""


def rules(rule: Rule, ops: str) -> dict[str, Rule]:
    return dict.fromkeys(ops.split(), rule)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidNodeError(f"it names axis {axis} of {rank}")
    return axis % rank


def with_dim(dims: Dims, axis: int, *new: Dim) -> Dims:
    """`dims` with the one at `axis` replaced by none, one or several."""
    axis = axis_of(axis, len(dims))
    return (*dims[:axis], *new, *dims[axis + 1 :])


def agreed(*dims: Dim) -> Dim:
    """The dim, given several that must be equal."""
    exact = {dim for dim in dims if isinstance(dim, int)}
    if len(exact) > 1:
        raise InvalidNodeError(f"the dimensions {min(exact)} and {max(exact)} must be equal")
    return exact.pop() if exact else min(dim for dim in dims if isinstance(dim, Upto))


def broadcast(*shapes: Sequence[Dim]) -> Dims:
    result: list[Dim] = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [dims[axis] for dims in shapes if len(dims) >= -axis and dims[axis] != 1]
        open_dims = [dim for dim in dims if isinstance(dim, Upto)]
        result.append(agreed(*dims) if len(open_dims) < len(dims) else max(open_dims, default=1))
    return tuple(result)
