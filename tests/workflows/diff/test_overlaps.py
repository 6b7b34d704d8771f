"""A diff puts what an overlap saves down to the output that lies over its input."""

import json
import random

import pytest

CHAIN = """
alignment: 1
inputs: [t0]
outputs: [t3]
tensors: {{t0: {{size: {0}}}, t1: {{size: {1}}}, t2: {{size: {2}}}, t3: {{size: {3}}}}}
ops:
  - {{name: one, reads: [t0], writes: [t1]{4}}}
  - {{name: two, reads: [t1], writes: [t2]{5}}}
  - {{name: three, reads: [t2], writes: [t3]{6}}}
"""
SIZES = 100, 120, 10, 10
TRAILS = ", trail: {t0: 30}", "", ", trail: {t2: 10}"
"""t1 can share 90 bytes with t0. The trail of t3 is too long for it to share any."""


@pytest.fixture
def sides(write):
    plain = write(CHAIN.format(*SIZES, "", "", ""), "plain.yaml")
    return plain, write(CHAIN.format(*SIZES, *TRAILS), "trailing.yaml")


def summary(report):
    return [(c["name"], *c["kinds"], c["effect_bytes"]) for c in report["changes"]]


def test_the_output_gets_the_saving_and_an_unused_trail_is_no_change(sides, run, data):
    for side, saved in zip(sides, ("plain.json", "trailing.json"), strict=True):
        run("analyze", side, "-o", saved)
    for old, new in sides, ("plain.json", "trailing.json"):
        report = data("diff", old, new)
        assert summary(report) == [("t1", "trails", -90)]
        assert (report["overlap_bytes"], report["holes_bytes"]) == (-90, 0)
        assert summary(data("diff", new, old)) == [("t1", "trails", 90)]
    text = run("diff", *sides).stdout
    assert "overlaps its input by 90 B" in text and "(planner)" not in text


def test_a_baseline_has_no_offsets_so_its_overlaps_are_unknown(write, run):
    def check(trails, *flags):
        write(CHAIN.format(*SIZES, *trails), "net.yaml")
        return run("check", "net.yaml", "--baseline", "base.json", *flags)

    def changes(trails):
        return summary(json.loads(check(trails, "--format", "json").stdout)["targets"][0])

    check(["", "", ""], "--update")
    assert changes(TRAILS) == [("t1", "trails", -90)]
    check(TRAILS, "--update")
    assert changes(TRAILS) == []
    assert changes(["", *TRAILS[1:]]) == [("t1", "trails", 0)]


def most_in_use(report):
    """By marking each byte."""
    return max(
        len(
            {
                byte
                for row in report["tensors"]
                if row["first"] <= step <= row["last"]
                for byte in range(row["offset"], row["offset"] + row["extent"])
            }
        )
        for step in range(report["window"][1] + 1)
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_effects_are_those_on_the_bytes_in_use(seed, write, data):
    chance = random.Random(seed)

    def side(name):
        trails = (f", trail: {{t{i}: {chance.randrange(40)}}}" for i in range(3))
        return write(CHAIN.format(*chance.choices(range(1, 60), k=4), *trails), name)

    old, new = side("old.yaml"), side("new.yaml")
    report = data("diff", old, new)
    change = most_in_use(data("analyze", new)) - most_in_use(data("analyze", old))
    assert report["tensors_bytes"] + report["shift_bytes"] == change
    assert report["model_bytes"] + report["overlap_bytes"] == change
    assert change + report["holes_bytes"] == report["change_bytes"]


def test_a_folded_row_gives_the_overlaps_and_not_the_sizes(write, run):
    def side(name, has_trails):
        offsets = (33, 23, 12, 0) if has_trails else (0, 100, 0, 100)
        tensors = [{"name": f"t{i}", "size": 100, "offset": at} for i, at in enumerate(offsets)]
        ops = [{"name": f"op{i}", "reads": [f"t{i}"], "writes": [f"t{i + 1}"]} for i in range(3)]
        for i, op in enumerate(ops if has_trails else ()):
            op["trail"] = {f"t{i}": 10 + i}
        ops.append({"name": "peak", "reads": ["t3"], "scratch": 1000})
        spec = {"alignment": 1, "inputs": ["t0"], "tensors": tensors, "ops": ops}
        return write(json.dumps(spec), name)

    report = run("diff", side("old.json", False), side("new.json", True), "--top", 1).stdout
    assert "overlap their inputs by 267 B in all, was 0 B" in " ".join(report.split())
