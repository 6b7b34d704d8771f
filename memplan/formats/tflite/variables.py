"""A model's state, and where TFLite Micro keeps it.

A variable tensor is one with the flag `is_variable`. A resource variable has no tensor: VAR_HANDLE
names it, and the first ASSIGN_VARIABLE to be loaded gives it its size.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from memplan.formats.tflite.graph import ABSENT, Graph, Tensor

ONLINE = -1
"""In an offline plan, the offset of a tensor that is left to the runtime's planner."""


class Variable(NamedTuple):
    """A variable tensor. The runtime looks it up in an offline plan twice, in two ways."""

    number: int
    """Its index across all subgraphs. If the plan has an offset there, it goes in the head."""
    entry: int
    """Its index within its subgraph. If the plan has `ONLINE` there, it goes in the tail."""


def variable_tensors(tensors: Sequence[Tensor], graphs: Sequence[Graph]) -> Iterator[Variable]:
    for graph in graphs:
        for entry, number in enumerate(graph.tensors):
            if tensors[number].is_variable:
                yield Variable(number, entry)


class Resources(NamedTuple):
    variables: int
    handles: frozenset[int]
    """The outputs of VAR_HANDLE. They point into their operator's state, and take no memory."""
    sizes: dict[tuple[int, int], int]
    """The bytes of each variable, by the subgraph and position of the operator that asks."""


def resource_variables(tensors: Sequence[Tensor], graphs: Sequence[Graph]) -> Resources:
    known: set[tuple[str | None, str]] = set()
    first_named: dict[str, tuple[str | None, str]] = {}
    variable_of, sized, sizes = {}, set(), {}
    for index, graph in enumerate(graphs):
        for position, node in enumerate(graph.nodes):
            if node.is_custom:
                continue
            if node.kind == "VAR_HANDLE" and node.outputs:
                container, name = node.resource
                first = first_named.setdefault(name, node.resource)
                # A handle that names no container matches a variable of its name in any.
                variable_of[node.outputs[0]] = first if container is None else node.resource
                known.add(variable_of[node.outputs[0]])
            elif node.kind == "ASSIGN_VARIABLE" and node.operand(1) != ABSENT:
                variable, value = variable_of.get(node.operand(0)), tensors[node.operand(1)]
                if variable and variable not in sized:
                    sized.add(variable)
                    sizes[index, position] = abs(prod(value.stored_shape)) * value.element_bytes
    return Resources(len(known), frozenset(variable_of), sizes)
