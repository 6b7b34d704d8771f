"""Running and timing each planner, and measuring its layout against the others'."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter

from memplan.analysis.analyze import plan_spec
from memplan.analysis.compare.inputs import distinct_names
from memplan.analysis.compare.lineup import Lineup
from memplan.analysis.compare.results import (
    Comparison,
    InputComparison,
    PlannerResult,
    Status,
    rank,
)
from memplan.core.errors import LimitError, PlannerError
from memplan.planning.planner import Placement, Planner, RefusalError, SearchOptions
from memplan.planning.problem import Problem
from memplan.pool.tensor_pool import TensorPool
from memplan.spec.model import Spec
from memplan.spec.schedule import build_pool


def compare_specs(
    specs: Sequence[Spec],
    lineup: Lineup,
    options: SearchOptions,
    announce: Callable[[str], None] = lambda activity: None,
) -> Comparison:
    """`announce` is told of each run before it starts."""
    inputs, total = [], len(specs) * len(lineup.planners)
    for done, (name, spec) in enumerate(zip(distinct_names(specs), specs, strict=True)):
        pool, results = build_pool(spec), []
        for number, planner in enumerate(lineup.planners, done * len(lineup.planners) + 1):
            announce(f"[{number}/{total}] {planner.name} on {name}")
            results.append(_run(pool, spec, planner, options))
        inputs.append(_ranked(name, spec, results, lineup.against))
    return Comparison(inputs, [planner.name for planner in lineup.planners], lineup.against)


def _run(pool: TensorPool, spec: Spec, planner: Planner, options: SearchOptions) -> PlannerResult:
    seconds = 0.0

    def timed(problem: Problem, options: SearchOptions) -> Placement:
        nonlocal seconds
        began = perf_counter()
        try:
            placement = planner.place(problem, options)
        finally:
            seconds += perf_counter() - began
        if placement.stop == "interrupted":
            raise KeyboardInterrupt  # a search that was cut short would be ranked unfairly
        return placement

    start, end = spec.window or (0, None)
    try:
        layout = pool.finalize(
            replace(planner, place=timed), start, end, options=options, allow_unsafe=True
        )
    except (PlannerError, LimitError) as error:  # a framework's rounding can pass a limit
        status: Status = "refused" if isinstance(error, RefusalError) else "failed"
        return PlannerResult(planner.name, None, status, seconds, error.faults[0].cause)
    if not layout.valid:
        return PlannerResult(planner.name, layout, "unsafe", seconds, layout.first_hazard())
    status = "over-budget" if layout.excess_bytes else "valid"
    return PlannerResult(planner.name, layout, status, seconds)


def _ranked(
    name: str, spec: Spec, results: Sequence[PlannerResult], against: str | None
) -> InputComparison:
    layouts = [result.layout for result in results if result.layout] or [plan_spec(spec, "basic")]
    bound = max(layout.lower_bound_bytes for layout in layouts)
    buffers = [buffer for pool in layouts[0].pools for buffer in pool.demand.buffers]
    if has_choice := any(len(buffer.pools) > 1 for buffer in buffers):
        # The pools' own bounds leave out the buffers with a choice, which still go somewhere.
        columns = zip(*((b.first, b.last, b.size) for b in buffers), strict=True)
        bound = max(bound, Problem(*columns).live_bytes)
    other = next((r.peak_bytes for r in results if r.planner == against and r.valid), None)
    measured = [_measured(result, bound, other) for result in results]
    measured.sort(key=lambda result: rank(result, has_choice))
    return InputComparison(name, spec, bound, measured, has_choice)


def _measured(result: PlannerResult, bound: int, other_peak: int | None) -> PlannerResult:
    layout = result.layout
    if layout is None or not layout.valid:
        return result
    optimal = layout.optimal or (layout.optimal_assignment and layout.peak_bytes == bound)
    return replace(
        result,
        status="optimal" if optimal and result.usable else result.status,
        optimal=optimal,
        gap_bytes=layout.peak_bytes - bound,
        saving_bytes=None if other_peak is None else other_peak - layout.peak_bytes,
    )
