"""From a schedule to a verified layout: by a planner, or with offsets that were found elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from memplan.core.columns import ABSENT, Ints, Ragged, integers
from memplan.core.errors import MAX_FAULTS, Fault, InputError, suggest
from memplan.core.text import quoted
from memplan.planning.layout import check_layout, pins_overlap, run_planner
from memplan.planning.planner import NO_POLICY, Planner, RefusalError, SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool.buffers import Buffers, make_buffers
from memplan.pool.groups import root_offset
from memplan.pool.layout import GIVEN, PoolLayout, TensorLayout
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec


def plan_layout(
    schedule: Schedule,
    planner: PlannerLike = "best",
    options: SearchOptions | None = None,
    *,
    keep_interrupted: bool = False,
) -> TensorLayout:
    """Share the buffers out among the pools, and plan each. The layout may be unsafe.

    Ctrl-C raises `KeyboardInterrupt`, unless the caller asks for the best plan so far.
    """
    planner, options = get_planner(planner), options or SearchOptions()
    pools, buffers = _pools_of(schedule.spec), make_buffers(schedule, planner.policy)
    if has_choice := buffers.has_choice.any():
        from memplan.pool.spilling.choices import Choices
        from memplan.pool.spilling.search import spill

        choices = Choices(buffers, _touches(schedule, buffers), pools, planner, options)
        trial, proved = spill(choices, options)
        homes, layouts, fits = trial.homes, trial.layouts, trial.fits
        shares, proved = buffers.split(homes, len(pools)), proved and not trial.cost[0]
    else:
        homes, layouts, fits, proved = buffers.preferred, [], True, True
        shares = buffers.split(homes, len(pools))
        for pool, own in zip(pools, shares, strict=True):
            budgeted = replace(options, budget=pool.capacity)
            layouts.append(run_planner(planner, own.problem_in(pool), budgeted))
            if layouts[-1].stop == "interrupted":
                options = SearchOptions(effort=0)
    if not keep_interrupted and any(layout.stop == "interrupted" for layout in layouts):
        raise KeyboardInterrupt

    declared: Sequence[Buffers | None] = [None] * len(pools)
    if planner.policy != NO_POLICY:
        plain = make_buffers(schedule)
        declared = plain.split(homes[buffers.root.searchsorted(plain.root)], len(pools))
        proved = not has_choice  # a framework's rules bind no other planner
        for pool, own, asked, layout in zip(pools, shares, declared, layouts, strict=True):
            if asked and not layout.valid:
                _refuse_crowded_pins(planner, pool, own, asked)
    planned = list(map(PoolLayout, pools, shares, layouts, declared))
    cannot_fit = (proved and not fits) or any(pool.cannot_fit for pool in planned)
    return TensorLayout(
        planner.name, planner.policy, schedule, planned, proved and fits, cannot_fit
    )


def _refuse_crowded_pins(planner: Planner, pool: PoolSpec, own: Buffers, asked: Buffers) -> None:
    """Pins that are safe as `asked` may collide once a framework pads or holds their tensors."""
    pinned = own.select(np.isin(own.root, asked.root[asked.pin >= 0]))
    if pins_overlap(pinned.problem_in(pool)) and not pins_overlap(asked.problem_in(pool)):
        raise RefusalError(
            f"planner {quoted(planner.name)} cannot honour these pins: its framework pads "
            "tensors or holds them longer, so that pinned ones would overlap",
            "Move the pins, or use another planner, such as 'best'.",
        )


def _pools_of(spec: Spec) -> list[PoolSpec]:
    return [pool._replace(alignment=pool.alignment or spec.alignment) for pool in spec.pools]


def _touches(schedule: Schedule, buffers: Buffers) -> Ints:
    """How many steps use each buffer. In a trace, or with no orders, any step of its life may."""
    orders, roots = schedule.orders, schedule.groups.per_tensor("root")
    touches = Ragged.gathered(len(roots), roots[orders.rows], orders.values).lengths
    touches[roots[schedule.requests.where("continuous")]] = 0
    touches = touches[buffers.root]
    return np.where(touches, touches, np.minimum(buffers.last - buffers.first + 1, 1 << 32))


def adopt_layout(
    schedule: Schedule, offsets: Mapping[str, int], pool_of: Mapping[str, str]
) -> TensorLayout:
    """Verify `offsets`, given by tensor name. They replace any pins.

    `pool_of` names the pool of each tensor that has a choice.
    """
    pools, buffers = _pools_of(schedule.spec), make_buffers(schedule)
    faults = [
        Fault(
            f"there is an offset for {quoted(name)}, but no such tensor",
            suggest(name, schedule.index, "Use the layout that was made for this input."),
        )
        for name in [name for name in offsets if name not in schedule.index][:MAX_FAULTS]
    ]
    homes, found = [], {}
    for root, size, allowed in zip(
        buffers.root.tolist(), buffers.size.tolist(), buffers.allowed, strict=True
    ):
        if len(faults) >= MAX_FAULTS:
            break
        try:
            homes.append(_given_pool(schedule, root, allowed, pool_of))
            found[root] = _given_offset(schedule, root, size, offsets)
        except InputError as error:
            faults += error.faults
    if faults:
        raise InputError.of(faults)

    unpinned = replace(buffers, pin=np.full(len(buffers), ABSENT))
    layouts = [
        PoolLayout(
            pool, own, check_layout(own.problem_in(pool), [found[i] for i in own.root.tolist()])
        )
        for pool, own in zip(pools, unpinned.split(integers(homes), len(pools)), strict=True)
    ]
    fixed = not buffers.has_choice.any()
    cannot_fit = fixed and any(pool.cannot_fit for pool in layouts)
    return TensorLayout(GIVEN, NO_POLICY, schedule, layouts, fixed, cannot_fit)


def _given_offset(schedule: Schedule, root: int, size: int, offsets: Mapping[str, int]) -> int:
    names, groups = schedule.names, schedule.groups
    if members := groups.members.get(root):
        offset = root_offset(groups, members, [offsets.get(names[i]) for i in members])
    else:
        offset = offsets.get(names[root])
    if offset is None and size:
        raise InputError(
            f"{quoted(names[root])} has no offset",
            "A layout gives one to every tensor that takes memory. To plan one, use 'analyze'.",
            schedule.requests[root].place,
        )
    return offset or 0


def _given_pool(
    schedule: Schedule, root: int, allowed: Sequence[int], pool_of: Mapping[str, str]
) -> int:
    pools, given = schedule.spec.pools, pool_of.get(schedule.names[root])
    for number in allowed:
        if pools[number].name == given or (given is None and len(allowed) == 1):
            return number
    where = "no pool" if given is None else f"pool {quoted(given)}"
    raise InputError(
        f"the layout puts {quoted(schedule.names[root])} in {where}",
        f"Give it a 'pool' that the tensor allows: {', '.join(pools[i].name for i in allowed)}.",
        schedule.requests[root].place,
    )
