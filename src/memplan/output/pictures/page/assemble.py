"""Joining the template, the style, the scripts and the data into one file that works offline."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

from memplan.output.blocks import Block
from memplan.output.pictures.page.markup import escape, render_markup

_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.M)


def assemble(
    title: str,
    data: str,
    verdict: Iterable[Block],
    findings: Iterable[Block] = (),
    details: Iterable[Block] = (),
) -> Iterator[str]:
    """`verdict` goes above the map, `findings` below it, and `details` below the diagnostics.

    The page is ASCII, which any pipe carries. Its policy lets nothing else run or be fetched.
    """
    script = "\n".join(_modules("main.js", set()))
    page = Template(_asset("page.html")).substitute(
        title=escape(title),
        digest=b64encode(sha256(script.encode()).digest()).decode(),
        style=_asset("page.css"),
        verdict=render_markup(verdict),
        findings=render_markup(findings),
        details=render_markup(details),
        data=data,
        script=script,
    )
    yield page.encode("ascii", "xmlcharrefreplace").decode()


def _modules(name: str, seen: set[str]) -> Iterator[str]:
    """A module after those it imports. They end up in one scope, so their names must differ."""
    if name not in seen:
        seen.add(name)
        source = _asset(name)
        for imported in _IMPORT.findall(source):
            yield from _modules(imported, seen)
        yield re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.M)


def _asset(name: str) -> str:
    return files("memplan.output.pictures.page").joinpath("assets", name).read_text("ascii")
