"""The largest value of a symbol, such as the batch, at which a spec still fits.

Memory is taken not to fall as the symbol rises. The lower bound, which is cheap, finds the
largest value that could fit; the planner then works down from there.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError, LimitError, Place, suggest
from memplan.core.files import Source
from memplan.core.limits import INT_LIMIT
from memplan.core.text import listed, quoted
from memplan.formats.registry import read
from memplan.planning.planner import SearchOptions
from memplan.pool.placement import plan_layout
from memplan.spec.model import ReadOptions
from memplan.workflows.job import Job, with_budget
from memplan.workflows.pipeline import Pipeline, run

_LARGEST = 1 << 48
_MANY_TENSORS = 20_000
_FLAT_DOUBLINGS = 8


class Fit(NamedTuple):
    symbol: str
    value: int
    """0 if not even the smallest value fits."""
    at_value: Analysis | None
    at_next: Analysis | str
    """The next value's plan, or why the input is not valid there."""

    @property
    def proved(self) -> bool:
        """Whether the next value cannot fit."""
        return isinstance(self.at_next, str) or self.at_next.layout.cannot_fit

    @property
    def shown(self) -> Analysis:
        """The plan at the value found, or at the smallest if none fits."""
        plan = self.at_value or self.at_next
        assert isinstance(plan, Analysis)
        return plan


def smallest_input(source: Source, options: ReadOptions, symbol: str) -> Job:
    """The input at `symbol` = 1; or, if it is not valid there, at the least value that is."""

    def read_at(value: int) -> Job:
        reading = replace(options, symbols={**options.symbols, symbol: value})
        return Job.open(source, reading, tensors_alone=False)

    def is_invalid(value: int) -> bool:
        try:
            read_at(value)
        except InputError:
            return True
        return False

    try:
        return read_at(1)
    except InputError as error:
        try:
            spec = read(source, options).spec
        except InputError:
            raise error from None
        if spec.format == "tflite":
            raise InputError(
                "a TFLite model has no symbol to vary: TFLite Micro runs the shapes that it was "
                "converted with",
                "With --device NAME, 'memplan check' tells whether it fits, and 'memplan shrink' "
                "makes it smaller. 'memplan devices FILE' lists the chips that it fits.",
                Place(source.name),
            ) from None
        if symbol not in (symbols := spec.symbols):
            remedy = f"Name one with --symbol: {listed(list(symbols), 12)}."
            raise InputError(
                f"this input has no symbol {quoted(symbol)} to vary",
                suggest(symbol, symbols, remedy)
                if symbols
                else "It has none for --symbol to name; 'analyze --budget' tells whether it fits.",
                Place(source.name),
            ) from None
        if (given := symbols[symbol]) <= 1:
            raise
        return read_at(_last_true(is_invalid, 1, given) + 1)


class FitSearch:
    """`job` was read with the symbol at the least value to try."""

    def __init__(self, job: Job, symbol: str) -> None:
        if not Pipeline(job).has_limit:
            raise InputError(
                "there is no limit to fit into",
                "Give --budget SIZE, or give the spec's pools a capacity.",
            )
        self._job, self._spec = job, job.spec
        self._symbol, self._least = symbol, job.spec.symbols[symbol]
        self._plans: dict[int, Analysis | str] = {}
        self._demands: list[int] = []
        self._tensors = 0
        self.on_value: Callable[[int], None] | None = None
        """Told each value before it is tried."""

    def largest(self, below: int | None = None) -> Fit:
        """The answer. `below` is a value already known not to fit."""
        if below is None:
            self._require_effect()
        if not self._fits(self._least):
            return Fit(self._symbol, 0, None, self._plan(self._least))
        top = _last_true(
            self._might_fit, *(self._bracket() if below is None else (self._least, below))
        )
        low, high, stride = top, top + 1, 1
        while not self._fits(low):
            low, high, stride = max(low - stride, self._least), low, 2 * stride
        value = _last_true(self._fits, low, high)
        at_value = self._plan(value)
        assert isinstance(at_value, Analysis)
        at_next = self._plan(value + 1)
        if isinstance(at_next, str) and _is_near_size_limit(at_value):
            raise self._error(f"sets no limit: the input still fits at {value:,}")
        return Fit(self._symbol, value, at_value, at_next)

    def _require_effect(self) -> None:
        for value in (self._least + 1, 64 * self._least, 1 << 20, _LARGEST):
            other = self._read(value)
            if isinstance(other, str) or _shape(other) != _shape(self._job):
                return
        raise self._error("changes nothing in this input")

    def _bracket(self) -> tuple[int, int]:
        """A value that might fit, and a larger one that cannot."""
        low = self._least
        while self._might_fit(high := 2 * low + 1):
            flat = len(set(self._demands[-_FLAT_DOUBLINGS:])) == 1
            many = self._tensors > _MANY_TENSORS and high > 1 << _FLAT_DOUBLINGS
            if high > _LARGEST or (flat and many):
                raise self._error(f"sets no limit: the input may still fit at {high:,}")
            low = high
        return low, high

    def _error(self, complaint: str) -> InputError:
        others = [name for name in self._spec.symbols if name != self._symbol]
        return InputError(
            f"symbol {quoted(self._symbol)} {complaint}",
            "Use --symbol to name one that the sizes depend on"
            + (f": {', '.join(others[:12])}." if others else "."),
            self._spec.place,
        )

    def _read(self, value: int) -> Job | str:
        if self.on_value:
            self.on_value(value)
        if value == self._least:
            return self._job
        try:
            return self._job.with_symbols({self._symbol: value})
        except InputError as error:
            return error.faults[0].cause

    def _might_fit(self, value: int) -> bool:
        job = self._read(value)
        if isinstance(job, str):
            return False
        try:
            layouts = [
                plan_layout(s, "best", SearchOptions(effort=0))
                for s in Pipeline(job).stages.alternatives()
            ]
        except LimitError:
            return False
        self._demands.append(layouts[0].live_bytes)
        self._tensors = len(job.spec.tensors)
        return not all(layout.cannot_fit for layout in layouts)

    def _plan(self, value: int) -> Analysis | str:
        if value not in self._plans:
            job = self._read(value)
            try:
                plan = job if isinstance(job, str) else run(job)
            except LimitError as error:
                if value == self._least:
                    raise
                plan = error.faults[0].cause
            self._plans[value] = plan
        return self._plans[value]

    def _fits(self, value: int) -> bool:
        plan = self._plan(value)
        return isinstance(plan, Analysis) and plan.passed


def _is_near_size_limit(plan: Analysis) -> bool:
    """Whether the input is up against the 2^62 limit, in memory that no capacity bounds."""
    unbounded = (pool.total_bytes for pool in plan.pools if pool.capacity_bytes is None)
    return plan.unmanaged_bytes + sum(unbounded) >= INT_LIMIT // 4


def _shape(job: Job) -> object:
    spec = job.spec
    return (
        spec.tensors,
        spec.ops,
        with_budget(spec.name, spec.pools, job.budget),
        spec.window,
        spec.alignment,
    )


def _last_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Bisect, given that `holds(low)` and not `holds(high)`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
