"""Whether two tensors of one group have a byte in common, strides and all."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from memplan.pool.groups import Groups

_MOST_WORK = 10_000
"""How hard NumPy may try to tell whether two strided views meet."""


def spans_that_meet(groups: Groups, tensors: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The pairs, among tensors of one group, that could share bytes but for their strides."""
    links = groups.links
    ordered = sorted((i for i in tensors if links[i].span), key=lambda i: links[i].delta)
    for position, a in enumerate(ordered):
        for later in range(position + 1, len(ordered)):
            b = ordered[later]
            if links[b].delta >= links[a].delta + links[a].span:
                break
            yield min(a, b), max(a, b)


def share_bytes(groups: Groups, a: int, b: int) -> bool:
    """Exact, unless the strides are so tangled that it must say yes to be safe."""
    one, other = groups.links[a], groups.links[b]
    if max(one.delta, other.delta) >= min(one.delta + one.span, other.delta + other.span):
        return False
    if one.strides is None and other.strides is None:
        return True
    p, q = groups.requests[a], groups.requests[b]
    if one.parent == other.parent and isinstance(p.start, tuple) and isinstance(q.start, tuple):
        axes = zip(p.start, p.shape, q.start, q.shape, strict=True)
        return all(x < y + n and y < x + m for x, m, y, n in axes)
    anchor = np.zeros(1, dtype=np.uint8)
    arrays = _bytes_as_array(groups, a, anchor), _bytes_as_array(groups, b, anchor)
    try:
        return np.shares_memory(*arrays, _MOST_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _bytes_as_array(groups: Groups, tensor: int, anchor: NDArray[Any]) -> NDArray[Any]:
    """An array, never read, whose addresses past `anchor` are the tensor's bytes."""
    link, request = groups.links[tensor], groups.requests[tensor]
    first_byte = as_strided(anchor, (2,), (link.delta,))[1:]
    if link.strides is None or request.dims is None:
        return as_strided(first_byte, (link.span,), (1,))
    shape = (*request.block_shape, request.element.bits // 8)
    return as_strided(first_byte, shape, (*link.strides, 1))
