"""The SVG and the page as files, which needs no browser."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[3]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def figure(run):
    return lambda *more: ElementTree.fromstring(run("analyze", *more, "--format", "svg").stdout)


def texts(svg):
    return [text.text for text in svg.iter(f"{SVG}text")]


def boxes(svg):
    """Each rectangle that has a tip, by the tip's first word."""
    return {
        tip.partition(":")[0]: [float(rect.get(key)) for key in ("x", "y", "width", "height")]
        for rect in svg.iter(f"{SVG}rect")
        if (tip := rect.findtext(f"{SVG}title"))
    }


def test_boxes_and_limits_are_drawn_to_scale(figure, pinned):
    svg = figure(pinned, "--budget", "768")
    drawn = boxes(svg)
    x, y, width, height = drawn["input"]
    step, byte, floor = width / 2, height / 256, y + height
    for name, (first, count, offset, size) in {
        "hidden": (1, 5, 256, 512),
        "late": (6, 2, 0, 128),
        "top": (4, 4, 768, 256),
    }.items():
        expected = [x + first * step, floor - (offset + size) * byte, count * step, size * byte]
        assert drawn[name] == pytest.approx(expected, abs=0.05)
    budget = next(line for line in svg.iter(f"{SVG}line") if line.get("stroke") == "#cf1124")
    assert float(budget.get("y1")) == pytest.approx(floor - 768 * byte, abs=0.05)
    assert {*drawn, "budget 768 B", "512 B", "Offset", "Step", "lifespan forward"} <= {*texts(svg)}


def test_errors_are_marked(figure, examples):
    svg = figure(examples / "unsafe.yaml")
    drawn = boxes(svg)
    assert drawn["overlap"] == drawn["h2"] and drawn["misaligned"] == drawn["y"]
    assert "clobber" in drawn and "unsafe" in texts(svg)


def test_pools_groups_and_steps_are_named(figure, pooled):
    expected = {"sram: 1 KiB of 1 KiB", "psram: 4 KiB", "h → act", "half", "relu"}
    assert expected <= set(texts(figure(pooled)))


def test_far_boxes_stay_apart(figure, vast):
    drawn = boxes(figure(vast))
    x, y, width, height = drawn["far1"]
    assert min(width, height) > 100
    assert drawn["far2"] == pytest.approx([x + width, y, width, height], abs=0.05)


def test_an_empty_layout_says_so(figure, empty):
    assert "No tensor takes memory here." in texts(figure(empty))


def test_names_stay_text(figure, write):
    tensors = [{"name": '<script a="&">\0\ufffe', "size": 8, "exec_order": 0}]
    svg = figure(write(json.dumps({"name": "</svg>", "tensors": tensors}), "spec.json"))
    assert '<script a="&">\\x00\\ufffe' in texts(svg) and not list(svg.iter(f"{SVG}script"))


@pytest.mark.parametrize(("name", "start"), [("map.svg", "<svg"), ("map.HTML", "<!doctype html>")])
def test_the_suffix_picks_the_format_and_the_bytes_repeat(run, pooled, name, start):
    run("analyze", pooled, "-o", name)
    written = Path(name).read_text("utf-8")
    assert written.startswith(start) and written.isascii()
    assert run("analyze", pooled, "--format", name[4:]).stdout == written


def test_the_picture_in_the_docs_is_current(run):
    manual = (ROOT / "docs" / "pictures.md").read_text("utf-8")
    command = re.search(r"^memplan .* -o docs/images/.*", manual, re.M)[0]
    _, verb, file, *options, _, picture = shlex.split(command)
    made = run(verb, ROOT / file, *options, "--format", "svg").stdout
    assert made == (ROOT / picture).read_text("utf-8"), f"Draw it again: {command}"


def test_the_label_of_an_overlapped_tensor_is_on_bytes_that_are_its_own(figure, examples):
    svg = figure(examples / "unsafe.yaml")
    left, _, width, _ = boxes(svg)["h2"]
    places = {text.text: float(text.get("x")) for text in svg.iter(f"{SVG}text")}
    assert places["x"] < left < places["h2 → gate"] < left + width


def test_safe_overlaps_and_the_steps_around_a_gap_are_told(figure, examples):
    svg = figure(examples / "sharing.yaml")
    tips = [title.text for title in svg.iter(f"{SVG}title")]
    assert "Safe overlap: features trails image by 512 bytes" in tips
    assert any(tip.startswith("skip:") and tip.endswith("steps 2 and 5") for tip in tips)
    assert any("counting 4.50 KiB of safe overlap twice" in text for text in texts(svg))
