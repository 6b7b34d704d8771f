"""A pool's plan: where every tensor is, and what the verifier made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from memplan.core.columns import ABSENT, Columns, Ints, Numbers, Sparse, integers
from memplan.core.lifespans import Lifespan
from memplan.core.text import quoted, step_range
from memplan.planning.bounds import lower_bound
from memplan.planning.layout import Layout
from memplan.planning.planner import Policy
from memplan.planning.problem import Problem
from memplan.pool.boxes import Box, boxes_without, joined
from memplan.pool.buffers import Buffers
from memplan.pool.lifetimes import Clobber, clobbers, own_lifetimes
from memplan.pool.live import LiveBytes
from memplan.pool.schedule import Schedule
from memplan.pool.trails import Trailing
from memplan.pool.transfers import WRONG_TRANSFER
from memplan.spec.model import Note, Spec
from memplan.spec.tensors import PoolSpec, Trail, Window

GIVEN = "given"
"""The planner's name in a layout whose offsets were made elsewhere."""
_NAMED_HAZARDS = 3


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
    pieces: tuple[Box, ...] | None = None
    """What it holds, counted in the pool; None if that is its whole extent for its whole life."""
    trails: tuple[Trail, ...] = ()
    """The inputs that it may overlap in this plan, whether it does or not."""
    module: str = ""
    """Where it comes from in the user's program, if the input tells."""

    def distance_to(self, input: "PlacedTensor") -> int:
        """The distance by which this output trails an input: input offset - output offset."""
        return (input.offset or 0) - (self.offset or 0)

    def lies_over(self, input: "PlacedTensor") -> bool:
        """Whether this output has bytes in common with an input of its pool."""
        return -input.size < self.distance_to(input) < self.size

    def boxes(self) -> tuple[Box, ...]:
        """Its pieces, or the one box of a whole tensor."""
        if self.pieces is not None or self.first is None or self.last is None:
            return self.pieces or ()
        start = self.offset or 0
        return (Box(self.first, self.last, start, start + self.extent),)

    def spells(self) -> list[tuple[int, int]]:
        """The stretches [start, stop) of steps at which it holds bytes."""
        return joined((box.first, box.last + 1) for box in self.boxes())


class PoolLayout:
    """The plan and figures of one address space. Buffer i of `problem` is that of `roots[i]`."""

    def __init__(
        self, spec: PoolSpec, buffers: Buffers, layout: Layout, declared: Buffers | None = None
    ) -> None:
        """`declared` are the buffers as the spec has them, if a framework's policy changed them."""
        self.spec, self.name, self.capacity_bytes = spec, spec.name, spec.capacity
        self.roots, self.problem, self.offsets = buffers.root, layout.problem, layout.offsets
        self.peak_bytes, self.verdict, self.stop = layout.peak_bytes, layout.verdict, layout.stop
        self.valid, self.whole_buffers = layout.valid, layout.whole_buffers
        self._buffers = buffers
        self.declared = buffers if declared is None else declared
        self.demand = layout.problem if declared is None else declared.problem_in(spec)
        """The problem of the declared buffers. A framework's rounding counts only in its peak."""
        self.demand_bound = (
            layout.lower_bound_bytes if declared is None else lower_bound(self.demand)
        )
        """No plan of these same buffers needs less."""

    def with_layout(self, layout: Layout) -> "PoolLayout":
        """The same buffers in another layout of the same problem."""
        declared = None if self.declared is self._buffers else self.declared
        return PoolLayout(self.spec, self._buffers, layout, declared)

    @cached_property
    def lower_bound_bytes(self) -> int:
        """No plan needs less in this pool, whatever the planner and the choice of pools."""
        tied = ~self.declared.has_choice
        return self.demand_bound if tied.all() else lower_bound(self.demand.select(tied))

    @cached_property
    def pieces(self) -> dict[int, list[Box]]:
        """By root, what each buffer holds that is not whole, counted in the pool."""
        found: dict[int, list[Box]] = {}
        for i, first, last, start, stop in np.transpose(self.problem.pieces or []).tolist():
            boxes, offset = found.setdefault(self.roots.item(i), []), self.offsets.item(i)
            boxes += [Box(first, last, offset + start, offset + stop)] if start < stop else []
        return found

    @cached_property
    def trails(self) -> list[Trailing]:
        """The trails that this plan may use: both their tensors are in this pool."""
        if self._buffers.occupancy is None or self.problem.distances is None:
            return []
        output, input = (self.roots[column].tolist() for column in self.problem.distances[:2])
        pairs = set(zip(output, input, strict=True))
        return [t for t in self._buffers.occupancy.trails if (t.output_root, t.input_root) in pairs]

    @property
    def live_bytes(self) -> int:
        return self.demand.live_bytes

    @property
    def total_bytes(self) -> int:
        """What the tensors would take with no reuse."""
        return int(self.demand.size.sum())

    @cached_property
    def live(self) -> LiveBytes:
        return LiveBytes(self.demand, self.declared.root)

    @property
    def peak_step(self) -> int | None:
        return self.live.peak_step

    @cached_property
    def at_peak(self) -> list[tuple[int, int]]:
        """The buffers that are live at `peak_step`, as (root, bytes), the largest first."""
        return [] if self.peak_step is None else self.live.during(self.peak_step, self.peak_step)

    @property
    def optimal(self) -> bool:
        """Whether no plan of these same buffers is smaller."""
        return self.valid and self.peak_bytes == self.demand_bound

    @property
    def excess_bytes(self) -> int:
        return 0 if self.capacity_bytes is None else max(self.peak_bytes - self.capacity_bytes, 0)

    @property
    def cannot_fit(self) -> bool:
        return self.capacity_bytes is not None and self.lower_bound_bytes > self.capacity_bytes


