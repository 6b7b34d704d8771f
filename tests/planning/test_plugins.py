import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from click.shell_completion import ShellComplete

import memplan
from memplan.cli.main import cli
from memplan.planning.planner import Placement, Planner
from memplan.planning.planners import get_planner

SPEC = """
    tensors:
      a: {size: 8, exec_order: [0, 1]}
      b: {size: 8, exec_order: [1, 2]}
      c: {size: 8, exec_order: [2, 3]}
"""
MINE = '''
    import sys
    from memplan.planning.planner import Placement, Planner, Policy

    print("chatter on import")
    not_a_function = 3

    def stack(problem):
        """One after another."""
        print("chatter")
        return problem.size.cumsum() - problem.size

    def raises(problem):
        return 1 // 0

    def exits(problem):
        sys.exit(0)

    def loses(problem):
        return [0, 8]

    def nothing(problem):
        pass

    def halves(problem):
        return [0, 8.5, 17]

    def negative(problem):
        return [-8, 0, 8]

    def overlaps(problem):
        return [0] * len(problem)

    def shrinks(problem):
        problem.size.flags.writeable = True
        problem.size[:] = 1
        return [0, 1, 2]

    padded = Planner("padded", lambda p, options: Placement(stack(p)), policy=Policy(pad_to=32))
'''


@pytest.fixture(autouse=True)
def mine(write):
    write(SPEC)
    write(MINE, "mine.py")


@pytest.fixture
def installed(write, monkeypatch, tmp_path):
    write("Metadata-Version: 2.1\nName: mine\nVersion: 1\n", "mine-1.dist-info/METADATA")
    write(
        "[memplan.planners]\nStack = mine:stack\nbroken = absent:place\nbest = mine:overlaps\n",
        "mine-1.dist-info/entry_points.txt",
    )
    monkeypatch.syspath_prepend(tmp_path)


def results(run, *planners):
    result = run("compare", "spec.yaml", "--format=json", *(f"--planner={p}" for p in planners))
    assert result.exit_code == 0
    return {row["planner"]: row for row in json.loads(result.stdout)["inputs"][0]["results"]}


def stack(problem):
    return np.cumsum(problem.size) - problem.size


def test_a_plain_function_is_a_planner(tmp_path):
    analysis = memplan.analyze(memplan.load(tmp_path / "spec.yaml"), stack)
    assert (analysis.planner, analysis.peak_bytes, analysis.optimal) == ("stack", 24, False)
    pool = memplan.TensorPool()
    for name in "ab":
        pool.request_tensor(name, (2,), [0])
    assert pool.finalize(stack).peak_bytes == 16
    with pytest.raises(memplan.UnsafeLayoutError):
        pool.finalize(lambda problem: [0, 4])


def test_a_users_claim_of_a_bound_proves_nothing(tmp_path):
    spec = memplan.load(tmp_path / "spec.yaml")
    analysis = memplan.analyze(spec, lambda problem: Placement(stack(problem), 24, "optimal"))
    assert (analysis.lower_bound_bytes, analysis.optimal) == (16, False)


@pytest.mark.parametrize("name", ["mine:stack", "mine.py:stack", "kit.mine:stack"])
def test_a_planner_in_the_current_directory_cannot_spoil_the_report(run, write, name):
    write(MINE, "kit/mine.py")
    result = run("analyze", "spec.yaml", "--planner", name, "--format", "json")
    assert json.loads(result.stdout)["peak_bytes"] == 24
    assert "chatter" in result.stderr


def test_a_planner_object_brings_its_policy(run):
    assert results(run, "mine:padded")["mine:padded"]["peak_bytes"] == 96


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("raises", "failed", "raised ZeroDivisionError at mine.py:14"),
        ("exits", "failed", "raised SystemExit"),
        ("loses", "failed", "no layout for 3 buffers"),
        ("nothing", "failed", "not a list of offsets"),
        ("halves", "failed", "not integers"),
        ("negative", "failed", "is -8"),
        ("overlaps", "unsafe", "'a' overlaps 'b' at step 1"),
        ("shrinks", "unsafe", "'a' overlaps 'b' at step 1"),
    ],
)
def test_a_faulty_planner_gets_a_row_and_the_others_run(tmp_path, name, status, reason):
    function = runpy.run_path(str(tmp_path / "mine.py"))[name]
    [compared] = memplan.compare(memplan.load(tmp_path / "spec.yaml"), [function, "tflm"]).inputs
    other, row = compared.results
    assert (row.planner, row.status, row.valid, row.optimal) == (name, status, False, False)
    assert reason in row.reason
    assert other.valid


