"""A colour for each lifespan.

The colours are Paul Tol's "light" scheme, made for colour-blind readers and for cells with dark
labels. Strong red is kept for errors, which are hatched as well.
"""

from collections.abc import Iterable
from typing import NamedTuple

from memplan.core.lifespans import Lifespan


class Colour(NamedTuple):
    hex: str
    terminal: str
    """The nearest of a terminal's standard colours."""


BLUE = Colour("#77aadd", "blue")
YELLOW = Colour("#eedd88", "yellow")
MINT = Colour("#44bb99", "green")
ORANGE = Colour("#ee8866", "magenta")
PINK = Colour("#ffaabb", "bright_magenta")
OLIVE = Colour("#bbcc33", "bright_green")
GREY = Colour("#cccccc", "white")
_SPARE = (
    Colour("#99ddff", "cyan"),
    PINK,
    OLIVE,
    Colour("#aaaa00", "bright_yellow"),
)
_USUAL = {
    Lifespan.ITERATION: BLUE,
    Lifespan.MAX: YELLOW,
    Lifespan.FORWARD: MINT,
    Lifespan.BACKWARD: ORANGE,
}

TINTS = (0.0, 0.3, 0.15, 0.42)
"""Shares of white, given to buffers in turn so that neighbours of one lifespan differ."""


def lifespan_colours(lifespans: Iterable[Lifespan]) -> dict[Lifespan, Colour]:
    """The usual lifespans always get the same colours. When colours run out, the rest are grey."""
    present = sorted(set(lifespans))
    taken = [_USUAL[lifespan] for lifespan in present if lifespan in _USUAL]
    free = (colour for colour in (*_USUAL.values(), *_SPARE) if colour not in taken)
    return {lifespan: _USUAL.get(lifespan) or next(free, GREY) for lifespan in present}


def tinted(colour: Colour, turn: int) -> str:
    white = TINTS[turn % len(TINTS)]
    channels = bytes.fromhex(colour.hex[1:])
    return "#" + bytes(round(c + (255 - c) * white) for c in channels).hex()
