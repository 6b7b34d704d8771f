"""An ONNX file as protobuf messages."""

from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from memplan.core.errors import InputError, require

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
    return model


def subgraphs(node: Proto) -> Iterator[tuple[str, Proto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield text(attribute.name), attribute.g
        for i, graph in enumerate(attribute.graphs):
            yield f"{text(attribute.name)}{i}", graph
