"""Where a tensor's elements lie in its storage, and when PyTorch can reshape without a copy."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from memplan.core.dtypes import DTYPES, DType
from memplan.core.errors import InputError
from memplan.core.limits import MAX_RANK
from memplan.core.text import quoted
from memplan.formats.pt2.archive import Json
from memplan.formats.pt2.symbols import Symbols, depends_on_data

_STRIDED = 7
_DTYPES = {
    **dict(
        enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"], 1)
    ),
    9: "uint32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
"""Code 9 is complex32, which memplan lacks. uint32 stands in for it, as it has the same size."""


class Geometry(NamedTuple):
    dtype: DType
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    """Like the strides, in elements."""
    device: object
    is_exact: bool
    """False if its figures are upper bounds of what depends on data."""

    @classmethod
    def of(cls, name: str, entry: Json, symbols: Symbols) -> "Geometry":
        if entry["dtype"] not in _DTYPES:
            raise InputError(
                f"{quoted(name)} has an element type that memplan does not know", "Update memplan."
            )
        if entry["layout"] != _STRIDED:
            raise InputError(
                f"{quoted(name)} is sparse, so its dims do not tell its size",
                "Export it as a dense tensor.",
            )
        numbers = (*entry["sizes"], *entry["strides"], entry["storage_offset"])
        dims, strides = (tuple(map(symbols.number, entry[key])) for key in ("sizes", "strides"))
        if len(dims) > MAX_RANK or len(strides) != len(dims) or min(dims + strides, default=0) < 0:
            raise InputError(
                f"{quoted(name)} has impossible dims or strides", "Check the symbols' values."
            )
        dtype, offset = DTYPES[_DTYPES[entry["dtype"]]], symbols.number(entry["storage_offset"])
        is_exact = not any(map(depends_on_data, numbers))
        return cls(dtype, dims, strides, offset, entry["device"], is_exact)

    @property
    def nbytes(self) -> int:
        return self.dtype.bytes_for(self.dims)

    @property
    def span(self) -> int:
        """Bytes from its first to just past its last."""
        reach = sum((n - 1) * stride for n, stride in zip(self.dims, self.strides, strict=True))
        return 0 if 0 in self.dims else self.dtype.bytes_for([reach + 1])

    @property
    def is_contiguous(self) -> bool:
        dense = [prod(self.dims[axis + 1 :]) for axis in range(len(self.dims))]
        return self.has_strides(dense)

    def has_strides(self, strides: Sequence[int]) -> bool:
        """The stride of a dimension of length 1 is ignored."""
        pairs = zip(self.dims, self.strides, strides, strict=True)
        return all(n == 1 or own == other for n, own, other in pairs)

    def is_laid_out_as(self, other: "Geometry") -> bool:
        is_alike = (self.dtype, self.dims, self.device) == (other.dtype, other.dims, other.device)
        return is_alike and self.has_strides(other.strides)

    def can_be_viewed_as(self, dims: Sequence[int]) -> bool:
        """Each run of evenly spaced elements must become whole dimensions."""
        if 0 in self.dims:
            return True
        axes = [(n, stride) for n, stride in zip(self.dims, self.strides, strict=True) if n > 1]
        boundaries = {prod(dims[axis:]) for axis in range(len(dims))}
        return all(
            axes[axis - 1][1] == n * stride or prod(n for n, _ in axes[axis:]) in boundaries
            for axis, (n, stride) in enumerate(axes)
            if axis
        )
