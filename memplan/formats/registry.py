"""The formats that memplan reads and writes. A file is known by its content, then by its suffix.

A reader is a module with `read(source, options) -> Reading`. A writer is one with
`write(spec, export)`, which gives bytes, `Chunks` or pieces of text. Each is imported on demand.
A format that wraps others is one module, with `unwrap(source) -> Unwrapped` and
`wrap(model, spec, export) -> bytes`.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place, first_faults, suggest
from memplan.core.files import Chunks, Source
from memplan.core.outputs import refuse_outputs_among
from memplan.core.text import listed, quoted
from memplan.formats.base import Export, Reading, Unwrapped, unmatched_symbol
from memplan.formats.recordings.signatures import RECORDING
from memplan.pool.schedule import Schedule
from memplan.spec.model import ReadOptions, Spec


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    reader: str = ""
    writer: str = ""
    """The two modules, under `memplan.formats`; empty if there is none."""
    signature: bytes = b""
    """A pattern for its first bytes, which no file of another format has."""
    likeness: bytes = b""
    """A pattern for its first bytes that counts only if the suffix says nothing."""
    is_model: bool = False
    """Whether it is binary, and so has no limit on its size."""
    holds_offsets: bool = False
    """Whether it is always written with the plan's offsets."""
    options: tuple[str, ...] = ()
    """The fields of `Export` that a user may set for its writer."""
    title: str = ""
    """What files of it are called where the formats that memplan reads are listed."""
    passes: tuple[str, ...] | None = ()
    """The passes whose changes its writer can record; None for all."""
    holds: tuple[str, ...] = ()
    """The formats of the files that it can wrap. The spec is that file's, with that `format`."""
    is_mapped: bool = False
    """Whether its reader takes `Source.whole`, so that the file need not be read into memory."""
    folder: str = ""
    """A pattern for the names of files that make their folder one input of this format."""
    has_modules: bool = False
    """Whether an input can hold several programs, among which `--module` picks."""
    how_to_shorten: str = ""
    """The remedy for a file that is over the limit on text, if the format has one of its own."""

    def syntax_for(self, path: str) -> str:
        """The suffix, if it asks for another spelling of this format, as `.json` does of YAML."""
        suffix = Path(path).suffix.lower()
        return suffix if suffix in self.suffixes and suffix in _OTHER_SYNTAXES else ""


_OTHER_SYNTAXES = (".json", ".tsv")
_HEAD_BYTES = 1 << 16


def _in_text(words: bytes) -> bytes:
    """A pattern for these words in UTF-8, or in the UTF-16 that PowerShell saves."""
    return rb"\0?".join(re.escape(bytes([byte])) for byte in words)


def _in_c(identifier: bytes) -> bytes:
    """A pattern for a flatbuffer's identifier, and the zero before it, in C source."""
    hexadecimal = b"".join(rb"\s*0x%02x," % byte for byte in identifier)
    decimal = b"".join(rb"\s*%d," % byte for byte in identifier)
    escaped = b"".join(rb"\\x%02x" % byte for byte in identifier)
    return rb"\b0x0?0,%s|\b0,%s|\\x?0+(?:%s|%s)" % (hexadecimal, decimal, identifier, escaped)


