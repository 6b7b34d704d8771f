"""Documents as JSON with one list entry per line, which streams, greps and diffs well."""

import json
from collections.abc import Iterator, Mapping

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
