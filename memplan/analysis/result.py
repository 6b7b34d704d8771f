"""Changes that lower the peak: those that were made, and those that are advised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from memplan.core.errors import Place
from memplan.core.lifespans import Lifespan
from memplan.devices.runtime import Arena
from memplan.planning.planner import Stop
from memplan.pool.layout import PlacedTensor, PoolLayout, TensorLayout
from memplan.pool.live import LiveCurve
from memplan.pool.schedule import step_names
from memplan.spec.model import Severity, Spec
from memplan.spec.tensors import Window


class Move(NamedTuple):
    name: str
    step: int
    was: int


class Rewrite(NamedTuple):
    """What `--alias` or `--reorder` did."""

    flag: str
    before_bytes: int
    """The peak without it, by the same planner."""
    after_bytes: int
    method: str = ""
    order: tuple[Move, ...] = ()
    """For `--reorder`, every outermost operator in its new order."""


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


class PoolSummary:
    """The figures of one address space."""

    def __init__(self, plan: PoolLayout) -> None:
        self.plan = plan
        self.name, self.capacity_bytes = plan.spec.name, plan.spec.capacity
        self.peak_bytes, self.lower_bound_bytes = plan.layout.peak_bytes, plan.lower_bound_bytes
        self.excess_bytes = plan.excess_bytes
        problem = plan.demand.problem
        self.live_bytes, self.total_bytes = problem.live_bytes, int(problem.size.sum())
        self.curve = LiveCurve(problem)
        self.peak_step = self.curve.peak_step

    def live_at(self, step: int) -> list[tuple[int, int]]:
        """The tensors live at a step, as (position in `Analysis.tensors`, bytes), largest first."""
        buffers, problem = self.plan.demand.buffers, self.plan.demand.problem
        live = np.flatnonzero((problem.first <= step) & (step <= problem.last))
        live = live[np.argsort(-problem.size[live], kind="stable")]
        roots = [buffers[i].root for i in live.tolist()]
        return list(zip(roots, problem.size[live].tolist(), strict=True))

    @cached_property
    def at_peak(self) -> list[tuple[int, int]]:
        return [] if self.peak_step is None else self.live_at(self.peak_step)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A verified layout with its figures and diagnostics, named as in the JSON report."""

    spec: Spec
    layout: TensorLayout
    pools: Sequence[PoolSummary]
    diagnostics: Sequence[Diagnostic] = ()
    rewrites: Sequence[Rewrite] = ()
    advice: Sequence[Advice] = ()
    arena: Arena | None = None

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
    def total_bytes(self) -> int:
        """What the tensors would take with no reuse."""
        return sum(pool.total_bytes for pool in self.pools)

    @cached_property
    def unmanaged_bytes(self) -> int:
        return sum(r.nbytes for r in self.layout.requests if not r.lifespan and r.parent is None)

    @property
    def stop(self) -> Stop:
        """Why the planner stopped; of several pools' reasons, the least conclusive."""
        order = ("optimal", "finished", "effort", "time-limit", "interrupted")
        return max((pool.layout.stop for pool in self.layout.pools), key=order.index)

    @property
    def needed_bytes(self) -> int:
        """What a budget must hold: a model's whole arena if that is known, else the peak."""
        known = self.arena.planned.needed_bytes if self.arena else None
        return self.peak_bytes if known is None else known

    @property
    def least_bytes(self) -> int:
        """No plan brings `needed_bytes` below this."""
        return self.lower_bound_bytes + (self.arena.fixed_bytes if self.arena else 0)

    @property
    def over_budget(self) -> bool:
        return self.verdict in ("cannot fit", "not found")

    @property
    def verdict(self) -> BudgetVerdict | None:
        """None if there is no budget or capacity."""
        if self.arena and (budget := self.arena.budget_bytes) is not None:
            if self.needed_bytes > budget:
                every_order = self.layout.cannot_fit or not self.spec.options.reorder
                return "cannot fit" if every_order and self.least_bytes > budget else "not found"
            return "fits" if self.arena.fits_as_is else "fits once exported"
        if all(pool.capacity_bytes is None for pool in self.pools):
            return None
        if not self.layout.excess_bytes:
            return "tensors fit" if self.spec.runtime else "fits"
        return "cannot fit" if self.layout.cannot_fit else "not found"

    @cached_property
    def step_names(self) -> Mapping[int, str]:
        return step_names(self.spec)

    @cached_property
    def by_lifespan(self) -> list[LifespanShare]:
        """The pools' bytes split by lifespan, the largest share of the peak first."""
        sums: dict[Lifespan, list[int]] = {}
        tensors = self.tensors
        for pool in self.pools:
            buffers, problem = pool.plan.demand.buffers, pool.plan.demand.problem
            for buffer, size in zip(buffers, problem.size.tolist(), strict=True):
                figures = sums.setdefault(tensors[buffer.root].lifespan, [0, 0, 0])
                figures[0] += len(self.layout.groups.members.get(buffer.root, (buffer.root,)))
                figures[1] += size
            for root, size in pool.at_peak:
                sums[tensors[root].lifespan][2] += size
        shares = (LifespanShare(lifespan, *figures) for lifespan, figures in sums.items())
        return sorted(shares, key=lambda share: (-share.peak_bytes, -share.total_bytes))

    def __repr__(self) -> str:
        return f"<Analysis {self.name!r}: peak_bytes={self.peak_bytes}, optimal={self.optimal}>"
