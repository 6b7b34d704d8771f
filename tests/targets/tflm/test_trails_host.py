"""Each rule of overlap in TFLite Micro's own interpreter, which has the reference kernels."""

import pytest

from memplan.targets.tflm.build import HOST, build_for
from memplan.targets.tflm.overlaps import LIBRARIES
from tests.targets.tflm.trail_layers import SAME, Layer

runtime = pytest.importorskip("tflite_micro", reason="needs the 'tflm' extra").runtime

VARIED = "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED GATHER MAX_POOL_2D"
CASES = [(kind, *pair) for kind, rule in LIBRARIES["reference"].items() for pair in rule.types]
# These keep a margin: for `memcpy`, for rounding, or for what a compiler may reorder.
INEXACT = (
    "CONCATENATION GATHER RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SQUEEZE STRIDED_SLICE"
)
WITH_MARGIN = {
    ("DEQUANTIZE", "int16", "float32"),
    *(("QUANTIZE", "float32", narrower) for narrower in ("int8", "int16")),
}


def layers(case):
    return [Layer(*case, seed) for seed in range(30 if case[0] in VARIED.split() else 6)]


def may_miss_the_image(layer):
    """All of a dilated window's taps can lie in the padding."""
    options = layer.model.graphs[0].nodes[0].options
    is_dilated = max(options.get("dilation_h", 1), options.get("dilation_w", 1)) > 1
    return is_dilated and options["padding"] == SAME


def outputs(layer, distances):
    interpreter = runtime.Interpreter.from_bytes(layer.placed(distances), arena_size=1 << 22)
    results = []
    for values in layer.inputs:
        for index, value in enumerate(values):
            interpreter.set_input(value, index)
        assert not interpreter.invoke()
        results.append(interpreter.get_output(0).tobytes())
    return results


@pytest.mark.parametrize("case", sorted(CASES), ids="-".join)
def test_the_output_is_right_wherever_the_rule_allows(case):
    tried = 0
    for layer in layers(case):
        expected = outputs(layer, {})
        assert len(set(expected)) > 1 or may_miss_the_image(layer)
        for distances in layer.allowed([HOST]):
            assert outputs(layer, distances) == expected, (layer.graph.ops, distances)
            tried += 1
    assert tried


def is_exact(layer, distance):
    """Rules count the first element too, though nothing is written before it is read.

    So they are exact where the second element lags as far, as a neighbour in the input does.
    """
    is_row = layer.graph.shape(layer.output)[-1] > 1
    return not may_miss_the_image(layer) and (is_row or distance.least > 0)


@pytest.mark.parametrize(
    "case",
    sorted(case for case in {*CASES} - WITH_MARGIN if case[0] not in INEXACT.split()),
    ids="-".join,
)
def test_the_output_is_wrong_one_element_closer(case):
    tried = 0
    for layer in layers(case):
        for distance in layer.distances([HOST]):
            if is_exact(layer, distance):
                closer = {
                    distance.tensor: distance.least
                    - layer.model.tensors[distance.tensor].element_bytes
                }
                assert outputs(layer, closer) != outputs(layer, {}), (layer.graph.ops, distance)
                tried += 1
    assert tried


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("kind", sorted(LIBRARIES["cmsis-nn"]))
def test_a_device_allows_nothing_that_its_reference_kernels_do_not(core, kind):
    for pair in LIBRARIES["cmsis-nn"][kind].types:
        for layer in layers((kind, *pair)):
            for distance in layer.distances([build_for(core)]):
                assert any(
                    (wider.tensor, wider.multiple) == (distance.tensor, 1)
                    and wider.least <= distance.least <= distance.most <= wider.most
                    for wider in layer.distances([HOST])
                )
