"""Loads a snapshot as plain lists, dictionaries, strings and numbers, and never as code.

A pickle's opcodes are checked before it is loaded. Refusing to look up names would stop code from
running, but a few bytes could still ask for a memo of gigabytes, or for the hash of a tuple that is
nested deeply enough to overflow the stack. So only the opcodes of plain data are let through.
"""

import gc
import json
import mmap
import pickle
import re
from collections.abc import Iterable
from typing import Any

from memplan.core.errors import InputError, LimitError, Place
from memplan.core.files import CHUNK_BYTES, Source, release
from memplan.core.limits import MAX_TEXT_BYTES
from memplan.core.units import format_bytes
from memplan.formats import foreign

_AGAIN = "Save it again with torch.cuda.memory._dump_snapshot(), and copy the whole file."
_FRAME = rb"(?:\x95.{8})?"
_SMALL_INT = rb"(?:(?:K.|M..|J....)%s)" % _FRAME
_LONG_STRING, _STOP = pickle.BINUNICODE, pickle.STOP
_BYTES_PER_CONTAINER, _FEW_CONTAINERS = 8, 100_000
"""A snapshot has a list or a dictionary for every 20 bytes or more."""


def _counted(lengths: Iterable[int], padding: bytes = b"") -> bytes:
    """A pattern for a length, and that many bytes."""
    return b"(?:%s)" % b"|".join(rb"\x%02x%s.{%d}" % (n, padding, n) for n in lengths)


def _plain_opcodes(file_bytes: int) -> re.Pattern[bytes]:
    """A run of the opcodes of plain data, the most common first."""
    most = min(file_bytes >> 16, 0x7FFF)
    # A place in the memo is four bytes, the lowest first, and lies below the file's length.
    memo_index = rb"..[\x00-\x%02x][\x00-\x%02x]" % (min(most, 0xFF), most >> 8)
    opcodes = (
        rb"(?:h.|j....)++",  # an object that came before
        rb"[]}(aesuN)\x88\x89\x94]",  # lists, dictionaries, None, (), True, False and the memo
        rb"%s{2}\x86" % _SMALL_INT,  # a pair of small numbers, which is the id of a pool
        _SMALL_INT,
        rb"\x8a" + _counted(range(10)),  # a number of up to 72 bits
        rb"\x8c" + _counted(range(256)),  # a short string
        rb"X" + _counted(range(256), rb"\0\0\0"),
        rb"q.|r" + memo_index,
        rb"G.{8}|\x95.{8}|\x80[\x02-\x05]",  # a float, a frame, the protocol
    )
    return re.compile(b"(?:%s)*+" % b"|".join(opcodes), re.S)


def from_pickle(data: bytes | mmap.mmap, source: Source) -> Any:
    place = Place(source.name)
    _check_opcodes(data, source)
    _check_containers(data, place)
    was_collecting = gc.isenabled()
    gc.disable()  # it would go over the millions of new objects again and again
    try:
        return pickle.loads(data)
    except Exception as error:  # damage can cause almost any kind
        raise damaged(place) from error
    finally:
        release(data)
        if was_collecting:
            gc.enable()


def _check_opcodes(data: bytes | mmap.mmap, source: Source) -> None:
    """Only the opcodes that `pickle.loads` would run are seen: those up to the first STOP."""
    plain, at = _plain_opcodes(len(data)), 0
    while at < len(data):
        run = plain.match(data, at)
        at = run.end() if run else at
        opcode = data[at : at + 1]
        if opcode == _STOP:
            return
        if opcode == _LONG_STRING:
            at += 5 + int.from_bytes(data[at + 1 : at + 5], "little")
        elif opcode in (pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST):
            raise foreign.pickle_error(source, "names a class or a function")
        elif data[-1:] == _STOP:
            cause = "this pickle is damaged, or holds other things than a memory snapshot does"
            raise InputError(cause, _AGAIN, Place(source.name))
        else:
            break
    raise damaged(Place(source.name))


def _check_containers(data: bytes | bytearray | mmap.mmap, place: Place) -> None:
    """An empty list or dictionary takes one byte in the file, and 64 in memory."""
    chunks = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    count = sum(chunk.count(b"]") + chunk.count(b"}") for chunk in chunks)
    if count > _FEW_CONTAINERS + len(data) // _BYTES_PER_CONTAINER:
        raise LimitError("this file holds far more lists than a snapshot can", _AGAIN, place)


def from_json(chunks: Iterable[bytes], place: Place) -> Any:
    text = bytearray()
    for chunk in chunks:
        text += chunk
        if len(text) > MAX_TEXT_BYTES:
            cause = f"this snapshot is over {format_bytes(MAX_TEXT_BYTES)} of JSON"
            raise LimitError(cause, "Give the pickle that _dump_snapshot() writes.", place)
    _check_containers(text, place)
    frames: dict[tuple[object, ...], object] = {}

    def shared(entry: dict[str, Any]) -> object:
        """JSON repeats a frame in every stack, where a pickle has it once."""
        if "filename" not in entry:
            return entry
        return frames.setdefault((entry["filename"], entry.get("line"), entry.get("name")), entry)

    try:
        return json.loads(text, object_hook=shared)
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged(place) from error


def damaged(place: Place, why: str = "") -> InputError:
    return InputError(f"the snapshot is truncated or damaged{why and ': '}{why}", _AGAIN, place)
