"""`shrink`: every step that the input allows, and the files that it writes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path

from memplan.analysis.diagnostics import diagnosed
from memplan.core.errors import InputError, Place, suggest
from memplan.core.files import Source
from memplan.core.outputs import atomic_write, check_writable, is_stream
from memplan.core.text import listed, quoted
from memplan.formats.registry import FORMATS, Format
from memplan.passes.step import PLAN, Step
from memplan.targets.base import Header
from memplan.targets.registry import STEP_NAMES
from memplan.targets.usage import is_for_plan
from memplan.workflows.export import packaged, with_array_caution
from memplan.workflows.job import Job
from memplan.workflows.optimize import optimize
from memplan.workflows.pipeline import Pipeline
from memplan.workflows.shrinking import Shrinking


def shrink_job(
    job: Job,
    skip: Iterable[str] = (),
    flags: Collection[str] = (),
    path: str | None = None,
    prefix: str | None = None,
    tell: Callable[[str], None] = lambda activity: None,
    self_test: str | None = None,
) -> Shrinking:
    """If the result has passed, it is written to `path`, and a test of it to `self_test`.

    `flags` are the options that ask for more steps. `prefix` begins the names in a C array
    and in that test.
    """
    if job.spec.source is None or not FORMATS[job.spec.format].writer:
        cause = f"{quoted(job.spec.name)} is not in a format that memplan writes"
        raise InputError(cause, "Export it with --to yaml, and shrink that.", job.spec.place)
    format = _format_of(path, FORMATS[job.spec.format], None if self_test else prefix)
    render_test = job.target.self_test(prefix) if self_test else None
    if self_test and not path:
        raise InputError(
            "--self-test tests the written model, and none is being written", "Add -o OUT."
        )
    check_writable([each for each in (path, self_test) if each])

    skipped = set(skip)
    steps = steps_to_shrink(job, skipped, flags)
    search = replace(job.search, effort=job.search.effort * job.target.shrinking_effort)
    tried = {step.name for step in steps}
    others = [s for s in job.target.steps if s.name not in tried and s.applies(job.spec)]
    optional = [step for step in others if step.flag and skipped.isdisjoint([step.name, PLAN.name])]
    found = optimize(replace(job, search=search), steps, path, tell, _has_aim(job), optional)
    if found.analysis.over_budget:  # the proof leaves open only the steps that were not tried
        untried = [step.flag or f"the step {step.name}" for step in others]
        if Pipeline(replace(job, must_run=True)).interface:
            untried.append("--reuse-io")
        analysis = diagnosed(
            replace(found.analysis, untried=[*untried, *job.target.more_steps_with])
        )
        found = replace(found, analysis=analysis)
    if options := job.target.more_steps_with:
        found = replace(found, hints=[f"the steps that need {listed(options)}"])
    found = with_array_caution(found, job, format)
    if path and found.passed:
        files = [(path, packaged(found, job, format, path, prefix))]
        if self_test and render_test:
            files.append((self_test, [render_test(Source(job.source.name, found.data)).encode()]))
        if (header := found.analysis.target.header()) and not is_stream(path):
            files.append((_header_path(header, path), [header.text.encode()]))
        _save(files)
        found = replace(found, written=[path for path, _ in files])
    return found


def _header_path(header: Header, model_path: str) -> str:
    place = Path(model_path).with_name(header.name)
    if place.is_file() and not header.may_replace(place.read_bytes()):
        cause = "the model needs a header here, but this file exists and memplan did not write it"
        raise InputError(cause, "Move it, or write the model to another folder.", Place(str(place)))
    return str(place)


def _save(files: Sequence[tuple[str, Iterable[bytes]]]) -> None:
    """Saves all the files, or none if one of them cannot be written."""
    check_writable([path for path, _ in files])
    with ExitStack() as staged:
        for path, pieces in files:
            file = staged.enter_context(atomic_write(path))
            file.writelines(pieces)
            file.flush()


def flags_for(tile: bool, flash_tables: bool) -> list[str]:
    return list(compress(("--tile", "--flash-tables"), (tile, flash_tables)))


def steps_to_shrink(job: Job, skip: Collection[str], flags: Collection[str] = ()) -> list[Step]:
    """Those of the target's steps that the input's format can record."""
    for name in (name for name in skip if name not in STEP_NAMES):
        raise InputError(f"there is no step {quoted(name)} to skip", suggest(name, STEP_NAMES))
    steps = job.target.steps
    for flag in sorted({*flags} - {step.flag for step in steps}):
        cause = f"{flag} is for a TFLite model, and needs a device"
        raise InputError(
            cause, f"Drop {flag}, or give such a model with --device NAME.", job.spec.place
        )
    if PLAN.name in skip and job.target.stored():
        return []  # every other step of a model's is written as a plan
    return [
        step
        for step in steps
        if step.name not in skip and job.target.can_record(step)
        if step.flag in flags or not step.flag
        if _has_aim(job) or not step.needs_budget
    ]


def _has_aim(job: Job) -> bool:
    """Whether there is a budget to work toward, and to stop at."""
    return is_for_plan(job.budget, [pool.name for pool in job.spec.pools])


def _format_of(path: str | None, own: Format, prefix: str | None) -> Format:
    """The format to write: the input's own, or one that wraps it, such as a C array."""
    suffix = Path(path or "").suffix.lower()
    named = [format for format in FORMATS.values() if suffix in format.suffixes]
    kind = next((format for format in named if own.name in format.holds), own)
    if named and kind not in named:
        raise InputError(
            f"shrink writes the input's format, {own.name}, but {suffix} names another format",
            f"End OUT with {own.suffixes[0]}; 'memplan export' converts between formats.",
        )
    if prefix is not None and "prefix" not in kind.options:
        raise InputError("--prefix is for a C array", "Drop it, or give OUT a C suffix.")
    return kind
