"""The forms that kernels fail on. Each outcome in `fault_layers` was seen on an emulated core."""

import json
import math
from itertools import product

import pytest

from memplan.core.files import Source
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.build import HOST, portable_builds, possible_builds, sdk_builds
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.overlaps import trails_of
from tests.targets.tflm import arena_layers
from tests.targets.tflm.arena_models import Graph, build
from tests.targets.tflm.fault_layers import FORMS, biases, dense_after, svdf, weights
from tests.targets.tflm.rewrites.networks import Network
from tests.targets.tflm.trail_layers import SAME, VALID


def model_of(graph):
    return Model(Source("model.tflite", build(graph)))


def codes(model, device, kernels=None, sdk="upstream"):
    return {note.code for note in findings(model, possible_builds(device, kernels, sdk))}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_named_on_just_the_kernels_that_fail_on_it(name):
    graph, code, failing = FORMS[name]
    builds = {
        "reference": ("cortex-m4", "reference"),
        "dsp": ("cortex-m4", None),
        "mve": ("cortex-m55", None),
    }
    for kernels, device in builds.items():
        assert codes(model_of(graph), *device) == ({code} if kernels in failing else set())


@pytest.mark.parametrize("earlier", range(6))
def test_a_dense_layer_halts_unless_four_scratch_buffers_come_before_its_own(earlier):
    """These average pools ask for scratch with DSP, and not in plain C or with MVE."""
    model = model_of(dense_after(earlier))
    assert codes(model, "cortex-m4") == ({"may-halt"} if earlier < 4 else set())
    assert codes(model, "cortex-m3") == codes(model, "cortex-m55") == {"may-halt"}
    assert not codes(model, "cortex-m4", "reference")
    assert not codes(model, "cortex-m4", sdk="edge-impulse")


def test_a_note_names_the_first_operator_and_the_outputs_of_all():
    graph = dense_after(2, layers=3)
    (note,) = findings(model_of(graph), possible_builds("cortex-m4", sdk="upstream"))
    assert note.message.startswith("The operator 'FULLY_CONNECTED_2' fails an assertion")
    assert "The same holds for 1 more." in note.message
    assert note.tensors == tuple(f"#{outputs[0]}" for _, _, outputs, _ in graph.ops[2:4])


def test_arduinos_library_has_no_assertions():
    model = model_of(FORMS["depthwise, batch of 2"].graph)
    halting = {name for name in sdk_builds("cortex-m4") if codes(model, "cortex-m4", sdk=name)}
    assert halting == {"edge-impulse", "zephyr-3.7", "zephyr-4.1", "zephyr-4.4"}


@pytest.mark.parametrize(
    ("name", "severity", "exit_code"),
    [
        ("int16 transposed, no bias", "error", 1),
        ("minimum, one value a row", "warning", 0),
        ("dense, five dimensions", "warning", 0),
    ],
)
def test_a_finding_is_a_diagnostic(run, write, name, severity, exit_code):
    path = write(build(FORMS[name].graph), "m.tflite")
    result = run("analyze", path, "--device", "cortex-m4", "--format", "json")
    found = {(each["code"], each["severity"]) for each in json.loads(result.stdout)["diagnostics"]}
    assert (FORMS[name].code, severity) in found
    assert result.exit_code == exit_code


def test_public_models_have_findings_only_for_their_quantized_state(public_data):
    stateful = "lstm_int8", "micro_speech_lstm", "dtln_noise_suppression", "scrambled_8bit"
    paths = list(public_data.glob("*models/*.tflite"))
    assert paths
    for path in paths:
        model = Model(Source(path.name, path.read_bytes()))
        notes = findings(model, [HOST, *portable_builds("cortex-m4", sdk="upstream")])
        expected = {"results-differ"} if path.stem.endswith(stateful) else set()
        assert {note.code for note in notes} == expected, path


