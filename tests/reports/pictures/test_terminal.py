import json
import re
import subprocess
import sys

import pytest
from rich.cells import cell_len

import memplan
from memplan.reports.pictures.chart import chart_blocks
from memplan.reports.pictures.grid import map_blocks
from memplan.reports.text import Terminal, render_text


def section(report, title):
    return re.search(rf"^{title}\n(.*?)(?:\n\n|\Z)", report, re.M | re.S)[1].splitlines()


def cells(lines):
    """The rows of a drawing from the bottom up, without its axes."""
    return [line[14:].ljust(66) for line in lines if line[13:14] == "|"][::-1]


def test_the_chart_follows_the_answer_and_marks_the_peak(run, pinned):
    report = run("analyze", pinned).stdout
    assert report.startswith("pinned: peak 1 KiB") and "\nMap" not in report
    assert section(report, "Live bytes over time") == [
        "       768 B |        ########                ################",
        "             |        ########................################",
        "             |        ########::::::::::::::::################::::::::::::::::",
        "             |::::::::########::::::::::::::::################::::::::::::::::",
        "           0 +------------^---------------------------------------------------",
        "        step      0       1 (peak)        3       4       5       6       7",
    ]


def test_a_spike_of_one_step_is_never_lost(run, write):
    rows = "".join(f"t{i},{i * 100},{i * 100 + 100},8\n" for i in range(100))
    trace = write(f"id,lower,upper,size\n{rows}spike,5051,5052,800\n", "trace.csv")
    chart = section(run("analyze", trace).stdout, "Live bytes over time")
    assert chart[0].count("#") == 1 and chart[0].index("#") == chart[4].index("^")
    assert " " not in cells(chart)[0]


def test_each_cell_of_the_map_is_filled_exactly_if_a_tensor_is_there(run, pinned):
    rows = cells(section(run("analyze", pinned, "--map").stdout, "Map"))
    tensors = json.loads(run("analyze", pinned, "--format", "json").stdout)["tensors"][:4]
    for row, line in enumerate(rows):
        address = int((row + 0.5) * 1024 / len(rows))
        for step in range(8):
            used = any(
                t["first"] <= step <= t["last"] and 0 <= address - t["offset"] < t["size"]
                for t in tensors
            )
            assert line[8 * step : 8 * step + 8].isspace() != used
    assert all(f" {t['name']} " in "".join(rows) for t in tensors)
    assert rows[4][8] != rows[5][8], "touching boxes differ without colour"


def test_one_unsafe_byte_shows_on_the_map(run, write):
    spec = write(
        """
        tensors:
          - {name: a, size: 100000, offset: 0, exec_order: [0, 500]}
          - {name: b, size: 100000, offset: 99999, exec_order: [500, 999]}
        """
    )
    drawing = section(run("analyze", spec, "--map").stdout, "Map")
    assert "".join(cells(drawing)).count("X") == 1 and "X  unsafe" in drawing[-1]


def test_each_pool_has_its_own_pictures(run, pooled):
    report = run("analyze", pooled, "--map").stdout
    assert "budget 1 KiB" in section(report, "Map of sram")[-1]
    assert " y " in "".join(section(report, "Map of psram"))
    assert section(report, "Map of spare") == ["No tensor takes memory here."]
    assert re.findall("Live bytes over time in (.*)", report) == ["sram", "psram"]


def test_far_steps_and_offsets_keep_their_boxes(run, vast):
    drawing = "\n".join(section(run("analyze", vast, "--map").stdout, "Map"))
    assert all(words in drawing for words in ("near", "far1", "far2", "not to scale"))


@pytest.mark.parametrize("width", [40, 80, 200])
@pytest.mark.parametrize("unicode", [False, True])
def test_pictures_fit_the_terminal(examples, write, vast, empty, pooled, width, unicode):
    names = ["x" * 300, "漢字" * 40 if unicode else "y", "\x1b[2J"]
    tensors = [{"name": name, "size": 8, "exec_order": [i, 9]} for i, name in enumerate(names)]
    odd = write(json.dumps({"tensors": tensors}), "odd.json")
    usual = [examples / f"{name}.yaml" for name in ("resnet18", "transformer", "unsafe")]
    for path in [odd, vast, empty, pooled, *usual]:
        analysis = memplan.analyze(memplan.load(path), "skyline")
        blocks = [*chart_blocks(analysis), *map_blocks(analysis)]
        plain = "".join(render_text(blocks, Terminal(width, False, unicode)))
        assert max(map(cell_len, plain.splitlines())) <= width, path
        assert "\x1b" not in plain and (unicode or plain.isascii())
        painted = "".join(render_text(blocks, Terminal(width, True, unicode)))
        assert re.sub(r"\x1b\[[0-9;]*m", "", painted).split() == plain.split()


def test_no_name_can_end_the_markdown_fence(run, write):
    spec = write('tensors: [{name: "````", size: 8, exec_order: [0, 1]}]')
    report = run("analyze", spec, "--map", "--format", "markdown").stdout
    assert re.search(r"### Map\n\n`````text\n.* ```` .*\n`````\n", report, re.S)


def test_a_text_report_loads_neither_svg_nor_html(pinned):
    command = [sys.executable, "-X", "importtime", "-m", "memplan", "analyze", pinned, "--map"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pictures.grid" in imports and not re.search(r"pictures\.(svg|page)", imports)


def test_a_tensor_inside_another_has_its_own_name_there(run, write):
    spec = write("""
        tensors:
          inner: {size: 64, offset: 64, exec_order: [1, 2]}
          outer: {size: 192, offset: 0, exec_order: [0, 3]}
    """)
    report = run("analyze", spec, "--map").stdout
    assert "X inner X" in report and "X outer" not in report and " outer " in report
