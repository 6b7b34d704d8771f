"""The `Analysis`: everything that a report shows about one input."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from memplan.core.columns import Columns
from memplan.core.errors import Place
from memplan.core.lifespans import Lifespan
from memplan.devices.runtime import FLASH, Arena, pool_part
from memplan.formats.base import Export
from memplan.passes.base import Move, Offloaded, Recomputed
from memplan.planning.planner import Stop
from memplan.pool.layout import PlacedTensor, PoolLayout, TensorLayout
from memplan.pool.schedule import Schedule
from memplan.spec.model import UNSUPPORTED, Severity, Spec
from memplan.spec.tensors import Role, Window

SEARCHING_PLANNERS = ("best", "search")
"""Those that more effort can improve."""


class Rewrite(NamedTuple):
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
    recomputed: Recomputed | None = None
    offloaded: Offloaded | None = None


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
    """Those that the change edits."""
    excess_bytes: int = 0
    """How far the pools would still be over their limits."""
    arena_bytes: int | None = None
    """The whole arena on a device."""


BudgetVerdict = Literal["fits", "fits once exported", "tensors fit", "cannot fit", "not found"]
"""`cannot fit` is proved; `not found` means only that this layout does not fit.

For a model, `fits` holds for the whole arena of the file as it is too, `fits once exported` only
with this layout, and `tensors fit` says nothing of the rest of the arena.
"""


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


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A verified layout with its figures and diagnostics, named as in the JSON report."""

    layout: TensorLayout
    diagnostics: Sequence[Diagnostic] = ()
    rewrites: Sequence[Rewrite] = ()
    advice: Sequence[Advice] = ()
    arena: Arena | None = None
    """None unless the input's runtime needs more memory than the tensors'."""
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
        return [
            (m.was, m.step) for rewrite in self.rewrites for m in rewrite.order if m.was != m.step
        ]

    @property
    def is_reordered(self) -> bool:
        """Whether other orders of the operators were considered."""
        return any(rewrite.order for rewrite in self.rewrites)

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
        """Whether the input's runtime would refuse it or misread it, so that no arena is enough."""
        return any(note.code == UNSUPPORTED for note in self.spec.notes)

    @property
    def runs_as_is(self) -> bool:
        """Whether the runtime supports the file as it is, and every stored plan is safe."""
        others_are_safe = ("unsafe-plan", "error") not in (note[:2] for note in self.spec.notes)
        is_safe = self.arena is None or self.arena.as_is_valid
        return is_safe and others_are_safe and not self.is_unsupported

    @property
    def total_bytes(self) -> int:
        """What the tensors would take with no reuse."""
        return sum(pool.total_bytes for pool in self.pools)

    @cached_property
    def unmanaged_bytes(self) -> int:
        schedule = self.schedule
        is_root = schedule.groups.per_tensor("root") == np.arange(len(schedule.names))
        return sum(schedule.sizes[is_root & (schedule.lifespans == 0)].tolist())

    @property
    def stop(self) -> Stop:
        """Why the planner stopped; of several pools' reasons, the least conclusive."""
        order = ("optimal", "finished", "effort", "time-limit", "interrupted")
        return max((pool.stop for pool in self.layout.pools), key=order.index)

    @property
    def needs(self) -> list[int]:
        """What each pool's budget must hold: its peak, or a runtime's whole arena if known."""
        parts = self.arena.planned.parts if self.arena else {}
        peaks = [parts.get(pool_part(pool.name), pool.peak_bytes) for pool in self.pools]
        known = self.arena.planned.needed_bytes if self.arena else None
        if self.arena and pool_part(self.pools[0].name) in self.arena.limits:
            return peaks
        return peaks if known is None else [known, *peaks[1:]]

    @property
    def limits(self) -> list[int | None]:
        """The budget or capacity that each of `needs` is held against."""
        limits = [pool.capacity_bytes for pool in self.pools]
        whole = self.arena.budget_bytes if self.arena else None
        return limits if whole is None else [whole, *limits[1:]]

    @property
    def needed_bytes(self) -> int:
        is_whole = self.arena and self.arena.runtime.is_told
        return self.arena.planned.cost if self.arena and is_whole else sum(self.needs)

    @property
    def least_bytes(self) -> int:
        """No plan brings the runtime's arena, or else the first pool, below this."""
        return self.arena.least.cost if self.arena else self.pools[0].lower_bound_bytes

    @property
    def over_budget(self) -> bool:
        return self.verdict in ("cannot fit", "not found")

    @property
    def verdict(self) -> BudgetVerdict | None:
        """None if there is no budget or capacity."""
        arena, layout = self.arena, self.layout
        if arena and arena.planned.exceeded(arena.limits):
            hopeless = arena.least.exceeded(arena.limits)
            every_order = layout.cannot_fit or not self.is_reordered or FLASH in hopeless
            return "cannot fit" if every_order and hopeless else "not found"
        if all(pool.capacity_bytes is None for pool in self.pools) and not (arena and arena.limits):
            return None
        if layout.excess_bytes:
            return "cannot fit" if layout.cannot_fit else "not found"
        if arena and arena.planned.needed_bytes is None:
            return "tensors fit"
        return "fits" if not arena or not arena.limits or arena.fits_as_is else "fits once exported"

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
        if not self.schedule.requests.where("role"):
            return []
        roles = self.schedule.requests.column("role")
        counts, totals, at_peak = Counter[Role](), Counter[Role](), Counter[Role]()
        for pool in self.pools:
            for root, size in np.transpose([pool.declared.root, pool.demand.size]).tolist():
                counts[roles[root]] += 1
                totals[roles[root]] += size
            for root, size in pool.at_peak:
                at_peak[roles[root]] += size
        shares = [RoleShare(role, n, totals[role], at_peak[role]) for role, n in counts.items()]
        return sorted(shares, key=lambda share: (-share.peak_bytes, -share.total_bytes))

    def for_export(self) -> Export:
        return Export(
            self.layout,
            [rewrite.flag for rewrite in self.rewrites if rewrite.is_applied],
            [rewrite.condition for rewrite in self.rewrites if rewrite.condition],
            self.arena is not None,
            self.arena.as_is.needed_bytes if self.arena and self.runs_as_is else None,
            self.arena.runtime.scope if self.arena else "",
            [t for r in self.rewrites if r.offloaded for t in r.offloaded.transfers],
        )

    def __repr__(self) -> str:
        return f"<Analysis {self.name!r}: peak_bytes={self.peak_bytes}, optimal={self.optimal}>"
