"""What PyTorch's operators do besides returning results, and the work that they take."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from memplan.torch.tape import Call, Geometry

_BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
FILLS: dict[str, int | None] = {
    **dict.fromkeys(("empty_like", "new_empty", "new_empty_strided")),
    **dict.fromkeys(("zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones_like", "new_ones"), 1),
}
"""Operators that take only the shape of their operand, and what they fill their result with."""
_ATTENTION_PRODUCTS = {
    "_scaled_dot_product_flash_attention_for_cpu": 2,
    "_scaled_dot_product_flash_attention_for_cpu_backward": 5,
}
"""PyTorch's own counter leaves these out. The number is how many matrix products each does."""

_PLAIN_REDUCTIONS = {"sum", "mean", "linalg_vector_norm", "_foreach_norm"}
_MATRIX_PRODUCTS = {"mm", "addmm", "bmm"}
_COPIES = {"copy_", "_to_copy", "cat", "stack", "fill_", "zero_", "embedding"}

_CALL_DURATION, _BYTE_DURATION, _ELEMENT_DURATION = 4_000_000, 3, 60
_SLOW_ELEMENTS = {"tanh": 150, "native_batch_norm": 100, "max_pool2d_with_indices": 500}
_RANDOM_ELEMENT, _MASK_ELEMENT = 400, 10
_CONVOLUTION_PASSES = 4  # oneDNN copies operands and results to and from a layout of its own
"""Durations are in the time that a matrix product takes for one FLOP, on one core of a server."""

Arguments = Mapping[str, Any]


class Traits(NamedTuple):
    """What holds for every call of an operator."""

    is_view: bool
    """Whether it neither makes a storage nor writes to one."""
    is_pure: bool
    """Whether its results follow from its operands' data, and it changes nothing."""
    is_uninitialized: bool
    """Whether it leaves its result unwritten."""


@cache
def traits_of(op: OpOverload) -> Traits:
    is_impure = op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags
    return Traits(
        op.is_view or torch.Tag.inplace_view in op.tags or op.namespace in ("prim", "profiler"),
        not (is_impure or name_of(op) in FILLS or name_of(op) in _BATCH_NORMS),
        "empty" in name_of(op),
    )


def name_of(op: OpOverload) -> str:
    return str(op.overloadpacket.__name__)


@cache
def _signature(op: OpOverload) -> tuple[dict[str, Any], list[str]]:
    """The default of each argument, in their order, and the names of those that it writes to."""
    schema = op._schema.arguments
    written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
    return {each.name: each.default_value for each in schema}, written


def by_name(op: OpOverload, args: Sequence[Any], kwargs: Arguments) -> dict[str, Any]:
    defaults, _ = _signature(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, torch.Tensor)]


def leaves_of(tree: object) -> Sequence[Any]:
    """As `tree_leaves`, but quick for what operators return."""
    if isinstance(tree, torch.Tensor):
        return (tree,)
    is_flat = type(tree) is tuple and all(type(each) is torch.Tensor for each in tree)
    return tree if is_flat else tree_leaves(tree)  # type: ignore[return-value]


def changed_by(op: OpOverload, arguments: Arguments) -> Iterator[torch.Tensor]:
    for name in _signature(op)[1]:
        yield from tensors_in(arguments[name])


def statistics_of(op: OpOverload, arguments: Arguments) -> list[torch.Tensor]:
    """The schemas of these operators do not say that they change anything."""
    if name_of(op) in _BATCH_NORMS and arguments["training"]:
        return tensors_in((arguments["running_mean"], arguments["running_var"]))
    return []


def is_random(op: OpOverload, arguments: Arguments) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and arguments.get("dropout_p") != 0


def draws_mask(op: OpOverload | None) -> bool:
    """Whether it fills a tensor with random zeros and ones, as dropout does."""
    return op is torch.ops.aten.bernoulli_.float


def is_product(op: OpOverload) -> bool:
    """Whether it multiplies matrices or convolves, and so may take long."""
    return op.overloadpacket in flop_registry or name_of(op) in _ATTENTION_PRODUCTS


