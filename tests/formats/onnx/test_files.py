"""The command line on ONNX files: symbols, damage, external weights and export."""

import json
import pickle
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import memplan
from memplan.core.files import Source
from memplan.formats.registry import read
from memplan.spec.model import ReadOptions
from tests.formats.onnx.models import model_of, onnx, random_inputs, session_of, sizes, spec_of


def relu(dims):
    return model_of(f"(float[{dims}] x) => (float[] y) {{ y = Relu(x) }}")


def test_unset_symbols_are_listed_with_their_flags(run, write):
    result = run("analyze", write(relu("batch_size, seq, ?").SerializeToString(), "m.onnx"))
    assert result.exit_code == 2
    assert "--set batch_size=N --set seq=N --set x_dim2=N" in result.stderr


@pytest.mark.parametrize("name", ["batch", "batch_size", "BatchSize", "N"])
def test_batch_finds_the_model_s_own_name(name):
    spec = spec_of(relu(f"{name}, 2"), {"batch": 8})
    assert sizes(spec)["y"] == 64 and spec.symbols[name] == 8


@pytest.mark.parametrize("name", ["batch_size_x_heads", "num_batches", "tokens_per_batch"])
def test_batch_does_not_set_what_only_mentions_it(name):
    with pytest.raises(memplan.InputError, match=f"--set {name}=N"):
        spec_of(relu(f"{name}, batch_size"), {"batch": 8})


def test_batch_is_not_guessed_and_cannot_disagree():
    with pytest.raises(memplan.InputError, match="--set frames=N"):
        spec_of(relu("frames, 2"), {"batch": 8})
    with pytest.raises(memplan.InputError, match="give only one"):
        spec_of(relu("batch_size, 2"), {"batch": 8, "batch_size": 4})


def test_a_symbol_that_is_a_sum_follows_unless_it_is_set():
    model = relu("past, new, total")
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "past + new"
    assert spec_of(model, {"past": 3, "new": 2}).symbols["past + new"] == 5
    assert sizes(spec_of(model, {"past": 1, "new": 1, "past + new": 9}))["y"] == 36


def test_symbols_that_the_model_cannot_run_with():
    model = model_of("(float[a] x, float[b] z) => (float[] y) { y = Add(x, z) }")
    with pytest.raises(memplan.InputError, match=r"Add.*float32\[3\], float32\[4\]"):
        spec_of(model, {"a": 3, "b": 4})


def test_fit(run, write):
    path = write(relu("batch_size, 4").SerializeToString(), "m.onnx")
    result = run("fit", path, "--budget", "1000", "--format", "json")
    assert json.loads(result.stdout)["value"] == 31


def test_common_operators_do_not_load_the_whole_onnx_package(write):
    path = write(relu("2").SerializeToString(), "m.onnx")
    code = (
        "import sys, memplan; memplan.load(sys.argv[1]); assert 'onnx' not in sys.modules; "
        "import onnx; onnx.checker.check_node(onnx.load(sys.argv[1]).graph.node[0])"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


def wide():
    """Two large branches that are best run one after the other, and a shape across them."""
    text = """(float[n, 4] x) => (float[] y) {
        wt = Transpose(w)
        a = MatMul(x, wt)
        b = MatMul(x, wt)
        c = Sin(b)
        s = Shape<end=1>(c)
        target = Concat<axis=0>(s, any)
        a1 = ReduceMax(a, ones)
        a2 = Reshape(a1, target)
        c1 = ReduceMin(c, ones)
        y = local.minus(a2, c1)
    }
    <domain: "local", opset_import: ["": 21]>
    minus(p, q) => (r) { t = Neg(q) r = Add(p, t) }"""
    return model_of(text, w=(512, 4), ones=[1], any=[-1])


def test_every_truncation_is_refused(run, write):
    data = model_of("(float[4] x) => (float[] y) { y = Add(x, w) }", w=(4,)).SerializeToString()
    for length in range(1, data.index(b"com.microsoft") - 11):
        result = run("analyze", write(data[:length], "m.onnx"))
        assert result.exit_code == 2 and "m.onnx" in result.stderr


def test_damage_is_an_input_error_or_harmless():
    rng, data, refused = random.Random(3), wide().SerializeToString(), 0
    start = data.index(wide().graph.initializer[0].raw_data)
    places = [*range(start), *range(start + 8192, len(data))]
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.choice(places)] = rng.randrange(256)
        try:
            read(Source("m.onnx", bytes(damaged)), ReadOptions({"n": 2}))
        except memplan.InputError:
            refused += 1
    assert refused > 200


def test_a_function_that_calls_itself_is_refused():
    text = """(float[2] x) => (float[] y) { y = local.f(x) }
        <domain: "local", opset_import: ["local": 1]> f(a) => (b) { b = local.f(a) }"""
    with pytest.raises(memplan.InputError, match="calls itself"):
        spec_of(model_of(text))


def test_an_operator_follows_the_tensor_whose_shape_it_takes():
    ops = {op.writes[0]: op for op in spec_of(wide(), {"n": 2}).ops}
    assert ops["a2"].after == (ops["c"].name,)


