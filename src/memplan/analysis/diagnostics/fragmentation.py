"""Bytes above the bound: where they went, and what would win them back."""

from collections.abc import Iterator

import numpy as np

from memplan.analysis.diagnostics.wording import in_pool
from memplan.analysis.result import Analysis, Diagnostic, PoolSummary
from memplan.core.text import listed
from memplan.core.units import format_bytes, format_exact
from memplan.planning.layout import run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.pool.layout import GIVEN

_SMALL = 2000
_BRIEF_EFFORT = 0.05


def fragmentation(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool in analysis.pools:
        layout, demand = pool.plan.layout, pool.plan.demand.problem
        bound = pool.plan.demand_bound
        excess = pool.peak_bytes - bound
        if not layout.valid or excess <= 0:
            continue
        in_bound = bound - pool.live_bytes
        rules = min(excess, max(layout.live_bytes - demand.live_bytes - in_bound, 0))
        padding = min(excess - rules, max(_padding(pool) - in_bound, 0))
        parts = [
            f"{format_bytes(padding)} of alignment",
            f"{format_bytes(excess - rules - padding)} of holes",
            *([f"{format_bytes(rules)} that its framework rounds up or holds"] if rules else []),
        ]
        message = (
            f"The layout is {format_exact(excess)} above the bound{in_pool(analysis, pool)}: "
            f"{listed(parts)}. {_recovery(analysis, pool)}"
        )
        span = bound, pool.peak_bytes
        yield Diagnostic("fragmentation", "info", message, bytes=span, pool=pool.name)


def _padding(pool: PoolSummary) -> int:
    """The bytes skipped only to align a tensor, among those live at the tightest step."""
    problem, offsets, step = pool.plan.layout.problem, pool.plan.layout.offsets, pool.peak_step or 0
    live = np.flatnonzero((problem.first <= step) & (step <= problem.last) & (problem.size > 0))
    live = live[np.argsort(offsets[live])]
    tops = (offsets + problem.size)[live[:-1]]
    return int((-tops % problem.alignment[live[1:]]).sum())


def _recovery(analysis: Analysis, pool: PoolSummary) -> str:
    problem = pool.plan.demand.problem
    if analysis.planner in ("best", "search"):
        return "More --effort may recover some, or prove the bound out of reach."
    if analysis.planner == GIVEN:
        return "To plan it afresh, use 'analyze' without the offsets."
    if len(problem) <= _SMALL or analysis.planner != "skyline":
        effort = _BRIEF_EFFORT if len(problem) <= _SMALL else 0
        better = run_planner(get_planner("best"), problem, SearchOptions(effort))
        if better.peak_bytes < pool.peak_bytes:
            flags = "--planner best" + ("" if better.optimal else f" --effort {effort}")
            return f"{flags} recovers {format_exact(pool.peak_bytes - better.peak_bytes)}."
        if better.optimal:
            return "No planner can recover them: --planner best proves this peak optimal."
    return "--planner best searches for a smaller layout."
