import memplan
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import embed, offsets_of
from memplan.workflows.scratch_room import alternatives
from tests.tflite import models


def test_other_plans_are_safe_and_win_back_room_from_kernel_scratch(write, real):
    wins = 0
    for seed in range(60):
        data = models.build(models.random_graph(seed, scratch=True))
        analysis = memplan.analyze(memplan.load(write(data, "model.tflite")))
        spec, model, before = analysis.spec, Model(analysis.spec.source), real(data)
        first = real(embed(model, spec, offsets_of(analysis.layout)))
        if overhead := first.head - analysis.peak_bytes:
            others = [
                real(embed(model, spec, plan)) for _, plan in alternatives(analysis, overhead)
            ]
            assert all(other.outputs == before.outputs for other in others)
            least = min(other.head for other in others)
            assert least <= before.head
            wins += least < min(first.head, before.head)
    assert wins
