"""Checking one target. This may run in another process, so plain data goes in and comes out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.analysis.diagnostics import SEVERITIES
from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import counted, listed, quoted
from memplan.core.units import format_exact
from memplan.formats.registry import open_input, read
from memplan.passes.base import get_passes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.spec.model import UPSTREAM_SDK
from memplan.targets.usage import ARENA, FLASH, Limits, Usage
from memplan.workflows.check.baseline import Entry
from memplan.workflows.check.targets import CheckTarget, Settings, Tolerance
from memplan.workflows.diff.changes import Change, Diff, diff_snapshots
from memplan.workflows.diff.snapshot import Snapshot
from memplan.workflows.diff.wording import cause, change_text, other_symbols, signed
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline, run

_PLACED_CHANGES = 100


class Rules(NamedTuple):
    """What holds for every target of a run."""

    update: bool = False
    strict: bool = False
    time_limit: float | None = None
    picked: bool = False
    """Whether only some of a config's targets run. The others' files need not be there."""
    update_command: str = "memplan check --update"
    """What a user types to accept this run's figures."""
    outputs: Sequence[str] = ()
    """The files that the reports will go to, which no target may need."""


class Task(NamedTuple):
    target: CheckTarget
    rules: Rules
    path: str | None
    """The target's path as the baseline has it; None if there is no baseline."""
    recorded: Entry | None
    other_paths: Mapping[str, str] | None = None
    """Likewise the paths of the models that share its arena."""
    piped: Source | None = None
    """Standard input, if that is the target: another process could not read it."""


class PoolOutcome(NamedTuple):
    name: str
    peak_bytes: int
    baseline_bytes: int | None
    budget_bytes: int | None
    headroom_bytes: int | None
    """Negative when over budget. For a model, what is left of its whole arena's budget."""


class Outcome(NamedTuple):
    target: CheckTarget
    passed: bool
    entry: Entry
    diff: Diff | None
    pools: Sequence[PoolOutcome]
    diagnostics: Sequence[Diagnostic]
    """The most severe first. Each has a place, if only the file."""
    places: Mapping[str, Place]
    """Where the first of the changed tensors are declared."""
    usage: Usage
    """Of the plan that is held against the budget."""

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
    target, rules, path, recorded, other_paths, piped = task
    schedule = read(piped or open_input(target.file), target.settings.reading)
    settings = target.settings_for(schedule.spec)
    job = Job.on(
        schedule,
        settings.target_options,
        reading=settings.reading,
        passes=settings.passes,
        search=SearchOptions(settings.effort, rules.time_limit),
        budget=target.budget,
        partial_figure="refuse",
    )
    pipeline = Pipeline(job)
    planner = get_planner(settings.planner or job.target.planner)
    others = tuple((other_paths or {}).get(file, file) for file in settings.others)
    sdk = job.target.firmware.sdk if job.target.firmware else None
    settings = settings._replace(planner=planner.name, others=others, sdk=sdk)
    _refuse_empty_check(task, pipeline, settings)

    analysis, budgeted = _plan(task, replace(job, planner=planner), pipeline.limits)

    entry = Entry(path or target.file, settings, Snapshot.of(analysis), analysis.usage.arena_bytes)
    pools = _pools(analysis, budgeted, pipeline.limits, recorded)
    found = _findings(analysis, budgeted, pipeline.limits)
    diff = None
    if recorded and analysis.valid:
        compared = entry
        if sdk and recorded.settings.device and not recorded.settings.sdk:
            compared = _on_upstream(entry, replace(job, planner=planner))
            found += [] if rules.update else [_suggest_update(entry, rules)]
        diff = diff_snapshots(recorded.snapshot, compared.snapshot)
        for change in growth(diff, recorded, compared, target.tolerance):
            accepted = rules.update and change.code == "regression"
            found.append(change._replace(code="growth", severity="info") if accepted else change)
    failing = ("error", "warning") if rules.strict else ("error",)
    passed = all(diagnostic.severity not in failing for diagnostic in found)

    schedule, file = analysis.schedule, job.spec.place or Place(target.file)

    def place_of(name: str | None) -> Place:
        return (name in schedule.index and schedule.requests[schedule.index[name]].place) or file

    found = [d._replace(place=d.place or place_of(next(iter(d.tensors), None))) for d in found]
    found.sort(key=lambda diagnostic: SEVERITIES.index(diagnostic.severity))
    places = {c.name: place_of(c.name) for c in (diff.changes[:_PLACED_CHANGES] if diff else ())}
    return Outcome(target, passed, entry, diff, pools, found, places, budgeted.usage)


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


