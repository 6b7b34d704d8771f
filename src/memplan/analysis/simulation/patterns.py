"""Patterns, and writing and checking them in a tensor's bytes.

A pattern repeats every eight bytes of the arena, so a view shows what its base does. Byte j of
pattern n is a polynomial in j modulo 251, whose coefficients are the digits of n in base 251. Two
such polynomials seldom agree: up to 251 patterns differ in every byte, up to 63,001 in one of any
two bytes in a row, and more in one of any three. No byte is 0, as unwritten memory is.
"""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from memplan.runtime.arena import Arena
from memplan.runtime.elements import Array, Dims

_PERIOD, _PRIME = 8, 251
_TILE = 1 << 15
"""Bytes of pattern that are made at once: few enough to stay in the processor's cache."""
_BLOCK = 1 << 16
"""Elements that NumPy is given at once, which bounds its temporary arrays."""

Axes = Sequence[tuple[int, int]]
"""Length and stride in bytes, outermost first."""


class Damage(NamedTuple):
    wrong: int
    first: int
    last: int
    """The first and last wrong byte, counted in the arena."""


class Patterns:
    def __init__(self, count: int) -> None:
        n, j = np.arange(count, dtype=np.int32)[:, None], np.arange(_PERIOD, dtype=np.int32)
        words = (n + n // _PRIME * j + n // _PRIME**2 * j**2 + 37 * j**3) % _PRIME + 1
        self._twice = np.tile(words.astype(np.uint8), 2).tobytes()

    def word(self, number: int, address: int) -> bytes:
        """One period of a pattern, from that byte of the arena on."""
        at = 2 * _PERIOD * number + address % _PERIOD
        return self._twice[at : at + _PERIOD]


class Region:
    """A contiguous tensor's bytes, `start` to `stop` of an arena, and the pattern they hold.

    A `mask` says which bytes of the value have been written. It starts at byte `origin`.
    """

    __slots__ = ("_memory", "_word", "arena", "origin", "size", "start", "stop")

    def __init__(
        self, arena: Arena, memory: memoryview, origin: int, start: int, size: int, word: bytes
    ) -> None:
        self.arena, self._memory, self._word = arena, memory, word
        self.origin, self.start, self.stop, self.size = origin, start, start + size, size

    def write(self) -> None:
        start, stop = self.start, self.stop
        tile = self._word * (min(self.size, _TILE) // _PERIOD + 1)
        while stop - start > len(tile):
            self._memory[start : start + len(tile)] = tile
            start += len(tile)
        self._memory[start:stop] = tile[: stop - start]

    def is_intact(self) -> bool:
        start, stop = self.start, self.stop
        tile = self._word * (min(self.size, _TILE) // _PERIOD + 1)
        while stop - start > len(tile):
            if not tile.startswith(self._memory[start : start + len(tile)]):
                return False
            start += len(tile)
        return tile.startswith(self._memory[start:stop])

    def within(self, mask: Array) -> Array:
        """The part of `mask` that stands for these bytes."""
        return _array(mask, bool, self.start - self.origin, self._axes(1))

    def damage(self, mask: Array | None) -> Damage | None:
        """The bytes that are wrong, if any are."""
        count, ends = 0, []
        for start, axes in _blocks(self.start, self._axes(1)):
            wrong = np.not_equal(*self._actual_and_expected(start, axes, 1))
            if mask is not None:
                wrong &= _array(mask, bool, start - self.origin, axes)
            if len(found := np.flatnonzero(wrong)):
                count += len(found)
                coords = np.unravel_index(found[[0, -1]], wrong.shape)
                ends += (start + np.dot([stride for _, stride in axes], coords)).tolist()
        return Damage(count, ends[0], ends[-1]) if count else None

    def covers(self, byte: int) -> bool:
        if not self.start <= byte < self.stop:
            return False
        rest = byte - self.start
        for length, stride in self._axes(1):
            index, rest = divmod(rest, stride)
            if index >= length:
                return False
        return True

    def _axes(self, unit: int) -> Axes:
        return [(self.size // unit, unit)]

    def _actual_and_expected(self, start: int, axes: Axes, unit: int) -> tuple[Array, Array]:
        folded = [(length, stride % _PERIOD) for length, stride in axes]
        tile = self._word * (sum(length * stride for length, stride in folded) // _PERIOD + 3)
        phase, dtype = (start - self.start) % _PERIOD, f"u{unit}"
        return _array(self._memory, dtype, start, axes), _array(tile, dtype, phase, folded)


class StridedRegion(Region):
    """The bytes of a view that is not contiguous: equal runs, with gaps between."""

    __slots__ = ("_outer", "_run", "_unit")

    def __init__(self, hull: Region, dims: Dims, strides: Dims, itemsize: int) -> None:
        super().__init__(hull.arena, hull._memory, hull.origin, hull.start, hull.size, hull._word)
        self.size = prod(dims) * itemsize
        self._outer = [axis for axis in zip(dims, strides, strict=True) if axis[0] > 1]
        self._run = itemsize
        while self._outer[-1][1] == self._run:
            self._run *= self._outer.pop()[0]
        self._unit = gcd(_PERIOD, self._run, *(stride for _, stride in self._outer))

    def write(self) -> None:
        for actual, expected in self._pairs():
            actual[...] = expected

    def is_intact(self) -> bool:
        return all((actual == expected).all() for actual, expected in self._pairs())

    def _axes(self, unit: int) -> Axes:
        return [*self._outer, (self._run // unit, unit)]

    def _pairs(self) -> Iterator[tuple[Array, Array]]:
        for start, axes in _blocks(self.start, self._axes(self._unit)):
            yield self._actual_and_expected(start, axes, self._unit)


def _blocks(start: int, axes: Axes) -> Iterator[tuple[int, Axes]]:
    """The elements in rising order, in parts of bounded size."""
    (length, stride), *inner = axes
    rows = _BLOCK // prod(n for n, _ in inner)
    for at in range(0, length, rows or 1):
        if rows:
            yield start + at * stride, [(min(rows, length - at), stride), *inner]
        else:
            yield from _blocks(start + at * stride, inner)


def _array(memory: Array | memoryview | bytes, dtype: str | type, start: int, axes: Axes) -> Array:
    shape, strides = zip(*axes, strict=True)
    return np.ndarray(shape, dtype, memory, start, strides)
