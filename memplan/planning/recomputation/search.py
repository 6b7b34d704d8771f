"""The cheapest schedule that can be found for a limit, and how far from the best it may be."""

from typing import NamedTuple

from memplan.planning.recomputation.bounds import least_cost, least_peak
from memplan.planning.recomputation.cuts import CutSearch
from memplan.planning.recomputation.dataflow import Dataflow
from memplan.planning.recomputation.exact import cheapest

_FEW_OPERATORS = 40
_FIT_WORK, _IMPROVE_WORK, _DESCENT_WORK = 60_000_000, 30_000_000, 80_000_000
_STRIDE, _FINEST = 4, 256
"""The descent lowers the peak by 1/4 of its height above the bound at first, and 1/256 at last."""


class Recomputation(NamedTuple):
    schedule: list[int]
    peak_bytes: int
    extra_cost: int
    least_cost: int
    """No schedule within the limit costs less."""
    is_hopeless: bool = False
    """Whether it is proved that no schedule meets the limit."""


def recompute_within(flow: Dataflow, limit: int) -> Recomputation:
    """If no schedule is found that meets the limit, the result is the smallest one found."""
    search, is_hopeless = CutSearch(flow), limit < least_peak(flow)
    if search.peak <= limit:
        return Recomputation(search.schedule, search.peak, 0, 0)
    if is_hopeless or not search.fit(limit, _scaled(_FIT_WORK, flow)):
        search = _descend(flow, limit)
    reached = max(limit, search.peak)
    search.prune(reached)
    search.improve(reached, search.work + _IMPROVE_WORK)
    schedule, bound = search.schedule, least_cost(flow, limit)

    if len(flow) <= _FEW_OPERATORS:
        ceiling = flow.extra_cost(schedule) if reached == limit else None
        outcome = cheapest(flow, limit, ceiling)
        schedule, bound = outcome.schedule or schedule, max(bound, outcome.bound)
        if ceiling is None and outcome.schedule is None:
            is_hopeless |= outcome.is_complete
            schedule = _smallest(flow, schedule)
    peak = max(flow.loads(schedule))
    return Recomputation(schedule, peak, flow.extra_cost(schedule), bound, is_hopeless)


def _scaled(work: int, flow: Dataflow) -> int:
    """A longer flow takes more cuts, and longer to judge each."""
    return work * min(max(len(flow) // 1000, 2), 8) ** 2 // 4


def _descend(flow: Dataflow, limit: int) -> CutSearch:
    """Lower the peak in ever smaller strides, until it meets the limit or will not fall.

    The way down does not depend on the limit, so a peak that is reported can be asked for.
    """
    search, floor = CutSearch(flow), least_peak(flow)
    cuts, peak, stride = search.cuts, search.peak, _STRIDE
    most_work = _scaled(_DESCENT_WORK, flow)
    while peak > max(limit, floor) and stride <= _FINEST and search.work < most_work:
        target = peak - max((peak - floor) // stride, 1)
        if search.fit(target, most_work) or search.peak < peak:
            stride *= 1 if search.peak <= target else 2
            search.prune(search.peak)
            cuts, peak = search.cuts, search.peak
        else:
            search.restore(cuts)
            stride *= 2
    return search


def _smallest(flow: Dataflow, schedule: list[int]) -> list[int]:
    """The exact search for the least peak, by bisection below that of `schedule`."""
    low, high = least_peak(flow), max(flow.loads(schedule))
    while low < high:
        outcome = cheapest(flow, middle := (low + high) // 2, None)
        if outcome.schedule:
            schedule, high = outcome.schedule, max(flow.loads(outcome.schedule))
        elif outcome.is_complete:
            low = middle + 1
        else:
            break
    return schedule
