"""Reports for programs: JSON with one list entry per line, and CSV that no spreadsheet runs."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from memplan.core.text import printable

SCHEMA = 1

_encode = json.JSONEncoder().encode


def render_json(document: Mapping[str, object]) -> Iterator[str]:
    """The document after its `schema`. A value that is an iterator is written as a list."""
    yield f'{{\n  "schema": {SCHEMA}'
    for key, value in document.items():
        yield f",\n  {_encode(key)}: "
        if isinstance(value, Iterator) or (
            isinstance(value, list) and any(isinstance(v, dict) for v in value[:1])
        ):
            separator = "["
            for entry in value:
                yield f"{separator}\n    {_encode(entry)}"
                separator = ","
            yield "[]" if separator == "[" else "\n  ]"
        else:
            yield _encode(value)
    yield "\n}\n"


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
