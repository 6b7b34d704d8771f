"""`--reorder`: the same operators in the order that needs the least memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.formats.plans import SavedOrder
from memplan.passes.base import Move, Pass, Proposal
from memplan.passes.dependencies import OperatorGraph
from memplan.planning.graph import Graph
from memplan.planning.ordering import best_order
from memplan.planning.planner import SearchOptions
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import Schedule
from memplan.spec.model import Spec, number_steps
from memplan.spec.tensors import Gap, PoolSpec, as_steps, step_of

_BRIEF = SearchOptions(effort=0.02)
_FEW_OPERATORS = 12
_MOST_ORDERS_SEEN = 20_000
_MOST_ORDERS_PLANNED = 400
_MOST_POOLS = 3


def propose(schedule: Schedule) -> Proposal:
    """The spec in its best order; in the given one, unless another plans smaller."""
    limited, pools = schedule.spec.pools, list(schedule.spec.pools)
    if len(pools) == 1:  # the best order is the same for any limit
        pools = [pools[0]._replace(capacity=None)]
    operators = OperatorGraph(schedule)
    graph = operators.graph()
    found = best_order(graph)
    best = given = list(range(len(graph.before)))
    plan = plan_layout(schedule.changed(pools=pools), "best", _BRIEF)
    least, orders = plan.cost, [found.order]
    if len(pools) > 1:  # the least sum may leave the pool that overflows as it was
        full = [i for i, pool in enumerate(plan.pools) if pool.excess_bytes][:_MOST_POOLS]
        orders += (best_order(operators.graph(pool)).order for pool in full)
    rivals = graph.orders() if 1 < len(given) <= _FEW_OPERATORS else iter(())
    # The graph counts whole buffers. With gaps or trails, its figures rule no order out.
    is_plain = not _may_share_bytes(schedule)
    # Alignment or fragmentation can keep the order with the fewest live bytes from being the
    # best to plan, so for a few operators plan any other order that still has a chance.
    seen: Iterable[Sequence[int]] = islice(rivals, _MOST_ORDERS_SEEN)
    is_every_order = _is_chain(graph)
    if not is_plain:
        seen = sorted(seen, key=lambda order: max(graph.loads(order)))
        is_every_order = is_every_order or 0 < len(seen) <= _MOST_ORDERS_PLANNED
    hopeful = (
        list(order)
        for order in seen
        if not is_plain
        or max(graph.loads(order)) < least[-1]
        or (len(pools) > 1 and any(least[:-1]))
    )
    tried = [plan]
    for order in chain(orders, islice(hopeful, _MOST_ORDERS_PLANNED)):
        if order == given:
            continue
        candidate = Schedule(replace(_in_order(operators, order, "").spec, pools=pools))
        if not candidate.faults:
            layout = plan_layout(candidate, "best", _BRIEF)
            tried += [] if is_plain else [layout]
            if layout.cost < least:
                best, least = order, layout.cost
        if is_plain and not any(least[:-1]) and least[-1] <= found.live_bytes:
            break
    if not is_plain:
        if not is_every_order or not operators.complete:
            return _in_order(operators, best, "limited search")
        is_hopeless = _is_chain(graph) or all(_cannot_fit(layout, limited) for layout in tried)
        return _in_order(operators, best, "exact search")._replace(nothing_fits=lambda: is_hopeless)
    if not found.exact or not operators.complete:
        return _in_order(operators, best, "limited search" if found.exact else "beam search")

    def nothing_fits() -> bool:
        if _is_chain(graph):
            return True
        limits = {i: pool.capacity for i, pool in enumerate(limited) if pool.capacity is not None}
        if plan.has_choice:
            alike = len(limits) == len(pools) and len({pool.pad_to for pool in pools}) == 1
            return alike and found.live_bytes > sum(limits.values())
        return any(_exceeds(operators.graph(pool), limit) for pool, limit in limits.items())

    return _in_order(operators, best, "exact search")._replace(nothing_fits=nothing_fits)


def _may_share_bytes(schedule: Schedule) -> bool:
    """Whether, in some order, a buffer may not be whole or an output may trail."""
    if schedule.spec.trim and schedule.groups.members:
        return True
    return bool(schedule.ops.where("trail") or any(map(schedule.requests.where, ("gaps", "trail"))))


def _is_chain(graph: Graph) -> bool:
    """Whether each operator must follow the one before it, so that no other order exists."""
    return all(op - 1 in earlier for op, earlier in enumerate(graph.before) if op)


def _cannot_fit(layout: TensorLayout, limited: Sequence[PoolSpec]) -> bool:
    """A single pool is planned without its limit."""
    if len(limited) > 1:
        return layout.cannot_fit
    return limited[0].capacity is not None and layout.lower_bound_bytes > limited[0].capacity


def _restore(schedule: Schedule, saved: SavedOrder) -> Iterator[Proposal]:
    """The order that a saved plan records. Without one, the best order and then the input's."""
    operators = OperatorGraph(schedule)
    steps, names = operators.outermost, [step.op.name for step in operators.outermost]
    ranks: list[int] | None = None
    if len(set(names)) == len(names) and sorted(saved.names) == sorted(names):
        turn = {name: i for i, name in enumerate(saved.names)}
        ranks = [turn[name] for name in names]
    elif saved.moves is not None and (not saved.names or sorted(saved.names) == sorted(names)):
        ranks = [saved.moves.get(step.number, step.number) for step in steps]
    before = operators.graph().before
    if ranks is None:
        yield propose(schedule)
        yield _in_order(operators, range(len(before)), "the input's own order")
        return
    order = [i - operators.skipped for i in sorted(range(len(steps)), key=ranks.__getitem__)]
    done: set[int] = set()
    for turn_taken, unit in enumerate(order, -operators.skipped):
        is_movable = 0 <= unit < len(before)
        if not (before[unit] <= done if is_movable else unit == turn_taken):
            raise InputError(
                f"the layout's order runs {quoted(names[unit + operators.skipped])} at a step "
                "where this input does not allow it",
                "Use the layout that was made for this input.",
                schedule.spec.place,
            )
        done.add(unit)
    movable = order[operators.skipped :][: len(before)]
    yield _in_order(operators, movable, "the order that the layout records")


