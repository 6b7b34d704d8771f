"""Checking one target. This may run in another process, so plain data goes in and comes out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.analysis.diagnostics import SEVERITIES
from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.errors import InputError, Place
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.formats.registry import open_input, read
from memplan.planning.planners import get_planner
from memplan.pool.schedule import Schedule
from memplan.spec.model import UPSTREAM_SDK
from memplan.targets.usage import ARENA, FLASH, UNMANAGED, Limits, Usage
from memplan.workflows.check.baseline import Entry
from memplan.workflows.check.edits import Edits
from memplan.workflows.check.growth import (
    UNACCEPTED_GROWTH,
    Culprit,
    compared_figures,
    culprits_of,
    growth,
    unmanaged_before,
)
from memplan.workflows.check.planning import (
    entry_of,
    job_for,
    needs_budget,
    other_settings,
    plan_earlier,
    raised_tolerance,
    replacement,
)
from memplan.workflows.check.targets import CheckTarget, Settings
from memplan.workflows.check.tasks import Rules, Task
from memplan.workflows.diff.changes import Diff, diff_snapshots
from memplan.workflows.diff.snapshot import Snapshot
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline, run


class PoolOutcome(NamedTuple):
    name: str
    peak_bytes: int
    baseline_bytes: int | None
    budget_bytes: int | None
    headroom_bytes: int | None
    """Negative when over budget. For a model, what is left of its whole arena's budget."""


class Comparison(NamedTuple):
    """How a target stands to its baseline, or to its version at another revision."""

    diff: Diff
    old: Entry
    old_bytes: int
    new_bytes: int
    """The figure that may not grow: a device's whole arena, or else the peak."""
    new_arena_bytes: int | None
    """It is for upstream's SDK if the baseline is, and may then differ from the entry's."""
    culprits: Sequence[Culprit]

    @property
    def old_arena_bytes(self) -> int | None:
        return self.old.arena_bytes


class Outcome(NamedTuple):
    target: CheckTarget
    passed: bool
    entry: Entry
    comparison: Comparison | None
    pools: Sequence[PoolOutcome]
    unmanaged: PoolOutcome
    diagnostics: Sequence[Diagnostic]
    """The most severe first. Each has a place, if only the file."""
    usage: Usage
    """Of the plan that is held against the budget."""
    is_new: bool
    former_path: str | None
    """If its file had another path at the other revision."""

    @property
    def diff(self) -> Diff | None:
        return self.comparison.diff if self.comparison else None

    @property
    def peak_bytes(self) -> int:
        return self.entry.snapshot.peak_bytes

    @property
    def baseline_bytes(self) -> int | None:
        return self.diff.old.peak_bytes if self.diff else None

    @property
    def budget_bytes(self) -> int | None:
        """The sum over the pools; None unless each has a limit."""
        limits = [pool.budget_bytes for pool in self.pools if pool.budget_bytes is not None]
        return sum(limits) if len(limits) == len(self.pools) else None

    @property
    def headroom_bytes(self) -> int | None:
        """That of the pool with the least."""
        rooms = (pool.headroom_bytes for pool in self.pools)
        return min((room for room in rooms if room is not None), default=None)


