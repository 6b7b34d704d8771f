"""Shrinking one input, whatever its format."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from memplan.core.errors import InputError
from memplan.core.files import Chunks, Source, atomic_write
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
    self_test: str | None = None,
) -> Shrinking:
    """If the result has passed, it is written to `path`, and a test of it to `self_test`.

    `prefix` begins the names in a C array and in that test.
    """
    source, skip = job.spec.source, tuple(skip)
    if source is None or not FORMATS[job.spec.format].writer:
        raise InputError(
            f"{quoted(job.spec.name)} is not in a format that memplan writes",
            "Export it with --to yaml, and shrink that.",
            job.spec.place,
        )
    own = FORMATS[job.spec.format]
    kind = _format_of(path, own, None if self_test else prefix)
    render_test = _self_test_renderer(job, path, prefix) if self_test else None
    ladder = Ladder(replace(job, must_load=True, passes=frozenset()), skip, tile)
    if own.name == "tflite":
        from memplan.workflows.shrink.tflite import shrink_model

        found = shrink_model(ladder, tell)
    elif own.name == "pte":
        from memplan.workflows.shrink.pte import shrink_program

        found = shrink_program(ladder, "plan" not in skip, tell)
    else:
        found = _shrink(ladder, source, "plan" not in skip, path, tell)
    if path and found.passed:
        details = found.analysis.for_export()._replace(prefix=prefix, path=path)
        pieces = found.content
        with atomic_write(path) as file:
            if isinstance(pieces, Chunks):
                file.writelines(pieces)
            else:
                file.write(wrap(kind, pieces, job.spec, details))
            if self_test and render_test:
                file.flush()  # neither file takes its place unless both can be written
                with atomic_write(self_test) as test:
                    test.write(render_test(found.data).encode())
    return found


def _self_test_renderer(job: Job, path: str | None, prefix: str | None) -> Callable[[bytes], str]:
    """What gives a shrunk model's self-test. Bad options are refused before any work is done."""
    from memplan.devices.tflm.self_test import render_self_test
    from memplan.formats.c.text import prefix_for
    from memplan.formats.tflite.schema import Model
    from memplan.formats.tflite.writer import model_source

    name, prefix = model_source(job.spec, "--self-test").name, prefix_for(job.spec.name, prefix)
    if not path:
        raise InputError("--self-test is for the model that shrink writes", "Add -o OUT.")
    return lambda data: render_self_test(Model(Source(name, data)), prefix)


def _shrink(
    ladder: Ladder, source: Source, offsets: bool, path: str | None, tell: Callable[[str], None]
) -> Shrinking:
    """The starting figure is the stored plan's, or without one, that of `analyze`."""
    pipeline, job = ladder.pipeline, ladder.pipeline.job
    is_stored = bool(FORMATS[job.spec.format].runtime)
    before = pipeline.attempt_as_is() if is_stored else pipeline.attempt(job.planner)
    stages = ladder.climb(before, tell) if before.layout.valid else []
    if not stages:
        analysis = run(replace(job, layout="stored") if is_stored else job)
        return result(
            ladder, before, stages, source.chunks, analysis, analysis.valid, "nothing was changed"
        )
    analysis = stages[-1].pipeline.analyze()
    export = analysis.for_export()._replace(offsets=offsets, path=path)
    written = write(FORMATS[job.spec.format], analysis.spec, export)
    data = written if isinstance(written, bytes | Chunks) else "".join(written).encode()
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
