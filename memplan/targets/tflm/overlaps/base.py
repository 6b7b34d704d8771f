"""A `Rule` gives the distances at which one kernel's output may trail its inputs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from memplan.planning.problem import NO_LIMIT
from memplan.targets.tflm.kernels.base import Call


class SafeDistance(NamedTuple):
    """The distances at which an operator's output may overlap one input: a range, and a multiple.

    The distance is the input's offset minus the output's, in bytes.
    """

    tensor: int
    """The input's number in `Model.tensors`."""
    least: int
    most: int = NO_LIMIT
    multiple: int = 1


class NoRuleError(Exception):
    """The operator is not of a form that its rule was made for."""


Types = frozenset[tuple[str, str]]


class Rule(NamedTuple):
    distances: Callable[[Call], Iterable[SafeDistance]]
    types: Types
    """The pairs of the first input's type and the output's that it was tested with."""


def types(words: str) -> Types:
    """`int8` stands for that type in and out, and `int8>float32` for a conversion."""
    return frozenset((word.split(">")[0], word.split(">")[-1]) for word in words.split())


def expect(condition: object) -> None:
    if not condition:
        raise NoRuleError


def first_input(call: Call) -> int:
    """Its number, provided that the kernel does not read it in another role too."""
    number = call.node.operands[0]
    expect(call.node.operands.count(number) == 1)
    return number
