"""Several planners on the same inputs, ranked by the memory that they take."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import fsum
from time import perf_counter
from typing import Literal, NamedTuple

from memplan.analysis.analyze import plan_spec
from memplan.analysis.inputs import open_spec, with_symbols
from memplan.core.errors import InputError, LimitError, PlannerError
from memplan.core.text import quoted
from memplan.planning.planner import Placement, Planner, RefusalError, SearchOptions
from memplan.planning.planners import PlannerLike, all_planners, get_planner
from memplan.planning.problem import Problem
from memplan.pool.layout import TensorLayout
from memplan.pool.tensor_pool import TensorPool
from memplan.spec.model import ReadOptions, Spec
from memplan.spec.schedule import build_pool

Status = Literal["optimal", "valid", "over-budget", "unsafe", "refused", "failed"]

_TENSORS_ALONE = (
    "Peaks are for tensors alone: the runtime's arena also holds kernel scratch and its own "
    "state, which a model file does not tell."
)
_STANDING = {"optimal": 0, "valid": 0, "over-budget": 1, "unsafe": 2, "refused": 3, "failed": 4}


@dataclass(frozen=True, eq=False)
class PlannerResult:
    """What one planner made of one input."""

    planner: str
    layout: TensorLayout | None
    """None if the planner refused or failed."""
    status: Status
    seconds: float
    """The planner's own time, without reading the input or verifying the layout."""
    reason: str = ""
    """Why it is unsafe, refused or failed."""
    optimal: bool = False
    """Whether it is proved, by any of the planners, that no layout is better."""
    gap_bytes: int | None = None
    """The bytes of a safe layout above the lower bound."""
    saving_bytes: int | None = None
    """The bytes that it saves over the planner compared against, if both are safe."""

    @property
    def peak_bytes(self) -> int | None:
        return None if self.layout is None else self.layout.peak_bytes

    @property
    def valid(self) -> bool:
        return self.layout is not None and self.layout.valid

    @property
    def usable(self) -> bool:
        """Whether the layout is safe and within every capacity."""
        return self.status in ("optimal", "valid")


@dataclass(frozen=True, eq=False)
class InputComparison:
    """Every planner's result for one input."""

    name: str
    spec: Spec
    lower_bound_bytes: int
    """The best bound that any of the planners proved."""
    results: Sequence[PlannerResult]
    """By peak: the usable ones, then those over budget, the unsafe, and those with no layout."""
    has_choice: bool
    """Whether tensors may choose their pool. Results then go by the later pools' peaks first."""

    @property
    def winner(self) -> PlannerResult | None:
        """The smallest usable result; of equals, the planner that was named first."""
        return self.results[0] if self.results[0].usable else None

    @property
    def caveats(self) -> list[str]:
        """What every planner's figure leaves out or assumes."""
        warnings = [note.message for note in self.spec.notes if note.severity != "info"]
        return [_TENSORS_ALONE, *warnings] if self.spec.runtime else warnings

    def result(self, planner: str) -> PlannerResult:
        return {result.planner: result for result in self.results}[planner]

    def is_smallest(self, result: PlannerResult) -> bool:
        first = self.results[0]
        return result.usable and _rank(result, self.has_choice) == _rank(first, self.has_choice)


def _rank(result: PlannerResult, has_choice: bool) -> tuple[int, ...]:
    pools = result.layout.pools if result.layout and has_choice else ()
    later_first = (pool.layout.peak_bytes for pool in reversed(pools))
    return _STANDING[result.status], *later_first, result.peak_bytes or 0


class PlannerSummary(NamedTuple):
    """One planner over all inputs. A mean is None unless every input has the figure."""

    planner: str
    wins: int
    """The inputs on which no usable layout is smaller."""
    mean_gap: float | None
    """The mean of its bytes above the bound, each as a fraction of the bound."""
    mean_saving: float | None
    """The mean of its savings, each as a fraction of the other planner's peak."""
    seconds: float


@dataclass(frozen=True, eq=False)
class Comparison:
    inputs: Sequence[InputComparison]
    planners: Sequence[str]
    against: str | None = None

    @property
    def passed(self) -> bool:
        """Whether every input has a layout that is safe and within its budget."""
        return all(compared.winner for compared in self.inputs)

    @cached_property
    def summary(self) -> list[PlannerSummary]:
        """A row per planner, the closest to the bound first."""
        rows = map(self._summarize, self.planners)
        return sorted(rows, key=lambda row: (row.mean_gap is None, row.mean_gap, -row.wins))

    def _summarize(self, planner: str) -> PlannerSummary:
        pairs = [(compared, compared.result(planner)) for compared in self.inputs]
        return PlannerSummary(
            planner,
            sum(compared.is_smallest(result) for compared, result in pairs),
            _mean_share([(r.gap_bytes, compared.lower_bound_bytes) for compared, r in pairs]),
            _mean_share(
                [(r.saving_bytes, (r.saving_bytes or 0) + (r.peak_bytes or 0)) for _, r in pairs]
            ),
            fsum(result.seconds for _, result in pairs),
        )


def _mean_share(pairs: Sequence[tuple[int | None, int]]) -> float | None:
    shares = [part / max(whole, 1) for part, whole in pairs if part is not None]
    return fsum(shares) / len(pairs) if len(shares) == len(pairs) else None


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


def compare_specs(
    specs: Sequence[Spec],
    lineup: Lineup,
    options: SearchOptions,
    announce: Callable[[str], None] = lambda activity: None,
) -> Comparison:
    """`announce` is told of each run before it starts."""
    inputs, total = [], len(specs) * len(lineup.planners)
    for done, (name, spec) in enumerate(zip(_names(specs), specs, strict=True)):
        pool, results = build_pool(spec), []
        for number, planner in enumerate(lineup.planners, done * len(lineup.planners) + 1):
            announce(f"[{number}/{total}] {planner.name} on {name}")
            results.append(_run(pool, spec, planner, options))
        inputs.append(_ranked(name, spec, results, lineup.against))
    return Comparison(inputs, [planner.name for planner in lineup.planners], lineup.against)


def _names(specs: Sequence[Spec]) -> Iterator[str]:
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
    status = "over-budget" if any(own.excess_bytes for own in layout.pools) else "valid"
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
    measured.sort(key=lambda result: _rank(result, has_choice))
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
