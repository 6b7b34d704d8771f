"""The commands and code that the docs show do what the docs say.

A page's blocks run in order, in a folder that holds a copy of `examples/`:

- `console`: each `$ ` command must exit with 0, or with N if its comment is `# exit N`, and must
  print the lines below it, in that order. `...` stands for lines left out.
- `python`: the code runs, and shares its names with the page's other blocks.
- `yaml` that starts with `# NAME`: it is saved under that name.

Other blocks, such as `sh` and `py`, are not run.
"""

import re
import shlex
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
# The extras that a page tells its reader to install, each with a module that it brings.
EXTRAS = {
    "guide-microcontroller.md": {"tflite": "flatbuffers", "tflm": "tflite_micro"},
    "guide-pytorch.md": {"torch": "torch"},
}


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def check_command(run, command, shown):
    program, *arguments = shlex.split(command, comments=True)
    if program == "memplan":
        result = run(*arguments)
        status, output = result.exit_code, result.output
    else:
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
        status, output = done.returncode, done.stdout + done.stderr
    stated = re.search(r"# exit (\d+)", command)
    assert status == (int(stated[1]) if stated else 0), f"{command}\n{output}"
    rest = output
    for line in shown:
        if line.strip() not in ("", "..."):
            assert line in rest, f"{command}\n{output}"
            rest = rest.partition(line)[2]


def follow(page, run):
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "docs"}
    for language, text in blocks(page):
        if language == "console":
            for session in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, *shown = session.splitlines()
                check_command(run, command, shown)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "yaml" and (named := re.match(r"# (\S+)\n", text)):
            assert yaml.safe_load(text)
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text, "utf-8")


@each([page for page in PAGES if {"console", "python"} & dict(blocks(page)).keys()])
def test_a_page_can_be_followed(page, run):
    for extra, module in EXTRAS.get(page.name, {}).items():
        if find_spec(module) is None:
            pytest.skip(f"{page.name} needs the '{extra}' extra")
    follow(page, run)


@pytest.mark.parametrize(("orders", "peak"), [({"exec_order": []}, 0), ({}, 64)])
def test_an_empty_order_outweighs_a_long_lifespan(analyze, orders, peak):
    analysis = analyze({"tensors": [{"name": "a", "size": 64, "lifespan": "max", **orders}]})
    assert analysis.peak_bytes == peak
    assert ("unused" in {found.code for found in analysis.diagnostics}) == (peak == 0)


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])]
