"""Live bytes over time in characters, and the axes that it shares with the terminal's map."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes
from memplan.pool.live import LiveBytes
from memplan.reports.blocks import Block, Drawing, Heading, Ink
from memplan.reports.pictures.axes import Axis, time_axis
from memplan.spec.tensors import Window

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
            yield Drawing(partial(_draw, pool.live, analysis.window))


def _draw(curve: LiveBytes, window: Window, width: int, unicode: bool) -> Iterator[list[Ink]]:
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


def _highest(curve: LiveBytes, first: int, last: int) -> int:
    """A column shows the most of its steps, so that no spike is lost."""
    start, stop = np.searchsorted(curve.steps, [first, last], side="right").tolist()
    return int(curve.totals[max(start - 1, 0) : stop].max(initial=0))


_LABEL_WIDTH = len("1023.9 KiB")
_WIDEST_STEP = 12


class Frame:
    """Columns of characters over a time axis. Few steps get a whole number of columns each."""

    def __init__(self, time: Axis, width: int, unicode: bool) -> None:
        self.time, self.unicode = time, unicode
        room = width - _LABEL_WIDTH - len("   |")
        each = min(room // time.length, _WIDEST_STEP)
        self.columns = each * time.length if each > 1 else room
        self._edges = [time.value_at(column, self.columns) for column in range(self.columns + 1)]

    def steps(self, column: int) -> tuple[int, int]:
        """The first and last step that a column stands for. Every step is in some column."""
        first, following = self._edges[column : column + 2]
        return first, max(first, following - 1)

    def columns_of(self, first: int, last: int) -> list[int]:
        spans = enumerate(map(self.steps, range(self.columns)))
        return [column for column, (a, b) in spans if a <= last and first <= b]

    def row(self, label: str, cells: Sequence[Ink]) -> list[Ink]:
        edge = ("\u2524" if label else "\u2502") if self.unicode else "|"
        runs = groupby(cells, key=lambda cell: cell.style)
        return [
            Ink(f"{label:>{_LABEL_WIDTH}} {edge}", "dim"),
            *(Ink("".join(cell.text for cell in run), style) for style, run in runs),
        ]

    def foot(self, peak_step: int) -> Iterator[list[Ink]]:
        """The time axis with the peak marked, and its labels."""
        corner, line, mark = "\u2514\u2500\u25b2" if self.unicode else "+-^"
        rule = [line] * self.columns
        for start, stop in self.time.folds:
            for column in self.columns_of(start, stop - 1):
                rule[column] = "~"
        peak = self._middle(peak_step)
        yield [
            Ink(f"{'0':>{_LABEL_WIDTH}} {corner}{''.join(rule[:peak])}", "dim"),
            Ink(mark, "bold"),
            Ink("".join(rule[peak + 1 :]), "dim"),
        ]
        last = self.time.stop - 1
        steps = [self.time.start, last, *self.time.ticks(max(self.columns // 8, 1))]
        labels = {peak_step: f"{peak_step} (peak)"}
        labels |= {step: str(step) for step in steps if step != peak_step and step <= last}
        yield [Ink(f"{'step':>{_LABEL_WIDTH}}  {self._spread(labels)}", "dim")]

    def _middle(self, step: int) -> int:
        columns = self.columns_of(step, step)
        return columns[len(columns) // 2]

    def _spread(self, labels: Mapping[int, str]) -> str:
        """Each label under its step. Where two would touch, the earlier given stays."""
        line = " " * self.columns
        for step, label in labels.items():
            at = max(min(self._middle(step) - len(str(step)) // 2, self.columns - len(label)), 0)
            if line[max(at - 2, 0) : at + len(label) + 2].isspace():
                line = line[:at] + label + line[at + len(label) :]
        return line
