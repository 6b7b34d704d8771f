import json

import pytest

SPEC = """
    tensors:
      - {name: a, size: 64, exec_order: [0, 1]}
      - {name: b, size: 32, exec_order: [1, 2]}
"""


@pytest.mark.parametrize(
    ("name", "mark"), [("o.YML", "tensors"), ("o.csv", "id,lower"), ("o.h", "SPEC_ARENA_SIZE")]
)
def test_the_suffix_gives_the_kind(name, mark, run, write, tmp_path):
    assert run("export", write(SPEC), "-o", name).exit_code == 0
    assert mark in (tmp_path / name).read_text()


@pytest.mark.parametrize("kind", ["yaml", "csv"])
def test_offsets_verify(kind, run, write):
    exported = run("export", write(SPEC), "--to", kind, "--offsets").stdout
    assert json.loads(run("verify", "-", "--format", "json", stdin=exported).stdout)["valid"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "plan.txt"], "Give --to"),
        (["--to", "c-header", "--offsets"], "--offsets is for"),
        (["--to", "csv", "--prefix", "A"], "--prefix is for"),
        (["-o", "./spec.yaml"], "overwrite an input"),
    ],
)
def test_bad_usage(flags, cause, run, write):
    path = write(SPEC)
    before = path.read_bytes()
    result = run("export", "spec.yaml", *flags)
    assert result.exit_code == 2 and cause in result.stderr
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["yaml", "csv", "c-header"])
def test_an_unsafe_layout_is_never_written(kind, run, write, examples):
    old = write("old", "out")
    result = run("export", examples / "unsafe.yaml", "--to", kind, "-o", old)
    assert result.exit_code == 1 and "error[" in result.stderr
    assert old.read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "is_written"),
    [(["yaml"], True), (["yaml", "--offsets"], False), (["c-header"], False)],
)
def test_offsets_over_budget_are_not_written(flags, is_written, run, write):
    result = run("export", write(SPEC), "--budget", "95", "--to", *flags)
    assert result.exit_code == 1 and "over-budget" in result.stderr
    assert bool(result.stdout) == is_written


def test_a_window_is_pointed_out(run, write):
    result = run("export", write(SPEC), "--to", "c-header", "--window", "0:1")
    assert result.exit_code == 0 and "window-cut" in result.stderr
