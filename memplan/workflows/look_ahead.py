"""What the options of `shrink` that were not given would reach."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

from memplan.passes.base import PASSES
from memplan.passes.step import PLAN, Step
from memplan.workflows.chooser import choose
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline
from memplan.workflows.plan import Plan

_EFFORT = 0.1
"""The share of the usual search. The option itself searches longer, so it may save more."""
_LARGEST_SLOWDOWN = 1000
"""In percent. No larger `--max-slowdown` is suggested."""


def look_ahead(
    job: Job, best: Plan, unused: Sequence[Step], optional: Sequence[Step]
) -> Iterator[tuple[str, Plan]]:
    """Each option that beats `best`, with its plan; then all of them together, if that gains more.

    `job` gave `best`. The `optional` steps need an option that was not given. The `unused` steps
    were allowed and not taken, and may help together with such an option.
    """
    unused = [step for step in unused if step.name != "reorder"]  # it is slow, and was just tried
    passes = [step for step in unused if step.name in PASSES]
    found = []
    for step in optional:
        kept = choose(job, [*passes, step], best, effort=_EFFORT).kept
        if kept and kept[-1].step is step:
            found.append(kept[-1])
            yield step.flag, kept[-1].plan
    if found[1:]:
        *others, last = found
        steps = [trial.step for trial in others]
        least = min((trial.plan for trial in found), key=lambda plan: plan.rank)
        if kept := choose(last.job, steps, least, effort=_EFFORT).kept:
            yield " ".join(trial.step.flag for trial in reversed(found)), kept[-1].plan
    if unused != passes and (before := job.original.ranking_instructions):
        without_limit = replace(job, max_slowdown=_LARGEST_SLOWDOWN)
        for trial in choose(without_limit, unused, best, effort=_EFFORT).kept[-1:]:
            slowdown = ceil(100 * (trial.job.target.ranking_instructions / before - 1))
            if slowdown > job.max_slowdown:
                yield f"--max-slowdown {slowdown}", trial.plan
    if Pipeline(job).interface:
        reusing = replace(job, reuse_io=True)
        if kept := choose(reusing, [PLAN, *unused], best, effort=_EFFORT).kept:
            yield "--reuse-io", kept[-1].plan
