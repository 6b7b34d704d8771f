"""What TFLite Micro refuses in a model, or silently misreads."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from memplan.core.text import quoted
from memplan.formats.tflite.graph import ABSENT, Node, Tensor
from memplan.formats.tflite.opcodes import CUSTOM_KERNELS
from memplan.formats.tflite.schema import COMPRESSION, Model
from memplan.targets.tflm.support.shape_check import FIX_THE_INPUT, Position, first_shape_fault
from memplan.targets.tflm.support.shape_values import may_hold_a_shape, stored_values
from memplan.targets.tflm.support.signatures import (
    CONSTANT_OPERANDS,
    MOST_DIMENSIONS,
    SIGNATURES,
    WEIGHTED,
    accepts,
)

_UNSIZED_TYPES = frozenset({"int2", "uint4", "float8_e4m3fn", "float8_e5m2"})
_LAST_CLAMP = 3  # after NONE, RELU, RELU_N1_TO_1 and RELU6 come TANH and SIGN_BIT
_MOST_CONCATENATED = 10
_MOST_FLOAT_PRELU_DIMENSIONS = 4
_LSTM_OPERANDS = 24
_LSTM_USED = frozenset({*range(9), *range(12, 16), 18, 19})
_STATE_OPERANDS = {"SVDF": (4,), "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19)}
_INT8_ZERO_POINTS = {"SOFTMAX": -128, "LOGISTIC": -128, "LOG_SOFTMAX": 127}


class Refusal(NamedTuple):
    why: str
    """The rest of a sentence that begins with the tensor or the operator."""
    tensor: int | None = None
    operator: str = ""
    remedy: str = ""


def refusals(model: Model) -> Iterator[Refusal]:
    """An unknown custom operator is not refused: the firmware may register its kernel."""
    nodes = [node for graph in model.graphs for node in graph.nodes]
    read = {i for node in nodes for i in node.inputs}.union(*(g.outputs for g in model.graphs))
    encoded = {i for node in nodes if node.is_custom for i in node.inputs}
    is_compressed = any(entry.name == COMPRESSION for entry in model.metadata)
    for number, tensor in enumerate(model.tensors):
        why = _type_fault(tensor)
        if not why and number in read:
            why = _value_fault(tensor, is_compressed or number in encoded)
        if not why and number in model.unknown_shapes:
            why = "has a shape that does not suit the operator that writes it"
        if why:
            yield Refusal(why, tensor=number)
    yield from _operator_refusals(model)


def _operator_refusals(model: Model) -> Iterator[Refusal]:
    sizes = _computed_sizes(model)
    faults: dict[Position, tuple[str, str]] = {}
    for index, graph in enumerate(model.graphs):
        crops = any(node.kind == "BATCH_TO_SPACE_ND" for node in graph.nodes)
        for position, node in enumerate(graph.nodes):
            found = chain(
                _operator_faults(node, model.tensors), _padding_faults(node, model, crops)
            )
            if why := next(found, ""):
                remedy = FIX_THE_INPUT if _is_folded_away(node, sizes) else ""
                faults[Position(index, position)] = why, remedy
    if fault := first_shape_fault(model, refused=faults):
        faults = {fault.position: (fault.why, fault.remedy)} | faults
    for (index, position), (why, remedy) in faults.items():
        name = quoted(model.graphs[index].nodes[position].name(position))
        where = f" of subgraph {index}" if index else ""
        yield Refusal(why, operator=name + where, remedy=remedy)


def _computed_sizes(model: Model) -> set[int]:
    """The tensors that would be constants if the model's inputs had no free dimension."""
    main, tensors, sizes = model.graphs[0], model.tensors, set[int]()
    if any(tensors[i].is_dynamic for i in main.inputs):
        for node in main.nodes:
            computed = {i for i in node.inputs if not tensors[i].is_constant}
            if node.kind == "SHAPE" or (computed and computed <= sizes and not node.is_custom):
                sizes.update(node.outputs)
    return sizes


def _is_folded_away(node: Node, sizes: set[int]) -> bool:
    """Whether the converter would fold the operator, or an operand that must be constant."""
    needed = (node.operand(position) for position in CONSTANT_OPERANDS.get(node.kind, ()))
    return not sizes.isdisjoint((*node.outputs, *needed))


def _type_fault(tensor: Tensor) -> str:
    if tensor.element is None or tensor.type in _UNSIZED_TYPES:
        return f"is of a type that TFLite Micro does not have ({tensor.type})"
    return ""


def _value_fault(tensor: Tensor, may_be_encoded: bool) -> str:
    if tensor.is_detached:
        return (
            "has its value outside the flatbuffer, where TFLite Micro does not look: it would "
            "compute with whatever is in the arena"
        )
    if tensor.is_sparse and tensor.data:
        return "is stored sparse, and TFLite Micro would read it as dense"
    needed = (tensor.elements + 1) // 2 if tensor.type == "int4" else tensor.nbytes
    if 0 < len(tensor.data) < needed and not (may_be_encoded or tensor.is_variable):
        return f"has {len(tensor.data):,} bytes of data, and TFLite Micro would read {needed:,}"
    return ""


