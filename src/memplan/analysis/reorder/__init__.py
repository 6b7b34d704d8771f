"""`--reorder`: the same operators in the order that needs the least memory."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from memplan.analysis.analyze import badness, plan_spec
from memplan.analysis.reorder.dependencies import OperatorGraph
from memplan.core.errors import InputError, Place
from memplan.planning.ordering import best_order
from memplan.planning.planner import SearchOptions
from memplan.pool.request import as_steps
from memplan.spec.model import Spec
from memplan.spec.schedule import spec_faults

_BRIEF = SearchOptions(effort=0.02)
_FEW_OPERATORS = 12
_MOST_ORDERS_SEEN = 20_000
_MOST_ORDERS_PLANNED = 400


def reordered(spec: Spec) -> Spec:
    """The spec in its best order; in the given one, unless another plans smaller."""
    if not spec.ops:
        raise InputError(
            "--reorder needs operators, and this input has none",
            "Give a model, or a spec in the 'ops' form.",
            Place(spec.source.name) if spec.source else None,
        )
    operators = OperatorGraph(spec)
    graph = operators.graph
    found = best_order(graph)
    given = list(range(len(graph.before)))
    best, least = spec, badness(plan_spec(spec, "best", _BRIEF))
    orders = [found.order] if found.order != given else []
    rivals = graph.orders() if 1 < len(given) <= _FEW_OPERATORS else iter(())
    # Alignment or fragmentation can keep the order with the fewest live bytes from being the
    # best to plan, so for a few operators plan any other order that still has a chance.
    hopeful = (
        order for order in islice(rivals, _MOST_ORDERS_SEEN) if max(graph.loads(order)) < least[-1]
    )
    for order in chain(orders, islice(hopeful, _MOST_ORDERS_PLANNED)):
        candidate = _in_order(spec, operators, order)
        if (
            not spec_faults(candidate)
            and (cost := badness(plan_spec(candidate, "best", _BRIEF))) < least
        ):
            best, least = candidate, cost
        if not any(least[:-1]) and least[-1] <= found.live_bytes:
            break
    method = "exact search" if found.exact else "beam search"
    return replace(best, original=spec, rewritten_by=("--reorder", method))


def _in_order(spec: Spec, operators: OperatorGraph, order: Sequence[int]) -> Spec:
    """An `exec_order` follows the operator that had that step; a stored plan is void."""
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
    return replace(spec, ops=[step.op for step in steps], tensors=tensors)
