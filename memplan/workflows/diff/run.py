"""The two sides of a diff: inputs, which are planned alike, or saved reports, taken as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from memplan.analysis.result import Analysis
from memplan.formats.registry import open_input
from memplan.planning.planners import PlannerLike
from memplan.spec.model import UPSTREAM_SDK, Kernels, ReadOptions
from memplan.targets.base import TargetOptions
from memplan.targets.usage import ARENA, HEAD, TAIL, UNMANAGED, UNNAMED, Budget
from memplan.workflows.diff.changes import Diff, diff_snapshots
from memplan.workflows.diff.snapshot import Snapshot, saved_analysis
from memplan.workflows.job import Job
from memplan.workflows.pipeline import run

Side = Job | Snapshot


def open_sides(old: str, new: str, reading: ReadOptions) -> list[Side]:
    """A symbol that is set need be in only one side: the change may be what brought it."""
    sources, lenient = [*map(open_input, (old, new))], replace(reading, is_one_of_several=True)
    sides = [saved_analysis(source) or Job.open(source, lenient) for source in sources]
    known = {
        name for side in sides for name in (side.spec if isinstance(side, Job) else side).symbols
    }
    for source, side in zip(sources, sides, strict=True):
        if isinstance(side, Job) and not known.issuperset(reading.symbols):
            unknown = {name: n for name, n in reading.symbols.items() if name not in known}
            Job.open(source, replace(reading, symbols=unknown))  # it says which, and what is near
    return sides


def diff_sides(
    sides: Sequence[Side],
    planner: PlannerLike | None,
    budget: Budget | None,
    target: TargetOptions,
    **choices: Any,
) -> tuple[Diff, list[Analysis | None]]:
    """The diff, and the analysis of each side that is an input. `choices` go to their jobs."""
    sides = [side.with_target(target) if isinstance(side, Job) else side for side in sides]
    planner = planner or _default_planner(sides)
    snapshots, analyses = [], list[Analysis | None]()
    for side, limit in zip(sides, (old_budget(budget, sides[0]), budget), strict=True):
        if isinstance(side, Snapshot):
            analysis, snapshot = None, side.with_budget(limit)
        else:
            job = replace(side, planner=planner, budget=limit, partial_figure="accept", **choices)
            analysis = run(job)
            snapshot = Snapshot.of(analysis)
            if _is_beside_upstream_report(job, sides):
                budgeted = analysis.usage
                analysis = run(job.with_target(target._replace(sdk=UPSTREAM_SDK)))
                snapshot = Snapshot.of(analysis)._replace(budgeted=budgeted)
        snapshots.append(snapshot)
        analyses.append(analysis)
    return diff_snapshots(*snapshots), analyses


def _is_beside_upstream_report(job: Job, sides: Sequence[Side]) -> bool:
    """A report for upstream, or one that names no SDK, is compared with the upstream figure."""
    if not (firmware := job.target.firmware) or job.target.options.sdk:
        return False
    scope = Kernels(firmware.chip.name, firmware.kernels, UPSTREAM_SDK).scope
    return any(isinstance(side, Snapshot) and side.arena_scope == scope for side in sides)


def _default_planner(sides: Sequence[Side]) -> str:
    """The runtime's, as in 'check', if it suits both sides. They never get two planners."""
    planners = {(side if isinstance(side, Snapshot) else side.target).planner for side in sides}
    has_input = any(isinstance(side, Job) for side in sides)
    return planners.pop() if has_input and len(planners) == 1 else "best"


def old_budget(budget: Budget | None, old: Side) -> Budget | None:
    """A budget is written for NEW's pools. OLD takes as much of it as fits its own."""
    names = [pool.name for pool in (old.spec if isinstance(old, Job) else old).pools]
    parts = old.target.parts if isinstance(old, Job) else old.usage.parts
    takes_unnamed = len(names) == 1 or ARENA in parts
    if isinstance(budget, Mapping):
        known = {*names, UNMANAGED, *(part for part in (HEAD, TAIL) if part in parts)}
        known |= {UNNAMED} if takes_unnamed else set()
        return {name: size for name, size in budget.items() if name in known} or None
    return budget if takes_unnamed else None
