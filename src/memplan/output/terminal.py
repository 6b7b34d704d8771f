"""What the place a report goes to can show."""

from functools import cache
from typing import IO, NamedTuple, Self

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style

from memplan.output.blocks import Tone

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
        return _style(style).render(text, color_system=ColorSystem.STANDARD) if self.color else text


@cache
def _style(name: str) -> Style:
    return Style.parse(name)
