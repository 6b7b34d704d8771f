"""Sizes that depend on data or on an unknown operator."""

import random

import numpy as np
import pytest

from memplan import InputError
from tests.formats.onnx.models import (
    bytes_of,
    checked,
    model_of,
    planned,
    real_values,
    sizes,
    spec_of,
)

PICK = """(float[100] score, float[100, 4] box) => (float[] y) {
    good = Greater(score, limit)
    hits = NonZero(good)
    column = Transpose(hits)
    index = Squeeze(column, ones)
    chosen = Gather(box, index)
    wide = MatMul(chosen, w)
    s = Shape(wide)
    n = Slice(s, zeros, ones)
    target = Concat<axis=0>(n, twos, any)
    folded = Reshape(wide, target)
    marks = ConstantOfShape(n)
    mark = Unsqueeze(marks, ones)
    both = Concat<axis=1>(wide, mark)
    y = ReduceSum<keepdims=0>(both, zeros)
}"""
NUMBERS = {"zeros": [0], "ones": [1], "twos": [2], "any": [-1]}


def picking():
    return model_of(PICK, limit=np.float32(0), w=(4, 6), **NUMBERS)


def test_the_worst_case_is_what_the_worst_data_takes():
    inputs = {"score": np.ones(100, np.float32), "box": np.zeros((100, 4), np.float32)}
    spec, real = spec_of(picking()), real_values(picking(), inputs)
    assert sizes(spec) == {name: bytes_of(real[name]) for name in planned(spec)}
    (note,) = (note for note in spec.notes if note.code == "bounded")
    assert "depends on data: 'hits' (800 B)" in note.message and "--bound" in note.message


def test_a_size_without_a_worst_case_is_asked_for_once():
    text = "(int64 n) => (int64[] y) { r = Range(zero, n, one) y = Neg(r) }"
    with pytest.raises(InputError) as caught:
        spec_of(model_of(text, zero=0, one=1))
    (fault,) = caught.value.faults
    assert "Range" in fault.cause and "--bound r=SIZE" in fault.remedy


def test_a_loop_without_a_real_limit_needs_a_bound():
    text = """(float[2] x, bool go) => (float[] all) {
        all = Loop<body = b (int64 i, bool c) => (bool more, float[2] each) {
            more = Not(c) each = Neg(x)
        }>(endless, go)
    }"""
    model = model_of(text, endless=2**63 - 1)
    with pytest.raises(InputError, match="--bound all=SIZE"):
        spec_of(model)
    assert sizes(spec_of(model, bounds={"all": 80}))["all"] == 80


def test_one_bound_gives_tight_sizes_downstream():
    score = np.float32(np.arange(100) < 10)
    spec = checked(picking(), inputs={"score": score}, bounds={"hits": 80})
    real = real_values(picking(), {"score": score, "box": np.zeros((100, 4), np.float32)})
    assert sizes(spec) == {name: bytes_of(real[name]) for name in planned(spec)}
    assert planned(spec)["y"].dims == (7,)
    assert "'hits'" in next(note.message for note in spec.notes if note.code == "bounded")


def test_non_max_suppression():
    text = """(float[1, 50, 4] boxes, float[1, 3, 50] scores) => (float[] y) {
        kept = NonMaxSuppression(boxes, scores, five)
        index = Gather<axis=1>(kept, two)
        y = Gather<axis=1>(boxes, index)
    }"""
    model = model_of(text, five=[5], two=2)
    assert sizes(checked(model))["kept"] == 360
    assert sizes(checked(model, bounds={"k*": 360}))["y"] == 15 * 16


