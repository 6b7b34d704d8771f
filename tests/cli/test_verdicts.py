"""A verdict claims what was proved and no more, and a refusal names the real cause."""

import json

import pytest

BRANCHES = """
    inputs: [x]
    outputs: [z]
    tensors: {x: &few {size: 4}, a: &many {size: 400}, b: *many, c: *few, d: *few, z: *few}
    ops:
      - {reads: [x], writes: [a]}
      - {reads: [x], writes: [b]}
      - {reads: [a], writes: [c]}
      - {reads: [b], writes: [d]}
      - {reads: [c, d], writes: [z]}
"""


def words(result):
    return " ".join(result.output.split())


def test_a_proof_names_the_order_that_it_is_for(run, write):
    text = words(run("analyze", write(BRANCHES), "--budget", 500))
    assert "cannot fit in this order (proved); with --reorder it does" in text
    text = words(run("analyze", write(BRANCHES), "--budget", 300))
    assert "that proof does not cover --reorder, --recompute and --offload" in text


def test_an_option_that_was_tried_in_vain_is_not_recommended(run, write):
    spec = "tensors: {a: {size: 8, exec_order: [0, 1]}, b: {size: 8, exec_order: [1, 2]}}"
    text = words(run("analyze", write(spec), "--budget", 15))
    assert "no other option made it fit" in text and "could" not in text
    text = words(run("analyze", write(spec.replace("size: 8", "dims: [2]")), "--budget", 15))
    assert "with a change that is advised below it does" in text and "could" not in text


def test_a_folder_of_inputs_is_referred_to_compare(run, write):
    result = run("analyze", write(BRANCHES, "all/a.yaml").parent)
    assert result.exit_code == 2 and "'memplan compare' takes a whole folder" in result.stderr


def test_a_choice_of_pools_is_not_called_the_least_total(run, write):
    spec = """
        pools: [{name: fast, capacity: 100}, {name: slow}]
        tensors:
          a: {size: 100, exec_order: 0, pool: [fast, slow]}
          b: {size: 100, exec_order: 1, pool: slow}
    """
    for command in ("analyze", "compare"):
        assert "200 B, optimal in its use of the later pools" in run(command, write(spec)).stdout


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("HloModule jit_f, entry_computation_layout={(f32[8])->f32[8]}\n", "XLA"),
        ("[RecordingMicroAllocator] Arena allocation total 9568 bytes\n", "--device"),
        ("2026-01-02 10:00:01 start: now\n2026-01-02 10:00:02 loss: 3: 4\n", "a log"),
        ("#include <stdio.h>\nint main(void) {\n  return 0;\n}\n", "C source"),
        ("import torch\n\ndef f(x):\n    return x\n", "Python"),
        ("<!DOCTYPE html>\n<html></html>\n", "web page"),
        ("Dear reader: this: is prose.\n", "no 'tensors'"),
    ],
)
def test_text_that_is_no_spec_is_named(text, kind, run, write):
    result = run("analyze", write(text, "input.txt"))
    assert result.exit_code == 2 and kind in result.stderr
    assert "CSV traces" in result.stderr and "indent" not in result.stderr


def test_a_broken_spec_keeps_its_own_message(run, write):
    result = run("analyze", write("#include <this>\ntensors: [{name: a", "input.txt"))
    assert result.exit_code == 2 and "seems to be" not in result.stderr


@pytest.mark.parametrize(
    ("symbol", "is_batch"), [("batchnorm_channels", False), ("batch_size", True)]
)
def test_advice_knows_the_batch(symbol, is_batch, run, write):
    spec = f"symbols: {{{symbol}: 8}}\ntensors: {{x: {{dims: [{symbol}], exec_order: 0}}}}"
    report = json.loads(run("analyze", write(spec), "--budget", 8, "--format", "json").stdout)
    assert ("batch" in [advice["code"] for advice in report["advice"]]) == is_batch


def test_diff_sets_a_symbol_that_one_side_has(run, write):
    old = write("tensors: {x: {dims: [4], exec_order: 0}}", "old.yaml")
    new = write("symbols: {batch: 1}\ntensors: {x: {dims: [batch, 4], exec_order: 0}}", "new.yaml")
    report = json.loads(run("diff", old, new, "--batch", 3, "--format", "json").stdout)
    assert (report["old"]["peak_bytes"], report["new"]["peak_bytes"]) == (16, 48)
    assert "matches no symbol" in run("diff", old, new, "--set", "bacth=3").stderr


@pytest.mark.parametrize(("second", "status"), [("[2, 3]", "refused"), ("[1, 3]", "unsafe")])
def test_pins_that_a_framework_cannot_honour_are_refused(second, status, run, write):
    spec = f"""
        inputs: [a]
        tensors:
          a: {{size: 10, exec_order: [0, 1], offset: 0}}
          b: {{size: 10, exec_order: {second}, offset: 0}}
    """
    result = run("compare", write(spec), "--planner", "litert", "--format", "json")
    assert json.loads(result.stdout)["inputs"][0]["results"][0]["status"] == status


@pytest.mark.parametrize(("offset", "status"), [(0, "refused"), (16, "refused"), (12, "valid")])
def test_a_framework_aligns_the_address_of_a_pin(offset, status, run, write):
    spec = f"""
        pools: [{{name: sram, base: 4}}]
        tensors: {{a: {{size: 10, exec_order: 0, offset: {offset}}}}}
    """
    result = run("compare", write(spec), "--planner", "tflm", "--format", "json")
    assert json.loads(result.stdout)["inputs"][0]["results"][0]["status"] == status


def test_github_gets_the_update_advice_first(run, write):
    files = [write("tensors: {x: {size: 4, exec_order: 0}}", f"{i}.yaml") for i in range(12)]
    run("check", *files, "--baseline", "base.json", "--update", "-j1")
    for file in files:
        write("tensors: {x: {size: 8, exec_order: 0}}", file.name)
    lines = run("check", *files, "--baseline", "base.json", "--format", "github", "-j1").stdout
    assert "--update" in next(line for line in lines.splitlines() if line.startswith("::notice"))