def test_the_reordered_model_is_smaller_and_computes_the_same(run, write, tmp_path):
    path = write(wide().SerializeToString(), "m.onnx")
    result = run("export", path, "--to", "onnx", "--reorder", "--set", "n=2", "-o", "out.onnx")
    assert result.exit_code == 0, result.output
    before, after, wanted = (
        memplan.load(file, symbols={"n": 2}, reorder=reorder)
        for file, reorder in ((path, False), ("out.onnx", False), (path, True))
    )
    assert [op.writes for op in after.ops] == [op.writes for op in memplan.analyze(wanted).spec.ops]
    assert memplan.analyze(after).peak_bytes < memplan.analyze(before).peak_bytes
    written = onnx.load("out.onnx")
    written.graph.output[0].type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(written)
    inputs = random_inputs(memplan.load(path, symbols={"n": 5}))
    old, new = (session_of(file).run(None, inputs) for file in (path, tmp_path / "out.onnx"))
    np.testing.assert_array_equal(old, new)


def test_external_weights(run, tmp_path):
    onnx.save(wide(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    weights = (tmp_path / "w.bin").read_bytes()
    (tmp_path / "away").mkdir()

    def export(output):
        return run("export", "m.onnx", "--to", "onnx", "--reorder", "--set", "n=2", "-o", output)

    refused = export("away/out.onnx")
    assert refused.exit_code == 2 and "w.bin" in refused.stderr
    assert export("w.bin").exit_code == 2
    (tmp_path / "away/w.bin").write_bytes(weights)
    inputs = {"x": np.ones((2, 4), np.float32)}
    for output in ("out.onnx", "away/out.onnx"):
        assert export(output).exit_code == 0
        old, new = (session_of(m).run(None, inputs) for m in (wide(), tmp_path / output))
        np.testing.assert_array_equal(old, new)
    (tmp_path / "w.bin").unlink()
    assert sizes(memplan.load("m.onnx", symbols={"n": 2})) == sizes(spec_of(wide(), {"n": 2}))


def test_every_weight_file_is_a_companion_even_if_unused_or_in_a_body(tmp_path):
    text = """(float[4] x, bool c) => (float[] y) { y = If(c) <
        then_branch = p () => (float[] r) { r = Constant<value = float[4] {1, 2, 3, 4}>() },
        else_branch = q () => (float[] r) { r = Add(x, w) }
    > }"""
    model = model_of(text, w=(4,), idle=(4,))
    inner = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    for tensor, name in zip([*model.graph.initializer, inner], ["a", "sub/b", "c"], strict=True):
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    expected = {tmp_path / name for name in ("a", "sub/b", "c")}
    assert set(memplan.load(tmp_path / "m.onnx").companions) == expected
    (tmp_path / "away").mkdir()
    (tmp_path / "away/link.onnx").symlink_to(tmp_path / "m.onnx")
    assert set(memplan.load(tmp_path / "away/link.onnx").companions) > expected
    assert spec_of(relu("2")).companions == ()


def test_a_spec_s_source_is_read_again_without_parsing(monkeypatch):
    source = spec_of(wide(), {"n": 2}).source
    with monkeypatch.context() as patch:
        patch.delattr("memplan.formats.onnx.graph.parse")
        again = read(source, ReadOptions({"n": 3})).spec
    assert sizes(again) == sizes(spec_of(wide(), {"n": 3}))
    assert sizes(pickle.loads(pickle.dumps(again))) == sizes(again)
    other = replace(source, data=relu("n").SerializeToString())
    assert sizes(read(other, ReadOptions({"n": 3})).spec) == {"x": 12, "y": 12}


def test_shapes_in_an_external_file_are_named_as_the_cause(run, tmp_path):
    onnx.save(wide(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    result = run("analyze", "m.onnx", "--set", "n=2")
    assert result.exit_code == 2 and "size_threshold=1024" in result.stderr


def test_a_model_is_known_by_its_bytes(run, write):
    data = wide().SerializeToString()
    reports = [
        json.loads(run("analyze", file, "--set", "n=2", "--format", "json", stdin=data).stdout)
        for file in ("-", write(data, "m.onnx"), write(data, "m.pb"))
    ]
    assert reports[0]["tensors"] == reports[1]["tensors"] == reports[2]["tensors"]
    piped = run("export", "-", "--set", "n=2", "--to", "onnx", stdin=data)
    assert onnx.load_from_string(piped.stdout_bytes).graph.output == wide().graph.output
    assert "--reorder looks for a better one" in piped.stderr


def test_the_worst_case_is_planned_until_a_bound_lowers_it(run, write):
    nodes = "hits = NonZero(x) flat = Squeeze(hits, axes) y = Gather(x, flat)"
    model = model_of(f"(float[100] x) => (float[] y) {{ {nodes} }}", axes=[0])
    write(model.SerializeToString(), "pick.onnx")
    report = run("analyze", "pick.onnx").stdout
    assert "(2,000 B), optimal" in report and "The worst case is planned" in report
    assert "peak 560 B, optimal" in run("analyze", "pick.onnx", "--bound", "hits=80").stdout


def test_only_an_onnx_model_is_written_as_one(run, examples):
    assert run("export", examples / "first.yaml", "--to", "onnx", "-o", "o.onnx").exit_code == 2
