"""One buffer for each tensor or group that needs memory, with everything its members ask for."""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memplan.core.columns import ABSENT, Ints, Mask, integers
from memplan.core.limits import INT_LIMIT
from memplan.core.text import quoted
from memplan.planning.planner import NO_POLICY, Policy, RefusalError
from memplan.planning.problem import Problem
from memplan.pool.groups import root_offset
from memplan.pool.lifetimes import lifetimes
from memplan.pool.occupancy import Occupancy, find_occupancy
from memplan.pool.schedule import Schedule
from memplan.spec.tensors import PoolSpec, natural_alignments_of


@dataclass(frozen=True, eq=False)
class Buffers:
    """Columns with one entry per buffer, in the order of the buffers' roots."""

    root: Ints
    first: Ints
    last: Ints
    size: Ints
    alignment: Ints
    """What members ask for outright."""
    natural_alignment: Ints
    """That of the members which leave alignment to the default; 0 if there are none."""
    pad_to: Ints
    pin: Ints
    weight_gradient: Ints
    depth: Ints
    allowed: NDArray[np.object_]
    """For each, a tuple: the positions of the pools that it may go to, the preferred one first."""
    preferred: Ints
    has_choice: Mask
    occupancy: Occupancy | None = None
    """Not a column: it goes by root, and a selection keeps all of it."""

    def __len__(self) -> int:
        return len(self.root)

    def select(self, which: Ints | Mask) -> "Buffers":
        *columns, _ = vars(self).values()
        return replace(Buffers(*(column[which] for column in columns)), occupancy=self.occupancy)

    def split(self, homes: Ints, pool_count: int) -> list["Buffers"]:
        """The buffers of each pool, given the pool of each buffer."""
        if pool_count == 1:
            return [self]
        order = np.argsort(homes, kind="stable")
        edges = np.searchsorted(homes[order], np.arange(pool_count + 1)).tolist()
        return [self.select(order[start:stop]) for start, stop in pairwise(edges)]

    def extents_in(self, pool: PoolSpec) -> Ints:
        pad_to = _lcm(self.pad_to, pool.pad_to)
        return self.size + -self.size % pad_to

    def problem_in(self, pool: PoolSpec) -> Problem:
        natural = self.natural_alignment
        alignment = _lcm(self.alignment, np.where(natural, pool.alignment or natural, 1))
        extents = self.extents_in(pool)
        pieces = distances = None
        if self.occupancy:
            pad_to = _lcm(self.pad_to, pool.pad_to)
            pieces, distances = self.occupancy.among(
                self.root, self.first, self.last, extents, pad_to
            )
        return Problem(
            self.first,
            self.last,
            extents,
            alignment,
            self.pin,
            self.weight_gradient,
            self.depth,
            pieces=pieces,
            distances=distances,
            base=pool.base,
        )


def make_buffers(schedule: Schedule, policy: Policy = NO_POLICY) -> Buffers:
    """The buffers as a framework with this policy would have them."""
    requests, groups = schedule.requests, schedule.groups
    owners = groups.per_tensor("root")
    first, last = lifetimes(schedule, owners, policy)
    root = np.flatnonzero((first >= 0) & (schedule.lifespans > 0))

    asked = requests.numbers("alignment")
    columns = np.array(
        [
            schedule.sizes,
            np.maximum(asked, 1),
            np.where(asked > 0, 0, natural_alignments_of(requests)),
            requests.numbers("pad_to"),
            requests.numbers("offset"),
        ]
    )
    for i, group in schedule.merged.items():
        columns[:, i] = *group[:4], ABSENT if group.pin is None else group.pin
    size, alignment, natural, pad_to, pin = (_pick(column, root) for column in columns)

    allowed, preferred, has_choice = _allowed_pools(schedule, root)
    address = pin + integers(pool.base for pool in schedule.spec.pools)[preferred]
    for i in np.flatnonzero((pin >= 0) & (address % policy.alignment > 0))[:1]:
        raise RefusalError(
            f"the pin of {quoted(schedule.names[root[i]])} at offset {pin[i]} cannot be honoured: "
            f"this planner's framework aligns every tensor to {policy.alignment} bytes",
            "Move the pin, or use another planner, such as 'best'.",
            requests[root[i]].place,
        )
    if policy.obeys_plan_of(schedule.spec.stored_by):
        pin = np.where(pin >= 0, pin, _stored_offsets(schedule)[root])
    return Buffers(
        root,
        first[root],
        last[root],
        size,
        _lcm(alignment, policy.alignment),
        natural,
        _lcm(pad_to, policy.pad_to),
        pin,
        _pick(requests.numbers("weight_gradient"), root),
        _depths(schedule, first[root], last[root]) if policy.bodies_apart else 0 * root,
        allowed,
        preferred,
        has_choice,
        find_occupancy(schedule, policy, first, last),
    )


def _pick(values: NDArray[Any], which: Ints) -> NDArray[Any]:
    """`values[which]`, not to be changed: it takes no memory if all the values are alike."""
    is_uniform = len(values) and (values == values[:1]).all()
    return np.broadcast_to(values[:1], len(which)) if is_uniform else values[which]


def _depths(schedule: Schedule, first: Ints, last: Ints) -> Ints:
    """How many bodies each of these lifetimes lies wholly inside."""
    depth = np.zeros_like(first)
    for step, end in schedule.body_ends.items():
        depth += (step < first) & (last <= end)
    return depth


def _stored_offsets(schedule: Schedule) -> Ints:
    offsets, groups = schedule.requests.numbers("stored_offset").copy(), schedule.groups
    for root, members in groups.members.items():
        found = root_offset(groups, members, [groups.requests[i].stored_offset for i in members])
        offsets[root] = ABSENT if found is None else found
    return offsets


def _allowed_pools(schedule: Schedule, roots: Ints) -> tuple[NDArray[np.object_], Ints, Mask]:
    """The last three columns of `Buffers`."""
    number = {pool.name: i for i, pool in enumerate(schedule.spec.pools)}
    column = schedule.requests.column("pools")
    named = {i: column[i] for i in schedule.requests.where("pools")}
    named |= {root: group.pools for root, group in schedule.merged.items() if group.pools}
    kinds: dict[tuple[str, ...], int] = {(): 0}
    kind = np.zeros(len(schedule.names), dtype=np.int64)
    kind[list(named)] = [kinds.setdefault(names, len(kinds)) for names in named.values()]
    kind = kind[roots]
    allowed = [tuple(number[name] for name in names) or (0,) for names in kinds]
    return (
        _pick(np.fromiter(allowed, dtype=object), kind),
        _pick(integers(pools[0] for pools in allowed), kind),
        integers(map(len, allowed))[kind] > 1,
    )


def _lcm(one: Ints, other: Ints | int) -> Ints:
    """Least common multiples. One that would overflow is `INT_LIMIT`, which `Problem` refuses."""
    if (largest := int(np.max(other, initial=1))) == 1:
        return one
    if int(one.max(initial=1)) * largest < INT_LIMIT:
        return np.lcm(one, other)
    return integers(min(lcm(a, b), INT_LIMIT) for a, b in np.broadcast(one, other))
