import pytest

import memplan
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.writer import embed, offsets_of
from tests.formats.tflite import models
from tests.formats.tflite.models import Graph, build


def words(result):
    return " ".join(result.output.split())


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_the_peak_is_not_presented_as_the_arena(format, run, write):
    said = words(run("analyze", write(build(models.loose()), "m.tflite"), "--format", format))
    assert "peak 448 B for tensors alone" in said
    assert "leaves out kernel scratch and the persistent tail" in said
    assert "its own planner takes 640 B for the tensors; this plan takes 192 B less" in said


def test_json_leaves_the_arena_unknown(report):
    arena = report(build(models.loose()), "--planner", "tflm")["arena"]
    assert arena["needed_bytes"] is None and "kernel scratch" in arena["not_in_peak"]
    assert (arena["as_is"]["peak_bytes"], arena["best_peak_bytes"]) == (640, 448)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--budget", "1MiB"], "--measure to count the rest, or --reserve"),
        (["--reserve", "127"], "128 B that the model's state takes"),
        (["--reserve", "1KiB", "--window", "0:1"], "every step"),
    ],
)
def test_what_could_understate_the_arena_is_refused(flags, cause, run, write):
    result = run("analyze", write(build(models.stateful()), "m.tflite"), *flags)
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.parametrize("flags", [["--measure"], ["--reserve", "8"]])
def test_the_options_are_for_models(flags, run, examples):
    result = run("analyze", examples / "first.yaml", *flags)
    assert result.exit_code == 2 and "is for TFLite models" in result.stderr


@pytest.mark.parametrize(
    ("planner", "budget", "verdict", "exit_code"),
    [
        ("best", 1640, "fits", 0),
        ("best", 1639, "fits once exported", 0),
        ("best", 1448, "fits once exported", 0),
        ("best", 1447, "cannot fit", 1),
        ("best", 999, "cannot fit", 1),
        ("tflm", 1640, "fits", 0),
        ("tflm", 1639, "not found", 1),
    ],
)
def test_a_budget_holds_the_reserve_too(planner, budget, verdict, exit_code, report):
    flags = ["--planner", planner, "--budget", budget, "--reserve", 1000]
    document = report(build(models.loose()), *flags, exit_code=exit_code)
    assert document["verdict"] == verdict
    assert document["arena"]["needed_bytes"] == document["peak_bytes"] + 1000


def test_a_budget_without_the_arena_is_never_a_bare_fit(run, write):
    path = write(build(models.loose(), plan=[0, -1, 256, -1, 0, -1, 192]), "m.tflite")
    result = run("verify", path, "--budget", "1KiB")
    assert result.exit_code == 2 or "the whole arena may not" in words(result)


def test_measure_gives_the_interpreters_figures(report, real, tflm):
    data = build(models.stateful())
    arena = report(data, "--measure", "--reserve", "100")["arena"]
    head, tail, total, needed = arena["as_is"]["measured"].values()
    assert (head, tail, total) == real(data)[:3]
    assert arena["as_is"]["needed_bytes"] == needed + 100
    assert arena["measured"]["head_bytes"] < head
    tflm.Interpreter.from_bytes(data, arena_size=needed)


def test_a_budget_must_also_hold_what_loading_takes(report, tflm):
    data = build(models.chain(*[1] * 20))
    measured = report(data, "--measure", "--planner", "tflm")["arena"]["measured"]
    assert measured["needed_bytes"] > measured["total_bytes"]
    with pytest.raises(RuntimeError):
        tflm.Interpreter.from_bytes(data, arena_size=measured["needed_bytes"] - 16)
    report(data, "--measure", "--planner", "tflm", "--budget", measured["total_bytes"], exit_code=1)


def test_a_model_that_does_not_load_is_exit_2(run, write, tflm):
    graph = Graph()
    graph.op("CUSTOM", [graph.input("x", (4,))], [], custom="Mine")
    result = run("analyze", write(build(graph), "m.tflite"), "--measure")
    assert result.exit_code == 2
    assert "does not load" in result.stderr and "--reserve" in result.stderr


def test_measure_names_its_extra(run, write, without_interpreter):
    result = run("analyze", write(build(models.loose()), "m.tflite"), "--measure")
    assert result.exit_code == 2 and "[tflm]" in result.stderr


def test_vww_fits_96_kib_only_once_exported(public_data, report, tflm):
    data = (public_data / "models/vww_96_int8.tflite").read_bytes()
    document = report(data, "--measure", "--budget", "96KiB")
    assert document["verdict"] == "fits once exported"
    assert document["arena"]["as_is"]["needed_bytes"] == 103_680


def test_a_file_whose_own_plan_is_unsafe_does_not_fit_as_it_is(report):
    data = build(models.loose(), plan=[0] * 7)
    assert report(data, "--reserve", "0", "--budget", "1MiB")["verdict"] == "fits once exported"


def test_simulate_holds_a_budget_against_the_whole_arena(run, write):
    path = write(build(models.loose()), "m.tflite")
    flags = [], ["--reserve", "553"], ["--reserve", "552"]
    assert [run("simulate", path, "--budget", "1000", *f).exit_code for f in flags] == [2, 1, 0]


def test_simulate_says_when_it_did_not_run_the_file_s_own_plan(run, write):
    path = write(build(models.loose(), plan=[0] * 7), "m.tflite")
    assert "UNSAFE, and not simulated" in run("simulate", path).stdout
    own = run("simulate", path, "--planner", "tflm")
    assert "CORRUPTED" in own.stdout and "not simulated" not in own.stdout


def test_the_file_s_own_layout_is_the_plan_where_its_arena_is_smaller(report, real, write):
    losses = 0
    for seed in range(60):
        data = build(models.random_graph(seed, scratch=True, widest=400))
        spec = memplan.load(write(data, "model.tflite"))
        planned = embed(Model(spec.source), spec, offsets_of(memplan.analyze(spec).layout))
        if real(planned).head <= real(data).head:
            continue
        arena = report(data, "--measure")["arena"]
        assert arena["needed_bytes"] == arena["as_is"]["needed_bytes"]
        document = report(data, "--measure", "--budget", arena["needed_bytes"])
        assert document["verdict"] == "fits"
        losses += "own-layout" in [d["code"] for d in document["diagnostics"]]
        if losses:
            break
    assert losses


def test_the_audio_preprocessor_fits_as_it_is(public_data, report, tflm):
    data = (public_data / "models/audio_preprocessor_int8.tflite").read_bytes()
    document = report(data, "--measure", "--budget", 10_224)
    assert (document["verdict"], document["peak_bytes"]) == ("fits", 3_040)
    report(data, "--measure", "--budget", 10_224, "--planner", "basic", exit_code=1)


def test_verify_checks_the_runtime_s_layout_of_a_model_without_a_plan(report, real):
    data = build(models.loose())
    document = report(data, command="verify")
    assert document["valid"] and document["peak_bytes"] == real(data).head
    assert "no offline plan" in document["diagnostics"][0]["message"]


@pytest.mark.parametrize("plan", [[0] * 7, [0, -1, 0, -1, -1, -1, -1]])
def test_verify_does_not_refer_to_itself(plan, run, write):
    path = write(build(models.loose(), plan=plan), "m.tflite")
    assert "see 'memplan verify'" in words(run("analyze", path))
    said = words(run("verify", path))
    assert "UNSAFE" in said and "memplan verify" not in said
