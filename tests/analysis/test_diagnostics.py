import copy
import random

import pytest

from memplan.analysis.neighbours import explain_tensor, overlapping_pairs, previous_holders


def found(analysis, code):
    return [diagnostic for diagnostic in analysis.diagnostics if diagnostic.code == code]


def random_spec(seed):
    rng = random.Random(seed)
    return {
        "window": [0, 11],
        "tensors": {
            f"t{i}": {
                "size": rng.randint(1, 99),
                "exec_order": sorted(rng.sample(range(12), rng.randint(1, 3))),
            }
            for i in range(rng.randint(2, 9))
        },
    }


def live_bytes(spec):
    return max(
        sum(
            t["size"]
            for t in spec["tensors"].values()
            if min(t["exec_order"]) <= step <= max(t["exec_order"])
        )
        for step in range(12)
    )


def test_following_the_advice_lowers_live_bytes_by_exactly_what_it_says(analyze):
    applied = {"near-miss": 0, "idle": 0}
    for seed in range(120):
        spec = random_spec(seed)
        analysis = analyze(spec)
        assert analysis.live_bytes == live_bytes(spec)
        for advice in found(analysis, "near-miss") + found(analysis, "idle"):
            changed = copy.deepcopy(spec)
            tensor = changed["tensors"][advice.tensors[0]]
            orders, (first, last) = tensor["exec_order"], advice.steps
            if advice.code == "near-miss":
                orders[-1] -= 1
            else:
                tensor["exec_order"] = [step for step in orders if step <= first]
                changed["tensors"]["back"] = tensor | {
                    "exec_order": [s for s in orders if s >= last]
                }
            assert 0 < advice.saving_bytes == analysis.live_bytes - live_bytes(changed)
            assert analyze(changed).live_bytes == live_bytes(changed)
            applied[advice.code] += 1
    assert min(applied.values()) > 20


def test_an_operators_own_input_and_output_are_no_near_miss(analyze):
    analysis = analyze("""
        inputs: [x]
        outputs: [y]
        tensors: {x: {size: 8}, y: {size: 8}}
        ops: [{name: relu, reads: [x], writes: [y]}]
    """)
    assert [(d.code, d.tensors) for d in analysis.diagnostics] == [("peak", ("x", "y"))]


def test_a_trace_says_nothing_of_uses_so_nothing_in_it_is_idle(run, write):
    write("id,lower,upper,size\na,0,10,64\nb,4,6,64\n", "trace.csv")
    assert "idle" not in run("analyze", "trace.csv").stdout
    assert "peak 128 B" in run("analyze", "trace.csv", "--window", "0:5").stdout


@pytest.mark.parametrize(
    ("old", "others", "keep", "victim"),
    [
        ("exec_order: [0, 1]", "", (), None),
        ("exec_order: [0, 1]", "", "old", "old"),
        ("exec_order: [0, 1], lifespan: max", "", (), "old"),
        ("exec_order: [0, 1]", "v: {size: 4, view: old, exec_order: [2]}", (), "v"),
        ("exec_order: [0, 1]", "v: {size: 4, view: new, exec_order: [2]}", (), None),
        ("exec_order: [2]", "", (), "old"),
        ("exec_order: [0, 1]", "twin: {size: 8, in_place: old, exec_order: [1]}", (), "new"),
        ("exec_order: [0, 1]", "next: {size: 8, in_place: new, exec_order: [2, 3]}", (), None),
    ],
)
def test_clobbers(old, others, keep, victim, analyze):
    analysis = analyze(
        f"""
        tensors:
          old: {{size: 8, {old}}}
          new: {{size: 8, in_place: old, exec_order: [1, 2]}}
          {others}
        """,
        keep=keep,
    )
    assert [d.tensors[1] for d in found(analysis, "clobber")] == ([victim] if victim else [])
    assert analysis.valid == analysis.passed == (victim is None)


def test_what_a_body_uses_from_outside_lives_until_it_ends(analyze):
    analysis = analyze("""
        inputs: [x]
        outputs: [y]
        tensors: {x: {size: 8}, v: {size: 4, view: x}, t: {size: 8}, u: {size: 8}, y: {size: 8}}
        ops:
          - name: loop
            body:
              - {name: a, reads: [v], writes: [t]}
              - {name: b, reads: [t], writes: [u]}
              - {name: c, reads: [u], writes: [y]}
    """)
    assert [(t.first, t.last) for t in analysis.tensors] == [(0, 4), (2, 4), (2, 3), (3, 4), (4, 4)]


