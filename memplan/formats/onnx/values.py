"""What is known of a value before the model runs: its type, its dims, and perhaps its contents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from numpy.typing import NDArray

from memplan.core.dtypes import DTYPES, DType

Array = NDArray[Any]

ENDLESS = 1 << 4096
"""Stands for no limit. No product of real dims comes near it."""
MOST_CONTENTS = 1024
"""The contents of a tensor are followed only up to this many elements."""

UNTYPED, FLOAT, UINT8, INT32, INT64, STRING, BOOL, FLOAT16 = 0, 1, 2, 6, 7, 8, 9, 10
_TYPE_NAMES = (
    "- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 complex64 "
    "complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 "
    "float4_e2m1fn float8_e8m0fnu"
)
ELEMENTS = {code: DTYPES[name] for code, name in enumerate(_TYPE_NAMES.split()) if name != "-"}
"""By ONNX's number for it, each element type of a fixed size."""
ELEMENTS |= {25: DType("uint2", 2), 26: DType("int2", 2)}
ELEMENTS |= {27: DType("float6_e2m3fn", 6), 28: DType("float6_e3m2fn", 6)}


class Upto(NamedTuple):
    """A dimension that depends on data: anything from 0 to `most`."""

    most: int = ENDLESS


Dim = int | Upto
Dims = tuple[Dim, ...]


def most(dim: Dim) -> int:
    return dim if isinstance(dim, int) else dim.most


def monotone(rule: Callable[..., int], *dims: Dim) -> Dim:
    """The result of a rule that never gives less for larger dims."""
    if all(isinstance(dim, int) for dim in dims):
        return rule(*dims)
    limits = [most(dim) for dim in dims]
    return Upto() if ENDLESS in limits else Upto(max(rule(*limits), 0))


def product(dims: Sequence[Dim]) -> Dim:
    return 0 if 0 in dims else monotone(lambda *factors: prod(factors), *dims)


def total(dims: Sequence[Dim]) -> Dim:
    return monotone(lambda *terms: sum(terms), *dims)


def either(one: Dim, other: Dim) -> Dim:
    return one if one == other else Upto(max(most(one), most(other)))


class Kind(IntEnum):
    """Only planned values take arena memory. A result's kind is at least that of each input."""

    CONSTANT = 0
    SHAPE = 1
    PLANNED = 2


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor; or a sequence, which has no dims and holds its `items` end to end."""

    element: int = UNTYPED
    dims: Dims | None = None
    """None if even the rank is unknown."""
    cap: int = ENDLESS
    """The most elements, whatever the dims allow. Of an untyped value, the most bytes."""
    contents: Array | None = None
    ceiling: Array | None = None
    """If given, each element lies somewhere from that of `contents` to this."""
    items: tuple["Value", ...] | None = None
    kind: Kind = Kind.PLANNED
    unsized: bool = False
    """Whether it comes from a tensor of unknown size, which has been reported."""

    @property
    def count(self) -> int:
        """The most elements."""
        if self.items is not None:
            return min(self.cap, sum(item.count for item in self.items))
        return self.cap if self.dims is None else min(self.cap, most(product(self.dims)))

    @property
    def nbytes(self) -> int | None:
        """The most bytes; None if there is no telling."""
        count = self.count
        if count >= ENDLESS:
            return None
        if self.element in ELEMENTS:
            return ELEMENTS[self.element].bytes_for((count,))
        return count if self.element == UNTYPED and self.dims is None else None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The dims, if all are exact."""
        exact = tuple(dim for dim in self.dims or () if isinstance(dim, int))
        return exact if exact == self.dims else None

    @property
    def is_exact(self) -> bool:
        if self.items is not None:
            return all(item.is_exact for item in self.items)
        return self.shape is not None

    @property
    def known(self) -> Array | None:
        """The contents, if they are certain."""
        return self.contents if self.ceiling is None else None

    def like(self, element: int | None = None) -> "Value":
        """Another tensor of these dims."""
        element = self.element if element is None else element
        return Value(element, self.dims, self.cap, items=self.items, unsized=self.unsized)

    def rearranged(self, dims: Sequence[Dim] | None) -> "Value":
        """A tensor with no more elements than this, under other dims."""
        return Value(self.element, None if dims is None else tuple(dims)).capped(self.count)

    def capped(self, count: int) -> "Value":
        """The value, given that it has at most `count` elements."""
        if self.is_exact or count >= self.count:
            return self
        if self.dims is None:
            return replace(self, cap=count, items=None)
        rows = count // self.row
        dims = tuple(d if isinstance(d, int) else Upto(min(d.most, rows)) for d in self.dims)
        return replace(self, dims=dims, cap=count)

    @property
    def row(self) -> int:
        """The product of the exact dims: the fewest elements that it has unless it is empty."""
        return prod(dim for dim in self.dims or () if isinstance(dim, int))


def joined(one: Value, other: Value) -> Value:
    """What is known of a value that may be either."""
    element, unsized = (
        one.element if one.element == other.element else UNTYPED,
        one.unsized or other.unsized,
    )
    if one.items is not None and other.items is not None and len(one.items) == len(other.items):
        return Value(element, items=tuple(map(joined, one.items, other.items)), unsized=unsized)
    if element == UNTYPED:
        sizes = [ENDLESS if value.nbytes is None else value.nbytes for value in (one, other)]
        return Value(cap=max(sizes), unsized=unsized)
    dims = None
    if one.dims is not None and other.dims is not None and len(one.dims) == len(other.dims):
        dims = tuple(map(either, one.dims, other.dims))
    return Value(element, dims, unsized=unsized).capped(max(one.count, other.count))


def describe(value: Value) -> str:
    """`float32[1, 8, <=100]`."""
    dims = (
        str(d) if isinstance(d, int) else "?" if d.most >= ENDLESS else f"<={d.most}"
        for d in value.dims or ()
    )
    element = "string" if value.element == STRING else ELEMENTS.get(value.element, "?")
    return f"{element}[{'...' if value.dims is None else ', '.join(dims)}]"


def outline(value: Value) -> tuple[object, ...]:
    """All that is known of a value but its contents, for comparing."""
    items = None if value.items is None else tuple(map(outline, value.items))
    return value.element, value.dims, value.count, items
