"""No command writes over a file that it reads, or that its config names."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SPEC = "symbols: {batch: 1}\ntensors: [{name: x, dims: [batch, 16], exec_order: 0}]\n"
COMMANDS = [
    "analyze FILE",
    "compare FILE",
    "verify FILE",
    "simulate FILE",
    "fit FILE --budget 1MiB",
    "diff FILE FILE",
    "export FILE --to yaml",
    "check FILE --budget 1MiB",
    "check FILE other.yaml --budget 1MiB --jobs 2",
]


def refuses(run, arguments, victim):
    before = Path(victim).read_bytes()
    result = run(*arguments)
    assert result.exit_code == 2 and "overwrite an input" in result.stderr, result.output
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize("command", COMMANDS)
def test_a_models_external_weights(command, run, write):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        net (float[batch, 2] x) => (float[batch, 2] y) { y = Add(x, w) }
    """)
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [2], bytes(8), raw=True)
    )
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    write(SPEC, "other.yaml")
    arguments = command.replace("FILE", "m.onnx").split()
    batch = [] if "fit" in command else ["--batch", 1]
    refuses(run, [*arguments, *batch, "-o", "m.data"], "m.data")


@pytest.mark.parametrize("victim", ["mine", "helper"])
@pytest.mark.parametrize("number", [0, 1, 3, 4, 5, 6, 7])
def test_a_planner_and_what_it_imports(number, victim, run, write):
    mine, helper = f"mine_{number}_{victim}", f"helper_{number}_{victim}"
    write("def place(problem):\n    return [0]\n", f"{helper}.py")
    write(f"from {helper} import place\n", f"{mine}.py")
    file = f"{victim}_{number}_{victim}.py"
    arguments = COMMANDS[number].replace("FILE", str(write(SPEC))).split()
    refuses(run, [*arguments, "--planner", f"{mine}.py:place", "-o", file], file)


@pytest.mark.parametrize(
    "output", ["--format text -o b.yaml", "--report json=b.yaml", "-o base.json"]
)
def test_what_a_config_names(output, run, write):
    write(SPEC, "a.yaml"), write(SPEC, "b.yaml"), write("{}", "base.json")
    write("baseline: base.json\ntargets: [a.yaml, b.yaml]", "memplan.yaml")
    arguments = f"check --config memplan.yaml a.yaml --baseline new.json --update {output}"
    refuses(run, arguments.split(), "base.json" if "base" in output else "b.yaml")


def test_an_update_through_a_link_keeps_the_other_targets(run, write, tmp_path):
    files = [write(SPEC, f"specs/{name}.yaml") for name in "ab"]
    assert run("check", *files, "--baseline", "specs/base.json", "--update").exit_code == 0
    (tmp_path / "link.json").symlink_to("specs/base.json")
    assert run("check", files[0], "--baseline", "link.json", "--update").exit_code == 0
    assert list(json.loads(Path("specs/base.json").read_text())["targets"]) == ["a.yaml", "b.yaml"]
    assert (tmp_path / "link.json").is_symlink()


def test_a_baseline_with_paths_from_its_link_still_holds(run, write, tmp_path):
    write(SPEC, "a.yaml"), write("", "store/empty")
    assert run("check", "a.yaml", "--baseline", "base.json", "--update").exit_code == 0
    (tmp_path / "base.json").rename("store/base.json")
    (tmp_path / "base.json").symlink_to("store/base.json")
    assert run("check", "a.yaml", "--baseline", "base.json").exit_code == 0


def test_a_steps_summary_is_added_to_and_other_reports_are_replaced(run, write, monkeypatch):
    summary, other = write("# Earlier", "summary"), write("# Earlier", "other.md")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    reports = "--report", "markdown=summary", "--report", "markdown=other.md"
    assert run("check", write(SPEC), "--budget", 64, *reports).exit_code == 0
    assert "Earlier" not in other.read_text()
    assert summary.read_text() == "# Earlier\n\n" + other.read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", ["--help", "--version", "analyze --help"])
def test_help_on_a_full_disk(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "memplan", *arguments.split()]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr
