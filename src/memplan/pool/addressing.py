"""Where a tensor's elements lie: padding, and the tensor that gives a sub-tensor its strides."""

from collections.abc import Callable

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.pool.groups import dense_strides
from memplan.pool.request import TensorRequest

Lookup = Callable[[str], TensorRequest]


def frame_of(request: TensorRequest, lookup: Lookup) -> tuple[TensorRequest, list[TensorRequest]]:
    """The nearest tensor that is not an N-d view, and the N-d views from it down to this one."""
    path = []
    while request.view_of is not None and isinstance(request.start, tuple):
        path.append(request)
        request = lookup(request.view_of)
    return request, path[::-1]


def element_offset(request: TensorRequest, frame: TensorRequest, coords: tuple[int, ...]) -> int:
    """Bytes from the tensor's offset to the byte that holds the element, or its start."""
    dims = request.shape
    if len(coords) != len(dims) or any(at >= n for at, n in zip(coords, dims, strict=True)):
        raise InputError(
            f"{quoted(request.name)} has dims {dims}, so there is no element at {coords}",
            "Give one index per dimension, each below that dimension's length.",
        )
    if request.padding:
        coords = tuple(at + pads[0] for at, pads in zip(coords, request.padding, strict=True))
    strides = dense_strides(frame.padded_shape, request.element.bits)
    return sum(at * stride for at, stride in zip(coords, strides, strict=True)) // 8