@pytest.mark.parametrize(
    ("layer", "differs"),
    [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM-int8", True),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM-int16", True),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM-float32", False),
        ("SVDF-int8", True),
        ("SVDF-int16", False),
    ],
)
def test_state_that_cmsis_nn_treats_differently_gets_a_warning(run, write, layer, differs):
    """These follow from CMSIS-NN's source. The model still loads and runs, so it still fits."""
    model = Model(Source("model.tflite", data := arena_layers.model(layer, 0)))
    assert codes(model, "cortex-m4") == ({"results-differ"} if differs else set())
    assert not codes(model, "cortex-m4", "reference") and not codes(model, "esp32")
    result = run("analyze", write(data, "m.tflite"), "--device", "nrf52840", "--sdk", "upstream")
    assert result.exit_code == 0 and ("warning[results-differ]" in result.stdout) == differs


def test_an_svdf_says_when_the_zero_point_of_its_state_is_ignored():
    for zero_point, words in (0, "wraps around"), (-13, "zero point CMSIS-NN ignores"):
        model = model_of(svdf(True, "int8", zero_point=zero_point))
        (note,) = findings(model, possible_builds("cortex-m4", sdk="upstream"))
        assert words in note.message


def long_convolution(channels, bias=None, bias_type=0):
    g = Graph()
    operands = [g.input([1, 1, 1, channels], "int16"), weights(g, [2, 1, 1, channels])]
    options = [VALID, 1, 1, 0, 1, 1, bias_type]
    g.apply("CONV_2D", operands + biases(g, 2, bias), [1, 1, 1, 2], options=options)
    return model_of(g)


def test_an_int16_convolution_without_a_bias_is_named_where_its_sum_can_overflow():
    assert 512 * 127 * 32768 < 2**31 <= 513 * 128 * 32768
    for build_of in ["cortex-m4"], ["esp32"], ["cortex-m4", "reference", "zephyr-4.1"]:
        assert codes(long_convolution(513), *build_of) == {"results-differ"}
        assert not codes(long_convolution(512), *build_of)
        assert not codes(long_convolution(513, "int64"), *build_of)
        assert not codes(long_convolution(513, bias_type=2), *build_of)  # it asks for 32 bits
    assert not codes(long_convolution(513), "cortex-m4", "reference")


def one_row(kind, width, size, stride, padding, channels=1, filters=2):
    net = Network(0)
    x, window = net.image(1, width, channels), ([1, size], [1, stride], padding)
    if kind == "CONV_2D":
        net.conv(x, filters, *window)
    else:
        net.depthwise(x, *window, times=filters // channels)
    return Model(Source("model.tflite", build(net)))


def one_row_kernel(width, size, stride, padding):
    """The columns that `arm_convolve_1_x_n_s8` wrongly copies for its last windows, or omits."""
    count = -(-width // stride) if padding == SAME else (width - size) // stride + 1
    total = (count - 1) * stride + size - width
    pad, uneven = max(total, 0) // 2, int(math.fmod(total, 2))
    if 2 * pad + uneven != total:
        return {"failure"}
    left, right = (max(-(-n // stride), 1) if n else 0 for n in (pad, pad + uneven))
    if left + right > count or not right:
        return set()
    start = stride * (count - right) - pad
    copied = range(start, start + size - 1)
    return set(copied) ^ set(range(start, min(start + (right - 1) * stride + size, width)))


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_every_layer_that_the_kernel_for_one_row_gets_wrong_is_named(kind):
    seen = set()
    for layer in product(range(12, 20), range(2, 9), (4, 8), (SAME, VALID)):
        model, wrong = one_row(kind, *layer), one_row_kernel(*layer)
        assert not codes(model, "cortex-m4")
        named = codes(model, "cortex-m55")
        if wrong:
            is_past = "failure" not in wrong and max(wrong) >= layer[0]
            assert named == {"reads-past-input" if is_past else "unread-columns"}
            assert not (is_past and trails_of(model, portable_builds("cortex-m4")))
            seen |= named
        else:
            assert "unread-columns" not in named
    assert len(seen) == 2


@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (2, 2), (2, 4)])
def test_a_depthwise_layer_that_keeps_its_own_kernel_is_not_named(channels, filters):
    model = one_row("DEPTHWISE_CONV_2D", 17, 7, 4, SAME, channels, filters)
    assert not codes(model, "cortex-m55")
