"""The `com.microsoft` operators that ONNX Runtime's optimizer and quantizer write."""

from collections.abc import Sequence
from functools import partial

from memplan.formats.onnx.rules import elementwise, layers, movement
from memplan.formats.onnx.rules.call import Call, NotStaticError, Rule, rules, with_dim
from memplan.formats.onnx.values import (
    FLOAT,
    INT32,
    UINT8,
    Dim,
    Dims,
    Value,
    monotone,
    product,
    total,
)


def _share(dim: Dim, parts: int) -> Dim:
    return monotone(lambda whole: whole // parts, dim)


def _typed(element: int, *shapes: Sequence[Dim]) -> list[Value]:
    return [Value(element, tuple(dims)) for dims in shapes]


def _skip_normalization(call: Call) -> list[Value]:
    statistic = Value(FLOAT, with_dim(call.dims(), -1, 1))
    return [call.arg().like(), statistic, statistic, call.arg().like()]


def _embed_normalization(call: Call) -> list[Value]:
    (batch, steps), table = call.dims(), call.arg(2)
    embedded = Value(table.element, (batch, steps, call.dims(2)[1]))
    return [embedded, Value(INT32, (batch,)), embedded]


def _attention(call: Call, past: int, typed_by: int) -> list[Value]:
    (batch, steps, _), heads = call.dims(), call.attribute("num_heads")
    width = call.attribute("qkv_hidden_sizes", [_share(call.dims(1)[1], 3)])[-1]
    kept = call.dims(past)[3] if call.has(past) else 0
    if not (call.has(past) and call.attribute("past_present_share_buffer", 0)):
        kept = total((kept, steps))
    present = (2, batch, heads, kept, _share(width, heads))
    return _typed(call.arg(typed_by).element, (batch, steps, width), present)


def _multi_head_attention(call: Call) -> list[Value]:
    query, heads = call.dims(), call.attribute("num_heads")
    if len(query) != 3 or not call.has(2) or call.has(8):
        raise NotStaticError  # packed inputs, or a shared cache
    batch, steps, width = query
    value = call.dims(2)
    fresh, each = (value[1], _share(value[2], heads)) if len(value) == 3 else value[2:]
    kept = total((fresh, call.dims(6)[2] if call.has(6) else 0))
    return _typed(
        call.arg().element,
        (batch, steps, product((heads, each))),
        (batch, heads, kept, _share(width, heads)),
        (batch, heads, kept, each),
        (batch, heads, steps, kept),
    )


def _group_query_attention(call: Call) -> list[Value]:
    """The cache is as long as the past or the total length; the latter is at most past + new."""
    batch, steps, width = call.dims()
    heads, shared = call.attribute("num_heads"), call.attribute("kv_num_heads")
    each = _share(width, heads if call.has(1) else heads + 2 * shared)
    past: Dims = call.dims(3) if call.has(3) else (batch, shared, 0, each)
    length = call.arg(6).known
    attended = total((past[2], steps)) if length is None else int(length.item())
    kept = monotone(max, past[2], attended)
    cache = Value(call.arg(3 if call.has(3) else 0).element, with_dim(past, 2, kept))
    result, scores = _typed(
        call.arg().element, (batch, steps, product((heads, each))), (batch, heads, steps, attended)
    )
    return [result, cache, cache, scores]


def _fused_matmul(call: Call) -> Value:
    operands = []
    for index, side in enumerate("AB"):
        dims = call.dims(index)
        if call.attribute(f"transBatch{side}", 0):
            dims = (*dims[1:-1], dims[0], dims[-1])
        operands.append(layers.transposed(dims, call.attribute(f"trans{side}", 0)))
    return Value(call.arg().element, layers.matmul(*operands))


def _packed_matmul(call: Call, columns: str) -> Value:
    """The weights are packed, so it is an attribute that gives the result's columns."""
    return Value(call.arg().element, with_dim(call.dims(), -1, call.attribute(columns)))


def _gather_block_quantized(call: Call) -> Value:
    dims = movement.gather(call, call.attribute("gather_axis", 0)).dims or ()
    if call.arg().element == UINT8:  # several elements are packed in each byte
        dims = with_dim(dims, -1, product((dims[-1], 8 // call.attribute("bits", 4))))
    return Value(call.arg(2).element, dims)


_RULES: dict[str, Rule] = {
    **rules(elementwise.same, "BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm QuickGelu"),
    **rules(elementwise.same, "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax RotaryEmbedding"),
    **rules(_skip_normalization, "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    **rules(
        lambda call: elementwise.combined(call.arg().element, [call.arg(), call.arg(3)]),
        "QLinearAdd QLinearMul",
    ),
    "QLinearWhere": lambda call: elementwise.combined(
        call.arg(1).element, [call.arg(index) for index in (0, 1, 4)]
    ),
    "DynamicQuantizeMatMul": layers.RULES["MatMul"],
    **{op: elementwise.RULES[op] for op in ("QuantizeLinear", "DequantizeLinear")},
    "MatMulIntegerToFloat": lambda call: Value(
        call.arg(2).element, layers.matmul(call.dims(), call.dims(1))
    ),
    "MatMulNBits": lambda call: _packed_matmul(call, "N"),
    "MatMulBnb4": lambda call: _packed_matmul(call, "N" if call.attribute("transB", 1) else "K"),
    "FusedMatMul": _fused_matmul,
    "FusedConv": layers.RULES["Conv"],
    "FusedGemm": layers.RULES["Gemm"],
    "QGemm": lambda call: Value(
        call.arg(8).element if call.has(8) else FLOAT, layers.gemm(call, 3)
    ),
    "QLinearAveragePool": layers.pooled,
    "QLinearGlobalAveragePool": partial(layers.pooled, is_global=True),
    "QLinearConcat": lambda call: movement.concatenated(call.given[2::3], call.attribute("axis")),
    "DynamicQuantizeLSTM": layers.recurrent,
    "GatherBlockQuantized": _gather_block_quantized,
    "EmbedLayerNormalization": _embed_normalization,
    "Attention": partial(_attention, past=4, typed_by=0),
    "QAttention": partial(_attention, past=8, typed_by=2),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
}
RULES = {f"com.microsoft.{op}": rule for op, rule in _RULES.items()}
