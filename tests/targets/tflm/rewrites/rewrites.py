"""Random tilings, and what TFLite Micro's own interpreter makes of a rewritten model."""

import pytest

from memplan.core.files import Source
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.rewrites.editing import edit
from memplan.targets.tflm.rewrites.operations import operations_of
from memplan.targets.tflm.rewrites.tile.strips import Network, Seam, TiledStretch
from tests.targets.tflm.rewrites.networks import inputs_for

RUNS = 2


def model_of(data):
    return Model(Source("model.tflite", data))


def random_tiling(model, rng, safe_on=()):
    """Its stages and operations. None if no stretch was hit that can be cut."""
    network = Network(model, safe_on)
    layers = [*network.layers, None]
    for _ in range(20):
        stages, start = [], rng.randrange(len(layers)) // 2
        while start < len(layers):
            stop = rng.randint(start, layers.index(None, start))
            if stop > start and (height := network.height(layers[stop - 1].output)) > 1:
                cuts = rng.sample(range(1, height), min(rng.choice([1, 1, 2, 4]), height - 1))
                seam, upward = rng.choice(list(Seam)), rng.random() < 0.5
                sliced = rng.choice([0, 0, 100, 1 << 30])
                stages.append(TiledStretch(start, stop, tuple(sorted(cuts)), seam, upward, sliced))
            start = stop + rng.choice([0, 0, 1, 3])
        if stages and (tiled := network.tiled(stages)):
            return stages, tiled
    return None


def values(data, every_tensor):
    """For each run, by number, the outputs or else all that an operator writes."""
    runtime = pytest.importorskip("tflite_micro", reason="needs the 'tflm' extra").runtime
    model, configs = model_of(data), runtime.InterpreterConfig
    if every_tensor and model.plan:  # the interpreter cannot both obey a plan and keep them all
        data = edit(model, operations_of(model))
    interpreter = runtime.Interpreter.from_bytes(
        data,
        arena_size=(1 << 17) + 2 * sum(tensor.nbytes for tensor in model.tensors),
        intrepreter_config=configs.kPreserveAllTensors
        if every_tensor
        else configs.kAllocationRecording,
    )
    main, results = model.graphs[0], []
    for inputs in inputs_for(model, RUNS):
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        assert not interpreter.invoke()
        found = {number: interpreter.get_output(i) for i, number in enumerate(main.outputs)}
        for node in main.nodes if every_tensor else ():
            found |= {
                number: interpreter.GetTensor(number, 0)["tensor_data"] for number in node.outputs
            }
        results.append({(n, model.tensors[n].name): value.tobytes() for n, value in found.items()})
    return results


def assert_same_values(original, rewritten):
    """Every tensor that survives has its number, its name and its bytes. Returns how many vary."""
    before, after = values(original, True), values(rewritten, True)
    surviving = before[0].keys() & after[0].keys()
    assert {number for number, _ in surviving} >= set(model_of(original).graphs[0].outputs)
    for expected, found in zip(before, after, strict=True):
        assert [key for key in surviving if expected[key] != found[key]] == []
    return sum(before[0][key] != before[1][key] for key in surviving)