def _refuse_empty_check(task: Task, pipeline: Pipeline, settings: Settings) -> None:
    """Refuses a target with no limit or baseline, or whose baseline has other settings."""
    if task.path is None and not pipeline.has_limit:
        raise InputError(
            f"there is nothing to check {quoted(task.target.name)} against",
            "Give --budget SIZE, --baseline FILE, or a --config that has either.",
        )
    if task.recorded and not task.recorded.settings.sdk:
        settings = settings._replace(sdk=None)
    differences = settings.differences(task.recorded.settings) if task.recorded else []
    if differences and not task.rules.update:
        raise InputError(
            f"the settings of {quoted(task.target.name)} differ from its baseline's: "
            + "; ".join(differences),
            f"Use the recorded settings, or accept these with: {task.rules.update_command}",
        )


def _plan(task: Task, job: Job, limits: Limits) -> tuple[Analysis, Analysis]:
    """The plan to hold against the baseline, and the one to hold against the budget.

    A budget steers the search, and changing it must not pass for growth. So the baseline's plan
    is made without it, and a second is made only if the first does not fit. Where tensors have
    a choice of pools, or a pass works toward it, the budget is part of the problem, and there is
    one plan.
    """
    has_choice = any(pools[1:] for pools in job.spec.tensor_columns.column("pools"))
    aims_at_limit = any(each.needs_budget for each in get_passes(job.passes))
    if task.path is None or job.budget is None or has_choice or aims_at_limit:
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
        if not over:
            message = (
                f"The plan is over budget, but a search for the budget finds one of "
                f"{format_exact(budgeted.peak_bytes)} that fits. Export with the same --budget."
            )
            found.append(Diagnostic("fits-with-budget", "warning", message))
    found += [*overflows, *(d for d in budgeted.diagnostics if d.code == "peak" and d.pool in over)]
    as_is = budgeted.arena.as_is.usage if budgeted.arena and not over else None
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


_NAMED = 3


def growth(diff: Diff, old: Entry, new: Entry, tolerance: Tolerance) -> Iterator[Diagnostic]:
    """A `regression` for each figure that grew beyond the tolerance; notes on other changes."""
    what, was, now = "The peak", diff.old.peak_bytes, diff.new.peak_bytes
    is_same_device = new.settings.device and old.settings.device == new.settings.device
    if is_same_device and old.arena_bytes is not None and new.arena_bytes is not None:
        what, was, now = f"The arena on {new.settings.device}", old.arena_bytes, new.arena_bytes
    if was != now:
        found = _compared(what, was, now, tolerance)
        culprits = responsible(diff)[:_NAMED]
        yield found._replace(
            message=found.message + _explanation(diff, culprits),
            tensors=tuple(change.name for change in culprits),
        )
    common = dict(diff.old.pools).keys() & dict(diff.new.pools).keys()
    for name, was, now, *_ in diff.pools if len(diff.pools) > 1 else ():
        if name in common and was < now:  # room in another pool is no use to this one
            yield _compared(f"Pool {quoted(name)}", was, now, tolerance)._replace(pool=name)
    was, now = old.arena_bytes or 0, new.arena_bytes or 0
    if old.settings.measure and new.settings.measure and was != now:
        yield _compared("The measured arena", was, now, tolerance)
    if shortened := [change.name for change in diff.shortened()]:
        message = (
            f"{counted(len(shortened), 'lifetime')} got shorter: "
            f"{listed([quoted(name) for name in shortened[:5]], total=len(shortened))}. "
            "Make sure that no use was lost: that also makes a peak smaller."
        )
        yield Diagnostic("shorter-lifetime", "info", message, tuple(shortened))


def responsible(diff: Diff) -> list[Change]:
    """The tensors that push the peak the way it went, the hardest first.

    There are none if the model and its overlaps, taken as a whole, did not push that way.
    """
    push = diff.model_bytes + (diff.overlap_bytes or 0)
    way = diff.change_bytes if push * diff.change_bytes > 0 else 0
    return [change for change in diff.changes if change.effect_bytes * way > 0]


def _compared(what: str, was: int, now: int, tolerance: Tolerance) -> Diagnostic:
    message = (
        f"{what} {'grew' if now > was else 'shrank'} from {format_exact(was)} to "
        f"{format_exact(now)}: {change_text(was, now)}"
    )
    if now < was:
        return Diagnostic("shrinkage", "info", f"{message}.")
    if now - was <= tolerance.allowance(was):
        return Diagnostic("growth", "info", f"{message}, within the tolerance of {tolerance}.")
    beyond = f", beyond the tolerance of {tolerance}" if tolerance.amount else ""
    return Diagnostic("regression", "error", f"{message}{beyond}.")


def _explanation(diff: Diff, culprits: Sequence[Change]) -> str:
    words = " The cause is the tail: the operators' state and the runtime's records."
    if diff.change_bytes:
        words = f" The cause is {cause(diff)}."
    if symbols := other_symbols(diff):
        words += f" Symbols changed: {symbols}."
    if culprits:
        effects = [f"{quoted(c.name)} ({signed(c.effect_bytes)})" for c in culprits]
        words += f" The largest effect{'s are' if culprits[1:] else ' is'} from {listed(effects)}."
    return words
