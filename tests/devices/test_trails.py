"""The rules of overlap against figures from emulated cores, and what they must refuse.

trail_figures.csv has the leads of random layers for CMSIS-NN in plain C, with DSP and with MVE.
The real kernels of `TESTED` gave the right output at each least lead. A `_wrong` column holds a
lead at which they did not: one element less, or else 16 bytes less. A changed rule must be run on
those cores again.
"""

import csv
from pathlib import Path

import pytest

from memplan.core.files import Source
from memplan.devices.tflm.build import HOST, build_for
from memplan.devices.tflm.trails import NO_LIMIT, Lead, overreading_operators, trails_of
from memplan.formats.tflite.schema import Model
from tests.devices import arena_layers
from tests.devices.arena_models import Graph, build
from tests.devices.trail_layers import SAME, VALID, Layer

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


def test_a_kernel_that_reads_past_its_input_is_named():
    named = 0
    for seed in range(300):
        layer = Layer("CONV_2D", "int8", "int8", seed)
        assert not overreading_operators(layer.model, M4)
        if overreading_operators(layer.model, M55):
            assert not layer.leads(M55)
            named += 1
    assert named