def test_a_named_planners_faults_are_reported_from_its_process(run):
    rows = results(run, "mine:raises", "mine:nothing", "tflm")
    assert "raised ZeroDivisionError at mine.py:14" in rows["mine:raises"]["reason"]
    assert "not a list of offsets" in rows["mine:nothing"]["reason"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine:stak", "Did you mean 'stack'?"),
        ("mine:not_a_function", "is not a function"),
        ("absent.mine:stack", "neither installed nor in the current directory"),
        (".mine:stack", "neither installed"),
        ("mine:", "package.module:name"),
        ("typo:place", "raised SyntaxError"),
        ("needy:place", "No module named 'absent'"),
        ("pickle.py:place", "already named 'pickle'"),
        ("tflmm", "Did you mean 'tflm'?"),
    ],
)
def test_a_planner_that_cannot_be_found_is_bad_usage(run, write, name, message):
    write("def (", "typo.py")
    write("import absent", "needy.py")
    write("def place(problem): ...", "pickle.py")
    result = run("compare", "spec.yaml", "--planner", name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_installed_planners_are_listed_and_compared_but_shadow_nothing(run, installed):
    assert "One after another" in run("planners").stdout
    rows = results(run)
    assert (rows["Stack"]["peak_bytes"], rows["best"]["status"]) == (24, "optimal")
    assert "No module named 'absent'" in rows["broken"]["reason"]
    assert run("analyze", "spec.yaml", "--planner", "stack").exit_code == 0
    assert run("analyze", "spec.yaml", "--planner", "broken").exit_code == 2


def test_a_planner_may_not_move_a_pin(write):
    spec = memplan.load(write("tensors: {a: {size: 4, exec_order: 0, offset: 16}}"))
    with pytest.raises(memplan.PlannerError, match="moved a pinned tensor"):
        memplan.analyze(spec, Planner("mover", lambda problem, options: Placement(stack(problem))))


def test_the_default_planner_loads_no_other(tmp_path):
    code = (
        "import sys, memplan; memplan.analyze(memplan.load('spec.yaml'));"
        "print([m for m in sys.modules if m.endswith(('planners.frameworks', 'planners.plugins'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"[]"


def test_what_is_printed_past_python_cannot_spoil_a_report(write, tmp_path):
    solver = """
        import asyncio, ctypes, os
        def place(problem):
            os.write(1, b"direct ")
            if os.name == "posix":
                ctypes.CDLL(None).printf(b"buffered ")
            return [0, 8, 0]
        def cancelled(problem):
            raise asyncio.CancelledError
    """
    write(solver, "solver.py")
    flags = "--planner=solver:place", "--planner=solver:cancelled", "--format=json"
    command = [sys.executable, "-m", "memplan", "compare", "spec.yaml", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    rows = json.loads(result.stdout)["inputs"][0]["results"]
    assert [row["status"] for row in rows] == ["optimal", "failed"]
    assert "direct" in result.stderr


@pytest.mark.parametrize(
    "words", ["check --planner", "compare --planner", "compare --against", "planners"]
)
def test_the_shell_completes_installed_planners(installed, words):
    completion = ShellComplete(cli, {}, "memplan", "_MEMPLAN_COMPLETE")
    assert [item.value for item in completion.get_completions(words.split(), "br")] == ["broken"]


UNRULY = """
    import os, signal, time

    def aborts(problem):
        os.abort()

    def hangs(problem):
        while True:
            time.sleep(1)

    def is_killed_by_three(problem):
        if len(problem) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return [0]
"""


def test_a_plugin_that_hangs_or_aborts_gets_a_failed_row(report, write):
    write(UNRULY, "unruly.py")
    write("import os; os.abort()", "unloadable.py")
    names = "unruly:aborts", "unruly:hangs", "unloadable:place", "best"
    document = report("compare", "spec.yaml", "--time-limit=0", *(f"--planner={n}" for n in names))
    rows = document["inputs"][0]["results"]
    assert [row["status"] for row in rows] == ["optimal", "failed", "failed", "failed"]
    assert rows[2]["reason"] == "planner 'unruly:hangs' was stopped after 1 s"


def test_a_plugin_is_started_again_after_a_crash(run, write):
    write(UNRULY, "unruly.py")
    planner = get_planner("unruly:is_killed_by_three")
    with pytest.raises(memplan.PlannerError, match="15"):
        memplan.analyze(memplan.load("spec.yaml"), planner)
    assert memplan.plan([0], [0], [4], planner=planner).tolist() == [0]


def test_a_function_that_is_passed_to_the_api_runs_in_the_callers_process(tmp_path):
    seen = []

    def place(problem):
        seen.append(len(problem))
        return stack(problem)

    memplan.compare(memplan.load(tmp_path / "spec.yaml"), place, time_limit=0)
    assert seen == [3]
