"""The text reports, in a terminal and in a pipe."""

import json
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memplan
from memplan.core.abbreviations import Abbreviations
from memplan.reports.blocks import Bar, Column, Table, draw_bar
from memplan.reports.pictures.scene import strided_runs
from memplan.reports.text import Terminal, render_text


@pytest.fixture
def terminal(monkeypatch):
    """Makes reports take standard output for a terminal of this kind."""

    def become(width=80, unicode=True):
        kind = Terminal(width, False, unicode, True)
        monkeypatch.setattr(Terminal, "of", classmethod(lambda cls, stream: kind))

    return become


def section(report, title):
    """The lines of the table under a heading, without its titles."""
    return re.search(rf"^{title}.*\n.*\n((?:  .*\n)*)", report, re.M)[1].splitlines()


def whole_name(run, file, short):
    report = run("analyze", file, "--tensor", short, "--format", "json")
    return json.loads(report.stdout)["tensor"]["name"]


@pytest.mark.parametrize("unicode", [True, False])
def test_a_terminal_shows_names_that_tensor_and_keep_accept(unicode, run, fused, terminal):
    terminal(80, unicode)
    report = run("analyze", fused).stdout
    assert max(map(len, report.splitlines())) <= 80 and ";model/" not in report
    shown = [line.split()[0] for line in section(report, "Offsets")]
    given = [tensor["name"] for tensor in json.loads(fused.read_text())["tensors"]]
    assert [whole_name(run, fused, short) for short in shown] == given[4:] + given[:4]
    kept = json.loads(run("analyze", fused, "--keep", shown[0], "--format", "json").stdout)
    assert [tensor["last"] for tensor in kept["tensors"][4:]] == [4, 2, 3, 4]


@pytest.mark.parametrize("option", ["--tensor", "--keep"])
def test_an_abbreviation_of_several_tensors_or_none_is_refused(option, run, fused):
    several, none = (run("analyze", fused, option, text) for text in ("...Relu...1", "...act...1"))
    assert (several.exit_code, none.exit_code) == (2, 2)
    assert "could be 4 tensors" in several.stderr and "matches no tensor" in none.stderr


PIECES = st.sampled_from(["model", "conv", "1", "11", "_", "/", ";", ".", "...", "*", " ", "x" * 9])


@given(st.lists(st.lists(PIECES, max_size=30).map("".join), max_size=12), st.integers(8, 40))
def test_every_abbreviation_stands_for_its_name_alone(names, width):
    for mark in ("\u2026", "..."):
        abbreviations = Abbreviations(names)
        for name in names:
            assert Abbreviations(names).expand(abbreviations.shorten(name, width, mark)) == [name]


def test_names_of_layers_in_a_grid_keep_the_parts_that_tell_them_apart():
    kinds = "q_proj", "k_proj", "v_proj"
    names = [f"/model/layers.{i}/self_attn/{k}/MatMul_output_0" for i in range(12) for k in kinds]
    assert Abbreviations(names).shorten(names[4], 28, "...") == "...layers.1...k_proj..."


def test_real_models_fit_a_terminal_with_distinct_names(run, public_data, terminal):
    terminal()
    for model in ("pretrainedResnet_quant", "kws_ref_model", "person_detect"):
        file = public_data / "models" / f"{model}.tflite"
        report = run("analyze", file, "--all", "--device", "nrf52840", "--trail").stdout
        assert max(map(len, report.splitlines())) <= 80 and ";" not in "".join(
            rows := [line.split()[0] for line in section(report, "Offsets") if line[2] != " "]
        )
        assert len(set(rows)) == int(re.search(r"Input +(\d+) tensors", report)[1])


@pytest.mark.parametrize("options", [(), ("--overlaps",)])
def test_a_pipe_keeps_names_whole_and_puts_the_figures_first(options, run, fused):
    rows = section(run("analyze", fused, *options).stdout, "Overlapping" if options else "Offsets")
    given = {tensor["name"] for tensor in json.loads(fused.read_text())["tensors"]}
    assert len(rows) >= 3 and {re.search(r"model/\S+", row)[0] for row in rows} <= given
    (column,) = {row.index("model/") for row in rows}
    assert column < 50


def test_a_name_of_any_length_leaves_the_figures_in_place():
    columns = [Column("Tensor", "tensor"), Column("Bytes", "number")]
    lines = "".join(render_text([Table(columns, [["a", "1"], ["b" * 900, "22"]])], Terminal()))
    assert lines.splitlines()[1:] == ["      1  a", "     22  " + "b" * 900]


def test_csv_keeps_the_order_of_the_input(run, fused):
    rows = run("analyze", fused, "--format", "csv").stdout.splitlines()[1:]
    assert ["unmanaged" in row for row in rows] == [True] * 4 + [False] * 4


def test_a_cut_table_says_so_above_and_below(run, write):
    constants = {f"w{i}": {"size": 99 - i, "lifespan": "unmanaged"} for i in range(50)}
    placed = {"a": {"size": 1, "exec_order": 0}, "b": {"size": 2, "exec_order": 0}}
    spec = write(json.dumps({"tensors": constants | placed}))
    report = run("analyze", spec).stdout
    rows = section(report, r"Offsets \(40 of 52\)")
    assert [row.split()[0] for row in rows[:3]] == ["a", "b", "w0"]
    assert "Showing 40 of 52 tensors; the others take no pool memory." in rows[40]
    assert section(run("analyze", spec, "--top", 1).stdout, r"Offsets \(1 of 52\)")[0][2] == "b"


