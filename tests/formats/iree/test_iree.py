"""IREE's logs. Those in `logs/` are real, from the release named.

They also show each function after the pass, so they hold IREE's own answers.
"""

import re
from pathlib import Path

import pytest

import memplan

LOGS = Path(__file__).parent / "logs"
BEFORE = "// -----// IR Dump Before LayoutSlicesPass (iree-stream-layout-slices) //----- //\n"


def log(body, name="main"):
    return (
        f"{BEFORE}util.func public @{name}(%arg0: !hal.buffer_view, %arg1: index) {{\n"
        f"  %c100 = arith.constant 100 : index\n{body}  util.return\n}}\n\n"
    )


def pack(n, kind="transient", size="%c100", awaits="", on=""):
    """Two slices that are live together, and their release at the timepoint `%freed{n}`."""
    return (
        f"  %p{n}:3 = stream.resource.pack slices({{\n"
        f"    [0, 1] = {size},\n    [1, 2] = %c100\n  }}) : index\n"
        f"  %r{n}, %t{n} = stream.resource.alloca uninitialized{on} await({awaits}) => "
        f"!stream.resource<{kind}>{{%p{n}#0}} => !stream.timepoint\n"
        f"  %freed{n} = stream.resource.dealloca await(%t{n}) => %r{n} : "
        f"!stream.resource<{kind}>{{%p{n}#0}} => !stream.timepoint\n"
    )


def after_the_pass(path, function):
    sections = path.read_text().split("// -----// IR Dump ")
    return [s for s in sections if s.startswith("After") and f" @{function}(" in s][-1]


