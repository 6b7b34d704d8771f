"""Marking 1x1 convolutions as dilated, so that their outputs can trail their inputs.

A window of one pixel is the same at any dilation. But CMSIS-NN's kernel for an undilated one makes
several passes over its input, and its general kernel, which is mostly slower, makes one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.core.text import counted
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import model_source
from memplan.passes.step import Candidate, Estimate, Estimator, Situation
from memplan.targets.tflm.build import Builds
from memplan.targets.tflm.rewrites.editing import edit
from memplan.targets.tflm.rewrites.forecast import (
    Forecaster,
    ForecastStep,
    bound,
    fit,
    instructions_in,
    least_head,
)
from memplan.targets.tflm.rewrites.operations import Operation, operations_of
from memplan.targets.tflm.rewrites.price import Price, Rank

_MOST_RETRIED_LAYERS = 8
"""How many layers are tried without their dilation, one by one."""
_MOST_RETRIED_OPERATORS = 1_000
"""How many operators those trials may plan in all."""
_LEAST_RISE = 1.01
"""The ratio between one head that is forecast and the next."""


class DilatedModel(NamedTuple):
    dilated: frozenset[int]
    """Positions in the list of operations."""
    data: bytes
    estimate: Estimate


class Dilation(NamedTuple):
    """The steps to dilate, and the head and the instructions that they are likely to give."""

    dilated: frozenset[int]
    head: int
    instructions: int


def propose(situation: Situation, builds: Builds) -> Candidate | None:
    model, estimate = Model.of(model_source(situation.spec, "shrink")), situation.estimate
    forecaster = Forecaster(model, builds, may_trail=True, may_dilate=True)
    steps = forecaster.whole(operations_of(model)) if forecaster.pointwise else []
    if not _helpful(steps, bound(steps)):
        return None
    start = estimate(model.data)
    price = Price.at(start, situation.most_instructions)
    best = dilate(model, steps, estimate, price, situation.effort)
    if not best.dilated or not price.is_gain(start, best.estimate):
        return None
    return Candidate(model=best.data, cost=cost_of_dilating(len(best.dilated)))


def cost_of_dilating(count: int) -> str:
    return f"{counted(count, 'layer')} dilated, so as to run on CMSIS-NN's general kernel"


def dilate(
    model: Model, steps: Sequence[ForecastStep], estimate: Estimator, price: Price, effort: float
) -> DilatedModel:
    """The best that was found for these steps at this price, with the fewest layers dilated."""
    tried: dict[frozenset[int], DilatedModel] = {}

    def rank(choice: DilatedModel) -> tuple[Rank, int]:
        return price.rank_of(choice.estimate), len(choice.dilated)

    def best_with(dilated: frozenset[int]) -> DilatedModel:
        count = instructions_in(step.forms[i in dilated] for i, step in enumerate(steps))
        if not tried or (dilated not in tried and count <= price.most_instructions):
            data = edit(model, with_dilated(steps, dilated))
            tried[dilated] = DilatedModel(dilated, data, estimate(data))
        return min(tried.values(), key=rank)

    best_with(forecast(steps, price).dilated)
    best = best_with(_helpful(steps, bound(steps)))
    # Without its dilation, each of these would need more than the whole head.
    needed = _helpful(steps, best.estimate.layout.peak_bytes)
    best = best_with(needed)
    optional = sorted(best.dilated - needed, key=lambda i: (steps[i].live, i))
    retries = min(_MOST_RETRIED_LAYERS, _MOST_RETRIED_OPERATORS // len(steps))
    for position in optional[: round(effort * retries)]:
        best = best_with(best.dilated - {position})
    return best


def forecast(steps: Sequence[ForecastStep], price: Price) -> Dilation:
    """The best at this price.

    From the least head, it tries higher ones in which more layers fit undilated, for as long as the
    instructions that they would save could be worth the bytes.
    """
    undilated = instructions_in(step.forms[0] for step in steps)
    head, forms = least_head(steps)
    found = []
    while True:
        dilated = frozenset(i for i, form in enumerate(forms) if form is not steps[i].forms[0])
        found.append(Dilation(dilated, head, instructions_in(forms)))
        best = min(found, key=lambda each: price.rank(each.head, each.instructions))
        heads = (
            size
            for step in map(steps.__getitem__, dilated)
            for size in (step.least(step.forms[0]), step.live + step.forms[0].scratch)
            if size > head
        )
        if (needed := min(heads, default=None)) is None:
            return best
        head = max(needed, int(head * _LEAST_RISE))
        if price.rank(head, undilated) >= price.rank(best.head, best.instructions):
            return best
        forms = fit(steps, head) or forms


def with_dilated(steps: Sequence[ForecastStep], dilated: frozenset[int]) -> list[Operation]:
    return [step.in_form(step.forms[position in dilated]) for position, step in enumerate(steps)]


def _helpful(steps: Sequence[ForecastStep], head: int) -> frozenset[int]:
    """The steps that need more than this head as they are, and less if they are dilated."""
    return frozenset(
        position
        for position, step in enumerate(steps)
        if step.least(step.forms[0]) > max(head, step.least(step.forms[-1]))
    )