def _operator_faults(node: Node, tensors: list[Tensor]) -> Iterator[str]:
    if node.is_custom and node.kind not in CUSTOM_KERNELS:
        if node.kind.startswith("Flex"):
            yield "needs TensorFlow's own kernels, which TFLite Micro does not have"
        return
    if node.kind not in SIGNATURES:
        yield "has no kernel in TFLite Micro"
        return
    if node.flaw:
        yield node.flaw
    inputs = [None if i == ABSENT else tensors[i] for i in node.operands]
    outputs = [tensors[i] for i in node.outputs]
    yield from _signature_faults(node.kind, inputs, outputs)
    for tensor in outputs:
        if min(tensor.shape, default=1) <= 0 and tensor.shape != (0,):
            yield f"gives the shape {list(tensor.shape)}, which TFLite Micro refuses as dynamic"
    for position, operand in enumerate(inputs):
        if operand is None:
            continue
        if position in CONSTANT_OPERANDS.get(node.kind, ()) and not operand.is_constant:
            yield f"takes {quoted(operand.name)}, which TFLite Micro needs to be a constant"
        if position in _STATE_OPERANDS.get(node.kind, ()) and not operand.is_variable:
            yield f"keeps its state in {quoted(operand.name)}, which is not marked as a variable"
    yield from _rank_faults(node.kind, [tensor for tensor in (*inputs, *outputs) if tensor])
    if inputs and inputs[0] and outputs:
        yield from _kernel_faults(node, inputs[0], inputs, outputs)


def _rank_faults(kind: str, tensors: list[Tensor]) -> Iterator[str]:
    rank = max((len(shape) for t in tensors for shape in (t.shape, t.stored_shape)), default=0)
    most = MOST_DIMENSIONS.get(kind, rank)
    if kind == "PRELU" and tensors and tensors[0].type == "float32":
        most = _MOST_FLOAT_PRELU_DIMENSIONS
    if rank > most:
        yield f"has {rank} dimensions, but its kernel takes at most {most}"


def _signature_faults(
    kind: str, inputs: list[Tensor | None], outputs: list[Tensor]
) -> Iterator[str]:
    taken, given = [tensor and tensor.type for tensor in inputs], [t.type for t in outputs]
    if accepts(kind, taken, given):
        return
    types = set(filter(None, taken))
    if kind in WEIGHTED and "float32" in given and types & {"int8", "uint8", "int4"}:
        yield "is hybrid, with float activations and quantized weights, which TFLite Micro refuses"
    else:
        listed = ", ".join(dict.fromkeys(filter(None, taken))) or "nothing"
        yield (
            f"takes {listed} and gives {', '.join(dict.fromkeys(given)) or 'nothing'}, for which "
            "TFLite Micro has no kernel"
        )


def _kernel_faults(
    node: Node, first: Tensor, inputs: list[Tensor | None], outputs: list[Tensor]
) -> Iterator[str]:
    """The limits that single kernels have."""
    kind, output = node.kind, outputs[0]
    activation = 0 if node.is_custom else node.options.get("activation", 0)
    if activation > (0 if kind == "CONCATENATION" else _LAST_CLAMP):
        yield "has a fused activation that its kernel does not apply"
    if kind == "CONCATENATION" and len(inputs) > _MOST_CONCATENATED:
        yield f"has {len(inputs)} inputs, but its kernel takes at most {_MOST_CONCATENATED}"
    if kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        used = {position for position, tensor in enumerate(inputs) if tensor}
        if len(inputs) != _LSTM_OPERANDS or used != _LSTM_USED:
            yield (
                "is not a plain LSTM: TFLite Micro has no peepholes, projection, layer "
                "normalization or coupled gates"
            )
    if kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"):
        weights = inputs[1] if len(inputs) > 1 else None
        if weights and weights.type != "float32" and not weights.scales:
            yield f"has the weights {quoted(weights.name)}, which have no quantization"
        if weights and kind == "FULLY_CONNECTED" and weights.type == "int4" and weights.scales > 1:
            yield "has int4 weights with a scale per channel, which its kernel does not take"
    if kind in ("ADD", "SUB", "DIV") and first.type == "int32" and first.scales:
        yield "takes quantized int32, for which TFLite Micro has no kernel"
    if kind == "CIRCULAR_BUFFER" and not output.is_variable:
        yield f"keeps its state in {quoted(output.name)}, which is not marked as a variable"
    if kind == "QUANTIZE" and not output.scales:
        yield f"gives {quoted(output.name)}, which has no quantization"
    if output.type == "int8" and output.zero_point != _INT8_ZERO_POINTS.get(
        kind, output.zero_point
    ):
        yield f"needs its output's zero point to be {_INT8_ZERO_POINTS[kind]}"
    if kind == "DEPTHWISE_CONV_2D" and inputs[1] and first.shape and inputs[1].shape:
        multiplier, channels = node.options["depth_multiplier"], first.shape[-1]
        if (filters := inputs[1].shape[-1]) != multiplier * channels:
            yield (
                f"has the depth multiplier {multiplier}, which does not turn its {channels:,} "
                f"input channels into {filters:,}"
            )
    if kind == "STRIDED_SLICE" and node.options["new_axis_mask"]:
        yield "adds an axis, which its kernel does not do"
    if kind == "TFLite_Detection_PostProcess":
        boxes = node.options.get("max_detections", 0)
        if output.elements < 4 * boxes:
            yield f"writes {boxes:,} boxes past the end of {quoted(output.name)}"


def _padding_faults(node: Node, model: Model, is_cropped: bool) -> Iterator[str]:
    """SPACE_TO_BATCH_ND pads with the integer 0, whatever real value that stands for.

    A dilated convolution pads at the end only to fill the last block. That does no harm, because a
    BATCH_TO_SPACE_ND then crops those results.
    """
    if node.kind != "SPACE_TO_BATCH_ND" or len(node.inputs) != 3:
        return
    x, _, paddings = (model.tensors[i] for i in node.inputs)
    if x.zero_point and may_hold_a_shape(paddings):
        values = stored_values(paddings, model.data)
        if any(values[::2] if is_cropped else values):
            yield f"pads with 0, not with the zero point of {quoted(x.name)}"
