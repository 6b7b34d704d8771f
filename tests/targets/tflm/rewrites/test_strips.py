"""Any stretch, cut anywhere, computes what it did in TFLite Micro's own interpreter."""

import random
from itertools import product

import numpy as np
import pytest

from memplan.targets.tflm.build import portable_builds
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.rewrites.editing import edit
from memplan.targets.tflm.rewrites.tile.layers import Rows, Window, layers_of
from memplan.targets.tflm.rewrites.tile.strips import Network as Tiler
from memplan.targets.tflm.rewrites.tile.strips import Seam, TiledStretch
from memplan.targets.tflm.sdks import COPIES
from memplan.targets.tflm.support.refusals import refusals
from tests.targets.tflm.arena_models import build
from tests.targets.tflm.rewrites.networks import SAME, VALID, Network, odd, odd_series
from tests.targets.tflm.rewrites.rewrites import assert_same_values, model_of, random_tiling


def tiled(data, *stages):
    model = model_of(data)
    return edit(model, Tiler(model).tiled(stages))


def kinds(data):
    return [node.kind for node in model_of(data).graphs[0].nodes]


@pytest.mark.parametrize(("family", "first"), [(odd, 0), (odd, 100), (odd, 200), (odd_series, 0)])
def test_random_tilings_of_odd_networks(family, first):
    telling = 0
    for seed in range(first, first + 100):
        model = model_of(data := build(family(seed)))
        if tiling := random_tiling(model, random.Random(seed)):
            result = model_of(edit(model, tiling[1]))
            telling += assert_same_values(data, result.data) > 0
            assert list(refusals(result)) == []
            main, old = result.graphs[0], model.graphs[0]
            assert (main.inputs, main.outputs) == (old.inputs, old.outputs)
            used = {i for node in main.nodes for i in node.inputs + node.outputs}
            assert used | set(main.inputs) == set(main.tensors)
    assert telling > 75


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "person_detect", "pretrainedResnet_quant", "vww_96_int8"]
)
def test_random_tilings_of_public_models(public_data, name):
    model = model_of((public_data / "models" / f"{name}.tflite").read_bytes())
    _, operations = random_tiling(model, random.Random(name))
    assert assert_same_values(model.data, edit(model, operations))


def test_a_strip_in_step_has_the_taps_of_the_whole_image():
    def taps(window, size, first):
        before = window.margins(size)[0]
        origins = [first + i * window.stride - before for i in range(window.outputs(size))]
        inside = range(first, first + size)
        return [[y if y in inside else None for y in range(o, o + window.span)] for o in origins]

    for size, span, stride, padding in product(range(7, 12), range(1, 7), (1, 2, 3), (SAME, VALID)):
        window = Window(size, span, stride, padding)
        whole = taps(window, size, 0)
        for start, stop in product(range(len(whole)), range(len(whole) + 1)):
            if start < stop:
                reads = window.reads_in_step(Rows(start, stop))
                first = window.writes(reads).start
                strip = taps(window, reads.height, reads.start)
                assert strip[start - first : stop - first] == whole[start:stop]


@pytest.mark.parametrize(
    ("seam", "added", "rows_twice"),
    [
        (Seam.CARRY, {"GATHER": 4, "PAD": 0}, 4 + 4),
        (Seam.TRIM, {"GATHER": 6, "PAD": 0}, 4 + 2),
        (Seam.PAD, {"GATHER": 2, "PAD": 4}, 2 + 0),
    ],
)
def test_what_each_seam_costs(seam, added, rows_twice):
    net = Network(0)
    net.conv(net.conv(net.image(12, 8, 4), 4), 4)
    data = tiled(build(net), TiledStretch(0, 2, (6,), seam))
    assert {kind: kinds(data).count(kind) for kind in added} == added
    model = model_of(data)
    outputs = [model.tensors[n.outputs[0]] for n in model.graphs[0].nodes if n.kind == "CONV_2D"]
    assert sum(output.shape[1] for output in outputs) == 2 * 12 + rows_twice


@pytest.mark.parametrize(
    ("type", "width", "most_sliced", "copier"),
    [
        ("int8", 8, 0, "GATHER"),
        ("float32", 2, 0, "GATHER"),
        ("int8", 8, 64, "SLICE"),
        ("int8", 7, 0, "SLICE"),
        ("int16", 8, 0, "SLICE"),
    ],
)
def test_which_operator_takes_the_rows(type, width, most_sliced, copier):
    net = Network(0, type)
    net.conv(net.image(8, width, 1), 1)
    data = tiled(build(net), TiledStretch(0, 1, (4,), Seam.TRIM, most_sliced=most_sliced))
    assert {*kinds(data)} == {copier, "CONV_2D", "CONCATENATION"}
    assert assert_same_values(build(net), data)


