"""Tells a snapshot from a profiler trace, either of which may be gzipped. It needs no PyTorch."""

import gzip
import io
import mmap
import re
import zlib
from collections.abc import Iterator
from itertools import chain

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.files import CHUNK_BYTES, Source
from memplan.core.units import format_bytes
from memplan.formats import foreign
from memplan.formats.base import Reading
from memplan.formats.recordings import plain_data, profiler, snapshot
from memplan.formats.recordings.signatures import GZIP, JSON_SNAPSHOT, PICKLE, TRACE
from memplan.formats.recordings.trace_events import trace_events
from memplan.spec.model import ReadOptions

MAX_RECORDING_BYTES = 4 << 30
_MOST_INFLATION, _SMALL = 200, 1 << 24
"""A recording packs to about a twentieth. A small one may pack as well as it likes."""
_SUFFIXES = re.compile(r"(?i)(?<=.)(?:\.pt\.trace|\.trace|\.json|\.pickle|\.pkl)+$")


def read(source: Source, options: ReadOptions) -> Reading:
    return source.parse(_read)


def _read(source: Source) -> Reading:
    place, is_packed = Place(source.name), bool(re.match(GZIP, source.data))
    if len(source.whole) > MAX_RECORDING_BYTES:
        cause = f"the file is larger than {format_bytes(MAX_RECORDING_BYTES)}"
        raise LimitError(cause, "Record fewer steps.", place)
    rest = _inflated(source) if is_packed else iter(source.chunks)
    head = next(rest, b"")
    chunks = chain([head], rest)
    if re.match(PICKLE, head):
        content = plain_data.from_pickle(_joined(chunks) if is_packed else source.whole, source)
        timeline = snapshot.replay(content, source)
    elif re.match(TRACE, head, re.S):
        timeline = profiler.replay(trace_events(chunks, place), place)
    elif re.match(JSON_SNAPSHOT, head, re.S):
        timeline = snapshot.replay(plain_data.from_json(chunks, place), source)
    else:
        foreign.refuse_binary(source)
        raise InputError("this is no memory snapshot of PyTorch", snapshot.RECORD, place)
    return Reading(timeline.spec(_SUFFIXES.sub("", source.stem)))


def _joined(chunks: Iterator[bytes]) -> bytes:
    """Unlike `bytes.join`, this never holds the file twice."""
    whole = io.BytesIO()
    whole.writelines(chunks)
    return whole.getvalue()


def _inflated(source: Source) -> Iterator[bytes]:
    packed, place = source.whole, Place(source.name)
    stream = packed if isinstance(packed, mmap.mmap) else io.BytesIO(packed)
    stream.seek(0)
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                limit = max(_SMALL, _MOST_INFLATION * stream.tell())
                if file.tell() > min(limit, MAX_RECORDING_BYTES):
                    raise LimitError(
                        f"the file unpacks to over {_MOST_INFLATION} times its size, or to over "
                        f"{format_bytes(MAX_RECORDING_BYTES)}",
                        "If it is a recording of yours, unpack it, or record fewer steps.",
                        place,
                    )
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        cause = "the gzipped file is truncated or damaged"
        raise InputError(cause, "Copy it or save it again.", place) from error
