import json
import random
import re
from itertools import combinations
from pathlib import Path

import pytest

import memplan
from memplan.workflows.calls import verify

CHAIN = {"a": (64, 0, 1), "b": (32, 1, 2), "c": (64, 2, 3)}


def codes(report, severity="error"):
    return [d["code"] for d in report["diagnostics"] if d["severity"] == severity]


@pytest.mark.parametrize("name", ["mlp-training", "resnet18", "concat", "two-memories"])
@pytest.mark.parametrize("layout", ["plan.json", "plan.csv"])
def test_a_saved_plan_verifies_with_its_own_figures(name, layout, examples, run, data):
    file = examples / f"{name}.yaml"
    run("analyze", file, "-o", layout)
    planned, verified = data("analyze", file), data("verify", file, "--layout", layout)
    assert verified["tensors"] == planned["tensors"]
    assert (verified["peak_bytes"], verified["planner"]) == (planned["peak_bytes"], "given")


def test_an_overlap_names_both_tensors_the_steps_the_bytes_and_why(spec, write, data, run):
    arguments = "verify", spec(**CHAIN), "--layout", write("id,offset\na,0\nb,48\nc,80\n", "l.csv")
    (overlap,) = (d for d in data(*arguments, status=1)["diagnostics"] if d["code"] == "overlap")
    assert (overlap["tensors"], overlap["steps"], overlap["bytes"]) == (
        ["a", "b"],
        [1, 1],
        [48, 64],
    )
    assert "'a' is used at step 0 and last used at step 1" in overlap["message"]
    assert "Found 1 overlap." in run(*arguments).stdout


@pytest.mark.parametrize("seed", range(20))
def test_overlaps_are_those_of_a_pairwise_check(seed, spec, write):
    chance = random.Random(seed)
    steps = [sorted(chance.choices(range(8), k=2)) for _ in range(10)]
    boxes = {f"t{i}": (chance.randint(0, 9), *life) for i, life in enumerate(steps)}
    at = {name: chance.randrange(40) for name in boxes}
    layout = write("name,offset\n" + "".join(f"{n},{o}\n" for n, o in at.items()), "l.csv")
    cells = {
        name: {(s, at[name] + b) for s in range(first, last + 1) for b in range(size)}
        for name, (size, first, last) in boxes.items()
    }
    expected = {pair for pair in combinations(boxes, 2) if cells[pair[0]] & cells[pair[1]]}
    analysis = verify(memplan.load(spec(**boxes)), layout)
    assert {d.tensors for d in analysis.diagnostics if d.code == "overlap"} == expected
    assert analysis.valid == (not expected)


def test_a_long_list_is_cut_with_its_count(write, run):
    rows = "".join(f"{i},0,2,8,0\n" for i in range(300))
    result = run("verify", write("id,lower,upper,size,offset\n" + rows, "t.csv"))
    assert result.exit_code == 1 and "Found 44,850 overlaps." in result.stdout
    assert len(result.stdout.splitlines()) < 80


def test_misalignment_overflow_and_the_gap_to_the_bound(spec, write, data, run):
    layout = write("id,offset\na,0\nb,72\nc,128\n", "l.csv")
    arguments = "verify", spec(**CHAIN), "--layout", layout
    assert "100% above the bound" in run(*arguments).stdout
    assert codes(data(*arguments, "--budget", "192")) == []
    assert codes(data(*arguments, "--budget", "191", status=1)) == ["over-budget"]
    assert codes(data(*arguments, "--alignment", "16", status=1)) == ["misaligned"]


def test_each_pool_is_held_to_its_own_limit(examples, run):
    file = examples / "two-memories.yaml"
    run("analyze", file, "-o", "plan.csv")
    result = run("verify", file, "--layout", "plan.csv", "--budget", "sram=100KiB")
    assert result.exit_code == 1 and re.search(r"\n  sram .* 35 KiB over", result.stdout)


def test_sizes_and_lifetimes_never_come_from_the_layout(spec, run, data):
    run("analyze", spec(**CHAIN), "-o", "plan.json")
    for stale in ({"a": (64, 0, 2)}, {"a": (96, 0, 1), "b": (96, 1, 2)}):
        report = data("verify", spec(**CHAIN | stale), "--layout", "plan.json", status=1)
        assert "overlap" in codes(report)


