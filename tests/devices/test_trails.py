"""The rules of overlap against figures from emulated cores, and what they must refuse.

trail_figures.csv has the leads of random layers for CMSIS-NN in plain C, with DSP and with MVE.
The real kernels of `TESTED` gave the right output at each least lead. A `_wrong` column holds a
lead at which they did not: one element less, or else 16 bytes less. A changed rule must be run on
those cores again.
"""

import csv
import math
from itertools import product
from pathlib import Path

import pytest

from memplan.core.files import Source
from memplan.devices.tflm.build import HOST, build_for
from memplan.devices.tflm.faults import faulty_operators
from memplan.devices.tflm.trails import NO_LIMIT, Lead, trails_of
from memplan.formats.tflite.schema import Model
from tests.devices import arena_layers
from tests.devices.arena_models import Graph, build
from tests.devices.trail_layers import SAME, VALID, Layer
from tests.passes.networks import Network

CORES = {"plain": "cortex-m0plus", "dsp": "cortex-m4", "mve": "cortex-m55"}
M4, M55 = (build_for(core, "cmsis-nn") for core in ("cortex-m4", "cortex-m55"))


def shown(leads):
    """`=16` is exactly 16, `16+` is 16 or more, and `16+8n` is so in multiples of 8."""
    return " ".join(
        f"={least}" if most == least else f"{least}+{multiple}n".replace("+1n", "+")
        for _, least, most, multiple in leads
    )


def leads_of(g, device=HOST):
    return trails_of(Model(Source("model.tflite", build(g))), device).get((0, 0), ())


def test_the_leads_are_those_that_ran_on_emulated_cores():
    with Path(__file__).with_name("trail_figures.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        layer = Layer(row["kind"], row["type"], row["type"], int(row["seed"]))
        for variant, core in CORES.items():
            leads = layer.leads(build_for(core, "cmsis-nn"))
            assert shown(leads) == row[variant], row
            if wrong := row[f"{variant}_wrong"]:
                assert all(lead.least > int(wrong) for lead in leads), row


def convolution(shape, filters, size=1, stride=1, dilation=1, groups=1, weights="int8"):
    g = Graph()
    operands = [
        g.input(shape, "int8"),
        g.constant([filters, size, size, shape[3] // groups], weights),
    ]
    output = [shape[0], *(-(-extent // stride) for extent in shape[1:3]), filters]
    g.apply("CONV_2D", operands, output, options=[SAME, stride, stride, 0, dilation, dilation])
    return g


def test_a_pointwise_convolution_on_each_core():
    """Of 100 pixels, each is 8 bytes longer in the output."""
    plain, dilated = (convolution([1, 10, 10, 8], 16, dilation=n) for n in (1, 2))
    in_order = (Lead(0, 99 * 8 + 15),)
    assert leads_of(plain) == in_order
    assert leads_of(plain, M4) == ()
    assert leads_of(plain, M55) == (Lead(0, 96 * 8 + 4 * 16 - 1),)
    assert leads_of(dilated, M4) == leads_of(dilated, M55) == in_order


def test_a_strided_pointwise_convolution_keeps_a_row_clear():
    assert leads_of(convolution([1, 10, 10, 8], 16, stride=2), M4) == (Lead(0, 5 * 16),)


@pytest.mark.parametrize(("window", "is_sound"), [(3, True), (4, True), (5, False)])
def test_mve_may_read_past_a_strided_row(window, is_sound):
    """On an emulated core, the last pixel for a window of 5 changed with what lay beyond."""
    g = Graph()
    operands = [g.input([1, 1, 26, 2], "int8"), g.constant([4, 1, window, 2], "int8")]
    g.apply("CONV_2D", operands, [1, 1, 13, 4], options=[SAME, 2, 1, 0, 1, 1])
    assert leads_of(g, M4)
    assert bool(leads_of(g, M55)) == is_sound


def test_mve_takes_many_channels_in_blocks():
    g = Graph()
    operands = [g.input([1, 6, 6, 128], "int8"), g.constant([1, 3, 3, 128], "int8")]
    g.apply("DEPTHWISE_CONV_2D", operands, options=[SAME, 1, 1, 1, 0, 1, 1])
    assert leads_of(g, M4) == (Lead(0, 7 * 128),)
    assert leads_of(g, M55) == (Lead(0, 7 * 128, NO_LIMIT, 128),)


def test_rows_are_joined_in_place_or_from_beyond_their_place():
    g = Graph()
    parts = [g.input([1, rows, 16], "int8") for rows in (2, 3)]
    g.apply("CONCATENATION", parts, [1, 5, 16], options=[1])
    assert set(leads_of(g)) == {Lead(0, 0, 0), Lead(0, 32), Lead(1, 32, 32)}


def test_what_was_not_tested_gets_no_overlap():
    shape = [1, 8, 8, 4]
    assert leads_of(convolution(shape, 4, size=3), M4)
    assert not leads_of(convolution(shape, 4, size=3, groups=2), M4)
    assert not leads_of(convolution(shape, 4, size=3, weights="int4"))
    for core in ("esp32", "esp32-s3"):
        assert not leads_of(convolution(shape, 4, size=3), build_for(core, "esp-nn"))
        assert leads_of(convolution(shape, 4, size=3), build_for(core, "reference"))
    g = Graph()
    g.apply("ADD", [g.input(shape, "int32")] * 2)
    assert not leads_of(g)


def test_only_inputs_that_are_read_once_and_may_be_lost_are_overlapped():
    g = Graph()
    g.apply("MUL", [g.input([4, 8], "int8"), g.input([1, 8], "int8")])
    assert leads_of(g) == (Lead(0, 0),)
    g = Graph()
    g.apply("MUL", [g.constant([8], "int8"), g.tensor([8], "int8", variable=True)])
    assert not leads_of(g)
    g = Graph()
    g.apply("FULLY_CONNECTED", [g.input([8, 8], "int8")] * 2)
    assert not leads_of(g)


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
    assert not leads_of(g)


def test_a_slice_from_a_place_that_is_not_constant_gets_no_overlap():
    g = Graph()
    g.apply("SLICE", [g.input([8], "int8"), g.input([1], "int32"), g.ints(4)], [4])
    assert not leads_of(g)


@pytest.mark.parametrize("family", arena_layers.FAMILIES)
def test_leads_name_inputs_of_their_operator_in_any_subgraph(family):
    found = 0
    for seed in range(5):
        model = Model(Source("model.tflite", arena_layers.model(family, seed)))
        for (index, position), leads in trails_of(model, M55).items():
            node = model.graphs[index].nodes[position]
            assert all(lead.tensor in node.inputs and lead.least <= lead.most for lead in leads)
            found += 1
    assert found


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
        assert not list(faulty_operators(model, M4))
        named = {fault for fault, _ in faulty_operators(model, M55)}
        if wrong:
            is_past = "failure" not in wrong and max(wrong) >= layer[0]
            assert named == {"reads-past-input" if is_past else "unread-columns"}
            assert not (is_past and trails_of(model, M55))
            seen |= named
        else:
            assert "unread-columns" not in named
    assert len(seen) == 2


@pytest.mark.parametrize(("channels", "filters"), [(1, 1), (2, 2), (2, 4)])
def test_a_depthwise_layer_that_keeps_its_own_kernel_is_not_named(channels, filters):
    model = one_row("DEPTHWISE_CONV_2D", 17, 7, 4, SAME, channels, filters)
    assert not list(faulty_operators(model, M55))
