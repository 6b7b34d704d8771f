"""Exported programs built by hand: symbols, unknown operators and bad files."""

import json
import pickle
import random
import zipfile

import pytest

import memplan
from memplan.core.errors import InputError
from memplan.formats.pt2 import writer
from memplan.formats.pt2.expressions import evaluate

pytest.importorskip("flatbuffers", reason="needs the extra 'tflite' to build the programs")

from tests.formats.programs import graph, pt2, zipped

SIN = "aten.sin.default"
SEQ = "Symbol('s27', positive=True, integer=True)"


def dynamic(most):
    return graph([(SIN, "x", "y")], {"x": [1, SEQ], "y": [1, SEQ]}, {"s27": (2, most)})


def peak(run, *arguments):
    return json.loads(run("analyze", *arguments, "--format", "json").stdout)["peak_bytes"]


def test_a_dynamic_dimension_is_at_its_bound_unless_it_is_set(run, write):
    path = write(pt2(dynamic(100)), "m.pt2")
    assert peak(run, path) == 800
    assert peak(run, path, "--set", "s27=10") == peak(run, path, "--set", "x_dim1=10") == 80
    assert "exported for" in run("analyze", path, "--set", "s27=101").stderr
    for budget, largest in (400, 50), (4000, 100):
        result = run("fit", path, "--symbol", "x_dim1", "--budget", budget, "--format", "json")
        assert json.loads(result.stdout)["value"] == largest


def test_a_dimension_without_a_bound_must_be_set(run, write):
    path = write(pt2(dynamic(None)), "m.pt2")
    result = run("analyze", path)
    assert result.exit_code == 2 and "--set x_dim1=N" in result.stderr
    assert peak(run, path, "--set", "x_dim1=1000") == 8000


def test_a_size_that_depends_on_data_is_at_its_most(run, write):
    def selecting(most):
        tensors = {"x": [10], "y": ["u0"], "z": ["10 - u0"]}
        nodes = [("aten.nonzero.default", "x", "y"), ("aten.cat.default", "x y", "z")]
        return write(pt2(graph(nodes, tensors, {"u0": (1, most)})), "m.pt2")

    assert peak(run, selecting(6)) == 4 * (10 + 6 + 9)
    assert "info[bounded] The worst case" in run("analyze", "m.pt2").stdout
    result = run("analyze", selecting(2**63 - 2))
    assert result.exit_code == 2 and "--bound y=SIZE" in result.stderr
    assert peak(run, "m.pt2", "--set", "u0=6") == peak(
        run, "m.pt2", "--bound", "y=24", "--bound", "z=36"
    )


@pytest.mark.parametrize("target", ["aten.frobnicate.default", "mine.sin.default"])
def test_the_result_of_an_unknown_operator_may_be_a_view(run, write, target):
    nodes = [(target, "x", "y"), (SIN, "y", "z")]
    path = write(pt2(graph(nodes, {"x": [100], "y": [1], "z": [200]})), "m.pt2")
    assert peak(run, path) == 4 * 301
    assert "unknown-operator" in run("analyze", path).stdout


def test_shrink_writes_the_nodes_in_a_better_order(run, write):
    nodes = [(SIN, "x", "a"), (SIN, "x", "b"), (SIN, "a", "c"), (SIN, "b", "d")]
    tensors = {"x": [1], "a": [100], "b": [100], "c": [1], "d": [1], "e": [1]}
    program, weights = graph([*nodes, ("aten.add.Tensor", "c d", "e")], tensors), b"w" * 100_000
    members = {"m/data/weights/w": weights, "m/models/model.json": json.dumps(program)}
    assert run("shrink", write(zipped(members), "m.pt2"), "-o", "new.pt2").exit_code == 0
    assert (peak(run, "m.pt2"), peak(run, "new.pt2")) == (804, 408)
    with zipfile.ZipFile("new.pt2") as archive, open("new.pt2", "rb") as file:  # noqa: PTH123
        assert archive.read("m/data/weights/w") == weights
        assert file.read().index(weights) % 64 == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f"FloorDiv(Add({SEQ}, Integer(1)), Integer(2))", (4, 4)),
        (f"Min(Integer(5), Max(Integer(1), {SEQ}), Integer(6))", (5, 5)),
        (f"Mod(Pow({SEQ}, Integer(2)), Integer(10))", (9, 9)),
        (f"TruncToInt(Mul(Float('1.5', precision=53), ToFloat({SEQ})))", (10, 10)),
        (f"CeilToInt(IntTrueDiv({SEQ}, Integer(2)))", (4, 4)),
        ("((s27 - 1)//2) + s27**2", (52, 52)),
        ("PythonMod(u0, 8)", (0, 7)),
        ("Add(Integer(20), Mul(Integer(-1), u0))", (4, 20)),
    ],
)
def test_sizes_are_worked_out_as_ranges(text, value):
    assert evaluate(text, {"s27": (7, 7), "u0": (0, 16)}.__getitem__) == value