FORMATS = {
    format.name: format
    for format in (
        Format(
            "yaml",
            (".yaml", ".yml", ".json"),
            "yaml.reader",
            "yaml.writer",
            options=("offsets",),
            title="YAML and JSON specs",
            passes=None,
            how_to_shorten="Shorten it with 'repeat', or plan its parts separately.",
        ),
        Format(
            "csv",
            (".csv", ".tsv"),
            "csv.reader",
            "csv.writer",
            options=("offsets",),
            title="CSV traces",
        ),
        Format(
            "c-header", (".h", ".hpp"), writer="c.header", holds_offsets=True, options=("prefix",)
        ),
        Format(
            "c-array",
            (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".ino"),
            "c.array",
            "c.array",
            # Near the start, a model's first bytes as a list of numbers or as a string.
            likeness=rb"(?i).{0,16384}?(?:%s)" % b"|".join(map(_in_c, (b"TFL3", b"ET12", b"BP08"))),
            holds_offsets=True,
            options=("offsets", "prefix"),
            title="models as C arrays",
            holds=("tflite", "pte"),
        ),
        Format(
            "tflite",
            (".tflite",),
            "tflite.reader",
            "tflite.writer",
            signature=rb"...\x00TFL3",
            is_model=True,
            title="TFLite models",
            passes=("reorder", "trail"),
            holds_offsets=True,
            options=("offsets",),
        ),
        Format(
            "onnx",
            (".onnx",),
            "onnx.reader",
            "onnx.writer",
            # The field `ir_version`, and the tag of one of those that can follow it.
            likeness=rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]",
            title="ONNX models",
            passes=("reorder",),
            is_model=True,
        ),
        Format(
            "pte",
            (".pte",),
            "pte.reader",
            "pte.writer",
            signature=rb"...\x00ET\d\d",
            is_model=True,
            holds_offsets=True,
            title="ExecuTorch programs",
            passes=("reorder", "alias"),
            is_mapped=True,
        ),
        Format(
            "bpte",
            (".bpte",),
            "bundle",
            "bundle",
            signature=rb"...\x00BP\d\d",
            is_model=True,
            holds_offsets=True,
            title="bundled programs",
            holds=("pte",),
        ),
        Format(
            "pt2",
            (".pt2",),
            "pt2.reader",
            "pt2.writer",
            # A zip or a pickle: the reader tells what else PyTorch saves from what it can read.
            likeness=rb"PK\x03\x04|\x80[\x02-\x05]",
            is_model=True,
            title="programs from torch.export",
            passes=("reorder",),
            is_mapped=True,
        ),
        Format(
            "recording",
            (),
            "recordings.reader",
            signature=RECORDING,
            is_model=True,
            title="PyTorch's memory snapshots and traces",
            is_mapped=True,
        ),
        Format(
            "xla",
            (),
            "xla.reader",
            signature=rb"(?:\xef\xbb\xbf|\xff\xfe)?" + _in_text(b"BufferAssignment:"),
            title="XLA dumps",
            folder=r"(?:\d+\.)?module_\d{4,}\..*\.(?:txt|pb)|.*-buffer-assignment\.txt",
            has_modules=True,
        ),
        Format(
            "iree",
            (".mlir",),
            "iree.reader",
            # Warnings may come before the first function.
            likeness=rb".{0,1000000}?(?:%s|%s)"
            % (_in_text(b"-// IR Dump "), _in_text(b"= stream.resource.pack")),
            title="IREE's logs",
            has_modules=True,
        ),
    )
}
WRITTEN = [name for name, format in FORMATS.items() if format.writer]


def open_input(path: str | os.PathLike[str]) -> Source:
    if is_folder_input(path):
        return Source.open_folder(path)
    if path != "-" and os.path.isdir(path):  # noqa: PTH112 (it never raises)
        raise InputError(
            "this directory has no files of an XLA dump",
            "Name a file or a dump inside it. 'memplan compare' takes a whole folder of inputs.",
            Place(os.fspath(path)),
        )
    return Source.open(path, recognise)


def is_folder_input(path: str | os.PathLike[str]) -> bool:
    """Whether this is a folder that is itself one input, as an XLA dump is."""
    is_folder = path != "-" and os.path.isdir(path)  # noqa: PTH112 (it never raises)
    return is_folder and _folder_format(Source.open_folder(path)) is not None


def looks_like_input(path: str | os.PathLike[str]) -> bool:
    """Whether something that was found in a folder is an input, by its name or its first bytes.

    A file that cannot be opened counts, so that reading it says what is wrong.
    """
    if not Path(path).is_file():
        return is_folder_input(path)
    if not os.access(path, os.R_OK):
        return True
    with Path(path).open("rb") as file:
        found = recognise(source := Source(os.fspath(path), file.read(_HEAD_BYTES)))
    if found and found.name == "c-array":  # most C source holds no model
        return bool(re.match(found.likeness, source.data, re.S))
    return found is not None


def _folder_format(folder: Source) -> Format | None:
    names = [Path(file).name for file in folder.files]
    formats = (format for format in FORMATS.values() if format.folder)
    return next((f for f in formats if any(re.fullmatch(f.folder, n) for n in names)), None)


def recognise(source: Source) -> Format | None:
    """The format that a file's first bytes or its suffix tell, if they tell one."""
    if source.is_folder:
        return _folder_format(source)

    def starting(field: str) -> Iterator[Format]:
        for format in FORMATS.values():
            if (pattern := getattr(format, field)) and re.match(pattern, source.data, re.S):
                yield format

    named = (f for f in FORMATS.values() if f.reader and source.suffix in f.suffixes)
    return next(chain(starting("signature"), named, starting("likeness")), None)


