"""The operators that have no rule here go to the `onnx` package's own shape inference."""

from memplan.formats.onnx.graph import Node
from memplan.formats.onnx.protos import Proto, library, text
from memplan.formats.onnx.rules.call import Call, InvalidNodeError
from memplan.formats.onnx.tensors import NUMPY_TYPES, declared
from memplan.formats.onnx.values import MOST_CONTENTS, Dim, Upto, Value


def schema_of(node: Node) -> Proto | None:
    """None if the operator is not a standard one."""
    onnx, domain = library("onnx"), node.op.rpartition(".")[0]
    try:
        return onnx.defs.get_schema(text(node.proto.op_type), node.version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def inferred(call: Call, schema: Proto) -> list[Value]:
    """A dim that depends on data goes in as a symbol, and is known again if it comes out as one."""
    onnx, node = library("onnx"), call.node
    symbols: dict[int | str, Dim] = {}
    types, contents = {}, {}
    for name, value in zip(node.proto.input, call.args, strict=True):
        if value is not None:
            types[name] = _type_of(value, symbols)
            is_small = value.element in NUMPY_TYPES and value.count <= MOST_CONTENTS
            if is_small and value.known is not None:
                contents[name] = onnx.numpy_helper.from_array(value.known)
    sets = [onnx.helper.make_opsetid(schema.domain, node.version)]
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node.proto, types, contents, opset_imports=sets
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidNodeError(str(error).partition("\n")[0].rpartition("Error] ")[2]) from error
    except RuntimeError as error:
        raise InvalidNodeError("ONNX's shape inference fails on it") from error
    results = []
    for name in node.proto.output:
        element, dims = declared(found.get(name, onnx.TypeProto()))
        known = (d if isinstance(d, int) else symbols.get(d, Upto()) for d in dims or ())
        results.append(Value(element, None if dims is None else tuple(known)))
    return results


def _type_of(value: Value, symbols: dict[int | str, Dim]) -> Proto:
    dims: list[int | str] = []
    for dim in value.dims or ():
        if isinstance(dim, Upto):
            symbols[f"d{len(symbols)}"] = dim
        dims.append(dim if isinstance(dim, int) else f"d{len(symbols) - 1}")
    helper = library("onnx.helper")
    return helper.make_tensor_type_proto(value.element, None if value.dims is None else dims)
