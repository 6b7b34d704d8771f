"""What is known of ExecuTorch's own kernels. Of any other, the worst is assumed."""

from collections.abc import Sequence

from memplan.formats.pte.schema import Tensor

VIEW = "executorch_prim::et_view.default"
"""Points its last argument at its first one's bytes."""
COPY_ROW = "executorch_prim::et_copy_index.tensor"
"""Writes one row of its first argument, at each turn of a loop."""


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


ELEMENTWISE = _aten(
    """
    abs.out add.out add.Scalar_out bitwise_and.Tensor_out bitwise_not.out clamp.out cos.out div.out
    div.Scalar_out elu.out erf.out exp.out gelu.out hardtanh.out leaky_relu.out log.out
    logical_and.out logical_not.out maximum.out minimum.out mul.out mul.Scalar_out neg.out
    pow.Tensor_Scalar_out reciprocal.out relu.out rsqrt.out sigmoid.out sin.out sqrt.out sub.out
    sub.Scalar_out tanh.out where.self_out
    """
)
"""The result may lie over any operand of its own dims."""
OVER_FIRST = _aten(
    "_native_batch_norm_legit_no_training.out _softmax.out index_put.out slice_scatter.out"
) | {"dim_order_ops::_clone_dim_order.out"}
"""The result may lie over the first operand, if that has its dims."""
COPIES = _aten(
    "alias_copy.out expand_copy.out squeeze_copy.dims_out unsqueeze_copy.out view_copy.out"
)
"""The result may lie over the one operand, if that has as many elements."""

CORTEX_M = {
    f"cortex_m::{name}.out": count
    for count, names in enumerate(
        (
            """
            dequantize_per_tensor maximum minimum pad quantize_per_tensor quantized_activation
            quantized_add quantized_linear quantized_max_pool2d quantized_mul softmax transpose
            """,
            """
            quantized_avg_pool2d quantized_batch_matmul quantized_conv2d quantized_depthwise_conv2d
            """,
            "quantized_transpose_conv2d",
        )
    )
    for name in names.split()
}
"""The kernels of the Cortex-M back end, each with the count of scratch tensors before its `out`.

They write only those and the result, keep nothing between calls, and allocate nothing.
"""
DMA_COPY, DMA_WAIT = "cadence::idma_copy.out", "cadence::idma_wait.out"
"""Cadence's copy goes on reading its operand until the wait for its result."""

_OWN = ("aten::", "dim_order_ops::", "executorch_prim::", "quantized_decomposed::")
_RANDOM = ("rand", "bernoulli", "dropout", "multinomial", "normal", "uniform")


def is_own(kernel: str) -> bool:
    return kernel.startswith(_OWN)


def mutates_first(kernel: str) -> bool:
    """PyTorch ends the name of such an operator in one underscore."""
    name = kernel.partition(".")[0]
    return kernel == COPY_ROW or (name.endswith("_") and not name.endswith("__"))


def is_pure(kernel: str) -> bool:
    """Whether it has no effect besides writing its results, so that it may be reordered."""
    is_stateful = "batch_norm" in kernel and "no_training" not in kernel
    is_known = is_own(kernel) or kernel in CORTEX_M
    return is_known and not is_stateful and not any(word in kernel for word in _RANDOM)


def is_folded(kernel: str) -> bool:
    """Whether `constant_prop_pass` folds it. That skips `full` and quantization, to save flash."""
    is_standard = kernel.startswith(("aten::", "dim_order_ops::"))
    return is_standard and is_pure(kernel) and kernel != "aten::full.out"


def replaces_own(kernel: str) -> bool:
    """Whether it is from a library that also has its own kernels under the `aten::` names."""
    return kernel.startswith("cadence::")


def overwritable(kernel: str, operands: Sequence[Tensor], result: Tensor) -> list[bool]:
    """For each operand, whether the portable and the optimized kernel can write over it."""

    def allows(position: int, operand: Tensor) -> bool:
        if operand.dtype != result.dtype or operand.nbytes != result.nbytes:
            return False
        if kernel in COPIES:
            # A dynamic dimension may be 1 and be expanded, though the bounds are equal.
            is_sure = not result.is_dynamic or "expand" not in kernel
            return is_sure and _is_contiguous(operand) and _is_contiguous(result)
        is_listed = kernel in ELEMENTWISE or (kernel in OVER_FIRST and position == 0)
        return is_listed and (operand.dims, operand.dim_order) == (result.dims, result.dim_order)

    return [allows(*each) for each in enumerate(operands)]


def _is_contiguous(tensor: Tensor) -> bool:
    return tensor.dim_order == bytes(range(len(tensor.dims)))