def may_need_scratch(call: Call) -> bool:
    """False only for common kernels that are known to work in their operands and results."""
    if not isinstance(call.kernel, OpOverload) or call.name in _COPIES:
        return False
    if not call.operands or not (call.made or call.changed):
        return False
    tensors = [each.geometry for each in (*call.operands, *call.results) if each]
    if len({tensor.dtype for tensor in tensors if tensor.shape}) > 1:
        return True  # operands are converted first
    if call.name in _MATRIX_PRODUCTS | _PLAIN_REDUCTIONS and tensors[0].dtype.itemsize < 4:
        return True  # floats of under 32 bits are converted before they are summed
    if call.name in _MATRIX_PRODUCTS:  # BLAS needs rows or columns that are contiguous
        return any(0 in t.strides[-2:] or 1 not in t.strides[-2:] for t in tensors)
    is_pointwise = torch.Tag.pointwise in call.kernel.tags or call.name.startswith("_foreach_")
    return not (is_pointwise or call.name in _PLAIN_REDUCTIONS)


def cost_of(op: OpOverload, args: Sequence[Any], kwargs: Arguments, result: object) -> int:
    """A product's FLOPs; for any other operator, one for each element of its largest tensor."""
    arguments = by_name(op, args, kwargs)
    if name_of(op) == "convolution_backward":  # PyTorch's count overlooks the groups
        places = arguments["input" if arguments["transposed"] else "grad_output"]
        forward = 2 * places.numel() * prod(arguments["weight"].shape[1:])
        return int(forward * sum(arguments["output_mask"][:2]))
    if op.overloadpacket in flop_registry:
        return int(flop_registry[op.overloadpacket](*args, **kwargs, out_val=result))
    if products := _ATTENTION_PRODUCTS.get(name_of(op)):
        return int(2 * products * arguments["query"].numel() * arguments["key"].shape[-2])
    if name_of(op) == "mkldnn_rnn_layer":
        steps = arguments["input"].numel() // arguments["input"].shape[-1]
        return int(2 * steps * (arguments["weight0"].numel() + arguments["weight1"].numel()))
    is_lookup = name_of(op) in ("embedding", "index", "index_select", "gather")
    tensors = tensors_in(result if is_lookup else (args, kwargs, result))
    return 0 if "empty" in name_of(op) else max((t.numel() for t in tensors), default=0)


def duration_of(call: Call, keeps_masks: bool) -> int:
    """A rough estimate for running the call again. Most operators wait for memory, not FLOPs."""
    assert call.op is not None
    tensors = [each.geometry for each in (*call.operands, *call.results) if each]
    moved = sum(prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors)
    if is_product(call.op):
        weight, moved = 1, moved * (_CONVOLUTION_PASSES if call.name == "convolution" else 1)
    elif call.is_random:
        weight = _MASK_ELEMENT if keeps_masks and draws_mask(call.op) else _RANDOM_ELEMENT
    elif call.name in _COPIES or call.name in FILLS or torch.Tag.pointwise in call.op.tags:
        weight = _SLOW_ELEMENTS.get(call.name, 0)
    else:
        weight = _SLOW_ELEMENTS.get(call.name, _ELEMENT_DURATION)
    return _CALL_DURATION + _BYTE_DURATION * moved + weight * call.cost


def lstm_workspace(arguments: Arguments) -> int:
    """What oneDNN keeps of a layer for the backward pass, at most; its fake has no size.

    That is the gates, the hidden states, and ten arrays of states and their gradients. Rows are
    padded to cache lines, and each array to a page.
    """

    def row(length: int) -> int:
        length += -length % 16
        return length + 16 * (length % 256 == 0)

    (steps, batch, width), hidden = arguments["input"].shape, arguments["hidden_size"]
    states = (steps + 1) * (6 * row(max(width, hidden)) + 2 * row(hidden) + 2 * hidden)
    return int(4 * batch * (steps * (row(4 * hidden) + row(hidden)) + states) + 8 * 4096)


def filled(geometry: Geometry, value: int | None) -> torch.Tensor:
    """Stands in for one of `FILLS`, so that no operand is held for it."""
    tensor = torch.empty_strided(
        geometry.shape, geometry.strides, dtype=geometry.dtype, device="cpu"
    )
    return tensor if value is None else tensor.fill_(value)
