import csv
import io
import json

import pytest

from memplan.reports.blocks import Column, Table
from memplan.reports.text import Terminal, render_text

SPEC = """
    name: chain
    tensors:
      - {name: a, size: 64, exec_order: [0, 1]}
      - {name: b, size: 32, exec_order: [1, 2]}
      - {name: c, size: 48, exec_order: [2, 3]}
      - {name: w, size: 1000, lifespan: unmanaged}
"""


@pytest.fixture(autouse=True)
def spec(write):
    write(SPEC)


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_the_answer_comes_first(run):
    result = run("analyze", "spec.yaml")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "chain: peak 96 B, optimal")
    assert "reuse saves 48 B (33.3%)" in result.stdout
    assert result.stdout.isascii()
    assert "\x1b" not in result.stdout


def test_the_json_has_the_promised_keys(run):
    report = json.loads(run("analyze", "-", "--format", "json", stdin=SPEC).stdout)
    figures = {"peak_bytes": 96, "live_bytes": 96, "lower_bound_bytes": 96, "total_bytes": 144}
    header = {"schema": 1, "name": "chain", "planner": "best", "window": [0, 3], "optimal": True}
    assert (header | figures | {"unmanaged_bytes": 1000}).items() <= report.items()
    pool = {"name": "default", "peak_bytes": 96, "capacity_bytes": None, "peak_step": 1}
    assert pool.items() <= report["pools"][0].items()
    absent = dict.fromkeys(("offset", "first", "last", "shares"))
    assert ({"name": "w", "size": 1000} | absent).items() <= report["tensors"][3].items()
    assert {"code", "severity", "message", "tensors", "steps", "bytes"} <= report["diagnostics"][
        0
    ].keys()


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ("--budget 96", 0, "fits"),
        ("--budget 95", 1, "cannot fit as it is (proved)"),
        ("--budget 100 --planner basic", 1, "not found"),
        ("--tensor b", 0, "used at step 1 and last used at step 2"),
        ("--step 2", 0, "2 buffers, 80 B"),
        ("--top 1", 0, "Showing 1 of 4 tensors"),
        ("--format markdown", 0, "## chain: peak 96 B, optimal"),
    ],
)
def test_options(arguments, code, says, run):
    result = run("analyze", "spec.yaml", *arguments.split())
    assert result.exit_code == code
    assert says in result.stdout


def test_csv_is_sorted_and_lists_overlaps(run):
    by_size = run("analyze", "spec.yaml", "--format", "csv", "--sort", "size")
    assert [row["name"] for row in rows(by_size)] == ["a", "c", "b", "w"]
    pairs = run("analyze", "spec.yaml", "--format", "csv", "--overlaps")
    assert [(row["a"], row["b"], row["first"]) for row in rows(pairs)] == [
        ("a", "b", "1"),
        ("b", "c", "2"),
    ]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("spec.yml", "Did you mean 'spec.yaml'?"),
        (".", "directory"),
        ("spec.yaml --planner skylin", "'skyline'"),
        ("spec.yaml --tensor aa", "Did you mean 'a'?"),
        ("spec.yaml --step 9", "from 0 to 3"),
        ("spec.yaml --keep z*", "matches no tensor"),
        ("spec.yaml --batch 2", "'batch'"),
        ("spec.yaml --set batch", "NAME=VALUE"),
        ("spec.yaml --set batch=1 --batch 2", "both 1 and 2"),
        ("spec.yaml --window 3:1", "--window"),
        ("spec.yaml --budget 1,024", "ambiguous"),
        ("spec.yaml --budget sram=1K", "unknown pool"),
        ("spec.yaml --alignment 0", "--alignment"),
        ("spec.yaml --effort nan", "finite"),
        ("spec.yaml --effort 2 --time-limit 1", "Keep one"),
    ],
)
def test_bad_usage_touches_no_output(arguments, says, run, write):
    kept = write("mine", "out.txt")
    result = run("analyze", *arguments.split(), "-o", "out.txt")
    assert (result.exit_code, result.stdout, kept.read_text()) == (2, "", "mine")
    assert says in result.stderr


def test_the_output_file_picks_the_format_and_is_written_on_a_finding_too(run, tmp_path):
    assert run("analyze", "spec.yaml", "--budget", "1", "-o", "out.json").exit_code == 1
    assert json.loads((tmp_path / "out.json").read_text())["verdict"] == "cannot fit"


def test_the_input_is_never_overwritten(run, tmp_path):
    (tmp_path / "link.yaml").symlink_to("spec.yaml")
    assert run("analyze", "spec.yaml", "--format=text", "-o", "link.yaml").exit_code == 2
    assert "tensors:" in (tmp_path / "spec.yaml").read_text()


def test_a_terminal_cuts_long_names_and_a_pipe_does_not():
    name = "encoder/" + "\u5c64" * 60 + "/out"
    table = Table([Column("Tensor", "name"), Column("Bytes", "number")], [[name, "64"]])
    cut = "".join(render_text([table], Terminal(60, cuts_names=True))).splitlines()[1]
    assert len(cut) + cut.count("\u5c64") == 60
    assert cut.startswith("  encoder/")
    assert cut.endswith("/out     64")
    assert name in "".join(render_text([table], Terminal()))


@pytest.mark.parametrize(
    ("example", "peak"),
    [
        ("first", 3 * 32 * 32 + 8 * 32 * 32),
        ("resnet18", 4 * 64 * (112 * 112 + 56 * 56)),
        ("mlp-training", 4 * (785 * 256 * 2 + 257 * 128 + 129 * 10 + 32 * 256)),
        ("transformer", 2 * (12 * 2 * 512 * 768 + 12 * 64 * 512 + 2 * 64 * 768)),
        ("dma", 2 * 16 * 640),
    ],
)
def test_examples_reach_the_peak_worked_out_from_their_shapes(example, peak, run, examples):
    report = json.loads(run("analyze", examples / f"{example}.yaml", "--format", "json").stdout)
    assert (report["peak_bytes"], report["optimal"]) == (peak, True)
    assert {diagnostic["severity"] for diagnostic in report["diagnostics"]} == {"info"}


def test_the_unsafe_example_names_its_three_slips(run, examples):
    result = run("analyze", examples / "unsafe.yaml", "--format", "json")
    errors = [
        d["code"] for d in json.loads(result.stdout)["diagnostics"] if d["severity"] == "error"
    ]
    assert (result.exit_code, errors) == (1, ["overlap", "clobber", "misaligned"])


def test_a_symbol_called_n_is_not_its_own_placeholder(run, write):
    spec = write("tensors: [{name: x, dims: [N, C], exec_order: 0}]")
    message = run("analyze", spec).stderr
    assert "--set N=NUMBER" in message and "--set C=N" in message
