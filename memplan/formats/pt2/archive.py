"""The zip around an exported program. Only the member that holds the graph is ever read."""

import io
import json
import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_TEXT_BYTES
from memplan.core.text import listed, quoted
from memplan.core.units import format_bytes
from memplan.formats.foreign import EXPORT, pickle_error, refuse_binary, zip_error

Json = Any
_SCHEMA = 8
_GRAPH = re.compile(r"(?:[^/]*/)?(?:models/[^/]+|serialized_exported_program)\.json")
_MOST_INFLATION, _SMALL = 200, 1 << 24
"""The limit on the ratio of compression, and the size below which there is none. 40 is usual."""


class Archive(NamedTuple):
    member: str
    program: Json


class _Window(io.RawIOBase):
    """Bytes as a file, without a copy."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("it refers to bytes before its start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        found = self._data[self._position : None if size < 0 else self._position + size]
        self._position += len(found)
        return found


@contextmanager
def opened(source: Source) -> Iterator[ZipFile]:
    try:
        with ZipFile(cast("IO[bytes]", _Window(source.whole))) as archive:
            yield archive
    except InputError:
        raise
    except (BadZipFile, OSError, EOFError, ValueError, RuntimeError, zlib.error) as error:
        raise damaged(source, "its zip cannot be read") from error


def damaged(source: Source, why: str) -> InputError:
    cause = f"the program is truncated or damaged: {why}"
    return InputError(cause, "Copy it or save it again.", Place(source.name))


def parse_archive(source: Source) -> Archive:
    place = Place(source.name)
    if source.data.startswith(b"\x80"):
        raise pickle_error(source)
    if not source.data.startswith(b"PK"):
        refuse_binary(source)
        raise InputError("this is not an exported program: it is not a zip file", EXPORT, place)
    with opened(source) as archive:
        member = _graph_member(archive, source)
        check_member(member, place)
        if member.file_size > MAX_TEXT_BYTES:
            raise _too_large(member, place)
        with archive.open(member) as stream:
            text = stream.read(member.file_size + 1)
    try:
        program = json.loads(text)
        version = program["schema_version"]
        major = version["major"] if isinstance(version, dict) else version
    except (ValueError, RecursionError, KeyError, TypeError) as error:
        raise damaged(source, f"{quoted(member.filename)} holds no graph") from error
    if major != _SCHEMA:
        raise InputError(
            f"the program has schema version {quoted(str(major))}, and memplan reads {_SCHEMA}",
            "Export it with a PyTorch that writes that version, such as 2.13, or update memplan.",
            place,
        )
    return Archive(member.filename, program)


def check_member(member: ZipInfo, place: Place) -> None:
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1:
        cause = (
            f"{quoted(member.filename)} is encrypted, or uses a compression that PyTorch does not"
        )
        raise InputError(cause, "Give the file as torch.export.save wrote it.", place)
    if member.file_size > max(_SMALL, _MOST_INFLATION * member.compress_size):
        raise _too_large(member, place)


def _too_large(member: ZipInfo, place: Place) -> LimitError:
    cause = f"{quoted(member.filename)} unpacks to {format_bytes(member.file_size)}, past the limit"
    return LimitError(cause, "Give the file as torch.export.save wrote it.", place)


def _graph_member(archive: ZipFile, source: Source) -> ZipInfo:
    graphs = [member for member in archive.infolist() if _GRAPH.fullmatch(member.filename)]
    if len(graphs) == 1:
        return graphs[0]
    if graphs:
        cause = (
            f"the archive holds several programs: {listed([quoted(g.filename) for g in graphs])}"
        )
        remedy = "Save each to a file of its own with torch.export.save."
        raise InputError(cause, remedy, Place(source.name))
    raise zip_error(archive.namelist(), source)
