"""Pieces of a text, kept as offsets into an array so that whole columns are read at once."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from memplan.core.columns import ABSENT, Column, Ints

_AT_ONCE = 1 << 12
_LONG = 40
"""Shorter pieces are quicker to gather, decode together and split, than to cut out one by one."""
_MOST_DIGITS = 18


class Spans(Column[str]):
    """Piece i is `codes[starts[i] : stops[i]]`, in UTF-8 or UTF-32. Some code follows each."""

    def __init__(self, codes: NDArray[Any], starts: Ints, stops: Ints) -> None:
        self.codes, self.starts, self.stops = codes, starts, stops
        self._encoding = "utf-8" if codes.itemsize == 1 else "utf-32-le"

    @classmethod
    def of(cls, pieces: Sequence[str]) -> Self:
        """None may hold a NUL, as no text file does."""
        codes = np.frombuffer("\0".join([*pieces, ""]).encode(), np.uint8)
        stops = np.flatnonzero(codes == 0)
        return cls(codes, np.append(0, stops + 1)[:-1], stops)

    def select(self, which: slice | Ints) -> Self:
        return type(self)(self.codes, self.starts[which], self.stops[which])

    def __len__(self) -> int:
        return len(self.starts)

    def _item(self, index: int) -> str:
        return self.codes[self.starts[index] : self.stops[index]].tobytes().decode(self._encoding)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tolist())

    def tolist(self) -> list[str]:
        if (self.stops - self.starts).sum() > _LONG * len(self):
            text = str(self.codes.data, self._encoding)
            spans = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
            if len(text) == len(self.codes):
                return [text[start:stop] for start, stop in spans]
            return [str(self.codes.data[start:stop], self._encoding) for start, stop in spans]
        pieces: list[str] = []
        for first in range(0, len(self), _AT_ONCE):
            starts = self.starts[first : first + _AT_ONCE]
            lengths = self.stops[first : first + _AT_ONCE] - starts + 1
            ends = np.cumsum(lengths)
            joined = self.codes[np.arange(ends[-1]) + np.repeat(starts - ends + lengths, lengths)]
            joined[ends - 1] = 0
            pieces += joined[:-1].tobytes().decode(self._encoding).split("\0")
        return pieces

    def numbers(self) -> Ints:
        """The value of each piece that is just a few ASCII digits; `ABSENT` for any other."""
        lengths, at = self.stops - self.starts, self.starts.copy()
        is_plain = (lengths > 0) & (lengths <= _MOST_DIGITS)
        lengths = (lengths * is_plain).astype(np.uint8)
        values = np.zeros(len(self), dtype=np.int64)
        for place in range(lengths.max(initial=0)):
            digits, has_more = self.codes.take(at, mode="clip") - ord("0"), lengths > place
            is_plain &= (digits < 10) | ~has_more
            values *= has_more * np.uint8(9) + 1
            values += digits * has_more
            at += 1
        values[~is_plain] = ABSENT
        return values
