"""Blocks as text, for a terminal, a pipe or a file."""

import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, groupby, islice
from typing import IO, NamedTuple, Self

from rich.cells import cell_len, set_cell_size

from memplan.core.text import printable
from memplan.reports.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Column,
    Drawing,
    Facts,
    Heading,
    Paragraph,
    Table,
    Tone,
    Toned,
    draw_bar,
    text_of,
)

_FORCING_A_TERMINAL = ("FORCE_COLOR", "TTY_COMPATIBLE")
_STYLES: dict[Tone, str] = {
    "plain": "none",
    "good": "green",
    "bad": "bold red",
    "warning": "yellow",
    "quiet": "dim",
    "strong": "bold",
}


class Terminal(NamedTuple):
    """The default suits a pipe or a file: ASCII drawing, no colour, and names uncut."""

    width: int = 80
    color: bool = False
    unicode: bool = False
    cuts_names: bool = False

    @classmethod
    def of(cls, stream: IO[str]) -> Self:
        if not stream.isatty() and os.environ.keys().isdisjoint(_FORCING_A_TERMINAL):
            return cls()
        from rich.console import Console  # slow to import, and a pipe does without

        console = Console(file=stream)
        if not console.is_terminal:
            return cls()
        color = console.color_system is not None and not (
            console.no_color or console.legacy_windows
        )
        return cls(max(console.width, 40), color, not console.options.ascii_only, True)

    def paint(self, text: str, tone: Tone) -> str:
        return self.style(text, _STYLES[tone])

    def style(self, text: str, style: str) -> str:
        """`text` in a rich style such as `bold cyan`, if there is colour."""
        return _painter(style)(text) if self.color else text


@cache
def _painter(style: str) -> Callable[[str], str]:
    from rich.color import ColorSystem
    from rich.style import Style

    return partial(Style.parse(style).render, color_system=ColorSystem.STANDARD)


_GAP = "  "
_BAR_WIDTHS = 10, 40
_NARROWEST_BAR = 8
_NARROWEST_PROSE = 24
_NARROWEST_NAME = 12
_NARROWEST_ASIDE = 20
_CUT = "name", "aside"
_WIDEST_PADDING = 500
"""A longer name has a line to itself, or it would swell every row."""
_WIDEST_LEADING_NAME = 40
"""Where names are kept whole, a table with a longer one puts its figures first."""
_WIDEST_DRAWING = 120
_SCREEN_LINES = 23
_STREAM_SAMPLE = 1000
_COMMAND_START = re.compile(r"^ *:(?=:)|#(?=#\[)")
_UNIT_SPACE = re.compile(r"(?<=[0-9]) (?=(?:[KMGTPE]i)?B\b)")  # never break a line there


def render_text(blocks: Iterable[Block], terminal: Terminal) -> Iterator[str]:
    """A report that is longer than a screen ends with its headline and its verdict again."""
    previous: Block | None = None
    answer: list[Block] = []
    length = 0
    for block in blocks:
        if previous is not None and (
            isinstance(block, Heading) or not isinstance(previous, Heading)
        ):
            length += 1
            yield "\n"
        for line in _safe_lines(block, terminal):
            length += 1
            yield line
        if isinstance(block, Heading) and block.level == 1:
            answer = [block]
        elif isinstance(block, Facts) and answer == [previous]:
            answer.append(block.verdicts)
        previous = block
    if answer and length >= _SCREEN_LINES:
        yield "\n"
        for block in answer:
            yield from _safe_lines(block, terminal)


def _safe_lines(block: Block, terminal: Terminal) -> Iterator[str]:
    for line in _lines(block, terminal):
        yield (_without_commands(line) if "::" in line or "##[" in line else line) + "\n"


def _without_commands(line: str) -> str:
    """A GitHub runner obeys `::` at the start of any line of a log, and `##[` anywhere in one."""
    return _COMMAND_START.sub(lambda at: f"{at[0][:-1]}\\x{ord(at[0][-1]):02x}", line)


