import csv
import json
import shlex
import sys
from pathlib import Path

import pytest

import memplan
from memplan.planning.planners import built_in_planners

NAMES = [planner.name for planner in built_in_planners()]

SPEC = """
    name: net
    symbols: {batch: 1}
    tensors:
      a: {dims: [batch, 2], exec_order: [0]}
      b: {dims: [batch, 1], exec_order: [0, 2]}
      c: {dims: [batch, 1], exec_order: [1, 2]}
      d: {dims: [batch, 2], exec_order: [2, 3]}
"""
GRADIENTS = """
    tensors:
      g: {size: 8, exec_order: [2, 3], weight_gradient: true}
      "=[b]<i>|h": {size: 4, exec_order: [1, 2], weight_gradient: true}
"""


def document(run, *arguments, exit_code=0, stdin=None):
    result = run("compare", *arguments, "--format", "json", stdin=stdin)
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


def rows(compared):
    return {row["planner"]: row for row in compared["results"]}


def test_every_planner_is_ranked_by_the_peak_that_analyze_reports(run, write):
    [compared] = document(run, write(SPEC))["inputs"]
    assert (compared["name"], compared["lower_bound_bytes"]) == ("net", 16)
    assert compared["winner"] == "best"
    assert sorted(rows(compared)) == sorted(NAMES)
    peaks = [row["peak_bytes"] for row in compared["results"]]
    assert peaks == sorted(peaks)
    for name, row in rows(compared).items():
        alone = json.loads(run("analyze", "spec.yaml", "--planner", name, "--format=json").stdout)
        assert row["peak_bytes"] == alone["peak_bytes"] == 16 + row["gap_bytes"]
        assert (row["valid"], row["optimal"]) == (True, row["peak_bytes"] == 16)
        assert row["seconds"] >= 0


def test_one_planners_proof_counts_for_all(run, write):
    write("{alignment: 16, tensors: {a: {size: 20, exec_order: 0}, b: {size: 40, exec_order: 0}}}")
    [compared] = document(run, "spec.yaml")["inputs"]
    assert compared["lower_bound_bytes"] == 68
    assert rows(compared)["greedy-by-size"]["optimal"]


def test_an_unsafe_row_is_never_the_winner_nor_a_finding(run, write):
    [compared] = document(run, write(GRADIENTS), "--against", "basic")["inputs"]
    last = compared["results"][-1]
    assert (last["planner"], last["peak_bytes"], last["status"]) == ("nntrainer-v2", 8, "unsafe")
    assert (last["valid"], last["optimal"], last["saving_bytes"]) == (False, False, None)
    assert "UNSAFE nntrainer-v2: 'g' overlaps '=[b]<i>|h'" in run("compare", "spec.yaml").stdout
    assert "<i>" not in run("compare", "spec.yaml", "--format", "markdown").stdout
    assert run("compare", "spec.yaml", "--planner", "nntrainer-v2").exit_code == 1


def test_an_input_that_is_unsafe_under_every_planner_is_a_finding(run, write, examples):
    report = document(run, write(SPEC), examples / "unsafe.yaml", exit_code=1)
    assert [compared["winner"] for compared in report["inputs"]] == ["best", None]
    assert "NO SAFE LAYOUT" in run("compare", examples / "unsafe.yaml").stdout


def test_a_refusal_names_the_constraint(run, write):
    write("tensors: {a: {size: 16, exec_order: 0, offset: 64}}")
    [compared] = document(run, "spec.yaml")["inputs"]
    refused = {name for name, row in rows(compared).items() if row["status"] == "refused"}
    assert refused == {"nntrainer-v1", "nntrainer-v2", "executorch", "greedy-by-breadth"}
    assert all("pins" in rows(compared)[name]["reason"] for name in refused)
    [alone] = document(run, "spec.yaml", "--planner", "executorch", exit_code=1)["inputs"]
    assert (alone["lower_bound_bytes"], alone["results"][0]["peak_bytes"]) == (80, None)


def test_a_budget_marks_rows_and_fails_only_if_none_fits(run, write):
    [compared] = document(run, write(SPEC), "--budget", 16)["inputs"]
    assert rows(compared)["nntrainer-v3"]["status"] == "over-budget"
    result = run("compare", "spec.yaml", "--budget", 15)
    assert result.exit_code == 1
    assert "OVER BUDGET" in result.stdout