def check_target(task: Task) -> Outcome:
    target, rules = task.target, task.rules
    schedule = read(task.piped or open_input(target.file), target.settings.reading)
    settings = target.settings_for(schedule.spec)
    job = job_for(schedule, settings, rules, target.budget)
    pipeline = Pipeline(job)
    planner = get_planner(settings.planner or job.target.planner)
    job, settings = replace(job, planner=planner), _as_recorded(task, job, settings, planner.name)
    found = [*task.notes, *_require_comparable(task, pipeline, settings)]

    analysis, budgeted = _plan(task, job, pipeline.limits)
    found += _findings(analysis, budgeted, pipeline.limits)
    entry = compared = entry_of(task.path or target.file, settings, job, analysis)
    before = task.recorded
    if task.earlier:
        before = plan_earlier(task, task.earlier, planner, entry)
        found += other_settings(task, task.earlier, planner, entry, schedule.spec)
        if not before.snapshot.valid:
            message = f"Its layout at {rules.against} is unsafe, so that figure is not compared."
            before = None
            found.append(Diagnostic("not-compared", "info", message))
    elif task.replaced:
        found += replacement(task, task.replaced, planner, entry)
    elif before and settings.sdk and before.settings.device and not before.settings.sdk:
        compared = _on_upstream(entry, job)
        found += [] if rules.update else [_suggest_update(entry, rules)]

    comparison = None
    if before and analysis.valid:
        diff = diff_snapshots(before.snapshot, compared.snapshot)
        edits = Edits(job.spec, analysis.schedule, diff, settings.symbols)
        culprits = culprits_of(diff, edits)
        changes = list(growth(diff, before, compared, target.tolerance, culprits, edits))
        found += map(_accepted, changes) if rules.update else changes
        then = task.earlier.target if task.earlier else None
        if then and then.tolerance != target.tolerance:
            as_then = growth(diff, before, compared, then.tolerance, culprits, edits)
            if _has_regression(as_then) and not _has_regression(changes):
                found.append(raised_tolerance(task, then))
        _, was, now = compared_figures(before, compared)
        comparison = Comparison(diff, before, was, now, compared.arena_bytes, culprits)
    failing = ("error", "warning") if rules.strict else ("error",)
    judgement = pipeline.limits.judge(budgeted.usage)
    return Outcome(
        target,
        all(diagnostic.severity not in failing for diagnostic in found),
        entry,
        comparison,
        _pools(analysis, budgeted, pipeline.limits, before),
        PoolOutcome(
            UNMANAGED,
            analysis.unmanaged_bytes,
            unmanaged_before(before, entry) if before else None,
            pipeline.limits.by_part.get(UNMANAGED),
            judgement.rooms.get(UNMANAGED),
        ),
        _placed(found, analysis.schedule, job.spec.place or Place(target.file)),
        budgeted.usage,
        task.is_new,
        task.earlier.former_path if task.earlier else None,
    )


def _as_recorded(task: Task, job: Job, settings: Settings, planner: str) -> Settings:
    """With every default filled in, and with paths as the baseline has them."""
    others = tuple((task.other_paths or {}).get(file, file) for file in settings.others)
    sdk = job.target.firmware.sdk if job.target.firmware else None
    return settings._replace(planner=planner, others=others, sdk=sdk)


def _placed(found: Sequence[Diagnostic], schedule: Schedule, file: Place) -> list[Diagnostic]:
    """The most severe first. One without a place gets its first tensor's, or the file's."""

    def place_of(name: str | None) -> Place:
        return (name in schedule.index and schedule.requests[schedule.index[name]].place) or file

    placed = (d._replace(place=d.place or place_of(next(iter(d.tensors), None))) for d in found)
    return sorted(placed, key=lambda diagnostic: SEVERITIES.index(diagnostic.severity))


def _has_regression(changes: Iterable[Diagnostic]) -> bool:
    return any(change.code == "regression" for change in changes)


def _accepted(change: Diagnostic) -> Diagnostic:
    is_growth = change.code in UNACCEPTED_GROWTH
    return change._replace(code="growth", severity="info") if is_growth else change


def _on_upstream(entry: Entry, job: Job) -> Entry:
    """The figures to hold against a baseline that names no SDK."""
    upstream = job.with_target(job.target.options._replace(sdk=UPSTREAM_SDK))
    analysis = run(replace(upstream, budget=None))
    return entry._replace(snapshot=Snapshot.of(analysis), arena_bytes=analysis.usage.arena_bytes)


def _suggest_update(entry: Entry, rules: Rules) -> Diagnostic:
    message = (
        f"The baseline names no SDK, so it is compared with the figure for {UPSTREAM_SDK}. To "
        f"record the figure for {quoted(entry.settings.sdk or '')}, run: {rules.update_command}"
    )
    return Diagnostic("other-sdk", "info", message)


