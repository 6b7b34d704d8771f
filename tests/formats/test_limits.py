"""Past a limit, one short message under a 2 GiB cap; just inside it, the input is read."""

import os
import subprocess
import sys

import pytest

from memplan.core.limits import INT_LIMIT, MAX_TENSORS
from tests.formats.reading import faults_of, spec_of

ONE = "{name: a, size: 1, exec_order: 0}"
EACH = '{name: "t{i}", size: 1, exec_order: 0}'
IN_OPERATORS = f"tensors: [{ONE}]\nops: [{{repeat: 9999, items: [%s]}}]"
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from memplan.cli.main import main
main()
"""


def laughs(form):
    levels = (f"l{i + 1}: &l{i + 1} {form(f'*l{i}')}\n" for i in range(12))
    return "l0: &l0 {a: b}\n" + "".join(levels)


def literal(row, head="tensors:\n", tail=""):
    return lambda: head + "".join(row.replace("@", str(i)) for i in range(MAX_TENSORS + 1)) + tail


PAST = {
    "aliases": (laughs(lambda alias: f"[{', '.join([alias] * 9)}]"), "50,000,000 values"),
    "merges": (laughs(lambda alias: f"{{<<: [{', '.join([alias] * 9)}]}}"), "50,000,000 values"),
    "aliased text": (f"a: &a {'1 ' * 50_000}\nb: [{'*a, ' * 5000}]", "50,000,000 values"),
    "repeat": (f"tensors: [{{repeat: 1000001, items: [{EACH}]}}]", "1,000,000 tensors"),
    "huge repeat": (f"tensors: [{{repeat: {10**17}, items: [{EACH}]}}]", "50,000,000 values"),
    "repeats in repeats": (
        f"tensors: [{{repeat: 2000, items: [{{repeat: 2000, as: j, items: [{EACH}]}}]}}]",
        "1,000,000 tensors",
    ),
    "steered repeats": (
        f"tensors: [{{repeat: 99999, items: [{{repeat: i, as: j, items: [{EACH}]}}]}}]",
        "1,000,000 tensors",
    ),
    "repeated bodies": (
        IN_OPERATORS % "{body: [{repeat: 9999, items: [{}]}]}",
        "50,000,000 values",
    ),
    "repeated reads": (
        IN_OPERATORS % "{reads: [{repeat: 9999, items: [a]}]}",
        "50,000,000 values",
    ),
    "repeated long names": (
        f"tensors: [{{repeat: 900000, items: [{EACH.replace('t{', 't' * 9000 + '{')}]}}]",
        "50,000,000 values",
    ),
    "brackets": ("tensors: " + "[" * 500_000, "deeper than 32"),
    "dashes": ("- " * 500_000 + "a", "deeper than 32"),
    "nested aliases": (
        "l0: &l0 []\n" + "".join(f"l{i + 1}: &l{i + 1} [*l{i}]\n" for i in range(5000)),
        "deeper than 32",
    ),
    "parentheses": (f"tensors: [{{name: a, size: {'(' * 99}1{')' * 99}}}]", "nests too deeply"),
    "symbol chain": (
        "symbols:\n" + "".join(f"  s{i}: s{i + 1}\n" for i in range(5000)),
        "nest too deeply",
    ),
    "squares": (
        "symbols:\n  s0: 9\n" + "".join(f"  s{i + 1}: s{i} * s{i}\n" for i in range(99)),
        "too large",
    ),
    "digits": (f"tensors: [{{name: a, size: {'9' * 500_000}}}]", "too long"),
    "digits in dims": (f"tensors: [{{name: a, dims: [{'9' * 5000}]}}]", "too long"),
    "size": (f"tensors: [{{name: a, size: {INT_LIMIT}}}]", "too large"),
    "step": (f"tensors: [{{name: a, size: 1, exec_order: [{INT_LIMIT}]}}]", "too large"),
    "elements": (f"tensors: [{{name: a, dims: {[10**9] * 9}, exec_order: 0}}]", "2^62 bytes"),
    "rank": (f"tensors: [{{name: a, dims: {[1] * 33}}}]", "the rank is 33"),
}
LARGE = {
    "spec.yaml": (literal("- {name: t@, size: 1, exec_order: 0}\n"), "1,000,000 tensors"),
    "spec.json": (literal('"t@":{"dims":[1]},', '{"tensors":{', "}}"), "1,000,000 tensors"),
    "trace.csv": (literal("@,0,1,1\n", "id,lower,upper,size\n"), "1,000,000 tensors"),
    "values.yaml": (lambda: f"tensors: [{'1,' * 50_000_001}]", "50,000,000 values"),
    "aliases.yaml": (lambda: PAST["aliases"][0], "50,000,000 values"),
}


@pytest.mark.parametrize("case", PAST)
def test_past_a_limit(case):
    text, words = PAST[case]
    (fault,) = faults_of(text.encode())
    assert words in fault and len(fault) < 200 and not fault.startswith("0:")


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.parametrize("name", LARGE)
def test_large_files_are_refused_under_a_memory_cap(name, write):
    make, words = LARGE[name]
    path = write(make().encode(), name)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, "analyze", path],
        capture_output=True,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    path.unlink()
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("error:") == 1


@pytest.mark.parametrize("cell", ["9" * 5000, "9" * 500_000, str(INT_LIMIT)], ids=len)
def test_endless_digits_in_a_trace(cell):
    (fault,) = faults_of(f"id,lower,upper,size\na,0,1,{cell}\n", "t.csv")
    assert fault.startswith("2:") and len(fault) < 200


def test_the_largest_numbers_and_rank():
    top = INT_LIMIT - 1
    a, b = spec_of(
        f"tensors:\n  a: {{size: {top}, exec_order: {top}}}\n"
        f"  b: {{dims: {[1] * 32}, exec_order: 0}}"
    ).tensors
    assert (a.size, a.orders, len(b.dims)) == (top, (top,), 32)


def test_the_deepest_nesting():
    def nested(op):
        return f"tensors: [{ONE}]\nops: {'[{body: ' * 14}[{op}]{'}]' * 14}"

    assert spec_of(nested("{reads: [a]}")).ops
    assert "deeper than 32" in faults_of(nested("{body: [{}]}"))[0]


@pytest.mark.parametrize(
    "form",
    [
        lambda n: (
            "tensors:\n" + "".join(f"- {EACH.replace('{i}', str(i))} # size: 1\n" for i in range(n))
        ),
        lambda n: (
            "symbols: {size: 1}\ntensors:\n  dims: {size: 1, exec_order: 0}\n"
            + "".join(f"  t{i}: {{size: size, exec_order: 0}}\n" for i in range(n - 1))
        ),
        lambda n: f"tensors: [{{repeat: {n}, items: [{EACH}, {{extend: t0, exec_order: i}}]}}]",
        lambda n: f"tensors: [{{repeat: {n + 1}, items: [{EACH[:-1]}, when: i}}]}}]",
    ],
)
def test_the_limit_on_tensors_is_exact(form, monkeypatch):
    for module in ("yaml.oversize", "yaml.entries"):
        monkeypatch.setattr(f"memplan.formats.{module}.MAX_TENSORS", 20)
    assert len(spec_of(form(20)).tensors) == 20
    assert "tensors" in faults_of(form(21))[0]


def test_work_follows_the_input_and_not_its_square():
    """Each of these would run for many minutes if it did."""
    extended = f"tensors: [{ONE}, {{repeat: 50000, items: [{{extend: a, exec_order: i}}]}}]"
    assert len(spec_of(extended).tensors[0].orders) == 50_000
    assert not spec_of(f"tensors: [{ONE}]\nops: [{{repeat: {10**7}, items: []}}]").ops
    for filler in (" ", ",", "(,"):
        assert faults_of(f'tensors: [{{name: a, dims: "(1{filler * 500_000}?"}}]')


@pytest.mark.parametrize(
    ("name", "text", "is_spec"),
    [
        ("spec.yaml", "tensors:\n", True),
        ("trace.csv", "id,lower,upper,size\n", False),
        ("dump-buffer-assignment.txt", "BufferAssignment:\n", False),
    ],
)
def test_only_a_spec_that_is_too_long_is_told_to_use_repeat(
    name, text, is_spec, write, run, monkeypatch
):
    monkeypatch.setattr("memplan.core.files.MAX_TEXT_BYTES", 100)
    result = run("analyze", write(text + "x" * 100, name))
    assert result.exit_code == 2 and "larger than 100 B" in result.stderr
    assert ("'repeat'" in result.stderr) == is_spec
