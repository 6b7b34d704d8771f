"""A *position* is a line and a column of a text in one number. Both count from 0."""

from typing import Any

from memplan.core.errors import Place

_COLUMN_BITS = 29


def position_at(line: Any, column: Any) -> Any:
    """Of two numbers, or two arrays."""
    return line << _COLUMN_BITS | column


def place_at(file: str, position: int) -> Place:
    return Place(file, (position >> _COLUMN_BITS) + 1, (position & (1 << _COLUMN_BITS) - 1) + 1)


class Cursor:
    """Moves forward through a text."""

    def __init__(self, text: str) -> None:
        self._text, self._offset, self._line, self._line_start = text, 0, 0, 0

    def line_and_column(self, offset: int) -> tuple[int, int]:
        if breaks := self._text.count("\n", self._offset, offset):
            self._line += breaks
            self._line_start = self._text.rfind("\n", self._offset, offset) + 1
        self._offset = offset
        return self._line, offset - self._line_start
