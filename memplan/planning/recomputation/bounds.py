"""What no schedule can beat. Both bounds look at each operator's first run by itself."""

from heapq import nlargest
from itertools import accumulate

from memplan.planning.recomputation.dataflow import NEW, Dataflow

_STAGES = 16


def least_peak(flow: Dataflow) -> int:
    """An operator needs its own operands, and all that is read later and cannot be made again."""
    changes = [0] * (len(flow) + 1)
    kept = _irreplaceable(flow)
    for value, size in enumerate(flow.sizes):
        if kept[value]:
            changes[flow.producers[value] + (flow.over[value] != NEW)] += size
            changes[flow.last_reads[value] + 1] -= size
    return max(
        live
        + flow.adjustments[op]
        + sum(flow.sizes[v] for v in flow.reads[op] if not kept[v])
        + sum(flow.sizes[v] for v in flow.writes[op] if not kept[v] and flow.over[v] == NEW)
        for op, live in enumerate(accumulate(changes[:-1]))
    )


def least_cost(flow: Dataflow, limit: int) -> int:
    """What an operator has too much of must be dropped, and its producers run again.

    Choosing those producers is a knapsack, and this is its fractional optimum, at the fullest few
    operators. It ignores what the producers need in turn, so it is weak for tight limits.
    """
    loads, kept = flow.loads(range(len(flow))), _irreplaceable(flow)
    best = 0
    for stage in nlargest(_STAGES, range(len(flow)), key=loads.__getitem__):
        freed: dict[int, int] = {}
        for value, (op, last) in enumerate(zip(flow.producers, flow.last_reads, strict=True)):
            if op < stage < last and not kept[value] and value not in flow.reads[stage]:
                freed[op] = freed.get(op, 0) + flow.sizes[value]
        excess, cost = loads[stage] - limit, 0
        for op in sorted(filter(freed.get, freed), key=lambda op: flow.costs[op] / freed[op]):
            if excess <= 0:
                break
            cost += -(-flow.costs[op] * min(excess, freed[op]) // freed[op])
            excess -= freed[op]
        best = max(best, cost)
    return best


def _irreplaceable(flow: Dataflow) -> list[bool]:
    """For each value, whether it can never be made a second time."""
    kept = [True] * len(flow.sizes)
    for op, values in enumerate(flow.writes):
        lost = any(flow.over[value] != NEW and kept[flow.over[value]] for value in values)
        for value in values:
            kept[value] = lost or not flow.repeatable[op]
    return kept