STEPS = [
    "{y} = Relu({x})",
    "{y} = Add({x}, {x})",
    "{y} = Transpose({x})",
    "{y} = Concat<axis=0>({x}, {x})",
    "{y} = Concat<axis=1>({x}, {x})",
    "{y} = Flatten<axis=0>({x})",
    "{y} = Tile({x}, pair)",
    "{y} = Pad({x}, pads)",
    "{y} = Slice({x}, ones, any, zeros)",
    "{y} = Slice({x}, back, twos, ones)",
    "{y} = Slice({x}, any, far, zeros, back)",
    "{y} = ReduceSum({x}, ones)",
    "{y}t = Transpose({x}) {y} = MatMul({x}, {y}t)",
    "{y}s = Shape({x}) {y}m = Mul({y}s, pair) {y} = ConstantOfShape({y}m)",
    "{y}s = Shape({x}) {y}m = Sub(large, {y}s) {y}p = Max({y}m, ones) {y} = ConstantOfShape({y}p)",
    "{y}s = Shape<end=1>({x}) {y}h = Div({y}s, twos) {y} = Slice({x}, {y}h, {y}s)",
    "{y}s = Shape<end=1>({x}) {y}h = Neg({y}s) {y} = Slice(table, {y}h, any)",
    "{y}s = Shape({x}) {y}e = Equal({y}s, any) {y}w = Where({y}e, ones, {y}s) "
    "{y} = Expand(unit, {y}w)",
    "{y}s = Size({x}) {y}r = Range(zero, {y}s, one) {y}f = Cast<to=1>({y}r) "
    "{y} = Unsqueeze({y}f, ones)",
    "{y}n = NonZero({x}) {y} = Cast<to=1>({y}n)",
    "{y}u = Unique({x}) {y} = Unsqueeze({y}u, zeros)",
]


def test_what_follows_from_a_bound_is_never_too_small():
    rng = random.Random(2)
    numbers = {"pair": [2, 3], "pads": [1, 0, 2, 1], "back": [-2], "far": [-99], "large": [9, 9]}
    numbers |= {"zero": 0, "one": 1, "unit": (1,), "table": (30, 2), **NUMBERS}
    for _ in range(120):
        nodes = [rng.choice(STEPS).format(x=f"v{i}", y=f"v{i + 1}") for i in range(4)]
        text = f"""(float[12, 3] x, bool[12] keep) => (float[] v4) {{
            v0 = Compress<axis=0>(x, keep) {" ".join(nodes)}
        }}"""
        for rows in (1, rng.randint(2, 5), 6):
            inputs = {"keep": np.arange(12) < rows}
            checked(model_of(text, **numbers), inputs=inputs, bounds={"v0": 6 * 12, "*": 2**30})


SELECTIONS = [
    "v0 = Compress<axis=0>(x, keep)",
    "f = Cast<to=1>(keep) n = NonZero(f) v0 = Cast<to=1>(n)",
    "u = Unsqueeze(keep, ones) f = Cast<to=1>(u) m = Mul(x, f) v0 = Unique<axis=0>(m)",
    "v0, at = TopK<axis=0>(x, k)",
    "v0 = Slice(x, zeros, k)",
    "r = Sub(twelve, k) p = Concat<axis=0>(k, r) v0, rest = Split(x, p)",
    "b = Pad(x, column) c = Unsqueeze(b, zeros) f = Cast<to=1>(keep) s = Reshape(f, row) "
    "n = NonMaxSuppression(c, s, k, whole, half) v0 = Cast<to=1>(n)",
    # Where no row is kept, the 0 in the target copies the input's dimension.
    "c = Compress<axis=0>(x, keep) t = Slice(c, zeros, twos) s = Shape<end=1>(t) "
    "d = Concat<axis=0>(s, any) v0 = Reshape(x, d)",
]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_no_data_exceeds_the_worst_case(selection):
    rng = random.Random(selection)
    numbers = {"pair": [2, 3], "pads": [1, 0, 2, 1], "back": [-2], "far": [-99], "large": [9, 9]}
    numbers |= {"zero": 0, "one": 1, "unit": (1,), "table": (30, 2), "twelve": [12], **NUMBERS}
    numbers |= {"column": [0, 0, 0, 1], "row": [1, 1, 12]}
    numbers |= {"whole": np.float32([1]), "half": np.float32([0.5])}
    for _ in range(12):
        nodes = [rng.choice(STEPS).format(x=f"v{i}", y=f"v{i + 1}") for i in range(2)]
        text = f"""(float[12, 3] x, bool[12] keep, int64[1] k) => (float[] v2) {{
            {selection} {" ".join(nodes)}
        }}"""
        for rows in (0 if "Reshape(x" in selection else 1, 5, 12):
            inputs = {"keep": np.arange(12) < rows, "k": np.array([rows])}
            checked(model_of(text, **numbers), inputs=inputs)


