"""Rows as CSV that a spreadsheet will not run."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from memplan.core.text import printable


def render_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """None is an empty cell. Text that could be a formula gets a leading apostrophe."""
    chunk = io.StringIO()
    writer = csv.writer(chunk, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow([_guarded(cell) if isinstance(cell, str) else cell for cell in row])
        if chunk.tell() > 1 << 16:
            yield chunk.getvalue()
            chunk.seek(0)
            chunk.truncate()
    yield chunk.getvalue()


def _guarded(text: str) -> str:
    text = printable(text)
    return "'" + text if text.lstrip("' ").startswith(("=", "+", "-", "@")) else text
