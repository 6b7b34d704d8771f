"""The reference kernels, and the Ethos-U operator. Optimized kernels share some formulas."""

from memplan.targets.tflm.kernels.base import (
    Call,
    Kernel,
    UnknownNeedsError,
    by_operator,
    is_quantized,
)
from memplan.targets.tflm.quirks import Quirk
from memplan.targets.tflm.requests import Use, int_array_bytes

LSTM_OUTPUT_STATE, LSTM_CELL_STATE = 18, 19
_LSTM_WEIGHTS = 2, 6, 1, 5, 3, 7, 4, 8  # the input's and the state's, gate by gate
_SOFTMAX_TABLE_BYTES = 2 * 513
_DECODERS = "DecodeStateLut", "DecodeStateHuffman", "DecodeStatePrune"  # by their type byte


def unpack_int4(call: Call) -> None:
    if call.input(1).type == "int4":
        call.scratch(call.input(1).elements)


def convolution(call: Call) -> None:
    call.keep_multipliers(call.input(1).shape[0])
    unpack_int4(call)


def depthwise(call: Call) -> None:
    call.keep_multipliers(call.input(1).shape[3])
    unpack_int4(call)


def weight_multipliers(call: Call, weights: int = 1) -> None:
    """Keeps a fully connected layer's multipliers. Its weights have one scale, or one a row."""
    if Quirk.ONE_DENSE_SCALE in call.sdk.quirks:
        return
    if call.input().type != "float32" and (scales := call.input(weights).scales) > 1:
        call.keep_multipliers(scales)


def _fully_connected(call: Call) -> None:
    unpack_int4(call)
    weight_multipliers(call)


def transpose_convolution(call: Call, int8_scratch: tuple[int, ...] | None = None) -> None:
    x, bias = call.input(2), call.optional(3)
    call.keep_multipliers(call.input(1).shape[0])
    if x.type != "float32":
        call.look_at("i2 i1 i3 o0")
    if x.type == "int8":
        call.scratch(*int8_scratch or [4 * call.output().elements])
    elif x.type == "int16":
        call.scratch(8 * call.output().elements)
        if bias and bias.type == "int16":
            call.scratch(8 * bias.elements)


def copy_dims(call: Call) -> None:
    """A kernel that rewrites its output's shape first copies it out of the file."""
    call.keep(int_array_bytes(len(call.output().stored_shape)))


def _reshape(call: Call) -> None:
    if -1 in call.output().stored_shape:
        copy_dims(call)


def _embedding_lookup(call: Call) -> None:
    copy_dims(call)
    call.keep_struct("embedding_lookup")


def transposed_operands(call: Call) -> None:
    """BATCH_MATMUL keeps a whole copy of each operand that is not laid out as it needs."""
    for position, is_copied in enumerate((call.options["adj_x"], not call.options["adj_y"])):
        if is_copied:
            call.keep_struct("TfLiteEvalTensor")
            call.keep(int_array_bytes(len(call.input(position).shape)))
            call.keep(call.input(position).nbytes)


def _batch_matmul(call: Call) -> None:
    if is_quantized(call.input()):
        call.keep_struct("QuantizationOpDataBatchMatmul")
    transposed_operands(call)
    copy_dims(call)


def softmax(call: Call) -> None:
    if call.input().type == "int16":
        call.keep(_SOFTMAX_TABLE_BYTES, times=2)


