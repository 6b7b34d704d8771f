"""Random layers for every rule of overlap, with weights and scales that let a wrong byte show."""

import random
from itertools import pairwise, product
from math import lcm, prod, sqrt

import numpy as np

from memplan.core.files import Source
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.overlaps import trails_of
from tests.targets.tflm.arena_models import Graph, build

FLOAT = "float32"
SAME, VALID = 0, 1
RUNS = 12
# The scale of an input, and the largest magnitude of its values.
RANGES = {"int8": (1 / 32, 127), "uint8": (1 / 32, 127), "int16": (1 / 4096, 16000), FLOAT: (0, 4)}
MAKERS = {}
"""By kind, a function that adds such an operator to a graph."""


class Layer:
    """A model of one operator, with inputs for some runs."""

    def __init__(self, kind, input_type, output_type, seed):
        self.rng = random.Random(f"{kind} {input_type} {output_type} {seed}")
        self.kind, self.graph = kind, Graph()
        self.output = MAKERS[kind](self.graph, self.rng, kind, input_type, output_type)
        self.model = Model(Source("layer.tflite", build(self.graph)))
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        self.inputs = [[self._values(numbers, n) for n in self.graph.inputs] for _ in range(RUNS)]

    def _values(self, numbers, tensor):
        shape, type = self.graph.shape(tensor), self.graph.type(tensor)
        top = RANGES[type][1]
        is_positive = self.kind in ("DIV", "LOG", "RSQRT", "SQRT") or type == "uint8"
        return numbers.uniform(top / 8 if is_positive else -top, top, shape).astype(type)

    def size(self, tensor):
        return self.model.tensors[tensor].nbytes

    def distances(self, builds):
        return trails_of(self.model, builds).get((0, 0), ())

    def placed(self, distances):
        """The model with these inputs at these distances, and the others well clear."""
        room = 64 * (sum(map(self.size, [*self.graph.inputs, self.output])) // 64 + 4)
        plan = [-1] * len(self.graph.tensors)
        plan[self.output] = room
        for rank, tensor in enumerate(self.graph.inputs):
            plan[tensor] = room + distances.get(tensor, (2 + rank) * room)
        return build(self.graph, plan=plan)

    def allowed(self, builds):
        """Placements that the rules allow: each least distance, some larger, several at once."""
        singles, by_input = [], {}
        for distance in self.distances(builds):
            step = lcm(distance.multiple, self.model.tensors[distance.tensor].element_bytes)
            fitting = range(distance.least, min(distance.most + 1, self.size(self.output)), step)
            larger = self.rng.sample(fitting, min(len(fitting), 2))
            singles += [{distance.tensor: at} for at in sorted({*fitting[:2], *larger})]
            by_input.setdefault(distance.tensor, []).append(distance.least)
        several = [dict(zip(by_input, each, strict=True)) for each in product(*by_input.values())]
        return singles + [
            distances for distances in several if len(distances) > 1 and self._apart(distances)
        ]

    def _apart(self, distances):
        spans = sorted(
            (distance, distance + self.size(tensor)) for tensor, distance in distances.items()
        )
        return all(low[1] <= high[0] for low, high in pairwise(spans))


def maker(kinds):
    def register(add):
        MAKERS.update(dict.fromkeys(kinds.split(), add))
        return add

    return register


def feed(g, shape, type):
    return g.input(shape, type, scale=RANGES[type][0])


def like(g, x):
    return {"scale": next(iter(g.tensors[x].scales), 0), "zero_point": g.tensors[x].zero_point}


def dims(rng, rank, most=7):
    return [rng.randint(1, most) for _ in range(rank)]


def channels(rng):
    return rng.choice([1, 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 17, 24, 33])


def image(rng, depth):
    height = rng.choice([1, 1, rng.randint(2, 5), rng.randint(2, 12), rng.randint(2, 12)])
    return [rng.choice([1, 1, 1, 2, 3]), height, rng.randint(1, 30 if height == 1 else 11), depth]


def window(rng, shape, may_dilate):
    """The filter's and the output's height and width, then padding and strides, and dilations."""
    padding, square = rng.choice([SAME, VALID]), rng.choice([1, 1, 3, 3, 0, 0])
    stride, is_dilated = rng.choice([1, 1, 2, 0]), may_dilate and rng.random() < 0.25
    sizes, counts, strides, dilations = [], [], [], []
    for extent in shape[1:3]:
        size, dilation = square or rng.randint(1, 7), rng.randint(1, 3) if is_dilated else 1
        is_too_large = padding == VALID and (size - 1) * dilation >= extent
        if is_too_large or (extent == 1 and rng.random() < 0.8):
            size = 1
        strides.insert(0, stride or rng.randint(1, 4))
        span = (size - 1) * dilation + 1 if padding == VALID else 1
        sizes.append(size)
        counts.append((extent - span) // strides[0] + 1)
        dilations.insert(0, dilation)
    return sizes, counts, [padding, *strides], dilations


def weighted(g, rng, kind, x, filter_shape, output_shape, options, axis=0):
    """No weight is near 0, and the output spreads about as the input does."""
    type, filters, scale = g.type(x), filter_shape[axis], like(g, x)["scale"]
    gain = 1 / (90 * sqrt(prod(filter_shape) // filters))
    values = [rng.choice([-1, 1]) * rng.randint(48, 127) for _ in range(prod(filter_shape))]
    offsets = [rng.randint(-500, 500) for _ in range(filters)]
    if type == FLOAT:
        weights = g.constant(filter_shape, type, [gain * value for value in values])
        bias = g.constant([filters], type, [offset / 1000 for offset in offsets])
        return g.apply(kind, [x, weights, bias], output_shape, options=options)
    per_tensor = kind == "FULLY_CONNECTED" and (type == "int16" or rng.random() < 0.5)
    count, wide = 1 if per_tensor else filters, "int64" if type == "int16" else "int32"
    weights = g.constant(filter_shape, "int8", values, scale=gain, channels=count, axis=axis)
    bias = g.constant([filters], wide, offsets, scale=gain * scale, channels=count)
    return g.apply(kind, [x, weights, bias], output_shape, options=options, scale=1.5 * scale)


@maker("CONV_2D")
def convolution(g, rng, kind, type, _):
    groups = rng.choice([1] * 8 + [2, 3])
    depth, filters = channels(rng), channels(rng) * groups
    shape = image(rng, depth * groups)
    sizes, counts, options, dilations = window(rng, shape, may_dilate=True)
    x, output = feed(g, shape, type), [shape[0], *counts, filters]
    return weighted(g, rng, kind, x, [filters, *sizes, depth], output, [*options, 0, *dilations])


@maker("DEPTHWISE_CONV_2D")
def depthwise(g, rng, kind, type, _):
    depth = rng.choice([channels(rng)] * 4 + [1, rng.choice([124, 125, 128, 160, 250])])
    multiplier = rng.choice([1] if depth > 99 else [1, 2, 3, 8, 12] if depth == 1 else [1, 1, 2, 4])
    shape, filters = image(rng, depth), depth * multiplier
    sizes, counts, options, dilations = window(rng, shape, may_dilate=True)
    x, output = feed(g, shape, type), [shape[0], *counts, filters]
    options = [*options, multiplier, 0, *dilations]
    return weighted(g, rng, kind, x, [1, *sizes, filters], output, options, axis=3)


@maker("AVERAGE_POOL_2D MAX_POOL_2D")
def pool(g, rng, kind, type, _):
    shape = image(rng, channels(rng))
    sizes, counts, options, _ = window(rng, shape, may_dilate=False)
    x, output = feed(g, shape, type), [shape[0], *counts, shape[3]]
    return g.apply(kind, [x], output, options=[*options, *reversed(sizes)], **like(g, x))


@maker("FULLY_CONNECTED")
def dense(g, rng, kind, type, _):
    outer, depth, units = dims(rng, rng.randint(1, 3), 5), channels(rng), channels(rng)
    output = [*rng.choice([outer, [prod(outer)]]), units]
    return weighted(g, rng, kind, feed(g, [*outer, depth], type), [units, depth], output, [])


_FIXED_OUTPUTS = {
    ("SOFTMAX", "int8"): (1 / 256, -128),
    ("LOGISTIC", "int8"): (1 / 256, -128),
    ("TANH", "int8"): (1 / 128, 0),
    ("LOG_SOFTMAX", "int8"): (1 / 16, 127),
    ("L2_NORMALIZATION", "int8"): (1 / 128, 0),
    **{(kind, "int16"): (1 / 32768, 0) for kind in ("SOFTMAX", "LOGISTIC", "TANH")},
}


@maker(
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX LOGISTIC "
    "NEG RELU RELU6 ROUND RSQRT SIN SOFTMAX SQRT SQUARE TANH DEQUANTIZE QUANTIZE"
)
def unary(g, rng, kind, type, output_type):
    shape = [*dims(rng, rng.randint(1, 3), 4), rng.randint(2, 21 if type == output_type else 200)]
    scale, zero_point = _FIXED_OUTPUTS.get((kind, type), (RANGES[output_type][0], 0))
    options = {"SOFTMAX": [1.0], "LEAKY_RELU": [0.25]}.get(kind, [])
    x = feed(g, shape, type)
    return g.apply(kind, [x], None, output_type, options, scale=scale, zero_point=zero_point)


@maker("ADD ADD_N DIV MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB")
def binary(g, rng, kind, type, _):
    """The other operand is of the same shape, or is broadcast, or is the same tensor."""
    shape = [*dims(rng, rng.randint(0, 3), 5), rng.randint(2, 21)]
    x, form = feed(g, shape, type), rng.random()
    other = [size if form < 0.5 or kind == "ADD_N" else rng.choice([1, size]) for size in shape]
    is_twice = form < 0.2 and kind not in ("DIV", "SUB", "SQUARED_DIFFERENCE")
    operands = [x, x if is_twice else feed(g, other, type)]
    if kind != "PRELU":
        rng.shuffle(operands)
    growth = {"MAXIMUM": 1, "MINIMUM": 1, "MUL": 4, "SQUARED_DIFFERENCE": 16}.get(kind, 2)
    return g.apply(kind, operands, shape, scale=growth * RANGES[type][0])


@maker("RESHAPE SQUEEZE EXPAND_DIMS")
def reshape(g, rng, kind, type, _):
    shape = [rng.randint(2, 9) for _ in range(rng.randint(1, 3))]
    x = feed(g, [1, *shape], type)
    operands, output = {
        "RESHAPE": ([[prod(shape)]], [prod(shape)]),
        "SQUEEZE": ([], shape),
        "EXPAND_DIMS": ([[0]], [1, 1, *shape]),
    }[kind]
    return g.apply(kind, [x, *(g.ints(*each) for each in operands)], output, **like(g, x))


def some_axes(rng):
    """A shape, and the axes to change: the rows of one image, or any."""
    if rng.random() < 0.4:
        return [1, rng.randint(2, 9), *dims(rng, 2)], [1]
    shape = dims(rng, rng.choice([1, 2, 3, 4, 4, 4, 5]), 6)
    return shape, [axis for axis in range(len(shape)) if rng.random() < 0.6]


@maker("PAD PADV2")
def pad(g, rng, kind, type, _):
    shape, axes = some_axes(rng)
    pads = [[rng.randint(0, 2) * (axis in axes) for _ in "ab"] for axis in range(len(shape))]
    x = feed(g, shape, type)
    operands = [x, g.constant([len(shape), 2], "int32", [n for pair in pads for n in pair])]
    if kind == "PADV2":
        operands.append(g.constant([1], type, [3], **like(g, x)))
    output = [size + sum(pair) for size, pair in zip(shape, pads, strict=True)]
    return g.apply(kind, operands, output, **like(g, x))


def some_parts(rng, shape, axes):
    cuts = [sorted(rng.sample(range(size + 1), 2)) for size in shape]
    return [range(*cuts[axis]) if axis in axes else range(size) for axis, size in enumerate(shape)]


@maker("SLICE")
def plain_slice(g, rng, kind, type, _):
    shape, axes = some_axes(rng)
    x, parts = feed(g, shape, type), some_parts(rng, shape, axes)
    begins = [part.start for part in parts]
    sizes = [
        -1 if part.stop == size and rng.random() < 0.5 else len(part)
        for part, size in zip(parts, shape, strict=True)
    ]
    index = rng.choice(["int32", "int64"])
    operands = [g.constant([len(shape)], index, values) for values in (begins, sizes)]
    return g.apply(kind, [x, *operands], list(map(len, parts)), **like(g, x))


@maker("STRIDED_SLICE")
def strided_slice(g, rng, kind, type, _):
    """Bounds are written from either end or masked, and axes of one place may be dropped."""
    shape, axes = some_axes(rng)
    shape = shape[:4]
    x, bounds, output = feed(g, shape, type), [], []
    begin_mask = end_mask = shrink_mask = 0
    for axis, (size, part) in enumerate(zip(shape, some_parts(rng, shape, axes), strict=True)):
        begin, end = part.start - rng.choice([0, size]), part.stop
        stride = rng.choice([1, 1, 1, 2, 3]) if axis in axes else 1
        if end < size:
            end -= rng.choice([0, size])
        elif rng.random() < 0.5:
            end, end_mask = 0, end_mask | 1 << axis
        if len(part) == 1 and rng.random() < 0.5:
            stride, shrink_mask = 1, shrink_mask | 1 << axis
        else:
            output.append(len(part[::stride]))
            if not part.start and rng.random() < 0.5:
                begin, begin_mask = 1, begin_mask | 1 << axis
        bounds.append((begin, end, stride))
    operands = [g.ints(*column) for column in zip(*bounds, strict=True)]
    options = [begin_mask, end_mask, 0, 0, shrink_mask]
    return g.apply(kind, [x, *operands], output, options=options, **like(g, x))


@maker("GATHER")
def gather(g, rng, kind, type, _):
    """The indices are a run, as those of a strip are, or are in any order and repeat."""
    shape, axes = some_axes(rng)
    axis = rng.choice(axes or [0])
    x, indices = feed(g, shape, type), some_parts(rng, shape, [axis])[axis]
    form = [len(indices)]
    if rng.random() < 0.4:
        form = dims(rng, rng.randint(0, 2 if len(shape) < 5 else 1), 4)
        indices = rng.choices(range(shape[axis]), k=prod(form))
    operands = [x, g.constant(form, "int32", indices)]
    output, options = (
        [*shape[:axis], *form, *shape[axis + 1 :]],
        [axis - rng.choice([0, len(shape)])],
    )
    return g.apply(kind, operands, output, options=options, **like(g, x))


@maker("CONCATENATION")
def concatenation(g, rng, kind, type, _):
    shape = [rng.choice([1, 1, 2]), *dims(rng, rng.randint(1, 3), 5)]
    axis = rng.choice([1, rng.randrange(len(shape))])
    parts = [feed(g, [*shape[:axis], size, *shape[axis + 1 :]], type) for size in dims(rng, 3)]
    if rng.random() < 0.3:
        parts.insert(rng.randrange(4), rng.choice(parts))
    shape[axis] = sum(g.shape(part)[axis] for part in parts)
    options = [axis - rng.choice([0, len(shape)])]
    return g.apply(kind, parts, shape, options=options, **like(g, parts[0]))


@maker("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(g, rng, kind, type, _):
    shape = [rng.choice([1, 1, 2]), *dims(rng, 2, 12), rng.randint(1, 5)]
    sizes = [rng.choice([2 * size, rng.randint(1, 30)]) for size in shape[1:3]]
    options = rng.choice([[0, 0], [1, 0], [0, 1]])  # whether corners or centres are aligned
    if kind == "RESIZE_BILINEAR":
        options = [None, None, *options]
    x, output = feed(g, shape, type), [shape[0], *sizes, shape[3]]
    return g.apply(kind, [x, g.ints(*sizes)], output, options=options, **like(g, x))
