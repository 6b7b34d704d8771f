"""The events of a Chrome trace, one at a time, since a trace can be larger than memory."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from memplan.core.errors import InputError, Place

_START = re.compile(r'\A\s*\[|"traceEvents"\s*:\s*\[')
_SEPARATOR = re.compile(r"[\s,]*")
_LONGEST_EVENT = 1 << 24


def trace_events(chunks: Iterable[bytes], place: Place) -> Iterator[Any]:
    """The profiler writes names as they come, so they may hold control characters or any bytes."""
    decode = json.JSONDecoder(strict=False).raw_decode
    pieces = codecs.iterdecode(chunks, "utf-8-sig", "replace")
    text = next(pieces, "")
    if not (start := _START.search(text)):
        raise damaged(place)
    at = start.end()
    while True:
        separator = _SEPARATOR.match(text, at)
        at = separator.end() if separator else at
        if text.startswith("]", at):
            break
        try:
            event, at = decode(text, at)
        except (ValueError, RecursionError) as error:  # it may go on in the next piece
            if len(text) - at > _LONGEST_EVENT or not (more := next(pieces, "")):
                raise damaged(place) from error
            text, at = text[at:] + more, 0
        else:
            yield event
    for _ in pieces:  # a gzipped file has its checksum at the end
        pass


def damaged(place: Place, why: str = "") -> InputError:
    remedy = "Save it again with export_chrome_trace(), and copy the whole file."
    return InputError(f"the trace is truncated or damaged{why and ': '}{why}", remedy, place)
