"""`--recompute` and `--offload` as a user meets them."""

import json
import shutil
import subprocess
from random import Random
from xml.etree.ElementTree import fromstring

import pytest

import memplan
from memplan.spec.model import number_steps
from memplan.workflows import pipeline
from memplan.workflows.job import Job


@pytest.fixture
def report(run, write):
    """The JSON report of a command on a spec that is given as text or as a dict."""

    def of(spec, *options, command="analyze"):
        path = write(spec if isinstance(spec, str) else json.dumps(spec))
        result = run(command, path, *options, "--format", "json")
        assert result.exit_code in (0, 1), result.stderr
        return json.loads(result.stdout)

    return of


def chain(layers=6, **changes):
    """A forward chain of 100-byte tensors, and a way back that reads each of them again."""
    tensors = {"x": {"size": 10}, **{f"a{i}": {"size": 100} for i in range(layers)}}
    tensors |= {f"g{i}": {"size": 10} for i in range(layers)}
    ops = [
        {"name": f"f{i}", "reads": [f"a{i - 1}" if i else "x"], "writes": [f"a{i}"], "cost": i + 1}
        for i in range(layers)
    ]
    ops += [
        {
            "name": f"b{i}",
            "reads": [f"a{i}", f"g{i + 1}"][: 1 + (i < layers - 1)],
            "writes": [f"g{i}"],
            "cost": 20,
        }
        for i in reversed(range(layers))
    ]
    ops = [op | changes.get(op["name"], {}) for op in ops]
    return {"inputs": ["x"], "outputs": ["g0"], "tensors": tensors, "ops": ops}


def test_the_cheapest_operators_run_again(report):
    found = report(chain(), "--recompute", "--budget", 430)
    assert (found["verdict"], found["valid"]) == ("fits", True)
    recompute = found["recompute"]
    assert (recompute["operators"], recompute["extra_cost"]) == (["f0", "f1"], 3)
    assert (recompute["before_bytes"], recompute["optimal"]) == (610, True)
    assert not [d for d in found["diagnostics"] if d["severity"] != "info"]


@pytest.mark.parametrize("flag", ["recompute", "offload"])
def test_what_fits_is_left_alone(report, flag):
    found = report(chain(), f"--{flag}", "--budget", 610)
    assert found["peak_bytes"] == 610
    assert found[flag].get("operators", found[flag].get("transfers")) == []


def test_an_operator_with_effects_never_runs_again(report):
    found = report(chain(f0={"effects": True}), "--recompute", "--budget", 430)
    assert found["recompute"]["operators"] == ["f1", "f2"]


def test_nor_does_one_whose_input_has_changed(report):
    spec = chain(f0={"reads": ["x", "w"]}, f5={"writes": ["a5", "w"]})
    spec["tensors"]["w"] = {"size": 4, "lifespan": "unmanaged"}
    assert report(spec, "--recompute", "--budget", 430)["recompute"]["operators"] == ["f1", "f2"]


@pytest.mark.parametrize("flag", ["--recompute", "--offload"])
def test_a_budget_out_of_reach_gets_the_least_peak_and_a_proof(report, flag):
    found = report(chain(), flag, "--budget", 150)
    assert found["verdict"] == "cannot fit"
    assert 200 <= found["peak_bytes"] <= 220


@pytest.mark.parametrize("home", ["second", ["second", "first"]])
def test_a_proof_for_one_pool_outlasts_reruns_for_another(report, home):
    spec = chain(b5={"writes": ["g5", "big", "free"]})
    spec["tensors"] |= {"big": {"size": 99, "pool": "second"}, "free": {"size": 1, "pool": home}}
    spec["pools"] = [{"name": "first", "capacity": 430}, {"name": "second", "capacity": 98}]
    found = report(spec, "--recompute")
    assert found["verdict"] == "cannot fit" and found["recompute"]["operators"]


def test_offload_moves_the_fewest_bytes(report):
    spec = """
    tensors:
      - {name: big, size: 90, exec_order: [0, 6]}
      - {name: mid, size: 40, exec_order: [1, 5]}
      - {name: low, size: 25, exec_order: [1, 5]}
      - {name: work, size: 100, exec_order: 3}
    """
    found = report(spec, "--offload", "--budget", 195)
    moved = [(t["tensor"], t["out"], t["in"], t["bytes"]) for t in found["offload"]["transfers"]]
    assert (found["verdict"], moved) == ("fits", [("mid", 1, 5, 40), ("low", 1, 5, 25)])
    (slow,) = report(spec, "--offload", "--budget", 195, "--lookahead", 2)["offload"]["transfers"]
    assert slow == {"tensor": "big", "out": 2, "in": 4, "bytes": 90, "last_use": 0, "next_use": 6}
    assert report(spec, "--offload", "--budget", 195, "--lookahead", 3)["verdict"] == "cannot fit"