@dataclass(frozen=True, eq=False)
class TensorLayout:
    """Where every tensor of a schedule is. With several pools, the figures are sums."""

    planner: str
    policy: Policy
    schedule: Schedule
    pools: Sequence[PoolLayout]
    optimal_assignment: bool = True
    """Whether no other choice of pools is better; trivially so when there is no choice."""
    cannot_fit: bool = False
    """Whether it is proved that no plan stays within the pools' capacities."""

    @property
    def spec(self) -> Spec:
        return self.schedule.spec

    @property
    def window(self) -> Window:
        return self.schedule.window

    @property
    def has_choice(self) -> bool:
        """Whether some tensor could have gone to another pool."""
        return any(pool.declared.has_choice.any() for pool in self.pools)

    @property
    def cost(self) -> tuple[bool, int, int]:
        """Orders layouts: safe ones first, then by bytes over capacity, then by peak."""
        return not self.valid, self.excess_bytes, self.peak_bytes

    @property
    def peak_bytes(self) -> int:
        return sum(pool.peak_bytes for pool in self.pools)

    @property
    def live_bytes(self) -> int:
        return sum(pool.live_bytes for pool in self.pools)

    @property
    def lower_bound_bytes(self) -> int:
        return sum(pool.lower_bound_bytes for pool in self.pools)

    @property
    def total_bound_bytes(self) -> int:
        """A bound on the peak that also counts the buffers with a choice, which go somewhere."""
        if not self.has_choice or any(pool.declared.occupancy for pool in self.pools):
            return self.lower_bound_bytes
        columns = np.hstack(
            [[p.declared.first, p.declared.last, p.declared.size] for p in self.pools]
        )
        return max(self.lower_bound_bytes, Problem(*columns).live_bytes)

    @property
    def excess_bytes(self) -> int:
        return sum(pool.excess_bytes for pool in self.pools)

    @property
    def interrupted(self) -> bool:
        return any(pool.stop == "interrupted" for pool in self.pools)

    @property
    def valid(self) -> bool:
        """Whether tensors can live in this layout unharmed."""
        is_placed_well = not self.clobbers and all(pool.valid for pool in self.pools)
        return is_placed_well and not self.wrong_transfers

    @property
    def wrong_transfers(self) -> list[Note]:
        """What is wrong with the transfers that a saved plan lists."""
        return [note for note in self.spec.notes if note.code == WRONG_TRANSFER]

    @property
    def optimal(self) -> bool:
        return self.valid and self.optimal_assignment and all(pool.optimal for pool in self.pools)

    @cached_property
    def clobbers(self) -> list[Clobber]:
        return list(clobbers(self.schedule))

    def first_hazard(self) -> str:
        """One reason why the layout is not valid; empty if it is valid."""
        return next(self._hazards(), "")

    def hazards_text(self) -> str:
        """The first few reasons why the layout is not valid, and how many more there are."""
        unlisted = sum(p.verdict.overlap_count - len(p.verdict.overlaps) for p in self.pools)
        hazards = list(self._hazards())
        shown = hazards[:_NAMED_HAZARDS]
        more = len(hazards) + unlisted - len(shown)
        return "; ".join(shown) + (f"; and {more:,} more" if more else "")

    def _hazards(self) -> Iterator[str]:
        def name(tensor: int) -> str:
            return quoted(self.schedule.names[tensor])

        for clobber in self.clobbers:
            yield f"{name(clobber.writer)} overwrites {name(clobber.victim)} too early"
        for pool in self.pools:
            for overlap in pool.verdict.overlaps:
                a, b = (name(pool.roots.item(i)) for i in (overlap.a, overlap.b))
                yield f"{a} overlaps {b} at {step_range(*overlap.steps)}"
            for i in pool.verdict.misaligned:
                yield f"{name(pool.roots.item(i))} is misaligned"
        if self.wrong_transfers:
            yield "a transfer is wrong"

    @cached_property
    def tensors(self) -> list[PlacedTensor]:
        """One row per tensor, in the order requested."""
        return list(self.table)

    @cached_property
    def table(self) -> Columns[PlacedTensor]:
        """The same rows by column, which is far quicker for a few rows of a large layout."""
        schedule, links = self.schedule, self.schedule.groups.links
        home, offset, first, last = np.full((4, len(schedule.names)), ABSENT)
        extent, lifespan = np.zeros_like(home), schedule.lifespans.copy()
        for number, pool in enumerate(self.pools):
            roots, problem = pool.roots, pool.problem
            home[roots], offset[roots], extent[roots] = number, pool.offsets, problem.size
            first[roots], last[roots] = problem.first, problem.last
        children = {i: link for i, link in links.items() if link.depth}
        if children:
            inner = integers(children)
            roots, delta, span = np.array([(k.root, k.delta, k.span) for k in children.values()]).T
            lifespan[inner[schedule.lifespans[roots] == 0]] = Lifespan.UNMANAGED
            np.bitwise_or.at(lifespan, roots, np.where(home[roots] >= 0, lifespan[inner], 0))
            own_first, own_last = own_lifetimes(schedule, self.policy)
            placed = (home[roots] >= 0) & (own_first[inner] >= 0)
            inner, roots = inner[placed], roots[placed]
            home[inner], offset[inner] = home[roots], offset[roots] + delta[placed]
            extent[inner], first[inner], last[inner] = (
                span[placed],
                own_first[inner],
                own_last[inner],
            )
        count, names = len(home), schedule.names
        return Columns(
            PlacedTensor,
            name=names,
            pool=Numbers(home, [pool.name for pool in self.pools].__getitem__),
            offset=Numbers(offset),
            size=Numbers(schedule.sizes),
            extent=Numbers(extent),
            first=Numbers(first),
            last=Numbers(last),
            shares=Sparse(count, None, {i: names[link.parent] for i, link in children.items()}),
            strides=Sparse(count, None, {i: link.strides for i, link in children.items()}),
            lifespan=Numbers(lifespan, cache(Lifespan)),
            module=schedule.requests.column("module"),
            **self._occupancy_columns(offset, extent, first, last),
        )

    def _occupancy_columns(
        self, offset: Ints, extent: Ints, first: Ints, last: Ints
    ) -> dict[str, Sequence[Any]]:
        schedule, count = self.schedule, len(offset)
        pieces = {root: tuple(boxes) for p in self.pools for root, boxes in p.pieces.items()}
        for i in schedule.requests.where("gaps"):
            root = schedule.groups.root_of(i)
            if root != i and root in pieces and offset[i] >= 0:
                whole = Box(first.item(i), last.item(i), offset.item(i), int(offset[i] + extent[i]))
                own = boxes_without(box.within(whole) for box in pieces[root])
                pieces |= {i: tuple(own)} if extent[i] and own != [whole] else {}
        trails: dict[int, tuple[Trail, ...]] = {}
        for each in (each for pool in self.pools for each in pool.trails):
            trails[each.output] = (*trails.get(each.output, ()), *each.trails)
        if not pieces and not trails:
            return {}
        return {"pieces": Sparse(count, None, pieces), "trails": Sparse(count, (), trails)}
