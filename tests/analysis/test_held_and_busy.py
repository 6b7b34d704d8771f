"""Tensors that are held to the end, or that a transfer or a body is at work on."""

import pytest


def op(name, reads="", writes="", **keys):
    return {"name": name, "reads": reads.split(), "writes": writes.split(), **keys}


def with_code(analysis, code):
    return [d for d in analysis.diagnostics if d.code == code]


HALVES = {
    "tensors": {
        "whole": {"size": 100},
        "left": {"size": 50, "view": "whole"},
        "right": {"size": 50, "view": {"of": "whole", "start": 50}},
        "later": {"size": 80},
    },
    "ops": [op("a", "", "left"), op("b", "", "right"), op("c", "", "later"), op("d", "later")],
}


def test_keep_holds_a_tensor_that_only_its_views_write(analyze):
    assert analyze(HALVES).peak_bytes == 100
    assert analyze(HALVES, keep="whole").peak_bytes == 180


@pytest.mark.parametrize("last_reads", ["later", "later whole"])
def test_a_window_holds_an_output_that_only_its_views_write(last_reads, analyze):
    spec = {**HALVES, "outputs": ["whole"], "ops": [*HALVES["ops"][:3], op("d", last_reads)]}
    assert analyze(spec, window=(0, 3)).peak_bytes == 180


def test_a_window_does_not_hold_for_an_output_written_after_it(analyze):
    spec = {
        "outputs": ["y"],
        "tensors": {"x": {"size": 10}, "t": {"size": 7}, "y": {"size": 10, "in_place": "x"}},
        "ops": [op("a", "", "x"), op("b", "", "t"), op("c", "x", "y")],
    }
    assert analyze(spec, window=(0, 2)).peak_bytes == 10


def test_the_window_reaches_a_last_operator_that_touches_nothing(analyze):
    spec = {"outputs": ["y"], "tensors": {"y": {"size": 4}}, "ops": [op("a", "", "y"), op("wait")]}
    analysis = analyze(spec)
    assert (analysis.window, analysis.tensors[0].last) == ((0, 2), 2)


@pytest.mark.parametrize(("keys", "idle"), [({}, ["frame"]), ({"until": "use"}, [])])
def test_a_buffer_in_transfer_is_not_idle(keys, idle, analyze):
    spec = {
        "tensors": {"frame": {"size": 10}, "work": {"size": 100}},
        "ops": [op("dma", "", "frame", **keys), op("a", "", "work"), op("b"), op("use", "frame")],
    }
    assert [d.tensors[0] for d in with_code(analyze(spec), "idle")] == idle


def test_what_a_loop_uses_is_neither_idle_nor_a_near_miss(analyze):
    tensors = {"x": {"size": 10}, "work": {"size": 100}}
    body = [op("a", "x"), op("b", "", "work"), op("c"), op("d", "x")]
    for steps in (body, body[:2]):
        analysis = analyze({"inputs": ["x"], "tensors": tensors, "ops": [op("loop", body=steps)]})
        assert analysis.peak_bytes == 110
        assert not with_code(analysis, "idle") + with_code(analysis, "near-miss")


def test_a_phase_may_end_before_the_end(analyze):
    analysis = analyze("""
        phases: {forward: [0, end - 2], backward: [end - 1, end]}
        tensors:
          - {name: early, size: 1, exec_order: [0, 3], lifespan: forward}
          - {name: wrong, size: 1, exec_order: [4], lifespan: forward}
          - {name: late, size: 1, exec_order: [4, 5], lifespan: backward}
    """)
    assert [d.tensors for d in with_code(analysis, "lifespan-mismatch")] == [("wrong",)]


@pytest.mark.parametrize("last", [2, 3])
def test_a_window_does_not_cut_a_transfer_short(last, analyze):
    spec = {
        "tensors": {"frame": {"size": 10}, "work": {"size": 100}},
        "ops": [op("dma", "", "frame", until="wait"), op("a", "", "work"), op("b"), op("wait")],
    }
    analysis = analyze(spec, window=(0, last))
    assert (analysis.peak_bytes, analysis.tensors[0].last) == (110, last)


def test_a_window_does_not_free_what_a_running_loop_uses(analyze):
    body = [op("a", "x"), op("b", "", "work"), op("c", "work")]
    tensors = {"x": {"size": 10}, "work": {"size": 100}}
    spec = {"inputs": ["x"], "tensors": tensors, "ops": [op("loop", body=body)]}
    assert analyze(spec, window=(0, 3)).peak_bytes == 110
