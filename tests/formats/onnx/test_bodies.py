"""If, Loop and Scan."""

import numpy as np
import pytest

import memplan
from memplan.spec.model import number_steps
from tests.formats.onnx.models import checked, is_exact, model_of, planned, sizes, spec_of


def lifetimes(spec):
    return {row.name: (row.first, row.last) for row in memplan.analyze(spec, effort=0).tensors}


BRANCH = """(float[n] x, bool flag) => (float[] y) {{
    h = Relu(x)
    {}
    r = If(c) <
        then_branch = a () => (float[] out) {{ t = Neg(h) out = Concat<axis=0>(t, t) }},
        else_branch = b () => (float[] out) {{ t = Abs(x) out = Exp(t) }}
    >
    y = Sin(r)
}}"""


@pytest.mark.parametrize("flag", [True, False])
def test_either_branch_fits(flag):
    model = model_of(BRANCH.format("c = Not(flag)"))
    spec = checked(model, {"n": 4}, {"flag": np.array(flag)})
    found = sizes(spec)
    assert (found["out"], found["out#2"], found["r"], found["y"]) == (32, 16, 32, 32)
    (branch,) = (step for step in number_steps(spec.ops) if step.op.body)
    live = lifetimes(spec)
    assert live["h"][1] == live["x"][1] == branch.body_end
    assert live["t"][1] < live["t#2"][0]


@pytest.mark.parametrize(("n", "dims"), [(4, (8,)), (2, (2,))])
def test_a_branch_that_the_shapes_decide(n, dims):
    model = model_of(BRANCH.format("s = Size(x) c = Greater(s, three)"), three=3)
    spec = checked(model, {"n": n})
    assert is_exact(spec) and planned(spec)["y"].dims == dims
    assert ("t" in planned(spec)) != ("t#2" in planned(spec))


def test_a_branch_of_shape_arithmetic_is_folded():
    text = """(float[2, 6] x) => (float[] y) {
        n = Size(x)
        c = Greater(n, three)
        s = If(c) <
            then_branch = a () => (int64[] p) { p = Unsqueeze(n, zeros) },
            else_branch = b () => (int64[] q) { q = Shape(x) }
        >
        y = Reshape(x, s)
    }"""
    assert sizes(checked(model_of(text, three=3, zeros=[0]))) == {"x": 48, "y": 48}


def loop(body, trips=5, going="Identity(c)"):
    text = f"""(float[2, 3] x) => (float[] last, float[] all) {{
        h = Relu(x)
        last, all = Loop(trips, yes, x) <
            body = b (int64 i, bool c, float[] v) => (bool go, float[] next, float[] each) {{
                total = ReduceSum<keepdims=0>(v)
                go = {going}
                each = Neg(h)
                next = {body}
            }}
        >
    }}"""
    return model_of(text, trips=trips, yes=True, limit=np.float32(1e9))


def test_a_loop_holds_what_it_captures_and_carries():
    spec = checked(loop("Sin(v)"))
    assert is_exact(spec) and planned(spec)["all"].dims == (5, 2, 3)
    live, end = lifetimes(spec), len(number_steps(spec.ops))
    assert live["h"] == (1, end) and live["v"] == (2, end) and live["next"][1] == end
    assert set(spec.ops[1].reads) >= {"h", "x"}


def test_a_loop_that_the_data_stops_is_planned_for_all_its_rounds():
    model = loop("Sin(v)", going="Less(total, limit)")
    assert sizes(checked(model))["all"] == 120
    assert sizes(spec_of(model, bounds={"all": 48}))["all"] == 48


def test_what_grows_is_followed_through_a_short_loop():
    found = sizes(checked(loop("Concat<axis=0>(v, h)")))
    assert (found["v"], found["last"]) == (5 * 24, 6 * 24)


def test_what_grows_in_a_long_loop_needs_a_bound():
    model = loop("Concat<axis=0>(v, h)", trips=1000)
    with pytest.raises(memplan.InputError, match="--bound v=SIZE") as caught:
        spec_of(model)
    assert len(caught.value.faults) == 1
    assert sizes(checked(model, bounds={"v": 24_000}))["last"] == 24_024
    with pytest.raises(memplan.InputError, match="starts with"):
        spec_of(model, bounds={"v": 12})


def test_a_loop_of_no_rounds_gives_back_its_input():
    assert sizes(checked(loop("ReduceSum(v)", trips=0)))["last"] == 24


def test_a_sequence_built_in_a_loop():
    text = """(float[4, 3] x) => (float[] y) {
        none = SequenceEmpty()
        rows = Loop(four, yes, none) <
            body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) more) {
                go = Identity(c)
                row = Gather(x, i)
                more = SequenceInsert(s, row)
            }
        >
        y = ConcatFromSequence<axis=0, new_axis=1>(rows)
    }"""
    assert sizes(checked(model_of(text, four=4, yes=True)))["y"] == 48


def test_scan():
    text = """(float[3] start, float[3, n] x) => (float[] last, float[] all) {
        last, all = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            body = b (float[] sum, float[] item) => (float[] next, float[] each) {
                next = Add(sum, item)
                each = Concat<axis=0>(next, start)
            }
        >
    }"""
    spec = checked(model_of(text), {"n": 7})
    assert is_exact(spec) and planned(spec)["all"].dims == (6, 7)


def test_a_capture_two_levels_down_and_a_random_body():
    text = """(float[4] x, bool flag) => (float[] y) {
        h = Relu(x)
        y = Loop(three, , x) <
            body = b (int64 i, bool c, float[] v) => (bool go, float[] next) {
                go = Identity(c)
                next = If(flag) <
                    then_branch = t () => (float[] p) { p = Add(v, h) },
                    else_branch = e () => (float[] q) { q = RandomNormalLike(v) }
                >
            }
        >
    }"""
    spec = checked(model_of(text, three=3))
    assert spec.ops[1].effects and "h" in spec.ops[1].reads
    assert lifetimes(spec)["h"][1] == len(number_steps(spec.ops))