def test_lifespan_mismatch(analyze):
    analysis = analyze("""
        phases: {forward: [0, 2], backward: [3, end]}
        tensors:
          wrong: {size: 8, exec_order: [1, 4], lifespan: forward}
          right: {size: 8, exec_order: [1, 4], lifespan: [forward, calc_gradient]}
    """)
    assert [(d.tensors, d.steps) for d in found(analysis, "lifespan-mismatch")] == [
        (("wrong",), (4, 4))
    ]


@pytest.mark.parametrize(("start", "warned"), [(2, False), (1, True), (0, False)])
def test_views_that_overlap_in_part_are_told_from_interleaved_ones(start, warned, analyze):
    analysis = analyze(f"""
        outputs: [whole]
        tensors:
          whole: {{dims: [4, 4]}}
          left: {{dims: [4, 2], view: {{of: whole, start: [0, 0]}}}}
          right: {{dims: [4, 2], view: {{of: whole, start: [0, {start}]}}}}
        ops: [{{writes: [left]}}, {{writes: [right]}}]
    """)
    assert bool(found(analysis, "view-overlap")) == warned
    assert not found(analysis, "unused")


def test_a_tensor_that_is_never_used_gets_a_warning_and_no_memory(analyze):
    analysis = analyze("tensors: {a: {size: 8, exec_order: []}, b: {size: 4, exec_order: 0}}")
    assert (analysis.peak_bytes, found(analysis, "unused")[0].tensors) == (4, ("a",))


def test_fragmentation_is_split_and_its_recovery_is_real(analyze):
    spec = """
        alignment: 16
        tensors:
          - {name: a, size: 20, exec_order: [0]}
          - {name: b, size: 32, exec_order: [0]}
          - {name: c, size: 16, exec_order: [1]}
    """
    (diagnostic,) = found(analyze(spec, "basic"), "fragmentation")
    assert diagnostic.bytes == (analyze(spec).peak_bytes, 80) == (52, 80)
    assert "12 B of alignment and 16 B of holes" in diagnostic.message
    assert "--planner best recovers 28 B" in diagnostic.message


@pytest.mark.parametrize(
    ("planner", "budget", "verdict"),
    [("best", 8, "fits"), ("best", 7, "cannot fit"), ("basic", 8, "not found")],
)
def test_budget_verdicts(planner, budget, verdict, analyze):
    spec = "tensors: {a: {size: 8, exec_order: 0}, b: {size: 8, exec_order: 1}}"
    analysis = analyze(spec, planner, budget)
    assert (analysis.verdict, analysis.passed) == (verdict, verdict == "fits")


@pytest.mark.parametrize("seed", range(15))
def test_neighbours_agree_with_a_pairwise_look(seed, analyze):
    analysis = analyze(random_spec(seed))
    rows = analysis.tensors
    pairs = [frozenset(pair[:2]) for pair in overlapping_pairs(analysis)]
    holders = previous_holders(analysis, range(len(rows)))
    assert len(pairs) == len(set(pairs))
    for i, row in enumerate(rows):
        story = explain_tensor(analysis, row.name)
        others = [other for other in rows if other is not row]
        together = {o for o in others if o.first <= row.last and row.first <= o.last}
        sharing = {
            o for o in others if o.offset < row.offset + row.size and row.offset < o.offset + o.size
        }
        assert set(story.live_with) == together
        assert {o for o in others if frozenset((o.name, row.name)) in pairs} == together
        assert set(story.before) == {o for o in sharing if o.last < row.first}
        assert set(story.after) == {o for o in sharing if o.first > row.last}
        assert rows[holders[i]] in story.before if story.before else i not in holders


@pytest.mark.parametrize("order", [0, 2, 99, "end"])
def test_an_output_may_get_its_value_from_an_order_at_any_step(order, analyze):
    spec = {"outputs": ["t"], "tensors": {"t": {"size": 8, "exec_order": [order]}}}
    assert analyze(spec).peak_bytes == 8
