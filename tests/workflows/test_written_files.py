"""What memplan writes reads back, and breaks no application that worked."""

import json
from pathlib import Path

import pytest

import memplan
from tests.cli.test_verdicts import BRANCHES

M4 = "--device", "cortex-m4"
CORES = "cortex-m0plus", "cortex-m4", "cortex-m55", "esp32", "esp32-s3"


def spans(report):
    rows = (t for t in report["tensors"] if t["offset"] is not None)
    return {t["name"]: set(range(t["offset"], t["offset"] + t["size"])) for t in rows}


def survivors(report, inputs):
    held = spans(report)
    return {i for i in inputs if not any(held[i] & held[other] for other in held if other != i)}


def test_inputs_that_survived_a_call_still_do(network, write, report, without_interpreter):
    net, build = network
    net.each("SUB", net.image(16, 16, 8), net.image(16, 16, 8))
    model = write(build(net), "difference.tflite")
    inputs = set(memplan.load(model).inputs)
    assert survivors(report("verify", model, *M4), inputs) == inputs
    kept = report("shrink", model, *M4, "-o", "kept.tflite")
    assert survivors(report("verify", "kept.tflite", *M4), inputs) == inputs
    reused = report("shrink", model, *M4, "--reuse-io", "-o", "reused.tflite")
    assert reused["after_bytes"] == kept["after_bytes"] - 16 * 16 * 8
    assert (
        memplan.shrink(model, device="cortex-m4", reuse_io=True).data
        == Path("reused.tflite").read_bytes()
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_written_model_takes_from_its_applications(
    seed, write, run, report, without_interpreter
):
    pytest.importorskip("flatbuffers")
    from tests.formats.tflite import models

    model = write(models.build(models.random_graph(seed)), "model.tflite")
    spec = memplan.load(model)
    assert run("export", model, "--offsets", "--reorder", "-o", "new.tflite").exit_code == 0
    old, new = report("verify", model), report("verify", "new.tflite")
    assert survivors(old, spec.inputs) <= survivors(new, spec.inputs)
    was, now = spans(old), spans(new)
    for pair in ((input, output) for input in spec.inputs for output in spec.outputs):
        assert was[pair[0]] & was[pair[1]] or not now[pair[0]] & now[pair[1]]


@pytest.fixture
def two_branches(network, write, without_interpreter):
    """Running the dense layer first saves most, and then its kernel's assertion fails."""
    net, build = network
    x, rows = net.image(16, 16, 4), net.input([1, 256, 64], "int8", scale=0.03)
    for _ in range(4):
        x = net.conv(x, 16)
    weights = net.constant([4, 64], "int8", [1] * 256, scale=0.01)
    net.apply("FULLY_CONNECTED", [rows, weights], [1, 256, 4], "int8", scale=0.5)
    return write(build(net), "branches.tflite")


@pytest.mark.parametrize("device", [M4, ()], ids=["cortex-m4", "no device"])
@pytest.mark.parametrize("command", [["shrink"], ["export", "--reorder"]], ids=lambda c: c[0])
def test_no_order_is_written_that_halts(command, device, two_branches, run, report):
    result = run(*command, two_branches, *device, "--reuse-io", "-o", "new.tflite")
    assert result.exit_code == 0 and "would make a kernel halt" in " ".join(result.stdout.split())
    assert "may-halt" not in {d["code"] for d in report("verify", "new.tflite", *M4)["diagnostics"]}


@pytest.mark.parametrize("seed", range(6))
def test_without_a_device_no_cores_arena_grows(seed, write, report, without_interpreter):
    pytest.importorskip("flatbuffers")
    from tests.targets.tflm.arena_models import build
    from tests.targets.tflm.rewrites.networks import odd

    model = write(build(odd(seed)), "model.tflite")
    report("shrink", model, "-o", "new.tflite")
    for core in CORES:
        old, new = (memplan.verify(memplan.load(f), device=core) for f in (model, "new.tflite"))
        assert new.needed_bytes <= old.needed_bytes


@pytest.mark.parametrize("name", ["mww_v2_alexa", "mww_v2_okay_nabu", "mww_v2_vad"])
def test_nor_does_that_of_a_wake_word_model(name, public_data, report, without_interpreter):
    pytest.importorskip("flatbuffers")
    model = public_data / "more-models" / f"{name}.tflite"
    report("shrink", model, "-o", "new.tflite")
    for core in CORES:
        old, new = (memplan.verify(memplan.load(f), device=core) for f in (model, "new.tflite"))
        assert new.needed_bytes <= old.needed_bytes


def test_a_step_is_tried_though_none_before_it_gains(network, write, report, without_interpreter):
    net, build = network
    net.conv(net.conv(net.image(16, 16, 32), 32, size=1), 32, size=1)
    found = report("shrink", write(build(net), "m.tflite"), *M4, "--max-slowdown", 500)
    assert found["steps"][-1]["name"] == "pointwise"
    assert found["after_bytes"] < 0.6 * found["before_bytes"]


def test_a_proof_names_the_steps_that_it_leaves_open(widening, report):
    for command in "analyze", "shrink":
        found = report(command, widening, *M4, "--budget", "4KiB", status=1)["diagnostics"]
        (message,) = (d["message"] for d in found if d["code"] == "over-budget")
        assert "--tile" in message and "No plan can fit" not in message


def test_a_proof_names_reuse_io_where_an_output_must_avoid_an_input(
    network, write, report, without_interpreter
):
    net, build = network
    net.conv(net.conv(net.conv(net.image(16, 16, 8), 8), 8), 8)  # two buffers take turns
    model = write(build(net), "m.tflite")
    for command in "analyze", "shrink":
        found = report(command, model, "--reserve", 0, "--budget", 100, status=1)["diagnostics"]
        (message,) = (d["message"] for d in found if d["code"] == "over-budget")
        assert "--reuse-io" in message


def test_strip_is_refused_for_a_spec_that_was_exported_from_a_model(widening, run):
    assert run("export", widening, "-o", "spec.yaml").exit_code == 0
    result = run("shrink", "spec.yaml", "--strip")
    assert result.exit_code == 2 and "--strip is for TFLite models" in result.stderr


def test_a_spec_that_nothing_helps_keeps_its_options(write, report):
    spec = write("symbols: {batch: 32}\ntensors: [{name: x, dims: [batch, 256], exec_order: 0}]")
    found = report("shrink", spec, "--batch", 1, "-o", "small.yaml")
    assert found["after_bytes"] == report("analyze", "small.yaml")["peak_bytes"] == 1024


@pytest.mark.parametrize("helps", [True, False])
@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_a_file_named_json_holds_json(name, helps, write, report):
    import yaml

    spec = yaml.safe_load(write(BRANCHES).read_text())
    text = json.dumps(spec) if name == "a.json" else yaml.safe_dump(spec)
    found = report(
        "shrink", write(text, name), "-o", "b.json", *([] if helps else ["--skip=reorder"])
    )
    assert json.loads(Path("b.json").read_text())["tensors"]
    assert report("analyze", "b.json")["peak_bytes"] == found["after_bytes"]


@pytest.mark.parametrize("kind", ["yaml", "csv"])
@pytest.mark.parametrize("pool", ["a,b", "(a)", "[a]", "a b", "no", "1"])
def test_any_pools_name_reads_back(pool, kind, write, run, report):
    tensors = [{"name": n, "size": 8, "exec_order": 0, "pool": [n]} for n in (pool, "other")]
    spec = write(json.dumps({"pools": [{"name": pool}, {"name": "other"}], "tensors": tensors}))
    assert run("export", spec, "--offsets", "-o", f"out.{kind}").exit_code == 0
    assert [each["name"] for each in report("verify", f"out.{kind}")["pools"]] == [pool, "other"]


def test_a_spec_that_is_exported_for_a_chip_reads_back(kws, run, report):
    assert run("export", kws, "--device", "nrf52840", "-o", "out.yaml").exit_code == 0
    planned = report("analyze", kws, "--device", "nrf52840")
    assert report("analyze", "out.yaml")["live_bytes"] == planned["live_bytes"]


def test_an_export_passes_on_the_readers_warnings(write, run):
    trace = write("id,lower,upper,size,alignmnt\na,0,1,3,16\nb,0,1,3,16\n", "trace.csv")
    assert "alignmnt" in run("export", trace, "-o", "plan.h").stderr


def test_no_plan_is_written_that_an_sdk_would_misread(write, run, without_interpreter):
    pytest.importorskip("flatbuffers")
    from tests.formats.tflite import models

    model = write(models.build(*models.loop()), "loop.tflite")
    for command in "shrink", "export":
        assert "would be misread" in run(command, model, "-o", "new.tflite").output
        assert Path("new.tflite").read_bytes() == model.read_bytes()
    assert run("export", model, *M4, "--offsets", "-o", "new.tflite").exit_code == 1
    assert "do not run this file" in run("export", model, "--offsets", "-o", "new.tflite").stdout


def test_the_model_and_its_self_test_cannot_share_a_path(kws, tmp_path):
    with pytest.raises(memplan.InputError, match="two outputs"):
        memplan.shrink(
            kws, tmp_path / "m.cc", device="cortex-m4", self_test=tmp_path / "." / "m.cc"
        )
    assert not (tmp_path / "m.cc").exists()


@pytest.mark.parametrize("out", ["new.pte", "new.h"])
def test_a_program_keeps_what_it_is_told_to(out, write, report, run, monkeypatch):
    pytest.importorskip("flatbuffers")
    from tests.formats.programs import Method, T, kernel, pte

    monkeypatch.setattr("memplan.targets.executorch.interpreter.find_spec", lambda name: None)
    calls = [kernel("aten::mm.out", 0, out=1), kernel("aten::mm.out", 1, out=2)]
    program = write(pte(Method([T(64, 0), T(64, 64), T(64, 0)], calls, [0], [2], [128])), "p.pte")
    assert run("verify", program, "--keep", "input_*").exit_code == 1
    found = report("shrink", program, "--keep", "input_*", "-o", out)
    assert (found["after_bytes"], found["verified"]) == (192, False)
    assert run("verify", out, "--keep", "input_*").exit_code == 0


def test_a_program_fits_only_with_a_reserve_for_the_rest(write, report):
    pytest.importorskip("flatbuffers")
    from tests.cli.test_limits_agree import pte

    limited = write(pte(), "p.pte"), "--budget", "64KiB"
    assert report("analyze", *limited)["verdict"] == "tensors fit"
    assert report("analyze", *limited, "--reserve", "32KiB")["verdict"] == "fits"


def test_saving_a_changed_spec_does_not_replace_its_file(write):
    spec = write(BRANCHES)
    before = spec.read_bytes()
    with pytest.raises(memplan.InputError, match="overwrite an input"):
        memplan.save(memplan.load(spec, window=(0, 1)), spec)
    assert spec.read_bytes() == before


def test_an_alignment_is_written_or_refused(widening, report):
    found = report("shrink", widening, *M4, "--alignment", 256, "-o", "new.tflite")
    rows = report("verify", "new.tflite")["tensors"]
    assert found["steps"] and not any(row["offset"] % 256 for row in rows if row["offset"])
