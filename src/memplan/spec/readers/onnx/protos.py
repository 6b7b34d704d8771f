"""An ONNX file as protobuf messages, with its local functions inlined."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from memplan.core.errors import InputError, LimitError
from memplan.core.extras import require
from memplan.core.limits import MAX_NESTING, MAX_TENSORS

Proto = Any
"""A message of onnx.proto."""


def library(module: str) -> ModuleType:
    return require(module, "onnx", "reading ONNX")


@cache
def messages() -> ModuleType:
    """The message classes alone: importing all of `onnx` takes longer than reading most models."""
    library("google.protobuf.message")
    package = find_spec("onnx")
    folders = list(package.submodule_search_locations or ()) if package else []
    found = PathFinder.find_spec("onnx_ml_pb2", folders)
    if found is None or found.loader is None:
        return library("onnx")
    module = module_from_spec(found)
    found.loader.exec_module(module)
    return module


def corrupt(cause: str) -> InputError:
    return InputError(
        f"this is not a valid ONNX model: {cause}",
        "It may be truncated or corrupt. Copy or export it again.",
    )


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def parse(data: bytes) -> Proto:
    model = messages().ModelProto()
    try:
        model.ParseFromString(data)
    except (library("google.protobuf.message").DecodeError, UnicodeDecodeError) as error:
        raise corrupt("it cannot be decoded") from error
    if not model.graph.output:
        raise corrupt("it has no graph with outputs")
    if not model.opset_import:
        raise corrupt("it names no operator set")
    return _inlined(model) if model.functions else model


def subgraphs(node: Proto) -> Iterator[tuple[str, Proto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield text(attribute.name), attribute.g
        for i, graph in enumerate(attribute.graphs):
            yield f"{text(attribute.name)}{i}", graph


def all_nodes(graph: Proto) -> Iterator[Proto]:
    """Those of a graph or a function, and of the graphs nested in it."""
    for node in graph.node:
        yield node
        for _, body in subgraphs(node):
            yield from all_nodes(body)


def _inlined(model: Proto) -> Proto:
    _check_expansion(model)
    try:
        return library("onnx.inliner").inline_local_functions(model)
    except (RuntimeError, ValueError, IndexError, library("onnx.checker").ValidationError) as error:
        raise corrupt("its local functions cannot be inlined") from error


def _check_expansion(model: Proto) -> None:
    """Inlining must end, and give a graph of a size that can be planned."""
    bodies = {(f.domain, f.name, f.overload): f for f in model.functions} | {None: model.graph}
    calls: dict[object, Counter[object]] = {
        key: Counter((node.domain, node.op_type, node.overload) for node in all_nodes(body))
        for key, body in bodies.items()
    }
    nodes: dict[object, int] = {}
    depth: dict[object, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            made = calls.get(key, Counter())
            nodes[key] = sum(nodes[callee] * times for callee, times in made.items()) or 1
            depth[key] = max((depth[callee] + 1 for callee in made), default=0)
    except CycleError as error:
        raise corrupt("a local function calls itself") from error
    if nodes[None] > MAX_TENSORS or depth[None] > MAX_NESTING:
        raise LimitError(
            f"the local functions expand to more than {MAX_TENSORS:,} operators or "
            f"{MAX_NESTING} levels",
            "Plan the model in parts.",
        )
