"""The rules of overlap against figures from emulated cores, and what they must refuse.

trail_figures.csv has the distances of random layers for CMSIS-NN in plain C, with DSP and with MVE:
upstream's, and the `early_` ones of Arduino's library and Edge Impulse's SDK. The real kernels gave
the right output at each least distance. A `_wrong` column holds a distance at which they did not:
one element less, 16 bytes less, or the reference kernel's. A changed rule must be run on those
cores again.
"""

import csv
from itertools import product
from math import prod
from pathlib import Path

import numpy as np
import pytest

from memplan.core.files import Source
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.build import (
    HOST,
    build_for,
    portable_builds,
    possible_builds,
)
from memplan.targets.tflm.faults import findings
from memplan.targets.tflm.overlaps import NO_LIMIT, SafeDistance, trails_of
from memplan.targets.tflm.sdks import sdks_for
from tests.targets.tflm import arena_layers
from tests.targets.tflm.arena_models import Graph, build
from tests.targets.tflm.trail_layers import SAME, VALID, Layer

M4, M55 = ([build_for(core)] for core in ("cortex-m4", "cortex-m55"))
PORTABLE = portable_builds("cortex-m4")
RECORDED_SDKS = "upstream", "edge-impulse"


def shown(distances):
    """`=16` is exactly 16, `16+` is 16 or more, and `16+8n` is so in multiples of 8."""
    return " ".join(
        f"={least}" if most == least else f"{least}+{multiple}n".replace("+1n", "+")
        for _, least, most, multiple in distances
    )


def distances_of(g, builds=(HOST,)):
    return trails_of(Model(Source("model.tflite", build(g))), builds).get((0, 0), ())


def test_the_distances_are_those_that_ran_on_emulated_cores():
    with Path(__file__).with_name("trail_figures.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        layer = Layer(row["kind"], row["type"], row["type"], int(row["seed"]))
        assert shown(layer.distances(PORTABLE)) == row["portable"], row
        for each in (one for one in PORTABLE if one.sdk.name in RECORDED_SDKS):
            column = f"early_{each.variant}" if each.sdk.has_early_kernels else each.variant
            distances = layer.distances([each])
            assert shown(distances) == row[column], row
            if wrong := row[f"{column}_wrong"]:
                assert all(distance.least > int(wrong) for distance in distances), row


def allows(distances, tensor, at):
    return any(
        distance.tensor == tensor
        and distance.least <= at <= distance.most
        and at % distance.multiple == 0
        for distance in distances
    )


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "PAD"])
def test_several_builds_allow_just_what_each_of_them_does(kind):
    for seed in range(30):
        layer = Layer(kind, "int8", "int8", seed)
        (x,), size = layer.graph.inputs, layer.size(layer.output)
        together, alone = layer.distances(PORTABLE), [layer.distances([each]) for each in PORTABLE]
        ends = {distance.least for distances in alone for distance in distances}
        for at in {end + step for end in ends for step in range(-2, 260) if end + step < size}:
            assert allows(together, x, at) == all(allows(distances, x, at) for distances in alone)


@pytest.mark.parametrize(
    ("device", "variants"),
    [
        ("pico", {"plain"}),
        ("nrf52840", {"dsp"}),
        ("cortex-m33", {"plain", "dsp"}),
        ("cortex-m55", {"dsp", "mve"}),
        ("ra8m1", {"dsp", "mve"}),
    ],
)
def test_a_new_plan_suits_more_builds_than_its_device_can_have(device, variants):
    possible = possible_builds(device)
    assert {(each.sdk, each.variant) for each in possible} == set(
        product(sdks_for(device), variants)
    )
    assert set(possible) < set(portable_builds(device))
    assert {each._replace(is_armv6=False) for each in portable_builds(device)} == set(PORTABLE)


