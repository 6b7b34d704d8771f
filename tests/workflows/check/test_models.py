import pytest

from tests.formats.tflite import models

GATE = "check", "m.tflite", "--baseline", "base.json"


@pytest.fixture
def loose(write):
    """TFLite Micro's planner takes 640 bytes for this model, and the best plan 448."""
    return write(models.build(models.loose()), "m.tflite")


def codes(entry):
    return [diagnostic["code"] for diagnostic in entry["diagnostics"]]


def test_the_gate_counts_what_the_runtime_will_use(loose, run, data):
    (target,) = data(*GATE, "--update")["targets"]
    assert (target["planner"], target["peak_bytes"], target["arena_bytes"]) == ("tflm", 640, None)
    assert "only its tensors' part of the arena" in run(*GATE).stdout


def test_a_budget_is_for_the_whole_arena(loose, run, data, refused):
    run(*GATE, "--update")
    assert "--reserve" in refused("check", loose, "--budget", "1MiB")
    assert "--reserve" in refused(*GATE, "--budget", "1MiB")
    assert "reserve is 360, and was unset" in refused(*GATE, "--reserve", 360)
    run(*GATE, "--update", "--reserve", 360)
    for gate in GATE, GATE[:2]:
        for budget, status in (1000, 0), (999, 1):
            (target,) = data(*gate, "--reserve", 360, "--budget", budget, status=status)["targets"]
            assert (target["arena_bytes"], target["headroom_bytes"]) == (1000, -status)


def test_a_plan_that_is_not_in_the_file_yet_is_a_warning(loose, data):
    report = data("check", loose, "--planner", "best", "--reserve", 0, "--budget", 448)
    assert codes(report["targets"][0]) == ["fits-once-exported"]


def test_a_shared_reserve_is_for_the_models_only(loose, spec, write, data):
    spec(a=(8, 0, 1))
    write("{defaults: {reserve: 60, budget: 700}, targets: [m.tflite, spec.yaml]}", "memplan.yaml")
    assert [target["arena_bytes"] for target in data("check", "-j1")["targets"]] == [700, None]


def test_a_measured_arena_that_grows_is_a_regression(write, run, data):
    pytest.importorskip("tflite_micro", reason="needs the 'tflm' extra")
    write(models.build(models.chain(16, 16, 16)), "m.tflite")
    run(*GATE, "--measure", "--update")
    write(models.build(models.chain(16, 16, 16, 16, 16)), "m.tflite")
    (target,) = data(*GATE, "--measure", status=1)["targets"]
    assert target["change_bytes"] == 0 and codes(target) == ["regression", "unmanaged-growth"]


def test_verify_checks_an_offline_plan(write, data):
    def model(plan):
        graph = models.Graph()
        x = graph.input("x", [1, 16])
        graph.outputs.append(graph.apply("TANH", "z", graph.apply("RELU", "y", x)))
        return write(models.build(graph, plan=plan), "m.tflite")

    assert data("verify", model([0, 128, 0]))["peak_bytes"] == 192
    assert "overlap" in codes(data("verify", model([0, 48, 128]), status=1))
    assert "overlap" in codes(data("verify", model([0, 48, -1]), status=1))
    partial = data("verify", model([0, -1, 0]))
    assert "planned-at-run-time" in codes(partial) and partial["peak_bytes"] == 128
    assert data("verify", model(None))["peak_bytes"] == 128


def test_the_real_arena_of_a_public_model(public_data, data):
    pytest.importorskip("tflite_micro", reason="needs the 'tflm' extra")
    model = public_data / "models" / "vww_96_int8.tflite"
    (target,) = data("check", model, "--budget", "96KiB", "--measure", status=1)["targets"]
    assert target["peak_bytes"] == 73_728 and target["arena_bytes"] > 96 * 1024


def test_a_pass_on_a_reserve_says_so(loose, run):
    gate = "check", loose, "--reserve", 0
    for format in "text", "markdown", "github":
        verdict = run(*gate, "--budget", 640, "--format", format).stdout.splitlines()[0]
        assert verdict.endswith("passed: 1 target, if the reserve is enough")
    assert "reserve is enough" not in run(*gate, "--budget", 639).stdout
    assert "reserve is enough" not in run(*gate, "--baseline", "base.json", "--update").stdout


def test_diff_shows_what_an_offline_plan_saves(loose, run, data):
    run("export", loose, "-o", "out.tflite")
    assert data("diff", loose, "out.tflite")["planner_bytes"] == 448 - 640
    assert data("diff", loose, "out.tflite", "--planner", "best")["change_bytes"] == 0
    for planner in "best", "tflm":
        run("analyze", loose, "--planner", planner, "-o", "old.json")
        assert data("diff", "old.json", loose)["new"]["planner"] == planner


@pytest.mark.parametrize("flags", ["--alias", "--reorder", "--alias --reorder"])
def test_a_stored_plan_is_verified_as_the_file_has_it(flags, write, run, data):
    graph = models.chain(4, 64)
    graph.outputs = [graph.apply("TANH", "y", graph.outputs[0])]
    run("export", write(models.build(graph), "m.tflite"), "-o", "out.tflite")
    assert (
        data("verify", "out.tflite", *flags.split())["tensors"]
        == data("verify", "out.tflite")["tensors"]
    )
