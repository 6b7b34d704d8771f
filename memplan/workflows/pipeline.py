"""From a spec to an `Analysis`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from memplan.analysis.diagnostics import diagnose
from memplan.analysis.result import Analysis, Move, PoolSummary, Rewrite
from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike
from memplan.pool import arguments
from memplan.pool.layout import TensorLayout
from memplan.pool.schedule import build_pool, outermost_steps
from memplan.spec.model import Operator, Spec
from memplan.spec.tensors import BudgetedPool

Budget = int | str | Mapping[str, int | str]
"""A size, or a size per pool name."""


def analyze_spec(
    spec: Spec, planner: PlannerLike, options: SearchOptions, advise: bool = False
) -> Analysis:
    """Plan and explain. With `advise`, a layout that is over budget gets advice.

    The result's `spec` is the one that was planned: `--reorder` is undone if it does not pay.
    """
    layout, rewrites = plan_spec(spec, planner, options), []
    if spec.original and not layout.interrupted:
        earlier = analyze_spec(replace(spec.original, pools=spec.pools), planner, options)
        (flag, method), moves = spec.rewritten_by, tuple[Move, ...]()
        if flag == "--reorder":
            from memplan.passes.reorder import no_order_fits

            cannot_fit = layout.cannot_fit and no_order_fits(spec)
            if badness(earlier.layout) <= badness(layout):
                spec, layout = replace(earlier.spec, options=spec.options), earlier.layout
            layout = replace(layout, cannot_fit=cannot_fit)
            moves = _moves(earlier.spec.ops, spec.ops)
        rewrite = Rewrite(flag, earlier.peak_bytes, layout.peak_bytes, method, moves)
        rewrites = [*earlier.rewrites, rewrite]
    analysis = replace(explain(spec, layout), rewrites=rewrites)
    if advise and layout.excess_bytes and layout.valid and not layout.interrupted:
        from memplan.workflows import advice

        return replace(analysis, advice=advice.advise(analysis, planner, options))
    return analysis


def _moves(before: Sequence[Operator], after: Sequence[Operator]) -> tuple[Move, ...]:
    was = {id(step.op): step.number for step in outermost_steps(before)}
    return tuple(Move(op.name, number, was[id(op)]) for number, op, _ in outermost_steps(after))


def badness(layout: TensorLayout) -> tuple[bool, int, int]:
    """Orders layouts: safe ones first, then by bytes over capacity, then by peak."""
    return not layout.valid, layout.excess_bytes, layout.peak_bytes


def with_budget(spec: Spec, budget: Budget | None) -> Spec:
    """The spec with the budget in place of its pools' capacities."""
    if budget is None:
        return spec
    names = [pool.name for pool in spec.pools]
    if not isinstance(budget, Mapping):
        if len(names) > 1:
            raise InputError(
                f"{quoted(spec.name)} has {len(names)} pools, so a budget must name its pool",
                f"Write, for example, --budget {names[0]}={budget}.",
            )
        budget = {names[0]: budget}
    for name in arguments.by_name("the budget", budget):
        if name not in names:
            raise InputError(
                f"the budget names an unknown pool, {quoted(name)}", suggest(name, names)
            )
    pools = [
        BudgetedPool(*pool)._replace(capacity=parse_bytes(budget[pool.name]))
        if pool.name in budget
        else pool
        for pool in spec.pools
    ]
    if len(pools) > 1 and spec.original and spec.rewritten_by[0] == "--reorder":
        from memplan.passes.reorder import reordered

        return reordered(replace(spec.original, pools=pools))  # the limits decide what is best
    return replace(spec, pools=pools)


def plan_spec(
    spec: Spec, planner: PlannerLike = "best", options: SearchOptions | None = None
) -> TensorLayout:
    """The verified layout alone, safe or not, without the cost of explaining it."""
    start, end = spec.window or (0, None)
    return build_pool(spec).finalize(planner, start, end, options=options, allow_unsafe=True)


def explain(spec: Spec, layout: TensorLayout) -> Analysis:
    """The figures and diagnostics of a layout, whether planned here or adopted."""
    figures = Analysis(spec, layout, [PoolSummary(pool) for pool in layout.pools])
    return replace(figures, diagnostics=diagnose(figures))
