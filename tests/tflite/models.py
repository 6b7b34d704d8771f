"""Small TFLite models, built from readable descriptions. Nothing here uses memplan."""

import random
import struct
from dataclasses import dataclass, field

import numpy as np
import pytest

flatbuffers = pytest.importorskip("flatbuffers", reason="needs the 'tflite' extra")

TYPES = {"float32": 0, "int32": 2, "uint8": 3, "string": 5, "bool": 6, "int8": 9}
TYPES |= {"resource": 13, "int4": 17, "future": 99}
# The operator's code, and the type of its options.
KINDS = {
    "ADD": (0, 11),
    "CONCATENATION": (2, 10),
    "FULLY_CONNECTED": (9, 8),
    "RELU": (19, 0),
    "RESHAPE": (22, 17),
    "SVDF": (27, 6),
    "TANH": (28, 0),
    "CUSTOM": (32, 0),
    "LESS": (58, 41),
    "ADD_N": (106, 82),
    "IF": (118, 92),
    "WHILE": (119, 93),
    "CALL_ONCE": (129, 103),
    "VAR_HANDLE": (142, 111),
    "READ_VARIABLE": (143, 112),
    "ASSIGN_VARIABLE": (144, 113),
    "FUTURE": (900, 0),
}


@dataclass
class Graph:
    tensors: list = field(default_factory=list)
    ops: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def tensor(self, name, shape, dtype="float32", data=b"", variable=False, signature=None):
        self.tensors.append((name, shape, dtype, data, variable, signature))
        return len(self.tensors) - 1

    def constant(self, name, values, dtype="float32"):
        values = np.asarray(values, dtype)
        return self.tensor(name, values.shape, dtype, values.tobytes())

    def input(self, name, shape, dtype="float32", **more):
        self.inputs.append(self.tensor(name, shape, dtype, **more))
        return self.inputs[-1]

    def op(self, kind, inputs, outputs, options=(), custom=None, intermediates=()):
        self.ops.append((kind, custom, inputs, outputs, options, intermediates))

    def apply(self, kind, name, *inputs, shape=None, dtype=None, options=()):
        """An operator with one new output, by default like its first input."""
        _, like_shape, like_dtype, *_ = self.tensors[inputs[0]]
        output = self.tensor(name, like_shape if shape is None else shape, dtype or like_dtype)
        self.op(kind, inputs, [output], options)
        return output

    def weights(self, name, *shape):
        values = np.random.RandomState(len(self.tensors)).uniform(-1, 1, shape)
        return self.constant(name, values / shape[-1] ** 0.5)

    def dense(self, name, x, width):
        """A fully connected layer whose optional bias is left out."""
        weights = self.weights(f"{name}/w", width, self.tensors[x][1][-1])
        return self.apply("FULLY_CONNECTED", name, x, weights, -1, shape=(1, width))

    def svdf(self, name, x, units, memory=4):
        """A layer with a variable for its state, whose kernel asks for scratch."""
        feature = self.weights(f"{name}/feature", units, self.tensors[x][1][-1])
        time = self.weights(f"{name}/time", units, memory)
        state = self.tensor(f"{name}/state", (1, units * memory), variable=True)
        inputs = x, feature, time, self.weights(f"{name}/bias", units), state
        return self.apply("SVDF", name, *inputs, shape=(1, units), options=[1])


class _Builder(flatbuffers.Builder):
    def table(self, fields):
        """By slot, (kind, value), where the kind is a scalar's type or "offset"."""
        self.StartObject(max(fields, default=0) + 1)
        for slot, (kind, value) in fields.items():
            method = "UOffsetTRelative" if kind == "offset" else kind
            getattr(self, f"Prepend{method}Slot")(slot, value, 0)
        return self.EndObject()

    def text(self, text):
        return "offset", self.CreateString(text)

    def ints(self, values):
        return "offset", self.CreateNumpyVector(np.array(values, "<i4"))

    def tables(self, tables):
        self.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self.PrependUOffsetTRelative(table)
        return "offset", self.EndVector()

    def buffer(self, data, alignment):
        if not data:
            return self.table({})
        self.Prep(alignment, len(data))
        return self.table({0: ("offset", self.CreateByteVector(data))})