@pytest.mark.parametrize(
    ("bounds", "says"),
    [({"hits": 0}, "at least 8"), ({"hits": 7}, "at least 8"), ({"hitz": 80}, "mean 'hits'")],
)
def test_a_bound_that_cannot_be_meant_is_refused(bounds, says):
    with pytest.raises(InputError, match=says):
        spec_of(picking(), bounds=bounds)


def test_a_bound_never_shrinks_an_exact_size():
    spec = spec_of(picking(), bounds={"hits": 80, "good": 1})
    assert sizes(spec)["good"] == 100
    assert "bound-unused" in [note.code for note in spec.notes]


CUSTOM = """(float[n, 4] x) => (float[] y) <float[1, 4] h> {
    h = acme.Magic(x)
    r = Relu(h)
    y = MatMul(r, w)
}"""


def test_the_declared_dims_of_an_unknown_operator_need_confirming():
    model = model_of(CUSTOM, w=(4, 9))
    with pytest.raises(InputError, match=r"(?s)acme.Magic.*--bound h=SIZE.*float32\[1, 4\].*16"):
        spec_of(model, {"n": 8})
    spec = spec_of(model, {"n": 1}, bounds={"h": 16})
    assert sizes(spec) == {"x": 16, "h": 16, "r": 16, "y": 36}
    assert [op.effects for op in spec.ops] == [True, False, False]


def test_another_bound_sets_the_declared_dims_aside():
    model = model_of(CUSTOM, w=(4, 9))
    with pytest.raises(InputError, match="--bound y=SIZE"):
        spec_of(model, {"n": 8}, bounds={"h": 128})
    assert sizes(spec_of(model, {"n": 8}, bounds={"h": 128, "y": 288}))["r"] == 128
    small = spec_of(model, {"n": 8}, bounds={"h": 8, "y": 288})
    assert "bound-too-small" in [note.code for note in small.notes]


def test_an_unknown_element_type_is_not_guessed():
    text = "(float[4] x) => (double[] y) { h = acme.Magic(x) r = Reshape(h, s) y = Cast<to=11>(r) }"
    with pytest.raises(InputError, match="--bound y=SIZE"):
        spec_of(model_of(text, s=[2, 2]), bounds={"h": 16})
    assert sizes(spec_of(model_of(text, s=[2, 2]), bounds={"h": 16, "y": 32}))["r"] == 16


def test_limits_that_exclude_each_other_are_not_multiplied():
    text = """(float[1, 1, 4, 4] x, float[4] scales) => (float[] y) {
        big = Resize(x, , scales)
        r = Relu(big)
        y = Conv(r, w)
    }"""
    with pytest.raises(InputError, match="--bound y=SIZE"):
        spec_of(model_of(text, w=(2, 1, 1, 1)), bounds={"big": 4096})


def test_a_reshape_by_data_keeps_its_size():
    model = model_of("(float[4, 6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    assert sizes(checked(model, inputs={"s": np.int64([3, 8])}))["y"] == 96


@pytest.mark.parametrize("given", ["string[3] x", "float[] x"])
def test_an_input_of_unstated_size(given):
    model = model_of(f"({given}) => (int64[] y) {{ y = Size(x) }}")
    with pytest.raises(InputError, match="--bound x=SIZE"):
        spec_of(model)
    assert sizes(spec_of(model, bounds={"x": 100})) == {"x": 100, "y": 8}