def test_state_stays_out_between_iterations_only_if_it_must(report):
    spec = """
    tensors:
      - {name: moments, size: 50, lifespan: max, exec_order: 4}
      - {name: weights, size: 10, lifespan: max}
      - {name: saved, size: 60, exec_order: [0, 3]}
      - {name: work, size: 100, exec_order: 1}
    """
    (within,) = report(spec, "--offload", "--budget", 170)["offload"]["transfers"]
    assert within["tensor"] == "saved"
    found = report(spec, "--offload", "--budget", 120, command="simulate")
    assert (found["verdict"], found["simulation"]["clean"]) == ("fits", True)
    assert [(t["out"], t["in"]) for t in found["offload"]["transfers"]] == [(0, 3), (4, 4)]


def random_spec(random):
    """A training step with a little of everything that a spec can hold."""
    tensors = {"x": {"size": 16}, "w": {"size": 8, "lifespan": "max"}}
    ops, usable = [], ["x"]
    for i in range(layers := random.randint(4, 9)):
        name, kind = f"a{i}", random.random()
        op = {
            "name": f"f{i}",
            "reads": [usable[-1], random.choice([*usable, "w"])],
            "writes": [name],
        }
        tensors[name] = {"size": 16 * random.randint(1, 6)}
        if kind < 0.15 and "view" not in tensors[usable[-1]]:
            tensors[name]["in_place"] = usable.pop()
        elif kind < 0.3:
            tensors[f"v{i}"] = {"size": 8, "view": name}
        elif kind < 0.4:
            op["writes"].append(random.choice([*usable, "w"]))
        elif kind < 0.5:
            op["scratch"] = 24
        elif kind < 0.55:
            op["effects"] = True
        elif kind < 0.6:
            op = {"name": f"loop{i}", "body": [op]}
        elif kind < 0.65:
            tensors[name]["exec_order"] = [len(flattened(ops)) + 1]
        elif kind < 0.7:
            tensors[name]["pool"] = "slow"
        ops.append(op | {"cost": random.randint(0, 5)})
        usable.append(f"v{i}" if f"v{i}" in tensors else name)
    for i, name in enumerate(reversed(usable)):
        tensors[f"g{i}"] = {"size": 8}
        ops.append({"name": f"b{i}", "reads": [name, f"g{i - 1}"][: i + 1], "writes": [f"g{i}"]})
    if random.random() < 0.3:
        ops[-3]["until"] = ops[-2]["name"]
    pools = [{"name": "fast", "alignment": random.choice([1, 32])}, {"name": "slow"}]
    phases = {"forward": [0, layers], "backward": [layers + 1, "end"]}
    ends = {"inputs": ["x"], "outputs": [f"g{len(usable) - 1}"]}
    return {"tensors": tensors, "ops": ops, "pools": pools, "phases": phases, **ends}


def flattened(ops):
    return [inner for op in ops for inner in (op, *op.get("body", ()))]


def values_seen(spec):
    """By operator, what it reads at each run. A value is its whole history, as nested tuples."""
    parents = {tensor.name: tensor.parent for tensor in spec.tensors}
    held, seen = {}, {}

    def root(name):
        return root(parents[name]) if parents[name] else name

    for _, op, _ in number_steps(spec.ops):
        name = op.name.partition("@")[0]
        operands = tuple(held.get(root(tensor), tensor) for tensor in op.reads)
        seen.setdefault(name, []).append(operands)
        for i, tensor in enumerate(op.writes):
            held[root(tensor)] = name, i, operands, held.get(root(tensor))
    return seen


