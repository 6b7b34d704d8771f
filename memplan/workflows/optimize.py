"""Choose the steps for an input, write the result, read it back, and compare its outputs.

`shrink` and the export of a model are both this, with different steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats.registry import FORMATS
from memplan.passes.step import PLAN, Step
from memplan.spec.model import ReadOptions
from memplan.targets.base import OutputCheck
from memplan.workflows.chooser import Choice, Trial, choose
from memplan.workflows.job import Job
from memplan.workflows.look_ahead import look_ahead
from memplan.workflows.pipeline import Pipeline, Plan
from memplan.workflows.writing import Content, read_back, write_and_read_back

_LAYOUT_ERRORS = ("over-budget", "overlap", "misaligned", "clobber")
"""The errors that another plan can mend."""


class KeptStep(NamedTuple):
    name: str
    bytes: int
    """The arena, or else the peak, with this step and those that were kept before it."""
    cost: str | None = None
    instructions: int | None = None
    """The estimate for one inference after this step, if the device's kernels have one."""


@dataclass(frozen=True, eq=False)
class Shrinking:
    """What `shrink` found. The figures are of the whole arena where that is known."""

    name: str
    before_bytes: int
    before_instructions: int | None
    content: Content = field(repr=False)
    analysis: Analysis
    """The analysis of the result."""
    outputs: OutputCheck
    steps: Sequence[KeptStep] = ()
    dropped: Sequence[str] = ()
    """The steps that were tried and not kept."""
    objections: Sequence[tuple[str, str]] = ()
    """Those of them that would gain, each with the reason for leaving it out."""
    further: Sequence[tuple[str, int]] = ()
    """Options that were not given, each with the figure that it would reach."""
    hints: Sequence[str] = ()
    """What was not tried, in words that name the options for it."""
    cautions: Sequence[tuple[str, str]] = ()
    """What the user should know of the result, by subject."""
    lacks_plan: bool = False
    """Whether a plan had to be written, and none could be."""

    @property
    def after_bytes(self) -> int:
        return self.steps[-1].bytes if self.steps else self.before_bytes

    @property
    def after_instructions(self) -> int | None:
        return self.steps[-1].instructions if self.steps else self.before_instructions

    @property
    def data(self) -> bytes:
        """The result, in the input's format."""
        return bytes(self.content)

    @property
    def verified(self) -> bool:
        """Whether the result was checked: a spec's layout, or a model's outputs."""
        return self.outputs.is_verified

    @property
    def checks(self) -> str:
        """Words for what was checked, or why not."""
        return self.outputs.words

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.analysis.diagnostics if found.severity == "error"]

    @property
    def passed(self) -> bool:
        """Whether the result is safe, and within every limit."""
        return not self.errors and not self.lacks_plan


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
    stripped = job.target.stripped() if job.strip else None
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
        is_planned = bool(found.steps)
        found = replace(found, lacks_plan=needs_plan and not is_planned)
        if stripped and not found.lacks_plan:
            found = _with_strip(found, job, stripped, tell)
        if optional is not None and job.target.stored():
            tell("Looking ahead")
            last = choice.kept[-1] if is_planned else Trial(PLAN, Pipeline(job.afresh()), before)
            unused = [
                s for s in steps if s.name not in {PLAN.name, *(kept.name for kept in found.steps)}
            ]
            ahead = look_ahead(last.job, last.plan, unused, optional)
            found = replace(
                found, further=[(flags, plan.usage.total_bytes) for flags, plan in ahead]
            )
    if why_not_stripped:
        found = _without_strip(found, why_not_stripped)
    cautions += found.analysis.target.cautions([step.name for step in found.steps])
    if intact := pipeline.intact_inputs:
        names = listed([quoted(name) for name in intact[:3]], total=len(intact))
        cautions.append(
            (
                "Inputs",
                f"a call still leaves {names} intact; --reuse-io lets the plan overwrite inputs",
            )
        )
    return replace(found, cautions=cautions)


def _with_sound_plan(job: Job) -> tuple[Job, list[tuple[str, str]]]:
    """A model starts from no plan at all, rather than from one that is unsafe or damaged."""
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
    """The input's own bytes, unless only a new file can hold the options that it was read with."""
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


def _with_strip(
    found: Shrinking, job: Job, stripped: bytes, tell: Callable[[str], None]
) -> Shrinking:
    """Adds the step `strip`. A new plan was stripped when written; without one, uses `stripped`."""
    if not found.steps:
        source = Source(job.source.name, stripped)
        tell("Comparing outputs")
        outputs = job.target.compare_outputs(source, (), job.reuse_io, job.spec)
        if outputs.differs:
            return _without_strip(found, outputs.words)
        analysis = read_back(job, FORMATS[job.spec.format], source, has_offsets=True)
        found = replace(
            found, content=stripped, analysis=analysis or found.analysis, outputs=outputs
        )
    cost = "reports and debuggers lose the tensors' names"
    step = KeptStep("strip", found.after_bytes, cost, found.after_instructions)
    return replace(found, steps=[*found.steps, step])


def _without_strip(found: Shrinking, why: str) -> Shrinking:
    objections = [*found.objections, ("strip", why)]
    return replace(found, dropped=[*found.dropped, "strip"], objections=objections)
