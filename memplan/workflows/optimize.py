"""Choose the steps for an input, write the result, read it back, and compare its outputs.

`shrink` and the export of a model are both this, with different steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from memplan.analysis.result import Analysis
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats.registry import FORMATS
from memplan.passes.step import PLAN, Step
from memplan.spec.model import ReadOptions
from memplan.targets.base import OutputCheck
from memplan.workflows.chooser import Choice, choose
from memplan.workflows.job import Job
from memplan.workflows.look_ahead import look_ahead
from memplan.workflows.pipeline import Pipeline
from memplan.workflows.plan import Plan
from memplan.workflows.shrinking import KeptStep, Shrinking
from memplan.workflows.writing import Content, read_back, write_and_read_back

_LAYOUT_ERRORS = ("over-budget", "overlap", "misaligned", "clobber")
"""The errors that another plan can mend."""


def optimize(
    job: Job,
    steps: Sequence[Step],
    path: str | None,
    tell: Callable[[str], None],
    stop_when_fitting: bool = False,
    optional: Sequence[Step] | None = None,
) -> Shrinking:
    """The input, changed by those of the steps that gain. It is meant for `path`, but not saved.

    Given the `optional` steps that were not asked for, the result says what they would reach.
    """
    job, cautions = _with_sound_plan(replace(job, must_run=True, passes=frozenset()))
    why_not_stripped = job.target.objection_to_strip() if job.strip else ""
    if why_not_stripped:
        job = replace(job, strip=False)
    pipeline = Pipeline(job)
    before = pipeline.baseline()
    as_is = pipeline.explain(before)
    outcome = "no new plan was written" if cautions else "nothing was changed"
    words = "; ".join(filter(None, [outcome, job.target.why_fixed()]))
    found = Shrinking(
        as_is.name,
        before.usage.total_bytes,
        job.target.instructions,
        _as_given(job, as_is, path),
        as_is,
        OutputCheck(words),
    )
    can_be_mended = all(error.code in _LAYOUT_ERRORS for error in found.errors)
    if can_be_mended and before.layout.valid and not job.target.why_fixed():
        needs_plan = job.needs_plan or _ignores_options(job, before)
        choice = choose(
            job.afresh(), steps, None if needs_plan else before, stop_when_fitting, tell
        )
        found = replace(found, dropped=choice.dropped, objections=choice.objections)
        if choice.kept:
            found = _with_choice(found, choice, path, tell)
        last = choice.kept[-1] if found.steps else None
        found = replace(found, lacks_plan=needs_plan and not last)
        if job.strip and not found.lacks_plan:
            found = _with_strip(found, job, tell)
        if optional is not None and job.target.stored():
            tell("Looking ahead")
            taken = {PLAN.name, *(step.name for step in found.steps)}
            unused = [step for step in steps if step.name not in taken]
            start, best = (last.job, last.plan) if last else (job.afresh(), before)
            ahead = look_ahead(start, best, unused, optional)
            further = [(flags, plan.usage.total_bytes) for flags, plan in ahead]
            found = replace(found, further=further)
    if why_not_stripped:
        found = _without_strip(found, why_not_stripped)
    cautions += found.analysis.target.cautions([step.name for step in found.steps])
    if intact := sorted(pipeline.interface.intact):
        names = listed([quoted(name) for name in intact[:3]], total=len(intact))
        cautions.append(
            (
                "Inputs",
                f"a call still leaves {names} intact; --reuse-io lets the plan overwrite inputs",
            )
        )
    return replace(found, cautions=cautions)


def _with_sound_plan(job: Job) -> tuple[Job, list[tuple[str, str]]]:
    """Drops a model's stored plan if it is unsafe or damaged, with a caution that says so."""
    if job.target.why_fixed():
        return job, []
    job.target.require_writable()
    stored = job.target.stored()
    if not stored or stored.is_sound or (model := job.target.without_plan()) is None:
        return job, []
    damage = job.spec.plan_damage
    why = damage.message.partition(". ")[0] if damage else "It is unsafe"
    words = f"dropped, so the figure 'as it is' is for the model without a plan. {why}"
    return job.on_source(Source(job.source.name, model)), [("Old plan", words)]


def _ignores_options(job: Job, before: Plan) -> bool:
    """Whether a model's own layout does not do what `--keep` or `--alignment` asks."""
    if not before.is_as_is or not (job.spec.keep or job.reading.alignment):
        return False
    asked = Pipeline(job).stages(is_stored_plan=True).adopt_stored()
    offsets = [list(each.table.column("offset")) for each in (asked, before.layout)]
    return not asked.valid or offsets[0] != offsets[1]


def _as_given(job: Job, as_is: Analysis, path: str | None) -> Content:
    """What is written if no step gains: the input, with options such as `--batch` applied."""
    format = FORMATS[job.spec.format]
    if format.is_model or not as_is.valid:
        return job.source.chunks
    changes_syntax = path and format.syntax_for(path) != format.syntax_for(job.source.name)
    if job.reading == ReadOptions() and not changes_syntax:
        return job.source.chunks
    return write_and_read_back(
        job, format, as_is.for_export()._replace(path=path or job.source.name)
    ).content


def _with_choice(
    unchanged: Shrinking, choice: Choice, path: str | None, tell: Callable[[str], None]
) -> Shrinking:
    """Writes the chosen result. If its outputs differ from the input's, returns `unchanged`."""
    last = choice.kept[-1]
    job, planned = last.job, last.pipeline.explain(last.plan)
    has_offsets = choice.kept[0].step is PLAN
    export = planned.for_export()._replace(
        offsets=has_offsets, strip=job.strip, path=path or job.source.name
    )
    content, as_read = write_and_read_back(job, FORMATS[job.spec.format], export)
    analysis = as_read if as_read and as_read.arena else planned
    tell("Comparing outputs")
    outputs = job.original.compare_outputs(
        Source.of(job.source.name, content), job.passes, job.reuse_io, job.spec
    )
    if outputs.differs:
        return replace(
            unchanged,
            dropped=[*(trial.step.name for trial in choice.kept), *choice.dropped],
            objections=[(trial.step.name, outputs.words) for trial in choice.kept],
        )
    steps = [
        KeptStep(t.step.name, t.plan.usage.total_bytes, t.cost, t.job.target.instructions)
        for t in choice.kept
    ]
    steps[-1] = steps[-1]._replace(bytes=analysis.usage.total_bytes)
    return replace(unchanged, content=content, analysis=analysis, outputs=outputs, steps=steps)


def _with_strip(found: Shrinking, job: Job, tell: Callable[[str], None]) -> Shrinking:
    """Adds the step `strip`. A file with a new plan was stripped already, when it was written."""
    if not found.steps:
        source = Source(job.source.name, job.target.stripped())
        tell("Comparing outputs")
        outputs = job.target.compare_outputs(source, (), job.reuse_io, job.spec)
        if outputs.differs:
            return _without_strip(found, outputs.words)
        analysis = read_back(job, FORMATS[job.spec.format], source, has_offsets=True)
        found = replace(
            found, content=source.data, analysis=analysis or found.analysis, outputs=outputs
        )
    cost = "reports and debuggers lose the tensors' names"
    step = KeptStep("strip", found.after_bytes, cost, found.after_instructions)
    return replace(found, steps=[*found.steps, step])


def _without_strip(found: Shrinking, why: str) -> Shrinking:
    objections = [*found.objections, ("strip", why)]
    return replace(found, dropped=[*found.dropped, "strip"], objections=objections)