@pytest.mark.parametrize("seed", range(24))
def test_changed_specs_compute_the_same_and_survive_real_memory(write, seed):
    path = write(json.dumps(random_spec(Random(seed))))
    plain = memplan.analyze(memplan.load(path))
    expected = values_seen(plain.spec)
    budget = {"fast": plain.pools[0].peak_bytes * 3 // 4}
    for passes in ["recompute"], ["offload"], ["recompute", "offload"]:
        spec = memplan.load(path, lookahead=seed % 2, **dict.fromkeys(passes, True))
        found = pipeline.run(Job.of(spec, budget=budget))  # without the cost of advice
        assert found.pools[0].peak_bytes <= plain.pools[0].peak_bytes
        assert found.valid == plain.valid
        assert not plain.valid or memplan.simulate(found).clean
        assert {d.code for d in found.diagnostics if d.severity == "warning"} <= {
            d.code for d in plain.diagnostics
        }
        for name, runs in values_seen(found.spec).items():
            assert runs == expected[name] * len(runs)
        assert sum(op.effects for op in found.spec.ops) == sum(op.effects for op in plain.spec.ops)


@pytest.mark.parametrize("flag", ["--recompute", "--offload"])
def test_an_export_reads_back_and_a_saved_plan_verifies(run, write, flag):
    write(json.dumps(chain()))
    options = flag, "--budget", 330
    assert run("export", "spec.yaml", *options, "--offsets", "-o", "out.yaml").exit_code == 0
    assert run("simulate", "out.yaml", "--budget", 330).exit_code == 0
    assert run("analyze", "spec.yaml", *options, "-o", "plan.json").exit_code == 0
    assert run("verify", "spec.yaml", *options, "--layout", "plan.json").exit_code == 0
    assert run("verify", "spec.yaml", "--layout", "plan.json").exit_code != 0
    assert run("check", "spec.yaml", *options, "--baseline", "b.json", "--update").exit_code == 0
    assert run("check", "spec.yaml", *options, "--baseline", "b.json").exit_code == 0


def test_reports_and_exports_list_the_transfers(run, write, tmp_path):
    write(json.dumps(chain()))
    options = "spec.yaml", "--offload", "--budget", 510
    assert "no choice that fits moves less" in run("analyze", *options).stdout
    assert "# Transfer: a0, 100 bytes, out after step 2, in at step 12." in (
        run("export", *options, "--to", "yaml").stdout
    )
    run("export", *options, "-o", "plan.h")
    assert "X(SPEC_A0_OFFSET, 100u, 2u, 12u)" in (tmp_path / "plan.h").read_text()
    if compiler := shutil.which("cc"):
        use = (
            "#define X(offset, size, out, in) +size\nchar a[(0 SPEC_TRANSFERS(X)) == 100 ? 1 : -1];"
        )
        source = write(f'#include "plan.h"\n{use}\n', "use.c")
        subprocess.run([compiler, "-fsyntax-only", "-Wall", "-Werror", source], check=True)


def test_both_are_advised(report):
    advice = {each["code"]: each for each in report(chain(), "--budget", 430)["advice"]}
    assert advice["recompute"]["fits"] and advice["offload"]["fits"]


def test_a_tensor_that_is_only_held_is_let_go_at_no_cost(report):
    spec = chain(2, b1={"frees": ["x"]})
    assert report(spec)["peak_bytes"] == 220
    found = report(spec, "--recompute", "--budget", 210)
    assert (found["verdict"], found["recompute"]["extra_cost"]) == ("fits", 0)


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (chain(), ["--recompute"], "Add --budget"),
        (chain(), ["--offload"], "Add --budget"),
        (chain(), ["--offload", "--budget", 1, "--window", "0:3"], "a window cuts it"),
        (chain(), ["--offload", "--budget", 1, "--lookahead", -1], "--lookahead"),
        (chain() | {"runtime": "tflm"}, ["--recompute", "--budget", 1], "would not follow"),
        (chain() | {"runtime": "tflm"}, ["--offload", "--budget", 1], "would not follow"),
        (chain(f0={"frees": ["y"]}), [], "no tensor has that name"),
        ({"tensors": {"a": {"size": 1, "exec_order": 0}}}, ["--recompute"], "needs operators"),
    ],
)
def test_refusals(run, write, spec, options, words):
    result = run("analyze", write(json.dumps(spec)), *options)
    assert result.exit_code == 2 and words in result.stderr


def test_save_keeps_symbols_unless_they_were_overridden(examples, tmp_path):
    source, path = examples / "mlp-training.yaml", tmp_path / "saved.yaml"
    memplan.save(memplan.load(source), path)
    assert memplan.load(path, symbols={"batch": 2}).symbols["batch"] == 2
    larger = memplan.load(source, symbols={"batch": 64})
    memplan.save(larger, path)
    assert memplan.analyze(memplan.load(path)).peak_bytes == memplan.analyze(larger).peak_bytes
    with pytest.raises(memplan.InputError, match="End it with"):
        memplan.save(larger, tmp_path / "saved.csv")


