"""Writing a name in a box: level if it fits, else upright, else cut, else not at all."""

from collections.abc import Iterator, Sequence

from memplan.output.pictures.svg.shapes import FONT_SIZE, Box, clipped, text, text_width, turned

_LINE = FONT_SIZE + 1
_MARGIN = 3
_SHORTEST_CUT = 8


def label(titles: Sequence[str], box: Box, taken: list[Box]) -> str:
    """The first title that fits clear of the places `taken`, to which its own is added."""
    if min(box.width, box.height) < _LINE:
        return ""
    cut = clipped(titles[-1], max(box.width, box.height) - 2 * _MARGIN)
    for title in [*titles, cut] if len(cut) >= max(_SHORTEST_CUT, len(titles[-1]) / 2) else titles:
        for place, upright in _places(text_width(title), box):
            if not any(place.meets(other) for other in taken):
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
