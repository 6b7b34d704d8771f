"""Which rows a table keeps when it is cut, and in which order it prints them."""

import json
import random
import re

import pytest

import memplan
from memplan.reports.analysis.selection import SORT_KEYS, Selection
from tests.formats.reading import spec_of

DECODE = """
symbols: {L: 32, ctx: 4096}
inputs: [x0]
outputs: ["x{L}"]
tensors:
  - {name: x0, size: 8192}
  - repeat: L
    items:
      - {name: "l{i}.k", size: 2048 * ctx, lifespan: max}
      - {name: "l{i}.v", size: 2048 * ctx, lifespan: max}
      - {name: "l{i}.scores", size: 128 * ctx}
      - {name: "x{i+1}", size: 8192}
ops:
  - repeat: L
    items:
      - {name: "qk{i}", reads: ["x{i}", "l{i}.k"], writes: ["l{i}.scores"]}
      - {name: "av{i}", reads: ["l{i}.scores", "l{i}.v"], writes: ["x{i+1}"]}
"""


def table_of(text, heading):
    """The rows under a heading, each split into its cells."""
    lines = text.split(f"\n{heading}")[1].split("\n\n")[0].splitlines()[2:]
    return [re.split(" {2,}", line.strip()) for line in lines if "  " in line.strip()]


@pytest.mark.parametrize("sort", SORT_KEYS)
def test_the_top_rows_of_a_csv_begin_the_whole_order(sort):
    chance = random.Random(sort)
    orders = ["[0, 1]", "[1, 3]", "[2]", "[]"]
    entries = (
        f"- {{name: t{i}, size: {chance.randint(1, 3)}, exec_order: {chance.choice(orders)}}}\n"
        for i in range(30)
    )
    table = memplan.analyze(
        spec_of(f"tensors:\n{''.join(entries)}".encode()), planner="basic"
    ).table
    whole = Selection(sort, all=True).csv_rows(table)
    for top in range(32):
        assert Selection(sort, top).csv_rows(table) == whole[:top]


@pytest.mark.parametrize("count", [30, 60])
def test_the_largest_tensors_are_printed_in_the_order_of_the_input(run, write, count):
    sizes = random.Random(count).sample(range(1, 1000), count)
    tensors = [{"name": f"t{i}", "size": size, "exec_order": i} for i, size in enumerate(sizes)]
    rows = table_of(run("analyze", write(json.dumps({"tensors": tensors}))).stdout, "Offsets")
    largest = sorted(sizes)[-40:]
    assert [row[0] for row in rows] == [f"t{i}" for i, s in enumerate(sizes) if s in largest]


def test_repeated_layers_share_a_row_with_their_total(run, write):
    text = run("analyze", write(DECODE)).stdout
    assert [(row[0], row[-1]) for row in table_of(text, "Offsets")] == [
        ("x{i} x33", "264 KiB in all"),
        ("l{i}.k x32", "256 MiB in all"),
        ("l{i}.v x32", "256 MiB in all"),
        ("l{i}.scores x32", "16 MiB in all"),
    ]
    assert [row[:2] for row in table_of(text, "Live together")] == [
        ["l{i}.k x32", "256 MiB"],
        ["l{i}.v x32", "256 MiB"],
        ["l0.scores", "512 KiB"],
        ["x0", "8 KiB"],
    ]


@pytest.mark.parametrize("whole", [["--all"], ["--format", "csv"], ["--format", "json"]])
def test_all_and_data_name_every_tensor(run, write, whole):
    text = run("analyze", write(DECODE), *whole).stdout
    assert all(f"l{i}.scores" in text for i in range(32))
    assert "l{i}.scores" not in text


def test_a_table_that_is_not_cut_is_not_folded(run, write):
    assert len(table_of(run("analyze", write(DECODE), "--set", "L=9").stdout, "Offsets")) == 37


def test_the_peak_blames_only_an_overlap_that_can_change(run, write):
    report = json.loads(run("analyze", write(DECODE), "--format", "json").stdout)
    (message,) = (d["message"] for d in report["diagnostics"] if d["code"] == "peak")
    assert "512 MiB of that lives throughout" in message
    assert "overlap that can change is 'l0.scores' with 'x0' at step 1" in message


def test_an_offloaded_tensor_has_the_steps_at_which_it_holds_bytes(run, write):
    options = "analyze", write(DECODE), "--set", "L=4", "--offload", "--budget", "20MiB"
    tensors = json.loads(run(*options, "--format", "json").stdout)["tensors"]
    steps = {row[0]: row[3] for row in table_of(run(*options).stdout, "Offsets")}
    moved = [tensor for tensor in tensors if len(tensor.get("pieces", ())) == 1]
    assert moved
    for tensor in moved:
        first, last = tensor["pieces"][0]["steps"]
        assert steps[tensor["name"]] == (f"{first}-{last}" if first < last else str(first))
        story = run(*options, "--tensor", tensor["name"]).stdout
        assert re.search(rf"Live +steps? {steps[tensor['name']]}\n", story)


def test_tensors_are_summed_by_where_they_come_from(run, write):
    spec = write("""tensors:
      - {name: a, size: 100, exec_order: [0, 1], module: "net.py:7"}
      - {name: b, size: 200, exec_order: [1], module: "net.py:7"}
      - {name: c, size: 400, exec_order: [1], module: "net.py:9"}
      - {name: d, size: 10, exec_order: [2], module: "net.py:9"}""")
    assert table_of(run("analyze", spec).stdout, "Where the bytes") == [
        ["400 B", "57.1%", "1", "net.py:9"],
        ["300 B", "42.9%", "2", "net.py:7"],
    ]
    report = json.loads(run("analyze", spec, "--format", "json").stdout)
    assert report["tensors"][0]["module"] == "net.py:7"
    assert report["modules"][0] == {
        "module": "net.py:9",
        "tensors": 2,
        "total_bytes": 410,
        "peak_bytes": 400,
        "peak_tensors": 1,
    }


def test_a_long_report_ends_with_its_headline_and_verdict(run, write):
    lines = run("analyze", write(DECODE), "--budget", "1GiB").stdout.splitlines()
    assert lines[-2] == lines[0]
    assert lines[-1].split() == lines[1].split()
    assert "fits" in lines[-1]