def format_of(source: Source) -> Format:
    """Text of an unknown suffix is a trace if it has a trace's header, and otherwise a spec."""
    if found := recognise(source):
        return found
    from memplan.formats.csv.reader import is_trace

    return FORMATS["csv" if is_trace(source) else "yaml"]


def format_for_output(path: str) -> Format | None:
    suffix = Path(path).suffix.lower()
    found = (f for f in FORMATS.values() if f.writer and suffix in f.suffixes)
    return None if suffix in _OTHER_SYNTAXES else next(found, None)


def read(source: Source, options: ReadOptions) -> Schedule:
    """The spec in `source`, lowered; or an `InputError` with all that is wrong with it."""
    format = format_of(source)
    reader = import_module(f"memplan.formats.{format.reader}")
    try:
        reading: Reading | Unwrapped = (
            reader.unwrap(source) if format.holds else reader.read(source, options)
        )
    except InputError:
        _refuse_foreign(source, format)
        raise
    if isinstance(reading, Unwrapped):
        return _read_wrapped(reading, options)
    if reading.faults:
        _refuse_foreign(source, format)
    refuse_outputs_among(reading.spec.companions)
    spec = replace(
        reading.spec,
        window=options.window or reading.spec.window,
        keep=(*reading.spec.keep, *options.keep),
        alignment=options.alignment or reading.spec.alignment,
        lookahead=reading.spec.lookahead if options.lookahead is None else options.lookahead,
        source=source,
        format=format.name,
    )
    faults = list(reading.faults)
    if len({fault.mistake for fault in faults}) < MAX_FAULTS:
        schedule = Schedule(spec, reading.reported)
        if not options.is_one_of_several:
            faults += _unmatched_symbols(spec, options)
            if options.module is not None and not format.has_modules:
                cause = "--module is for the dumps of XLA and IREE, and this input is not one"
                faults.append(Fault(cause, "Drop it."))
        faults += _unmatched_bounds(reading, options)
        faults += schedule.faults
        if not faults:
            return schedule
    placed = [fault._replace(place=fault.place or Place(source.name)) for fault in faults]
    raise InputError.of(first_faults(sorted(dict.fromkeys(placed), key=lambda f: f.place or ())))


def _refuse_foreign(source: Source, format: Format) -> None:
    """A reader's advice misses the point if the file is of another kind altogether."""
    from memplan.formats import foreign

    if format.name not in ("pt2", "recording"):  # their readers look into archives and pickles
        foreign.refuse_binary(source)
    if format.name == "yaml":
        readable = listed([each.title for each in FORMATS.values() if each.reader], len(FORMATS))
        foreign.refuse_text(source, readable, source.suffix in format.suffixes)


def _read_wrapped(inner: Unwrapped, options: ReadOptions) -> Schedule:
    """What is odd about the wrapping may be why its contents cannot be read."""
    try:
        schedule = read(inner.source, options)
    except InputError as error:
        first, *others = error.faults
        remedy = " ".join([first.remedy, *(note.message for note in inner.notes)])
        raise type(error).of([first._replace(remedy=remedy), *others]) from error
    return schedule.changed(notes=[*inner.notes, *schedule.spec.notes])


def write(format: Format, spec: Spec, export: Export) -> bytes | Chunks | Iterable[str]:
    writer = import_module(f"memplan.formats.{format.writer}")
    return cast("bytes | Chunks | Iterable[str]", writer.write(spec, export))


def wrap(format: Format, model: bytes | Chunks, spec: Spec, export: Export) -> bytes:
    """A file of `spec.format` inside a file of this format. `spec` is the input's."""
    wrapper = import_module(f"memplan.formats.{format.reader}")
    return cast("bytes", wrapper.wrap(bytes(model), spec, export))


def _unmatched_symbols(spec: Spec, options: ReadOptions) -> list[Fault]:
    return [
        unmatched_symbol(
            name,
            suggest(name, spec.symbols, None if spec.symbols else "Drop it: there are no symbols."),
        )
        for name in options.symbols
        if name not in spec.symbols
    ]


def _unmatched_bounds(reading: Reading, options: ReadOptions) -> list[Fault]:
    return [
        Fault(
            f"--bound {quoted(pattern)} matches no tensor whose size depends on data",
            "Check the name, or drop it: only a model's tensors of unknown size take a bound.",
        )
        for pattern in options.bounds
        if pattern not in reading.bounds_used
    ]
