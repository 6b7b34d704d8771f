"""The largest value of a symbol, such as the batch, at which a spec still fits.

Memory is taken not to fall as the symbol rises. The lower bound, which is cheap, finds the
largest value that could fit; the planner then works down from there. A value at which the input is
not valid says nothing about those above it, so the search goes on from the next valid one.
"""

from collections.abc import Callable
from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import InputError, LimitError
from memplan.core.limits import INT_LIMIT
from memplan.core.text import quoted
from memplan.planning.planner import SearchOptions
from memplan.pool.placement import plan_layout
from memplan.targets.usage import UNMANAGED
from memplan.workflows.fit_values import ValidValues, last_true
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline, run

_LARGEST = 1 << 48
_MANY_TENSORS = 20_000
_FLAT_DOUBLINGS = 8


class Invalid(NamedTuple):
    """The input is valid at none of the values from `first` through `last`."""

    first: int
    last: int
    cause: str
    """Why not at the first."""


class Fit(NamedTuple):
    symbol: str
    value: int
    """0 if not even the least valid value fits."""
    at_value: Analysis | None
    next_value: int | None
    """The next valid value that was found."""
    at_next: Analysis | None
    invalid: Invalid | None = None
    """The values right above `value`, if they are not valid."""

    @property
    def proved(self) -> bool:
        """Whether the next valid value cannot fit, and every value before that was tried."""
        if self.at_next is None or (self.invalid and self.invalid.last + 1 != self.next_value):
            return False
        return self.at_next.layout.cannot_fit

    @property
    def shown(self) -> Analysis:
        """The plan at the value found, or at the least if none fits."""
        plan = self.at_value or self.at_next
        assert plan
        return plan


class FitSearch:
    """`job` was read with the symbol at any valid value. `on_value` is told each that is tried."""

    def __init__(
        self, job: Job, symbol: str, on_value: Callable[[int], None] = lambda _: None
    ) -> None:
        if not Pipeline(job).has_limit:
            raise InputError(
                "there is no limit to fit into",
                "Give --budget SIZE, or give the spec's pools a capacity.",
            )
        self._job, self._spec, self._symbol = job, job.spec, symbol
        self._values = ValidValues(job, symbol, on_value)
        self._least = self._values.least()
        self._plans: dict[int, Analysis | InputError] = {}
        self._is_hopeless: dict[int, bool] = {}
        self._demands: list[int] = []
        self._tensors = 0

    def largest(self, below: int | None = None) -> Fit:
        """The answer. `below` is a value already known not to fit."""
        if below is None:
            self._require_effect()
        if isinstance(plan := self._plan(self._least), InputError):
            raise plan
        if not plan.passed:
            return Fit(self._symbol, 0, None, self._least, plan)
        value = self._largest_from(self._least, below)
        while (following := self._values.after(value)) and self._fits(following):
            value = self._largest_from(following, below)
        return self._result(value, following)

    def _largest_from(self, low: int, below: int | None) -> int:
        """The largest value that fits, if `low` does and valid values keep their spacing."""

        def nearest(holds: Callable[[int], bool]) -> Callable[[int], bool]:
            def holds_there(value: int) -> bool:
                valid = self._values.at_or_below(value)
                return value <= low or 0 < valid <= low or (valid > 0 and holds(valid))

            return holds_there

        might_fit, fits = nearest(self._might_fit), nearest(self._fits)
        bracket = self._bracket(might_fit, low) if below is None else (low, max(below, low + 1))
        top = last_true(might_fit, *bracket)
        value, high, stride = top, top + 1, 1
        while not fits(value):
            value, high, stride = max(value - stride, low), value, 2 * stride
        last_true(fits, value, high)
        return max(filter(self._fits, self._plans))

    def _result(self, value: int, following: int) -> Fit:
        at_value, at_next = self._plan(value), self._plan(following) if following else None
        assert isinstance(at_value, Analysis)
        if not isinstance(at_next, Analysis) and _is_near_size_limit(at_value):
            raise self._error(f"sets no limit: the input still fits at {value:,}")
        invalid = None
        if isinstance(error := self._plan(value + 1), InputError):
            last = max(self._values.invalid_through(value), value + 1)
            invalid = Invalid(value + 1, last, error.faults[0].cause)
        if isinstance(at_next, Analysis):
            return Fit(self._symbol, value, at_value, following, at_next, invalid)
        return Fit(self._symbol, value, at_value, None, None, invalid)

    def _require_effect(self) -> None:
        for value in (self._least, self._least + 1, 64 * self._least, 1 << 20, _LARGEST):
            other = self._values.read(value)
            if isinstance(other, InputError) or _shape(other) != _shape(self._job):
                return
        raise self._error("changes nothing in this input")

    def _bracket(self, might_fit: Callable[[int], bool], low: int) -> tuple[int, int]:
        """A value that might fit, and a larger one that cannot."""
        while might_fit(high := 2 * low + 1):
            flat = len(set(self._demands[-_FLAT_DOUBLINGS:])) == 1
            many = self._tensors > _MANY_TENSORS and high > self._least << _FLAT_DOUBLINGS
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

    def _might_fit(self, value: int) -> bool:
        if value not in self._is_hopeless:
            self._is_hopeless[value] = self._cannot_fit(value)
        return not self._is_hopeless[value]

    def _cannot_fit(self, value: int) -> bool:
        job = self._values.read(value)
        assert isinstance(job, Job)
        try:
            pipeline = Pipeline(job)
            layouts = [
                plan_layout(s, "best", SearchOptions(effort=0))
                for s in pipeline.stages().alternatives()
            ]
        except LimitError:
            return True
        self._demands.append(layouts[0].live_bytes)
        self._tensors = len(job.spec.tensors)
        if UNMANAGED in pipeline.limits.by_part:
            self._demands[-1] += job.target.unmanaged_bytes
            if UNMANAGED in pipeline.limits.judge(job.target.least_usage(layouts[0])).exceeded:
                return True
        return all(layout.cannot_fit for layout in layouts)

    def _plan(self, value: int) -> Analysis | InputError:
        if value not in self._plans:
            job = self._values.read(value)
            try:
                self._plans[value] = job if isinstance(job, InputError) else run(job)
            except LimitError as error:
                self._plans[value] = error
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
        job.target.limits(job.budget),
        [pool._replace(capacity=None) for pool in spec.pools],
        spec.window,
        spec.alignment,
    )
