"""The report of `tradeoff`: for each pass, a table and a plot of memory against its price."""

from collections.abc import Iterator
from functools import partial

from memplan.core.units import format_bytes, format_percent
from memplan.reports.blocks import Block, Column, Drawing, Heading, Ink, Paragraph, Table
from memplan.reports.pictures.axes import round_values
from memplan.reports.render import render_blocks, render_json
from memplan.reports.svg import shapes
from memplan.reports.svg.shapes import QUIET, RULE, Box
from memplan.reports.text import Terminal
from memplan.workflows.tradeoff import Curve, Tradeoff

FORMATS = ("text", "json", "markdown", "svg")

_WORDS = {"recompute": ("Extra work", "Reruns"), "offload": ("Moved", "Transfers")}
_KEYS = {"recompute": ("extra_cost", "reruns"), "offload": ("moved_bytes", "transfers")}
_ROWS, _LABEL_WIDTH = 9, len("1023.9 KiB")
_PANEL_WIDTH, _HEIGHT = 480, 360
_COLOUR = "#0b6bcb"


def render_tradeoff(tradeoff: Tradeoff, format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json(_document(tradeoff))
    return (
        _figure(tradeoff) if format == "svg" else render_blocks(_blocks(tradeoff), format, terminal)
    )


def _document(tradeoff: Tradeoff) -> dict[str, object]:
    document: dict[str, object] = {"name": tradeoff.name, "pool": tradeoff.pool}
    for name, points, total in tradeoff.curves:
        keys = "budget_bytes", "peak_bytes", *_KEYS[name]
        rows = [dict(zip(keys, point, strict=True)) for point in points]
        document[name] = {"points": rows} | ({} if total is None else {"total_cost": total})
    return document


def _title(tradeoff: Tradeoff) -> str:
    most = tradeoff.curves[0].points[0].peak_bytes
    least = min(curve.points[-1].peak_bytes for curve in tradeoff.curves)
    where = "" if tradeoff.pool is None else f" in {tradeoff.pool}"
    reach = "and no smaller plan was found"
    if least < most:
        reach = f"and it can go down to {format_bytes(least)}"
    return f"{tradeoff.name}: peak {format_bytes(most)}{where} as it is, {reach}"


def _price(curve: Curve, price: int) -> str:
    if curve.total_cost is None:
        return format_bytes(price)
    return format_percent(price, curve.total_cost)


def _blocks(tradeoff: Tradeoff) -> Iterator[Block]:
    yield Heading(_title(tradeoff), "strong", 1)
    for curve in tradeoff.curves:
        yield Heading(f"With --{curve.name}")
        if len(curve.points) == 1:
            yield Paragraph("No smaller plan was found.")
            continue
        most = curve.points[0].peak_bytes
        yield Table(
            [Column(each, "number") for each in ("--budget", "Peak", "Saves", *_WORDS[curve.name])],
            [
                [
                    str(budget),
                    format_bytes(peak),
                    format_percent(most - peak, most),
                    _price(curve, price),
                    f"{changes:,}",
                ]
                for budget, peak, price, changes in curve.points
            ],
        )
        yield Drawing(partial(_draw, curve))


def _draw(curve: Curve, width: int, unicode: bool) -> Iterator[list[Ink]]:
    """The peak, from 0 upwards, against the price. Dots show the least peak for each price."""
    most, dearest = curve.points[0].peak_bytes, max(curve.points[-1].price, 1)
    columns = width - _LABEL_WIDTH - len("   |")
    grid = [[" "] * columns for _ in range(_ROWS)]
    mark, dot, edge, corner, line = "\u25cf\u00b7\u2502\u2514\u2500" if unicode else "o.|+-"
    cells = [
        (round(p.peak_bytes * _ROWS / most), round(p.price * (columns - 1) / dearest))
        for p in curve.points
    ]
    for (level, column), (_, stop) in zip(cells, [*cells[1:], (0, columns)], strict=True):
        grid[max(level, 1) - 1][column : max(stop, column + 1)] = mark.ljust(stop - column, dot)
    for level in range(_ROWS, 0, -1):
        label = "" if level % 3 else format_bytes(most * level // _ROWS)
        yield [Ink(f"{label:>{_LABEL_WIDTH}} {edge}", "dim"), Ink("".join(grid[level - 1]), "cyan")]
    yield [Ink(f"{'0':>{_LABEL_WIDTH}} {corner}{line * columns}", "dim")]
    last = _price(curve, curve.points[-1].price)
    words = _WORDS[curve.name][0].lower().center(columns - 2 * len(last))
    yield [Ink(f"{'':{_LABEL_WIDTH}}  {'0':{len(last)}}{words}{last}", "dim")]


def _figure(tradeoff: Tradeoff) -> Iterator[str]:
    width, title = _PANEL_WIDTH * max(len(tradeoff.curves), 2), _title(tradeoff)
    yield shapes.opening_tag(width, _HEIGHT)
    yield shapes.element("title", shapes.literal(title))
    yield shapes.rect(Box(0, 0, width, _HEIGHT), fill="#fff")
    yield shapes.text(
        shapes.clipped(title, width - 32, 16), 16, 28, font_size=16, font_weight="bold"
    )
    room = width / len(tradeoff.curves)
    for i, curve in enumerate(tradeoff.curves):
        yield from _panel(curve, Box(i * room + 84, 72, room - 124, _HEIGHT - 124))
    yield "</svg>\n"


def _panel(curve: Curve, box: Box) -> Iterator[str]:
    most, dearest = max(curve.points[0].peak_bytes, 1), max(curve.points[-1].price, 1)

    def at(price: float, peak: int) -> tuple[float, float]:
        return box.x + box.width * price / dearest, box.bottom - box.height * peak / most

    yield shapes.text(f"With --{curve.name}", box.x, box.y - 16, font_size=13, font_weight="bold")
    for peak in round_values(most, 6, binary=True):
        y = at(0, peak)[1]
        yield shapes.line(box.x, y, box.right, y, stroke=RULE)
        yield shapes.text(format_bytes(peak), box.x - 8, y + 4, text_anchor="end", fill=QUIET)
    for price, label in _price_ticks(curve, dearest):
        x = at(price, 0)[0]
        yield shapes.line(x, box.y, x, box.bottom + 4, stroke=RULE)
        yield shapes.text(label, x, box.bottom + 17, text_anchor="middle", fill=QUIET)
    middle = box.x + box.width / 2
    yield shapes.text(_WORDS[curve.name][0], middle, box.bottom + 36, text_anchor="middle")
    yield shapes.turned("Peak", box.x - 64, box.y + box.height / 2, -90, text_anchor="middle")

    places = [at(point.price, point.peak_bytes) for point in curve.points]
    path = " ".join(f"{shapes.number(x)},{shapes.number(y)}" for x, y in places)
    yield shapes.element("polyline", points=path, fill="none", stroke=_COLOUR, stroke_width=1.5)
    for point, (x, y) in zip(curve.points, places, strict=True):
        tip = f"{format_bytes(point.peak_bytes)} for {_price(curve, point.price)}"
        title = f"<title>{shapes.literal(tip)}</title>"
        yield shapes.element("circle", title, cx=x, cy=y, r=3.5, fill=_COLOUR)


def _price_ticks(curve: Curve, dearest: int) -> Iterator[tuple[float, str]]:
    if curve.total_cost is None:
        yield from ((price, format_bytes(price)) for price in round_values(dearest, 6, binary=True))
    elif total := curve.total_cost:
        for share in round_values(10_000 * dearest // total, 6):
            yield total * share / 10_000, f"{share / 100:g}%"
