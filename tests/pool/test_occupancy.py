"""Gaps, trim, trails, scratch and bases, rule by rule, on inputs small enough to work out."""

import json

import numpy as np
import pytest

import memplan
from memplan.core.errors import InputError
from tests.formats.reading import exported, faults_of, meaning, spec_of

NARROWING = """
    tensors:
      - {name: wide, size: 100, exec_order: [0, 1]}
      - {name: slim, size: 10, exec_order: [1, 3], in_place: wide}
      - {name: next, size: 90, exec_order: [2, 3]}
"""
OFFLOADED = """
    tensors:
      - {name: kv, size: 64, exec_order: [0, 1, 4, 5], gaps: [[2, 3]]}
      - {name: tmp, size: 64, exec_order: [2, 3]}
"""


def one_layer(x=None, y=None, op=None, **keys):
    """100 bytes in and 100 out: 110 if the trail counts, and 200 if not."""
    return {
        "inputs": ["x"],
        "outputs": ["y"],
        "tensors": {"x": {"size": 100, **(x or {})}, "y": {"size": 100, **(y or {})}},
        "ops": [
            {"name": "conv", "reads": ["x"], "writes": ["y"], "trail": {"x": 10}, **(op or {})}
        ],
        **keys,
    }


CONV = one_layer()["ops"][0]


def codes(analysis):
    return [found.code for found in analysis.diagnostics if found.severity != "info"]


@pytest.mark.parametrize(
    ("spec", "peak"),
    [
        (one_layer(), 110),
        (one_layer(op={"trail": {"x": -5}}), 100),
        (one_layer(op={"trail": {"x": {"least": 10, "multiple": 8}}}), 116),
        (one_layer(op={"trail": {"x": [{"least": 50}, {"least": -3, "most": -3}]}}), 103),
        (one_layer(alignment=16), 116),
        (one_layer(op={"scratch": 7}), 117),
        (one_layer(outputs=["x", "y"]), 200),
        (one_layer(keep=["x"]), 200),
        (one_layer(x={"lifespan": "max"}), 200),
        (one_layer(y={"lifespan": "max"}), 200),
        (one_layer(op={"reads": ["x", "x"]}), 200),
        (one_layer(ops=[{"name": "loop", "body": [CONV]}]), 200),
        (one_layer(ops=[{"name": "dma", "reads": ["x"], "until": "conv"}, CONV]), 200),
        (one_layer(ops=[{**CONV, "until": "wait"}, {"name": "wait"}]), 200),
        (one_layer(ops=[{"writes": ["y"]}, CONV]), 200),
        (one_layer(y={"pool": "b"}, pools=[{"name": "a"}, {"name": "b"}]), 200),
    ],
)
def test_when_a_trail_counts(spec, peak, analyze):
    analysis = analyze(spec)
    assert (analysis.peak_bytes, analysis.optimal) == (peak, True)
    assert bool(analysis.tensors[1].trails) == (peak < 200)
    assert memplan.simulate(analysis).clean


@pytest.mark.parametrize("unmanaged", ["x", "y"])
def test_an_unmanaged_tensor_has_no_part_in_a_trail(unmanaged, analyze):
    analysis = analyze(one_layer(**{unmanaged: {"lifespan": "unmanaged"}}))
    assert analysis.peak_bytes == 100
    assert memplan.simulate(analysis).clean


def test_a_strided_view_trails_nothing(analyze):
    spec = one_layer()
    spec["tensors"]["base"] = {"dims": [10, 20], "dtype": "int8"}
    spec["tensors"]["x"] = {"dims": [10, 10], "view": {"of": "base", "start": [0, 0]}}
    assert analyze(spec).peak_bytes == 300


def test_an_input_stays_clear_of_the_parts_that_are_already_written(analyze):
    spec = """
        trim: true
        inputs: [x]
        outputs: [cat]
        tensors:
          x: {size: 100, offset: %d}
          cat: {size: 200, offset: 0}
          low: {size: 100, view: cat}
          high: {size: 100, view: {of: cat, start: 100}}
        ops:
          - {writes: [%s]}
          - {reads: [x], writes: [%s], trail: {x: 10}}
    """
    assert analyze(spec % (110, "low", "high")).valid
    assert not analyze(spec % (10, "high", "low")).valid


