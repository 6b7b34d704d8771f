"""Choosing a reader for a file, and applying the options that all readers share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module

from memplan.core.errors import MAX_FAULTS, Fault, InputError, Place, suggest
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.pool import arguments
from memplan.pool.request import Window
from memplan.spec.model import ReadOptions, Spec
from memplan.spec.readers import Reading
from memplan.spec.schedule import spec_faults

_READERS = {".yaml": "yaml", ".yml": "yaml", ".json": "yaml", ".csv": "csv", ".tsv": "csv"}
"""By suffix, the module under `readers` whose `read(source, options)` returns a `Reading`."""


def load(
    path: str | os.PathLike[str],
    *,
    symbols: Mapping[str, int] | None = None,
    window: Window | None = None,
    keep: str | Sequence[str] = (),
    alignment: int | None = None,
) -> Spec:
    """Read a spec, a trace or a model. The keywords act as the command line's options do."""
    options = ReadOptions(
        symbols={k: arguments.whole(f"symbol {k!r}", v) for k, v in (symbols or {}).items()},
        window=None if window is None else arguments.window(*window),
        keep=(keep,) if isinstance(keep, str) else tuple(keep),
        alignment=arguments.optional_whole("alignment", alignment, 1),
    )
    return read(Source.open(path), options)


def read(source: Source, options: ReadOptions) -> Spec:
    """The spec in `source`, or an `InputError` with all that is wrong with it."""
    reader = import_module(f"memplan.spec.readers.{_reader_for(source)}")
    reading: Reading = reader.read(source, options)
    spec = replace(
        reading.spec,
        window=options.window or reading.spec.window,
        keep=options.keep,
        alignment=options.alignment or reading.spec.alignment,
        source=source,
        options=options,
    )
    faults = list(reading.faults)
    if len(faults) < MAX_FAULTS:
        faults += _unmatched_symbols(spec, options)
        faults += spec_faults(spec, reading.excused)
    if faults:
        placed = [fault._replace(place=fault.place or Place(source.name)) for fault in faults]
        raise InputError.of(sorted(dict.fromkeys(placed), key=lambda f: f.place or ())[:MAX_FAULTS])
    return spec


def reread(spec: Spec, symbols: Mapping[str, int]) -> Spec:
    """The spec as its file reads with other values for some symbols."""
    if spec.source is None:
        raise InputError(f"{quoted(spec.name)} did not come from a file", "Use memplan.load().")
    return read(spec.source, replace(spec.options, symbols={**spec.options.symbols, **symbols}))


def _reader_for(source: Source) -> str:
    if source.suffix in _READERS:
        return _READERS[source.suffix]
    from memplan.spec.readers.csv import is_trace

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
