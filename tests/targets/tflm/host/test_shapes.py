"""A stored shape that is not the operator's own is `unsupported`, unless the kernel copes."""

import random
from math import prod

import numpy as np
import pytest

from memplan.core.files import Source
from memplan.formats.tflite import opcodes, shapes
from memplan.formats.tflite.schema import Model
from memplan.targets.tflm.support.refusals import refusals
from memplan.targets.tflm.support.signatures import CUSTOM_KERNELS, SIGNATURES
from tests.formats.tflite import models
from tests.formats.tflite.models import Graph, build
from tests.targets.tflm.host.test_support import CALL_OF, holds, single

SAME, VALID = 0, 1
IMAGE = (2, 7, 9, 4)

# The kind, the inputs, the options, and the shapes that desktop LiteRT gives the outputs. A tuple
# is the shape of a float input, and a list is an int32 constant.
EXAMPLES = [
    ("ADD", [(2, 1, 3), (4, 1)], [], [(2, 4, 3)]),
    ("ADD", [(2, 3), (2, 3)], [], [(2, 3)]),
    ("ADD_N", [(2, 3), (2, 3)], [], [(2, 3)]),
    ("ARG_MAX", [(2, 3, 4), [-2]], [2], [(2, 4)]),
    ("AVERAGE_POOL_2D", [IMAGE], [SAME, 2, 3, 3, 2], [(2, 3, 5, 4)]),
    ("BATCH_TO_SPACE_ND", [(8, 2, 3, 1), [2, 2], [[0, 1], [2, 0]]], [], [(2, 3, 4, 1)]),
    ("BATCH_TO_SPACE_ND", [(4, 3, 2), [4], [[0, 2]]], [], [(1, 10, 2)]),
    ("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], [], [(3,)]),
    ("BROADCAST_TO", [(3, 1), [2, 3, 4]], [], [(2, 3, 4)]),
    ("CONCATENATION", [(2, 3, 2), (2, 1, 2)], [-2], [(2, 4, 2)]),
    ("CONV_2D", [IMAGE, (6, 3, 2, 2), (6,)], [VALID, 2, 1, 0, 3, 2], [(2, 3, 3, 6)]),
    ("DEPTHWISE_CONV_2D", [IMAGE, (1, 3, 3, 8), (8,)], [SAME, 2, 3, 2], [(2, 3, 5, 8)]),
    ("DYNAMIC_UPDATE_SLICE", [(3, 4), (1, 2), [1, 1]], [], [(3, 4)]),
    ("EXPAND_DIMS", [(2, 3), [-2]], [], [(2, 1, 3)]),
    ("FILL", [[2, 3], ()], [], [(2, 3)]),
    ("FULLY_CONNECTED", [(2, 3, 4), (5, 4), (5,)], [], [(6, 5)]),
    ("FULLY_CONNECTED", [(2, 3, 4), (5, 4), (5,)], [0, 0, 1], [(2, 3, 5)]),
    ("MAX_POOL_2D", [IMAGE], [VALID, 2, 3, 3, 2], [(2, 2, 4, 4)]),
    ("MEAN", [IMAGE, [1, 2]], [1], [(2, 1, 1, 4)]),
    ("MEAN", [IMAGE, [1, 2]], [], [(2, 4)]),
    ("MIRROR_PAD", [(3, 4), [[1, 2], [0, 3]]], [], [(6, 7)]),
    ("PACK", [(2, 4)] * 3, [3, -2], [(2, 3, 4)]),
    ("PAD", [(3, 4), [[1, 2], [0, 3]]], [], [(6, 7)]),
    ("RESHAPE", [(2, 3, 4), [4, -1]], [], [(4, 6)]),
    ("RESIZE_BILINEAR", [IMAGE, [3, 5]], [], [(2, 3, 5, 4)]),
    ("SHAPE", [IMAGE], [2], [(4,)]),
    ("SIN", [(2, 3)], [], [(2, 3)]),
    ("SLICE", [(4, 5), [1, 2], [2, -1]], [], [(2, 3)]),
    ("SOFTMAX", [(2, 3)], [1.0], [(2, 3)]),
    ("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [0, 3]]], [], [(12, 4, 4, 4)]),
    ("SPLIT", [[-1], (2, 6)], [2], [(2, 3)] * 2),
    ("SPLIT_V", [(2, 6), [-1, 2], [1]], [2], [(2, 4), (2, 2)]),
    ("SQUEEZE", [(1, 2, 1, 3)], [], [(2, 3)]),
    ("SQUEEZE", [(1, 2, 1, 3)], [[-2]], [(1, 2, 3)]),
    ("STRIDED_SLICE", [(4, 5, 6), [-1, 1, 0], [0, 9, 0], [1, 3, -2]], [4, 4, 0, 0, 1], [(2, 3)]),
    ("SUM", [IMAGE, [-1, 1, 3]], [], [(2, 9)]),
    ("TRANSPOSE", [(2, 3, 4), [2, 0, 1]], [], [(4, 2, 3)]),
    ("TRANSPOSE_CONV", [[2, 14, 18, 3], (3, 3, 3, 4), IMAGE], [SAME, 2, 2], [(2, 14, 18, 3)]),
    ("UNPACK", [(3, 2, 4)], [2, 1], [(3, 4)] * 2),
]
examples = pytest.mark.parametrize("example", EXAMPLES, ids=[kind for kind, *_ in EXAMPLES])


def example_graph(kind, operands, options, stored):
    graph = Graph()
    inputs = [
        graph.constant(f"x{i}", x, "int32") if isinstance(x, list) else graph.input(f"x{i}", x)
        for i, x in enumerate(operands)
    ]
    dtype = "int32" if kind in ("ARG_MAX", "BROADCAST_ARGS", "SHAPE") else "float32"
    graph.outputs = [graph.tensor(f"y{i}", shape, dtype) for i, shape in enumerate(stored)]
    graph.op(kind, inputs, graph.outputs, options)
    return graph


def findings(*graphs):
    found = refusals(Model(Source("model.tflite", build(*graphs))))
    return [f"{refusal.operator} {refusal.why}. {refusal.remedy}" for refusal in found]


def first_output(interpreter, inputs):
    rng = np.random.default_rng(0)
    for i in range(inputs):
        shape = interpreter.get_input_details(i)["shape"]
        interpreter.set_input(rng.normal(size=shape).astype("float32"), i)
    interpreter.invoke()
    return interpreter.get_output(0).tobytes()


@examples
def test_an_operator_is_held_to_the_shape_that_litert_gives(example):
    kind, *call, (*others, last) = example
    assert findings(example_graph(*example)) == []
    for axis, size in enumerate(last):
        for wrong in {1, size + 1} - {size}:
            stored = (*last[:axis], wrong, *last[axis + 1 :])
            (finding,) = findings(example_graph(kind, *call, [*others, stored]))
            assert finding.startswith(
                f"'{kind}_0' gives the shape {list(last)}. The file stores {list(stored)} for "
            )


@examples
def test_a_wrong_shape_passes_only_if_the_kernel_writes_the_right_bytes(example, tflm):
    *call, (first, *others) = example
    graph = example_graph(*example)
    interpreter = tflm.Interpreter.from_bytes(build(graph), arena_size=1 << 16)
    right = first_output(interpreter, len(graph.inputs))
    for stored in {(1, *first), (*first, 1), first[::-1], (prod(first),)}:
        if not findings(variant := example_graph(*call, [stored, *others])):
            assert holds(
                tflm, build(variant), lambda it: first_output(it, len(graph.inputs)) == right
            ), stored


def test_every_kernel_s_output_is_checked():
    tested_apart = {*opcodes.CALLS, "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "SVDF"}
    tested_apart |= {"UNIDIRECTIONAL_SEQUENCE_LSTM", *(kind for kind, *_ in EXAMPLES)}
    resized = set(shapes.RULES) - {"BATCH_MATMUL", "EMBEDDING_LOOKUP"}
    types = [("float32",) * 2, ("bool",) * 2, ("float32", "int8"), ("int8", "float32")]
    for kind in SIGNATURES.keys() - CUSTOM_KERNELS - tested_apart - resized:
        assert kind in CALL_OF
        graph = next(g for pair in types if not findings(g := single(kind, *pair)))
        name, shape, *rest = graph.tensors[-1]
        graph.tensors[-1] = name, (1,) * len(shape), *rest
        (finding,) = findings(graph)
        assert f"gives the shape {list(shape)}" in finding


def test_recurrent_kernels_are_checked():
    svdf = Graph()
    svdf.svdf("y", svdf.input("x", (1, 4)), 8)
    svdf.tensors[-1] = "y", (1, 4), *svdf.tensors[-1][2:]
    assert "gives the shape [1, 8]" in findings(svdf)[0]

    def lstm(batch, time_major, stored):
        graph = Graph()
        x, gate = graph.input("x", (2, 5, 3)), graph.weights("gate", 4, 3)
        recurrent, bias = graph.weights("recurrent", 4, 4), graph.weights("bias", 4)
        state = [graph.tensor(name, (batch, 4), variable=True) for name in ("hidden", "cell")]
        inputs = [x, *[gate] * 4, *[recurrent] * 4, *[-1] * 3, *[bias] * 4, -1, -1, *state]
        how = {"shape": stored, "options": [4, 0, 0, time_major]}
        graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", "y", *inputs, *[-1] * 4, **how)
        return findings(graph)

    assert lstm(2, 0, (2, 5, 4)) == lstm(5, 1, (2, 5, 4)) == []
    assert "gives the shape [2, 5, 4]" in lstm(2, 0, (2, 1, 4))[0]
    assert "cannot turn" in lstm(1, 0, (2, 5, 4))[0]


def free(graph, kind, *inputs, shape, options=()):
    """An operator whose output the converter has marked as free."""
    output = graph.tensor(f"t{len(graph.tensors)}", shape, signature=(-1, *shape[1:]))
    graph.op(kind, inputs, [output], options)
    return output


def integers(graph, kind, *inputs, shape=(), options=()):
    """A list among the inputs, or a tuple of one number for a scalar, is a constant."""
    inputs = [
        x if isinstance(x, int) else graph.constant("c", x if type(x) is list else x[0], "int32")
        for x in inputs
    ]
    return graph.apply(kind, "size", *inputs, shape=shape, dtype="int32", options=options)


def free_input(graph, *shape):
    return graph.input("x", (1, *shape), signature=(-1, *shape))


def dimension(graph, x, axis):
    shape = integers(graph, "SHAPE", x, shape=(len(graph.tensors[x][1]),), options=[2])
    shrunk = [0, 0, 0, 0, 1]
    return integers(graph, "STRIDED_SLICE", shape, [axis], [axis + 1], [1], options=shrunk)


def dilated(batch):
    """A dilation as the converter writes it for a free batch, where it stores a `batch` of 1."""
    graph = Graph()
    blocks, none = graph.constant("blocks", [4], "int32"), graph.constant("no", [[0, 0]], "int32")
    x = free(
        graph, "SPACE_TO_BATCH_ND", free_input(graph, 40, 3), blocks, none, shape=(batch, 10, 3)
    )
    x = free(graph, "TANH", x, shape=(batch, 10, 3))
    graph.outputs = [free(graph, "BATCH_TO_SPACE_ND", x, blocks, none, shape=(1, 40, 3))]
    return graph


def test_a_dilation_with_a_free_batch_does_not_run_and_only_its_cause_is_reported(report):
    flags = "--device", "cortex-m4", "--budget", "16KiB"
    found = report(build(dilated(1)), *flags, exit_code=1)["diagnostics"]
    assert [(d["severity"], d["message"]) for d in found if d["code"] == "unsupported"] == [
        (
            "error",
            "The operator 'SPACE_TO_BATCH_ND_0' gives the shape [4, 10, 3]. The file stores "
            "[1, 10, 3] for 't3', and TFLite Micro does not resize it. Convert the model with a "
            "batch of 1 and no other free dimension, as with keras.Input(shape, batch_size=1).",
        )
    ]
    assert report(build(dilated(4)), *flags)["verdict"] == "fits"


@pytest.mark.parametrize("stored_height", [12, 1])
def test_arithmetic_on_shapes_is_followed(stored_height):
    graph = Graph()
    x = free_input(graph, 6, 6, 2)
    height = integers(graph, "MUL", dimension(graph, x, 1), (2,))
    sizes = dimension(graph, x, 0), height, (12,), (3,)
    shape = integers(graph, "PACK", *sizes, shape=(4,), options=[4])
    inputs = shape, graph.weights("w", 3, 3, 3, 2), x
    free(graph, "TRANSPOSE_CONV", *inputs, shape=(1, stored_height, 12, 3), options=[SAME, 2, 2])
    found = findings(graph)
    assert found == [] if stored_height == 12 else "gives the shape [1, 12, 12, 3]" in found[0]


def sliced(graph, x, begin, count):
    """Takes rows of `x`, and stores 1 for their number."""
    begin = integers(graph, "PACK", begin, (0,), shape=(2,), options=[2])
    count = integers(graph, "PACK", count, (-1,), shape=(2,), options=[2])
    return free(graph, "SLICE", x, begin, count, shape=(1, 8))


def test_a_size_that_an_input_decides_is_not_taken_for_1():
    graph = Graph()
    x, row = graph.input("x", (40, 8)), graph.input("row", (), "int32")
    sliced(graph, x, row, (1,))
    assert findings(graph) == []
    sliced(graph, x, row, (-1,))
    (finding,) = findings(graph)
    assert "[?, 8], where ? is known only at run time" in finding and "a constant" in finding
    graph.tensors[-1] = (*graph.tensors[-1][:-1], None)  # the converter knew the size
    assert findings(graph) == []


def slicing_loop(count):
    """The body takes as many rows as its argument `count` says: `step`, or `one`."""
    main, condition, body = Graph(), Graph(), Graph()
    arguments = [main.constant("step", 0, "int32"), main.constant("one", 1, "int32")]
    arguments.append(main.input("x", (40, 8)))
    main.outputs = [main.tensor(f"last {name}", *rest[:2]) for name, *rest in list(main.tensors)]
    main.op("WHILE", arguments, main.outputs, [1, 2])
    for graph in (condition, body):
        step, one = (graph.input(name, (), "int32") for name in ("step", "one"))
        x = graph.input("x", (40, 8))
    limit = condition.constant("limit", 40, "int32")
    condition.outputs = [condition.apply("LESS", "go", step, limit, dtype="bool")]
    sliced(body, x, (0,), {"step": step, "one": one}[count])
    body.outputs = [integers(body, "ADD", step, one), one, x]
    return main, condition, body


def test_a_slice_that_grows_with_a_loop_is_told_to_unroll():
    (finding,) = findings(*slicing_loop("step"))
    assert "of subgraph 2 gives the shape [?, 8]" in finding and "unroll=True" in finding
    assert findings(*slicing_loop("one")) == []


def test_a_subgraph_is_handed_and_returns_the_sizes_that_it_stores():
    assert findings(*models.loop()) == findings(*models.conditional(calls=2)) == []
    main, then, _ = models.conditional()
    assert "'IF_1' gives the shape [1, 32]" in findings(main, then, models.chain(16, 32))[0]
    assert "stores [1, 32] for 'input'" in findings(main, then, models.chain(32, 16))[0]
    main, condition, body = models.loop()
    body.outputs[0] = body.dense("grown", body.outputs[0], 17)
    assert "'WHILE_1' gives the shape [1, 17]" in findings(main, condition, body)[0]


def test_a_variable_keeps_the_size_of_its_first_value():
    main, init = models.accumulator()
    assert findings(main, init) == []
    handle = main.ops[-3][2][0]
    main.apply("READ_VARIABLE", "short", handle, shape=(1, 1), dtype="float32")
    assert "gives the shape [1, 4]. The file stores [1, 1]" in findings(main, init)[0]
    main.ops[-1] = "ASSIGN_VARIABLE", None, [handle, main.weights("long", 2, 4)], [], (), ()
    assert "assigns the shape [2, 4] to a variable of [1, 4]" in findings(main, init)[0]


def test_right_bytes_under_a_wrong_shape_matter_only_to_a_reader_that_goes_by_it():
    graph = example_graph("RESHAPE", [(12,), [2, 6]], [], [(3, 4)])
    x = graph.apply("TANH", "squashed", graph.outputs[0])
    graph.apply("RESHAPE", "flat", x, shape=(12,))
    assert findings(graph) == []
    graph.apply("SOFTMAX", "rows", x, options=[1.0])
    assert "'RESHAPE_0' gives the shape [2, 6]" in findings(graph)[0]


def test_an_operand_that_a_fixed_batch_would_make_constant_names_that_remedy():
    graph = Graph()
    x = free_input(graph, 4)
    shape = integers(graph, "PACK", dimension(graph, x, 0), (8,), shape=(2,), options=[2])
    free(graph, "FILL", shape, graph.constant("zero", 0), shape=(1, 8))
    free(graph, "TILE", x, shape, shape=(1, 32))
    fill, tile = findings(graph)
    assert "needs to be a constant" in fill and "batch of 1" in fill
    assert "has no kernel" in tile and "batch of 1" not in tile


def padded_blocks(zero_point):
    graph = Graph()
    x, blocks = graph.input("x", (1, 3, 4), "int8"), graph.constant("blocks", [1], "int32")
    paddings = graph.constant("paddings", [[0, 1]], "int32")
    graph.outputs = [graph.apply("SPACE_TO_BATCH_ND", "y", x, blocks, paddings, shape=(1, 4, 4))]
    graph.quantization = dict.fromkeys([x, *graph.outputs], (1 / 8, zero_point))
    return graph


def test_space_to_batch_pads_without_the_zero_point(real):
    assert findings(padded_blocks(0)) == []
    assert "pads with 0" in findings(padded_blocks(5))[0]
    assert real(build(padded_blocks(5))).outputs[0][-4:] != bytes([5] * 4)


FIVE = (1, 2, 1, 2, 3)
LIMITS = {
    "has 5 dimensions, but its kernel takes at most 4": (
        "STRIDED_SLICE", [FIVE, [0] * 5, [*FIVE], [1] * 5], [], [FIVE]
    ),
    "'PRELU_0' has 5 dimensions": ("PRELU", [FIVE, FIVE], [], [FIVE]),
    "adds an axis": ("STRIDED_SLICE", [(3,), [0, 0], [0, 3], [1, 1]], [0, 0, 0, 1], [(1, 3)]),
    "cannot turn [2, 3] and [2, 4] into [2, 4]": ("MUL", [(2, 3), (2, 4)], [], [(2, 4)]),
    "has the depth multiplier 0": (
        "DEPTHWISE_CONV_2D", [IMAGE, (1, 1, 1, 4), (4,)], [SAME, 1, 1, 0], [IMAGE]
    ),
}  # fmt: skip


@pytest.mark.parametrize("words", LIMITS)
def test_forms_that_a_kernel_does_not_take(words):
    (finding,) = findings(example_graph(*LIMITS[words]))
    assert words in finding


def test_nonsense_in_shapes_operands_and_options_is_a_finding_and_no_exception():
    rng, found = random.Random(0), 0

    def numbers():
        return rng.choices([0, 1, 1, 2, 3, -1, -7, 2**31 - 1, -(2**31)], k=rng.randrange(6))

    for _ in range(1500):
        kind, operands, options, stored = rng.choice(EXAMPLES)
        operands = [type(x)(numbers()) if rng.random() < 0.3 else x for x in operands]
        if rng.random() < 0.3 and kind != "SQUEEZE":
            options = numbers()
        stored = [tuple(numbers())] * rng.randrange(3) if rng.random() < 0.3 else stored
        graph = example_graph(kind, operands, options, stored)
        if rng.random() < 0.2:
            graph.ops[0][2][rng.randrange(len(operands)) :] = rng.choice([[], [-1], [0, 0]])
        found += bool(findings(graph))
    assert 500 < found < 1500