def plan_bytes(offsets):
    return struct.pack(f"<{3 + len(offsets)}i", 0, 1, len(offsets), *offsets)


def build(*graphs, plan=None, metadata=(), alignment=16, newer=False, outside=None):
    """`newer` adds fields that no schema has yet; `outside` is a buffer's (offset, size)."""
    b, datas, codes = _Builder(), {b"": 0}, {}

    def tensor(name, shape, dtype, data, variable, signature):
        fields = {0: b.ints(shape), 1: ("Int8", TYPES[dtype]), 3: b.text(name)}
        fields |= {2: ("Uint32", datas.setdefault(data, len(datas))), 5: ("Bool", variable)}
        fields |= {7: b.ints(signature)} if signature else {}
        return b.table(fields | ({20: b.text("newer in a tensor")} if newer else {}))

    def operator(kind, custom, inputs, outputs, options, intermediates):
        values = [b.text(v) if isinstance(v, str) else ("Int32", v) for v in options]
        fields = {0: ("Uint32", codes.setdefault((kind, custom), len(codes)))}
        fields |= {1: b.ints(inputs), 2: b.ints(outputs), 8: b.ints(intermediates)}
        if options_type := KINDS[kind][1]:
            fields |= {3: ("Uint8", options_type), 4: ("offset", b.table(dict(enumerate(values))))}
        return b.table(fields)

    def subgraph(graph):
        tensors = b.tables([tensor(*t) for t in graph.tensors])
        ops = b.tables([operator(*op) for op in graph.ops])
        return b.table({0: tensors, 1: b.ints(graph.inputs), 2: b.ints(graph.outputs), 3: ops})

    def code(kind, custom):
        number = KINDS[kind][0]
        fields = {0: ("Int8", min(number, 127)), 2: ("Int32", 1), 3: ("Int32", number)}
        return b.table(fields | ({1: b.text(custom)} if custom else {}))

    root = {0: ("Uint32", 3), 2: b.tables(list(map(subgraph, graphs))), 3: b.text("a test model")}
    root[1] = b.tables([code(*key) for key in codes])
    entries = [*metadata, *([("OfflineMemoryAllocation", plan_bytes(plan))] if plan else [])]
    if entries:
        root[6] = b.tables(
            [
                b.table({0: b.text(name), 1: ("Uint32", datas.setdefault(data, len(datas)))})
                for name, data in entries
            ]
        )
    buffers = [b.buffer(data, alignment) for data in datas]
    if outside:
        buffers.append(b.table({1: ("Uint64", outside[0]), 2: ("Uint64", outside[1])}))
    root[4] = b.tables(buffers)
    if newer:
        root |= {20: b.text("newer in the root"), 21: ("Uint64", 2**40 + 7), 22: ("Uint32", 64)}
    b.Finish(b.table(root), b"TFL3")
    return bytes(b.Output())


def chain(*widths):
    graph = Graph()
    x = graph.input("input", (1, widths[0]))
    for i, width in enumerate(widths[1:], 1):
        x = graph.dense(f"dense{i}", x, width)
    graph.outputs = [x]
    return graph


def loose():
    """Largest first leaves a hole here: TFLite Micro takes 640 bytes where 448 are enough."""
    return chain(64, 48, 48, 64)


def branches():
    """Three wide branches are opened before any is closed, which is the worst order."""
    graph = Graph()
    x = graph.input("x", (1, 4))
    wide = [graph.dense(f"wide{i}", x, 64) for i in range(3)]
    a, b, c = (graph.dense(f"narrow{i}", tensor, 4) for i, tensor in enumerate(wide))
    graph.outputs = [graph.apply("ADD", "y", graph.apply("ADD", "ab", a, b), c)]
    return graph


