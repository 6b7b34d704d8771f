"""Planning a target for the gate, as it is and as it was at another revision."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.errors import InputError, MemplanError
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.formats.registry import open_input, read
from memplan.passes.base import get_passes
from memplan.planning.planner import Planner, SearchOptions
from memplan.pool.schedule import Schedule
from memplan.spec.model import ReadOptions, Severity, Spec
from memplan.targets.usage import Budget
from memplan.workflows.check.baseline import Entry
from memplan.workflows.check.growth import compared_figures
from memplan.workflows.check.targets import CheckTarget, Settings
from memplan.workflows.check.tasks import Earlier, Rules, Task
from memplan.workflows.diff.run import old_budget
from memplan.workflows.diff.snapshot import Snapshot
from memplan.workflows.diff.wording import signed
from memplan.workflows.job import Job
from memplan.workflows.pipeline import run


def job_for(schedule: Schedule, settings: Settings, rules: Rules, budget: Budget | None) -> Job:
    return Job.on(
        schedule,
        settings.target_options,
        reading=settings.reading,
        passes=settings.passes,
        search=SearchOptions(settings.effort, rules.time_limit),
        budget=budget,
        partial_figure="refuse",
    )


def entry_of(path: str, settings: Settings, job: Job, analysis: Analysis) -> Entry:
    usage = analysis.usage
    return Entry(
        path,
        settings,
        Snapshot.of(analysis),
        usage.arena_bytes,
        analysis.unmanaged_bytes,
        _unfitted(job),
        usage.total_bytes if usage.is_recorded else None,
    )


def _unfitted(job: Job) -> int | None:
    """The peak without the passes that aim at the budget; None if the job has no such pass."""
    fitting = {each.name for each in get_passes(job.passes) if each.needs_budget}
    if not fitting:
        return None
    return run(replace(job, passes=job.passes - fitting, budget=None)).peak_bytes


def needs_budget(job: Job) -> bool:
    """Whether the budget is part of the problem: it decides the pools, or a pass aims at it."""
    has_choice = any(pools[1:] for pools in job.spec.tensor_columns.column("pools"))
    return has_choice or any(each.needs_budget for each in get_passes(job.passes))


def plan_earlier(task: Task, earlier: Earlier, planner: Planner, now: Entry) -> Entry:
    """The target's files at the other revision, planned with today's settings and planner."""
    if earlier.file == task.target.file and earlier.others == task.target.other_files:
        return now
    try:
        return _plan_as(task.target, earlier, planner, task.rules)
    except MemplanError as error:
        raise _of_other_revision(error, task, earlier) from error


def _plan_as(target: CheckTarget, earlier: Earlier, planner: Planner, rules: Rules) -> Entry:
    """`planner` is today's. It stands in for any planner that the target's settings name."""
    schedule, reading = _read_earlier(target, earlier)
    settings = target.settings_for(schedule.spec)
    settings = settings._replace(others=earlier.others if settings.device else ())
    job = job_for(schedule, settings, rules, None)
    job = replace(
        job,
        reading=reading,
        planner=planner if settings.planner else job.target.planner,
        budget=old_budget(target.budget, job) if needs_budget(job) else None,
        partial_figure="accept",
        must_run=target.budget is not None,
    )
    return entry_of(target.file, settings, job, run(job))


def _read_earlier(target: CheckTarget, earlier: Earlier) -> tuple[Schedule, ReadOptions]:
    """Today's options may name symbols and tensors that the earlier file does not have."""
    source, now = open_input(earlier.file), target.settings
    then = (earlier.target or target).settings
    reading = replace(now.reading, symbols={**then.symbols, **now.symbols}, is_one_of_several=True)
    try:
        return read(source, reading), reading
    except InputError:
        as_then = replace(reading, keep=then.keep, bounds=then.bounds, module=then.module)
        if as_then == reading:
            raise
        return read(source, as_then), as_then


def _of_other_revision(error: MemplanError, task: Task, earlier: Earlier) -> MemplanError:
    """The first fault, with git's names for the temporary copies."""
    cause, _, place = error.faults[0]
    words = f"{place}: {cause}" if place else cause
    for copy, shown in earlier.shown.items():
        words = words.replace(copy, shown)
    return InputError(
        f"its version at {task.rules.against} cannot be planned: {words}",
        "Name a revision at which it can, or check this change without --against.",
    )


def replacement(task: Task, gone: Earlier, planner: Planner, entry: Entry) -> Iterator[Diagnostic]:
    """A new target passes, but with a warning if it is larger than one that it may replace."""
    with suppress(MemplanError):  # the two may have nothing to do with each other
        what, was, size = compared_figures(_plan_as(task.target, gone, planner, task.rules), entry)
        if size - was > task.target.tolerance.allowance(was):
            message = (
                f"This target is new, and may replace {quoted(gone.former_path or gone.file)}, "
                f"which is gone. {what} was {format_exact(was)} for that file, and is "
                f"{format_exact(size)} for this one: {signed(size - was)}. To make such growth "
                "fail, give the target a 'name' in the config, and keep it when the file changes."
            )
            yield Diagnostic("not-compared", "warning", message)


def raised_tolerance(task: Task, then: CheckTarget) -> Diagnostic:
    message = (
        f"This growth passes only because the config has changed since {task.rules.against}: "
        f"tolerance is {task.target.tolerance}, and was {then.tolerance}."
    )
    return Diagnostic("other-settings", "warning", message)


def other_settings(
    task: Task, earlier: Earlier, planner: Planner, entry: Entry, spec: Spec
) -> Iterator[Diagnostic]:
    """A change to the config is no regression, but it is a warning if the target needs more."""
    if earlier.target is None:
        return
    now, then = task.target.settings_for(spec), earlier.target.settings_for(spec)
    is_same_planner = (now.planner or "").lower() == (then.planner or "").lower()
    then = then._replace(others=now.others, planner=(now if is_same_planner else then).planner)
    if not (differences := now.differences(then)):
        return
    message = (
        f"The config has changed since {task.rules.against}: {'; '.join(differences)}. Both "
        "versions are compared under today's settings."
    )
    severity: Severity = "info"
    with suppress(MemplanError):  # the old settings may need what is not installed here
        before = _plan_as(earlier.target, earlier, planner, task.rules)
        what, was, size = compared_figures(before, entry)
        if size > was and is_same_planner:
            severity = "warning"
            message += (
                f" {what} was {format_exact(was)} under the old ones, and is now "
                f"{format_exact(size)}: {signed(size - was)}."
            )
    yield Diagnostic("other-settings", severity, message)
