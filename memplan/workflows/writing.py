"""Builds each output file in memory and reads it back, so that no faulty file is ever saved."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError, UnsafeLayoutError
from memplan.core.files import Chunks, Source
from memplan.formats.base import Export
from memplan.formats.registry import Format, read, wrap, write
from memplan.spec.model import ReadOptions, Spec
from memplan.workflows.job import Job
from memplan.workflows.pipeline import run

Content = bytes | Chunks

_REPORT_IT = "This is a fault in memplan. Please report it with the input."


class Written(NamedTuple):
    content: Content
    analysis: Analysis | None
    """The analysis of the offsets in the file; None if it has none, or memplan cannot read it."""


def write_and_read_back(job: Job, format: Format, export: Export) -> Written:
    """The layout of `export` as a file of this format."""
    pieces = write(format, export.layout.spec, export)
    content = pieces if isinstance(pieces, Content) else "".join(pieces).encode()
    if not format.reader:
        return Written(content, None)
    has_offsets = format.holds_offsets or (export.offsets and not format.is_model)
    source = Source.of(_name(job.spec, format), content)
    return Written(content, read_back(job, format, source, has_offsets))


def read_back(job: Job, format: Format, source: Source, has_offsets: bool) -> Analysis | None:
    """Refuses a new file that cannot be read, or whose offsets are unsafe."""
    try:
        if format.is_model:  # it keeps its symbols, and only its runtime knows how it is planned
            reading = replace(job.reading, alignment=None)
            again = replace(job, reading=reading, passes=job.passes & {"alias"}, strip=False)
            again = again.on_source(source)
        else:
            again = Job.open(source, ReadOptions(), partial_figure="accept")
        analysis = run(replace(again, layout="stored")) if has_offsets else None
    except InputError as error:
        cause = f"the {format.name} file would not read back, as {error.faults[0].cause}"
        raise InputError(cause, f"{error.faults[0].remedy} Nothing was written.") from error
    if analysis and not analysis.valid:
        cause = f"the {format.name} file would be unsafe: {analysis.layout.first_hazard()}"
        raise UnsafeLayoutError(cause, _REPORT_IT)
    return analysis


def wrapped(model: Content, spec: Spec, format: Format, export: Export) -> Content:
    """A model inside a file of another format, such as a C array. `spec` is the user's input."""
    if not format.holds:
        return model
    data = bytes(model)
    content = wrap(format, data, spec, export)
    inner = read(Source(_name(spec, format), content), ReadOptions()).spec.source
    if inner is None or inner.data != data:
        raise UnsafeLayoutError(f"the {format.name} file would not hold the model", _REPORT_IT)
    return content


def _name(spec: Spec, format: Format) -> str:
    """Names the new file as if it lay beside the input, so that its relative paths resolve."""
    return str(Path(spec.source.name if spec.source else spec.name).with_suffix(format.suffixes[0]))
