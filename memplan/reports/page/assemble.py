"""Joining the template, the style, the scripts and the data into one file that works offline."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

from memplan.core.text import printable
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
    draw_bar,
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
    return files("memplan.reports.page").joinpath("assets", name).read_text("ascii")


_BAR_GRADES = 200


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
            yield '<div class="scrolls"><table>'
            yield f"<thead>{_row('th', columns, (c.title for c in columns))}</thead>"
            yield from (_row("td", columns, row) for row in cells)
            yield "</table></div>"
            if note:
                yield f'<p class="quiet">{escape(note)}</p>'


def _row(tag: str, columns: Iterable[Column], cells: Iterable[Cell]) -> str:
    pairs = zip(columns, cells, strict=True)
    return (
        f"<tr>{''.join(f'<{tag} class={c.kind}>{_cell(cell)}</{tag}>' for c, cell in pairs)}</tr>"
    )


def _cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        before, bar, _ = (100 * len(p) / _BAR_GRADES for p in draw_bar(cell, _BAR_GRADES, "#", "."))
        style = f"left:{before}%;width:{bar}%"
        return f'<span class="track"><span class="{cell.tone}" style="{style}"></span></span>'
    if isinstance(cell, str):
        return escape(cell)
    return f'<span class="{cell.tone}">{escape(cell.text)}</span>'
