"""Views that give their own strides, and `min`, `max` and `%`."""

import pytest

from memplan.core.errors import InputError

BASE = "tensors:\n  - {name: x, dims: [4, 8], exec_order: 0}\n"


@pytest.mark.parametrize(
    ("dims", "view", "offset", "extent", "strides"),
    [
        ([100, 8], "start: 8, strides: [0, 1]", 32, 32, (0, 4)),
        ([8, 4], "strides: [1, 8]", 0, 128, (4, 32)),
        ([4, 8], "strides: [8, 1]", 0, 128, None),
        ([9], "start: 31, strides: [0]", 124, 4, (0,)),
    ],
)
def test_a_view_covers_what_its_strides_reach(analyze, run, dims, view, offset, extent, strides):
    analysis = analyze(
        f"{BASE}  - {{name: v, dims: {dims}, view: {{of: x, {view}}}, exec_order: 1}}"
    )
    row = analysis.tensors[1]
    assert (analysis.peak_bytes, row.offset, row.extent, row.strides) == (
        128,
        offset,
        extent,
        strides,
    )
    assert run("simulate", "spec.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("view", "says"),
    [
        ("strides: [1, 9]", "out of bounds"),
        ("strides: [1]", "do not suit"),
        ("strides: [1, 8], start: [0, 0]", "do not suit"),
    ],
)
def test_strides_must_suit_the_view(analyze, view, says):
    with pytest.raises(InputError, match=says):
        analyze(f"{BASE}  - {{name: v, dims: [8, 4], view: {{of: x, {view}}}, exec_order: 1}}")


@pytest.mark.parametrize(
    "expression",
    [
        "n % 4 + 1",
        "min(n, 5)",
        "max(1, n - 20, 3) * 2",
        "min(max(n, 2) + 1, (n + 9) // 2)",
        "max(n)",
        "-min(-n, 1)",
    ],
)
@pytest.mark.parametrize("form", ["dims: [{}, 1], dtype: int8", "size: '{}'"])
def test_min_max_and_remainder_are_python_s(analyze, expression, form):
    spec = f"symbols: {{n: 11}}\ntensors: [{{name: x, {form.format(expression)}, exec_order: 0}}]"
    assert analyze(spec).peak_bytes == eval(expression.replace("max(n)", "n"), {"n": 11})


def test_they_work_across_a_repeat(analyze):
    tensor = "{name: 't{i}', size: 'min(i, 20) + i % 2', exec_order: 0}"
    spec = f"tensors: [{{repeat: 500, as: i, items: [{tensor}]}}]"
    assert analyze(spec).peak_bytes == sum(min(i, 20) + i % 2 for i in range(500))


@pytest.mark.parametrize(
    "expression", ["min()", "min(1,)", "(1, 2)", "min(1, 2", "1 % 0", "2 min(1)"]
)
def test_a_malformed_call_is_refused(analyze, expression):
    with pytest.raises(InputError):
        analyze(f"tensors: [{{name: x, size: '{expression}', exec_order: 0}}]")
