"""The address-by-time map, in characters.

A cell shows the buffer at its middle. Touching buffers get different patterns, so the map reads
without colour. A buffer has its name written in it, or else a letter that is explained below.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from string import ascii_lowercase

import numpy as np
from rich.cells import cell_len, set_cell_size

from memplan.analysis.result import Analysis
from memplan.core.abbreviations import DOTS
from memplan.core.lifespans import Lifespan
from memplan.core.text import counted, printable
from memplan.core.units import format_bytes
from memplan.pool.boxes import Box
from memplan.reports.blocks import Block, Drawing, Heading, Ink, Paragraph
from memplan.reports.pictures.chart import Frame
from memplan.reports.pictures.palette import Colour, lifespan_colours
from memplan.reports.pictures.scene import Scene, map_caveats, scenes_of, shared_axes
from memplan.reports.text import shortened

_ROWS = 20
_INDENT = 2
_GUTTER = 3
_PATTERNS = {False: "#=%+*&", True: "\u2588\u2592\u2593\u2591\u259a\u259e"}
_FREE, _SMALL, _UNSAFE = Ink(" "), Ink(":", "dim"), Ink("X", "bold red")
_SHARED, _AWAY = Ink("/", "bold"), Ink(".", "dim")

Cell = tuple[int, int]
"""Row, counted from the bottom, and column."""


def map_blocks(analysis: Analysis) -> Iterator[Block]:
    colours = lifespan_colours(share.lifespan for share in analysis.by_lifespan)
    for scene in scenes_of(analysis):
        yield Heading(f"Map of {scene.pool.name}" if len(analysis.pools) > 1 else "Map")
        if scene.roots:
            yield Drawing(partial(_draw, scene, colours))
        else:
            yield Paragraph("No tensor takes memory here.", "quiet")
    yield from map_caveats(analysis)


def _draw(
    scene: Scene, colours: Mapping[Lifespan, Colour], width: int, unicode: bool
) -> Iterator[list[Ink]]:
    grid = _Grid(scene, width, unicode)
    grid.fill(colours)
    grid.mark_sharing()
    grid.rule_budget()
    grid.mark_hazards()
    keys = grid.label()
    for row in reversed(range(_ROWS)):
        cells = [grid.cells.get((row, column), _FREE) for column in range(grid.frame.columns)]
        yield grid.frame.row(grid.address_label(row), cells)
    yield from grid.frame.foot(scene.pool.peak_step or scene.analysis.window[0])
    yield from _in_columns(keys, width - _INDENT)
    yield from _in_columns(list(grid.notes()), width - _INDENT)


class _Grid:
    def __init__(self, scene: Scene, width: int, unicode: bool) -> None:
        self.scene, self.unicode = scene, unicode
        time, self.addresses = shared_axes([scene])
        self.frame = Frame(time, width, unicode)
        self.cells: dict[Cell, Ink] = {}
        self._addresses = [self.addresses.value_at(2 * row + 1, 2 * _ROWS) for row in range(_ROWS)]
        self._steps = [sum(self.frame.steps(column)) // 2 for column in range(self.frame.columns)]
        """What lies at the middle of each row and column."""
        self.owners = dict(self._sample())
        self.areas: dict[int, list[Cell]] = defaultdict(list)
        for cell, buffer in self.owners.items():
            self.areas[buffer].append(cell)

    def _sample(self) -> Iterator[tuple[Cell, int]]:
        """Where buffers overlap, the cell goes to the smaller, so that both can be named."""
        scene = self.scene
        areas = (scene.right - scene.left).astype(float) * (scene.top - scene.bottom)
        for column, step in enumerate(self._steps):
            live = np.flatnonzero((scene.left <= step) & (step < scene.right))
            live = live[np.argsort(-areas[live], kind="stable")]
            bottom, top = scene.bottom[live], scene.top[live]
            for row, address in enumerate(self._addresses):
                for buffer in live[(bottom <= address) & (address < top)][-1:].tolist():
                    yield (row, column), buffer

    def fill(self, colours: Mapping[Lifespan, Colour]) -> None:
        scene, time = self.scene, self.frame.time
        rows = (self.addresses.shares(scene.top) - self.addresses.shares(scene.bottom)) * _ROWS
        columns = (time.shares(scene.right) - time.shares(scene.left)) * self.frame.columns
        patterns, inks = _PATTERNS[self.unicode], dict[int, Ink]()
        for buffer, area in list(self.areas.items()):
            ink = _SMALL
            if min(rows[buffer], columns[buffer]) < 0.5:
                del self.areas[buffer]
            else:
                around = {self.cells.get(near, _FREE).text for c in area for near in _around(c)}
                pattern = next((p for p in patterns if p not in around), patterns[-1])
                lifespan = scene.analysis.tensors[scene.roots[buffer]].lifespan
                ink = inks.setdefault(scene.roots[buffer], Ink(pattern, colours[lifespan].terminal))
            self.cells.update(dict.fromkeys(area, ink))

    def mark_sharing(self) -> None:
        """The cells that two tensors share, and the free ones that wait for a tensor's return."""
        for each in self.scene.shared:
            self.cells.update(dict.fromkeys(self._cells_in(each.box), _SHARED))
        for _, box in self.scene.absences:
            for cell in self._cells_in(box):
                self.cells.setdefault(cell, _AWAY)
        for area in self.areas.values() if self.scene.shared else ():
            area[:] = [cell for cell in area if self.cells[cell] != _SHARED] or area

    def _cells_in(self, box: Box) -> Iterator[Cell]:
        rows = range(
            bisect_left(self._addresses, box.start), bisect_left(self._addresses, box.stop)
        )
        columns = range(bisect_left(self._steps, box.first), bisect_left(self._steps, box.last + 1))
        return product(rows, columns)

    def rule_budget(self) -> None:
        if (row := self._budget_row()) is not None:
            for column in range(self.frame.columns):
                self.cells.setdefault((row, column), Ink("-", "red"))

    def mark_hazards(self) -> None:
        """Every error gets at least one cell, however small it is."""
        for hazard in self.scene.hazards:
            rows = range(self._row_of(hazard.start), self._row_of(hazard.end - 1) + 1)
            for column in self.frame.columns_of(hazard.first, hazard.last):
                self.cells.update({(row, column): _UNSAFE for row in rows})

    def label(self) -> list[str]:
        """Writes names and letters, largest buffer first. Returns what the letters mean."""
        keys: list[str] = []
        short = self.scene.short._replace(mark=DOTS)
        letters: dict[int, str] = {}  # by root, as a buffer may have several boxes
        for buffer, area in sorted(self.areas.items(), key=lambda entry: -len(entry[1])):
            row = self.scene.analysis.tensors[self.scene.roots[buffer]]
            others = len(self.scene.members(self.scene.roots[buffer]))
            name = printable(short.of(row.name)) + (f" (+{others})" if others else "")
            if name.isascii() and self._write(name, area):
                continue
            if (root := self.scene.roots[buffer]) in letters:
                self._write(letters[root], area)
            elif len(keys) < len(ascii_lowercase):
                letter = letters[root] = ascii_lowercase[len(keys)]
                self._write(letter, area)
                keys.append(f"{letter}  {name}, {format_bytes(row.extent)}")
        return keys

    def _write(self, text: str, area: list[Cell]) -> bool:
        """In the middle, and between spaces if some of the pattern is left on both sides."""
        (bottom, left), (top, right) = min(area), max(area)
        if self.scene.own_parts and len(area) != (top + 1 - bottom) * (right + 1 - left):
            rows = sorted({row for row, _ in area})
            bottom = top = rows[len(rows) // 2]
            left, right = (end(c for r, c in area if r == top) for end in (min, max))
        if len(text) + 4 <= right + 1 - left:
            text = f" {text} "
        row, start = (bottom + top + 1) // 2, (left + right + 1 - len(text)) // 2
        cells = [(row, start + i) for i in range(len(text))]
        if not set(cells) <= set(area):
            return False
        self.cells.update({cell: Ink(c, "bold") for cell, c in zip(cells, text, strict=True)})
        return True

    def address_label(self, row: int) -> str:
        """The address at the top of every fifth row."""
        if row == self._budget_row() and row != _ROWS - 1:
            return "budget"
        low, high = (self.addresses.value_at(r, _ROWS) for r in (row, row + 1))
        if any(start <= low and high <= stop for start, stop in self.addresses.folds):
            return "~"
        return format_bytes(high) if row % 5 == 4 else ""

    def notes(self) -> Iterator[str]:
        scene, drawn = self.scene, set(self.cells.values())
        if _UNSAFE in drawn:
            yield "X  unsafe"
        if _SHARED in drawn:
            yield "/  output over its input (safe)"
        if _AWAY in drawn:
            yield ".  free until its tensor returns"
        if _SMALL in drawn:
            yield ":  small tensors"
        if any(scene.members(scene.roots[buffer]) for buffer in self.areas):
            yield "(+N) views and in-place tensors"
        if self.addresses.folds or self.frame.time.folds:
            yield "~  not to scale"
        if (budget := scene.pool.capacity_bytes) is not None:
            words = f"budget {format_bytes(budget)}"
            if self._budget_row() is None:
                yield from (f"{words}, off the scale", scene.fullness)
            else:
                yield f"--- {words}"
        if hidden := len({*scene.roots} - {scene.roots[buffer] for buffer in self.areas}):
            why = "too small or hidden by an overlap" if scene.hazards else "too small to draw"
            yield f"{counted(hidden, 'buffer')} {why}"

    def _row_of(self, address: int) -> int:
        return min(max(int(self.addresses.share(address) * _ROWS), 0), _ROWS - 1)

    def _budget_row(self) -> int | None:
        budget = self.scene.pool.capacity_bytes
        return None if budget is None or budget > self.addresses.stop else self._row_of(budget)


def _around(cell: Cell) -> list[Cell]:
    row, column = cell
    return [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]


def _in_columns(entries: list[str], width: int) -> Iterator[list[Ink]]:
    entries = [shortened(e, width, "~") if cell_len(e) > width else e for e in entries]
    each = max(map(cell_len, entries), default=0) + _GUTTER
    count = (width + _GUTTER) // each
    for start in range(0, len(entries), count):
        line = "".join(set_cell_size(entry, each) for entry in entries[start : start + count])
        yield [Ink(line.rstrip())]
