"""Operators whose result has the dims of their inputs."""

from collections.abc import Sequence

from memplan.formats.onnx.rules.call import Call, NotStaticError, Rule, broadcast, rules
from memplan.formats.onnx.values import BOOL, FLOAT, UINT8, Value

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp Floor "
    "Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Not PRelu Reciprocal Relu Round Selu Shrink "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
"""Each element of the result comes from the same element of the first input."""
ARITHMETIC = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Mod Mul Or Pow Sub Xor"
VARIADIC = "Max Mean Min Sum"
COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
SAME_DIMS = (
    "CumSum GroupNormalization Hardmax Identity InstanceNormalization LRN LogSoftmax "
    "LpNormalization MeanVarianceNormalization ReverseSequence RotaryEmbedding Scatter "
    "ScatterElements ScatterND Softmax Trilu"
)


def same(call: Call) -> Value:
    return call.arg().like()


def combined(element: int, operands: Sequence[Value]) -> Value:
    """The result of broadcasting the operands against each other."""
    shapes = [operand.dims for operand in operands if operand.dims is not None]
    larger = [operand for operand in operands if operand.shape is None or operand.count != 1]
    dims = broadcast(*shapes) if len(shapes) == len(operands) else None
    if len(larger) == 1:
        return Value(element, dims).capped(larger[0].count)
    if dims is None:
        raise NotStaticError
    return Value(element, dims)


def _binary(call: Call, element: int) -> Value:
    if call.node.version < 7:  # the second was broadcast to the first, along `axis`
        return call.arg().like(element)
    return combined(element, [call.arg(0), call.arg(1)])


def _parametric_relu(call: Call) -> Value:
    """The standard broadcasts only the slope; ONNX Runtime also broadcasts the input to it."""
    return _binary(call, call.arg().element)


def _quantize(call: Call) -> Value:
    element = call.arg(2).element if call.has(2) else call.attribute("output_dtype", 0) or UINT8
    return call.arg().like(element)


RULES: dict[str, Rule] = {
    **rules(same, f"{UNARY} {SAME_DIMS}"),
    **rules(lambda call: _binary(call, call.arg().element), ARITHMETIC),
    **rules(lambda call: _binary(call, BOOL), COMPARISONS),
    **rules(lambda call: combined(call.arg().element, call.given), VARIADIC),
    **rules(lambda call: call.arg().like(BOOL), "IsInf IsNaN"),
    **rules(
        lambda call: call.arg().like(call.node.attributes.get("dtype")),
        "Bernoulli EyeLike RandomNormalLike RandomUniformLike",
    ),
    "PRelu": _parametric_relu,
    "Where": lambda call: combined(call.arg(1).element, call.given),
    "Cast": lambda call: call.arg().like(call.attribute("to")),
    "CastLike": lambda call: call.arg().like(call.arg(1).element),
    "Dropout": lambda call: (same(call), call.arg().like(BOOL if call.node.version > 9 else None)),
    "QuantizeLinear": _quantize,
    "DequantizeLinear": lambda call: call.arg().like(
        call.attribute("output_dtype", 0) or call.arg(1).element
    ),
    "DynamicQuantizeLinear": lambda call: (
        call.arg().like(UINT8),
        Value(FLOAT, ()),
        Value(UINT8, ()),
    ),
}