def test_shrink_takes_them_only_with_a_budget(run, write):
    write(json.dumps(chain()))

    def steps(*options):
        result = run("shrink", "spec.yaml", "-o", "out.yaml", "--format", "json", *options)
        assert result.exit_code == 0
        return {step["name"]: step["cost"] for step in json.loads(result.stdout)["steps"]}

    assert not steps()
    assert steps("--budget", 430)["recompute"] == "2 reruns, 2.1% more work"
    assert run("simulate", "out.yaml", "--budget", 430).exit_code == 0
    assert steps("--budget", 430, "--skip", "recompute")["offload"] == "2 transfers, 200 B moved"
    assert run("simulate", "out.yaml", "--budget", 430).exit_code == 0


def trailing_step():
    """At its fullest step, 'bc', four tensors of 4,000 bytes are held and a fifth trails one."""
    sizes = {"x": 1000, **dict.fromkeys(("a", "b", "c", "d", "gc", "gb", "ga"), 4000), "y": 100}
    ops = [
        {"name": "fa", "reads": ["x"], "writes": ["a"]},
        {"name": "fb", "reads": ["a"], "writes": ["b"]},
        {"name": "fc", "reads": ["b"], "writes": ["c"]},
        {"name": "fd", "reads": ["c"], "writes": ["d"]},
        {"name": "bc", "reads": ["d", "c"], "writes": ["gc"], "trail": {"d": 64}},
        {"name": "bb", "reads": ["gc", "b"], "writes": ["gb"]},
        {"name": "ba", "reads": ["gb", "a"], "writes": ["ga"]},
        {"name": "bx", "reads": ["ga", "x"], "writes": ["y"]},
    ]
    tensors = {name: {"size": size} for name, size in sizes.items()}
    return {"inputs": ["x"], "outputs": ["y"], "tensors": tensors, "ops": ops}


def test_shrink_offloads_alone_where_reruns_would_hinder_it(report):
    found = report(trailing_step(), "--budget", 12000, command="shrink")
    assert found["after_bytes"] == 12000
    assert [step["name"] for step in found["steps"]] == ["plan", "offload"]


def test_a_bound_of_nothing_is_not_shown(run, write):
    write(json.dumps(trailing_step()))
    for flag in "--recompute", "--offload":
        assert "less than 0" not in run("analyze", "spec.yaml", flag, "--budget", 14000).stdout


def test_what_trailing_saves_is_not_paid_for_again(report):
    found = report(trailing_step(), "--offload", "--budget", 14000)
    assert (found["verdict"], found["offload"]["moved_bytes"]) == ("fits", 4000)


@pytest.mark.parametrize(("flag", "status"), [("--recompute", 2), ("--offload", 1)])
def test_verify_names_the_pass_that_a_saved_plan_counts_on(run, write, flag, status):
    write(json.dumps(chain()))
    options = flag, "--budget", 430
    assert run("analyze", "spec.yaml", *options, "-o", "plan.json").exit_code == 0
    bare = run("verify", "spec.yaml", "--layout", "plan.json")
    assert bare.exit_code == status
    assert f"The layout was made with {flag}." in " ".join(bare.output.split())
    again = run("verify", "spec.yaml", "--layout", "plan.json", *options)
    assert again.exit_code == 0
    assert "was made with" not in again.output


def test_each_point_of_a_tradeoff_is_what_its_budget_gives(report, run):
    found = report(chain(), "--points", 4, command="tradeoff")
    for name, price in ("recompute", "extra_cost"), ("offload", "moved_bytes"):
        points = found[name]["points"]
        assert [point["peak_bytes"] // 100 for point in points] == [6, 5, 4, 3, 2]
        for point in points:
            again = report(chain(), f"--{name}", "--budget", point["budget_bytes"])
            assert (again["peak_bytes"], again[name][price]) == (point["peak_bytes"], point[price])
    assert max(map(len, run("tradeoff", "spec.yaml").stdout.splitlines())) <= 80
    figure = fromstring(run("tradeoff", "spec.yaml", "--offload", "--format", "svg").stdout)
    assert len(figure.findall("{*}circle")) == 5