def _detour(width, *widths):
    graph = chain(width, *widths, width)
    graph.outputs = [graph.apply("ADD", "sum", graph.inputs[0], graph.outputs[0])]
    return graph


def conditional(calls=1):
    """Both branches use the same tensor names. `held` is needed after them."""
    main = Graph()
    flag, x = main.input("flag", (1,), "bool"), main.input("x", (1, 16))
    held = main.dense("held", x, 16)
    for call in range(calls):
        x = main.apply("IF", f"if{call}", flag, x, shape=(1, 16), dtype="float32", options=[1, 2])
    main.outputs = [main.apply("ADD", "y", x, held)]
    return main, _detour(16, 64, 48, 48, 64), _detour(16, 32)


def loop():
    main, condition, body = Graph(), Graph(), _detour(16, 64, 48, 48, 64)
    x = main.input("x", (1, 16))
    held = main.dense("held", x, 16)
    results = [main.tensor("result", (1, 16)), main.tensor("count", (1,))]
    main.op("WHILE", [x, main.constant("zero", [0])], results, [1, 2])
    main.outputs = [main.apply("ADD", "y", results[0], held)]
    condition.input("x", (1, 16))
    count, limit = condition.input("i", (1,)), condition.constant("limit", [3])
    condition.outputs = [condition.apply("LESS", "go", count, limit, dtype="bool")]
    body.outputs.append(body.apply("ADD", "next", body.input("i", (1,)), body.constant("one", [1])))
    return main, condition, body


def accumulator():
    """A resource variable: set once, then read, updated and read again on every run."""
    main, init = branches(), Graph()
    handles = []
    for graph in (main, init):
        handles.append(graph.tensor("handle", (), "resource"))
    init.op("VAR_HANDLE", [], [handles[1]], ["", "total"])
    init.op("ASSIGN_VARIABLE", [handles[1], init.weights("start", 1, 4)], [])
    main.op("CALL_ONCE", [], [], [1])
    main.op("VAR_HANDLE", [], [handles[0]], ["", "total"])
    like = {"shape": (1, 4), "dtype": "float32"}
    old = main.apply("READ_VARIABLE", "old", handles[0], **like)
    main.op("ASSIGN_VARIABLE", [handles[0], main.outputs[0]], [])
    new = main.apply("READ_VARIABLE", "new", handles[0], **like)
    main.outputs = [main.apply("ADD", "both", old, main.apply("TANH", "squashed", new))]
    return main, init


def stateful():
    graph = chain(64, 48, 48, 64)
    graph.outputs = [graph.dense("y", graph.svdf("svdf", graph.outputs[0], 8), 4)]
    return graph


def with_strays(*widths):
    graph = loose()
    for i, width in enumerate(widths):
        graph.tensor(f"stray{i}", (1, width))
    return graph


def random_graph(seed, scratch=False):
    rng, graph = random.Random(seed), Graph()
    made = [graph.input(f"in{i}", (1, rng.randint(1, 60))) for i in range(rng.randint(1, 2))]
    for i in range(rng.randint(5, 14)):
        x, other, name = rng.choice(made[-3:]), rng.choice(made), rng.choice(["", "t", f"t{i}"])
        width, kind = graph.tensors[x][1][1], rng.randrange(6)
        if kind == 0:
            made.append(graph.apply("TANH", name, x))
        elif kind == 1:
            shape = (1, width + graph.tensors[other][1][1])
            made.append(graph.apply("CONCATENATION", name, x, other, shape=shape, options=[1]))
        elif kind == 2 and scratch:
            made.append(graph.svdf(name, x, rng.randint(1, 60)))
        else:
            made.append(graph.dense(name, x, rng.randint(1, 60)))
    graph.outputs = sorted({made[-1], rng.choice(made[2:])})
    return graph
