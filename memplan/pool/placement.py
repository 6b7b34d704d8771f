"""Sharing buffers out among the pools, and planning each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.core.errors import MAX_FAULTS, Fault, InputError, MemplanError, suggest
from memplan.core.text import quoted
from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Planner, Policy, SearchOptions
from memplan.pool.buffers import Buffer, make_buffers, root_offset
from memplan.pool.groups import Groups
from memplan.pool.layout import Demand, PoolLayout, fill_pool
from memplan.spec.tensors import PoolSpec, Window


class Assignment(NamedTuple):
    pools: list[PoolLayout]
    optimal: bool
    cannot_fit: bool


def assign(
    groups: Groups,
    window: Window,
    pools: Sequence[PoolSpec],
    planner: Planner,
    options: SearchOptions,
) -> Assignment:
    buffers = make_buffers(groups, window, planner.policy)
    has_choice = any(len(buffer.pools) > 1 for buffer in buffers)
    if has_choice:
        layouts, fits, proved = _choose(groups, buffers, pools, planner, options)
    else:
        layouts, fits, proved = _plan_each(buffers, pools, planner, options), True, True
    if planner.policy != Policy():
        plain = {buffer.root: buffer for buffer in make_buffers(groups, window, Policy())}
        layouts = [_measured_against(plain, pool) for pool in layouts]
        proved = not has_choice  # a framework's rules bind no other planner
    cannot_fit = (proved and not fits) or any(pool.cannot_fit for pool in layouts)
    return Assignment(layouts, proved and fits, cannot_fit)


def _plan_each(
    buffers: Sequence[Buffer], pools: Sequence[PoolSpec], planner: Planner, options: SearchOptions
) -> list[PoolLayout]:
    tied: dict[str, list[Buffer]] = {pool.name: [] for pool in pools}
    for buffer in buffers:
        tied[buffer.pools[0] if buffer.pools else pools[0].name].append(buffer)
    layouts = []
    for pool, own in zip(pools, tied.values(), strict=True):
        layout = fill_pool(pool, own).plan(planner, replace(options, budget=pool.capacity))
        layouts.append(PoolLayout.of(pool, own, layout))
        if layout.stop == "interrupted":
            options = SearchOptions(effort=0)
    return layouts


def _choose(
    groups: Groups,
    buffers: Sequence[Buffer],
    pools: Sequence[PoolSpec],
    planner: Planner,
    options: SearchOptions,
) -> tuple[list[PoolLayout], bool, bool]:
    from memplan.pool.spilling import spill
    from memplan.pool.spilling.choices import Choices

    touches = [_touches(groups, buffer) for buffer in buffers]
    trial, proved = spill(Choices(buffers, touches, pools, planner, options), options)
    homes = trial.homes.tolist()
    layouts = [
        PoolLayout.of(
            pool, [b for b, home in zip(buffers, homes, strict=True) if home == i], layout
        )
        for i, (pool, layout) in enumerate(zip(pools, trial.layouts, strict=True))
    ]
    return layouts, trial.fits, proved and not trial.cost[0]


def _touches(groups: Groups, buffer: Buffer) -> int:
    """How many steps use the buffer. In a trace, or with no orders, any step of its life may."""
    members = groups.sharing(buffer.root)
    steps = {step for member in members for step in member.orders or ()}
    if steps and not any(member.continuous for member in members):
        return len(steps)
    return min(buffer.last - buffer.first + 1, 1 << 32)


def _measured_against(plain: Mapping[int, Buffer], pool: PoolLayout) -> PoolLayout:
    """A framework's rounding and holding count in its peak, but not in the bound."""
    own = [plain[buffer.root] for buffer in pool.buffers if buffer.root in plain]
    problem = fill_pool(pool.spec, own).problem()
    return replace(pool, demand=Demand(own, problem), demand_bound=lower_bound(problem))


def adopt_offsets(
    groups: Groups,
    buffers: Sequence[Buffer],
    pools: Sequence[PoolSpec],
    offsets: Mapping[str, int],
    pool_of: Mapping[str, str],
) -> list[PoolLayout]:
    """Verify `offsets`, given by tensor name. They replace any pins."""
    names = dict.fromkeys(request.name for request in groups.requests)
    faults = [
        Fault(
            f"there is an offset for {quoted(name)}, but no such tensor",
            suggest(name, names, "Use the layout that was made for this input."),
        )
        for name in [name for name in offsets if name not in names][:MAX_FAULTS]
    ]
    placed: dict[str, tuple[list[Buffer], list[int]]] = {pool.name: ([], []) for pool in pools}
    for buffer in buffers:
        if len(faults) >= MAX_FAULTS:
            break
        try:
            own, found = placed[_pool(groups, buffer, pools[0].name, pool_of)]
            found.append(_offset(groups, buffer, offsets))
            own.append(buffer if buffer.pin is None else buffer._replace(pin=None))
        except MemplanError as error:
            faults += error.faults
    if faults:
        raise InputError.of(faults)
    layouts = []
    for pool in pools:
        own, found = placed[pool.name]
        layouts.append(PoolLayout.of(pool, own, fill_pool(pool, own).adopt(found)))
    return layouts


def _offset(groups: Groups, buffer: Buffer, offsets: Mapping[str, int]) -> int:
    root = groups.requests[buffer.root]
    if members := groups.members.get(buffer.root):
        given = [offsets.get(groups.requests[i].name) for i in members]
        offset = root_offset(groups, members, given)
    else:
        offset = offsets.get(root.name)
    if offset is None and buffer.size:
        raise InputError(
            f"{quoted(root.name)} has no offset",
            "A layout gives one to every tensor that takes memory. To plan one, use 'analyze'.",
            root.place,
        )
    return offset or 0


def _pool(groups: Groups, buffer: Buffer, default: str, pool_of: Mapping[str, str]) -> str:
    root, allowed = groups.requests[buffer.root], buffer.pools or (default,)
    pool = pool_of.get(root.name, allowed[0] if len(allowed) == 1 else None)
    if pool not in allowed:
        where = "no pool" if pool is None else f"pool {quoted(pool)}"
        raise InputError(
            f"the layout puts {quoted(root.name)} in {where}",
            f"Give it a 'pool' that the tensor allows: {', '.join(allowed)}.",
            root.place,
        )
    return pool
