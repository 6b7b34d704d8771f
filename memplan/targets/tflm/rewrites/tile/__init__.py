"""Running a model's fullest layers in strips of rows, so that no whole tensor between them exists.

The strips are ordinary operators in the file. Each costs bytes of the arena's tail, and the rows
that neighbouring strips share are computed twice.
"""

from memplan.core.files import Source
from memplan.core.text import counted, listed
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import model_source
from memplan.passes.step import Candidate, Situation
from memplan.targets.tflm.build import Builds
from memplan.targets.tflm.faults import missing_operators
from memplan.targets.tflm.needs import needs_of
from memplan.targets.tflm.rewrites import pointwise
from memplan.targets.tflm.rewrites.forecast import Forecaster
from memplan.targets.tflm.rewrites.price import Price
from memplan.targets.tflm.rewrites.tile.proposals import Tiling
from memplan.targets.tflm.rewrites.tile.search import Search
from memplan.targets.tflm.rewrites.tile.strips import Network

_MOST_LISTED = 2


def propose(situation: Situation, builds: Builds) -> Candidate | None:
    """If `pointwise` is allowed too, it chooses anew which 1x1 convolutions are dilated."""
    model, estimate = Model.of(model_source(situation.spec, "--tile")), situation.estimate
    network = Network(model, builds.safe_on)
    if not any(network.layers):
        return None
    start = estimate(model.data)
    may_trail = "trail" in situation.passes
    forecaster = Forecaster(model, builds, may_trail, "pointwise" in situation.allowed)
    price = Price.at(start, situation.most_instructions)
    best = Search(network, forecaster, estimate, start, price, situation.effort).run()
    if best is None:
        return None
    choice = pointwise.dilate(model, best.steps, estimate, price, situation.effort)
    if not price.is_gain(start, choice.estimate):
        return None
    words = [_described(best.tiling)]
    if layers := {best.steps[position].operation.origin for position in choice.dilated}:
        words.append(f"{counted(len(layers), 'layer')} now dilated")
    before, after = (
        needs_of(each, builds.sized) for each in (model, Model(Source("model.tflite", choice.data)))
    )
    new_kinds = {op.kind for op in after.operators} - {op.kind for op in before.operators}
    if missing_operators(new_kinds, builds.safe_on):
        return None
    if added := sorted({*after.operators_to_register} - {*before.operators_to_register}):
        words.append(f"the firmware must also register {listed(added)}")
    return Candidate(model=choice.data, cost="; ".join(words))


def _described(tiling: Tiling) -> str:
    if len(tiling) > _MOST_LISTED:
        strips = max(len(stage.cuts) + 1 for stage in tiling)
        layers = sum(stage.stop - stage.start for stage in tiling)
        return f"up to {strips} strips over {layers} layers in {len(tiling)} stretches"
    return listed(
        [
            f"{len(stage.cuts) + 1} strips over {counted(stage.stop - stage.start, 'layer')}"
            for stage in tiling
        ]
    )