def _require_operators(spec: Spec) -> None:
    if not spec.ops:
        raise InputError(
            "--reorder needs operators, and this input has none",
            "Give a model, or a spec in the 'ops' form.",
            spec.place,
        )


def _condition(spec: Spec) -> str:
    order = ", ".join(step.op.name for step in number_steps(spec.ops))
    return f"It holds only if the operators run in this order (--reorder): {order}."


def _exceeds(graph: Graph, limit: int) -> bool:
    found = best_order(graph)
    return found.exact and found.live_bytes > limit


def _in_order(operators: OperatorGraph, order: Sequence[int], method: str) -> Proposal:
    """The spec in this order. Uses and step names move with their operators; a stored plan goes."""
    spec, steps, skipped = operators.spec, list(operators.outermost), operators.skipped
    steps[skipped : skipped + len(order)] = [steps[skipped + unit] for unit in order]
    old_numbers = (n for step in steps for n in range(step.number, step.body_end + 1))
    moved = {old: new for new, old in enumerate(old_numbers, 1)}
    if any(old != new for old, new in moved.items()):
        tensors = spec.tensor_columns.without("stored_offset")
        orders = tensors.column("orders")
        followed = {
            i: as_steps(moved.get(s, s) for s in orders[i]) for i in tensors.where("orders")
        }
        gaps = {i: tuple(_moved_gaps(operators, i, moved)) for i in tensors.where("gaps")}
        spec = replace(
            spec,
            ops=[step.op for step in steps],
            tensors=tensors.with_values("orders", followed).with_values("gaps", gaps),
            step_names={moved.get(step, step): name for step, name in spec.step_names.items()},
        )
    return Proposal(spec, method, tuple(Move(op.name, moved[was], was) for was, op, _ in steps))


def _moved_gaps(operators: OperatorGraph, tensor: int, moved: Mapping[int, int]) -> Iterator[Gap]:
    """Each end of a gap stays as far from the uses on its side. A gap left with no steps goes."""
    for gap in operators.spec.tensors[tensor].gaps:
        before, after = operators.uses_around(tensor, gap)
        first, last = (step_of(end, operators.whole) for end in gap[:2])
        if before:
            first += max(moved.get(step, step) for step in before) - max(before)
        if after:
            last += min(moved.get(step, step) for step in after) - min(after)
        if first <= last:
            yield gap._replace(first=first, last=last)


PASS = Pass(
    "reorder",
    "Run the operators in a better order: --reorder.",
    lambda spec: bool(spec.ops),
    propose,
    _condition,
    only_if_better=True,
    require=_require_operators,
    restore=_restore,
)
