"""A report as blocks of plain text, which `text` and `markdown` each draw their own way.

Blocks hold users' text as it is. Escaping is the renderer's job, so it cannot be forgotten.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

Tone = Literal["plain", "good", "bad", "warning", "quiet", "strong"]


class Toned(NamedTuple):
    text: str
    tone: Tone


class Bar(NamedTuple):
    """The part [start, stop) of a track that runs from 0 to `length`."""

    start: int
    stop: int
    length: int
    tone: Tone = "plain"
    spells: Sequence[tuple[int, int]] = ()
    """If it has gaps, the stretches [start, stop) that are drawn."""


Cell = str | Toned | Bar


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else "" if isinstance(cell, Bar) else cell.text


class Heading(NamedTuple):
    text: str
    tone: Tone = "strong"
    level: int = 2
    """1 is the report's verdict."""


class Paragraph(NamedTuple):
    text: str
    tone: Tone = "plain"


Fact = tuple[str, str | Toned]


class Facts(NamedTuple):
    """Labelled lines."""

    rows: Sequence[Fact]

    @property
    def verdicts(self) -> "Facts":
        """Only the lines that have a tone, such as whether a budget is met."""
        return Facts([fact for fact in self.rows if isinstance(fact[1], Toned)])


class Bullets(NamedTuple):
    """Items of a few sentences, each with a tag such as a diagnostic's code."""

    items: Sequence[tuple[Toned, str]]


class Column(NamedTuple):
    title: str
    kind: Literal["text", "number", "name", "tensor", "prose", "aside", "bar"] = "text"
    """Numbers go to the right, and a bar takes the room left. To fit a terminal, names may be cut
    and prose, which comes last, wrapped. A tensor's name is only ever abbreviated: see `names`.
    An aside comes after all of those. It is cut as a name is, or left out if there is no room."""
    least: int = 0
    """The width of cells that a streamed table's first rows may not show."""


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Iterable[Sequence[Cell]]
    """If this is not a list it is streamed, and its first rows set the widths."""
    note: str = ""
    """A line below, such as how the table was cut."""

    def without_column(self, index: int) -> "Table":
        columns = [*self.columns[:index], *self.columns[index + 1 :]]
        return Table(columns, [[*row[:index], *row[index + 1 :]] for row in self.rows], self.note)


class Ink(NamedTuple):
    text: str
    style: str = "none"
    """A rich style, such as `bold cyan`."""


class Drawing(NamedTuple):
    """A picture in characters, which depends on where it is shown."""

    draw: Callable[[int, bool], Iterable[Sequence[Ink]]]
    """Gives the lines, for a width and for whether more than ASCII may be used."""


Block = Heading | Paragraph | Facts | Bullets | Table | Drawing


def draw_bar(bar: Bar, width: int, full: str, empty: str) -> str:
    """No bar rounds to nothing, and one with gaps shows a gap if it is three cells long."""
    if bar.stop <= bar.start or not bar.length:
        return empty * width
    cells = [empty] * width
    spells = bar.spells or [(bar.start, bar.stop)]
    for start, stop in spells:
        left = min(start * width // bar.length, width - 1)
        right = min(max((2 * stop * width + bar.length - 1) // (2 * bar.length), left + 1), width)
        cells[left:right] = full * (right - left)
    drawn = "".join(cells).strip(empty)
    if len(spells) > 1 and len(drawn) >= 3 and empty not in drawn:
        _, twice = max((b[0] - a[1], b[0] + a[1]) for a, b in pairwise(spells))
        left = cells.index(full)
        cells[min(max(twice * width // (2 * bar.length), left + 1), left + len(drawn) - 2)] = empty
    return "".join(cells)