def test_the_layout_wins_over_pins_and_says_so(write, data):
    file = write("tensors: [{name: a, size: 8, exec_order: 0, offset: 0}]")
    assert data("verify", file)["peak_bytes"] == 8
    report = data("verify", file, "--layout", write("id,offset\na,8\n", "l.csv"))
    assert (report["peak_bytes"], codes(report, "warning")) == (16, ["pin-moved"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.csv", "\ufeffMy plan\r\n\r\nOffset (bytes); Name \r\n0;a\r\n0x40; b \r\n\r\n0;c\r\n"),
        ("l.txt", "id\toffset\tpool\na\t0\tDefault\nb\t64 B\t\nc\t0\t\n".encode("utf-16")),
        ("l.csv", "id,lower,upper,size,offset\na,9,10,1,0\nb,9,10,1,64\nc,9,10,1,0\n"),
        ("l", '{"tensors": {"a": {"offset": 0}, "b": {"offset": "0x40"}, "c": {"offset": 0.0}}}'),
        (
            "l.json",
            '{"Schema": 1.0, "Tensors": '
            '{"a": {"Offset": 0}, "b": {"offset": 6_4}, "c": {"offset": 0},}}',
        ),
    ],
)
def test_layouts_as_people_save_them(name, content, spec, write, data):
    report = data("verify", spec(**CHAIN), "--layout", write(content, name))
    assert [tensor["offset"] for tensor in report["tensors"]] == [0, 64, 0]


@pytest.mark.parametrize("layout", ["plan.json", "plan.csv"])
def test_odd_names_survive_a_saved_plan(layout, write, run):
    names = ["=1+1", "a,b", 'q"', "tab\there", "line\nbreak", "007", "#3", "\u00e9"]
    tensors = [{"name": name, "size": 4, "exec_order": 0} for name in names]
    file = write(json.dumps({"tensors": tensors}), "spec.json")
    run("analyze", file, "-o", layout)
    assert run("verify", file, "--layout", layout).exit_code == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.csv", "id,offset\na,0\nb,64\n", "spec.yaml:4:5: error: 'c' has no offset"),
        ("l.csv", "id,offset\na,0\nb,64\nc,\n", "'c' has no offset"),
        ("l.csv", "id,offset\na,0\nb,64\nc,0\nd,0\n", "l.csv:5:1: error: there is an offset for"),
        ("l.csv", "id,offset\na,0\nb,64\na,0\n", "l.csv:4:1: error: 'a' is listed twice"),
        ("l.csv", "id,offset\na,-1\n", "l.csv:2:3: error: offset: '-1' is negative"),
        ("l.csv", "id,offset\n,0\n", "l.csv:2:1: error: the row has no id"),
        ("l.csv", "id,offset,pool\na,0,sram\n", "l.csv:2:1: error: 'a' is in pool 'sram'"),
        ("l.csv", "id,pool\na,default\n", "lacks 'offset'"),
        ("l.csv", "id,offset\n<<<<<<< HEAD\na,0\n", "l.csv:2:1: error: the file holds the markers"),
        ("l.json", '{"tensors": [\n{"name": "z", "offset": 0}]}', "l.json:2:1: error: there is"),
        ("l.json", '{"tensors": [\n{"name": "a", "offset": 1.5}]}', "l.json:2:15: error: offset"),
        ("l.json", '{"tensors": [{"name": "a", "offset": true}]}', "'true' is not a size"),
        ("l.json", '{"tensors": [{"name": "a", "offset": 0, "offset": 1}]}', "duplicate key"),
        ("l.json", '{"tensors": [{"name": "a", "offset": 0}', "invalid JSON"),
        ("l.json", '{"tensors": [], "reorder": {"order": [\n[1]]}}', "l.json:2:1: error: order"),
        ("l.json", '{"schema": 2, "plan": []}', "Upgrade memplan"),
        ("l.json", '{"a": 0}', "no list of tensors"),
        ("l.json", "[1]", "not an object"),
    ],
)
def test_a_bad_layout_is_refused_with_its_place(name, content, message, spec, write, refused):
    write(content, name)
    assert message in refused("verify", spec(**CHAIN).name, "--layout", name)


def test_nothing_is_planned(spec, refused):
    assert "gives no offsets" in refused("verify", spec(**CHAIN))
    assert "standard input" in refused("verify", "-", "--layout", "-")


def test_the_layout_is_never_overwritten(spec, run, refused):
    run("analyze", spec(**CHAIN), "-o", "plan.json")
    assert "overwrite" in refused("verify", "spec.yaml", "--layout", "plan.json", "-o", "plan.json")


@pytest.mark.parametrize("plan", ["reordered-1.json", "reordered-1.csv"])
def test_a_reordered_plan_saved_by_the_first_release(plan, run):
    """Its planner gained nothing by the new order, so the offsets are for the input's own."""
    samples = Path(__file__).parent / "check" / "samples"
    for command in "verify", "simulate":
        arguments = samples / "reordered.yaml", "--reorder", "--layout", samples / plan
        assert run(command, *arguments).exit_code == 0
