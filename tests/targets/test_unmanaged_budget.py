"""`--budget unmanaged=SIZE` holds the tensors that lie in no pool, in every command."""

import pytest

from memplan.targets.usage import merged_budgets
from tests.formats.tflite import models

SPEC = """
    symbols: {batch: 1}
    tensors:
      - {name: w, size: 100 * batch, lifespan: unmanaged}
      - {name: part, size: 10, view: {of: w}, exec_order: 0}
      - {name: x, size: 32, exec_order: 0}
"""


@pytest.mark.parametrize("command", ["analyze", "check", "compare", "diff spec.yaml", "shrink"])
def test_every_command_holds_them_to_it(command, write, run):
    write(SPEC)
    for limit, status in (100, 0), (99, 1):
        result = run(*command.split(), "spec.yaml", "--budget", f"unmanaged={limit}")
        assert result.exit_code == status, result.output


def test_no_plan_helps(write, report):
    found = report("analyze", write(SPEC), "--budget", "unmanaged=60", status=1)
    (error,) = (d for d in found["diagnostics"] if d["code"] == "over-budget")
    assert (found["verdict"], error["bytes"]) == ("cannot fit", [60, 100])


def test_it_stands_beside_a_budget_that_names_no_pool(write, run):
    write(SPEC)
    for plan, weights, status in (32, 100, 0), (31, 100, 1), (32, 99, 1):
        flags = "--budget", plan, "--budget", f"unmanaged={weights}"
        assert run("analyze", "spec.yaml", *flags).exit_code == status


def test_a_pool_of_that_name_wins(write, run):
    write(SPEC + "    pools: [{name: unmanaged}]")
    assert run("analyze", "spec.yaml", "--budget", "unmanaged=32").exit_code == 0
    assert run("analyze", "spec.yaml", "--budget", "unmanaged=31").exit_code == 1


def test_fit_finds_the_largest_weights(write, report):
    assert report("fit", write(SPEC), "--budget", "unmanaged=12345")["value"] == 123


def test_a_saved_report_keeps_the_figure_and_the_limit(write, run):
    run("analyze", write(SPEC), "--budget", "unmanaged=99", "-o", "saved.json")
    compare = "diff", "saved.json", "saved.json"
    assert run(*compare).exit_code == 1
    assert run(*compare, "--budget", "unmanaged=100").exit_code == 0


def test_a_model_needs_no_reserve_for_it(write, run):
    model = write(models.build(models.loose()), "m.tflite")
    assert run("check", model, "--budget", "unmanaged=1MiB").exit_code == 0


@pytest.mark.parametrize(
    ("earlier", "later", "merged"),
    [
        (1, {"unmanaged": 2}, {"": 1, "unmanaged": 2}),
        ({"sram": 1, "unmanaged": 2}, 3, {"": 3, "unmanaged": 2}),
        ({"": 1, "unmanaged": 2}, {"sram": 3}, {"sram": 3, "unmanaged": 2}),
        ({"sram": 1}, 2, 2),
    ],
)
def test_overriding_one_budget_leaves_the_other(earlier, later, merged):
    assert merged_budgets(earlier, later) == merged
