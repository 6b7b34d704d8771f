"""`compare` on many inputs: folders, `--keep-going` and `--jobs`."""

import csv
import os
import subprocess
import sys

import pytest

SPEC = """
    symbols: {batch: 1}
    tensors:
      a: {dims: [batch, 2], exec_order: [0, 1]}
      b: {dims: [batch, 1], exec_order: [1, 2]}
"""
TRACE = "id,lower,upper,size\na,0,2,8\nb,1,3,16\nc,2,4,8\n"
TWO = "--planner=best", "--planner=basic"


def files(document):
    return [compared["file"].replace(os.sep, "/") for compared in document["inputs"]]


def test_a_folder_gives_its_inputs_in_order_and_nothing_else(run, report, write):
    for name in "net10.yaml", "net2.yaml", ".hidden.yaml", ".git/x.yaml", "__MACOSX/x.yaml":
        write(SPEC, f"all/{name}")
    write(TRACE, "all/more/trace.csv")
    write('{"tensors": {"a": {"size": 4, "exec_order": 0}}}', "all/spec.json")
    others = {
        "README.md": "# Inputs\ntensors: see below",
        "LICENSE": "MIT",
        "config.json": '{"model_type": "bert"}',
        "memplan.yaml": "targets: [net2.yaml]",
        "layout.csv": "id,offset\r\na,0\r\n",
        "main.c": "int main(void) { return 0; }",
        "model.onnx.data": b"\x08\x07\x12" + bytes(99),
        "weights.pt": b"PK\x03\x04" + bytes(99),
    }
    for name, content in others.items():
        write(content, f"all/{name}")
    made = {"a.json": "analyze", "a.csv": "analyze", "c.json": "compare", "c.csv": "compare"}
    for name, command in made.items():
        assert run(command, "all/net2.yaml", "-o", f"all/{name}").exit_code == 0
    assert run("check", "all/net2.yaml", "--baseline=all/b.json", "--update").exit_code == 0

    document = report("compare", "all", "./all/net2.yaml", *TWO)
    names = "more/trace.csv", "net2.yaml", "net10.yaml", "spec.json"
    assert files(document) == [f"all/{name}" for name in names]
    assert sorted(file[4:] for file in document["skipped"]) == sorted([*others, *made, "b.json"])
    assert run("compare", "all", *TWO, "-o", "all/c.csv").exit_code == 0
    assert (
        run(
            "compare", "all", *TWO, "--keep-going", "--format=text", "-o", "all/net2.yaml"
        ).exit_code
        == 2
    )


@pytest.mark.skipif(os.name != "posix", reason="it makes links")
def test_links_are_followed_once_and_a_broken_one_is_a_bad_input(report, write, tmp_path):
    write(SPEC, "all/a.yaml")
    write(TRACE, "elsewhere/b.csv")
    links = {"loop": ".", "more": "../elsewhere", "same.yaml": "a.yaml", "gone.csv": "nothing"}
    for name, target in links.items():
        (tmp_path / "all" / name).symlink_to(target)
    document = report("compare", "all", *TWO, "--keep-going", status=1)
    assert files(document) == ["all/a.yaml", "all/more/b.csv"]
    assert [bad["file"] for bad in document["bad_inputs"]] == ["all/gone.csv"]


def test_a_folder_without_inputs_is_bad_usage(run, write):
    write("nothing here", "all/README")
    result = run("compare", "all")
    assert (result.exit_code, "holds no inputs" in result.stderr) == (2, True)


def test_a_bad_input_stops_the_run_unless_it_is_to_keep_going(run, report, write):
    write(SPEC, "all/good.yaml")
    write("tensors: {a: {sze: 4}}", "all/typo.yaml")
    write('{"tensors": {', "all/cut.json")
    result = run("compare", "all", *TWO)
    assert (result.exit_code, result.stdout) == (2, "")
    assert all(word in result.stderr for word in ("typo.yaml:1", "cut.json", "--keep-going"))

    arguments = "compare", "all", *TWO, "--keep-going"
    document = report(*arguments, status=1)
    assert (files(document), document["passed"]) == (["all/good.yaml"], False)
    assert document["bad_inputs"][1]["errors"][0]["cause"] == "unknown key 'sze'"
    for format in "text", "markdown", "html":
        assert "BAD INPUT" in run(*arguments, "--format", format).stdout
    result = run(*arguments, "--format=csv")
    table = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["status"], row["peak_bytes"]) for row in table[2:]] == [("bad-input", "")] * 4
    assert "2 bad inputs" in result.stderr
    assert run("compare", "all/typo.yaml", "--keep-going").exit_code == 2


def test_a_sweep_loses_only_the_values_that_are_bad(report, write):
    write("tensors: {a: {sze: 4}}", "typo.yaml")
    arguments = write(SPEC), "typo.yaml", f"--sweep=batch=1,{2**61},2", "--keep-going"
    document = report("compare", *arguments, *TWO, status=1)
    assert [compared["symbols"]["batch"] for compared in document["inputs"]] == [1, 2]
    assert [bad["symbols"] for bad in document["bad_inputs"]] == [{"batch": 2**61}, {}]


def test_the_file_that_the_shell_made_for_the_output_is_no_input(write, tmp_path):
    write(SPEC)
    with (tmp_path / "out.csv").open("w") as output:
        command = [sys.executable, "-m", "memplan", "compare", ".", "--planner=best"]
        subprocess.run(command, cwd=tmp_path, stdout=output, check=True)


def test_results_do_not_depend_on_the_number_of_jobs(run, write):
    counting = """
        calls = []
        def place(problem):
            calls.append(None)
            return problem.size.cumsum() - problem.size + 64 * len(calls)
    """
    write(counting, "counting.py")
    write(TRACE, "all/trace.csv")
    write("tensors: {a: {sze: 4}}", "all/typo.yaml")
    arguments = "compare", "all", "-", "--planner=all", "--against=counting:place", "--keep-going"
    tables = [
        [row | {"seconds": ""} for row in csv.DictReader(result.stdout.splitlines())]
        for result in (run(*arguments, "--format=csv", "-j", n, stdin=SPEC) for n in (1, 2))
    ]
    assert tables[0] == tables[1]
    peaks = [row["peak_bytes"] for row in tables[0] if row["planner"] == "counting:place"]
    assert peaks == [str(64 + 32), str(64 + 12), ""]


def test_the_hint_to_keep_going_is_no_part_of_a_remedy_to_paste(run, write):
    write(SPEC, "all/good.yaml"), write("x", "all/bad.csv")
    assert "id,lower,upper,size. To compare the other" in run("compare", "all", *TWO).stderr
