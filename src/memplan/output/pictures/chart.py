"""Live bytes over time, in characters."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from memplan.analysis.curve import LiveCurve
from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes
from memplan.output.blocks import Block, Drawing, Heading, Ink
from memplan.output.pictures.axes import time_axis
from memplan.output.pictures.frame import Frame
from memplan.pool.request import Window

_ROWS = 4
_EIGHTHS = " \u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_ASCII = " .:"


def chart_blocks(analysis: Analysis) -> Iterator[Block]:
    """A chart for each pool that has anything live, unless there is only one step."""
    start, end = analysis.window
    for pool in analysis.pools:
        if pool.live_bytes and start < end:
            where = f" in {pool.name}" if len(analysis.pools) > 1 else ""
            yield Heading(f"Live bytes over time{where}")
            yield Drawing(partial(_draw, pool.curve, analysis.window))


def _draw(curve: LiveCurve, window: Window, width: int, unicode: bool) -> Iterator[list[Ink]]:
    frame = Frame(time_axis(window, curve.steps), width, unicode)
    highest = [_highest(curve, *frame.steps(column)) for column in range(frame.columns)]
    glyphs = _EIGHTHS if unicode else _ASCII
    grades = len(glyphs) - 1
    # Only the peak reaches the top, and only nothing is drawn as nothing.
    full = _ROWS * grades
    heights = [min(max(live * full // curve.peak_bytes, live > 0), full) for live in highest]
    peak = Ink(glyphs[-1] if unicode else "#", "yellow")
    for row in reversed(range(_ROWS)):
        cells = [
            peak if h == full else Ink(glyphs[min(max(h - row * grades, 0), grades)], "cyan")
            for h in heights
        ]
        yield frame.row(format_bytes(curve.peak_bytes) if row == _ROWS - 1 else "", cells)
    yield from frame.foot(curve.peak_step or 0)


def _highest(curve: LiveCurve, first: int, last: int) -> int:
    """A column shows the most of its steps, so that no spike is lost."""
    start, stop = np.searchsorted(curve.steps, [first, last], side="right").tolist()
    return int(curve.live[max(start - 1, 0) : stop].max(initial=0))
