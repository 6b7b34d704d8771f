"""What the author of a pull request is told: the edited line, accepted growth, and bad input."""

import json
import pickle
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from memplan.core.units import format_bytes
from memplan.workflows.check.outcome import check_target
from tests.formats.tflite import models

GATE = "check", "spec.yaml", "--baseline", "base.json"
NET = """\
symbols:
  unrelated: 1
  width: 4 * batch
  batch: 1
  layers: 3
inputs: [x]
outputs:
  - y
tensors:
  - {name: x, size: 100}
  - name: h
    size: 200
  - {name: g, size: 100 * width}
  - {name: y, size: 50}
  - {name: w, size: 40 MiB, lifespan: unmanaged}
  - repeat: layers
    as: i
    items: [{name: "l{i}.k", size: 8, lifespan: max}]
ops:
  - {name: first, reads: [x], writes: [h]}
  - {name: second, reads: [h], writes: [g]}
  - name: third
    writes: [y]
    reads:
      - g
      - w
"""


@pytest.fixture
def edited(write, run):
    """Records the network, then edits it, and gives the number of the first line that differs."""

    def edit(old, new):
        write(NET)
        assert run(*GATE, "--update").exit_code == 0
        write(text := NET.replace(old, new))
        pairs = zip(NET.splitlines(), text.splitlines(), strict=False)
        return next(i for i, (before, after) in enumerate(pairs, 1) if before != after)

    return edit


def words(result):
    return " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("reads: [h]", "reads: [h, x]", "Operator 'second' reads 'x' at step 2."),
        ("      - w", "      - h\n      - w", "Operator 'third' reads 'h' at step 3."),
        ("  - y\n", "  - h\n  - y\n", "'h' is an output"),
        ("batch: 1", "batch: 2", "The symbol 'batch' is 2, and was 1."),
        ("layers: 3", "layers: 40", "l{i}.k x37 adds 296 B"),
        ("size: 200", "size: 400", "resized: 200 B to 400 B"),
    ],
)
def test_the_edited_line_is_annotated(old, new, said, edited, run):
    line = edited(old, new)
    log = run(*GATE, "--format", "github").stdout
    assert set(re.findall(r"^::\w+ file=spec.yaml,line=(\d+)", log, re.M)) == {str(line)}
    assert "::error" in log and said in log


def test_an_update_says_what_it_accepted(edited, run):
    edited("size: 200", "size: 64 MiB")
    result = run(*GATE, "--update")
    assert "Accepted the growth of 'spec.yaml': +64" in words(result)
    assert result.stdout.splitlines()[-1] == "Check passed: the growth of 1 target is accepted."


@pytest.mark.parametrize("is_old_baseline", [False, True])
def test_unmanaged_growth_is_a_warning_and_a_budget_holds_it(is_old_baseline, edited, run, data):
    line = edited("40 MiB", "400 MiB")
    if is_old_baseline:
        baseline = json.loads(Path("base.json").read_text())
        del baseline["targets"]["spec.yaml"]["unmanaged_bytes"]
        Path("base.json").write_text(json.dumps(baseline))
    (target,) = data(*GATE)["targets"]
    assert [(d["code"], d["severity"]) for d in target["diagnostics"]] == [
        ("unmanaged-growth", "warning")
    ]
    said = words(run(*GATE))
    assert "unmanaged 40 MiB 400 MiB +360 MiB" in said and f"(spec.yaml:{line})" in said
    assert run(*GATE, "--budget", "unmanaged=399MiB").exit_code == 1
    assert run(*GATE, "--strict").exit_code == 1
    assert "+360 MiB in unmanaged tensors" in words(run(*GATE, "--strict", "--update"))


def test_a_budget_for_the_weights_keeps_the_configs_other_budget(write, run):
    write(NET)
    write("targets: [{path: spec.yaml, budget: 1}]", "memplan.yaml")
    assert run("check", "--budget", "unmanaged=1GiB").exit_code == 1


def test_with_a_device_the_columns_are_the_whole_arena(write, run, data):
    gate = "check", "m.tflite", "--baseline", "base.json", "--device=cortex-m4", "--sdk=upstream"
    write(models.build(models.chain(16, 16, 16)), "m.tflite")
    old = data(*gate, "--update")["targets"][0]["arena_bytes"]
    write(models.build(models.chain(16, 16, 16, 16)), "m.tflite")
    new = data(*gate, status=1)["targets"][0]["arena_bytes"]
    assert f"m.tflite {format_bytes(old)} {format_bytes(new)} +{new - old} B" in words(run(*gate))


def test_a_target_that_cannot_be_checked_hides_no_other(edited, write, run):
    edited("size: 200", "size: 400")
    result = run(*GATE, write(NET, "added.yaml").name)
    assert result.exit_code == 2 and "no entry for 'added.yaml'" in result.stderr
    assert result.stdout.splitlines()[-1] == "Check FAILED: 1 target grew, 1 target not checked."


@pytest.mark.parametrize("copy", ["elsewhere/base.json", "checkout/base.json"])
def test_another_branchs_baseline_can_be_handed_in(copy, edited, write, data):
    edited("size: 200", "size: 400")
    write(NET, "checkout/spec.yaml")
    Path("elsewhere").mkdir()
    shutil.move("base.json", copy)
    report = data("check", "spec.yaml", write(NET, "added.yaml").name, "--baseline", copy, status=1)
    assert [target["change_bytes"] for target in report["targets"]] == [200, None]
    assert report["new"] == ["added.yaml"]


@pytest.mark.parametrize("file", ["spec.yaml", "memplan.yaml"])
def test_bad_input_gets_its_annotation_error_and_summary(file, write, run):
    write(NET)
    write("defaults: {budget: 1MiB}\ntargets: [spec.yaml]\n", "memplan.yaml")
    gate = "check", "--report=github=-", "--report=junit=r.xml", "--report=markdown=r.md"
    assert run(*gate).exit_code == 0
    write("# A typo\ntensros: []\n", file)
    result = run(*gate)
    assert result.exit_code == 2 and f"::error file={file},line=2," in result.stdout
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert suite.get("errors") == "1" and "tensros" in suite.find("testcase/error").text
    assert "FAILED" in Path("r.md").read_text() and "tensros" in Path("r.md").read_text()


def test_a_run_that_stops_early_replaces_no_input(write, refused):
    write(NET)
    write("targets: [spec.yaml", "memplan.yaml")
    refused("check", "--report=junit=spec.yaml")
    assert Path("spec.yaml").read_text() == NET


def test_an_outcome_with_a_family_of_tensors_can_leave_its_process(edited, run, monkeypatch):
    def through_a_pipe(task):
        return pickle.loads(pickle.dumps(check_target(task)))

    edited("layers: 3", "layers: 40")
    monkeypatch.setattr("memplan.workflows.check.workers.check_target", through_a_pipe)
    assert "l{i}.k x37" in run(*GATE).stdout
