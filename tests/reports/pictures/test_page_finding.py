"""A reader can find a tensor, tell its side, and tell an overlap on purpose from an error."""

import re

from tests.reports.pictures.probes import BROKEN_WORDS, IS_ON_SCREEN, LABEL_PLACES, PIXELS_AROUND
from tests.reports.pictures.test_page import CHOSEN, colour, in_view, names, point, settle
from tests.reports.pictures.test_page_reading import choose, resize


def colours_near(page, x, y):
    settle(page)
    channels = page.evaluate(PIXELS_AROUND, [x, y])
    return [channels[i : i + 3] for i in range(0, len(channels), 4)]


def has_contrast(colours):
    return max(map(sum, colours)) - min(map(sum, colours)) > 300


def test_overlaps_on_purpose_are_listed_and_marks_show_in_the_dark(visit, examples):
    page = visit("analyze", examples / "sharing.yaml")
    page.click("#theme")
    page.reload()
    assert page.get_attribute("html", "data-theme") == "dark"

    rows = [row.split("\t") for row in page.locator("#overlaps tbody tr").all_inner_texts()]
    assert [[cell.strip() for cell in row[:3]] for row in rows] == [
        ["features", "image", "5.50 KiB"],
        ["wide", "features", "4.50 KiB"],
        ["skip", "steps 3-4", "wide"],
    ]
    assert page.inner_text("#overlaps h2").startswith("Safe overlaps")
    assert "safely overlaps image and wide" in page.inner_text("#offsets tr:has([title=features])")
    assert "They take only 8.50 KiB" in page.inner_text("#live")

    cursor_over_box, gap_edge = point(page, 0.5, 0.86), point(page, 3 / 7, 0.2)
    assert has_contrast(colours_near(page, *cursor_over_box))
    assert has_contrast(colours_near(page, *gap_edge))
    choose(page, "mixed")
    assert has_contrast(colours_near(page, *point(page, 5 / 7, 0.5)))
    assert all(g >= max(r, b) for r, g, b in colours_near(page, *point(page, 0.2, 0.6)))
    choose(page, "skip")
    assert "Steps\n2, 5" in page.inner_text("#selection dl")
    resize(page, 400)
    assert page.evaluate(BROKEN_WORDS) == []


def test_each_label_is_on_its_own_box_and_each_error_in_the_header(visit, examples):
    page = visit("analyze", examples / "unsafe.yaml")
    places, left = page.evaluate(LABEL_PLACES), page.locator("canvas").bounding_box()["x"]
    assert places["x"] < point(page, 2 / 5, 0)[0] - left < places["h2 → gate"]
    assert names(page, "#verdict") == ["gate", "h2", "x", "h2", "y"]

    page.keyboard.press("ArrowRight")
    assert page.input_value("#step") == "3"
    for wrong in "5", "conv9":
        page.fill("#step", wrong)
        page.press("#step", "Enter")
        assert f'no step "{wrong}". Give a number from 0 to 4' in page.inner_text("#step-error")
    page.fill("#step", "ADD")
    page.press("#step", "Enter")
    assert (page.input_value("#step"), page.inner_text("#step-error")) == ("4", "")


def test_a_diff_names_its_side_and_changes_it_only_when_asked(visit, write, pinned):
    text = pinned.read_text().replace("name: top", "name: roof").replace("size: 512", "size: 384")
    page = visit("diff", pinned, write(re.sub(r".*name: late.*\n", "", text), "new.yaml"))

    def shown():
        return page.inner_text("#selection h2"), page.inner_text("#selection .side b").split()[0]

    page.click("#findings button:has-text('late')")
    page.keyboard.press("Tab")
    assert shown() == ("late", "Before") and "not in After" in page.inner_text("#selection")
    assert page.evaluate("document.activeElement.closest('#selection') !== null")

    page.click("#findings button:has-text('hidden')")
    x, y = point(page, 0.5, 0.5, panel=1)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 30, y)
    page.mouse.up()
    page.mouse.click(*point(page, 0.5, -0.15, panel=1))
    assert shown() == ("hidden", "Before")
    page.keyboard.press("m")
    assert shown() == ("hidden", "After")

    choose(page, "late")
    choose(page, "roof")
    page.click("#selection .side button")
    assert shown() == ("top", "Before")
    choose(page, "roof")
    choose(page, "input")
    assert shown() == ("input", "Before")


def test_a_search_brings_its_result_into_view_and_matches_origins(visit, write):
    spec = write("""
        tensors:
          big: {size: 4096, offset: 0, exec_order: [0, 20], module: "<b>net.py:7"}
          tiny: {size: 16, offset: 8192, exec_order: 30, module: head}
    """)
    page = visit("analyze", spec)
    page.add_style_tag(content="#verdict { padding-bottom: 700px }")
    for width in 1300, 400:
        resize(page, width)
        choose(page, "tiny")
        page.click("#selection button:has-text('Zoom')")
        page.evaluate("scrollTo(0, 0)")
        choose(page, "<B>NET")
        first, last, low, high = in_view(page)
        assert (first, low) == (0, 0) and last > 20 and high > 4096
        assert page.evaluate(IS_ON_SCREEN, "canvas") and page.evaluate(
            IS_ON_SCREEN, "#selection h2"
        )
        assert colour(page, *point(page, 0.2, 0.2)) == CHOSEN
    assert "From\n<b>net.py:7" in page.inner_text("#selection dl")
    assert "<b>net.py:7" in page.inner_text("#offsets tbody")
    page.keyboard.press("Escape")
    page.click("#findings button:has-text('net.py')")
    assert names(page, "#offsets tbody") == ["big"]


def test_repeated_caches_hide_nothing_and_a_gap_is_no_part_of_the_steps(visit, write):
    caches = "".join(
        f"  l{i}.k: {{size: 1 MiB, lifespan: max, exec_order: 0}}\n" for i in range(50)
    )
    away = "{size: 64, lifespan: max, exec_order: [0, 1], gaps: [[2, 9]]}"
    others = f"  x: {{size: 64, exec_order: 9}}\n  away: {away}"
    page = visit("analyze", write(f"tensors:\n{caches}{others}"))
    assert names(page, "#live") == ["l0.k and 49 alike", "away"]
    page.click("#live button")
    assert names(page, "#live")[:2] == ["l0.k", "l1.k"]
    page.click("#legend button:has-text('iteration')")
    assert in_view(page)[3] - in_view(page)[2] < 100
    page.fill("#search", "l{i}.k")
    assert page.inner_text("#matches") == "50 found"
    choose(page, "away")
    assert "Steps\n0 to 1" in page.inner_text("#selection dl")
    assert "away at the other steps" in page.inner_text("#offsets tbody")
