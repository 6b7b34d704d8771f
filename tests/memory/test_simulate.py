"""`memplan simulate`. It is tested here because it runs on every back end."""

import json
import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest

import memplan
from memplan.planning.planners import built_in_planners
from memplan.pool import buffers, lifetimes
from memplan.workflows.simulate.patterns import Patterns, Region

EXAMPLES = [
    path
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    if not path.stem.startswith("memplan")  # the configuration of `check`
]


@pytest.fixture
def report(run, write):
    def simulate(spec, *arguments):
        result = run("simulate", write(spec), "--format", "json", *arguments)
        document = json.loads(result.stdout)
        assert result.exit_code == (not document["valid"])
        return document

    return simulate


def blame(document):
    keys = ("victim", "step", "writer", "written_step", "byte")
    return [tuple(found[key] for key in keys) for found in document["corruptions"]]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_is_clean_under_every_valid_planner(path, backend):
    spec, tried = memplan.load(path), 0
    for planner in built_in_planners():
        try:
            analysis = memplan.analyze(spec, planner, effort=0.01)
        except memplan.PlannerError:
            continue
        if analysis.valid:
            simulation, tried = memplan.simulate(analysis, backend), tried + 1
            assert simulation.clean, planner
            assert simulation.bytes_checked
    assert tried >= 5 or path.stem == "unsafe"


def test_real_models_are_clean(public_data, run):
    for model in sorted((public_data / "models").glob("*.tflite")):
        for arguments in [], ["--alias"]:
            result = run("simulate", model, "--effort", 0, "--format", "json", *arguments)
            assert json.loads(result.stdout)["simulation"]["clean"], model


def test_concat_elimination_saves_what_the_example_says(examples):
    specs = (memplan.load(examples / "concat.yaml", symbols={"copy": n}) for n in (1, 0))
    assert [memplan.analyze(spec).peak_bytes for spec in specs] == [392 << 10, 245 << 10]


def test_moving_a_tensor_onto_a_live_neighbour_is_caught(run, write, examples, backend):
    spec = examples / "mlp-training.yaml"
    plan = json.loads(run("analyze", spec, "--format", "json").stdout)
    arguments = "simulate", spec, "--backend", backend, "--layout", "plan.json"
    write(json.dumps(plan), "plan.json")
    assert run(*arguments).exit_code == 0
    rows = {row["name"]: row for row in plan["tensors"]}
    rows["fc3/bias.grad"]["offset"] = byte = rows["fc1/out"]["offset"] + 400
    write(json.dumps(plan), "plan.json")
    result = run(*arguments)
    text = " ".join(result.stdout.split())
    assert result.exit_code == 1
    assert "'fc3/bias.grad' overwrote 'relu1/out' at step 9 (fc3.G)" in text
    assert f"has 40 wrong bytes, starting at byte {byte} of the arena" in text


def test_the_json_is_analyzes_with_additions(run, examples):
    analyzed, simulated = (
        json.loads(run(command, examples / "first.yaml", "--format", "json").stdout)
        for command in ("analyze", "simulate")
    )
    assert simulated.pop("simulation")["clean"]
    assert simulated.pop("corruptions") == []
    assert simulated == analyzed


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (lambda first, last: (first, last - 1), "corruption"),
        (lambda first, last: (first + 1, last), "corruption"),
        (lambda first, last: (first * 0 - 1, last * 0 - 1), "unplaced"),
    ],
    ids=["ends early", "starts late", "no memory"],
)
def test_a_fault_in_the_lifetimes_passes_the_verifier_and_is_caught(
    fault, code, monkeypatch, write
):
    spec = """
        tensors:
          - {name: a, size: 64, exec_order: [0, 1]}
          - {name: b, size: 64, exec_order: [1, 2]}
    """
    monkeypatch.setattr(buffers, "lifetimes", lambda *given: fault(*lifetimes.lifetimes(*given)))
    analysis = memplan.analyze(memplan.load(write(spec)))
    assert analysis.valid
    assert analysis.passed
    simulation = memplan.simulate(analysis)
    assert not simulation.passed
    assert simulation.analysis.diagnostics[0].code == code


def test_a_long_lived_tensor_is_checked_in_the_next_iteration(report):
    document = report("""
        tensors:
          - {name: weight, size: 16, exec_order: [0], lifespan: max, offset: 0}
          - {name: late, size: 4, exec_order: [5], offset: 15}
    """)
    assert blame(document) == [("weight", 0, "late", 5, 15)]
    assert document["corruptions"][0]["iteration"] == 2
    assert document["corruptions"][0]["written_iteration"] == 1


def test_both_writes_of_a_tensor_count(report):
    document = report("""
        tensors: {twice: {size: 8, offset: 0}, between: {size: 8, offset: 4}}
        outputs: [between]
        ops:
          - {name: first, writes: [twice]}
          - {name: second, writes: [between]}
          - {name: third, writes: [twice]}
    """)
    assert blame(document) == [("twice", 3, "between", 2, 4), ("between", 3, "twice", 3, 4)]


