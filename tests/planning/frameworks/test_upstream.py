"""Offsets that the frameworks' own tests expect, and cases worked by hand from their rules."""

import pytest

import memplan
from memplan.planning.layout import run_planner
from memplan.planning.planner import RefusalError
from memplan.planning.planners import get_planner
from memplan.planning.planners.frameworks import FRAMEWORKS


def plan(name, buffers, **columns):
    """Buffers are (size, first, last)."""
    size, first, last = zip(*buffers, strict=True)
    return run_planner(get_planner(name), memplan.Problem(first, last, size, **columns))


def from_events(text):
    """`n:s` claims s bytes for tensor n, and `-n` releases it."""
    events = text.split()
    return [
        (int(size), time, events.index(f"-{n}") if f"-{n}" in events else len(events))
        for time, (n, _, size) in enumerate(event.partition(":") for event in events)
        if size
    ]


@pytest.mark.parametrize(
    ("name", "events", "offsets"),
    [
        ("basic", "0:10 1:20 2:30", [0, 10, 30]),
        (
            "onert-first-fit",
            "0:10 1:20 2:30 -0 3:20 4:5 5:10 6:5 -2 7:35 8:10 -4 9:10 10:10",
            [0, 10, 30, 60, 0, 80, 5, 90, 30, 40, 50],
        ),
        (
            "onert-wic",
            "0:20 1:5 -0 2:10 -1 3:10 -2 4:10 -3 5:20 -4 6:20 -5",
            [0, 20, 0, 10, 20, 0, 20],
        ),
    ],
)
def test_onerts_own_tests(name, events, offsets):
    assert plan(name, from_events(events)).offsets.tolist() == offsets


def test_tflite_micros_own_test():
    layout = plan("tflm", [(10, 0, 1), (20, 1, 2), (30, 2, 3), (40, 3, 4), (50, 0, 1)])
    assert (layout.offsets.tolist(), layout.peak_bytes) == ([50, 70, 40, 0, 0], 90)


def test_nntrainers_own_tests():
    together, apart = [(3, 0, 1), (9, 0, 1), (5, 0, 1)], [(3, 0, 0), (9, 1, 1), (5, 2, 2)]
    assert [plan(name, together).peak_bytes for name in ("basic", "nntrainer-v1")] == [17, 17]
    assert [plan(name, apart).peak_bytes for name in ("basic", "nntrainer-v1")] == [17, 9]


def test_nntrainer_v3_can_be_worse_than_v1():
    buffers = [(8, 0, 0), (4, 0, 2), (4, 1, 2), (8, 2, 3)]
    assert plan("nntrainer-v1", buffers).offsets.tolist() == [0, 8, 12, 0]
    assert plan("nntrainer-v3", buffers).offsets.tolist() == [0, 8, 0, 12]


def test_nntrainer_v2_overlaps_and_the_verifier_says_so():
    layout = plan("nntrainer-v2", [(8, 2, 3), (4, 1, 2)], weight_gradient=True)
    assert (layout.offsets.tolist(), layout.valid) == ([0, 0], False)


def test_executorch_prefers_an_idle_bucket_to_room_inside_an_earlier_one():
    buffers = [(64, 0, 0), (48, 0, 0), (32, 1, 2), (16, 2, 2), (16, 2, 2)]
    assert plan("executorch", buffers).offsets.tolist() == [0, 64, 0, 32, 64]


GRAPH = """
    inputs: [x]
    outputs: [y]
    tensors: {x: {size: 100}, a: {size: 10}, unread: {size: 20}, b: {size: 200}, y: {size: 30}}
    ops:
      - {name: one, reads: [x], writes: [a, unread]}
      - {name: two, reads: [a], writes: [b]}
      - {name: three, reads: [b], writes: [y]}
"""


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("greedy-by-size", 200 + 30),
        ("onert-wic", 200 + 30 + 20),
        ("tflm", 208 + 32),
        ("executorch", 208 + 32 + 16),
        ("litert", 128 + 256 + 64 + 20),
    ],
)
def test_a_frameworks_rounding_and_holding_count_in_its_peak_but_not_the_bound(write, name, peak):
    analysis = memplan.analyze(memplan.load(write(GRAPH)), name)
    assert (analysis.peak_bytes, analysis.lower_bound_bytes, analysis.valid) == (peak, 230, True)


def test_a_pin_off_the_frameworks_alignment_is_refused_by_name(write):
    spec = memplan.load(write("tensors: {a: {size: 4, exec_order: 0, offset: 16}}"))
    assert memplan.analyze(spec, "tflm").tensors[0].offset == 16
    with pytest.raises(RefusalError, match=r"pin of 'a' at offset 16 .* 64 bytes"):
        memplan.analyze(spec, "litert")


def test_each_states_its_framework_and_where_it_can_differ():
    assert len({planner.name for planner in FRAMEWORKS}) == 12
    assert all("commit" in planner.framework and planner.differences for planner in FRAMEWORKS)


def test_executorch_sets_the_largest_body_aside_for_the_whole_run(tmp_path):
    """Upstream plans each body alone, and starts a graph's buckets above the largest."""
    path = tmp_path / "branches.yaml"
    path.write_text(
        """
        inputs: [x]
        outputs: [y]
        tensors:
          x: {size: 1024}
          small: {size: 16}
          then: {size: 256}
          else: {size: 64}
          nested: {size: 320}
          y: {size: 16}
        ops:
          - {name: shrink, reads: [x], writes: [small]}
          - name: if
            reads: [small]
            writes: [y]
            body:
              - {reads: [small], writes: [then]}
              - {reads: [then]}
              - {name: loop, writes: [else], body: [{reads: [small], writes: [nested]}]}
        """
    )
    spec = memplan.load(path)
    analysis = memplan.analyze(spec, planner="executorch")
    assert analysis.valid
    assert analysis.peak_bytes == max(256, 320 + 64) + 1024 + 16
    assert memplan.analyze(spec).peak_bytes == 1024 + 16