def _lines(block: Block, terminal: Terminal) -> Iterator[str]:
    match block:
        case Heading(text, tone) | Paragraph(text, tone):
            yield from (terminal.paint(line, tone) for line in _wrap(text, terminal.width))
        case Facts(rows):
            width = max((cell_len(printable(label)) for label, _ in rows), default=0)
            for label, value in rows:
                text, tone = Toned(value, "plain") if isinstance(value, str) else value
                lead = _GAP + set_cell_size(printable(label), width) + _GAP
                for line in _wrap(text, terminal.width - cell_len(lead)):
                    yield lead + terminal.paint(line, tone)
                    lead = " " * cell_len(lead)
        case Bullets(items):
            for tag, text in items:
                label = printable(tag.text)
                first, *rest = _wrap(f"{label} {text}", terminal.width - len(_GAP), _GAP)
                yield _GAP + first.replace(label, terminal.paint(label, tag.tone), 1)
                yield from (_GAP + line for line in rest)
        case Table():
            yield from _table(block, terminal)
        case Drawing(draw):
            for inks in draw(min(terminal.width, _WIDEST_DRAWING), terminal.unicode):
                painted = (terminal.style(printable(ink.text), ink.style) for ink in inks)
                yield (_GAP + "".join(painted)).rstrip()


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    lines = textwrap.wrap(
        _UNIT_SPACE.sub("\0", printable(text)),
        max(width, 20),
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines or [""]]


def _table(table: Table, terminal: Terminal) -> Iterator[str]:
    rows = iter(table.rows)
    sample = table.rows if isinstance(table.rows, list) else list(islice(rows, _STREAM_SAMPLE))
    if not terminal.cuts_names and (long := _long_columns(table.columns, sample)):
        every = sample if sample is table.rows else chain(sample, rows)
        yield from _table(_with_figures_first(table._replace(rows=every), long), terminal)
        return
    if table.columns[-1].kind == "aside" and not _has_room_for_aside(table, terminal):
        yield from _table(table.without_column(len(table.columns) - 1), terminal)
        return
    titles = [Toned(column.title, "quiet") for column in table.columns]
    widths = _widths(table.columns, [titles, *sample], terminal)
    cut = [i for i, c in enumerate(table.columns) if c.kind in _CUT and terminal.cuts_names]
    thirds = _where_to_cut([(row[i], widths[i]) for row in sample[:_STREAM_SAMPLE] for i in cut])
    shape = list(zip(table.columns, widths, strict=True))
    for row in chain([titles], sample, () if sample is table.rows else rows):
        yield from _row(row, shape, thirds, terminal)
    for line in _wrap(table.note, terminal.width - len(_GAP)) if table.note else ():
        yield _GAP + terminal.paint(line, "quiet")


def _has_room_for_aside(table: Table, terminal: Terminal) -> bool:
    """Whether it fits beside the other columns, whole, once their bars are left out."""
    *others, aside = (
        len(_GAP) + _widest(column, [column.title, *(row[i] for row in table.rows)])
        for i, column in enumerate(table.columns)
        if column.kind != "bar"
    )
    least = min(aside, len(_GAP) + _NARROWEST_ASIDE)
    return not terminal.cuts_names or sum(others) + least <= terminal.width


def _long_columns(columns: Sequence[Column], rows: list[Sequence[Cell]]) -> list[int]:
    """If names would push the figures far to the right, the columns that must go to the end."""
    long = [
        i
        for i, column in enumerate(columns)
        if column.kind in ("name", "tensor", "prose", "aside")
        and max([column.least, *(_length(row[i]) for row in rows)]) > _WIDEST_LEADING_NAME
    ]
    if not long or long[0] == len(columns) - 1:
        return []
    return [
        i for i, column in enumerate(columns) if i in long or column.kind in ("tensor", "aside")
    ]


def _with_figures_first(table: Table, moved: Sequence[int]) -> Table:
    """The moved columns become one, without padding. Each after the first is led by its title."""
    titles = [column.title for column in table.columns]

    def rearranged(row: Sequence[Cell]) -> list[Cell]:
        names = [text_of(row[moved[0]])]
        for i in moved[1:]:
            if text := text_of(row[i]):  # a cell with a tone is a remark, and needs no title
                names.append(text if isinstance(row[i], Toned) else f"{titles[i]}: {text}")
        return [*(cell for i, cell in enumerate(row) if i not in moved), _GAP.join(names)]

    columns = [column for i, column in enumerate(table.columns) if i not in moved]
    rows = map(rearranged, table.rows)
    return Table(
        [*columns, Column(titles[moved[0]], "tensor")],
        list(rows) if isinstance(table.rows, list) else rows,
        table.note,
    )


