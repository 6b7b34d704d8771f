"""`export`: a plan in the form that a build can use."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.registry import FORMATS, Format
from memplan.passes.step import PLAN
from memplan.workflows.job import Job
from memplan.workflows.optimize import optimize
from memplan.workflows.pipeline import Pipeline, run
from memplan.workflows.shrinking import Shrinking
from memplan.workflows.writing import Content, wrapped, write_and_read_back


class Exported(NamedTuple):
    analysis: Analysis
    pieces: Iterable[bytes] | None
    """The file; None if there is nothing fit to write."""
    shrinking: Shrinking | None = None
    """For a model that its runtime loads with the plan in it."""


def export_job(
    job: Job,
    format: Format,
    path: str | None,
    offsets: bool,
    prefix: str | None,
    tell: Callable[[str], None],
) -> Exported:
    if format.holds_offsets and format.reader:
        found = with_array_caution(_export_model(job, format, path, offsets, tell), job, format)
        pieces = packaged(found, job, format, path, prefix) if found.passed else None
        return Exported(found.analysis, pieces, found)
    analysis = run(job)
    if not analysis.valid or (not analysis.passed and (offsets or format.holds_offsets)):
        return Exported(analysis, None)
    export = analysis.for_export()._replace(offsets=offsets, prefix=prefix, path=path)
    return Exported(analysis, _pieces(write_and_read_back(job, format, export).content))


def _export_model(
    job: Job, format: Format, path: str | None, offsets: bool, tell: Callable[[str], None]
) -> Shrinking:
    """Keeps only the passes that save memory. Without `offsets`, the plan itself must save too."""
    spec, kinds = job.spec, format.holds or (format.name,)
    if spec.format not in kinds:
        wanted = " and ".join(FORMATS[kind].title for kind in kinds)
        cause = f"--to {format.name} is for {wanted}, and {quoted(spec.name)} is not one"
        raise InputError(cause, f"Give the {FORMATS[kinds[0]].suffixes[0]} file.", spec.place)
    if why := job.target.why_fixed():
        raise InputError(why, "Leave its plan to the accelerator's compiler.", spec.place)
    asked = {each.name for each in Pipeline(job).stages().passes}  # with a stored plan's `trail`
    steps = [step for step in job.target.steps if step is PLAN or step.name in asked]
    needs_plan = offsets or "offsets" not in FORMATS[spec.format].options
    found = optimize(replace(job, needs_plan=needs_plan), steps, path, tell)
    if found.steps or needs_plan:
        return found
    return replace(found, hints=["--offsets, which writes a plan even if it gains nothing"])


def with_array_caution(found: Shrinking, job: Job, format: Format) -> Shrinking:
    """Adds a caution, if a C array is written from a C array, about what was not copied."""
    if not job.source.array_name or "prefix" not in format.options:
        return found
    words = (
        "only the names of the array and of its length, and a plain section attribute, are carried "
        "over. Other attributes, macros and the code around it were not copied"
    )
    return replace(found, cautions=[*found.cautions, ("C array", words)])


def packaged(
    found: Shrinking, job: Job, format: Format, path: str | None, prefix: str | None
) -> Iterable[bytes]:
    """The result in its own format, or in one that wraps it."""
    remarks = [f"{subject}: {words}." for subject, words in found.cautions]
    export = found.analysis.for_export()._replace(conditions=remarks, prefix=prefix, path=path)
    return _pieces(wrapped(found.content, job.spec, format, export))


def _pieces(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content
