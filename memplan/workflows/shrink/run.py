"""Shrinking one input, whatever its format."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from memplan.core.errors import InputError, UnsafeLayoutError
from memplan.core.files import Source, atomic_write
from memplan.core.text import quoted
from memplan.formats.registry import FORMATS, Format, wrap, write
from memplan.workflows.job import Job
from memplan.workflows.pipeline import run
from memplan.workflows.shrink.ladder import Ladder
from memplan.workflows.shrink.result import Shrinking, result


def shrink_job(
    job: Job,
    skip: Iterable[str] = (),
    tile: bool = False,
    path: str | None = None,
    prefix: str | None = None,
    tell: Callable[[str], None] = lambda activity: None,
) -> Shrinking:
    """The result is written to `path` if it has passed. `prefix` begins a C array's names."""
    source, skip = job.spec.source, tuple(skip)
    if source is None or not FORMATS[job.spec.format].writer:
        raise InputError(
            f"{quoted(job.spec.name)} is not in a format that memplan writes",
            "Export it with --to yaml, and shrink that.",
            job.spec.place,
        )
    own = FORMATS[job.spec.format]
    kind = _format_of(path, own, prefix)
    ladder = Ladder(replace(job, must_load=True, passes=frozenset()), skip, tile)
    if own.name == "tflite":
        from memplan.workflows.shrink.tflite import shrink_model

        found = shrink_model(ladder, tell)
    else:
        found = _shrink(ladder, source, "plan" not in skip, path, tell)
    if path and found.passed:
        details = found.analysis.for_export()._replace(prefix=prefix, path=path)
        data = wrap(kind, found.data, found.analysis.spec, details)
        with atomic_write(path) as file:
            file.write(data)
    return found


def _shrink(
    ladder: Ladder, source: Source, offsets: bool, path: str | None, tell: Callable[[str], None]
) -> Shrinking:
    """A file that holds no plan for a runtime is at first as `analyze` plans it."""
    pipeline, job = ladder.pipeline, ladder.pipeline.job
    is_stored = bool(FORMATS[job.spec.format].runtime)
    before = pipeline.attempt_as_is() if is_stored else pipeline.attempt(job.planner)
    if not before.layout.valid:
        remedy = "Mend that first: 'memplan analyze' says more."
        raise UnsafeLayoutError(f"the layout is unsafe: {before.layout.first_hazard()}", remedy)
    stages = ladder.climb(before, tell)
    if not stages:
        analysis = run(replace(job, layout="stored") if is_stored else job)
        return result(ladder, before, stages, source.data, analysis, True, "nothing was changed")
    analysis = run(stages[-1].job)
    export = analysis.for_export()._replace(offsets=offsets, path=path)
    written = write(FORMATS[job.spec.format], analysis.spec, export)
    data = written if isinstance(written, bytes) else "".join(written).encode()
    return result(ladder, before, stages, data, analysis, True, "the layout is verified")


def _format_of(path: str | None, own: Format, prefix: str | None) -> Format:
    """The input's own, or one that wraps it."""
    suffix = Path(path or "").suffix.lower()
    named = [format for format in FORMATS.values() if suffix in format.suffixes]
    kind = next((format for format in named if format.wraps == own.name), own)
    if named and kind not in named:
        raise InputError(
            f"shrink writes the input's format, {own.name}, and {suffix} names another",
            f"End OUT with {own.suffixes[0]}; 'memplan export' converts between formats.",
        )
    if prefix is not None and not kind.wraps:
        raise InputError("--prefix is for a C array", "Drop it, or give OUT a C suffix.")
    return kind
