"""The shapes that TFLite Micro's kernels write over the stored ones while a model loads.

The runtime plans its arena afterwards, so these sizes count and the file's do not. The kernels here
are all those that change their output's dimensions; every other one takes them as they are stored.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

from memplan.core.limits import MAX_RANK
from memplan.formats.tflite.graph import Node, Shape, Tensor

_Rule = Callable[[Sequence[Shape], Shape, Mapping[str, int]], Shape]
"""From the inputs' shapes, the output's stored shape and the options."""

SAME, VALID = 0, 1
"""The values of the option `padding`."""


def window_count(size: int, window: int, stride: int, padding: int) -> int:
    """How often a convolution's or a pool's window fits along one axis."""
    return (size + stride - (1 if padding == SAME else window)) // stride


def _gather(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    values, indices = inputs
    axis, batch = range(len(values))[options["axis"]], options["batch_dims"]
    return values[:axis] + indices[batch:] + values[axis + 1 :]


def _gather_nd(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    values, indices = inputs
    return indices[:-1] + values[indices[-1] :]


def _embedding(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    (count,), table = inputs
    return (count, *table[1:], *stored[len(table) :])


def _depth_to_space(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    ((batch, height, width, depth),), block = inputs, options["block_size"]
    return (batch, height * block, width * block, depth // block**2, *stored[4:])


def _space_to_depth(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    ((batch, height, width, depth),), block = inputs, options["block_size"]
    return (batch, height // block, width // block, depth * block**2, *stored[4:])


def _l2_pool(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    ((batch, height, width, depth),), padding = inputs, options["padding"]
    rows = window_count(height, options["filter_height"], options["stride_h"], padding)
    columns = window_count(width, options["filter_width"], options["stride_w"], padding)
    return batch, rows, columns, depth


def _batch_matmul(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    rank = max(map(len, inputs))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in inputs)
    rows, columns = left[-1 if options["adj_x"] else -2], right[-2 if options["adj_y"] else -1]
    return (*map(max, left[:-2], right[:-2]), rows, columns)


def _reshape(inputs: Sequence[Shape], stored: Shape, options: Mapping[str, int]) -> Shape:
    if len(inputs) == 1 and stored == (0,):  # old converters wrote a scalar so
        return ()
    if stored.count(-1) != 1:
        return stored
    stretched = prod(inputs[0]) // -prod(stored)
    return tuple(stretched if n == -1 else n for n in stored)


RULES: dict[str, _Rule] = {
    "BATCH_MATMUL": _batch_matmul,
    "DEPTH_TO_SPACE": _depth_to_space,
    "EMBEDDING_LOOKUP": _embedding,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "L2_POOL_2D": _l2_pool,
    "RESHAPE": _reshape,
    "SPACE_TO_DEPTH": _space_to_depth,
}


def rewrite_shapes(tensors: list[Tensor], nodes: Iterable[Node]) -> set[int]:
    """Give `tensors` the shapes that loading leaves. Returns those for which that is not known."""
    unknown: set[int] = set()
    for node in nodes:
        if node.is_custom or node.kind not in RULES or not node.outputs:
            continue
        output = node.outputs[0]
        shape = _rewritten(node, [tensors[i].shape for i in node.inputs], tensors[output].shape)
        if shape is None or not unknown.isdisjoint(node.inputs):
            unknown.add(output)
        else:
            tensors[output] = tensors[output]._replace(shape=shape)
    return unknown


def _rewritten(node: Node, inputs: Sequence[Shape], stored: Shape) -> Shape | None:
    try:
        shape = RULES[node.kind](inputs, stored, node.options)
    except (IndexError, ValueError, ZeroDivisionError):  # the ranks or the options make no sense
        return None
    if shape == stored:
        return shape
    # The kernel writes into a copy of the stored dimensions: a count and four bytes for each,
    # rounded up to 16 bytes. More than fit run over other data. Only gathers change the count.
    room = min(len(stored) | 3, MAX_RANK) if node.kind.startswith("GATHER") else len(stored)
    is_sound = all(n >= 0 for dims in (*inputs, shape) for n in dims)
    return shape if is_sound and len(shape) <= room else None
