"""The `Analysis`: everything that a report shows about one input."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from memplan.core.columns import Columns
from memplan.core.errors import Place
from memplan.core.lifespans import Lifespan
from memplan.formats.base import Export
from memplan.passes.base import Move, Offloaded, Recomputed
from memplan.planning.planner import Stop
from memplan.pool.layout import PlacedTensor, PoolLayout, TensorLayout
from memplan.pool.schedule import Schedule
from memplan.spec.model import OUT_OF_MEMORY, Severity, Spec
from memplan.spec.tensors import Role, Window
from memplan.targets.base import Stored, Target
from memplan.targets.usage import ARENA, FLASH, UNMANAGED, Judgement, Limits, Usage, pool_part

SEARCHING_PLANNERS = ("best", "search")
"""The planners whose result more effort can improve."""


class PassRecord(NamedTuple):
    """What a pass did."""

    flag: str
    before_bytes: int | None
    """The peak without it, by the same planner; None if that was not planned."""
    after_bytes: int
    method: str
    order: tuple[Move, ...]
    """From a pass that orders operators, every outermost one in the order planned."""
    condition: str
    """A sentence on what a runtime must do to follow the plan."""
    is_applied: bool = True
    """False if the plan was no better for it."""
    is_search: bool = False
    """Whether the pass chooses among schedules, so that a bound holds for just one."""
    recomputed: Recomputed | None = None
    offloaded: Offloaded | None = None
    objection: str = ""
    """Why it is not applied, though it would gain."""


class BriefSearch(NamedTuple):
    """What `best` finds for a pool with little effort, to set beside another planner's result."""

    peak_bytes: int
    optimal: bool
    effort: float


class Advice(NamedTuple):
    """One change, and the peak that planning it gave."""

    code: str
    change: str
    peak_bytes: int
    fits: bool
    tensors: tuple[str, ...] = ()
    """The tensors that the change edits."""
    excess_bytes: int = 0
    """How far the pools would still be over their limits."""
    arena_bytes: int | None = None
    """A runtime's whole arena, if that is known."""


BudgetVerdict = Literal[
    "fits", "fits once exported", "tensors fit", "cannot fit", "not found", "does not run"
]
"""`cannot fit` is proved, without the steps in `Analysis.untried`. `not found` means only that this
layout does not fit.

For a model, `fits` holds for all the memory of the file as it is too, and `fits once exported` only
with this layout. `tensors fit` says nothing of the memory that is not counted.
"""


class Arena(NamedTuple):
    """How a layout stands to the one that the model's runtime gives the file as it is."""

    as_is: Stored
    is_as_is: bool
    """Whether the two layouts are the same."""
    best_peak_bytes: int | None
    """The `best` planner's peak, if the layout is by the runtime's planner."""


class PoolBudget(NamedTuple):
    name: str
    needed_bytes: int
    """What a budget for the pool must hold: its peak, or the arena that it is in."""
    limit_bytes: int | None


class Diagnostic(NamedTuple):
    code: str
    severity: Severity
    message: str
    tensors: tuple[str, ...] = ()
    steps: tuple[int, int] | None = None
    """First and last, both included."""
    bytes: tuple[int, int] | None = None
    """[start, end)"""
    pool: str | None = None
    saving_bytes: int | None = None
    """Exactly how far `live_bytes` falls if the advice is followed."""
    place: Place | None = None


class LifespanShare(NamedTuple):
    lifespan: Lifespan
    tensors: int
    total_bytes: int
    peak_bytes: int
    """The part of `live_bytes` that has this lifespan."""


class RoleShare(NamedTuple):
    role: Role
    tensors: int
    total_bytes: int
    peak_bytes: int