@pytest.mark.parametrize(("last", "found"), [(1, []), (2, [("a", 2, "b", 1, 0)])])
def test_an_in_place_chain_is_clean_unless_it_clobbers(report, last, found):
    document = report(f"""
        tensors:
          - {{name: c, size: 4, exec_order: [1, 3], in_place: b}}
          - {{name: b, size: 8, exec_order: [1], in_place: a}}
          - {{name: a, size: 16, exec_order: [0, {last}]}}
    """)
    assert blame(document) == found


def test_a_value_carried_through_the_window_is_checked(report):
    spec = """
        tensors:
          - {name: saved, size: 8, exec_order: [0, 9], offset: 0}
          - {name: other, size: 8, exec_order: [3], offset: 0}
    """
    assert blame(report(spec, "--window", "2:5")) == [("saved", 5, "other", 3, 0)]
    assert blame(report(spec, "--window", "0:5")) == []


def test_pools_are_separate_and_steps_may_be_vast(report):
    document = report("""
        pools: [{name: fast}, {name: slow}]
        tensors:
          - {name: a, size: 8, exec_order: [0, 1000000000000], offset: 0}
          - {name: b, size: 8, exec_order: [5, 9], offset: 0, pool: slow}
          - {name: c, size: 8, exec_order: [7], offset: 7, pool: slow}
    """)
    assert blame(document) == [("b", 9, "c", 7, 7)]
    assert document["corruptions"][0]["pool"] == "slow"


@pytest.mark.parametrize("byte", [3, 7, 8, 2_500_001, 3_000_000, 3_000_003])
def test_one_wrong_byte_in_a_large_tensor_is_found(report, byte):
    document = report(f"""
        tensors:
          - {{name: large, size: 3000001, exec_order: [0, 2], offset: 3}}
          - {{name: speck, size: 1, exec_order: [1], offset: {byte}}}
    """)
    assert blame(document) == [("large", 2, "speck", 1, byte)]
    assert document["corruptions"][0]["wrong_bytes"] == 1


def test_a_large_strided_view_is_checked_to_its_last_byte(report):
    last = 2 * 600_003 + 600_001
    document = report(f"""
        tensors:
          - {{name: base, dims: [3, 600003], dtype: int8, exec_order: [], offset: 0}}
          - {{name: v, dims: [3, 600001], view: {{of: base, start: [0, 1]}}, exec_order: [0, 2]}}
          - {{name: speck, size: 2, exec_order: [1], offset: {last}}}
    """)
    assert blame(document) == [("v", 2, "speck", 1, last)]


def test_memory_that_changes_by_itself_is_blamed_on_no_tensor(report, monkeypatch):
    write = Region.write

    def flaky(region):
        write(region)
        region.arena.host[2] ^= 1

    monkeypatch.setattr(Region, "write", flaky)
    assert blame(report("tensors: [{name: a, size: 8, exec_order: [0, 1]}]")) == [
        ("a", 1, None, None, 2)
    ]


def test_a_hopeless_layout_stops_the_run(report):
    document = report("""
        tensors:
          - {repeat: 300, as: i, items: [{name: "t{i}", size: 4, exec_order: [i, 400], offset: 0}]}
    """)
    assert len(document["corruptions"]) == 100
    assert document["simulation"]["stopped_early"]


def test_patterns_differ_as_promised():
    patterns = Patterns(70_000)
    for count, width in (251, 1), (63_001, 2), (70_000, 3):
        for address in range(8):
            assert len({patterns.word(n, address)[:width] for n in range(count)}) == count
    assert all(a != b for a, b in combinations(map(patterns.word, [0] * 8, range(8)), 2))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "of real memory"),
        (["--layout", "plan.json", "--planner", "basic"], "only one of the two"),
    ],
)
def test_refusals(run, write, arguments, says):
    spec = write("tensors: [{name: a, size: 1 PiB, exec_order: [0]}]")
    result = run("simulate", spec, "-o", "report.txt", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert says in result.stderr
    assert not Path("report.txt").exists()


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", f"import sys; from memplan.cli.main import cli; {code}"]
    return subprocess.run(
        [*command, *map(str, arguments)],
        env=os.environ | environment,
        text=True,
        capture_output=True,
    )


def test_analyze_loads_no_runtime(examples):
    code = "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); cli()"
    loaded = python(code, "analyze", examples / "concat.yaml").stderr.split()
    assert "memplan.pool.placement" in loaded
    assert not {"memplan.memory", "ml_dtypes", "pyopencl"} & set(loaded)


def test_a_missing_extra_or_device_is_explained(examples, cl):
    arguments = "simulate", examples / "first.yaml", "--backend", "opencl"
    for result, remedy in [
        (python("sys.modules['pyopencl'] = None; cli()", *arguments), ".[opencl]"),
        (python("cli()", *arguments, PYOPENCL_CTX="no such platform"), "pocl-opencl-icd"),
    ]:
        assert result.returncode == 2
        assert remedy in result.stderr


def test_an_in_place_write_over_a_value_needed_after_the_window_is_caught(report):
    spec = """
        tensors:
          - {name: a, size: 8, exec_order: [0, 9]}
          - {name: b, size: 8, exec_order: [4], in_place: a}
    """
    document = report(spec, "--window", "4:4")
    assert blame(document) == [("a", 4, "b", 4, 0)]
    assert [d["code"] for d in document["diagnostics"][:2]] == ["corruption", "clobber"]
