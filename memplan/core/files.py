"""Reading the user's files."""

import codecs
import io
import mmap
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from json import detect_encoding
from pathlib import Path
from typing import IO, Any, Protocol, Self, TypeVar, cast

from memplan.core.errors import InputError, LimitError, Place, UnavailableError, reason_for, suggest
from memplan.core.limits import MAX_TEXT_BYTES
from memplan.core.outputs import refuse_outputs_among
from memplan.core.units import format_bytes

T = TypeVar("T")

STDIN = "<stdin>"
_HEAD_BYTES = 1 << 16
CHUNK_BYTES = 1 << 22


class FileKind(Protocol):
    """What decides how a file is opened. `formats.registry.Format` describes the fields."""

    @property
    def is_model(self) -> bool: ...
    @property
    def is_mapped(self) -> bool: ...
    @property
    def how_to_shorten(self) -> str: ...


@dataclass(frozen=True)
class Source:
    """An input's bytes, kept so that it can be read again with other options."""

    name: str
    data: bytes
    array_name: str = ""
    """If the bytes were an array in C source, its name there."""
    mapping: mmap.mmap | None = None
    """The file, if it was mapped so that its weights stay on disk. `data` is then only its head."""
    files: tuple[str, ...] = ()
    """If the input is a folder, the paths of what it holds. `data` is then empty."""
    _parsed: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        recognise: Callable[["Source"], FileKind | None] = lambda _: None,
    ) -> Self:
        """Read a file, or standard input for `-`. Only a model may pass the limit on text."""
        name = STDIN if path == "-" else os.fspath(path)
        refuse_outputs_among(["/dev/stdin" if path == "-" else name])
        try:
            if path == "-" and sys.stdin is None:
                raise ValueError("standard input is closed")
            with nullcontext(sys.stdin.buffer) if path == "-" else Path(name).open("rb") as file:
                data = file.read(_HEAD_BYTES)
                is_long = len(data) == _HEAD_BYTES and path != "-"
                kind = recognise(cls(name, data)) if is_long else None
                if kind and kind.is_mapped and (mapping := _mapped(file)):
                    return cls(name, data, mapping=mapping)
                data += file.read(max(MAX_TEXT_BYTES + 1 - len(data), 0))
                if len(data) > MAX_TEXT_BYTES:
                    _require_model(name, recognise(cls(name, data)))
                    data += file.read()
        except LimitError:
            raise
        except (OSError, ValueError) as error:
            raise _unreadable(name, error) from error
        if not data or data.isspace():
            raise InputError(
                "the file is empty", "Check how it was written or copied.", Place(name)
            )
        if data.startswith(b"version https://git-lfs"):
            raise UnavailableError(
                "this is a Git LFS pointer, not the file itself", "Run: git lfs pull", Place(name)
            )
        return cls(name, data)

    @classmethod
    def open_folder(cls, path: str | os.PathLike[str]) -> Self:
        """List a folder. Its reader opens the files that it needs, each with `open`."""
        try:
            return cls(os.fspath(path), b"", files=tuple(sorted(map(str, Path(path).iterdir()))))
        except OSError as error:
            raise _unreadable(os.fspath(path), error) from error

    @classmethod
    def of(cls, name: str, chunks: "bytes | Chunks") -> Self:
        """A file that a writer made.

        One that comes in chunks is mapped from a temporary copy, which goes when the source does.
        As for any mapped file, `data` is then only its head, so its reader must take `whole`.
        """
        from tempfile import TemporaryFile

        if isinstance(chunks, bytes):
            return cls(name, chunks)
        try:
            with TemporaryFile() as file:
                file.writelines(chunks)
                file.flush()
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            cause = f"cannot write a temporary file: {reason_for(error)}"
            raise InputError(cause, "Make room in the temporary folder, or set TMPDIR.") from error
        return cls(name, mapping[:_HEAD_BYTES], mapping=mapping)

    def parse(self, parser: Callable[["Source"], T]) -> T:
        """`parser(self)`, worked out only once. The result is shared, so never change it."""
        if parser not in self._parsed:
            self._parsed[parser] = parser(self)
        return cast("T", self._parsed[parser])

    def __reduce__(self) -> tuple[object, ...]:
        """A copy parses the bytes again, since a parsed model may not be picklable."""
        return Source, (self.name, self.data, self.array_name, self.mapping, self.files)

    @property
    def is_folder(self) -> bool:
        return bool(self.files)

    @property
    def whole(self) -> bytes | mmap.mmap:
        return self.data if self.mapping is None else self.mapping

    @property
    def chunks(self) -> "Chunks":
        return Chunks.of(self.whole, [range(len(self.whole))])

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @property
    def stem(self) -> str:
        return "stdin" if self.name == STDIN else Path(self.name).stem

    def text(self) -> str:
        """UTF-8, UTF-16, UTF-32 or Windows-1252. Every line ends in a line feed."""
        data = io.BytesIO(self.data)
        text = io.TextIOWrapper(data, detect_encoding(self.data), "as-windows-1252").read()
        if "\0" in text:
            raise InputError(
                "this is not a text file",
                "Give YAML, JSON or CSV text, or a model named *.tflite, *.onnx, *.pt2 or *.pte.",
                Place(self.name),
            )
        return text


def _as_windows_1252(error: Any) -> tuple[str, int]:
    """Read the rest of a line that is not Unicode as Windows saves it."""
    end = error.object.find(b"\n", error.start) + 1 or len(error.object)
    return error.object[error.start : end].decode("cp1252", "backslashreplace"), end


codecs.register_error("as-windows-1252", _as_windows_1252)


def _require_model(name: str, kind: FileKind | None) -> None:
    if not kind or not kind.is_model:
        remedy = (kind and kind.how_to_shorten) or "Plan the input in smaller parts."
        cause = f"the file is larger than {format_bytes(MAX_TEXT_BYTES)}"
        raise LimitError(cause, remedy, Place(name))


def _mapped(file: IO[bytes]) -> mmap.mmap | None:
    try:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None  # a pipe, say


def release(data: bytes | mmap.mmap) -> None:
    """Give back the pages of a mapped file that have been read, or they would stay resident."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


class Chunks:
    """A binary file that is made piece by piece, so that it is never in memory whole."""

    def __init__(self, make: Callable[[], Iterator[bytes]]) -> None:
        self._make = make

    @classmethod
    def of(cls, original: bytes | mmap.mmap, pieces: Sequence[bytes | range]) -> Self:
        """A range stands for those bytes of the original."""

        def make() -> Iterator[bytes]:
            for piece in pieces:
                if isinstance(piece, bytes):
                    yield piece
                    continue
                for start in piece[::CHUNK_BYTES]:
                    yield original[start : min(start + CHUNK_BYTES, piece.stop)]
                    if len(piece) > _HEAD_BYTES:
                        release(original)

        return cls(make)

    def __iter__(self) -> Iterator[bytes]:
        return self._make()

    def __bytes__(self) -> bytes:
        return b"".join(self)


def _unreadable(name: str, error: Exception) -> InputError:
    remedy = "Check the path and its permissions."
    if isinstance(error, FileNotFoundError):
        folder = Path(name).parent
        nearby = map(str, folder.iterdir()) if os.access(f"{folder}/.", os.R_OK) else ()
        remedy = suggest(name, sorted(nearby), "Check the path.", cutoff=0.8)
    elif isinstance(error, IsADirectoryError):
        remedy = "Name a file inside it."
    return InputError(f"cannot read the file: {reason_for(error)}", remedy, Place(name))
