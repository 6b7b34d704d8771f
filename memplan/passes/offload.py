"""`--offload`: move tensors out of their pool between distant uses, which gives them gaps.

A tensor and its group move as one. It holds its bytes for `Spec.lookahead` steps after a use and
before the next, while they are copied. A long-lived tensor may also stay out from its last use
until its first in the next iteration, but only if nothing less will do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from memplan.core.columns import integers
from memplan.core.text import counted
from memplan.core.units import format_bytes
from memplan.passes.base import Offloaded, Pass, Proposal
from memplan.passes.fitting import (
    Attempt,
    fit_pool,
    has_free_schedule,
    held_at,
    planned,
    require_free_schedule,
)
from memplan.planning.offloading import Absences, Offloading, offload_within
from memplan.pool.layout import PoolLayout
from memplan.pool.lifetimes import uses
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec
from memplan.spec.tensors import Gap, Transfer, Window


def propose(schedule: Schedule) -> Proposal:
    layout, transfers = planned(schedule), list[Transfer]()
    if not layout.excess_bytes:
        return Proposal(schedule.spec, "it fits as it is", offloaded=Offloaded((), 0))
    least_bytes, is_hopeless = 0, False
    for pool, own in enumerate(layout.pools):
        if not layout.pools[pool].excess_bytes:
            continue
        search = _PoolSearch(layout.schedule, layout.pools[pool])
        is_whole_problem = search.is_exact and not layout.has_choice
        layout, chosen = fit_pool(layout, pool, search.attempt)
        transfers += chosen or ()
        if is_whole_problem and (first := search.found.get(own.capacity_bytes or 0)):
            least_bytes += first.least_bytes
            is_hopeless |= first.shortfall > 0

    offloaded = Offloaded(
        tuple(sorted(transfers, key=lambda transfer: (transfer.out, transfer.back))),
        None if layout.excess_bytes else least_bytes,
    )
    method = f"{counted(len(transfers), 'transfer')}, {format_bytes(offloaded.moved_bytes)} moved"
    return Proposal(
        layout.spec,
        method if transfers else "no tensor is moved",
        nothing_fits=lambda: is_hopeless,
        offloaded=offloaded,
    )


class _PoolSearch:
    def __init__(self, schedule: Schedule, pool: PoolLayout) -> None:
        self._schedule, self._pool = schedule, pool
        self.is_exact = pool.demand.is_plain
        """Whether every transfer is considered at its true worth, so that the bounds hold."""
        self.found: dict[int, Offloading] = {}
        roots = pool.declared.root[pool.demand.size > 0].tolist()
        self._all = [transfer for root in roots for transfer in _transfers_of(schedule, root)]
        self._within = [each for each in self._all if each.last_use < each.next_use]

    def attempt(self, target: int) -> Attempt[list[Transfer]]:
        candidates = self._within
        found = self._solve(candidates, target)
        if found.shortfall and len(self._all) > len(candidates):
            candidates = self._all
            found = self._solve(candidates, target)
        self.found[target] = found
        chosen = [candidates[i] for i in found.chosen]
        return Attempt(_with_gaps(self._schedule, chosen), chosen, target + found.shortfall)

    def _solve(self, candidates: Sequence[Transfer], target: int) -> Offloading:
        live, (start, end) = self._pool.live, self._schedule.window
        firsts = integers(t.out + 1 for t in candidates)
        backs = integers(t.back for t in candidates)
        edges = np.unique(np.concatenate([[start], live.steps, firsts, backs]))
        edges = edges[edges <= end]
        totals = held_at(self._pool.demand, live, edges)
        starts, stops = edges.searchsorted(firsts), edges.searchsorted(backs)
        stops += len(edges) * (backs < firsts)
        laps = starts == len(edges)  # it is out only from the next iteration's start
        roots = integers(self._schedule.index[t.tensor] for t in candidates)
        sizes = self._pool.demand.size[self._pool.declared.root.searchsorted(roots)]
        absences = Absences(starts - laps * len(edges), stops - laps * len(edges), sizes)
        return offload_within(absences, totals - target)


def _transfers_of(schedule: Schedule, root: int) -> Iterator[Transfer]:
    """Every way to move a group out between two of its uses."""
    members, end = schedule.members(root), schedule.last_step
    lookahead, is_lasting = schedule.spec.lookahead, any(m.lifespan.is_long for m in members)
    if any(m.continuous or m.gaps or (m.lifespan.is_long and not m.orders) for m in members):
        return  # its uses are not all known, or the user has seen to it
    busy = [(step, step) for member in members for step in uses(member, schedule.window)]
    busy += (steps for member in members for steps in member.busy)
    if any(member.held for member in members):
        busy.append((end, end))
    size = schedule.merged[root].size if root in schedule.merged else schedule.sizes.item(root)
    transfer, stretches = partial(Transfer, schedule.names[root], size), _joined(busy)
    for (_, last), (following, _) in pairwise(stretches):
        if following - last > 2 * lookahead + 1:
            yield transfer(last, last + lookahead, following - lookahead, following)
    if is_lasting and stretches:
        last, following, period = stretches[-1][1], stretches[0][0], end + 1
        if following + period - last > 2 * lookahead + 1:
            out, back = (last + lookahead) % period, (following - lookahead) % period
            yield transfer(last, out, back, following)


def _joined(ranges: Sequence[Window]) -> list[Window]:
    joined: list[Window] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return joined


def _with_gaps(schedule: Schedule, transfers: Sequence[Transfer]) -> Spec:
    (start, end), gaps = schedule.window, dict[int, tuple[Gap, ...]]()
    for name, _, _, out, back, _ in transfers:
        away = [Gap(out + 1, back - 1)] if out < back else [Gap(start, back - 1), Gap(out + 1, end)]
        root = schedule.index[name]
        for i in schedule.groups.members.get(root, (root,)):
            gaps[i] = tuple(sorted([*gaps.get(i, ()), *(g for g in away if g.first <= g.last)]))
    tensors = schedule.spec.tensor_columns.without("stored_offset")
    return replace(schedule.spec, tensors=tensors.with_values("gaps", gaps))


PASS = Pass(
    "offload",
    "Move tensors out between distant uses: --offload.",
    has_free_schedule,
    propose,
    lambda _: "It holds only if tensors are moved out and back as listed (--offload).",
    only_if_better=True,
    require=partial(require_free_schedule, "--offload"),
    needs_limit=True,
    most_advised=30_000,
)
