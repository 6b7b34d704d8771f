import io
import struct
import zipfile

import pytest

from tests.formats.tflite import models
from tests.formats.tflite.models import Graph, build, flatbuffers


class Table(flatbuffers.table.Table):
    """Raw access through the flatbuffers library, by slot."""

    @classmethod
    def root(cls, data):
        return cls(data, struct.unpack_from("<I", data)[0])

    def at(self, slot):
        return self.Offset(4 + 2 * slot)

    def number(self, slot, form):
        return struct.unpack_from(form, self.Bytes, self.Pos + self.at(slot))[0]

    def text(self, slot):
        return self.String(self.Pos + self.at(slot))

    def tables(self, slot):
        start, count = self.Vector(self.at(slot)), self.VectorLen(self.at(slot))
        return [Table(self.Bytes, self.Indirect(start + 4 * i)) for i in range(count)]


def metadata(data):
    root = Table.root(data)
    return [(m.text(0), root.tables(4)[m.number(1, "<I")].text(0)) for m in root.tables(6)]


@pytest.mark.parametrize(
    "graphs", [[models.loose()], models.conditional(), models.loop(), [models.stateful()]]
)
def test_the_real_head_shrinks_and_the_outputs_stay(graphs, export, real, report):
    data = build(*graphs)
    planned, said = export(data, *(["--offsets"] if graphs[1:] else []))
    before, after = real(data), real(planned)
    assert after.head == report(data)["peak_bytes"] < before.head
    assert (after.tail, after.outputs) == (before.tail, before.outputs)
    assert f"as it is {before.head:,}" in said and f"plan {after.head:,}" in said
    assert "identical on this host's reference kernels" in said
    assert report(planned, command="verify")["peak_bytes"] == after.head


@pytest.mark.parametrize("flags", [[], ["--reorder"]])
def test_unmeasured_plans_are_sound_too(flags, export, real, report, without_interpreter):
    cases = [[models.random_graph(seed)] for seed in range(25)]
    cases += [models.conditional(calls=2), models.loop(), models.accumulator()]
    for graphs in [*cases, [models.with_strays(3)], [models.with_strays(150, 101)]]:
        data = build(*graphs)
        planned, said = export(data, "--offsets", "--reuse-io", *flags)
        assert "unmeasured" in said
        assert real(planned).outputs == real(data).outputs
        assert real(planned).head == report(data, *flags)["peak_bytes"]


@pytest.mark.parametrize("graphs", [[models.branches()], models.accumulator()])
def test_reorder_moves_the_operators(graphs, export, real, report):
    data = build(*graphs)
    planned, said = export(data, "--reorder")
    assert real(planned).head < report(data)["lower_bound_bytes"]
    assert real(planned).outputs == real(data).outputs
    assert f"reorder {real(planned).head}" in said


def test_cannot_fit_under_reorder_needs_a_proof_over_all_orders(report, monkeypatch):
    data, flags = build(models.branches()), ("--reorder", "--reserve", "64", "--budget", "80")
    assert report(data, *flags, exit_code=1)["verdict"] == "cannot fit"
    monkeypatch.setattr("memplan.passes.reorder._exceeds", lambda graph, limit: False)
    assert report(data, *flags, exit_code=1)["verdict"] == "not found"


def aliasable(*widths):
    graph = models.chain(*widths)
    flat = graph.apply("RESHAPE", "flat", graph.outputs[0], shape=widths[-1:])
    graph.outputs = [graph.apply("TANH", "y", graph.apply("ADD", "twice", flat, flat))]
    return graph


def test_an_aliased_plan_passes_with_alias_and_explains_itself_without(export, report):
    planned, _ = export(build(aliasable(4, 64)), "--alias")
    verified = report(planned, "--alias", command="verify")
    assert (verified["valid"], verified["peak_bytes"]) == (True, 272)
    assert report(planned, "--alias")["arena"]["as_is"]["valid"]
    assert report(planned, "--alias", "--planner", "tflm", command="simulate")["valid"]
    checked = report(planned, "--alias", "--reserve", "100", "--budget", "372", command="check")
    assert checked["targets"][0]["peak_bytes"] == 272
    found = report(planned, command="verify", exit_code=1)["diagnostics"]
    assert [d["tensors"] for d in found if d["code"] == "aliased-plan"] == [["flat", "twice", "y"]]


def test_alias_does_not_excuse_a_plan_that_overwrites_a_needed_value(report):
    graph = models.chain(4, 64)
    x = graph.outputs[0]
    graph.outputs = [graph.apply("ADD", "y", graph.apply("TANH", "t", x), x)]
    offsets = {"input": 256, "dense1": 0, "t": 0, "y": 0}
    data = build(graph, plan=[offsets.get(name, -1) for name, *_ in graph.tensors])
    assert not report(data, "--alias", command="verify", exit_code=1)["valid"]


def test_alias_is_left_out_where_it_gains_nothing(export, report, tflm):
    planned, said = export(build(aliasable(256, 256, 4)), "--alias")
    assert "No gain plan and alias" in said and report(planned, command="verify")["valid"]


