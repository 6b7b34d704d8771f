"""The rules of the reference kernels."""

from collections.abc import Callable, Iterable

from memplan.targets.tflm.kernels.base import Call, Convolution
from memplan.targets.tflm.overlaps import elementwise, movement, windows
from memplan.targets.tflm.overlaps.base import Rule, SafeDistance, first_input, types

_Distances = Callable[[Call], Iterable[SafeDistance]]


def _in_order(geometry: Callable[[Call], Convolution]) -> _Distances:
    def distances(call: Call) -> list[SafeDistance]:
        least = windows.in_order(geometry(call))
        return [SafeDistance(first_input(call), least * call.input().element_bytes)]

    return distances


_FLOAT = "float32"
_NARROW = "float32 int8"
_ALL = "float32 int8 int16"
_QUANTIZING = "float32>int8 float32>int16 int8 int8>int16 int16 int16>int8 int8>uint8 uint8>int8"

_ROWS: list[tuple[str, str, _Distances]] = [
    ("CONV_2D", _ALL, _in_order(windows.convolution)),
    ("DEPTHWISE_CONV_2D", _ALL, _in_order(windows.depthwise)),
    ("AVERAGE_POOL_2D MAX_POOL_2D", _ALL, _in_order(windows.pool)),
    ("FULLY_CONNECTED", _ALL, _in_order(windows.dense)),
    ("ADD MAXIMUM MINIMUM MUL SQUARED_DIFFERENCE SUB", _ALL, elementwise.in_step),
    ("ADD_N PRELU", _NARROW, elementwise.in_step),
    ("ABS LEAKY_RELU LOGISTIC RELU RELU6 RSQRT TANH", _ALL, elementwise.in_step),
    ("ELU HARD_SWISH", _NARROW, elementwise.in_step),
    ("CEIL COS DIV EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE", _FLOAT, elementwise.in_step),
    # These three read a whole row before they go through it again, element by element.
    ("SOFTMAX", _ALL, elementwise.in_step),
    ("L2_NORMALIZATION LOG_SOFTMAX", _NARROW, elementwise.in_step),
    ("QUANTIZE", _QUANTIZING, elementwise.conversion),
    ("DEQUANTIZE", "int8>float32 int16>float32 uint8>float32", elementwise.conversion),
    ("RESHAPE SQUEEZE", _ALL, movement.reshape),
    ("EXPAND_DIMS", _ALL, movement.expand_dims),
    ("PAD PADV2", _ALL, movement.pad),
    ("SLICE", _ALL, movement.plain_slice),
    ("STRIDED_SLICE", _ALL, movement.strided_slice),
    ("GATHER", _NARROW, movement.gather),
    ("CONCATENATION", _ALL, movement.concatenation),
    ("RESIZE_BILINEAR", _NARROW, movement.resize),
    ("RESIZE_NEAREST_NEIGHBOR", _ALL, movement.resize),
]

RULES = {
    kind: Rule(distances, types(words))
    for kinds, words, distances in _ROWS
    for kind in kinds.split()
}