def convolution(
    shape, filters, size=1, stride=1, dilation=1, groups=1, weights="int8", type="int8", bias=False
):
    g = Graph()
    operands = [
        g.input(shape, type),
        g.constant([filters, size, size, shape[3] // groups], weights),
        *([g.constant([filters], "int32")] if bias else []),
    ]
    output = [shape[0], *(-(-extent // stride) for extent in shape[1:3]), filters]
    g.apply("CONV_2D", operands, output, options=[SAME, stride, stride, 0, dilation, dilation])
    return g


def test_a_pointwise_convolution_on_each_core():
    """Of 100 pixels, each is 8 bytes longer in the output."""
    plain, dilated = (convolution([1, 10, 10, 8], 16, dilation=n) for n in (1, 2))
    in_order = (SafeDistance(0, 99 * 8 + 15),)
    assert distances_of(plain) == in_order
    assert distances_of(plain, M4) == ()
    assert distances_of(plain, M55) == (SafeDistance(0, 96 * 8 + 4 * 16 - 1),)
    assert distances_of(dilated, M4) == distances_of(dilated, M55) == in_order


def test_a_strided_pointwise_convolution_keeps_a_row_clear():
    assert distances_of(convolution([1, 10, 10, 8], 16, stride=2), M4) == (SafeDistance(0, 5 * 16),)


@pytest.mark.parametrize(("window", "is_sound"), [(3, True), (4, True), (5, False)])
def test_mve_may_read_past_a_strided_row(window, is_sound):
    """On an emulated core, the last pixel for a window of 5 changed with what lay beyond."""
    g = Graph()
    operands = [g.input([1, 1, 26, 2], "int8"), g.constant([4, 1, window, 2], "int8")]
    g.apply("CONV_2D", operands, [1, 1, 13, 4], options=[SAME, 2, 1, 0, 1, 1])
    assert distances_of(g, M4)
    assert bool(distances_of(g, M55)) == is_sound


def test_mve_takes_many_channels_in_blocks():
    g = Graph()
    operands = [g.input([1, 6, 6, 128], "int8"), g.constant([1, 3, 3, 128], "int8")]
    g.apply("DEPTHWISE_CONV_2D", operands, options=[SAME, 1, 1, 1, 0, 1, 1])
    assert distances_of(g, M4) == (SafeDistance(0, 7 * 128),)
    assert distances_of(g, M55) == (SafeDistance(0, 7 * 128, NO_LIMIT, 128),)


@pytest.mark.parametrize(
    ("channels", "dilation", "is_safe_on_m4"), [(56, 1, True), (57, 1, False), (4, 2, False)]
)
def test_an_int16_convolution_overlaps_only_where_every_sdk_has_im2col(
    channels, dilation, is_safe_on_m4
):
    g = convolution([1, 8, 8, channels], 8, size=3, dilation=dilation, type="int16")
    assert bool(distances_of(g, possible_builds("cortex-m4"))) == is_safe_on_m4
    assert not distances_of(g, PORTABLE)
    assert distances_of(g, portable_builds("cortex-m4", sdk="upstream")) == distances_of(g) != ()


def test_early_mve_kernels_take_four_pixels_of_a_row_whatever_its_channels():
    g = Graph()
    operands = [g.input([1, 1, 32, 6], "int8"), g.constant([8, 1, 3, 6], "int8")]
    g.apply("CONV_2D", operands, [1, 1, 32, 8], options=[SAME, 1, 1, 0, 1, 1])
    (in_order,) = distances_of(g)
    assert distances_of(g, M55) == distances_of(g, possible_builds("cortex-m4")) == (in_order,)
    assert distances_of(g, possible_builds("cortex-m55")) == (
        SafeDistance(0, in_order.least + 3 * 8),
    )


def test_layers_that_an_accelerator_may_take_get_no_overlap():
    efr32, shape = possible_builds("efr32mg24"), [1, 8, 8, 4]
    assert not distances_of(convolution(shape, 4, size=3), efr32)
    assert distances_of(convolution(shape, 4, size=3), possible_builds("efr32mg24", "reference"))
    assert distances_of(convolution(shape, 4, size=3, weights="float32", type="float32"), efr32)
    for kind, overlaps in ("ADD", False), ("SUB", True):
        g = Graph()
        g.apply(kind, [g.input(shape, "int8"), g.input(shape, "int8")])
        assert bool(distances_of(g, efr32)) == overlaps


ESP_NN = "ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MUL SOFTMAX"


@pytest.mark.parametrize("kind", [*ESP_NN.split(), "CONCATENATION", "GATHER", "PAD"])
@pytest.mark.parametrize("type", ["int8", "float32"])
def test_esp_nn_has_the_reference_distances_in_c_and_none_in_assembly(kind, type):
    """The portable kernels gave the right output at these distances on an emulated core."""
    in_c = [build_for(core) for core in ("esp32", "esp32-s2", "esp32-c3", "esp32-c6")]
    is_replaced, found = type == "int8" and kind in ESP_NN.split(), 0
    for seed in range(12):
        layer = Layer(kind, type, type, seed)
        is_faulty = any(note.code == "unsupported" for note in findings(layer.model, in_c))
        distances = () if is_faulty else layer.distances([HOST])
        assert layer.distances(in_c) == distances
        for core in "esp32-s3", "esp32-p4":
            assert layer.distances([build_for(core)]) == (() if is_replaced else distances)
        found += bool(distances)
    assert found


def test_an_esp32_plan_suits_the_arduino_library_that_runs_cmsis_nn_there():
    pointwise, wide = (convolution([1, 10, 10, 8], 16, size, bias=True) for size in (1, 3))
    upstream = portable_builds("esp32", sdk="upstream")
    assert distances_of(pointwise, upstream) == distances_of(pointwise) != ()
    assert not distances_of(pointwise, portable_builds("esp32"))
    assert distances_of(wide, portable_builds("esp32"))


def test_what_esp_nn_computes_wrongly_gets_no_overlap():
    softmax, esp32 = Graph(), [build_for("esp32")]
    softmax.apply("SOFTMAX", [softmax.input([1, 1, 12], "int8")], options=[1.0])
    for g in softmax, convolution([1, 8, 8, 4], 4, size=3, groups=2, bias=True):
        assert distances_of(g) and not distances_of(g, esp32)


def test_rows_are_joined_in_place_or_from_beyond_their_place():
    g = Graph()
    parts = [g.input([1, rows, 16], "int8") for rows in (2, 3)]
    g.apply("CONCATENATION", parts, [1, 5, 16], options=[1])
    assert set(distances_of(g)) == {
        SafeDistance(0, 0, 0),
        SafeDistance(0, 32),
        SafeDistance(1, 32, 32),
    }


def test_gathered_rows_stay_in_place_or_sink_by_a_row_at_least():
    g = Graph()
    g.apply("GATHER", [g.input([1, 8, 16], "int8"), g.ints(3, 4, 5)], [1, 3, 16], options=[1])
    assert distances_of(g, PORTABLE) == (SafeDistance(0, -48, -48), SafeDistance(0, -32))


def test_a_gather_allows_the_distances_at_which_no_copy_harms_itself_or_a_later_one():
    """The host's `memcpy` forgives some overlap, so its calls are followed here."""
    for seed in range(60):
        layer = Layer("GATHER", "int8", "int8", seed)
        x, indices, _ = layer.graph.tensors
        axis = layer.graph.ops[0][3][0] % len(x.shape)
        size, places = prod(x.shape[axis + 1 :]), np.arange(prod(x.shape)).reshape(x.shape)
        sources = places.take(np.frombuffer(indices.data, "<i4"), axis).ravel()[::size]
        distances = layer.distances([HOST])
        for at in range(-places.size, len(sources) * size):
            gaps = at + sources - size * np.arange(len(sources))
            assert allows(distances, 0, at) == (not gaps.any() or gaps.min() >= size), (seed, at)


@pytest.mark.parametrize(
    ("indices", "batch_dims"), [([0, 4], 0), ([0, -1], 0), ([0, 1], 1), (None, 0)]
)
def test_a_gather_gets_no_overlap_unless_its_places_are_known(indices, batch_dims):
    g = Graph()
    x = g.input([2, 4, 8], "int8")
    places = g.constant([2, 1], "int32", indices) if indices else g.input([2, 1], "int32")
    g.apply("GATHER", [x, places], [2, *[2, 1][batch_dims:], 8], options=[1, batch_dims])
    assert not distances_of(g)


def test_what_was_not_tested_gets_no_overlap():
    shape = [1, 8, 8, 4]
    assert distances_of(convolution(shape, 4, size=3), M4)
    assert not distances_of(convolution(shape, 4, size=3, groups=2), M4)
    assert not distances_of(convolution(shape, 4, size=3, weights="int4"))
    for core in ("esp32-s3", "esp32-p4"):
        assert not distances_of(convolution(shape, 4, size=3), portable_builds(core))
        assert distances_of(convolution(shape, 4, size=3), portable_builds(core, "reference"))
    g = Graph()
    g.apply("ADD", [g.input(shape, "int32")] * 2)
    assert not distances_of(g)


def test_only_inputs_that_are_read_once_and_may_be_lost_are_overlapped():
    g = Graph()
    g.apply("MUL", [g.input([4, 8], "int8"), g.input([1, 8], "int8")])
    assert distances_of(g) == (SafeDistance(0, 0),)
    g = Graph()
    g.apply("MUL", [g.constant([8], "int8"), g.tensor([8], "int8", variable=True)])
    assert not distances_of(g)
    g = Graph()
    g.apply("FULLY_CONNECTED", [g.input([8, 8], "int8")] * 2)
    assert not distances_of(g)


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ([1, 5, 4, 2], [VALID, 2, 2, 2, 2]),
        ([1, 4, 4, 3], [VALID, 2, 2, 2, 2]),
        ([2, 4, 4, 2], [VALID, 2, 2, 2, 2]),
        ([4, 4, 2], [VALID, 2, 2, 2, 2]),
        ([1, 4, 4, 2], [VALID, 0, 0, 2, 2]),
        ([1, 4, 4, 2], [SAME, 2, 2, 2**30, 2]),
        ([1, 4, 4, 2], [7, 2, 2, 2, 2]),
    ],
)
def test_a_layer_that_makes_no_sense_gets_no_overlap(output, options):
    g = Graph()
    g.apply("MAX_POOL_2D", [g.input([1, 8, 8, 2], "int8")], output, options=options)
    assert not distances_of(g)


def test_a_slice_from_a_place_that_is_not_constant_gets_no_overlap():
    g = Graph()
    g.apply("SLICE", [g.input([8], "int8"), g.input([1], "int32"), g.ints(4)], [4])
    assert not distances_of(g)


@pytest.mark.parametrize("family", arena_layers.FAMILIES)
def test_distances_name_inputs_of_their_operator_in_any_subgraph(family):
    found = 0
    for seed in range(5):
        model = Model(Source("model.tflite", arena_layers.model(family, seed)))
        for (index, position), distances in trails_of(model, M55).items():
            node = model.graphs[index].nodes[position]
            assert all(
                distance.tensor in node.inputs and distance.least <= distance.most
                for distance in distances
            )
            found += 1
    assert found
