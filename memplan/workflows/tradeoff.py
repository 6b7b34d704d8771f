"""`tradeoff`: the passes that work toward a budget, run at several budgets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from memplan.core.errors import InputError, UnsafeLayoutError, suggest
from memplan.core.text import quoted
from memplan.passes.base import PASSES, Proposal, get_passes
from memplan.targets.usage import Judgement, pool_part
from memplan.workflows.job import Job
from memplan.workflows.pipeline import Pipeline


class Point(NamedTuple):
    """A plan that was made. `price` is its extra cost, or the bytes that it moves out."""

    budget_bytes: int
    """A budget that gives this plan."""
    peak_bytes: int
    price: int
    changes: int
    """How many reruns or transfers it has."""


class Curve(NamedTuple):
    name: str
    """That of its pass."""
    points: Sequence[Point]
    """From the input as it is, each smaller and costlier than the one before."""
    total_cost: int | None
    """For `recompute`, that of running every operator once."""


class Tradeoff(NamedTuple):
    name: str
    pool: str | None
    """The one whose peak is traded, if there are several."""
    curves: Sequence[Curve]


def find_tradeoff(
    job: Job, pool: str | None, count: int, tell: Callable[[str], None] = lambda activity: None
) -> Tradeoff:
    """A curve of up to `count` plans for each such pass of the job; if it has none, for all."""
    spec, priced = job.spec, [each for each in get_passes(PASSES) if each.needs_budget]
    pool = spec.pools[0].name if pool is None else pool
    if pool not in (names := [each.name for each in spec.pools]):
        raise InputError(f"--pool names an unknown pool, {quoted(pool)}", suggest(pool, names))
    index = names.index(pool)
    chosen = [each for each in priced if each.name in job.passes]
    chosen = chosen or [each for each in priced if each.applies(spec)] or priced[-1:]
    for each in chosen:
        each.require(spec)
    job = replace(job, passes=job.passes - {each.name for each in priced})
    layout = Pipeline(job).plan(job.planner).layout
    if not layout.valid:
        remedy = "Correct that first. 'memplan analyze' shows the details."
        raise UnsafeLayoutError(f"the layout is unsafe: {layout.first_hazard()}", remedy)
    most = layout.pools[index].peak_bytes

    def plan(name: str, budget: int) -> tuple[Point, Proposal, Judgement]:
        tell(f"Trying --{name} at {budget:,} B")
        pipeline = Pipeline(replace(job, passes=job.passes | {name}, budget={pool: budget}))
        layout, _, judgement, *_ = pipeline.plan(job.planner)
        proposal = pipeline.stages().proposal_of(name)
        return Point(budget, layout.pools[index].peak_bytes, *_price(proposal)), proposal, judgement

    curves = []
    for each in chosen:
        least, proposal, _ = plan(each.name, 0)
        budgets = {least.peak_bytes + (most - least.peak_bytes) * i // count for i in range(count)}
        plans = (plan(each.name, budget) for budget in budgets if budget < most)
        fitting = [point for point, _, judged in plans if pool_part(pool) not in judged.exceeded]
        total = proposal.recomputed.total_cost if proposal.recomputed else None
        curves.append(
            Curve(each.name, [Point(most, most, 0, 0), *_pareto_front(fitting, most)], total)
        )
    return Tradeoff(spec.name, pool if len(spec.pools) > 1 else None, curves)


def _price(proposal: Proposal) -> tuple[int, int]:
    if proposal.recomputed:
        return proposal.recomputed.extra_cost, len(proposal.recomputed.reruns)
    assert proposal.offloaded
    return proposal.offloaded.moved_bytes, len(proposal.offloaded.transfers)


def _pareto_front(points: Sequence[Point], peak: int) -> Iterator[Point]:
    for point in sorted(points, key=lambda point: (point.price, point.peak_bytes, point)):
        if point.peak_bytes < peak:
            peak = point.peak_bytes
            yield point
