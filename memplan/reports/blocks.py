"""A report as blocks of plain text, which `text` and `markdown` each draw their own way.

Blocks hold users' text as it is. Escaping is the renderer's job, so it cannot be forgotten.
"""

from collections.abc import Callable, Iterable, Sequence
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


Cell = str | Toned | Bar


class Heading(NamedTuple):
    text: str
    tone: Tone = "strong"
    level: int = 2
    """1 is the report's verdict."""


class Paragraph(NamedTuple):
    text: str
    tone: Tone = "plain"


class Facts(NamedTuple):
    """Labelled lines."""

    rows: Sequence[tuple[str, str | Toned]]


class Bullets(NamedTuple):
    """Items of a few sentences, each with a tag such as a diagnostic's code."""

    items: Sequence[tuple[Toned, str]]


class Column(NamedTuple):
    title: str
    kind: Literal["text", "number", "name", "bar"] = "text"
    """Numbers go to the right. Names may be cut to fit a terminal; a bar takes the room left."""


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Iterable[Sequence[Cell]]
    """If this is not a list it is streamed, and its first rows set the widths."""
    note: str = ""
    """A line below, such as how the table was cut."""


class Ink(NamedTuple):
    text: str
    style: str = "none"
    """A rich style, such as `bold cyan`."""


class Drawing(NamedTuple):
    """A picture in characters, which depends on where it is shown."""

    draw: Callable[[int, bool], Iterable[Sequence[Ink]]]
    """Gives the lines, for a width and for whether more than ASCII may be used."""


Block = Heading | Paragraph | Facts | Bullets | Table | Drawing


def draw_bar(bar: Bar, width: int, full: str, empty: str) -> tuple[str, str, str]:
    """The track before the bar, the bar, and the track after it. No bar rounds to nothing."""
    if bar.stop <= bar.start or not bar.length:
        return empty * width, "", ""
    left = min(bar.start * width // bar.length, width - 1)
    right = min(max((2 * bar.stop * width + bar.length - 1) // (2 * bar.length), left + 1), width)
    return empty * left, full * (right - left), empty * (width - right)
