"""A layout as one SVG figure: the verdict, a map for each pool, and a legend."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from memplan.analysis.result import Analysis
from memplan.core.abbreviations import Abbreviations
from memplan.core.lifespans import Lifespan
from memplan.core.text import printable
from memplan.core.units import format_bytes
from memplan.reports.analysis.summary import answer
from memplan.reports.blocks import Block, Facts, Heading, Paragraph
from memplan.reports.names import ShortNames
from memplan.reports.pictures.palette import Colour, lifespan_colours
from memplan.reports.pictures.scene import Scene, map_caveats, scenes_of
from memplan.reports.svg import plot, shapes
from memplan.reports.svg.plot import Plot, Style
from memplan.reports.svg.shapes import ALARM, INK, QUIET, SAFE, Box

_WIDTH = 960
_MARGIN, _LEFT, _RIGHT = 16, 96, 156
_HEIGHT_ALONE, _HEIGHT_STACKED = 380, 240
_HATCH = (
    '<defs><pattern id="hatch" width="7" height="7" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(45)"><rect width="7" height="7" fill="#fff" fill-opacity="0.45"/>'
    f'<rect width="2" height="7" fill="{ALARM}" fill-opacity="0.55"/></pattern></defs>\n'
)
_STRIPES = (
    '<defs><pattern id="shared" width="6" height="6" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(-45)"><rect width="6" height="6" fill="#dcf3e2"/>'
    f'<rect width="1.5" height="6" fill="{SAFE}" fill-opacity="0.5"/></pattern></defs>\n'
)
_RUNS = (
    '<defs><pattern id="runs" width="4" height="4" patternUnits="userSpaceOnUse">'
    f'<rect width="4" height="1" fill="{INK}" fill-opacity="0.25"/></pattern></defs>\n'
)


def render_svg(analysis: Analysis) -> Iterator[str]:
    colours = lifespan_colours(share.lifespan for share in analysis.by_lifespan)
    short = ShortNames(Abbreviations(analysis.schedule.names))
    blocks = list(short.in_blocks([*answer(analysis), *map_caveats(analysis)]))
    figure = _Figure()
    figure.add_verdict(blocks)
    for scene in scenes_of(analysis, short):
        figure.add_map(scene, colours)
    figure.add_legend(_legend(figure.plots, colours))
    height = round(figure.y + _MARGIN)
    yield shapes.opening_tag(_WIDTH, height)
    yield shapes.element("title", shapes.literal(f"Memory layout of {analysis.name}"))
    yield _HATCH
    if any(each.scene.shared for each in figure.plots):
        yield _STRIPES
    if any(analysis.table.column("strides")):
        yield _RUNS
    yield shapes.rect(Box(0, 0, _WIDTH, height), fill="#fff")
    yield from figure.elements
    yield "</svg>\n"


class _Figure:
    """Elements laid out from the top down; `y` is how far they reach."""

    def __init__(self) -> None:
        self.elements: list[str] = []
        self.plots: list[Plot] = []
        self.y = 8.0

    def add_verdict(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            match block:
                case Heading(words, tone):
                    ink = ALARM if tone == "bad" else INK
                    self._write(words, size=16, font_weight="bold", fill=ink)
                    self.y += 3
                case Paragraph(words):
                    self._write(words, fill=QUIET)
                case Facts(rows):
                    facts = (f"{k}: {v if isinstance(v, str) else v.text}" for k, v in rows)
                    self._write(*facts, fill=QUIET)

    def add_map(self, scene: Scene, colours: Mapping[Lifespan, Colour]) -> None:
        several, pool = len(scene.analysis.pools) > 1, scene.pool
        if several:
            limit = pool.capacity_bytes
            room = "" if limit is None else f" of {format_bytes(limit)}"
            self.y += 10
            self._write(
                f"{pool.name}: {format_bytes(pool.peak_bytes)}{room}", size=13, font_weight="bold"
            )
        if not scene.roots:
            self._write("No tensor takes memory here.", fill=QUIET)
            return
        height = _HEIGHT_STACKED if several else _HEIGHT_ALONE
        self.plots.append(Plot(scene, Box(_LEFT, self.y + 34, _WIDTH - _LEFT - _RIGHT, height)))
        self.elements.extend(self.plots[-1].draw(colours))
        self.y = self.plots[-1].bottom

    def add_legend(self, entries: Iterable[tuple[str, Style, bool]]) -> None:
        x, y = float(_LEFT), self.y + 10
        for words, style, is_line in entries:
            width = 24 + 1.15 * shapes.text_width(words)  # a viewer may have only wider fonts
            if x + width > _WIDTH - _MARGIN:
                x, y = _LEFT, y + 20
            if is_line:
                self.elements.append(shapes.line(x, y + 6, x + 18, y + 6, **style))
            else:
                self.elements.append(shapes.rect(Box(x, y, 18, 12), **style))
            self.elements.append(shapes.text(words, x + 24, y + 10))
            x, self.y = x + width + 14, y + 12

    def _write(self, *phrases: str, size: int = shapes.FONT_SIZE, **style: str) -> None:
        """As many phrases to a line as fit. One that is longer than a line is wrapped."""
        room, lines = _WIDTH - 2 * _MARGIN, list[str]()
        for phrase in map(printable, phrases):
            if lines and shapes.text_width(joined := f"{lines[-1]} \u00b7 {phrase}", size) <= room:
                lines[-1] = joined
            else:
                lines += textwrap.wrap(phrase, int(room / (0.56 * size)))
        for words in lines:
            self.y += size + 5
            self.elements.append(shapes.text(words, _MARGIN, self.y, font_size=size, **style))


def _legend(
    plots: Sequence[Plot], colours: Mapping[Lifespan, Colour]
) -> Iterator[tuple[str, Style, bool]]:
    """Words, style, and whether the sample is a line, for each thing that the maps show."""
    for lifespan, colour in colours.items():
        yield f"lifespan {lifespan.label}", {"fill": colour.hex}, False
    scenes = [each.scene for each in plots]
    if any(scene.members(root) for scene in scenes for root in scene.roots):
        yield "view or in-place tensor", plot.MEMBER, False
    if any(each.has_fine_strides for each in plots):
        yield "strided view, which has only some of these bytes", plot.STRIDED, False
    if any(scene.shared for scene in scenes):
        yield "output over its input (safe)", plot.SHARED, False
    if any(scene.absences for scene in scenes):
        yield "free until its tensor returns", plot.AWAY, False
    if any(scene.hazards for scene in scenes):
        yield "unsafe", plot.HAZARD, False
    if any(each.time.folds or each.addresses.folds for each in plots):
        yield "not to scale", plot.FOLD, False
    if plots:
        yield "lower bound", plot.BOUND, True
        yield "tightest step", plot.PEAK_STEP, True
    if any(each.shows_budget for each in plots):
        yield "budget", plot.BUDGET, True
