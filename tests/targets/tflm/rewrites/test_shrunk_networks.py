"""`pointwise` and `tile` through `shrink`, with the results run in TFLite Micro's interpreter."""

import pytest

import memplan
from memplan.targets.tflm.build import build_for, portable_builds
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.instructions import ranking_instructions
from tests.targets.tflm.arena_models import build
from tests.targets.tflm.arenas import arena_of_file
from tests.targets.tflm.rewrites.networks import NONE, Network
from tests.targets.tflm.rewrites.rewrites import assert_same_values, model_of, values


@pytest.fixture
def shrink(write, monkeypatch):
    """It does not compare outputs itself, so a fault cannot hide behind a dropped step."""
    monkeypatch.setattr("memplan.targets.tflm.host.interpreter.is_installed", lambda: False)

    def shrunk(data, device="cortex-m4", **options):
        found = memplan.shrink(memplan.load(write(data, "in.tflite")), device=device, **options)
        assert values(found.data, False) == values(data, False)
        return found

    return shrunk


def costs(found):
    return {step.name: step.cost for step in found.steps}


def dilated(data):
    nodes = model_of(data).graphs[0].nodes
    return [i for i, node in enumerate(nodes) if node.options.get("dilation_w", 1) > 1]


def separable():
    """Only its first 1x1 convolution is at the peak."""
    net = Network(0)
    x = net.conv(net.image(24, 24, 8), 16, 1)
    net.conv(net.conv(net.depthwise(x, stride=2), 16, 1), 8, 1)
    return build(net)


def late_peak(type="int8"):
    """A residual block that widens, behind layers that need little."""
    net = Network(1, type)
    x = net.conv(net.pool(net.conv(net.image(32, 32, 1), 2), "AVERAGE_POOL_2D"), 8)
    y = net.conv(net.depthwise(net.conv(x, 64, 1)), 8, 1, activation=NONE)
    net.conv(net.each("ADD", x, y), 4, stride=2)
    return build(net)


def test_only_the_layer_at_the_peak_is_dilated(shrink):
    found = shrink(separable())
    assert dilated(found.data) == [0]
    assert costs(found)["pointwise"].startswith("1 layer dilated")
    assert found.after_bytes < shrink(separable(), skip=["pointwise"]).after_bytes - 4000


def slowdown(found, data, device="cortex-m4"):
    counts = [
        ranking_instructions(model_of(each), build_for(device)) for each in (data, found.data)
    ]
    return 100 * (counts[1] / counts[0] - 1)


def narrow_pointwise():
    """With so few channels, the general kernel spends most of its time on copying windows."""
    net = Network(0)
    net.conv(net.conv(net.image(32, 32, 2), 4, 1), 2, 1)
    return build(net)


def test_dilation_stays_within_the_allowed_slowdown(shrink):
    data = narrow_pointwise()
    within, free = shrink(data, skip=["tile"]), shrink(data, skip=["tile"], max_slowdown=500)
    assert slowdown(within, data) <= 20 < slowdown(free, data)
    assert free.after_bytes < within.after_bytes


def test_a_tighter_limit_gets_a_cheaper_tiling(shrink):
    data = late_peak()
    tight, usual = (shrink(data, "cortex-m55", tile=True, max_slowdown=most) for most in (5, 20))
    assert slowdown(tight, data, "cortex-m55") <= 5 < slowdown(usual, data, "cortex-m55") <= 20
    assert "tile" in costs(tight) and usual.after_bytes < tight.after_bytes


def test_many_instructions_are_not_spent_on_few_bytes(shrink):
    """An output that is there throughout leaves the convolutions a small share of the arena."""
    net = Network(0)
    net.outputs.append(net.input([60_000], "int8"))
    net.conv(net.conv(net.image(32, 32, 2), 4, 1), 2, 1)
    assert "pointwise" in shrink(build(net), skip=["tile"], max_slowdown=500).dropped


@pytest.mark.parametrize("options", [{"kernels": "reference"}, {"device": "esp32"}], ids=str)
def test_only_cmsis_nn_gets_dilation(shrink, options):
    assert dilated(shrink(separable(), tile=True, **options).data) == []


@pytest.mark.parametrize(
    ("type", "device", "kernels"),
    [
        ("int8", "cortex-m4", "cmsis-nn"),
        ("int8", "cortex-m55", "cmsis-nn"),
        ("int8", "esp32-s3", "esp-nn"),
        ("int16", "cortex-m3", "cmsis-nn"),
        ("float32", "cortex-m4", "reference"),
    ],
)
def test_a_peak_in_the_middle_is_tiled(shrink, type, device, kernels):
    data = late_peak(type)
    found = shrink(data, device, kernels=kernels, sdk="upstream", tile=True)
    *_, untiled, tiled = found.steps
    assert tiled.name == "tile" and tiled.bytes < 0.9 * untiled.bytes
    assert "strips over" in tiled.cost and "register AddConcatenation" in tiled.cost
    assert arena_of_file(found.data, build_for(device, kernels)).smallest == found.after_bytes
    assert assert_same_values(data, found.data)


