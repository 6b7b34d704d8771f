"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator

from memplan.core.text import printable
from memplan.reports.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Drawing,
    Facts,
    Heading,
    Paragraph,
    Table,
    draw_bar,
)

_BAR_WIDTH = 20
_DRAWING_WIDTH = 80
_MARKUP = re.compile(r"[\\`*\[\]|~$!#]|(?<![^\W_])_|_(?![^\W_])|^[+=]|^-(?!-?\w)")
_LIST_NUMBER = re.compile(r"^( *[0-9]+)([.)])(?= |$)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;", "://": "&#58;//"}


def escape(text: str) -> str:
    """`text` as Markdown that shows it as it is: no markup, HTML, link or mention."""
    plain = _MARKUP.sub(r"\\\g<0>", printable(text))
    plain = _LIST_NUMBER.sub(r"\1\\\2", plain)
    return re.sub("&|<|>|@|://", lambda match: _ENTITIES[match[0]], plain)


def render_markdown(blocks: Iterable[Block]) -> Iterator[str]:
    for position, block in enumerate(blocks):
        if position:
            yield "\n"
        for line in _lines(block):
            yield line + "\n"


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text, _, level):
            yield f"{'#' * (level + 1)} {escape(text)}"
        case Paragraph(text):
            yield escape(text)
        case Facts(rows):
            yield from (f"- **{escape(label)}:** {_cell(value)}" for label, value in rows)
        case Bullets(items):
            yield from (f"- **{escape(tag.text)}** {escape(text)}" for tag, text in items)
        case Table(columns, cells, note):
            yield _row(column.title for column in columns)
            yield f"|{'|'.join('--:' if c.kind == 'number' else '---' for c in columns)}|"
            yield from map(_row, cells)
            if note:
                yield f"\n{escape(note)}"
        case Drawing(draw):
            lines = ["".join(ink.text for ink in inks) for inks in draw(_DRAWING_WIDTH, False)]
            fence = "`" + max(["``", *re.findall("`+", "\n".join(lines))], key=len)
            yield from (fence + "text", *(printable(line).rstrip() for line in lines), fence)


def _row(cells: Iterable[Cell]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return f"`{draw_bar(cell, _BAR_WIDTH, '#', '.')}`"
    if isinstance(cell, str):
        return escape(cell)
    return f"**{escape(cell.text)}**" if cell.tone == "bad" and cell.text else escape(cell.text)