@pytest.mark.parametrize("size", [100, 200_000])
@pytest.mark.parametrize("distance", [-7, 0, 10])
def test_one_byte_too_close_is_an_overlap_and_corrupts(distance, size, analyze):
    def at(lead):
        x, y = {"size": size, "offset": 50 + lead}, {"size": size, "offset": 50}
        return analyze(one_layer(x, y, {"trail": {"x": distance}}))

    assert at(distance).valid and memplan.simulate(at(distance)).overlapped_writes == 1
    assert memplan.simulate(at(distance)).clean
    close = at(distance - 1)
    (message,) = (found.message for found in close.diagnostics if found.code == "overlap")
    assert f"by {distance - 1} byte" in message and f"needs {distance} bytes or more" in message
    assert "operator 'conv'" in message
    (found,) = memplan.simulate(close).corruptions
    assert (found.victim, found.writer, found.step) == ("x", "y", 1)


@pytest.mark.parametrize(
    ("gaps", "steps", "victim"),
    [("2-4", "2,4", None), ("2-4", "2,5", "tmp"), ("2-4", "1,4", "kv"), ("2-4@63:64", "2,4", "kv")],
)
def test_a_use_of_bytes_that_a_gap_does_not_free_corrupts(gaps, steps, victim):
    trace = f"id,lower,upper,size,gaps,offset\nkv,0,6,64,{gaps},0\ntmp,{steps},64,,0\n"
    analysis = memplan.verify(spec_of(trace, "t.csv"))
    found = memplan.simulate(analysis).corruptions
    assert analysis.valid == (victim is None)
    assert victim in [each.victim for each in found] if victim else not found
    assert all(each.writer for each in found)


def test_gaps_in_a_trace_follow_its_last_column():
    exclusive = spec_of("id,lower,upper,size,gaps\na,0,9,8,2-4 5-7@1:3\n", "t.csv")
    inclusive = spec_of("id,start,end,size,gaps\na,0,8,8,2-3 5-6@1:3\n", "t.csv")
    assert exclusive.tensors[0].gaps == inclusive.tensors[0].gaps == ((2, 3, 0, 0), (5, 6, 1, 3))
    assert "a,0,9,8,2-4 5-7@1:3\n" in exported(memplan.analyze(inclusive), "csv")


def test_a_gap_frees_nothing_while_another_member_is_live(analyze):
    spec = OFFLOADED + "      - {name: row, size: 8, view: kv, exec_order: [1, 4]}\n"
    assert analyze(spec).peak_bytes == 128
    assert (
        analyze(spec.replace("64, exec_order: [2", "56, exec_order: [2"), trim=True).peak_bytes
        == 64
    )


def test_a_views_gap_does_not_give_away_the_rest_of_its_base(analyze):
    analysis = analyze("""
        tensors:
          - {name: base, size: 64, exec_order: 0}
          - {name: low, size: 32, view: base, exec_order: [1, 4], gaps: [[2, 3]]}
          - {name: high, size: 32, view: {of: base, start: 32}, exec_order: 5}
          - {name: tmp, size: 64, exec_order: [2, 3]}
    """)
    assert analysis.peak_bytes == 96 and memplan.simulate(analysis).clean


def test_trimmed_pieces_are_padded(analyze):
    analysis = analyze(NARROWING.replace("100,", "100, pad_to: 32,"), trim=True)
    wide = analysis.tensors[0]
    assert [(*box[:2], box.stop - wide.offset) for box in wide.pieces] == [(0, 1, 128), (2, 3, 32)]


def test_other_planners_take_whole_buffers_and_prove_nothing(analyze):
    analysis = analyze(OFFLOADED, "skyline", budget=64)
    assert (analysis.peak_bytes, analysis.verdict, analysis.optimal) == (128, "not found", False)
    assert "whole-buffers" in [found.code for found in analysis.diagnostics]


def test_trim_is_advised_and_recorded(run, write):
    write(NARROWING)
    report = json.loads(run("analyze", "spec.yaml", "--budget", 100, "--format", "json").stdout)
    assert [(a["code"], a["peak_bytes"], a["fits"]) for a in report["advice"]] == [
        ("trim", 100, True)
    ]
    check = "check", "spec.yaml", "--baseline", "b.json"
    assert run(*check, "--trim", "--update").exit_code == run(*check, "--trim").exit_code == 0
    assert "trim is false, and was true" in run(*check).output