def test_the_first_screen_answers_the_question(run, examples):
    def screen(*arguments):
        return "\n".join(run("analyze", *arguments).stdout.splitlines()[:24])

    assert "What would help" in screen(examples / "mlp-training.yaml", "--budget", "1MiB")
    assert "  Why  " in screen(examples / "dense.tflite", "--device", "rp2040", "--tensor", "input")


def test_a_tensor_tells_its_errors(run, examples):
    report = run("analyze", examples / "unsafe.yaml", "--tensor", "gate").stdout
    assert re.search("Tensor gate\n  Error +'gate' is written in place", report)
    assert section(report, "Unsafe: one overwrites")[0].split()[0] == "h2"
    assert "Shares its buffer" not in report


def test_a_lifetime_bar_stops_at_a_gap(run, examples):
    rows = section(run("analyze", examples / "sharing.yaml").stdout, "Offsets")
    [skip] = [row.split() for row in rows if row.split()[0] == "skip"]
    assert skip[3] == "2,5" and re.fullmatch(r"\.+#+\.+#+\.+", skip[4])
    assert draw_bar(Bar(0, 1000, 1000, spells=[(0, 500), (501, 1000)]), 8, "#", ".") == "####.###"


def test_a_diff_wraps_its_changes_in_a_terminal(run, examples, terminal):
    arguments = "diff", examples / "first.yaml", examples / "sharing.yaml"
    piped = run(*arguments).stdout
    terminal(50)
    report = run(*arguments).stdout
    assert report.split() == piped.split() and max(map(len, report.splitlines())) <= 50


def test_compare_marks_the_planners_of_whole_buffers(run, examples):
    planners = "--planner", "best", "--planner", "tflm"
    report = run("compare", examples / "sharing.yaml", *planners).stdout
    assert re.search(r"best .* optimal\n  tflm .* valid\+\n", report)
    assert "+ planned whole buffers" in report
    assert "+" not in run("compare", examples / "first.yaml", *planners).stdout
    both = run("compare", examples / "sharing.yaml", examples / "first.yaml", *planners).stdout
    assert re.search(r"sharing .* \+[\d,]+\n  first [ *\d,]+\n", both)


def test_offsets_that_use_a_gap_are_not_marked_as_whole_buffers(run, write):
    spec = write("""
        tensors:
          a: {size: 8, exec_order: [0, 2], gaps: [[1, 1]], offset: 0}
          b: {size: 8, exec_order: 1, offset: 0}
    """)
    report = run("compare", spec, "--planner", "tflm").stdout
    assert "optimal\n" in report and "+" not in report


def test_compare_names_the_tensor_that_sets_the_other_planners_peak(run, write):
    spec = write("""
        tensors:
          a: {size: 32, exec_order: 0}
          b: {size: 16, exec_order: 1}
          c: {size: 8, exec_order: 1}
    """)
    report = " ".join(
        run("compare", spec, "--planner", "best", "--against", "basic").stdout.split()
    )
    assert (
        "Cause 'c' (8 B, step 1) sets the peak of basic, at offset 48 above 'b'. The largest hole "
        "below it that is free at all of its steps is 32 B" in report
    )


def test_the_room_below_the_top_tensor_is_free_at_all_of_its_steps(run, write):
    """At each step 40 bytes below it are unused, but only 8 of them at both."""
    spec = write("""
        tensors:
          idle: {size: 8, exec_order: 2}
          a: {size: 32, exec_order: 0}
          b: {size: 32, exec_order: 1}
          top: {size: 16, exec_order: [0, 1]}
    """)
    report = run("compare", spec, "--planner", "best", "--against", "basic").stdout
    assert "all of its steps is 8 B, which is too small for it" in " ".join(report.split())


def test_the_header_names_every_error_and_explains_live_bytes_above_the_peak(run, examples):
    unsafe, sharing = (
        " ".join(run("analyze", examples / f"{name}.yaml").stdout.split())
        for name in ("unsafe", "sharing")
    )
    assert "'h2' too early; 'x' overlaps 'h2' at steps 2-4; 'y' is misaligned Lower" in unsafe
    assert "at the tightest step; this counts twice the 4.50 KiB where an output" in sharing


def test_the_room_in_a_budget_says_which_plan_it_is_for(run, public_data):
    model = public_data / "models" / "vww_96_int8.tflite"
    report = " ".join(
        run("analyze", model, "--device", "nrf52840", "--sdk", "upstream").stdout.split()
    )
    assert "175.6 KiB to spare with this plan, and 157.6 KiB with the file as it is" in report


def test_pictures_tell_how_full_a_roomy_pool_is(run, write):
    spec = write("tensors: {a: {size: 35, exec_order: 0}}")
    run("analyze", spec, "--budget", "1000B", "-o", "map.svg")
    words = " ".join(ET.fromstring(Path("map.svg").read_text()).itertext())
    for shown in (words, run("analyze", spec, "--budget", "1000B", "--map").stdout):
        assert "3.5% full: 35 B of 1000 B" in " ".join(shown.split())


@pytest.mark.parametrize("shape", [[2, 1, 5], [3, 2, 2], [1, 4, 1], [2, 3, 5]])
def test_a_strided_view_is_drawn_as_the_bytes_that_it_touches(shape, write):
    common = {"dtype": "int16", "exec_order": 0}
    view = {"dims": shape, "view": {"of": "x", "start": [0, 0, 0]}}
    tensors = {"x": {"dims": [3, 4, 5], **common}, "v": view | common}
    analysis = memplan.analyze(memplan.load(write(json.dumps({"tensors": tensors}))))
    touched = {0, 1}
    for count, stride in zip(shape, (40, 10, 2), strict=True):
        touched = {byte + stride * i for byte in touched for i in range(count)}
    assert {byte for run in strided_runs(analysis, 1) for byte in range(*run)} == touched