def _row(
    row: Sequence[Cell], shape: Sequence[tuple[Column, int]], thirds: int, terminal: Terminal
) -> Iterator[str]:
    """One line, unless a cell is too long for its column. Figures keep their places even then."""
    line, at = "", 0
    for i, (cell, (column, width)) in enumerate(zip(row, shape, strict=True)):
        if column.kind == "bar" and not width:
            continue
        is_last, is_long = i == len(row) - 1, _length(cell) > width
        may_break = column.kind in ("tensor", "prose") and (terminal.cuts_names or not is_last)
        if not (is_long and may_break) or isinstance(cell, Bar):
            line += _GAP + _cell(cell, column, width, thirds, terminal)
        elif not is_last:
            yield line + _GAP + _cell(cell, column, 0, thirds, terminal)
            line = " " * (at + len(_GAP) + width)
        else:
            text, tone = Toned(cell, "plain") if isinstance(cell, str) else cell
            for part in _wrap(text, width) if column.kind == "prose" else [printable(text)]:
                if cell_len(part) > width:
                    yield from filter(None, [line.rstrip()])
                    line = " " * max(terminal.width - len(_GAP) - cell_len(part), 0)
                yield line + _GAP + terminal.paint(part, tone)
                line = " " * at
        at += len(_GAP) + width
    if line.strip():
        yield line.rstrip()


def _widths(columns: Sequence[Column], rows: list[Sequence[Cell]], terminal: Terminal) -> list[int]:
    widths = [
        _BAR_WIDTHS[0] if column.kind == "bar" else _widest(column, (row[i] for row in rows))
        for i, column in enumerate(columns)
    ]
    bars = [i for i, column in enumerate(columns) if column.kind == "bar"]
    spare = terminal.width - sum(widths) - len(_GAP) * len(columns)
    if terminal.cuts_names and spare < 0:
        return _narrowed(columns, widths, -spare)
    for i in bars:
        widths[i] = min(widths[i] + max(spare, 0) // len(bars), _BAR_WIDTHS[1])
    return widths


def _widest(column: Column, cells: Iterable[Cell]) -> int:
    lengths = chain([column.least], map(_length, cells))
    return max(length for length in chain([0], lengths) if length <= _WIDEST_PADDING)


def _narrowed(columns: Sequence[Column], widths: list[int], excess: int) -> list[int]:
    """Bars get shorter first, then names. Then bars are left out, and at last tensors wrap."""
    last = len(columns) - 1

    def squeeze(floors: dict[int, int]) -> None:
        nonlocal excess
        while excess > 0 and (wide := [i for i in floors if widths[i] > floors[i]]):
            widths[max(wide, key=widths.__getitem__)] -= 1
            excess -= 1

    def of_kind(kind: str, floor: int) -> dict[int, int]:
        return {i: floor for i, column in enumerate(columns) if column.kind == kind}

    squeeze(of_kind("bar", _NARROWEST_BAR))
    squeeze(of_kind("aside", _NARROWEST_ASIDE))
    squeeze(of_kind("name", _NARROWEST_NAME) | of_kind("prose", _NARROWEST_PROSE))
    for i in of_kind("bar", 0):
        if excess > 0:
            excess -= widths[i] + len(_GAP)
            widths[i] = 0
    if columns[last].kind == "tensor":
        squeeze({last: len(columns[last].title)})
    squeeze(of_kind("tensor", _NARROWEST_NAME))
    return widths


def _where_to_cut(cells: Sequence[tuple[Cell, int]]) -> int:
    """Where to cut names that are wider than their columns, so that most stay distinct."""
    long = {(cell, room) for cell, room in cells if isinstance(cell, str) and _length(cell) > room}
    return max(
        (1, 2, 0, 3),
        key=lambda thirds: len({shortened(name, room, "~", thirds) for name, room in long}),
    )


def _length(cell: Cell) -> int:
    text = printable(text_of(cell))
    return len(text) if text.isascii() else cell_len(text)


def _cell(cell: Cell, column: Column, width: int, thirds: int, terminal: Terminal) -> str:
    if isinstance(cell, Bar):
        full, empty = "\u25a0\u00b7" if terminal.unicode else "#."
        drawn = draw_bar(cell, width, full, empty)
        if not terminal.color:
            return drawn
        styles = {full: "cyan" if cell.tone == "plain" else _STYLES[cell.tone], empty: "dim"}
        return "".join(terminal.style("".join(run), styles[c]) for c, run in groupby(drawn))
    text, length = printable(text_of(cell)), _length(cell)
    if length > width and terminal.cuts_names and column.kind in _CUT:
        text, length = shortened(text, width, "\u2026" if terminal.unicode else "~", thirds), width
    if not isinstance(cell, str):
        text = terminal.paint(text, cell.tone)
    padding = " " * (width - length)
    return padding + text if column.kind == "number" else text + padding


def shortened(text: str, width: int, mark: str, thirds: int = 1) -> str:
    """Cut this many thirds of the way along: names tend to differ at their ends."""
    head = (width - 1) * thirds // 3
    return set_cell_size(text, head) + mark + set_cell_size(text[::-1], width - 1 - head)[::-1]
