"""`compare`: several planners on the same inputs, ranked by the memory that they take."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

from memplan.core.errors import InputError, LimitError, PlannerError
from memplan.core.text import quoted
from memplan.planning.planner import Placement, Planner, RefusalError, SearchOptions
from memplan.planning.planners import PlannerLike, all_planners, get_planner
from memplan.planning.planners.stored import STORED
from memplan.planning.problem import Problem
from memplan.pool.schedule import Schedule
from memplan.spec.model import Note, Spec
from memplan.workflows.comparison import (
    Comparison,
    InputComparison,
    PlannerResult,
    Status,
    rank,
)
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline


class Lineup(NamedTuple):
    planners: Sequence[Planner]
    against: str | None
    """The name of the planner that savings are measured over. It is one of `planners`."""

    @property
    def names(self) -> list[str]:
        return [planner.name for planner in self.planners]

    def for_jobs(self, jobs: Sequence[Job]) -> "Lineup":
        """Where every input holds a layout of its own, that layout is compared too."""
        if any(job.target.planner != STORED.name for job in jobs):
            return self
        others = [planner for planner in self.planners if planner.name != STORED.name]
        return self._replace(planners=[*others, STORED])

    def for_input(self, number: int) -> Sequence[Planner | str]:
        """After the first input, a plug-in is given by name, so that it is loaded afresh.

        What it does with one input, to a random generator for example, then affects no other.
        """
        return [each.name if each.runs_apart and number else each for each in self.planners]


def choose_planners(named: Sequence[PlannerLike], against: PlannerLike | None = None) -> Lineup:
    """Each planner once, `against` among them. If none is named, all are chosen."""
    chosen: dict[str, tuple[Planner, PlannerLike]] = {}

    def add(planner: Planner, given: PlannerLike) -> str:
        _, earlier = chosen.setdefault(planner.name, (planner, given))
        if earlier != given and not (isinstance(earlier, str) and isinstance(given, str)):
            cause = f"two planners are named {quoted(planner.name)}"
            raise InputError(cause, "Give each function a name of its own.")
        return planner.name

    for given in named or ["all"]:
        is_all = isinstance(given, str) and given.strip().lower() == "all"
        for planner in all_planners() if is_all else [get_planner(given)]:
            add(planner, given)
    reference = None if against is None else add(get_planner(against), against)
    return Lineup([planner for planner, _ in chosen.values()], reference)


def distinct_names(jobs: Sequence[Job]) -> Iterator[str]:
    """Each spec's name. Where several share a name, their files or symbols tell them apart."""
    files: defaultdict[str, set[str]] = defaultdict(set)
    for job in jobs:
        files[job.spec.name].add(_file_of(job.spec))
    stems = [_file_of(job.spec) if len(files[job.spec.name]) > 1 else job.spec.name for job in jobs]
    namesakes: defaultdict[str, list[Job]] = defaultdict(list)
    for stem, job in zip(stems, jobs, strict=True):
        namesakes[stem].append(job)
    seen: Counter[str] = Counter()
    for stem, job in zip(stems, jobs, strict=True):
        name = stem + "".join(
            f" {symbol}={value}"
            for symbol, value in job.reading.symbols.items()
            if any(other.reading.symbols.get(symbol) != value for other in namesakes[stem])
        )
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _file_of(spec: Spec) -> str:
    return spec.name if spec.source is None else spec.source.name


def compare_jobs(jobs: Sequence[Job], lineup: Lineup) -> Comparison:
    """Compare the planners on inputs that have been read, in this process."""
    lineup = lineup.for_jobs(jobs)
    inputs = [
        rank_planners(job, lineup.for_input(number), lineup.against).on(job, name)
        for number, (name, job) in enumerate(zip(distinct_names(jobs), jobs, strict=True))
    ]
    return Comparison(inputs, lineup.names, lineup.against, search=jobs[0].search)


class Ranking(NamedTuple):
    """What the planners made of one input. Without its layouts it can be pickled."""

    lower_bound_bytes: int
    results: Sequence[PlannerResult]
    has_choice: bool
    notes: Sequence[Note]

    def without_layouts(self) -> "Ranking":
        return self._replace(results=[replace(result, layout=None) for result in self.results])

    def on(self, job: Job, name: str) -> InputComparison:
        return InputComparison(
            name,
            replace(job.spec, notes=self.notes),
            self.lower_bound_bytes,
            self.results,
            self.has_choice,
            job.target,
            job.target.limits(job.budget),
            runs=all(note.severity != "error" for note in self.notes),
        )


def rank_planners(
    job: Job,
    planners: Sequence[Planner | str],
    against: str | None,
    announce: Callable[[str], None] = lambda planner: None,
) -> Ranking:
    """Run every planner on one input. `announce` is told each planner's name before it starts."""
    pipeline, results = Pipeline(replace(job, partial_figure="accept")), []
    for planner in planners:
        name = planner if isinstance(planner, str) else planner.name
        announce(name)
        results.append(_run(pipeline, name, planner))
    layouts = [result.layout for result in results if result.layout]
    layouts = layouts or [pipeline.plan("basic").layout]
    # Planners may end up with different orders of the operators, and a bound is for one order.
    bounds: dict[Schedule, int] = {}
    for layout in layouts:
        bounds[layout.schedule] = max(bounds.get(layout.schedule, 0), layout.total_bound_bytes)
    bound, has_choice = min(bounds.values()), layouts[0].has_choice
    other = next((r.peak_bytes for r in results if r.planner == against and r.valid), None)
    results = [_with_gap_and_saving(result, bound, other) for result in results]
    results.sort(key=lambda result: rank(result, has_choice))
    return Ranking(bound, results, has_choice, pipeline.notes(replace(layouts[0], planner="best")))


def _run(pipeline: Pipeline, name: str, given: Planner | str) -> PlannerResult:
    seconds = 0.0

    def timed(problem: Problem, options: SearchOptions) -> Placement:
        nonlocal seconds
        began = perf_counter()
        try:
            return planner.place(problem, options)
        finally:
            seconds += perf_counter() - began

    try:
        planner = get_planner(given)
        layout, usage, judgement, *_ = pipeline.plan(replace(planner, place=timed))
    except (PlannerError, LimitError) as error:  # a framework's rounding can pass a limit
        status: Status = "refused" if isinstance(error, RefusalError) else "failed"
        return PlannerResult(name, None, status, seconds, error.faults[0].cause)
    status = "unsafe" if not layout.valid else "over-budget" if judgement.exceeded else "valid"
    return PlannerResult(
        name,
        layout,
        status,
        seconds,
        reason="" if layout.valid else layout.first_hazard(),
        arena_bytes=usage.arena_bytes if usage.breakdown and layout.valid else None,
        pool_peaks={pool.name: pool.peak_bytes for pool in layout.pools},
        whole_buffers=any(pool.whole_buffers for pool in layout.pools),
    )


def _with_gap_and_saving(result: PlannerResult, bound: int, other: int | None) -> PlannerResult:
    """`other` is the peak of the planner that savings are measured over."""
    layout = result.layout
    if layout is None or not layout.valid:
        return result
    # A layout that is optimal for its own order of the operators may lose to another order.
    is_proved = layout.optimal and layout.lower_bound_bytes <= bound
    optimal = is_proved or (layout.optimal_assignment and layout.peak_bytes == bound)
    return replace(
        result,
        status="optimal" if optimal and result.usable else result.status,
        optimal=optimal,
        gap_bytes=layout.peak_bytes - bound,
        saving_bytes=None if other is None else other - layout.peak_bytes,
    )
