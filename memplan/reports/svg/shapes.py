"""SVG elements. Styles are attributes, which every viewer and converter honours."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from rich.cells import cell_len

from memplan.core.text import printable

INK, QUIET, RULE, ALARM = "#1b1f24", "#57606a", "#d8dee4", "#cf1124"
SAFE = "#116b34"
FONT_SIZE = 11
_NARROW, _WIDE = frozenset(" .,:;/|!'()[]fijlrtI"), frozenset("mwMW@%\u2192")


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    def meets(self, other: "Box") -> bool:
        across = self.x < other.right and other.x < self.right
        return across and self.y < other.bottom and other.y < self.bottom

    def within(self, other: "Box") -> "Box":
        """The part that lies in another box. If there is none, a side is negative."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        return Box(x, y, min(self.right, other.right) - x, min(self.bottom, other.bottom) - y)

    def at_least(self, side: float) -> "Box":
        """Grown about its middle until it can be seen."""
        width, height = max(self.width, side), max(self.height, side)
        x, y = self.x - (width - self.width) / 2, self.y - (height - self.height) / 2
        return Box(x, y, width, height)


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def opening_tag(width: int, height: int) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" fill="{INK}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}">\n'
    )


def element(tag: str, markup: str = "", /, **attributes: str | float) -> str:
    """`stroke_width=1` becomes `stroke-width="1"`. `markup` is not escaped."""
    written = "".join(
        f' {name.replace("_", "-")}="{value if isinstance(value, str) else number(value)}"'
        for name, value in attributes.items()
    )
    return f"<{tag}{written}>{markup}</{tag}>\n" if markup else f"<{tag}{written}/>\n"


def literal(words: str) -> str:
    """The words as markup in ASCII, which survives any pipe."""
    return escape(printable(words), quote=False).encode("ascii", "xmlcharrefreplace").decode()


def text(words: str, x: float, y: float, **attributes: str | float) -> str:
    return element("text", literal(words), x=x, y=y, **attributes)


def turned(words: str, x: float, y: float, degrees: int, **attributes: str | float) -> str:
    turn = f"rotate({degrees} {number(x)} {number(y)})"
    return text(words, x, y, transform=turn, **attributes)


def rect(box: Box, tip: str = "", /, **attributes: str | float) -> str:
    title = f"<title>{literal(tip)}</title>" if tip else ""
    return element("rect", title, **box._asdict(), **attributes)


def line(x1: float, y1: float, x2: float, y2: float, **attributes: str | float) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, **attributes)


def text_width(words: str, size: float = FONT_SIZE) -> float:
    """An estimate for Helvetica and similar fonts."""
    return size * sum(map(_character_width, words))


def _character_width(character: str) -> float:
    if character in _NARROW:
        return 0.3
    if character in _WIDE or cell_len(character) > 1:
        return 1.0
    return 0.72 if character.isupper() else 0.556


def clipped(words: str, width: float, size: float = FONT_SIZE) -> str:
    """The end of `words` that fits: names tend to differ at their ends."""
    if text_width(words, size) <= width:
        return words
    kept, room = 0, width / size - 1
    while (room := room - _character_width(words[-1 - kept])) >= 0:
        kept += 1
    return "\u2026" + words[len(words) - kept :]


_LINE = FONT_SIZE + 1
_MARGIN = 3
_SHORTEST_CUT = 8


def label(titles: Sequence[str], box: Box, taken: list[Box], avoided: Sequence[Box] = ()) -> str:
    """The first title that fits clear of `taken` and `avoided`. Its place is added to `taken`."""
    if min(box.width, box.height) < _LINE:
        return ""
    cut = clipped(titles[-1], max(box.width, box.height) - 2 * _MARGIN)
    for title in [*titles, cut] if len(cut) >= max(_SHORTEST_CUT, len(titles[-1]) / 2) else titles:
        for place, upright in _places(text_width(title), box):
            if not any(place.meets(other) for other in (*taken, *avoided)):
                taken.append(place)
                x, y, lift = place.x + place.width / 2, place.y + place.height / 2, FONT_SIZE / 3
                return turned(title, x + lift, y, -90) if upright else text(title, x, y + lift)
    return ""


def _places(length: float, box: Box) -> Iterator[tuple[Box, bool]]:
    if length + 2 * _MARGIN <= box.width:
        for y in _spots(box.y, box.height):
            yield Box(box.x + (box.width - length) / 2, y, length, _LINE), False
    if length + 2 * _MARGIN <= box.height:
        for x in _spots(box.x, box.width):
            yield Box(x, box.y + (box.height - length) / 2, _LINE, length), True


def _spots(start: float, room: float) -> list[float]:
    """The middle, then either edge."""
    spare = room - _LINE
    margin = min(_MARGIN, spare / 2)
    return [start + spare / 2, start + margin, start + spare - margin]
