"""`--device` in every command, against figures from the real runtime on emulated cores."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import memplan
from memplan.targets.tflm import on_device

KWS, VWW = "kws_ref_model.tflite", "vww_96_int8.tflite"
UPSTREAM = "--sdk", "upstream"
M4 = "--device", "cortex-m4", *UPSTREAM


@pytest.fixture(autouse=True)
def models(public_data, write):
    for name in KWS, VWW:
        write((public_data / "models" / name).read_bytes(), name)


@pytest.mark.parametrize(
    ("model", "device", "needed"),
    [(KWS, "nRF52840", 22_832), (KWS, "cortex-m55", 27_360), (VWW, "STM32F746", 100_720)],
)
def test_every_byte_is_accounted_for(model, device, needed, report):
    arena = report("analyze", model, "--device", device, *UPSTREAM)["arena"]
    assert (
        arena["as_is"]["needed_bytes"] == sum(arena["device"]["as_is"]["uses"].values()) == needed
    )
    assert arena["needed_bytes"] == sum(arena["device"]["uses"].values()) <= needed
    assert "AddConv2D" in arena["device"]["operators_to_register"]


@pytest.mark.parametrize("command", ["analyze", "check", "verify", "compare", "simulate"])
def test_a_budget_is_held_to_the_byte(command, run):
    assert run(command, KWS, *M4, "--budget", 22_832).exit_code == 0
    assert run(command, KWS, *M4, "--budget", 22_831).exit_code == 1
    assert run(command, KWS, *M4, "--budget", 22_832, "--reserve", 1).exit_code == 1


@pytest.mark.parametrize("command", ["analyze", "check", "compare"])
@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ("--budget head=16000 --budget tail=7KiB", 0),
        ("--budget head=15999", 1),
        ("--budget tail=6000", 1),
        ("--flash 53936", 0),
        ("--flash 40000", 1),
    ],
)
def test_two_arenas_and_flash(command, limits, status, run):
    assert run(command, KWS, *M4, *limits.split()).exit_code == status


def test_a_chips_memories_always_limit(run):
    assert run("check", KWS, "--device", "nrf52832").exit_code == 0
    assert run("check", VWW, "--device", "nrf52832", "--budget", "1MiB").exit_code == 1


def test_two_models_share_the_head(report):
    together = report("analyze", KWS, *M4, "--with", VWW)["arena"]
    assert together["as_is"]["needed_bytes"] == 107_424


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"{KWS} --device cortex-m44", "Did you mean"),
        (f"{KWS} --device esp32 --kernels cmsis-nn", "cannot run"),
        (f"{KWS} --device cortex-m4 --measure", "cannot be combined"),
        (f"{KWS} --kernels reference", "needs a device"),
        (f"{KWS} --with {VWW}", "needs a device"),
        (f"{KWS} --reserve 9KiB --budget head=1KiB", "--device"),
        (f"{KWS} --device cortex-m4 --with spec.yaml", "needs a TFLite model"),
        ("spec.yaml --device cortex-m4", "needs a TFLite model"),
    ],
)
def test_refusals(arguments, words, run, write):
    write("tensors: {x: {size: 4, exec_order: 0}}")
    result = run("analyze", *arguments.split())
    assert result.exit_code == 2 and words in result.stderr


def test_an_unknown_operator_gets_no_figure(run, report, write):
    from tests.formats.tflite.models import Graph, build

    graph = Graph()
    x, y = graph.input("x", [1, 64]), graph.tensor("y", [1, 64])
    graph.op("CUSTOM", [x], [y], custom="MY_KERNEL")
    graph.outputs.append(y)
    model = write(build(graph), "custom.tflite")
    arena = report("analyze", model, *M4)["arena"]
    assert arena["device"]["unknown_operators"] == ["MY_KERNEL"]
    assert arena["needed_bytes"] is arena["as_is"]["needed_bytes"] is None
    refused = run("analyze", model, *M4, "--budget", "1MiB")
    assert refused.exit_code == 2 and "MY_KERNEL" in refused.stderr
    assert run("check", model, *M4, "--budget", "1MiB", "--reserve", "1KiB").exit_code == 0


def test_a_baseline_holds_the_whole_arena(run, write, tmp_path):
    target = f"path: ../m.tflite, device: NRF52840, sdk: Upstream, with: ../{KWS}"
    write(f"baseline: base.json\ntargets: [{{{target}}}]", "ci/memplan.yaml")
    shutil.copy(KWS, "m.tflite")
    assert run("check", "--config", "ci/memplan.yaml", "--update").exit_code == 0
    (entry,) = json.loads((tmp_path / "ci/base.json").read_text())["targets"].values()
    recorded = [entry["settings"][key] for key in ("device", "kernels", "sdk", "with")]
    assert recorded == ["nrf52840", "cmsis-nn", "upstream", [f"../{KWS}"]]
    assert run("check", "--config", "ci/memplan.yaml").exit_code == 0
    shutil.copy(VWW, KWS)  # the target's own tensors stay as they were
    grown = run("check", "--config", "ci/memplan.yaml")
    assert grown.exit_code == 1 and "107,424" in grown.stdout
    assert run("check", "--config", "ci/memplan.yaml", "--device", "cortex-m55").exit_code == 2


def test_a_baseline_that_names_no_sdk_is_held_to_upstreams_figure(run, report, write):
    check = "check", KWS, "--device", "cortex-m4", "--baseline", "base.json"
    assert run(*check, *UPSTREAM, "--update").exit_code == 0
    assert run(*check).exit_code == 2
    baseline = json.loads(Path("base.json").read_text())
    del baseline["targets"][KWS]["settings"]["sdk"]
    write(json.dumps(baseline), "base.json")
    (target,) = report(*check)["targets"]
    assert "other-sdk" in [each["code"] for each in target["diagnostics"]]
    baseline["targets"][KWS]["arena_bytes"] -= 1
    write(json.dumps(baseline), "base.json")
    assert run(*check).exit_code == 1


def test_a_saved_report_that_names_no_sdk_shows_no_growth(report, write):
    old = report("analyze", KWS, *M4, "--planner", "tflm")
    del old["arena"]["device"]["sdk"], old["arena"]["device"]["sdks"]
    sides = report("diff", write(json.dumps(old), "old.json"), KWS, "--device", "cortex-m4")
    assert sides["old"]["arena_bytes"] == sides["new"]["arena_bytes"] == 22_832


def test_the_default_is_the_largest_and_a_header_says_what_it_covers(run, report):
    arena = report("analyze", KWS, "--device", "cortex-m4")["arena"]
    named = report("analyze", KWS, "--device", "cortex-m4", "--sdk", "arduino")["arena"]
    assert arena["as_is"]["needed_bytes"] >= named["as_is"]["needed_bytes"] > 22_832
    header = run("export", KWS, "--device", "cortex-m4", "--to", "c-header").stdout
    assert "arduino" in header and "edge-impulse" in header
    assert "arduino" not in run("export", KWS, *M4, "--to", "c-header").stdout


def test_diff_and_compare_give_arenas(report, write):
    saved = write(json.dumps(report("analyze", KWS, *M4, "--planner", "tflm")), "old.json")
    for old in KWS, saved:
        sides = report("diff", old, VWW, *M4)
        assert (sides["old"]["arena_bytes"], sides["new"]["arena_bytes"]) == (22_832, 100_720)
    report("diff", KWS, VWW, *M4, "--budget", 100_719, status=1)
    results = report("compare", VWW, *M4, "--planner", "tflm", "--planner", "best")["inputs"][0]
    assert [result["arena_bytes"] for result in results["results"]] == [82_288, 100_720]


@pytest.mark.parametrize("device", ["cortex-m4", "cortex-m55", "esp32-s3"])
def test_an_export_needs_what_was_planned_and_never_more(device, public_data, run):
    pytest.importorskip("flatbuffers")
    for model in VWW, public_data / "more-models" / "mww_v2_okay_nabu.tflite":
        before = memplan.analyze(memplan.load(model), device=device)
        assert run("export", model, "--device", device, "-o", "out.tflite").exit_code == 0
        after = memplan.verify(memplan.load("out.tflite"), device=device)
        assert after.valid
        assert after.needed_bytes <= before.needed_bytes <= before.arena.as_is.usage.arena_bytes


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_c_sources_hold_the_arena_to_paste(run, report, tmp_path):
    pytest.importorskip("flatbuffers")
    header = run("export", VWW, *M4, "--to", "c-header", "--prefix", "M").stdout
    assert "#define M_TENSOR_ARENA_SIZE 100720u" in header
    assert "#define M_ARENA_SIZE 55296u" in header
    assert run("export", VWW, *M4, "-o", "model.c").exit_code == 0
    subprocess.run(["cc", "-Wall", "-Werror", "-c", "model.c"], check=True)
    stated = re.search(r"TENSOR_ARENA_SIZE (\d+)u", (tmp_path / "model.c").read_text())
    assert int(stated[1]) == report("verify", "model.c", *M4)["arena"]["needed_bytes"] == 82_288


def test_a_layout_without_scratch_gets_the_runtimes(report, write):
    plan = write(json.dumps(report("analyze", KWS)), "plan.json")
    verified = report("verify", KWS, "--device", "cortex-m55", "--layout", plan)
    assert any(tensor["name"].endswith("/scratch") for tensor in verified["tensors"])


def test_where_a_model_fits(report):
    listed = report("devices")["devices"]
    assert sum(device["ram_bytes"] is not None for device in listed) >= 30
    verdicts = {d["name"]: d["verdict"] for d in report("devices", VWW)["devices"]}
    assert verdicts["nrf52840"] == "fits" and verdicts["stm32f303"] == "too little RAM"
    assert verdicts["cortex-m4"] is None


@pytest.fixture
def for_reference(public_data):
    """Its outputs overlap their inputs in a way that CMSIS-NN corrupts."""
    return public_data / "planned" / "kws-for-reference.tflite"


def test_an_unsafe_plan_gets_no_figure_to_paste(for_reference, run):
    assert "TENSOR_ARENA_SIZE" not in run("export", for_reference, *M4, "--to", "c-header").stdout
    text = run("analyze", for_reference, *M4).stdout
    assert "UNSAFE" in text.splitlines()[0] and "kTensorArenaSize" not in text
    gate = "check", for_reference, *M4, "--planner", "best", "--budget", "1MiB"
    assert "unsafe-plan" in run(*gate).stdout and run(*gate, "--strict").exit_code == 1


def test_the_plan_of_another_model_in_the_arena_is_verified(for_reference, run):
    gate = "check", VWW, *M4, "--with", for_reference, "--budget", "1MiB"
    assert run(*gate).exit_code == 1
    assert run(*gate, "--kernels", "reference").exit_code == 0


def test_a_chips_ram_limits_two_arenas_together(run):
    assert run("check", VWW, "--device", "stm32f401", "--budget", "tail=30000").exit_code == 1


def test_flash_is_held_to_the_size_of_the_written_file(run, report, tmp_path):
    flags = *M4, "--kernels", "reference", "--trail"
    run("export", KWS, *flags, "-o", "out.tflite")
    size = (tmp_path / "out.tflite").stat().st_size
    assert size < (tmp_path / KWS).stat().st_size
    assert run("export", KWS, *flags, "--flash", size, "-o", "fits.tflite").exit_code == 0
    assert (tmp_path / "fits.tflite").stat().st_size == size
    assert report("analyze", KWS, *flags, "--flash", size)["verdict"] == "fits once exported"
    assert run("analyze", KWS, *flags, "--flash", size - 1).exit_code == 1
    assert run("check", KWS, *M4, "--flash", size).exit_code == 1


def test_an_accelerator_is_not_taken_for_granted(public_data, run):
    model = public_data / "models" / "person_detect_vela.tflite"
    assert "needs-accelerator" in run("check", model, "--device", "rp2040").stdout


def test_a_c_array_keeps_its_name(run, write, tmp_path):
    pytest.importorskip("flatbuffers")
    numbers = ", ".join(map(str, (tmp_path / KWS).read_bytes()))
    source = write(f"const unsigned char g_model[] = {{{numbers}}};", "vendor.cc")
    assert run("export", source, *M4, "-o", "out.cc").exit_code == 0
    assert "const unsigned int g_model_len" in (tmp_path / "out.cc").read_text()


def test_fit_says_why_a_model_has_nothing_to_vary_and_what_to_use(run):
    result = run("fit", KWS, "--device", "nrf52840")
    assert result.exit_code == 2
    assert "converted with" in result.stderr and "'memplan check'" in result.stderr


def test_another_model_is_read_once(run, monkeypatch):
    calls = []

    def counted(name):
        function = getattr(on_device, name)
        monkeypatch.setattr(on_device, name, lambda *a: calls.append(name) or function(*a))

    counted("open_input")
    assert run("shrink", KWS, *M4, "--with", VWW, "-o", "small.tflite").exit_code == 0
    assert calls == ["open_input"]
