"""A `Job`: an input, its target, and everything that the user chose about planning it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.plans import GivenLayout
from memplan.formats.registry import open_input, read
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import ReadOptions, Spec
from memplan.targets.base import Target, TargetOptions
from memplan.targets.registry import target_for
from memplan.targets.usage import Budget

DEFAULT_SLOWDOWN = 20.0
_NO_OPTIONS = TargetOptions()


@dataclass(frozen=True, eq=False)
class Job:
    input: Schedule
    target: Target
    original: Target
    """The target of the user's own file. `target` differs from it after a rewrite of the model."""
    reading: ReadOptions = field(default_factory=ReadOptions)
    passes: frozenset[str] = frozenset()
    planner: PlannerLike = "best"
    search: SearchOptions = field(default_factory=SearchOptions)
    budget: Budget | None = None
    layout: GivenLayout | Literal["stored"] | None = None
    """Offsets to check in place of planning: a saved plan's, or those stored in the input."""
    partial_figure: Literal["accept", "accept without a budget", "refuse"] = (
        "accept without a budget"
    )
    """Whether a limit may be checked against the tensors alone, if the arena is unknown.

    With "accept without a budget", a pool's own capacity may be, but a budget is refused.
    """
    must_run: bool = False
    """Whether it is an error if the runtime cannot run the input, even with no budget."""
    reuse_io: bool = False
    """Whether a new plan may overwrite the inputs and outputs that the old one left alone."""
    max_slowdown: float = DEFAULT_SLOWDOWN
    """In percent, the most extra instructions that all rewrites of a model together may cost."""
    strip: bool = False
    """Whether a written model loses the names and other data that a device never reads."""
    needs_plan: bool = False
    """Whether a model must be written with a plan, even with one that gains nothing."""
    keep_interrupted: bool = False
    """Whether Ctrl-C during the search gives the best plan so far, marked as such."""

    @classmethod
    def open(
        cls,
        file: str | os.PathLike[str] | Source,
        reading: ReadOptions,
        target: TargetOptions = _NO_OPTIONS,
        **choices: Any,
    ) -> Self:
        schedule = read(file if isinstance(file, Source) else open_input(file), reading)
        return cls.on(schedule, target, reading=reading, **choices)

    @classmethod
    def on(cls, schedule: Schedule, target: TargetOptions = _NO_OPTIONS, **choices: Any) -> Self:
        found = target_for(schedule.spec, target)
        return cls(schedule, found, found, **choices)

    @classmethod
    def of(cls, spec: Spec, target: TargetOptions = _NO_OPTIONS, **choices: Any) -> Self:
        """The job for a spec that a program hands in."""
        if not isinstance(spec, Spec):
            raise InputError(f"{spec!r} is not a Spec", "Pass what memplan.load(path) returns.")
        if isinstance(spec, LoadedSpec):
            choices = {"reading": spec.reading, "passes": spec.passes, **choices}
        return cls.on(lower(spec), target, **choices)

    @property
    def spec(self) -> Spec:
        return self.input.spec

    @property
    def source(self) -> Source:
        if self.spec.source is None:
            cause = f"{quoted(self.spec.name)} did not come from a file"
            raise InputError(cause, "Use memplan.load().")
        return self.spec.source

    @property
    def most_instructions(self) -> int | None:
        """What `max_slowdown` allows; None for a target that counts no instructions."""
        return int(self.original.ranking_instructions * (1 + self.max_slowdown / 100)) or None

    def with_target(self, options: TargetOptions) -> Self:
        target = target_for(self.spec, options)
        return replace(self, target=target, original=target)

    def with_symbols(self, symbols: Mapping[str, int]) -> Self:
        """The job on its file as that reads with other values for these symbols."""
        reading = replace(self.reading, symbols={**self.reading.symbols, **symbols})
        return replace(self, reading=reading).on_source(self.source)

    def on_source(self, source: Source) -> Self:
        """The same choices for another file."""
        schedule = read(source, self.reading)
        target = self.target.for_spec(schedule.spec)
        return replace(self, input=schedule, target=target, original=target)

    def rewritten(self, model: bytes) -> Self:
        """The job on a rewrite of its model, to be planned afresh."""
        other = self.on_source(Source(self.source.name, model))
        return replace(other, original=self.original).afresh()

    def afresh(self) -> Self:
        """The job on its input without the plan that is stored in it."""
        spec = self.target.unplanned()
        return self if spec is self.target.spec else replace(self, input=lower(spec))


@dataclass(frozen=True, eq=False, repr=False)
class LoadedSpec(Spec):
    """What `memplan.load` returns: a spec as it was read, with the options given there."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    passes: frozenset[str] = frozenset()
