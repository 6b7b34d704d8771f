"""Joining the template, the style, the scripts and the data into one file that works offline."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

from memplan.core.text import listed, printable
from memplan.reports.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Column,
    Facts,
    Heading,
    Paragraph,
    Table,
)

_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.M)


def assemble(
    title: str,
    data: str,
    verdict: Iterable[Block],
    findings: Iterable[Block] = (),
    details: Iterable[Block] = (),
) -> Iterator[str]:
    """`verdict` goes above the map, `findings` below it, and `details` below the diagnostics.

    The page is ASCII, so it survives any pipe. Its content security policy lets only its own
    script run, and lets nothing be fetched.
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
    return files("memplan.reports.page").joinpath("assets", name).read_text("ascii")


_BREAK = re.compile("(?<=/)(?=[^/]{4})")


def escape(text: str) -> str:
    return html.escape(printable(text))


def render_markup(blocks: Iterable[Block]) -> str:
    """Drawings in characters are left out: the page has its own."""
    return "\n".join(line for block in blocks for line in _lines(block))


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text, tone, level):
            yield f'<h{level} class="{tone}">{escape(text)}</h{level}>'
        case Paragraph(text, tone):
            yield f'<p class="{tone}">{escape(text)}</p>'
        case Facts(rows):
            yield '<dl class="facts">'
            yield from (f"<div><dt>{escape(k)}</dt><dd>{_cell(v)}</dd></div>" for k, v in rows)
            yield "</dl>"
        case Bullets(items):
            yield '<ul class="bullets">'
            yield from (f"<li><b>{_cell(tag)}</b> {escape(text)}</li>" for tag, text in items)
            yield "</ul>"
        case Table(columns, cells, note):
            label = escape(f"Table of {listed([c.title for c in columns if c.title], 3)}")
            yield f'<div class="scrolls" role="group" tabindex="0" aria-label="{label}">'
            yield f'<table aria-label="{label}">'
            yield f"<thead><tr>{''.join(map(_header, columns))}</tr></thead>"
            yield from (_row(columns, row) for row in cells)
            yield "</table></div>"
            if note:
                yield f'<p class="quiet">{escape(note)}</p>'


def _attributes(column: Column) -> str:
    """A bar repeats the figures beside it, so screen readers pass over its column."""
    hidden = ' aria-hidden="true"' if column.kind == "bar" else ""
    return f'class="{column.kind}"{hidden}'


def _header(column: Column) -> str:
    return f'<th scope="col" {_attributes(column)}>{escape(column.title)}</th>'


def _row(columns: Iterable[Column], cells: Iterable[Cell]) -> str:
    parts = []
    for column, cell in zip(columns, cells, strict=True):
        content = _cell(cell)
        if column.kind in ("tensor", "prose") and isinstance(cell, str):
            content = _BREAK.sub("<wbr>", content)
        parts.append(f"<td {_attributes(column)}>{content}</td>")
    return f"<tr>{''.join(parts)}</tr>"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        spans = []
        for start, stop in cell.spells or [(cell.start, cell.stop)]:
            if start < stop and cell.length:
                left, right = (min(100 * edge / cell.length, 100) for edge in (start, stop))
                style = f"left:{left:.1f}%;width:{right - left:.1f}%"
                spans.append(f'<span class="{cell.tone}" style="{style}"></span>')
        return f'<span class="track">{"".join(spans)}</span>'
    if isinstance(cell, str):
        return escape(cell)
    return f'<span class="{cell.tone}">{escape(cell.text)}</span>'