def test_reports_show_pieces_and_trails(run, examples):
    def shown(*options):
        return " ".join(run("analyze", examples / "sharing.yaml", *options).stdout.split())

    rows = {row["name"]: row for row in json.loads(shown("--format", "json"))["tensors"]}
    at = rows["skip"]["offset"]
    assert rows["skip"]["pieces"] == [{"steps": [s, s], "bytes": [at, at + 1536]} for s in (2, 5)]
    assert rows["features"]["trails"] == [{"tensor": "image", "distance": 512}]
    assert rows["image"].keys().isdisjoint({"pieces", "trails"})
    assert "trails image" in shown() and "output over its input" in shown("--map")
    assert f"Holds bytes [{at}, {at + 1536}) at step 2" in shown("--tensor", "skip")
    assert "skip" not in shown("--step", 4) and "wide holds only 1 KiB" in shown("--step", 5)
    assert "skip is away at steps 3-4" in shown("--format", "svg")


def test_a_saved_report_keeps_them_for_diff(run, write, examples):
    example = examples / "sharing.yaml"
    write(example.read_text().replace("trim: true", "trim: false"))
    run("analyze", example, "-o", "new.json")
    assert "No tensor differs" in run("diff", example, "new.json").stdout
    report = json.loads(run("diff", "spec.yaml", "new.json", "--format", "json").stdout)
    assert [(c["name"], c["kinds"][0]) for c in report["changes"]] == [("wide", "pieces")]
    parts = (report[f"{key}_bytes"] for key in ("tensors", "shift", "holes"))
    assert sum(parts) == report["change_bytes"] < 0
    assert '"safe":false' not in run("diff", "spec.yaml", "new.json", "--format", "html").stdout


def test_yaml_keeps_every_key(analyze):
    leads = [{"least": 0, "most": 0}, {"least": 16, "multiple": 4}]
    spec = one_layer(
        x={"gaps": [{"steps": [5, 6], "holds": [1, 2]}, [8, 9]]},
        op={"trail": {"x": leads}, "scratch": 4, "cost": 0},
        trim=True,
        pools=[{"name": "a", "base": 4}],
    )
    analysis = analyze(spec)
    again = spec_of(exported(analysis, "yaml"))
    assert meaning(again) == meaning(analysis.spec) and again.trim and again.ops[0].cost == 0


def test_a_header_claims_only_the_alignment_that_its_base_has(analyze):
    analysis = analyze(one_layer(pools=[{"name": "a", "base": 0x20000004, "alignment": 16}]))
    header = exported(analysis, "c-header")
    assert [row.offset for row in analysis.tensors] == [28, 12]
    assert "ARENA_BASE 0x20000004u" in header and "ARENA_ALIGNMENT 4u" in header
    assert "may trail x by 10 bytes or more" in header


def test_the_tensor_pool_takes_them_all():
    pool = memplan.TensorPool(pools=[memplan.PoolSpec("a", alignment=16, base=4)], trim=True)
    x = pool.request_tensor("x", size=64, exec_order=[0, 1])
    pool.request_tensor("y", size=64, exec_order=[1, 2, 5], trail={"x": 16}, gaps=[(3, 4)])
    pool.request_tensor("z", size=64, exec_order=[3, 4])
    assert pool.finalize().peak_bytes == 12 + 80
    pool.allocate()
    assert np.asarray(x).ctypes.data % 16 == 0
    with pytest.raises(InputError, match="a gap of 'w' is"):
        memplan.TensorPool().request_tensor("w", size=1, exec_order=0, gaps=[(3, 2)])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (one_layer(x={"gaps": [[1, 2]]}), "'x' is used at step 1, inside its gap at steps 1-2"),
        (one_layer(x={"gaps": [[3, 2]]}), "not a range of steps"),
        (one_layer(x={"gaps": [{"steps": [2, 3], "holds": [0, 101]}]}), "cannot hold the bytes"),
        (one_layer(y={"gaps": [[2, 2]]}, ops=[CONV, {}]), "is an output"),
        (one_layer(x={"gaps": [[2, 2]]}, ops=[{**CONV, "until": "op3"}, {}, {}]), "a transfer"),
        (one_layer(op={"trail": {"y": 0}}), "'y', which the operator does not read"),
        (one_layer(op={"writes": ["x", "y"]}), "needs one output"),
        (one_layer(op={"trail": {"x": [0, 8]}}), "must be a mapping"),
        (one_layer(op={"trail": {"x": {"least": 8, "most": 0}}}), "'most' below its 'least'"),
        (one_layer(op={"trail": 8}), "not a mapping"),
        (one_layer(y={"trail": {"z": 0}}), "no tensor has that name"),
        (one_layer(ops=[{**CONV, "scratch": 1}] * 2), "several operators with 'scratch'"),
    ],
)
def test_faults_have_a_place_a_cause_and_a_remedy(spec, words):
    (fault,) = faults_of(json.dumps(spec, indent=1))
    assert words in fault and not fault.startswith("1:")


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("2-4@0:9,", "not within the buffer's size"),
        ("4-9,", "not a range within the buffer's life"),
        ("4-2,", "not a range within the buffer's life"),
        ("04-Feb,", "gaps:"),
        (",b", "not a trail"),
        (",b@1", "no tensor has that name"),
    ],
)
def test_faults_in_a_trace(cells, words):
    (fault,) = faults_of(f"id,lower,upper,size,gaps,trail\na,0,6,8,{cells}\n", "t.csv")
    assert words in fault and fault.startswith("2:")


