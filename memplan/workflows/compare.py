"""`compare`: several planners on the same inputs, ranked by the memory that they take."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from time import perf_counter
from typing import NamedTuple

from memplan.core.errors import InputError, LimitError, PlannerError
from memplan.core.text import quoted
from memplan.planning.planner import Placement, Planner, RefusalError, SearchOptions
from memplan.planning.planners import PlannerLike, all_planners, get_planner
from memplan.planning.problem import Problem
from memplan.pool.schedule import build_pool
from memplan.pool.tensor_pool import TensorPool
from memplan.spec.model import ReadOptions, Spec
from memplan.workflows.comparison import (
    Comparison,
    InputComparison,
    PlannerResult,
    Status,
    rank,
)
from memplan.workflows.inputs import open_spec, with_symbols
from memplan.workflows.pipeline import plan_spec


class Lineup(NamedTuple):
    planners: Sequence[Planner]
    against: str | None
    """The name of the one among them that savings are measured over."""


def choose_planners(named: Sequence[PlannerLike], against: PlannerLike | None = None) -> Lineup:
    """Each planner once, `against` among them. Naming none is naming `all`."""
    chosen: dict[str, tuple[Planner, PlannerLike]] = {}
    for given in [*(named or ["all"]), *([] if against is None else [against])]:
        everyone = isinstance(given, str) and given.strip().lower() == "all"
        for planner in all_planners() if everyone else [get_planner(given)]:
            _, earlier = chosen.setdefault(planner.name, (planner, given))
            if earlier != given and not (isinstance(earlier, str) and isinstance(given, str)):
                raise InputError(
                    f"two planners are named {quoted(planner.name)}",
                    "Give each function a name of its own.",
                )
    planners = [planner for planner, _ in chosen.values()]
    return Lineup(planners, None if against is None else get_planner(against).name)


def open_sweep(file: str, reading: ReadOptions, sweep: Mapping[str, Sequence[int]]) -> list[Spec]:
    """The file's spec at every combination of these symbols' values."""
    first, *others = (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))
    spec = open_spec(file, replace(reading, symbols={**reading.symbols, **first}))
    return [spec, *(with_symbols(spec, symbols) for symbols in others)]


def distinct_names(specs: Sequence[Spec]) -> Iterator[str]:
    """Each spec's name; where several share one, their files or symbols tell them apart."""
    files: dict[str, set[str]] = {}
    for spec in specs:
        files.setdefault(spec.name, set()).add(_file_of(spec))
    stems = [_file_of(spec) if len(files[spec.name]) > 1 else spec.name for spec in specs]
    seen: Counter[str] = Counter()
    for stem, spec in zip(stems, specs, strict=True):
        twins = [other for name, other in zip(stems, specs, strict=True) if name == stem]
        name = stem + "".join(
            f" {symbol}={value}"
            for symbol, value in spec.options.symbols.items()
            if any(twin.options.symbols.get(symbol) != value for twin in twins)
        )
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _file_of(spec: Spec) -> str:
    return spec.name if spec.source is None else spec.source.name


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


__all__ = ["Comparison", "compare"]


def compare(
    specs: Spec | Sequence[Spec],
    planners: PlannerLike | Sequence[PlannerLike] = "all",
    *,
    against: PlannerLike | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
) -> Comparison:
    """Run planners on specs. `all` stands for every built-in and installed planner.

    A planner that refuses, fails or overlaps tensors gets a result that says so.
    """
    given = list(specs) if isinstance(specs, Sequence) else [specs]
    if not given or not all(isinstance(spec, Spec) for spec in given):
        raise InputError("there is no Spec to compare", "Pass what memplan.load(path) returns.")
    if isinstance(planners, str) or not isinstance(planners, Sequence):
        planners = [planners]
    lineup = choose_planners(planners, against)
    return compare_specs(given, lineup, SearchOptions(effort, time_limit))