@pytest.mark.parametrize(
    "text", ["__import__('os')", "9**9**9", "1//0", "(" * 5000, "Where(1, 2, 3)"], ids=range(5)
)
def test_other_sizes_are_refused(text):
    with pytest.raises(InputError, match="cannot work out"):
        evaluate(text, lambda name: (1, 1))


GOOD = pt2(dynamic(8))


@pytest.mark.parametrize(
    ("name", "make", "says"),
    [
        ("m.pt2", lambda: GOOD[:-30], "truncated"),
        ("m.pt2", lambda: b"tensors: []", "not a zip"),
        ("m.zip", lambda: zipped({"a.txt": "a"}), "holds no exported program"),
        ("m.pt", lambda: zipped({"m/data.pkl": pickle.dumps(1)}), "never loads"),
        ("m.pth", lambda: pickle.dumps({"weight": 1}, 2), "never loads"),
        ("m.pt2", lambda: pt2({**dynamic(8), "schema_version": {"major": 9}}), "version '9'"),
        ("m.pt2", lambda: pt2({**dynamic(8), "graph_module": []}), "lacks the structure"),
        ("m.pt2", lambda: zipped({"m/models/model.json": "[" * 10**5}), "holds no graph"),
        ("m.pt2", lambda: zipped({"m/models/a.json": "", "m/models/b.json": ""}), "several"),
        ("m.pt2", lambda: zipped({"m/models/a.json": " " * 2**25}, zipfile.ZIP_DEFLATED), "limit"),
        ("m.pt2", lambda: zipped({"m/models/a.json": "{}"}, zipfile.ZIP_BZIP2), "compression"),
    ],
)
def test_a_bad_file_gets_a_message(run, write, name, make, says):
    result = run("analyze", write(make(), name))
    assert result.exit_code == 2 and says in " ".join(result.stderr.split())


def test_no_damage_to_the_graph_gives_a_traceback(write):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    nodes = [("aten.view.default", "x", "v"), ("aten.relu_.default", "v", "w"), (SIN, "w", "y")]
    tensors = {"x": [2, SEQ], "v": [SEQ, 2], "w": [SEQ, 2], "y": [SEQ, 2]}
    chance, refused = random.Random(0), 0
    for _ in range(800):
        program = json.loads(json.dumps(graph(nodes, tensors, {"s27": (2, 8)})))
        node, key = chance.choice(list(places(program)))
        node[key] = chance.choice([None, -1, 0, 2**70, 1.5, float("inf"), "", "x", [], {}, [[]]])
        try:
            memplan.analyze(memplan.load(write(pt2(program), "m.pt2")))
        except InputError:
            refused += 1
    assert 0 < refused < 800


def test_transfers_are_not_written_as_if_they_were_in_the_file(write):
    nodes = [(SIN, "x", "a"), (SIN, "a", "b"), (SIN, "b", "c"), (SIN, "c", "y")]
    program = write(pt2(graph(nodes, {name: [64] for name in "xabcy"})), "net.pt2")
    spec = memplan.load(program)
    export = memplan.analyze(spec).for_export()._replace(applied=["--offload"])
    with pytest.raises(InputError, match="cannot hold what --offload changes"):
        writer.write(spec, export)