def test_against_joins_the_planners_named(run, write):
    arguments = write(SPEC), "--planner", "best", "--planner", "BEST", "--against", "basic"
    report = document(run, *arguments)
    savings = {name: row["saving_bytes"] for name, row in rows(report["inputs"][0]).items()}
    assert savings == {"best": 8, "basic": 0}
    assert report["summary"][0]["mean_saving"] == pytest.approx(1 / 3, abs=1e-6)
    assert "8 B, 33.3% of what basic takes" in run("compare", *arguments).stdout


def test_a_sweep_reads_standard_input_once(run):
    report = document(run, "-", "--sweep", "batch=1,8, 32", "--planner", "basic", stdin=SPEC)
    assert [(c["name"], c["results"][0]["peak_bytes"]) for c in report["inputs"]] == [
        ("net batch=1", 24),
        ("net batch=8", 192),
        ("net batch=32", 768),
    ]
    [summary] = report["summary"]
    assert (summary["wins"], summary["mean_gap"]) == (3, 0.5)


def test_inputs_of_one_name_go_by_their_files(run, write):
    write(SPEC, "old.yaml")
    write(SPEC, "new.yaml")
    report = document(run, "old.yaml", "new.yaml")
    assert [compared["name"] for compared in report["inputs"]] == ["old.yaml", "new.yaml"]


def test_many_inputs_are_rows_within_80_columns(run, write):
    batches = [10**k for k in range(12)]
    arguments = write(SPEC), "--sweep", f"batch={','.join(map(str, batches))}"
    lines = run("compare", *arguments).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    order = [line.split()[1] for line in lines[2 : 2 + len(NAMES)]]
    assert sorted(order) == sorted(NAMES)
    smallest, gaps = (line.split() for line in lines if line.startswith("  batch=1000 "))
    assert smallest[1:4] == ["16,000", "*16,000", "best"]
    gap_of = dict(zip(order, gaps[1:], strict=True))
    assert (gap_of["best"], gap_of["basic"], gap_of["tflm"]) == ("0", "50", "0")


@pytest.mark.parametrize(
    "options", [["--format=markdown"], ["--planner=best", "--planner=basic"]], ids=["wide", "few"]
)
def test_where_there_is_room_a_row_has_every_planners_peak(run, write, options):
    lines = run("compare", write(SPEC), "--sweep", "batch=1,1000", *options).stdout.splitlines()
    [titles], [row] = (
        [cells for line in lines if (cells := line.replace("|", " ").split())[:1] == [first]]
        for first in ("Input", "batch=1000")
    )
    assert dict(zip(titles[3:], row[2:], strict=True))["basic"] == "24,000"


def test_a_long_command_gets_a_short_label_in_tables_only(run, write):
    commands = [f"cmd:{shlex.quote(sys.executable)} -S -c 'raise SystemExit({n})'" for n in (3, 4)]
    arguments = write(SPEC), "--planner=best", *(f"--planner={each}" for each in commands)
    text, label = run("compare", *arguments).stdout, f"cmd:{Path(sys.executable).name}"
    assert f"FAILED {label}: exited with status 3" in text
    assert f"FAILED {label} (2): exited with status 4" in text
    assert list(rows(document(run, *arguments)["inputs"][0])) == ["best", *commands]


def test_the_json_says_how_it_was_made(run, write):
    options = "--effort=0.5", "--sweep=batch=1,2", "--alias", "--budget=1KiB", "--alignment=8"
    report = document(run, write(SPEC), "--planner=best", *options)
    assert report["version"] == memplan.__version__
    assert (report["effort"], report["time_limit"]) == (0.5, None)
    expected = {"planners": ["best"], "sweep": {"batch": [1, 2]}, "passes": ["alias"]}
    assert report["options"] | expected | {"budget": 1024, "alignment": 8} == report["options"]


@pytest.mark.parametrize("against", [[], ["--against", "litert"]])
def test_every_example_gets_every_row_within_80_columns(run, examples, against):
    for name in ("first", "mlp-training", "resnet18", "transformer"):
        result = run("compare", examples / f"{name}.yaml", *against)
        lines = result.stdout.splitlines()
        assert result.exit_code == 0
        assert max(map(len, lines)) <= 80
        assert sum(line.endswith(("  valid", "  optimal")) for line in lines) == len(NAMES)


