"""`--reorder`: the same operators in the order that needs the least memory."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from memplan.core.errors import InputError
from memplan.passes.dependencies import OperatorGraph
from memplan.planning.graph import Graph
from memplan.planning.ordering import best_order
from memplan.planning.planner import SearchOptions
from memplan.pool.schedule import spec_faults
from memplan.spec.model import Spec
from memplan.spec.tensors import as_steps
from memplan.workflows.pipeline import badness, plan_spec

_BRIEF = SearchOptions(effort=0.02)
_FEW_OPERATORS = 12
_MOST_ORDERS_SEEN = 20_000
_MOST_ORDERS_PLANNED = 400
_MOST_POOLS = 3
_EXACT = "exact search"


def reordered(spec: Spec) -> Spec:
    """The spec in its best order; in the given one, unless another plans smaller."""
    if not spec.ops:
        raise InputError(
            "--reorder needs operators, and this input has none",
            "Give a model, or a spec in the 'ops' form.",
            spec.place,
        )
    operators = OperatorGraph(spec)
    graph = operators.graph()
    found = best_order(graph)
    given = list(range(len(graph.before)))
    plan = plan_spec(spec, "best", _BRIEF)
    best, least = spec, badness(plan)
    orders = [found.order]
    if len(spec.pools) > 1:  # the least sum may leave the pool that overflows as it was
        full = [pool.spec.name for pool in plan.pools if pool.excess_bytes][:_MOST_POOLS]
        orders += (best_order(operators.graph(name)).order for name in full)
    rivals = graph.orders() if 1 < len(given) <= _FEW_OPERATORS else iter(())
    # Alignment or fragmentation can keep the order with the fewest live bytes from being the
    # best to plan, so for a few operators plan any other order that still has a chance.
    hopeful = (
        order
        for order in islice(rivals, _MOST_ORDERS_SEEN)
        if max(graph.loads(order)) < least[-1] or (len(spec.pools) > 1 and any(least[:-1]))
    )
    for order in chain(orders, islice(hopeful, _MOST_ORDERS_PLANNED)):
        if order == given:
            continue
        candidate = _in_order(spec, operators, order)
        if (
            not spec_faults(candidate)
            and (cost := badness(plan_spec(candidate, "best", _BRIEF))) < least
        ):
            best, least = candidate, cost
        if not any(least[:-1]) and least[-1] <= found.live_bytes:
            break
    method = "beam search"
    if found.exact:
        method = _EXACT if operators.complete else "limited search"
    return replace(best, original=spec, rewritten_by=("--reorder", method))


def no_order_fits(spec: Spec) -> bool:
    """For a result of `reordered` that cannot fit: whether it is proved that no order can."""
    if spec.rewritten_by[1] != _EXACT:
        return False
    operators = OperatorGraph(spec)
    graph = operators.graph()
    if all(op - 1 in earlier for op, earlier in enumerate(graph.before) if op):
        return True  # there is no other order
    limits = {pool.name: pool.capacity for pool in spec.pools if pool.capacity is not None}
    if any(len(request.pools) > 1 for request in spec.tensors):
        alike = len(limits) == len(spec.pools) and len({pool.pad_to for pool in spec.pools}) == 1
        return alike and _exceeds(graph, sum(limits.values()))
    return any(_exceeds(operators.graph(name), limit) for name, limit in limits.items())


def _exceeds(graph: Graph, limit: int) -> bool:
    found = best_order(graph)
    return found.exact and found.live_bytes > limit


def _in_order(spec: Spec, operators: OperatorGraph, order: Sequence[int]) -> Spec:
    """An order or a step's name follows the operator that had that step; a stored plan is void."""
    steps, skipped = list(operators.outermost), operators.skipped
    steps[skipped : skipped + len(order)] = [steps[skipped + unit] for unit in order]
    old_numbers = (n for step in steps for n in range(step.number, step.body_end + 1))
    moved = {old: new for new, old in enumerate(old_numbers, 1)}
    tensors = [
        request._replace(
            orders=request.orders and as_steps(moved.get(step, step) for step in request.orders),
            stored_offset=None,
        )
        for request in spec.tensors
    ]
    names = {moved.get(step, step): name for step, name in spec.step_names.items()}
    return replace(spec, ops=[step.op for step in steps], tensors=tensors, step_names=names)
