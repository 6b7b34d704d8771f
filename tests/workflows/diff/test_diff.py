import json
import random

import pytest

CHAIN = {"a": (64, 0, 1), "b": (32, 1, 2), "c": (16, 2, 3), "d": (8, 3, 4)}


@pytest.fixture
def diff(spec, data):
    def compare(old, new, *flags):
        return data("diff", spec("old.yaml", **old), spec("new.yaml", **new), *flags)

    return compare


def summary(report):
    return [(c["name"], *c["kinds"], c["effect_bytes"]) for c in report["changes"]]


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


@pytest.mark.parametrize(
    ("new", "changes"),
    [
        (CHAIN, []),
        (CHAIN | {"e": (40, 1, 1)}, [("e", "added", 40)]),
        (without(CHAIN, "b"), [("b", "removed", -32)]),
        (CHAIN | {"d": (9, 3, 4), "a": (100, 0, 1)}, [("a", "resized", 36), ("d", "resized", 0)]),
        (without(CHAIN, "a") | {"z": CHAIN["a"]}, [("z", "renamed", 0)]),
        (CHAIN | {"a": (64, 0, 2)}, [("a", "longer", 64)]),
        (CHAIN | {"a": (64, 0, 0)}, [("a", "shorter", -64)]),
        (CHAIN | {"c": (16, 0, 1)}, [("c", "moved", 16)]),
        (CHAIN | {"c": (20, 1, 3)}, [("c", "resized", "longer", 20)]),
    ],
)
def test_each_kind_of_change(new, changes, diff):
    assert summary(diff(CHAIN, new)) == changes


def test_a_peak_that_moves_blames_only_what_changed(diff):
    report = diff(CHAIN, CHAIN | {"d": (200, 3, 4)})
    assert summary(report) == [("d", "resized", 192)]
    assert (report["change_bytes"], report["shift_bytes"]) == (216 - 96, 24 - 96)


def test_an_inserted_layer_does_not_move_every_later_tensor(diff):
    old = {f"t{i}": (10 + i, i, i + 1) for i in range(12)} | {"w": (5, 0, 12)}
    new = {name: (size, a + (a > 3), b + (b > 4)) for name, (size, a, b) in old.items()}
    new |= {"extra": (1, 4, 5), "t9": (99, 10, 11)}
    assert summary(diff(old, new)) == [("t9", "resized", 80), ("extra", "added", 0)]


def most_live(tensors):
    return max(sum(s for s, a, b in tensors.values() if a <= step <= b) for step in range(30))


@pytest.mark.parametrize("seed", range(40))
def test_the_figures_add_up(seed, diff):
    chance = random.Random(seed)

    def tensor():
        return chance.randint(0, 50), *sorted(chance.choices(range(12), k=2))

    old = {f"t{i}": tensor() for i in range(12)}
    cut, by = chance.randrange(12), chance.randrange(3)
    new = {n: (s, a + by * (a > cut), b + by * (b > cut)) for n, (s, a, b) in old.items()}
    new |= {f"t{chance.randrange(15)}": tensor() for _ in range(3)}
    new.pop(f"t{chance.randrange(24)}", None)
    for before, after in (old, new), (new, old):
        report = diff(before, after, "--planner", ("skyline", "basic")[seed % 2], "--alignment", 4)
        effects = [change["effect_bytes"] for change in report["changes"]]
        model = most_live(after) - most_live(before)
        assert sum(effects) + report["shift_bytes"] == model == report["model_bytes"]
        assert model + report["holes_bytes"] == report["change_bytes"]
        assert report["change_bytes"] == report["new"]["peak_bytes"] - report["old"]["peak_bytes"]
        assert effects == sorted(effects, key=abs, reverse=True)


def test_a_cut_table_still_adds_up(spec, run):
    spec("old.yaml", **CHAIN)
    spec("new.yaml", **CHAIN, **{f"n{i}": (1000 + i, 3, 3) for i in range(30)})
    lines = run("diff", "old.yaml", "new.yaml", "--top", 3).stdout.split("Change\n")[1].splitlines()
    *parts, total = (int(line.split()[0].replace(",", "")) for line in lines)
    assert sum(parts) == total and "(27 more)" in lines[3]


def test_a_cut_table_folds_repeated_layers(spec, run):
    for name, size in ("old.yaml", 1024), ("new.yaml", 2048):
        spec(name, **{f"l{i}.{kind}": (size, 0, 1) for i in range(32) for kind in "kv"})
    lines = run("diff", "old.yaml", "new.yaml").stdout.split("Change\n")[1].splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "+32,768 l{i}.k x32 each resized: 1 KiB to 2 KiB",
        "+32,768 l{i}.v x32 each resized: 1 KiB to 2 KiB",
        "+65,536 (total) +64 KiB",
    ]
    assert "l31.v" in run("diff", "old.yaml", "new.yaml", "--all").stdout


