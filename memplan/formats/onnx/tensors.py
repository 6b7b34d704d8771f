"""Weights and declared types, from their messages. Large and external weights stay unread."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from memplan.core.limits import MAX_RANK
from memplan.core.text import quoted
from memplan.formats.onnx.protos import Proto, corrupt, messages, subgraphs, text
from memplan.formats.onnx.values import (
    ELEMENTS,
    MOST_CONTENTS,
    STRING,
    UNTYPED,
    Array,
    Kind,
    Value,
)

EXTERNAL = 1
_FIELDS = {
    1: "float_data",
    7: "int64_data",
    11: "double_data",
    **dict.fromkeys((2, 3, 4, 5, 6, 9, 10), "int32_data"),
    **dict.fromkeys((12, 13), "uint64_data"),
}
NUMPY_TYPES = {code: np.dtype(ELEMENTS[code].name) for code in _FIELDS}
"""The element types whose contents are followed."""


class Declared(NamedTuple):
    """A type as the file states it. A dim is a number, a symbol, or empty if left open."""

    element: int = UNTYPED
    dims: tuple[int | str, ...] | None = None


def declared(proto: Proto) -> Declared:
    kind = proto.WhichOneof("value")
    if kind == "optional_type":
        return declared(proto.optional_type.elem_type)
    if kind == "sequence_type":
        return Declared(declared(proto.sequence_type.elem_type).element)
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return Declared(tensor.elem_type)
    dims = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Declared(tensor.elem_type, tuple(dims))


def weight(proto: Proto) -> Value:
    """A `TensorProto` as a constant."""
    element, dims = proto.data_type, _dims(proto)
    contents = None
    if element in _FIELDS and prod(dims) <= MOST_CONTENTS and proto.data_location != EXTERNAL:
        try:
            contents = _contents(proto).reshape(dims)
        except (ValueError, OverflowError) as error:
            raise corrupt(f"the data of {quoted(text(proto.name))} does not fit it") from error
    elif element == STRING:
        contents = np.array(list(proto.string_data), dtype=object)
    elif element not in ELEMENTS:
        raise corrupt(f"{quoted(text(proto.name))} has the unknown element type {element}")
    return Value(element, dims, contents=contents, kind=Kind.CONSTANT)


def sparse_weight(proto: Proto) -> Value:
    """Runtimes make it dense."""
    return Value(proto.values.data_type, _dims(proto), kind=Kind.CONSTANT)


def _dims(proto: Proto) -> tuple[int, ...]:
    dims = tuple(proto.dims)
    if len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise corrupt(f"a weight has a negative dimension, or more than {MAX_RANK}")
    return dims


def _contents(proto: Proto) -> Array:
    dtype = NUMPY_TYPES[proto.data_type]
    if proto.HasField("raw_data"):
        return np.frombuffer(proto.raw_data, dtype.newbyteorder("<")).astype(dtype)
    numbers = list(getattr(proto, _FIELDS[proto.data_type]))
    if dtype == np.float16:
        return np.array(numbers, np.uint16).view(dtype)
    return np.array(numbers, dtype)


def may_have_weight_files(data: bytes) -> bool:
    """A quick test on a model's bytes, for the key under which a tensor names its file."""
    return b"\x0a\x08location" in data


def weight_locations(model: Proto) -> list[str]:
    """The files that any tensor of the model is kept in, whether or not the tensor is used."""
    tensors = list(_graph_tensors(model.graph))
    for function in model.functions:
        tensors += _node_tensors(messages().NodeProto(attribute=function.attribute_proto))
        tensors += (tensor for node in function.node for tensor in _node_tensors(node))
    for training in model.training_info:
        tensors += (*_graph_tensors(training.initialization), *_graph_tensors(training.algorithm))
    external = (tensor for tensor in tensors if tensor.data_location == EXTERNAL)
    entries = (entry for tensor in external for entry in tensor.external_data)
    return sorted({text(entry.value) for entry in entries if entry.key == "location"})


def _graph_tensors(graph: Proto) -> Iterator[Proto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _node_tensors(node)


def _node_tensors(node: Proto) -> Iterator[Proto]:
    for attribute in node.attribute:
        yield from (attribute.t, *attribute.tensors)
        for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
            yield from (sparse.values, sparse.indices)
    for _, body in subgraphs(node):
        yield from _graph_tensors(body)