@pytest.mark.parametrize("to", ["csv", "yaml"])
def test_an_export_with_nothing_in_it_reads_back(to, analyze):
    trace = exported(analyze("tensors: [{name: w, size: 8, lifespan: unmanaged}]"), "csv")
    again = exported(memplan.analyze(spec_of(trace, "t.csv")), to)
    analysis = memplan.analyze(spec_of(again, f"t.{to}"))
    assert analysis.peak_bytes == 0 and codes(analysis) == ["empty"]


READ, OVERWRITE = {"reads": ["x"]}, {"name": "last", "writes": ["y"]}


@pytest.mark.parametrize(
    ("ops", "is_safe"),
    [
        ([{"body": [READ, OVERWRITE]}], False),
        ([{"body": [{"body": [READ]}, OVERWRITE]}], False),
        ([{"body": [{**READ, **OVERWRITE}]}], False),
        ([{**READ, "until": "last"}, OVERWRITE], False),
        ([{"body": [READ]}, OVERWRITE], True),
        ([{**READ, "until": "wait"}, {"name": "wait"}, OVERWRITE], True),
    ],
)
def test_a_write_in_place_waits_for_the_end_of_a_body_or_a_transfer(ops, is_safe, analyze):
    analysis = analyze(one_layer(y={"in_place": "x"}, ops=ops))
    assert codes(analysis) == ["clobber"] * (not is_safe)
    assert memplan.simulate(analysis).clean == is_safe


@pytest.mark.parametrize(
    ("ops", "outputs", "warns"),
    [
        ([{"writes": ["u"]}, {"writes": ["v"]}, {"reads": ["u", "v"]}], [], True),
        ([{"writes": ["u"]}, {"reads": ["u"], "writes": ["v"]}], ["u", "v"], True),
        ([{"writes": ["u"]}, {"body": [{"reads": ["u"], "writes": ["v"]}]}], ["v"], True),
        ([{"writes": ["u"]}, {"reads": ["u"], "writes": ["v"]}], ["v"], False),
        ([{"writes": ["u"]}, {"writes": ["v"]}, {"reads": ["v"], "writes": ["u"]}], ["u"], False),
        ([{"writes": ["u"]}, {"writes": ["v"], "aliasing": "reshape"}], ["u", "v"], False),
    ],
)
def test_a_write_over_a_twin_that_is_still_needed(ops, outputs, warns, analyze):
    tensors = {"b": {"size": 8}, "u": {"size": 4, "view": "b"}, "v": {"size": 4, "view": "b"}}
    analysis = analyze({"tensors": tensors, "ops": ops, "outputs": outputs})
    assert ("view-overlap" in codes(analysis)) == warns and analysis.valid


def test_a_saving_that_needs_another_order_says_so(run, write):
    """With `part` written last, only `trim` frees the other half of `whole` while `wide` lives."""
    spec = """
        tensors:
          whole: {size: 200}
          early: {size: 100, view: whole}
          part: {size: 100, view: {of: whole, start: 100}}
          wide: {size: 100}
        ops:
          - {writes: [early]}
          - {writes: [part]}
          - {reads: [early], writes: [wide]}
          - {reads: [whole]}
    """
    text = " ".join(run("analyze", write(spec), "--trim", "--reorder").stdout.split())
    assert "peak 200 B" in text and "--trim saves nothing without --reorder" in text
    assert "peak 300 B" in run("analyze", write(spec), "--reorder").stdout
