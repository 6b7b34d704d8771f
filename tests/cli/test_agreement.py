"""Every command goes through one pipeline, so on one input they all say the same."""

import json
import random
from itertools import product

import pytest
import yaml

PLANNERS = ["best", "tflm", "litert", "basic"]
OPTIONS = [[], ["--reorder"], ["--alignment", "64"], ["--reorder", "--keep", "t2"]]


def random_graph(chance):
    """A branching graph whose sizes all grow with `batch`."""
    count = chance.randint(5, 9)
    tensors = [{"name": f"t{i}", "dims": ["batch", chance.randint(1, 40)]} for i in range(count)]
    ops = []
    for i in range(1, count):
        reads = {f"t{chance.randrange(i)}" for _ in range(chance.randint(1, 2))}
        ops.append({"name": f"op{i}", "reads": sorted(reads), "writes": [f"t{i}"]})
    read = {name for op in ops for name in op["reads"]}
    ends = [t["name"] for t in tensors if t["name"] not in read]
    tensors.append({"name": "out", "dims": ["batch", 1]})
    ops.append({"name": "join", "reads": ends, "writes": ["out"]})
    spec = {"symbols": {"batch": 3}, "inputs": ["t0"], "outputs": ["out"]}
    return json.dumps(spec | {"tensors": tensors, "ops": ops})


def offsets(document):
    return {tensor["name"]: tensor["offset"] for tensor in document["tensors"]}


@pytest.mark.parametrize(("planner", "options"), list(product(PLANNERS, OPTIONS)), ids=str)
def test_the_commands_agree(planner, options, run, report, write):
    chance = random.Random(f"{planner} {options}")
    planned = [*options, "--planner", planner]
    for _ in range(4):
        spec = write(random_graph(chance))
        analyzed = report("analyze", spec, *planned)
        peak = analyzed["peak_bytes"]
        plan = write(json.dumps(analyzed), "plan.json")

        verified = report("verify", spec, *options, "--layout", plan)
        assert offsets(verified) == offsets(analyzed)
        assert verified["peak_bytes"] <= peak  # a framework's padding is not in the spec
        for source in planned, [*options, "--layout", plan]:
            simulated = report("simulate", spec, *source)
            assert simulated["simulation"]["clean"]
            assert offsets(simulated) == offsets(analyzed)

        compared = report("compare", spec, *options, "--planner", planner)
        assert [result["peak_bytes"] for result in compared["inputs"][0]["results"]] == [peak]

        assert run("check", spec, *planned, "--budget", peak).exit_code == 0
        assert run("analyze", spec, *planned, "--budget", peak - 1).exit_code == 1
        assert run("check", spec, *planned, "--budget", peak - 1).exit_code == 1
        fitted = report("fit", spec, *planned, "--budget", peak)
        at_fit = report("analyze", spec, *planned, "--batch", fitted["value"])
        assert fitted["peak_bytes"] == at_fit["peak_bytes"] <= peak
        assert fitted["value"] >= 3

        written = yaml.safe_load(run("export", spec, *planned, "--to", "yaml", "--offsets").stdout)
        assert offsets(written) == offsets(analyzed)


def test_a_saved_plan_holds_its_order(report, write):
    """Each planner keeps a new order only where that is better for it, so the plan must tell."""
    chance, kept = random.Random(1), set()
    for _ in range(40):
        spec = write(random_graph(chance))
        analyzed = report("analyze", spec, "--reorder", "--planner", "tflm")
        kept.add(analyzed["reorder"]["saving_bytes"] > 0)
        plan = write(json.dumps(analyzed), "plan.json")
        assert report("verify", spec, "--reorder", "--layout", plan)["valid"]
    assert kept == {True, False}


RUNTIME = """
    runtime: tflm
    symbols: {batch: 1}
    tensors: [{name: x, dims: [batch, 16], exec_order: 0}]
"""


@pytest.mark.parametrize("command", ["analyze", "check", "fit", "simulate"])
@pytest.mark.parametrize(
    ("pools", "budget"), [("", "1KiB"), ("    pools: [{name: a}, {name: b}]", "a=1KiB")]
)
def test_a_runtimes_budget_needs_a_reserve(command, pools, budget, run, write):
    spec = write(RUNTIME + pools)
    refused = run(command, spec, "--budget", budget)
    assert refused.exit_code == 2 and "--reserve" in refused.stderr
    assert run(command, spec, "--budget", budget, "--reserve", 512).exit_code == 0
    assert run(command, spec, "--budget", budget, "--reserve", 1000).exit_code == 1


def test_declared_capacities_pass_no_check_without_a_reserve(run, write):
    spec = write(RUNTIME + "    pools: [{name: a, capacity: 1 KiB}, {name: b}]")
    assert "the whole arena may not" in run("analyze", spec).stdout
    assert run("check", spec).exit_code == run("fit", spec).exit_code == 2


@pytest.mark.parametrize("planner", PLANNERS)
def test_no_step_has_more_live_bytes_than_the_report_says(planner, report, examples):
    command = ["analyze", examples / "resnet18.yaml", "--planner", planner]
    at_steps = [report(*command, "--step", step) for step in range(8)]
    assert max(found["step"]["live_bytes"] for found in at_steps) == at_steps[0]["live_bytes"]


@pytest.mark.parametrize("command", [["check", "--budget", "1"], ["analyze"]])
def test_a_planner_that_exits_is_no_success(command, run, write):
    write("import os\ndef place(problem):\n    os._exit(0)\n", f"quits_{command[0]}.py")
    spec = write("tensors: [{name: x, size: 64, exec_order: 0}]")
    result = run(*command, spec, "--planner", f"quits_{command[0]}.py:place")
    assert result.exit_code == 2 and "os._exit(0)" in result.stderr


def test_ctrl_c_during_an_export_writes_nothing(run, write, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    chance = random.Random(0)
    rows = [(i, first := chance.randrange(99), first + chance.randint(1, 20)) for i in range(900)]
    lines = (f"b{i},{first},{end},{chance.randint(1, 999)}\n" for i, first, end in rows)
    trace = write("id,lower,upper,size\n" + "".join(lines), "trace.csv")
    monkeypatch.setattr("memplan.planning.search.effort.Effort.spend", interrupt)
    assert "interrupted" in run("analyze", trace).stdout.lower()
    assert run("export", trace, "--offsets", "-o", "plan.csv").exit_code == 130
    assert not (tmp_path / "plan.csv").exists()


def test_a_model_is_known_by_its_content(run, write, public_data):
    pytest.importorskip("flatbuffers")
    data = (public_data / "models" / "kws_ref_model.tflite").read_bytes()
    models = [write(data, name) for name in ("a.tflite", "model.bin")]
    assert run("check", *models, "--reserve", "9KiB", "--budget", "64KiB").exit_code == 0
