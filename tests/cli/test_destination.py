"""The suffix of `-o` names the format, and no file gets a report of another kind."""

import json

import pytest

SPEC = "tensors: [{name: x, size: 16, exec_order: 0}]"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("analyze", "map.png"),
        ("analyze", "map.PDF"),
        ("analyze", "plan.h"),
        ("analyze", "small.tflite"),
        ("analyze", "report.yaml"),
        ("compare", "peaks.svg"),
        ("check --budget 16", "check.html"),
    ],
)
def test_a_format_that_the_command_lacks_is_refused(command, name, run, write):
    earlier = write("earlier", name)
    result = run(*command.split(), write(SPEC), "-o", name)
    assert result.exit_code == 2 and f"does not write {earlier.suffix.lower()}" in result.stderr
    assert earlier.read_text() == "earlier"


def test_another_suffix_gets_text_and_the_option_overrides_any(run, write, tmp_path):
    assert run("analyze", write(SPEC), "-o", "run.log").exit_code == 0
    assert "peak 16 B" in (tmp_path / "run.log").read_text()
    assert run("analyze", write(SPEC), "-o", "report.yaml", "--format", "json").exit_code == 0
    assert json.loads((tmp_path / "report.yaml").read_text())["peak_bytes"] == 16