def transient_sizes(text, dimension):
    """Runs the arithmetic that IREE wrote, to find the size of each transient allocation."""
    operations = {
        "arith.addi": lambda a, b: a + b,
        "arith.subi": lambda a, b: a - b,
        "arith.muli": lambda a, b: a * b,
        "arith.divsi": lambda a, b: int(a / b),
        "arith.cmpi sle,": lambda a, b: a <= b,
        "arith.select": lambda c, a, b: a if c else b,
        "util.align": lambda a, b: -(-a // b) * b,
    }
    values = {}
    for name, rest in re.findall(r"^ +(%\w+) = (.*)", text, re.M):
        if constant := re.match(r"arith.constant (\d+) : index", rest):
            values[name] = int(constant[1])
        elif rest.startswith("hal.buffer_view.dim"):
            values[name] = dimension
        elif (operation := operations.get(rest.partition(" %")[0])) and "index" in rest:
            values[name] = operation(*(values[each] for each in re.findall(r"%\w+", rest)))
    return [values[name] for name in re.findall(r"\.alloca .*<transient>\{(%\w+)\}", text)]


@pytest.mark.parametrize("release", ["3.14", "20241104"])
@pytest.mark.parametrize("dimension", [1, 7, 333])
def test_dynamic_sizes_give_what_irees_own_code_allocates(report, release, dimension):
    path = LOGS / f"dynamic-{release}.log"
    found = report("analyze", path, "--planner", "iree", "--set", f"arg0_dim0={dimension}")
    assert {pool["name"]: [pool["peak_bytes"]] for pool in found["pools"]} == {
        name: transient_sizes(after_the_pass(path, name), dimension) for name in ("main", "other")
    }


def test_every_transient_allocation_of_a_branching_function_counts(report):
    path = LOGS / "branch-3.14.log"
    sizes = transient_sizes(after_the_pass(path, "main"), None)
    tops = {}
    for tensor in report("verify", path)["tensors"]:
        if tensor["offset"] is not None:
            name = tensor["name"].partition("/slice")[0]
            tops[name] = max(tops.get(name, 0), tensor["offset"] + tensor["extent"])
    assert sorted(tops.values()) == sorted(-(-size // 64) * 64 for size in sizes)


def test_a_slice_is_named_for_the_dispatch_that_writes_it(examples):
    spec = memplan.load(examples / "iree.log")
    largest = max((t for t in spec.tensors if t.lifespan), key=lambda tensor: tensor.size)
    assert largest.module == "main_dispatch_6_matmul_128x256x64_f32"


def test_a_dynamic_dimension_is_a_symbol_that_fit_varies_with_irees_planner(run, report):
    path = LOGS / "dynamic-3.14.log"
    assert "--set arg0_dim0=N" in run("analyze", path).stderr
    [needed] = transient_sizes(after_the_pass(path, "main"), 20)
    arguments = "--module", "main", "--symbol", "arg0_dim0", "--budget"
    assert report("fit", path, *arguments, needed)["value"] == 20
    assert report("fit", path, *arguments, needed - 1)["value"] == 19


def test_any_other_size_needs_a_bound(run, report, write):
    path = write(log(pack(0, size="%arg1")), "packs.log")
    assert "--bound main/transient0/slice0=SIZE" in run("analyze", path).stderr
    assert report("verify", path, "--bound", "*/slice0=1KiB")["peak_bytes"] == 1024 + 128
    assert "matches no tensor" in run("analyze", path, "--bound", "*=1", "--bound", "x=1").stderr


def test_a_name_that_another_region_defines_anew_loses_its_value(run, write):
    body = "  %5 = arith.constant 4 : index\n  %5 = util.call @size() : () -> index\n"
    assert "--bound" in run("analyze", write(log(body + pack(0, size="%5")), "a.log")).stderr


def test_only_transient_packs_are_planned(report, write):
    found = report("verify", write(log(pack(0, "external") + pack(1)), "packs.log"))
    assert (found["peak_bytes"], found["unmanaged_bytes"]) == (256, 200)


AWAIT = "  %j = stream.timepoint.join max(%t0, %freed0)\n  %w = stream.timepoint.await %j => %x\n"


@pytest.mark.parametrize(
    ("body", "pools"),
    [
        (pack(0) + pack(1), 2),
        (pack(0) + pack(1, awaits="%t0"), 2),
        (pack(0) + pack(1, awaits="%freed0"), 1),
        (pack(0) + AWAIT + pack(1), 1),
        (pack(0) + AWAIT + pack(1, on=" on(#hal.device.affinity<@other>)"), 2),
        ("^bb1:\n" + pack(0) + AWAIT + pack(1), 2),
    ],
)
def test_packs_share_a_pool_only_if_one_is_surely_released_first(report, write, body, pools):
    found = report("verify", write(log(body), "packs.log"))
    assert (len(found["pools"]), found["peak_bytes"]) == (pools, pools * 256)


def test_functions_count_together_unless_one_is_picked(run, report, write):
    text = log(pack(0), "prefill") + log(pack(0), "jit_eval_0") + log(pack(0), "decode")
    path = write("warning: something\n" + text, "packs.log")
    assert [pool["name"] for pool in report("verify", path)["pools"]] == ["decode", "prefill"]
    assert report("verify", path, "--module", "pre*")["peak_bytes"] == 256
    assert "decode and prefill" in run("verify", path, "--module", "main").stderr


def test_a_larger_alignment_is_followed(report, write):
    path = write(log(pack(0)), "packs.log")
    assert (
        report("check", path, "--alignment", 256, "--budget", 512)["targets"][0]["peak_bytes"]
        == 512
    )


def test_a_log_from_powershell_and_plain_mlir_read_alike(report, write):
    saved = log(pack(0)).replace("\n", "\r\n").encode("utf-16")
    plain = "module {\n" + re.sub("(?m)^", "  ", log(pack(0)).removeprefix(BEFORE)) + "\n}\n"
    for path in (write(saved, "packs.txt"), write(plain.encode(), "packs.mlir")):
        assert report("verify", path)["peak_bytes"] == 256


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (log(pack(0))[:-60], "cut short"),
        (log("  %0 = stream.async.dispatch @a::@b()\n"), "cut short"),
        (log(pack(0), "jit_eval"), "cut short"),
        (log(pack(0)) + log(pack(1)), "two different compilations"),
        (log(pack(0).replace("[1, 2]", "[2, 1]")), "a range for each result"),
        (log(pack(0).replace("slices(", "offset(%c100) slices(")), "at an offset"),
        (log("").replace("Before", "After"), "--mlir-print-ir-before"),
        ("func.func @main() {\n  return\n}\n", "--mlir-print-ir-before"),
    ],
)
def test_what_cannot_be_read_right_is_refused(run, write, text, says):
    result = run("analyze", write(text, "packs.log"))
    assert (result.exit_code, says in result.stderr) == (2, True), result.stderr
