"""One pool's map in SVG: axes, boxes, limits and errors."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from memplan.analysis.wording import held_steps, step_label
from memplan.core.lifespans import Lifespan
from memplan.core.text import bytes_text, printable, step_range
from memplan.core.units import format_bytes, format_exact
from memplan.pool.boxes import Box as Piece
from memplan.pool.layout import PlacedTensor
from memplan.reports.pictures.palette import Colour, tinted
from memplan.reports.pictures.scene import Scene, shared_axes, strided_runs
from memplan.reports.svg import shapes
from memplan.reports.svg.shapes import ALARM, INK, QUIET, RULE, SAFE, Box, label, line, rect, text

Style = dict[str, str | float]

BOUND: Style = {"stroke": INK, "stroke_dasharray": "6 3"}
BUDGET: Style = {"stroke": ALARM, "stroke_width": 1.5}
PEAK_STEP: Style = {"stroke": INK, "stroke_dasharray": "1 3", "stroke_opacity": 0.7}
MEMBER: Style = {"fill": "none", "stroke": INK, "stroke_opacity": 0.45, "stroke_dasharray": "3 2"}
STRIDED: Style = {**MEMBER, "fill": "url(#runs)"}
HAZARD: Style = {"fill": "url(#hatch)", "stroke": ALARM, "stroke_width": 2}
SHARED: Style = {"fill": "url(#shared)", "stroke": SAFE, "stroke_width": 1}
AWAY: Style = {"fill": "none", "stroke": INK, "stroke_width": 1.5, "stroke_dasharray": "1.5 3"}
FOLD: Style = {"fill": QUIET, "fill_opacity": 0.18}

_LABEL: Style = {"text_anchor": "middle", "pointer_events": "none", "stroke_linejoin": "round"}
_SMALLEST_OUTLINED = 2.5
_MOST_TIPS = 500
_GAUGE_WIDTH = 130
_STEP_NAME_WIDTH = 110
_STEP_NAME_PITCH = 13


class Plot:
    def __init__(self, scene: Scene, area: Box) -> None:
        self.scene, self.area = scene, area
        self.time, self.addresses = shared_axes([scene])
        budget = scene.pool.capacity_bytes
        self.shows_budget = budget is not None and budget <= self.addresses.stop
        self.has_fine_strides = False
        """Whether a view has been drawn with too many runs of bytes to show each."""
        names = scene.analysis.step_names
        roomy = not self.time.folds and area.width >= _STEP_NAME_PITCH * self.time.length
        steps = range(self.time.start, self.time.stop) if roomy else ()
        self.step_names = {
            step: shapes.clipped(printable(names[step]), _STEP_NAME_WIDTH)
            for step in steps
            if step in names
        }
        longest = max(map(shapes.text_width, self.step_names.values()), default=0)
        self.slanted = longest > area.width / self.time.length - 6
        names_height = longest * 0.65 + 10 if self.slanted else 14 if longest else 0
        self.bottom = area.bottom + 38 + names_height
        """Where the time axis and its labels end."""

    def draw(self, colours: Mapping[Lifespan, Colour]) -> Iterator[str]:
        yield from self._address_axis()
        yield from self._time_axis()
        labels: list[str] = []
        yield from self._buffers(colours, labels)
        yield from self._sharing()
        yield from self._folds()
        yield from self._limits()
        for code, first, last, start, end in self.scene.hazards:
            tip = f"{code}: bytes [{start}, {end}) at {step_range(first, last)}"
            yield rect(self._box(first, last + 1, start, end).at_least(5), tip, **HAZARD)
        names = "".join(labels)
        if self.scene.hazards:  # a halo keeps them legible over hatching
            yield shapes.element("g", names, **_LABEL, stroke="#fff", stroke_width=3)
        yield shapes.element("g", names, **_LABEL)

    def _x(self, step: int) -> float:
        return self.area.x + self.area.width * self.time.share(step)

    def _middle(self, step: int) -> float:
        return (self._x(step) + self._x(step + 1)) / 2

    def _y(self, address: int) -> float:
        return self.area.bottom - self.area.height * self.addresses.share(address)

    def _box(self, left: int, right: int, bottom: int, top: int) -> Box:
        x, y = self._x(left), self._y(top)
        return Box(x, y, self._x(right) - x, self._y(bottom) - y)

    def _address_axis(self) -> Iterator[str]:
        area, previous = self.area, ""
        for address in self.addresses.ticks(8, binary=True):
            y, words = self._y(address), format_bytes(address)
            yield line(area.x - 4, y, area.right, y, stroke=RULE)
            if words != previous:  # beyond a fold, neighbours can round alike
                yield text(words, area.x - 8, y + 4, text_anchor="end", fill=QUIET)
            previous = words
        yield line(area.x, area.y, area.x, area.bottom, stroke=QUIET)
        middle = area.y + area.height / 2
        yield shapes.turned("Offset", area.x - 68, middle, -90, text_anchor="middle")

    def _time_axis(self) -> Iterator[str]:
        area, time = self.area, self.time
        yield line(area.x, area.bottom, area.right, area.bottom, stroke=QUIET)
        pitch = shapes.text_width(str(time.stop)) + (4 if self.step_names else 30)
        for step in time.ticks(int(area.width // pitch)):
            if step < time.stop:
                x = self._middle(step)
                yield line(x, area.bottom, x, area.bottom + 4, stroke=QUIET)
                yield text(str(step), x, area.bottom + 16, text_anchor="middle", fill=QUIET)
        for step, name in self.step_names.items():
            x, y = self._middle(step), area.bottom + 30
            if self.slanted:
                yield shapes.turned(
                    name, x + 3, y - 3, -45, text_anchor="end", fill=QUIET, font_size=10
                )
            else:
                yield text(name, x, y, text_anchor="middle", fill=QUIET)
        yield text("Step", area.x + area.width / 2, self.bottom - 4, text_anchor="middle")

    def _buffers(self, colours: Mapping[Lifespan, Colour], labels: list[str]) -> Iterator[str]:
        """Slivers are gathered into one path per colour, which keeps a long trace's file small."""
        scene, area, tensors = self.scene, self.area, self.scene.analysis.tensors
        left, right = (area.width * self.time.shares(x) for x in (scene.left, scene.right))
        low, high = (area.height * self.addresses.shares(y) for y in (scene.bottom, scene.top))
        boxes = np.column_stack([area.x + left, area.bottom - high, right - left, high - low])
        slivers: dict[str, list[str]] = defaultdict(list)
        outlined, thin = [], []
        # The labels of buffers that overlap must also keep clear of one another.
        contested = [self._area(each.box) for each in scene.shared]
        for root, box in zip(scene.roots, map(Box._make, boxes.tolist()), strict=True):
            fill = tinted(colours[tensors[root].lifespan], root)
            if min(box.width, box.height) >= _SMALLEST_OUTLINED:
                taken = contested if root in scene.own_parts else []
                outlined.append(rect(box, _tip(tensors[root]), fill=fill))
                outlined.extend(self._contents(root, box, labels, taken))
            elif len(boxes) <= _MOST_TIPS:
                thin.append(rect(box.at_least(0.8), _tip(tensors[root]), fill=fill))
            else:
                slivers[fill].append(_outline(box))
        for fill, outlines in slivers.items():
            yield shapes.element("path", d="".join(outlines), fill=fill)
        yield shapes.element(
            "g", "".join(outlined), stroke=INK, stroke_opacity=0.55, stroke_width=0.6
        )
        yield from thin

    def _area(self, box: Piece) -> Box:
        return self._box(box.first, box.last + 1, box.start, box.stop)

    def _sharing(self) -> Iterator[str]:
        names = self.scene.analysis.schedule.names
        for root, box in self.scene.absences:
            tip = f"{names[root]} is away at {step_range(box.first, box.last)}"
            yield rect(self._area(box), tip, **AWAY)
        for output, input, distance, box in self.scene.shared:
            tip = f"Safe overlap: {names[output]} trails {names[input]} by {bytes_text(distance)}"
            yield rect(self._area(box), tip, **SHARED)

    def _contents(
        self, root: int, whole: Box, labels: list[str], taken: list[Box]
    ) -> Iterator[str]:
        """The outlines of a buffer's views and in-place tensors.

        Names are added to `labels`, and their places to `taken`, which they keep clear of.
        """
        analysis, views = self.scene.analysis, list[Box]()
        for member in self.scene.members(root):
            row = analysis.tensors[member]
            offset, first, last = row.offset or 0, row.first or 0, row.last or 0
            runs = (
                strided_runs(analysis, member) if row.strides else [(offset, offset + row.extent)]
            )
            self.has_fine_strides |= not runs
            is_named = analysis.schedule.requests[member].view_of is None
            for start, stop in runs or [(offset, offset + row.extent)]:
                box = self._box(first, last + 1, start, stop)
                if root in self.scene.pool.pieces:  # the part of it that lies in this piece
                    box = box.within(whole)
                    if min(box.width, box.height) < 0.01:
                        continue
                yield rect(box, **(MEMBER if runs else STRIDED))
                if not is_named:
                    labels.append(label([printable(self.scene.short.of(row.name))], box, taken))
                    views.append(box)
                    is_named = True
        own = [self._area(part).within(whole) for part in self.scene.own_parts.get(root, ())]
        # On bytes that it shares unsafely, a label could pass for the other tensor's.
        titles, boxes = (
            self.scene.titles(root),
            own if own and self.scene.hazards else [*own, whole],
        )
        tries = (label(titles, box, taken, avoided) for box in boxes for avoided in (views, ()))
        labels.append(next(filter(None, tries), ""))

    def _folds(self) -> Iterator[str]:
        time, addresses = self.time, self.addresses
        for start, stop in time.folds:
            yield rect(self._box(start, stop, 0, addresses.stop), f"{stop - start:,} steps", **FOLD)
        for start, stop in addresses.folds:
            tip = f"{format_bytes(stop - start)} unused"
            yield rect(self._box(time.start, time.stop, start, stop), tip, **FOLD)

    def _gauge(self, share: float) -> Iterator[str]:
        """Beside a map whose budget is off the scale, and which would pass for a full pool."""
        track = Box(self.area.right + 8, self.area.bottom - 10, _GAUGE_WIDTH, 10)
        yield rect(track, fill=RULE)
        yield rect(track._replace(width=max(track.width * share, 1)), fill=INK)
        how_full, sizes = self.scene.fullness.split(": ")
        lines = [f"{how_full}:", *textwrap.wrap(sizes, 23)]
        for i, words in enumerate(lines, 1):
            yield text(words, track.x, track.y - 6 - 14 * (len(lines) - i))

    def _limits(self) -> Iterator[str]:
        """The peak, the bound and the budget, with their labels moved apart where they crowd."""
        pool, area = self.scene.pool, self.area
        if pool.peak_step is not None:
            x = self._middle(pool.peak_step)
            yield line(x, area.y - 5, x, area.bottom, **PEAK_STEP)
            where = printable(step_label(self.scene.analysis, pool.peak_step))
            words = f"{format_bytes(pool.live_bytes)} live at {shapes.clipped(where, 300)}"
            shared = (each.box for each in self.scene.shared if each.box.first == pool.peak_step)
            if twice := sum(box.stop - box.start for box in shared):
                words += f", counting {format_bytes(twice)} of safe overlap twice"
            half = shapes.text_width(words) / 2
            x = min(max(x, area.x + half), area.right - half)
            yield text(words, x, area.y - 9, text_anchor="middle")
        tight = pool.peak_bytes == pool.lower_bound_bytes
        limits = [(pool.lower_bound_bytes, "peak = bound" if tight else "bound", BOUND)]
        if not tight:
            limits.append((pool.peak_bytes, "peak", {"stroke": QUIET}))
        if pool.capacity_bytes is not None and self.shows_budget:
            limits.append((pool.capacity_bytes, "budget", BUDGET))
            over = area._replace(height=self._y(pool.capacity_bytes) - area.y)
            yield rect(over, fill=ALARM, fill_opacity=0.1, pointer_events="none")
        elif pool.capacity_bytes:
            yield from self._gauge(pool.peak_bytes / pool.capacity_bytes)
        lowest = 0.0
        for value, name, style in sorted(limits, key=lambda limit: -limit[0]):
            y = self._y(value)
            lowest = max(y + 4, lowest + 13)
            yield line(area.x, y, area.right + 4, y, **style)
            yield text(
                f"{name} {format_bytes(value)}", area.right + 8, lowest, fill=style["stroke"]
            )


def _outline(box: Box) -> str:
    """Snapped to a fine grid. What falls between its lines is left out, never made larger."""
    left, top, right, bottom = (round(edge, 1) for edge in (box.x, box.y, box.right, box.bottom))
    return f"M{left} {top}H{right}V{bottom}H{left}z" if left < right and top < bottom else ""


def _tip(row: PlacedTensor) -> str:
    words = f"{row.name}: {format_exact(row.extent)} at offset {row.offset:,}, {held_steps(row)}"
    return f"{words}, from {row.module}" if row.module else words
