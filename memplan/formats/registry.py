"""Choosing a reader for a file, and applying the options that all readers share."""

import re
from dataclasses import replace
from importlib import import_module

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place, suggest
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.base import Reading
from memplan.pool.schedule import spec_faults
from memplan.spec.model import ReadOptions, Spec

_READERS = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".json": "yaml",
    ".csv": "csv",
    ".tsv": "csv",
    ".tflite": "tflite",
    ".onnx": "onnx",
}
"""By suffix, the module under `readers` whose `read(source, options)` returns a `Reading`."""
_ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")
"""The field `ir_version`, and the tag of one of those that can follow it."""


def read(source: Source, options: ReadOptions) -> Spec:
    """The spec in `source`, or an `InputError` with all that is wrong with it."""
    reader = import_module(f"memplan.formats.{format_of(source)}.reader")
    reading: Reading = reader.read(source, options)
    spec = replace(
        reading.spec,
        window=options.window or reading.spec.window,
        keep=(*reading.spec.keep, *options.keep),
        alignment=options.alignment or reading.spec.alignment,
        source=source,
        options=options,
    )
    faults = list(reading.faults)
    if len(faults) < MAX_FAULTS:
        faults += _unmatched_symbols(spec, options)
        faults += _unmatched_bounds(reading, options)
        faults += spec_faults(spec, reading.excused)
    if faults:
        placed = [fault._replace(place=fault.place or Place(source.name)) for fault in faults]
        raise InputError.of(sorted(dict.fromkeys(placed), key=lambda f: f.place or ())[:MAX_FAULTS])
    return spec


def format_of(source: Source) -> str:
    """The reader's name. A model is known by bytes that no text would begin with."""
    if source.data[3:8] == b"\0TFL3":
        return "tflite"
    if source.suffix in _READERS:
        return _READERS[source.suffix]
    if _ONNX_START.match(source.data):
        return "onnx"
    from memplan.formats.csv.reader import is_trace

    return "csv" if is_trace(source) else "yaml"


def _unmatched_symbols(spec: Spec, options: ReadOptions) -> list[Fault]:
    return [
        Fault(
            f"the option that sets {quoted(name)} matches no symbol in this file",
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
