"""Element types and callers' memory, as NumPy sees them."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from operator import index
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from memplan.core.dtypes import DType
from memplan.core.errors import InputError
from memplan.core.limits import INT_LIMIT, MAX_RANK

Array = NDArray[Any]
Bytes = NDArray[np.uint8]
Dims = tuple[int, ...]


def numpy_dtype(element: DType) -> np.dtype[Any]:
    """NumPy's type, in which a 4-bit element takes a whole byte."""
    name = element.name
    native = name in np.sctypeDict  # ml_dtypes adds its own once it is imported
    return np.dtype(name if native else getattr(import_module("ml_dtypes"), name))


def typed_array(memory: Bytes, element: DType, dims: Sequence[int]) -> Array:
    """The start of `memory` as an array. 4-bit elements come as one row of their bytes.

    A block type keeps its rows, and each row comes as its bytes, as in the `gguf` package.
    """
    used = memory[: element.bytes_for(dims)]
    try:
        if element.block > 1:
            return used.reshape(*dims[:-1], element.bytes_for(dims[-1:]))
        return used if element.bits < 8 else np.ndarray(tuple(dims), numpy_dtype(element), used)
    except ValueError as error:  # empty, but with vast other dimensions
        raise InputError(f"NumPy has no array of dims {dims}", "Use smaller dims.") from error


def bytes_of(memory: Any) -> Bytes:
    """The bytes of a caller's array or buffer, without a copy. They keep their owner alive."""
    try:
        array = np.asarray(memory if hasattr(memory, "__array__") else memoryview(memory))
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype.hasobject:
        raise InputError(
            f"this {type(memory).__name__} is not a block of memory",
            "Give a NumPy array of numbers, a bytearray, or another buffer.",
        )
    if not array.flags.c_contiguous:
        raise InputError(
            "the memory is not contiguous in row-major order",
            "Give numpy.ascontiguousarray() of it, which is a copy.",
        )
    return array.reshape(-1).view(np.uint8)


def require_room(memory: Bytes, needed: int, user: str) -> None:
    if len(memory) < needed:
        raise InputError(
            f"{user} needs {needed:,} bytes, and the memory has {len(memory):,}",
            "Give a larger array or buffer.",
        )


def dimension(value: object) -> int:
    if isinstance(value, SupportsIndex) and not isinstance(value, bool | Iterable):
        length = index(value)
        if 0 <= length < INT_LIMIT:
            return length
    raise InputError(f"{value!r} is not a length or position", "Give a whole number, 0 or more.")


def entries(shape: object) -> list[object]:
    """What a shape lists; one number is a shape of rank 1."""
    items = list(shape) if isinstance(shape, Iterable) else [shape]
    if len(items) > MAX_RANK:
        raise InputError(f"the shape has rank {len(items)}", f"Use at most {MAX_RANK} dimensions.")
    return items