def test_csv_has_a_row_per_input_and_planner(run, write, tmp_path):
    write(SPEC.replace("net", "=net"))
    assert run("compare", "spec.yaml", "--sweep", "batch=1,2", "-o", "out.csv").stdout == ""
    table = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(table) == 2 * len(NAMES)
    first = [table[0][key] for key in ("input", "planner", "peak_bytes", "valid", "reason")]
    assert first == ["'=net batch=1", "best", "16", "true", ""]
    [basic] = (row for row in table[len(NAMES) :] if row["planner"] == "basic")
    assert [basic[key] for key in ("symbol_batch", "gap", "tensor_count")] == ["2", "0.5", "4"]


def test_several_pools_are_summed_and_shown(run, write):
    write("""
        pools: [{name: sram, capacity: 64}, {name: psram}]
        tensors:
          a: {size: 64, exec_order: [0, 1], pool: [sram, psram]}
          b: {size: 64, exec_order: [1, 2], pool: [sram, psram]}
          c: {size: 64, exec_order: [2, 3], pool: [sram, psram]}
    """)
    [compared] = document(run, "spec.yaml")["inputs"]
    assert [pool["peak_bytes"] for pool in rows(compared)["best"]["pools"]] == [64, 64]
    assert (rows(compared)["basic"]["peak_bytes"], compared["winner"]) == (192, "best")
    assert not rows(compared)["basic"]["optimal"]
    assert all(row["gap_bytes"] >= 0 for row in compared["results"])
    assert "psram" in run("compare", "spec.yaml").stdout


def test_a_choice_of_pools_ranks_by_the_later_pool_and_bounds_the_sum(run, write):
    write("""
        pools: [{name: sram, capacity: 64}, {name: psram}]
        tensors:
          a: {size: 64, exec_order: 0, pool: [sram, psram]}
          b: {size: 96, exec_order: 0, pool: [sram, psram]}
          c: {size: 8, exec_order: 1, pool: [sram, psram]}
    """)
    [compared] = document(run, "spec.yaml")["inputs"]
    later = [row["pools"][1]["peak_bytes"] for row in compared["results"]]
    assert later == sorted(later)
    assert (compared["lower_bound_bytes"], rows(compared)["best"]["gap_bytes"]) == (160, 0)


def test_a_models_figures_are_said_to_be_for_tensors_alone(run, write):
    write("{runtime: tflm, tensors: {a: {size: 4, exec_order: 0}}}")
    assert "for tensors alone" in run("compare", "spec.yaml").stdout
    assert "for tensors alone" in document(run, "spec.yaml")["inputs"][0]["caveats"][0]


def test_an_input_that_needs_no_memory(run, write):
    write("tensors: {a: {size: 4, lifespan: unmanaged}}")
    [compared] = document(run, "spec.yaml", "--against", "tflm")["inputs"]
    assert {(row["peak_bytes"], row["status"]) for row in compared["results"]} == {(0, "optimal")}
    assert run("compare", "spec.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sweep", "batch"], "NAME=VALUES"),
        (["--sweep", "batch=1,x"], "'x'"),
        (["--sweep", "btach=1,2"], "batch"),
        (["--sweep", "batch=1,2", "--batch", "3"], "Keep one"),
        (["--against", "litret"], "Did you mean 'litert'?"),
        (["--against", "all"], "unknown planner"),
        (["absent.yaml"], "absent.yaml"),
        (["--format=text", "-o", "spec.yaml"], "spec.yaml"),
    ],
)
def test_bad_usage(run, write, arguments, message):
    write(SPEC)
    result = run("compare", "spec.yaml", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_planners_lists_a_line_each_and_explains_one(run):
    lines = run("planners").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == NAMES
    assert max(map(len, lines)) <= 80
    assert "inputs are never freed" in run("planners", "litert").stdout
    [tflm] = json.loads(run("planners", "tflm", "--format", "json").stdout)["planners"]
    assert tflm["policy"]["pad_to"] == 16


def test_a_framework_does_not_take_a_recordings_addresses_for_its_own_plan(run, examples):
    trace = examples.parent / "tests" / "formats" / "recordings" / "profiler.json.gz"
    [compared] = document(run, trace, "--planner=tflm")["inputs"]
    assert compared["results"][0]["valid"]
