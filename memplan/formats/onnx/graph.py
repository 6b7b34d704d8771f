"""A model's graphs in plain Python. Every name is made unique, so that no scopes are needed."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from memplan.core.errors import LimitError
from memplan.core.files import Source
from memplan.core.limits import MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.onnx.functions import inline
from memplan.formats.onnx.protos import Proto, corrupt, parse, subgraphs, text
from memplan.formats.onnx.tensors import (
    Declared,
    declared,
    may_have_weight_files,
    sparse_weight,
    weight,
    weight_locations,
)
from memplan.formats.onnx.values import Value


class Node(NamedTuple):
    name: str
    op: str
    """The operator's type, after its domain and a dot unless that is ONNX's own."""
    version: int
    inputs: tuple[str, ...]
    """An optional input or output that is left out is empty."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    bodies: Mapping[str, "Graph"]
    position: int
    """In its graph, as the file lists them."""
    proto: Proto

    @property
    def uses(self) -> list[str]:
        """Its inputs, and what its bodies capture."""
        captured = (name for body in self.bodies.values() for name in body.captures)
        return list(dict.fromkeys(filter(None, (*self.inputs, *captured))))


class Graph(NamedTuple):
    name: str
    """Of a body, the name of the step that hands over its results."""
    nodes: Sequence[Node]
    """In an order that they can run in: the file's, if it is one."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    weights: Mapping[str, Value]
    declared: Mapping[str, Declared]
    names: Sequence[str]
    """The name of every value, in any graph."""
    defaults: Sequence[str]
    """The weights that are also inputs, so that the caller may give other values."""
    weight_locations: Sequence[str]
    """Its external weight files, relative to its own folder."""


def parse_model(source: Source) -> Model:
    proto = parse(source.data)
    locations = weight_locations(proto) if may_have_weight_files(source.data) else []
    inline(proto)
    builder = _Builder(proto)
    graph = builder.graph(proto.graph, ChainMap(), "")
    # Before version 4 every weight had to be listed as an input, and runtimes hold those fixed.
    listed = [text(info.name) for info in proto.graph.input] if proto.ir_version >= 4 else []
    defaults = [name for name in listed if name not in graph.inputs]
    return Model(
        graph, builder.weights, builder.declared, list(builder.values), defaults, locations
    )


def in_running_order(nodes: Sequence[Node], ranks: Sequence[float]) -> list[Node]:
    """Each node after those that it uses; of the nodes that can run, the lowest rank first."""
    maker = {name: i for i, node in enumerate(nodes) for name in node.outputs}
    users: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for i, node in enumerate(nodes):
        for name in node.uses:
            if name in maker:
                users[maker[name]].append(i)
                waiting[i] += 1
    ready = [(ranks[i], i) for i, count in enumerate(waiting) if not count]
    heapify(ready)
    order = []
    while ready:
        _, i = heappop(ready)
        order.append(nodes[i])
        for user in users[i]:
            waiting[user] -= 1
            if not waiting[user]:
                heappush(ready, (ranks[user], user))
    if len(order) < len(nodes):
        raise corrupt("its operators depend on each other in a circle")
    return order


class _Names(dict[str, int]):
    """The names given out, each with the number of times that it was asked for."""

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self:
            self[wanted] += 1
            name = f"{wanted}#{self[wanted]}"
        self[name] = 1
        if len(self) > MAX_TENSORS:
            raise LimitError(f"there are more than {MAX_TENSORS:,} tensors", "Plan it in parts.")
        return name


class _Builder:
    def __init__(self, model: Proto) -> None:
        self._versions = {_domain(entry): entry.version for entry in model.opset_import}
        self._steps = _Names()
        self.values = _Names()
        self.weights: dict[str, Value] = {}
        self.declared: dict[str, Declared] = {}

    def graph(self, proto: Proto, outer: ChainMap[str, str], name: str) -> Graph:
        weights = {text(tensor.name): weight(tensor) for tensor in proto.initializer}
        weights |= {text(s.values.name): sparse_weight(s) for s in proto.sparse_initializer}
        inputs = [text(info.name) for info in proto.input]
        if name:  # a body is handed its inputs, even those with a default
            weights = {key: value for key, value in weights.items() if key not in inputs}
        inputs = [given for given in inputs if given not in weights]
        results = (text(result) for node in proto.node for result in node.output if result)
        own: dict[str, str] = {}
        for given in (*inputs, *weights, *results):
            if not given or given in own:
                raise corrupt(f"{quoted(given)} is defined twice" if given else "a name is empty")
            own[given] = self.values.fresh(given)
        scope = outer.new_child(own)
        self.weights |= {own[given]: value for given, value in weights.items()}
        for info in (*proto.value_info, *proto.output, *proto.input):
            if text(info.name) in own:
                self.declared[own[text(info.name)]] = declared(info.type)
        nodes = [self._node(node, position, scope) for position, node in enumerate(proto.node)]
        outputs = _resolved([info.name for info in proto.output], scope, "an output is")
        if "" in outputs:
            raise corrupt("an output has no name")
        defined = set(own.values())
        used = dict.fromkeys((*(used for node in nodes for used in node.uses), *outputs))
        return Graph(
            name,
            in_running_order(nodes, range(len(nodes))),
            tuple(own[given] for given in inputs),
            outputs,
            tuple(captured for captured in used if captured not in defined),
        )

    def _node(self, proto: Proto, position: int, scope: ChainMap[str, str]) -> Node:
        domain, op = _domain(proto), text(proto.op_type)
        name = self._steps.fresh(text(proto.name) or f"{op}_{position}")
        if not op or domain not in self._versions:
            raise corrupt(f"{quoted(name)} lacks a type, or uses an undeclared operator set")
        return Node(
            name,
            f"{domain}.{op}" if domain else op,
            self._versions[domain],
            _resolved(proto.input, scope, f"{quoted(name)} reads"),
            _resolved(proto.output, scope, f"{quoted(name)} writes"),
            dict(_attributes(proto)),
            {
                key: self.graph(body, scope, self._steps.fresh(f"{name}/{key}"))
                for key, body in subgraphs(proto)
            },
            position,
            proto,
        )


def _domain(proto: Proto) -> str:
    return "" if proto.domain == "ai.onnx" else text(proto.domain)


def _resolved(names: Sequence[str], scope: Mapping[str, str], user: str) -> tuple[str, ...]:
    try:
        return tuple(scope[text(name)] if name else "" for name in names)
    except KeyError as error:
        raise corrupt(f"{user} {quoted(error.args[0])}, which nothing defines") from error


def _attributes(node: Proto) -> Iterator[tuple[str, Any]]:
    for attribute in node.attribute:
        name = text(attribute.name)
        match attribute.type:
            case attribute.FLOAT:
                yield name, attribute.f
            case attribute.INT:
                yield name, attribute.i
            case attribute.STRING:
                yield name, text(attribute.s)
            case attribute.FLOATS:
                yield name, list(attribute.floats)
            case attribute.INTS:
                yield name, list(attribute.ints)
            case attribute.STRINGS:
                yield name, list(attribute.strings)
            case attribute.TENSOR:
                yield name, weight(attribute.t)
            case attribute.SPARSE_TENSOR:
                yield name, sparse_weight(attribute.sparse_tensor)
            case attribute.TYPE_PROTO:
                yield name, declared(attribute.tp)
            case attribute.UNDEFINED:
                raise corrupt(f"the attribute {quoted(name)} has no type")
