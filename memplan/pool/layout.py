"""A pool's plan: where every tensor is, and what the verifier made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted, step_range
from memplan.planning.bounds import lower_bound
from memplan.planning.layout import Layout
from memplan.planning.planner import Policy
from memplan.planning.problem import Problem
from memplan.pool.buffers import Buffer
from memplan.pool.groups import Groups
from memplan.pool.lifetimes import Clobber, clobbers, group_lifespan, lifetime
from memplan.pool.memory_pool import MemoryPool
from memplan.spec.tensors import PoolSpec, TensorRequest, Window

GIVEN = "given"
"""The planner's name in a layout whose offsets were made elsewhere."""


class PlacedTensor(NamedTuple):
    """A row of the offset table. A root's extent, steps and lifespan are its whole group's."""

    name: str
    pool: str | None
    """None, like `offset`, `first` and `last`, for a tensor with no memory."""
    offset: int | None
    size: int
    extent: int
    """The bytes reserved; for a view, from its first byte to just past its last."""
    first: int | None
    last: int | None
    shares: str | None
    """The tensor that a view or in-place tensor lies in."""
    strides: tuple[int, ...] | None
    """In bytes, for a view that is not contiguous."""
    lifespan: Lifespan


class Demand(NamedTuple):
    """A pool's buffers as the spec has them, before any framework rounds or holds them."""

    buffers: Sequence[Buffer]
    problem: Problem


@dataclass(frozen=True, eq=False)
class PoolLayout:
    """The plan of one address space. Buffer i of `layout.problem` is `buffers[i]`."""

    spec: PoolSpec
    buffers: Sequence[Buffer]
    layout: Layout
    demand: Demand
    demand_bound: int
    """No plan of these same buffers needs less."""

    @classmethod
    def of(cls, spec: PoolSpec, buffers: Sequence[Buffer], layout: Layout) -> Self:
        return cls(spec, buffers, layout, Demand(buffers, layout.problem), layout.lower_bound_bytes)

    @cached_property
    def lower_bound_bytes(self) -> int:
        """No plan needs less in this pool, whatever the planner and the choice of pools."""
        tied = np.array([len(buffer.pools) < 2 for buffer in self.demand.buffers], dtype=bool)
        return self.demand_bound if tied.all() else lower_bound(self.demand.problem.select(tied))

    @property
    def optimal(self) -> bool:
        """Whether no plan of these same buffers is smaller."""
        return self.layout.valid and self.layout.peak_bytes == self.demand_bound

    @property
    def excess_bytes(self) -> int:
        capacity = self.spec.capacity
        return 0 if capacity is None else max(self.layout.peak_bytes - capacity, 0)

    @property
    def cannot_fit(self) -> bool:
        return self.spec.capacity is not None and self.lower_bound_bytes > self.spec.capacity


def fill_pool(spec: PoolSpec, buffers: Sequence[Buffer]) -> MemoryPool:
    """A memory pool in which token i is `buffers[i]`."""
    memory = MemoryPool()
    for buffer in buffers:
        memory.request_memory(
            buffer.extent_in(spec),
            buffer.first,
            buffer.last,
            buffer.alignment_in(spec),
            buffer.pin,
            buffer.weight_gradient,
        )
    return memory


@dataclass(frozen=True, eq=False)
class TensorLayout:
    """What `TensorPool.finalize` returns. With several pools, the figures are sums."""

    planner: str
    policy: Policy
    window: Window
    groups: Groups
    pools: Sequence[PoolLayout]
    optimal_assignment: bool = True
    """Whether no other choice of pools is better; trivially so when there is no choice."""
    cannot_fit: bool = False
    """Whether it is proved that no plan stays within the pools' capacities."""

    @property
    def requests(self) -> Sequence[TensorRequest]:
        return self.groups.requests

    @property
    def peak_bytes(self) -> int:
        return sum(pool.layout.peak_bytes for pool in self.pools)

    @property
    def live_bytes(self) -> int:
        return sum(pool.demand.problem.live_bytes for pool in self.pools)

    @property
    def lower_bound_bytes(self) -> int:
        return sum(pool.lower_bound_bytes for pool in self.pools)

    @property
    def excess_bytes(self) -> int:
        return sum(pool.excess_bytes for pool in self.pools)

    @property
    def interrupted(self) -> bool:
        return any(pool.layout.stop == "interrupted" for pool in self.pools)

    @property
    def valid(self) -> bool:
        """Whether tensors can live in this layout unharmed."""
        return not self.clobbers and all(pool.layout.valid for pool in self.pools)

    @property
    def optimal(self) -> bool:
        return self.valid and self.optimal_assignment and all(pool.optimal for pool in self.pools)

    @cached_property
    def clobbers(self) -> list[Clobber]:
        return list(clobbers(self.groups, self.window))

    def first_hazard(self) -> str:
        """One reason why the layout is not valid, in a few words; empty if it is valid."""

        def name(tensor: int) -> str:
            return quoted(self.requests[tensor].name)

        for clobber in self.clobbers:
            return f"{name(clobber.writer)} overwrites {name(clobber.victim)} too early"
        for pool in self.pools:
            for overlap in pool.layout.verdict.overlaps:
                a, b = (name(pool.buffers[i].root) for i in (overlap.a, overlap.b))
                return f"{a} overlaps {b} at {step_range(*overlap.steps)}"
            for i in pool.layout.verdict.misaligned:
                return f"{name(pool.buffers[i].root)} is misaligned"
        return ""

    @cached_property
    def index(self) -> dict[str, int]:
        """Each tensor's position in `tensors` and `requests`."""
        return {request.name: i for i, request in enumerate(self.requests)}

    def members(self, root: int) -> list[TensorRequest]:
        """The requests that share the root's buffer, its own first."""
        return self.groups.sharing(root)

    @cached_property
    def tensors(self) -> list[PlacedTensor]:
        """One row per tensor, in the order requested."""
        rows: dict[int, PlacedTensor] = {}
        for pool in self.pools:
            offsets, extents = pool.layout.offsets.tolist(), pool.layout.problem.size.tolist()
            for buffer, offset, extent in zip(pool.buffers, offsets, extents, strict=True):
                root, request = buffer.root, self.requests[buffer.root]
                grouped = root in self.groups.members
                rows[root] = PlacedTensor(
                    request.name,
                    pool.spec.name,
                    offset,
                    request.nbytes if grouped else buffer.size,
                    extent,
                    buffer.first,
                    buffer.last,
                    None,
                    None,
                    group_lifespan(self.members(root)) if grouped else request.lifespan,
                )
        return [rows.get(i) or self._row_without_buffer(i, rows) for i in range(len(self.requests))]

    def _row_without_buffer(self, tensor: int, roots: dict[int, PlacedTensor]) -> PlacedTensor:
        request, link = self.requests[tensor], self.groups.links.get(tensor)
        root = self.groups.root_of(tensor)
        row = PlacedTensor(
            request.name,
            pool=None,
            offset=None,
            size=request.nbytes,
            extent=0,
            first=None,
            last=None,
            shares=request.parent,
            strides=link.strides if link else None,
            lifespan=request.lifespan if self.requests[root].lifespan else Lifespan.UNMANAGED,
        )
        base = roots.get(root)
        live = lifetime([request], self.window, self.policy)
        if link is None or base is None or base.offset is None or live is None:
            return row
        return row._replace(
            pool=base.pool,
            offset=base.offset + link.delta,
            extent=link.span,
            first=live[0],
            last=live[1],
        )
