"""Single operators that some kernels fail on, each beside a neighbour that they get right."""

import random
from math import prod
from typing import NamedTuple

from tests.targets.tflm.arena_models import Graph
from tests.targets.tflm.trail_layers import SAME, VALID

RELU = 1
CMSIS_NN, ALL = ("dsp", "mve"), ("reference", "dsp", "mve")


class Form(NamedTuple):
    graph: Graph
    code: str = ""
    failing: tuple = ()
    """The kernels on which it halts, does not load, or differs from the reference ones."""


def weights(g, shape, type="int8", **more):
    rng, count = random.Random(0), -(-prod(shape) // 2) if type == "int4" else prod(shape)
    values = [rng.randint(-127, 127) for _ in range(count)]
    return g.constant(shape, type, values, scale=1 / 16 if type == "int4" else 1 / 256, **more)


def biases(g, count, type):
    return [g.constant([count], type, range(999, 999 + count), scale=1 / 4096)] if type else []


def dense(shape, type="int8", bias=None, **more):
    g = Graph()
    operands = [g.input(shape, type), weights(g, [3, shape[-1]], **more), *biases(g, 3, bias)]
    g.apply("FULLY_CONNECTED", operands, [*shape[:-1], 3])
    return g


def dense_after(pools, layers=1):
    """Dense layers that run as convolutions, each with one scale."""
    g = Graph()
    x = g.input([1, 2, 2, 4], "int8")
    for _ in range(pools):
        x = g.apply("AVERAGE_POOL_2D", [x], options=[SAME, 1, 1, 2, 2])
    for _ in range(layers):
        x = g.apply("FULLY_CONNECTED", [x, weights(g, [4, 4])])
    return g


def grouped(type="int8", weight_type="int8", bias="int32"):
    g = Graph()
    operands = [g.input([1, 4, 4, 4], type), weights(g, [4, 3, 3, 2], weight_type)]
    g.apply("CONV_2D", operands + biases(g, 4, bias), options=[SAME, 1, 1, 0, 1, 1], scale=1 / 64)
    return g


def depthwise(shape, times=1, type="int8", weight_type="int8", bias="int32"):
    g, filters = Graph(), shape[3] * times
    operands = [g.input(shape, type), weights(g, [1, 1, 3, filters], weight_type)]
    operands += biases(g, filters, bias)
    options = [SAME, 1, 1, times, 0, 1, 1]
    g.apply("DEPTHWISE_CONV_2D", operands, [*shape[:3], filters], options=options)
    return g


def transposed(window, strides, padding=SAME, channels=4, type="int8", bias="int32", **more):
    """`more` may give an `activation`, `extra` rows of output, and the output's `zero_point`."""
    g, sides = Graph(), zip(window, strides, strict=True)
    rows, columns = (4 * step + max(size - step, 0) * (padding == VALID) for size, step in sides)
    shape = [1, rows + more.pop("extra", 0), columns, 3]
    operands = [g.ints(*shape), weights(g, [3, *window, channels])]
    operands += [g.input([1, 4, 4, channels], type), *biases(g, 3, bias)]
    options = [padding, *reversed(strides), more.pop("activation", 0)]
    g.apply("TRANSPOSE_CONV", operands, shape, type, options, **more)
    return g


def binary(kind, first, second, output=None, type="int8"):
    g = Graph()
    g.apply(kind, [g.input(first, type), g.input(second, type)], output)
    return g


def pad(shape, type="int8"):
    g = Graph()
    paddings = g.constant([len(shape), 2], "int32", [0] * (2 * len(shape) - 1) + [1])
    g.apply("PAD", [g.input(shape, type), paddings], [*shape[:-1], shape[-1] + 1])
    return g


def transpose(shape, order, type="int8"):
    g = Graph()
    g.apply("TRANSPOSE", [g.input(shape, type), g.ints(*order)], [shape[axis] for axis in order])
    return g


def svdf(has_bias, state="int16", **more):
    g = Graph()
    operands = [g.input([1, 4], "int8"), weights(g, [2, 4]), weights(g, [2, 3], state)]
    operands += biases(g, 2, "int32") if has_bias else [-1]
    operands.append(g.tensor([1, 6], state, variable=True, **more))
    g.apply("SVDF", operands, [1, 2], options=[1])
    return g


def unsupported(graph, failing=CMSIS_NN):
    return Form(graph, "unsupported", failing)


def halting(graph, failing=CMSIS_NN):
    return Form(graph, "may-halt", failing)


FIVE = [2, 2, 2, 3, 3]
FORMS = {
    "dense": Form(dense([2, 5])),
    "dense, one dimension": halting(dense([5])),
    "dense, five dimensions": halting(dense(FIVE)),
    "dense, asymmetric weights": halting(dense([2, 5], zero_point=3), ALL),
    "int16 dense": Form(dense([2, 5], "int16", "int64")),
    "int16 dense, per channel": unsupported(dense([2, 5], "int16", channels=3)),
    "int16 dense, int32 bias": unsupported(dense([2, 5], "int16", "int32")),
    "groups": Form(grouped()),
    "groups, no bias": unsupported(grouped(bias=None)),
    "groups, int16": unsupported(grouped("int16", bias="int64")),
    "groups, int4": unsupported(grouped(weight_type="int4")),
    "depthwise": Form(depthwise([1, 2, 6, 3], 2)),
    "depthwise, batch of 2": Form(depthwise([2, 2, 6, 3])),
    "depthwise, no bias": halting(depthwise([1, 2, 6, 3], bias=None), ["reference"]),
    "depthwise, long": unsupported(depthwise([1, 1, 33_000, 2], 2)),
    "int16 depthwise, int32 bias": unsupported(depthwise([1, 2, 6, 3], type="int16"), ALL),
    "int4 depthwise": unsupported(depthwise([1, 2, 6, 4], weight_type="int4"), ["mve"]),
    "int4 depthwise, even": Form(depthwise([1, 2, 6, 4], 2, weight_type="int4")),
    "int4 depthwise, odd": unsupported(depthwise([1, 2, 6, 3], 2, weight_type="int4")),
    "transposed 3x3": Form(transposed([3, 3], [2, 2])),
    "transposed 4x4": unsupported(transposed([4, 4], [2, 2])),
    "transposed 4x4, valid": Form(transposed([4, 4], [2, 2], VALID)),
    "transposed 4x4, many channels": Form(transposed([4, 4], [2, 2], channels=17)),
    "transposed, output padding": unsupported(transposed([3, 3], [2, 2], VALID, extra=1)),
    "transposed, wide stride": unsupported(transposed([3, 2], [1, 4])),
    "transposed, relu": unsupported(transposed([3, 3], [2, 2], activation=RELU)),
    "transposed, relu's range": Form(transposed([3, 3], [2, 2], activation=RELU, zero_point=-128)),
    "int16 transposed": Form(transposed([4, 4], [2, 2], type="int16", bias="int64")),
    "int16 transposed, no bias": unsupported(transposed([3, 3], [2, 2], type="int16", bias=None)),
    "minimum, one value a channel": Form(binary("MINIMUM", [1, 4, 3, 2], [2])),
    "minimum, one value a pixel": Form(binary("MINIMUM", [1, 4, 3, 2], [4, 3, 1])),
    "minimum, one value a row": Form(
        binary("MINIMUM", [1, 4, 3, 2], [4, 1, 1]), "reads-past-input", CMSIS_NN
    ),
    "maximum, one value a row": Form(
        binary("MAXIMUM", [4, 1, 1], [4, 3, 2], [4, 3, 2]), "reads-past-input", CMSIS_NN
    ),
    "int16 maximum, one value a row": Form(binary("MAXIMUM", [4, 3, 2], [4, 1, 1], type="int16")),
    "maximum, five dimensions": unsupported(binary("MAXIMUM", FIVE, FIVE, type="float32")),
    "matmul": Form(binary("BATCH_MATMUL", FIVE[1:], FIVE[1:])),
    "matmul, five dimensions": unsupported(binary("BATCH_MATMUL", FIVE, FIVE)),
    "pad, five dimensions": unsupported(pad(FIVE)),
    "pad, five dimensions from 1": Form(pad([1, *FIVE[1:]])),
    "float pad, five dimensions": Form(pad(FIVE, "float32")),
    "svdf": Form(svdf(has_bias=True)),
    "svdf, no bias": unsupported(svdf(has_bias=False), ALL),
    "transpose": Form(transpose([3, 4], [1, 0])),
    "transpose, five dimensions": unsupported(transpose(FIVE, [0, 1, 2, 4, 3])),
    "transpose, no change": unsupported(transpose([3, 4], [0, 1])),
    "transpose of four, no change": unsupported(transpose(FIVE[1:], [0, 1, 2, 3]), ["mve"]),
    "transpose, long rows": unsupported(transpose([8, 10_000], [1, 0]), ["mve"]),
}