class ModuleShare(NamedTuple):
    module: str
    tensors: int
    total_bytes: int
    peak_bytes: int
    peak_tensors: int
    """How many of its tensors are live at the peak."""


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A verified layout with its figures and diagnostics, named as in the JSON report."""

    layout: TensorLayout
    target: Target
    usage: Usage
    limits: Limits
    diagnostics: Sequence[Diagnostic] = ()
    passes: Sequence[PassRecord] = ()
    advice: Sequence[Advice] = ()
    arena: Arena | None = None
    """None unless the input is a model that a runtime lays out."""
    untried: Sequence[str] = ()
    """If it is over budget, the options for the steps that might still make it fit."""
    tried: Sequence[str] = ()
    """The options that were planned in the search for `advice`. That one failed is no proof."""
    brief_searches: Mapping[str, BriefSearch] = field(default_factory=dict)
    """By pool."""

    @property
    def spec(self) -> Spec:
        """As it was planned, after the passes."""
        return self.layout.spec

    @property
    def schedule(self) -> Schedule:
        return self.layout.schedule

    @property
    def pools(self) -> Sequence[PoolLayout]:
        return self.layout.pools

    @property
    def table(self) -> Columns[PlacedTensor]:
        """`tensors` by column."""
        return self.layout.table

    @property
    def moves(self) -> list[tuple[int, int]]:
        """For each outermost operator that moved, its step in the input and its step here."""
        return [(m.was, m.step) for record in self.passes for m in record.order if m.was != m.step]

    @property
    def is_reordered(self) -> bool:
        """Whether other orders of the operators were considered."""
        return any(record.order for record in self.passes)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def planner(self) -> str:
        return self.layout.planner

    @property
    def window(self) -> Window:
        return self.layout.window

    @property
    def tensors(self) -> Sequence[PlacedTensor]:
        return self.layout.tensors

    @property
    def peak_bytes(self) -> int:
        return self.layout.peak_bytes

    @property
    def live_bytes(self) -> int:
        return self.layout.live_bytes

    @property
    def lower_bound_bytes(self) -> int:
        return self.layout.lower_bound_bytes

    @property
    def optimal(self) -> bool:
        return self.layout.optimal

    @property
    def valid(self) -> bool:
        """Whether the layout is safe to use."""
        return self.layout.valid

    @property
    def passed(self) -> bool:
        """Whether there is no finding: the layout is safe and within every capacity."""
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    @property
    def is_unsupported(self) -> bool:
        return self.spec.is_unsupported

    @property
    def runs_as_is(self) -> bool:
        """Whether the runtime supports the file as it is, and every stored plan is safe."""
        errors = {note.code for note in self.spec.notes if note.severity == "error"}
        others_are_safe = "unsafe-plan" not in errors  # the models of `--with`
        is_safe = self.arena is None or self.arena.as_is.is_sound
        return is_safe and others_are_safe and not self.is_unsupported

    @property
    def total_bytes(self) -> int:
        """What the tensors would take with no reuse."""
        return sum(pool.total_bytes for pool in self.pools)

    @property
    def unmanaged_bytes(self) -> int:
        return self.usage.parts[UNMANAGED]

    @property
    def stop(self) -> Stop:
        """Why the planner stopped; of several pools' reasons, the least conclusive."""
        order = ("optimal", "finished", "effort", "time-limit", "interrupted")
        return max((pool.stop for pool in self.layout.pools), key=order.index)

    @property
    def needed_bytes(self) -> int:
        """All the memory that is known to be needed."""
        return self.usage.total_bytes

    @cached_property
    def judgement(self) -> Judgement:
        return self.limits.judge(self.usage)

    @property
    def over_budget(self) -> bool:
        return bool(self.judgement.exceeded)

    @property
    def fits_as_is(self) -> bool:
        """Whether the input is safe and within the limits without this layout written into it."""
        if not self.arena:
            return not self.over_budget
        return self.arena.as_is.is_sound and not self.limits.judge(self.arena.as_is.usage).exceeded

    @cached_property
    def least_usage(self) -> Usage:
        """A lower bound on each part, for any plan of these tensors in this order."""
        return self.target.least_usage(self.layout)

    def pool_budgets(self, limits: Limits | None = None) -> list[PoolBudget]:
        """What each pool needs and may take. By default, the limits are the analysis's own."""
        by_part, parts = (limits or self.limits).by_part, self.usage.parts
        budgets = []
        for pool in self.pools:
            part = pool_part(pool.name)
            if pool is self.pools[0] and ARENA in parts and part not in by_part:
                part = ARENA
            budgets.append(PoolBudget(pool.name, parts[part], by_part.get(part)))
        return budgets

    @property
    def verdict(self) -> BudgetVerdict | None:
        """None for an input that runs, and has no budget or capacity."""
        if self.is_unsupported:
            return "does not run"
        if not self.judgement.rooms:
            return None
        if self.over_budget:
            hopeless = self.limits.judge(self.least_usage).exceeded
            is_only_schedule = not any(record.is_search for record in self.passes)
            is_beyond_plans = FLASH in hopeless or UNMANAGED in hopeless
            is_proved = self.layout.cannot_fit or is_beyond_plans or (hopeless and is_only_schedule)
            return "cannot fit" if is_proved else "not found"
        if any(note.code == OUT_OF_MEMORY for note in self.target.findings):
            return "does not run"
        if not self.fits_as_is and self.usage.is_arena_known:
            return "fits once exported"
        return "tensors fit" if self.usage.is_partial else "fits"

    @property
    def step_names(self) -> Mapping[int, str]:
        return self.schedule.step_names

    @cached_property
    def by_lifespan(self) -> list[LifespanShare]:
        """The pools' bytes split by lifespan, the largest share of the peak first."""
        roots = np.concatenate([pool.declared.root for pool in self.pools])
        sizes = np.concatenate([pool.demand.size for pool in self.pools])
        members = np.bincount(self.schedule.groups.per_tensor("root"))[roots]
        every = self.table.numbers("lifespan")
        at_peak = Counter[int]()
        for root, size in chain.from_iterable(pool.at_peak for pool in self.pools):
            at_peak[every.item(root)] += size
        shares = []
        lifespans = every[roots]
        for bits in dict.fromkeys(lifespans[np.diff(lifespans, prepend=-1) != 0].tolist()):
            own = lifespans == bits
            total = sum(sizes[own].tolist())
            shares.append(
                LifespanShare(Lifespan(bits), int(members[own].sum()), total, at_peak[bits])
            )
        return sorted(shares, key=lambda share: (-share.peak_bytes, -share.total_bytes))

    @cached_property
    def by_role(self) -> list[RoleShare]:
        """As `by_lifespan`, if any tensor has a role."""
        return [RoleShare(*share[:-1]) for share in self._shares("role", self.pools)]

    @cached_property
    def by_module(self) -> list[ModuleShare]:
        """As `by_lifespan`, if the input tells where any tensor comes from."""
        return self.modules_in(self.pools)

    def modules_in(self, pools: Sequence[PoolLayout]) -> list[ModuleShare]:
        return [ModuleShare(*share) for share in self._shares("module", pools)]

    def _shares(
        self, field: str, pools: Sequence[PoolLayout]
    ) -> list[tuple[Any, int, int, int, int]]:
        """For each value: its buffers and their bytes, then its bytes and buffers at the peak."""
        if not self.schedule.requests.where(field):
            return []
        labels = self.schedule.requests.column(field)
        counts, totals, peak_bytes, peak_counts = (Counter[str]() for _ in range(4))
        for pool in pools:
            for root, size in np.transpose([pool.declared.root, pool.demand.size]).tolist():
                counts[labels[root]] += 1
                totals[labels[root]] += size
            for root, size in pool.at_peak:
                peak_counts[labels[root]] += 1
                peak_bytes[labels[root]] += size
        order = sorted(counts, key=lambda label: (-peak_bytes[label], -totals[label]))
        return [(x, counts[x], totals[x], peak_bytes[x], peak_counts[x]) for x in order]

    def for_export(self) -> Export:
        scope = self.target.full_scope
        if self.usage.header:
            scope += f", if the firmware uses {self.usage.header}"
        return Export(
            self.layout,
            [record.flag for record in self.passes if record.is_applied],
            [record.condition for record in self.passes if record.condition],
            self.arena is not None,
            self.arena.as_is.usage.arena_bytes if self.arena and self.runs_as_is else None,
            scope,
            [t for record in self.passes if record.offloaded for t in record.offloaded.transfers],
        )

    def __repr__(self) -> str:
        return f"<Analysis {self.name!r}: peak_bytes={self.peak_bytes}, optimal={self.optimal}>"
