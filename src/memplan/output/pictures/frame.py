"""The axes that the terminal's chart and map share."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from memplan.output.blocks import Ink
from memplan.output.pictures.axes import Axis

_LABEL_WIDTH = len("1023.9 KiB")
_WIDEST_STEP = 12


class Frame:
    """Columns of characters over a time axis. Few steps get a whole number of columns each."""

    def __init__(self, time: Axis, width: int, unicode: bool) -> None:
        self.time, self.unicode = time, unicode
        room = width - _LABEL_WIDTH - len("   |")
        each = min(room // time.length, _WIDEST_STEP)
        self.columns = each * time.length if each > 1 else room

    def steps(self, column: int) -> tuple[int, int]:
        """The first and last step that a column stands for. Every step is in some column."""
        first = self.time.value_at(column, self.columns)
        return first, max(first, self.time.value_at(column + 1, self.columns) - 1)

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