def test_alias_is_exported_only_when_tested(export, real, run, monkeypatch):
    graph = aliasable(4, 64)
    planned, said = export(build(graph), "--alias")
    assert (real(build(graph)).head, real(planned).head) == (512, 272)
    assert real(planned).outputs == real(build(graph)).outputs and "on purpose" in said
    monkeypatch.setattr("memplan.targets.tflm.host.interpreter._PACKAGE", "an_absent_package")
    assert run("export", "in.tflite", "-o", "other.tflite", "--alias").exit_code == 2


def test_everything_else_survives(export, without_interpreter):
    graph, payload = models.loose(), b"data after the flatbuffer"
    options = {"metadata": [("note", b"kept")], "alignment": 256, "newer": True}
    length = len(build(graph, outside=(2, 1), **options))
    file = io.BytesIO(build(graph, outside=(length, len(payload)), **options) + payload)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    planned, _ = export(file.getvalue())

    old, new = Table.root(file.getvalue()), Table.root(planned)
    assert (new.text(3), new.text(20)) == (b"a test model", b"newer in the root")
    assert [new.number(0, "<I"), new.number(21, "<Q"), new.number(22, "<I")] == [3, 2**40 + 7, 64]
    assert {t.text(20) for t in new.tables(2)[0].tables(0)} == {b"newer in a tensor"}
    _, *weights, outside, plan = new.tables(4)
    assert [b.text(0) for b in weights] == [b.text(0) for b in old.tables(4)[1:-1]]
    assert {b.Vector(b.at(0)) % 256 for b in weights} == {0} == {plan.Vector(plan.at(0)) % 16}
    assert planned[outside.number(1, "<Q") :].startswith(payload)
    assert [name for name, _ in metadata(planned)] == [b"note", b"OfflineMemoryAllocation"]
    assert zipfile.ZipFile(io.BytesIO(planned)).read("labels.txt") == b"cat"
    assert planned.endswith(file.getvalue()[length:])


def test_an_old_plan_is_replaced(export, without_interpreter):
    old = [1024 * i for i in range(7)]
    planned, _ = export(build(models.loose(), plan=old), "--reuse-io")
    assert [name for name, _ in metadata(planned)] == [b"OfflineMemoryAllocation"]
    assert max(struct.unpack("<10i", metadata(planned)[0][1])[3:]) < 448
    assert export(planned)[0] == planned
    shared = build(models.loose(), plan=old, metadata=[("twin", models.plan_bytes(old))])
    assert metadata(export(shared, "--reuse-io")[0]) == [
        (b"twin", models.plan_bytes(old)),
        *metadata(planned),
    ]


def test_an_unsafe_old_plan_is_no_baseline(export, real):
    planned, said = export(build(models.loose(), plan=[0] * 7))
    assert real(planned).outputs == real(build(models.loose())).outputs
    assert real(planned).head == 448 and "unsafe" in said


def test_a_variable_goes_back_to_the_tail(export, real, without_interpreter):
    graph = models.stateful()
    plan = [2048 if name == "svdf/state" else -1 for name, *_ in graph.tensors]
    planned, _ = export(build(graph, plan=plan))
    assert real(planned)[1:2] == real(build(graph))[1:2] and real(planned).head == 448


def test_a_larger_plan_is_not_written(export, without_interpreter):
    data = build(models.chain(8, 8, 8, 8))
    planned, said = export(data, "--planner", "basic")
    assert planned == data and "nothing was changed" in said


def write_unsafe_plans(monkeypatch):
    """Two faults at once: the writer overlaps two tensors, and reading back does not notice."""
    overlapping = {"input": 0, "dense1": 0}
    monkeypatch.setattr("memplan.formats.tflite.writer.offsets_of", lambda _: overlapping)
    monkeypatch.setattr("memplan.workflows.writing.run", lambda job: None)


def test_a_file_that_reads_back_unsafe_is_not_written(run, write, monkeypatch, tmp_path):
    overlapping = {"input": 0, "dense1": 0}
    monkeypatch.setattr("memplan.formats.tflite.writer.offsets_of", lambda _: overlapping)
    result = run("export", write(build(models.loose()), "m.tflite"), "-o", "o.tflite")
    assert "would be unsafe" in result.stderr and not (tmp_path / "o.tflite").exists()


def test_a_plan_that_changes_the_outputs_is_not_written(export, real, monkeypatch):
    data = build(models.loose())
    write_unsafe_plans(monkeypatch)
    planned, said = export(data)
    assert "changed the model's outputs" in said
    assert real(planned).outputs == real(data).outputs


def test_a_model_that_does_not_load_is_exported_unmeasured(export, run, tflm):
    graph = models.loose()
    graph.op("CUSTOM", graph.outputs, [], custom="Mine")
    assert "unmeasured: TFLite Micro's interpreter does not load" in export(build(graph))[1]
    assert run("export", "in.tflite", "-o", "other.tflite", "--measure").exit_code == 2


