"""The one chooser: try steps on an input, and keep those that lower what it needs.

Each step is tried on top of all those before it, since some help only together. A pass that gains
nothing where it stands is then taken out again, unless a later step needs it. `shrink` gives the
chooser every step, `export` those that were asked for, and advice one at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.passes.step import Estimate, Situation, Step
from memplan.planning.planner import SearchOptions
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline
from memplan.workflows.plan import Plan

_ESTIMATING = SearchOptions(effort=0.02)


class Trial(NamedTuple):
    """The input after a step and those before it, planned."""

    step: Step
    pipeline: Pipeline
    plan: Plan
    cost: str | None = None

    @property
    def job(self) -> Job:
        return self.pipeline.job


class Choice(NamedTuple):
    kept: Sequence[Trial]
    """In order. The last is the result; there is none if the input is best left as it is."""
    dropped: Sequence[str]
    """The steps that were tried and not kept."""
    objections: Sequence[tuple[str, str]]
    """Those of the dropped steps that would gain, each with the reason for leaving it out."""


def choose(
    job: Job,
    steps: Sequence[Step],
    to_beat: Plan | None,
    stop_when_fitting: bool = False,
    tell: Callable[[str], None] = lambda activity: None,
    effort: float = 1.0,
) -> Choice:
    """Tries the steps on a job that has none of them yet, and keeps the best result.

    That result must be better than `to_beat`, if a plan is given. `tell` hears what is being done.
    `effort` is the share of their usual work that rewrites may do.
    """
    if stop_when_fitting and to_beat and not to_beat.judgement.exceeded:
        return Choice([], [], [])
    trials: list[Trial] = []
    tried = []
    for step in steps:
        latest = trials[-1].pipeline if trials else Pipeline(job)
        if not step.applies(latest.stages().result.spec):
            continue
        tell(f"Trying {step.name}")
        tried.append(step.name)
        trial = _try(step, latest.job, [each.name for each in steps], effort)
        if trial and trial.plan.layout.valid:
            trials = _appended(trials, trial)
            if stop_when_fitting and not trial.plan.judgement.exceeded and _may_write(trials[-1]):
                break
    kept, objections = _best(trials, to_beat)
    records = (record for trial in trials for record in trial.plan.records if record.objection)
    objections += {record.flag.lstrip("-"): record.objection for record in records}.items()
    names = {trial.step.name for trial in kept}
    dropped = [name for name in tried if name not in names]
    return Choice(kept, dropped, [(name, why) for name, why in objections if name in dropped])


def _try(step: Step, job: Job, allowed: Sequence[str], effort: float) -> Trial | None:
    def estimate(model: bytes) -> Estimate:
        brief = replace(job, target=job.target.for_estimates(), search=_ESTIMATING, budget=None)
        brief = replace(brief, passes=job.passes - {"reorder"}).rewritten(model)
        layout, usage, *_ = Pipeline(brief).plan("best")
        return Estimate(usage.total_bytes, layout, brief.target.ranking_instructions)

    situation = Situation(job.spec, job.passes, allowed, estimate, job.most_instructions, effort)
    if not (candidate := step.propose(situation)):
        return None
    if candidate.model is not None:
        job = job.rewritten(candidate.model)
    return _planned(step, replace(job, passes=job.passes | candidate.passes), candidate.cost)


def _planned(step: Step, job: Job, cost: str | None) -> Trial:
    """The cost of a step that works toward a budget is known only once it has run."""
    pipeline = Pipeline(job)
    if step.needs_budget:
        cost = pipeline.stages().proposal_of(step.name).method
    return Trial(step, pipeline, pipeline.plan(job.planner), cost)


def _without(step: Step, trial: Trial) -> Trial:
    job = replace(trial.job, passes=trial.job.passes - {step.name})
    return _planned(trial.step, job, trial.cost)


def _appended(trials: list[Trial], trial: Trial) -> list[Trial]:
    """Adds the trial. It replaces a costly step before it, if it does better without that step.

    For example, `--recompute` is dropped if it missed the budget and `--offload` alone gets closer.
    """
    if trials and trials[-1].step.needs_budget and trial.plan.judgement.exceeded:
        alone = _without(trials[-1].step, trial)
        if alone.plan.beats(trial.plan) and alone.plan.beats(trials[-1].plan):
            return [*trials[:-1], alone]
    return [*trials, trial]


def _may_write(trial: Trial) -> bool:
    return not trial.pipeline.objection(trial.plan.layout)


def _best(trials: list[Trial], to_beat: Plan | None) -> tuple[list[Trial], list[tuple[str, str]]]:
    """The trials up to the best one that may be written, and why better ones may not be."""
    objections, kept = [], []
    for count, trial in sorted(enumerate(trials, 1), key=lambda pair: pair[1].plan.rank):
        if to_beat and not trial.plan.beats(to_beat):
            break
        if why := trial.pipeline.objection(trial.plan.layout):
            objections.append((trial.step.name, why))
        else:
            kept = _pruned(trials[:count])
            break
    if best := kept[-1].plan if kept else to_beat:
        least, excess = best.usage.total_bytes, best.judgement.excess_bytes
        for step, _, plan, _ in trials:
            if plan.usage.total_bytes < least and plan.judgement.excess_bytes > excess:
                least = plan.usage.total_bytes
                objections.append((step.name, "would gain but exceed another limit"))
    return kept, objections


def _pruned(trials: list[Trial]) -> list[Trial]:
    """The trials without the passes that neither gain nor help the last trial."""
    for i in reversed(range(1, len(trials) - 1)):
        step, is_pass = trials[i].step, trials[i].step.name in trials[i].job.passes
        if is_pass and not trials[i].plan.beats(trials[i - 1].plan):
            later = [_without(step, trial) for trial in trials[i + 1 :]]
            if not trials[-1].plan.beats(later[-1].plan) and _may_write(later[-1]):
                trials = [*trials[:i], *later]
    return trials