def two_1d_convolutions(length=32, size=3, stride=1):
    net = Network(0)
    x = net.series(length, 8)
    for _ in range(2):
        x = net.along(x, lambda x: net.conv(x, 8, [1, size], [1, stride]))
    return net


def test_strips_omit_the_reshapes_between_1d_layers_and_share_the_weights():
    before = build(two_1d_convolutions())
    data = tiled(before, TiledStretch(0, 6, (16,), Seam.CARRY))
    strip = ["CONV_2D", "CONV_2D", "GATHER"]
    assert kinds(data) == ["RESHAPE", "GATHER", "GATHER", *strip * 2, "CONCATENATION", "RESHAPE"]
    model = model_of(data)
    weights = {model.tensors[n.inputs[1]] for n in model.graphs[0].nodes if n.kind == "CONV_2D"}
    assert [tensor.shape for tensor in weights] == [(8, 3, 1, 8)] * 2
    assert [data.count(data[x.data.start : x.data.stop]) for x in weights] == [1, 1]
    assert assert_same_values(before, data)


def test_turning_takes_a_layer_off_the_faulty_kernel_for_one_row():
    model, builds = model_of(build(two_1d_convolutions(52, 5, 2))), portable_builds("cortex-m4")
    assert [note.code for note in findings(model, builds)] == ["reads-past-input"]
    operations = Tiler(model, builds).tiled([TiledStretch(0, 6, (1, 7), Seam.TRIM)])
    assert not list(findings(model_of(edit(model, operations)), builds))


def test_every_sdk_has_the_operators_of_a_strip():
    kinds = "CONCATENATION", "GATHER", "PAD", "RESHAPE", "SLICE"
    added = {kind + type for kind in kinds for type in ("", ":int8", ":int16", ":float32")}
    assert [copy.release for copy in COPIES if added & copy.missing] == []


def test_no_pad_stands_in_where_a_weight_is_infinite():
    net = Network(0, "float32")
    net.conv(net.image(8, 4, 1), 1, activation=0)
    weights = np.array([np.inf, *[1] * 8], "<f4")
    net.tensors[1] = net.tensors[1]._replace(data=weights.tobytes())
    data = tiled(build(net), TiledStretch(0, 1, (4,), Seam.PAD))
    assert "PAD" not in kinds(data)
    assert assert_same_values(build(net), data)


@pytest.mark.parametrize(
    "add",
    [
        lambda net: net.conv(net.input([2, 8, 8, 4], "int8"), 4),
        lambda net: net.each("RSQRT", net.image(8, 8, 4)),
        lambda net: net.each("ADD", net.image(8, 8, 4), net.constant([1, 8, 8, 4], "int8")),
        lambda net: net.apply("QUANTIZE", [net.input([1, 8, 8, 4], "uint8")], type="int8"),
        lambda net: net.apply("CONCATENATION", [net.image(4, 8, 4)] * 2, [1, 8, 8, 4], None, [1]),
        lambda net: net.apply("MAX_POOL_2D", [net.image(8, 8, 4)], options=[VALID, 2, 2, 2, 2]),
        lambda net: net.apply("MAX_POOL_2D", [net.image(8, 8, 4)], options=[SAME, 0, 0, 2, 2]),
        lambda net: net.each("RELU", net.tensor([1, 8, 8, 4], "int8", variable=True)),
        lambda net: net.apply("RELU", [net.input([1, 8, 8, 4], "int16", zero_point=3)]),
        lambda net: net.conv(net.image(1, 8, 4), 4, [3, 3]),
        lambda net: net.conv(net.image(3, 8, 4), 4, [3, 3], padding=VALID),
        lambda net: net.pad(net.image(1, 8, 4), 1, 0, 0, 0),
        lambda net: net.view(net.image(1, 8, 4), 1, 4, 8),
        lambda net: net.apply("RESHAPE", [net.input([1, 8, 4], "int8")], [1, 1, 8, 4], scale=1),
        lambda net: net.apply("CONCATENATION", [net.image(1, 4, 4)] * 2, [1, 1, 8, 4], None, [2]),
    ],
)
def test_what_must_run_whole(add):
    add(net := Network(0))
    assert layers_of(model_of(build(net))) == [None]
