"""The commands and code that the docs show do what the docs say."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.fixture
def checkout(run, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")


@pages_with("console")
def test_commands_print_what_is_shown(page, checkout, run):
    for block in blocks(page, "console"):
        for session in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = session.splitlines()
            program, *arguments = shlex.split(command, comments=True)
            if program == "memplan":
                result = run(*arguments)
                assert result.exit_code in (0, 1), result.output
                for line in shown:
                    assert line.strip() == "..." or line in result.output, command


@pages_with("python")
def test_code_runs(page, checkout):
    namespace = {"__name__": "docs"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