def huge():
    graph = Graph()
    graph.outputs = [graph.apply("TANH", "y", graph.input("x", (2**15, 2**14)))]
    return build(graph)


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        (lambda: build(models.loose()), ["--window", "0:1"], "every step"),
        (lambda: build(models.loose()), ["--keep", "dense1"], "kernel scratch"),
        (lambda: build(models.loose()), ["--alignment", "24"], "multiples of 16"),
        (lambda: build(models.loose()), ["--budget", "1MiB"], "whole arena"),
        (lambda: build(models.loose(), metadata=[("vela_version", b"4")]), [], "built in"),
        (huge, ["--offsets"], "32-bit"),
        (lambda: b"tensors: [{name: a, size: 8, exec_order: 0}]", [], "is for TFLite models"),
    ],
)
def test_refusals(model, flags, cause, run, write, tmp_path):
    result = run("export", write(model(), "in.bin"), "-o", "out.tflite", *flags)
    assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize("setting", ["tflm", "without_interpreter"])
def test_the_budget_is_for_the_exported_arena(setting, export, run, tmp_path, request):
    request.getfixturevalue(setting)
    _, said = export(build(models.loose()), "--reserve", "1000", "--budget", "1448")
    assert "fits, if the reserve is enough" in said
    result = run(
        "export", "in.tflite", "-o", "over.tflite", "--reserve", "1000", "--budget", "1447"
    )
    assert result.exit_code == 1 and not (tmp_path / "over.tflite").exists()


def test_a_pipe_gets_the_model_alone(export, run, without_interpreter):
    data = build(models.loose())
    result = run("export", "-", "--to", "tflite", stdin=data)
    assert result.stdout_bytes == export(data)[0] and "448 B" in result.stderr


def test_vww_shrinks(public_data, export, real):
    data = (public_data / "models/vww_96_int8.tflite").read_bytes()
    before, after = real(data), real(export(data)[0])
    assert (before.head, after.head) == (73_728, 55_296)
    assert after.outputs == before.outputs


def test_kernel_scratch_does_not_grow_the_audio_preprocessor(public_data, export, real):
    data = (public_data / "models/audio_preprocessor_int8.tflite").read_bytes()
    planned, said = export(data)
    assert "would add 80 B to the arena" in said
    assert real(planned) == real(data)


@pytest.mark.parametrize("setting", ["tflm", "without_interpreter"])
def test_a_plan_that_gains_nothing_is_written_only_on_request(setting, export, report, request):
    request.getfixturevalue(setting)
    data = build(models.chain(8, 8, 8, 8))
    unchanged, said = export(data)
    assert unchanged == data and "--offsets, which writes a plan" in said
    assert report(data, command="verify")["planner"] == "tflm"
    planned, _ = export(data, "--offsets")
    assert report(planned, command="verify")["arena"]["as_is"]["offline_plan"]
    larger, said = export(data, "--offsets", "--planner", "basic")
    assert report(larger, command="verify")["peak_bytes"] == 128
    if setting == "without_interpreter":
        assert "64 B more than before" in said


def test_offsets_does_not_write_a_plan_that_changes_the_outputs(run, write, tflm, monkeypatch):
    write_unsafe_plans(monkeypatch)
    result = run("export", write(build(models.loose()), "m.tflite"), "-o", "o.tflite", "--offsets")
    assert result.exit_code == 1 and "Nothing was written" in result.stderr


def with_dull_output(kind):
    """Whatever comes before it, the output is zero, or the root of a negative number."""
    graph = models.loose()
    x = graph.outputs[0]
    if kind == "NaN":
        x = graph.apply("SQRT", "y", graph.apply("NEG", "minus", graph.apply("EXP", "plus", x)))
    else:
        x = graph.apply("ZEROS_LIKE", "y", x)
    graph.outputs = [x]
    return build(graph)


@pytest.mark.parametrize("kind", ["NaN", "constant"])
def test_a_fault_behind_dull_outputs_is_seen(kind, export, run, tflm, monkeypatch):
    data = with_dull_output(kind)
    assert (
        "intermediate tensors were compared too: all are identical" in export(data, "--offsets")[1]
    )
    write_unsafe_plans(monkeypatch)
    result = run("export", "in.tflite", "-o", "other.tflite", "--offsets")
    assert result.exit_code == 1 and "changed the model's outputs" in result.stderr


def test_a_blind_check_says_so_and_does_not_vouch_for_alias(export, run, tflm):
    graph = Graph()
    zeros = graph.apply("ZEROS_LIKE", "zeros", graph.input("x", (1, 64)))
    graph.outputs = [graph.apply("ADD", "y", zeros, graph.apply("TANH", "t", zeros))]
    graph.outputs = [graph.apply("ADD", "z", zeros, graph.outputs[0])]
    _, said = export(build(graph), "--offsets")
    assert "the check was blind" in said and "identical" not in said
    result = run("export", "in.tflite", "-o", "other.tflite", "--alias")
    assert result.exit_code == 2 and "constant or NaN" in result.stderr
