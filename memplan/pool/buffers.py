"""One buffer for each tensor or group that needs memory, with everything its members ask for."""

from collections.abc import Container, Iterator, Sequence
from math import lcm
from typing import NamedTuple
from weakref import WeakKeyDictionary

from memplan.core.errors import Fault, InputError, MemplanError, suggest
from memplan.core.limits import INT_LIMIT
from memplan.core.text import quoted
from memplan.core.units import align_up
from memplan.planning.planner import Policy, RefusalError
from memplan.pool.groups import Groups
from memplan.pool.lifetimes import lifetime
from memplan.spec.tensors import PoolSpec, TensorRequest, Window


class Buffer(NamedTuple):
    root: int
    first: int
    last: int
    size: int
    alignment: int
    """What members ask for outright."""
    natural_alignment: int
    """That of the members which leave alignment to the default; 0 if there are none."""
    pad_to: int
    pin: int | None
    pools: tuple[str, ...]
    weight_gradient: bool

    def extent_in(self, pool: PoolSpec) -> int:
        if self.pad_to == pool.pad_to == 1:
            return self.size
        return align_up(self.size, lcm(self.pad_to, pool.pad_to))

    def alignment_in(self, pool: PoolSpec) -> int:
        if not self.natural_alignment:
            return self.alignment
        return lcm(self.alignment, pool.alignment or self.natural_alignment)


_MADE: WeakKeyDictionary[Groups, tuple[Window, dict[Policy, list[Buffer]]]] = WeakKeyDictionary()


def make_buffers(groups: Groups, window: Window, policy: Policy) -> list[Buffer]:
    """The buffers, in the order of their roots. The groups must be free of faults.

    Planners that are compared on the same groups share them, for as long as the groups last.
    """
    if groups not in _MADE or _MADE[groups][0] != window:
        _MADE[groups] = window, {}
    made = _MADE[groups][1]
    if policy not in made:
        made[policy] = _buffers(groups, window, policy)
    return list(made[policy])


def _buffers(groups: Groups, window: Window, policy: Policy) -> list[Buffer]:
    buffers = []
    for index, request in enumerate(groups.requests):
        if not request.lifespan or request.view_of or request.in_place:
            continue
        if index in groups.members:
            live = lifetime(groups.sharing(index), window, policy)
            request, natural = _merged(groups, index, policy.obeys_stored_plan)
        else:
            live = lifetime((request,), window, policy)
            natural = 0 if request.alignment else request.natural_alignment
        if live is None:
            continue
        pin = request.offset
        if pin is None and policy.obeys_stored_plan:
            pin = request.stored_offset
        elif pin is not None and pin % policy.alignment:
            raise RefusalError(
                f"the pin of {quoted(request.name)} at offset {pin} cannot be honoured: this "
                f"planner's framework aligns every tensor to {policy.alignment} bytes",
                "Move the pin, or use another planner, such as 'best'.",
                request.place,
            )
        buffers.append(
            Buffer(
                index,
                *live,
                request.nbytes,
                lcm(request.alignment or 1, policy.alignment),
                natural,
                lcm(request.pad_to, policy.pad_to),
                pin,
                request.pools,
                request.weight_gradient,
            )
        )
    return buffers


def _merged(groups: Groups, root: int, stored_plan: bool = False) -> tuple[TensorRequest, int]:
    """One request that meets all of a group's, and the group's natural alignment."""
    indices = groups.members[root]
    members = groups.sharing(root)
    natural = [member.natural_alignment for member in members if not member.alignment]
    stored = [member.stored_offset if stored_plan else None for member in members]
    merged = TensorRequest(
        members[0].name,
        size=max(groups.links[i].delta + groups.links[i].span for i in indices),
        alignment=lcm(*(member.alignment or 1 for member in members)),
        pad_to=lcm(*(member.pad_to for member in members)),
        offset=root_offset(groups, indices, [member.offset for member in members]),
        stored_offset=root_offset(groups, indices, stored),
        pools=_common_pools(members),
        weight_gradient=members[0].weight_gradient,
    )
    return merged, lcm(*natural) if natural else 0


def root_offset(groups: Groups, members: Sequence[int], pins: Sequence[int | None]) -> int | None:
    """The root's offset as implied by those given for a group's members, which must agree."""
    found: tuple[int, TensorRequest] | None = None
    for index, pin in zip(members, pins, strict=True):
        if pin is None:
            continue
        request, link = groups.requests[index], groups.links.get(index)
        delta = link.delta if link else 0
        if pin < delta:
            raise InputError(
                f"{quoted(request.name)} is at offset {pin}, but lies {delta} bytes into its base",
                f"Use an offset of {delta} or more.",
                request.place,
            )
        if found and found[0] != pin - delta:
            raise InputError(
                f"{quoted(request.name)} is at offset {pin}, but shares a buffer with "
                f"{quoted(found[1].name)}, whose offset puts it at {found[0] + delta}",
                "Make the offsets agree, or give only one.",
                request.place,
            )
        found = found or (pin - delta, request)
    return found[0] if found else None


def _common_pools(members: Sequence[TensorRequest]) -> tuple[str, ...]:
    tied = [member for member in members if member.pools]
    pools = tied[0].pools if tied else ()
    for member in tied:
        pools = tuple(pool for pool in pools if pool in member.pools)
        if not pools:
            raise InputError(
                f"{quoted(member.name)} shares a buffer with {quoted(tied[0].name)}, "
                "but their pools disagree",
                "Name the pool on the group's root only.",
                member.place,
            )
    return pools


def request_faults(
    groups: Groups, pools: Sequence[PoolSpec], excused: Container[str] = ()
) -> Iterator[Fault]:
    """Everything that would keep these requests from becoming buffers, in any window."""
    yield from groups.faults
    names = [pool.name for pool in pools]
    for request in groups.requests:
        if request.orders is None and request.lifespan and not request.lifespan.is_long:
            if request.name not in excused:
                yield request.fault(
                    f"{quoted(request.name)} has no 'exec_order'",
                    "List the steps that touch it, such as [0, 1], or give it 'lifespan: max'.",
                )
        elif request.dims and request.nbytes >= INT_LIMIT:
            yield request.fault(
                f"{quoted(request.name)} takes 2^62 bytes or more", "Check its dims for a slip."
            )
        for pool in request.pools:
            if pool not in names:
                yield request.fault(f"unknown pool {quoted(pool)}", suggest(pool, names))
    for root in groups.members:
        try:
            _merged(groups, root)
        except MemplanError as error:
            yield from error.faults
