"""`--offload`: move tensors out of their pool between distant uses, which gives them gaps.

A tensor and its group move as one; `pool/transfers.py` has the rules for that.
It holds its bytes for `Spec.lookahead` steps after a use and
before the next, while they are copied. A long-lived tensor may also stay out from its last use
until its first in the next iteration, but only if nothing less will do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from memplan.core.columns import integers
from memplan.core.errors import InputError, suggest
from memplan.core.text import bytes_text, counted, quoted
from memplan.core.units import format_bytes
from memplan.formats.plans import SavedOrder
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
from memplan.pool.schedule import Schedule
from memplan.pool.transfers import WRONG_TRANSFER, Idle, TransferRules, root_of
from memplan.spec.model import Note, Spec
from memplan.spec.tensors import Gap, Transfer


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
            least_bytes += first.least_bytes if search.moves_what_it_frees else 0
            is_hopeless |= first.shortfall > 0

    offloaded = Offloaded(
        tuple(sorted(transfers, key=lambda transfer: (transfer.out, transfer.back))),
        None if layout.excess_bytes else least_bytes,
    )
    return Proposal(
        layout.spec, _method(offloaded), nothing_fits=lambda: is_hopeless, offloaded=offloaded
    )


def restore(schedule: Schedule, saved: SavedOrder) -> Iterator[Proposal]:
    """A saved plan is checked with the transfers that it lists, be they right or wrong."""
    if saved.transfers is None:
        yield propose(schedule)
        return
    rules, faults = TransferRules(schedule), list[tuple[Transfer, str]]()
    by_idle_time: dict[Idle, list[Transfer]] = {}
    for each in saved.transfers:
        if each.tensor not in schedule.index:
            raise InputError(
                f"the plan lists a transfer of {quoted(each.tensor)}, "
                f"but {quoted(schedule.spec.name)} has no such tensor",
                suggest(
                    each.tensor, schedule.index, "Give the options that the plan was made with."
                ),
            )
        if idle := rules.idle_time_around(root_of(schedule, each), each.out, each.back):
            by_idle_time.setdefault(idle, []).append(each)
        else:
            faults.append((each, "its buffer is not idle between those steps"))
    for idle, listed in by_idle_time.items():
        if fault := rules.fault(idle, listed):
            faults.append((listed[0], fault))
    spec = _with_gaps(schedule, [listed[0] for listed in by_idle_time.values()])
    notes = [*spec.notes, *(_wrong(*fault) for fault in faults)]
    offloaded = Offloaded(tuple(saved.transfers), None)
    yield Proposal(replace(spec, notes=notes), _method(offloaded), offloaded=offloaded)


def _wrong(transfer: Transfer, fault: str) -> Note:
    message = (
        f"The transfer of {quoted(transfer.tensor)} ({bytes_text(transfer.size)}, "
        f"{transfer.steps}) is wrong: {fault}. Make the plan again."
    )
    return Note(WRONG_TRANSFER, "error", message, (transfer.tensor,))


def _method(offloaded: Offloaded) -> str:
    if not offloaded.transfers:
        return "no tensor is moved"
    count = counted(len(offloaded.transfers), "transfer")
    return f"{count}, {format_bytes(offloaded.moved_bytes)} moved"


class _Candidate(NamedTuple):
    """One stretch for which a group could be out. It has a transfer for each run of bytes."""

    transfers: list[Transfer]
    moved_bytes: int
    freed_bytes: int


class _PoolSearch:
    def __init__(self, schedule: Schedule, pool: PoolLayout) -> None:
        self._schedule, self._pool = schedule, pool
        self.is_exact = pool.demand.is_plain and not schedule.body_ends
        """Whether the search knows exactly what each transfer frees, so that its bounds hold."""
        self.found: dict[int, Offloading] = {}
        self._all = list(self._candidates())
        self._within = [
            each for each in self._all if each.transfers[0].last_use < each.transfers[0].next_use
        ]
        self.moves_what_it_frees = all(each.moved_bytes == each.freed_bytes for each in self._all)
        """False if padding is freed too. The search's bound then does not limit the bytes moved."""

    def _candidates(self) -> Iterator[_Candidate]:
        rules, pool = TransferRules(self._schedule), self._pool
        for root, extent in zip(
            pool.declared.root.tolist(), pool.demand.size.tolist(), strict=True
        ):
            for idle in rules.idle_times(root) if extent else ():
                if transfers := rules.transfers(idle):
                    moved = sum(each.size for each in transfers)
                    yield _Candidate(transfers, moved, moved if root in pool.pieces else extent)

    def attempt(self, target: int) -> Attempt[list[Transfer]]:
        candidates = self._within
        found = self._solve(candidates, target)
        if found.shortfall and len(self._all) > len(candidates):
            candidates = self._all
            found = self._solve(candidates, target)
        self.found[target] = found
        chosen = [transfer for i in found.chosen for transfer in candidates[i].transfers]
        return Attempt(_with_gaps(self._schedule, chosen), chosen, target + found.shortfall)

    def _solve(self, candidates: Sequence[_Candidate], target: int) -> Offloading:
        live, (start, end) = self._pool.live, self._schedule.window
        firsts = integers(each.transfers[0].out + 1 for each in candidates)
        backs = integers(each.transfers[0].back for each in candidates)
        edges = np.unique(np.concatenate([[start], live.steps, firsts, backs]))
        edges = edges[edges <= end]
        totals = held_at(self._pool.demand, live, edges)
        starts, stops = edges.searchsorted(firsts), edges.searchsorted(backs)
        stops += len(edges) * (backs < firsts)
        laps = starts == len(edges)  # it is out only from the next iteration's start
        sizes = integers(each.freed_bytes for each in candidates)
        absences = Absences(starts - laps * len(edges), stops - laps * len(edges), sizes)
        return offload_within(absences, totals - target)


def _with_gaps(schedule: Schedule, transfers: Sequence[Transfer]) -> Spec:
    (start, end), gaps = schedule.window, dict[int, tuple[Gap, ...]]()
    for root, out, back in {(root_of(schedule, t), t.out, t.back) for t in transfers}:
        away = [Gap(out + 1, back - 1)] if out < back else [Gap(start, back - 1), Gap(out + 1, end)]
        for i in schedule.groups.group_of(root):
            gaps[i] = tuple(sorted([*gaps.get(i, ()), *(g for g in away if g.first <= g.last)]))
    tensors = schedule.spec.tensor_columns.without("stored_offset")
    return replace(schedule.spec, tensors=tensors.with_values("gaps", gaps))


PASS = Pass(
    "offload",
    "Move tensors to another memory between their uses: --offload.",
    has_free_schedule,
    propose,
    lambda _: "It holds only if tensors are moved out and back as listed (--offload).",
    only_if_better=True,
    require=partial(require_free_schedule, "--offload"),
    restore=restore,
    needs_budget=True,
    most_advised=30_000,
)