def test_growth_is_summed_by_where_tensors_come_from(write, run, data):
    def tensors(*rows):
        entry = "- {{name: {}, size: {}, exec_order: {}, module: {}}}\n".format
        return "tensors:\n" + "".join(entry(*row) for row in rows)

    write(tensors(("a", 100, 0, "load"), ("b", 10, 0, "net"), ("c", 5, 0, "same")), "old.yaml")
    write(tensors(("d", 300, 4, "net"), ("e", 200, 4, "net"), ("c", 5, 4, "same")), "new.yaml")
    run("analyze", "old.yaml", "-o", "old.json")
    assert data("diff", "old.json", "new.yaml")["modules"] == [
        {"module": "net", "old_bytes": 10, "new_bytes": 500},
        {"module": "load", "old_bytes": 100, "new_bytes": 0},
    ]
    assert "+490 B 10 B 500 B net" in " ".join(run("diff", "old.json", "new.yaml").stdout.split())


def test_another_planner_is_the_cause(spec, run, data):
    run("analyze", spec(**CHAIN), "--planner", "basic", "-o", "basic.json")
    report = data("diff", "spec.yaml", "basic.json")
    assert (report["changes"], report["model_bytes"], report["planner_bytes"]) == ([], 0, 24)
    assert "the planner: live bytes are the same" in run("diff", "spec.yaml", "basic.json").stdout


@pytest.mark.parametrize("name", ["mlp-training", "resnet18", "concat", "two-memories"])
def test_a_saved_report_stands_for_its_input(name, examples, run, data):
    file = examples / f"{name}.yaml"
    run("analyze", file, "-o", "old.json")
    run("analyze", file, "--batch", 2, "-o", "new.json")
    assert data("diff", "old.json", file)["changes"] == []
    report = data("diff", "old.json", "new.json")
    assert report == data("diff", "old.json", file, "--batch", 2)
    assert report["changes"] and report["change_bytes"] == sum(
        report[f"{part}_bytes"] for part in ("tensors", "shift", "holes")
    )


def test_pools_and_groups(write, data):
    text = """
        pools: [{name: fast}, {name: slow}]
        tensors:
          - {name: a, size: 64, exec_order: [0, 1]}
          - {name: b, size: 64, exec_order: [1, 2], %s}
    """
    old = write(text % "pool: fast", "old.yaml")
    report = data("diff", old, write(text % "pool: slow"))
    assert summary(report) == [("b", "repooled", 0)]
    assert [pool["new_peak_bytes"] - pool["old_peak_bytes"] for pool in report["pools"]] == [
        -64,
        64,
    ]
    assert summary(data("diff", old, write(text % "in_place: a")))[0] == ("b", "regrouped", -64)


def test_a_json_spec_is_no_saved_report(write, data):
    tensors = {"schema": {"size": 8, "exec_order": 0}}
    file = write(json.dumps({"tensors": tensors}), "spec.json")
    assert data("diff", file, file)["new"]["peak_bytes"] == 8


def test_only_an_unsafe_or_oversized_new_side_is_a_finding(examples, run):
    safe, unsafe = examples / "first.yaml", examples / "unsafe.yaml"
    run("analyze", safe, "-o", "safe.json")
    assert [run("diff", *pair).exit_code for pair in ((unsafe, safe), (safe, unsafe))] == [0, 1]
    for new in safe, "safe.json":
        assert [run("diff", safe, new, "--budget", b).exit_code for b in (11264, 11263)] == [0, 1]


def test_bad_input(spec, run, write, refused):
    run("analyze", spec(**CHAIN), "-o", "a.json")
    run("check", "spec.yaml", "--budget", "1K", "-o", "check.json")
    assert "no effect" in refused("diff", "a.json", "a.json", "--batch", 2)
    assert "lists no tensors" in refused("diff", "check.json", "a.json")
    assert "standard input" in refused("diff", "-", "-")
    write(
        run("analyze", "spec.yaml", "--format=json").stdout.replace('"size": 32', '"size": -1'),
        "b.json",
    )
    assert "size: '-1' is negative" in refused("diff", "a.json", "b.json")


def test_a_budget_names_the_pools_of_the_new_side(spec, run, refused):
    one = spec("one.yaml", a=(8, 0, 1))
    two = spec("two.yaml", "pools: [{name: sram}, {name: psram}]\n", a=(16, 0, 1))
    assert run("diff", one, two, "--budget", "sram=16").exit_code == 0
    assert run("diff", one, two, "--budget", "sram=15").exit_code == 1
    assert run("diff", two, one, "--budget", "7").exit_code == 1
    assert "unknown pool" in refused("diff", two, one, "--budget", "sram=16")


def test_a_baseline_is_named_as_one(spec, run, refused):
    run("check", spec(a=(8, 0, 1)), "--baseline", "base.json", "--update")
    assert "this is a baseline" in refused("diff", "base.json", "spec.yaml")


@pytest.mark.parametrize(
    ("saved_with", "given", "status"),
    [
        ("--reserve 64KiB", "--budget 32KiB", 1),
        ("--reserve 64KiB", "--budget 65KiB", 0),
        ("--reserve 64KiB --budget 32KiB", "", 1),
        ("--device cortex-m4 --budget 1KiB", "", 1),
        ("--device cortex-m4 --budget tail=100", "", 1),
        ("--device cortex-m4 --flash 100", "", 1),
        ("--device nrf52840", "", 0),
    ],
)
def test_a_saved_report_is_held_to_its_whole_arena(saved_with, given, status, run, examples):
    run("analyze", examples / "dense.tflite", *saved_with.split(), "-o", "saved.json")
    assert run("diff", "saved.json", "saved.json", *given.split()).exit_code == status
