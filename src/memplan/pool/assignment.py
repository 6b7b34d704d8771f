"""Sharing buffers out among the pools, and planning each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Planner, Policy, SearchOptions
from memplan.pool.buffers import Buffer, make_buffers
from memplan.pool.groups import Groups
from memplan.pool.layout import Demand, PoolLayout, fill_pool
from memplan.pool.request import PoolSpec, Window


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
    layouts = []
    for pool in pools:
        own = [b for b in buffers if (b.pools[0] if b.pools else pools[0].name) == pool.name]
        layout = fill_pool(pool, own).plan(planner, replace(options, budget=pool.capacity))
        layouts.append(PoolLayout.of(pool, own, layout))
    if planner.policy != Policy():
        plain = make_buffers(groups, window, Policy())
        layouts = [_measured_against(plain, pool) for pool in layouts]
    return Assignment(layouts, True, any(pool.cannot_fit for pool in layouts))


def _measured_against(plain: Sequence[Buffer], pool: PoolLayout) -> PoolLayout:
    """A framework's rounding and holding count in its peak, but not in the bound."""
    roots = {buffer.root for buffer in pool.buffers}
    own = [buffer for buffer in plain if buffer.root in roots]
    problem = fill_pool(pool.spec, own).problem()
    return pool._replace(demand=Demand(own, problem), lower_bound_bytes=lower_bound(problem))