def test_a_1d_network_is_tiled(shrink):
    net = Network(0)
    x = net.along(net.series(64, 4), lambda x: net.conv(x, 96, [1, 5]))
    x = net.along(x, lambda x: net.pool(x, size=[4, 1], stride=[4, 1]), axis=2)
    *_, untiled, tiled = (found := shrink(build(net), tile=True, max_slowdown=100)).steps
    assert tiled.name == "tile" and tiled.bytes < 0.9 * untiled.bytes
    assert assert_same_values(build(net), found.data)


@pytest.mark.parametrize("step", ["pointwise", "trail"])
def test_tiling_does_without_a_skipped_step(shrink, step):
    found = shrink(late_peak(), tile=True, skip=[step])
    assert "tile" in costs(found) and step not in costs(found)
    assert dilated(found.data) == []


def test_a_tiling_is_kept_where_the_runtime_plans_it_as_well(shrink, public_data):
    data = (public_data / "models" / "person_detect.tflite").read_bytes()
    untiled, tiled = (shrink(data, "esp32-s3", tile=tile) for tile in (False, True))
    assert tiled.after_bytes < untiled.after_bytes < untiled.before_bytes


def test_strips_that_cost_more_tail_than_they_save_are_not_made(shrink):
    net = Network(2)
    net.depthwise(net.conv(net.image(4, 2, 4), 128), stride=2)
    assert "tile" in shrink(build(net), tile=True).dropped


@pytest.mark.parametrize(
    ("name", "untiled", "tiled"),
    [
        ("person_detect", 64_000, 50_624),
        ("pretrainedResnet_quant", 39_296, 34_384),
        ("vww_96_int8", 63_968, 56_864),
    ],
)
def test_public_models_need_no_more_than_is_known_to_do(shrink, public_data, name, untiled, tiled):
    data = (public_data / "models" / f"{name}.tflite").read_bytes()
    found = shrink(data, sdk="upstream", tile=True)
    assert found.steps[-2].bytes <= untiled and found.after_bytes <= tiled
    assert assert_same_values(data, found.data)


@pytest.mark.parametrize(("width", "size"), [(257, 7), (256, 3)])
def test_no_strip_gets_the_faulty_kernel_for_one_row(shrink, width, size):
    net = Network(0)
    net.conv(net.conv(net.conv(net.image(4, width, 1), 64, 1), 8, [1, size], [1, 4]), 2, 1)
    assert "tile" in costs(shrink(build(net), "cortex-m4", kernels="reference", tile=True))
    found = shrink(build(net), "cortex-m4", tile=True)
    assert not list(findings(model_of(found.data), portable_builds("cortex-m4")))


def test_layers_for_an_accelerator_are_neither_dilated_nor_overlapped(shrink):
    assert dilated(shrink(separable(), "cortex-m33").data)
    found = shrink(separable(), "efr32mg24", tile=True)
    assert not dilated(found.data)
    assert "trail" not in costs(shrink(separable(), "efr32mg24"))


def test_a_plan_for_portable_esp_nn_is_unsafe_for_its_assembly(shrink, run, write):
    found = shrink(separable(), "esp32", sdk="upstream")
    assert "trail" in costs(found) and found.after_bytes < 0.8 * found.before_bytes
    path = write(found.data, "overlapped.tflite")
    for device, exit_code in {"esp32-c3": 0, "esp32-s3": 1, "esp32-p4": 1}.items():
        assert run("verify", path, "--device", device, "--sdk", "upstream").exit_code == exit_code


def int16_convolutions():
    net = Network(0, "int16")
    net.conv(net.conv(net.image(12, 12, 4), 8), 8)
    return build(net)


def test_a_stored_plan_is_judged_by_its_device_and_a_new_one_by_every_core(shrink, run, write):
    """With DSP, every SDK has im2col for a small int16 window. In plain C or with MVE, not all."""
    assert "trail" not in costs(shrink(int16_convolutions()))
    found = shrink(int16_convolutions(), kernels="reference")
    assert "trail" in costs(found)
    path = write(found.data, "overlapped.tflite")
    for device, exit_code in {"nrf52840": 0, "cortex-m33": 1, "cortex-m55": 1}.items():
        assert run("verify", path, "--device", device).exit_code == exit_code