def _require_comparable(task: Task, pipeline: Pipeline, settings: Settings) -> list[Diagnostic]:
    """Refuses a target with nothing to hold it to, or whose baseline has other settings."""
    name, rules = quoted(task.target.name), task.rules
    if task.why_untracked:
        cause = f"{name} cannot be compared with {rules.against}, since {task.why_untracked}"
        remedy = "Commit it, or record it in a baseline that you commit"
        if not pipeline.has_limit:
            raise InputError(cause, f"{remedy}, or give it a budget.")
        message = f"{cause}. It is held to its budget alone. {remedy}."
        return [Diagnostic("not-compared", "warning", message)]
    if task.path is None and not pipeline.has_limit:
        raise InputError(
            f"there is nothing to check {name} against",
            "Give --budget SIZE, --baseline FILE, --against REF, or a --config.",
        )
    if task.recorded and not task.recorded.settings.sdk:
        settings = settings._replace(sdk=None)
    differences = settings.differences(task.recorded.settings) if task.recorded else []
    if not differences or rules.update:
        return []
    cause = f"the settings of {name} differ from its baseline's: {'; '.join(differences)}"
    if rules.against is not None:  # no update can change the other revision's baseline
        return [Diagnostic("other-settings", "info", f"At {rules.against}, {cause}.")]
    remedy = f"Use the recorded settings, or accept these with: {rules.update_command}"
    raise InputError(cause, remedy)


def _plan(task: Task, job: Job, limits: Limits) -> tuple[Analysis, Analysis]:
    """The plan to hold against the baseline, and the one to hold against the budget.

    A budget steers the search, and changing it must not pass for growth. So the baseline's plan
    is made without it, and a second is made only if the first does not fit.
    """
    if task.path is None or job.budget is None or needs_budget(job):
        return (analysis := run(job)), analysis
    analysis = run(replace(job, budget=None, must_run=True))
    return analysis, run(job) if limits.judge(analysis.usage).exceeded else analysis


def _pools(
    analysis: Analysis, budgeted: Analysis, limits: Limits, recorded: Entry | None
) -> list[PoolOutcome]:
    before = dict(recorded.snapshot.pools) if recorded else {}
    judgement, first = limits.judge(budgeted.usage), analysis.pools[0]
    return [
        PoolOutcome(
            name, pool.peak_bytes, before.get(name), limit, judgement.room_for(name, pool is first)
        )
        for pool, (name, _, limit) in zip(
            analysis.pools, budgeted.pool_budgets(limits), strict=True
        )
    ]


def _findings(analysis: Analysis, budgeted: Analysis, limits: Limits) -> list[Diagnostic]:
    """Errors and warnings, and for a pool that is over budget, what fills it."""
    overflows = [d for d in budgeted.diagnostics if d.code == "over-budget"]
    over = {overflow.pool for overflow in overflows}
    found = [d for d in analysis.diagnostics if d.severity != "info" and d.code != "over-budget"]
    if budgeted is not analysis:
        found += [
            d
            for d in budgeted.diagnostics
            if d.severity == "error" and d.code != "over-budget" and analysis.valid
        ]
        if not overflows:
            message = (
                f"The plan is over budget, but a search for the budget finds one of "
                f"{format_exact(budgeted.peak_bytes)} that fits. Export with the same --budget."
            )
            found.append(Diagnostic("fits-with-budget", "warning", message))
    found += [*overflows, *(d for d in budgeted.diagnostics if d.code == "peak" and d.pool in over)]
    as_is = budgeted.arena.as_is.usage if budgeted.arena and not overflows else None
    if as_is and (part := next((p for p in limits.judge(as_is).exceeded if p != FLASH), None)):
        which = "" if part == ARENA else f" for its {part}"
        message = (
            f"The model as it is needs {format_exact(as_is.parts[part])}{which}, which is over "
            f"budget. It fits once '{budgeted.target.export_command}', with the same options, has "
            "written this plan into it."
        )
        if not budgeted.target.export_command:
            message = (
                f"{budgeted.target.title}'s own layout needs {format_exact(as_is.parts[part])}"
                f"{which}, which is over budget. Only this plan fits."
            )
        found.append(Diagnostic("fits-once-exported", "warning", message))
    return found