def svdf(call: Call) -> None:
    batches, filters = call.input().shape[0], call.input(1).shape[0]
    call.scratch(4 * batches * filters)
    if call.input().type == "int8":
        call.scratch(4 * batches * (filters // call.options["rank"]))


def lstm(call: Call, gate_buffers: int = 4) -> None:
    for weights in _LSTM_WEIGHTS:
        weight_multipliers(call, weights)
    element_bytes = call.input(LSTM_CELL_STATE).element_bytes
    call.scratch(*[call.input(LSTM_OUTPUT_STATE).elements * element_bytes] * gate_buffers)


def reduce(call: Call) -> None:
    if call.input().type == "int8":
        call.look_at("o0")
    call.scratch(4 * len(call.input().shape), 4 * call.input(1).elements)


def _sum(call: Call) -> None:
    if is_quantized(call.input()):
        call.scratch(4 * call.output().elements)
    reduce(call)


def _add_n(call: Call) -> None:
    if call.output().type == "int8":
        call.keep_struct("add_n")
    call.scratch(call.pointer_bytes * len(call.node.operands))


def _cumsum(call: Call) -> None:
    if call.output().type == "int8":
        call.keep_struct("cumsum")


def _log_softmax(call: Call) -> None:
    if call.input().type == "int8":
        call.keep_struct("LogSoftmaxOpData")


def _mirror_pad(call: Call) -> None:
    call.scratch(*[4 * len(call.input().shape)] * 2)


def _detection(call: Call) -> None:
    boxes, (_, rows, columns) = call.input().shape[1], call.input(1).shape
    most, classes = call.options["max_detections"], call.options["num_classes"]
    if min(most, classes) <= 0:
        raise UnknownNeedsError
    words = boxes, boxes, most * boxes, most * boxes, boxes, most * boxes
    sorting = max(classes, most) * boxes, min(boxes, most) * boxes
    call.scratch(boxes, *(4 * n for n in (4 * boxes, rows * columns, *words, *sorting)))


def _decode(call: Call) -> None:
    call.keep(call.pointer_bytes * len(call.node.outputs))
    for position in range(len(call.node.outputs)):
        call.look_at(f"i{2 * position} i{2 * position + 1} o{position}")
        decoder = _DECODERS[call.model.data[call.input(2 * position + 1).data[0]]]
        call.keep_struct(decoder)
        output = call.output(position)
        if decoder == "DecodeStatePrune" and output.scales > 1 and not output.is_symmetric:
            call.keep(output.scales, Use.PER_CHANNEL)


def _ethos_u(call: Call) -> None:
    """The addresses and sizes that it hands to the driver."""
    tensors = len(call.node.operands) + len(call.node.outputs)
    call.scratch(8 * tensors, call.pointer_bytes * tensors)


KERNELS = by_operator(
    {
        "ARG_MAX ARG_MIN FLOOR LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM NEG PACK SHAPE "
        "UNPACK": Kernel(looks_at=""),
        "BROADCAST_ARGS BROADCAST_TO CAST CEIL COS DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FILL "
        "FLOOR_DIV FLOOR_MOD LOG LOGICAL_NOT RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 "
        "ROUND SIN SLICE SQRT SQUARE SQUEEZE TRANSPOSE ZEROS_LIKE": Kernel(),
        "ABS RSQRT": Kernel("OpDataAbsRsqrt"),
        "ADD": Kernel("OpDataAdd"),
        "ADD_N": Kernel(prepare=_add_n),
        "ASSIGN_VARIABLE": Kernel("assign_variable", "i1"),
        "AVERAGE_POOL_2D MAX_POOL_2D": Kernel("OpDataPooling"),
        "BATCH_MATMUL": Kernel("OpDataBatchMatmul", prepare=_batch_matmul),
        "BATCH_TO_SPACE_ND": Kernel(looks_at="i0 o0"),
        "CALL_ONCE": Kernel("call_once", ""),
        "CIRCULAR_BUFFER": Kernel("OpDataCircularBuffer"),
        "CONCATENATION": Kernel("ConcatenationParams", "i0 o0 i*"),
        "CONV_2D": Kernel("OpDataConv", "o0 i0 i1 i* o0", convolution),
        "CUMSUM": Kernel(prepare=_cumsum),
        "DEPTH_TO_SPACE GATHER GATHER_ND L2_POOL_2D SPACE_TO_DEPTH": Kernel(prepare=copy_dims),
        "DEPTHWISE_CONV_2D": Kernel("OpDataConv", "o0 i0 i1 i* o0", depthwise),
        "DEQUANTIZE": Kernel("DequantizeOpData"),
        "DIV": Kernel("OpDataDiv"),
        "ELU": Kernel("elu"),
        "EMBEDDING_LOOKUP": Kernel(prepare=_embedding_lookup),
        "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL": Kernel("ComparisonParams", "i*"),
        "FULLY_CONNECTED": Kernel("OpDataFullyConnected", prepare=_fully_connected),
        "HARD_SWISH": Kernel("HardSwishParams"),
        "IF": Kernel("if", "i0"),
        "L2_NORMALIZATION": Kernel("L2NormalizationParams"),
        "LEAKY_RELU": Kernel("LeakyReluOpData"),
        "LOG_SOFTMAX": Kernel(prepare=_log_softmax),
        "LOGISTIC": Kernel("OpDataLogistic"),
        "MEAN SUM": Kernel("OpDataReduce", "i0 o0 i1 i0 i1", _sum),
        "MIRROR_PAD": Kernel("OpDataMirrorPad", prepare=_mirror_pad),
        "MUL": Kernel("OpDataMul"),
        "PAD PADV2": Kernel("pad"),
        "PRELU": Kernel("PreluParams"),
        "QUANTIZE": Kernel("OpDataQuantizeReference"),
        "READ_VARIABLE": Kernel(looks_at="i0"),
        "REDUCE_ALL REDUCE_MAX REDUCE_MIN": Kernel("OpDataReduce", "i0 i1 i0 o0 i1", reduce),
        "RELU": Kernel("ReluOpData"),
        "RELU6": Kernel("Relu6OpData", "i0"),
        "RESHAPE": Kernel(looks_at="i0 o0", prepare=_reshape),
        "SELECT_V2": Kernel("select"),
        "SOFTMAX": Kernel("SoftmaxParams", prepare=softmax),
        "SPACE_TO_BATCH_ND": Kernel("SpaceToBatchParams", "i0 o0"),
        "SPLIT": Kernel(looks_at="i0"),
        "SPLIT_V": Kernel(looks_at="i2"),
        "SQUARED_DIFFERENCE": Kernel("squared_difference"),
        "STRIDED_SLICE": Kernel("StridedSliceParams"),
        "SUB": Kernel("OpDataSub"),
        "SVDF": Kernel("OpDataSvdf", prepare=svdf),
        "TANH": Kernel("tanh", "i0 i0 o0"),
        "TFLM_DECODE": Kernel(looks_at="", prepare=_decode),
        "TFLite_Detection_PostProcess": Kernel("detection_postprocess", "i*", _detection),
        "TRANSPOSE_CONV": Kernel("transpose_conv", "o0 i2 i1", transpose_convolution),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": Kernel("OpDataLSTM", prepare=lstm),
        "VAR_HANDLE": Kernel("var_handle", ""),
        "WHILE": Kernel("while", ""),
        "ethos-u": Kernel("ethosu", "i0", _ethos_u),
    }
)
