"""Proposes which stretches of layers to run in which strips, judging them by the forecast.

For a given head, the cheapest tiling is a shortest path along the operators: each runs whole if it
fits, or in a stretch whose strips are each as high as fits. Lower heads cost more tail, so many are
tried.
"""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.targets.tflm.rewrites.forecast import (
    Forecaster,
    ForecastStep,
    bound,
    fit,
    instructions_in,
)
from memplan.targets.tflm.rewrites.operations import Operand
from memplan.targets.tflm.rewrites.price import Price
from memplan.targets.tflm.rewrites.tile.layers import Rows
from memplan.targets.tflm.rewrites.tile.strips import (
    MOST_STRIPS,
    Network,
    Piece,
    Seam,
    Stretch,
    Strip,
    TiledStretch,
)

Tiling = tuple[TiledStretch, ...]

_COARSE, _FINE = 0.88, 0.98
"""The ratios between one head and the next."""
_GIVE_UP = 1.15
"""A tiling is dropped once its head and price reach this multiple of the best so far."""
_SURCHARGE = 10
"""A tiling that takes too many instructions is sought again at this multiple of their price."""


class _Goal(NamedTuple):
    head: int
    starts_low: bool
    """Whether a stretch's inputs are taken to lie at the bottom, where nothing can trail them."""
    bytes_per_instruction: float


class _Path(NamedTuple):
    price: float
    """The tail that it adds, and its extra instructions in bytes."""
    instructions: int
    """The instructions that it adds."""
    stages: Tiling

    def then(self, other: "_Path") -> "_Path":
        instructions = self.instructions + other.instructions
        return _Path(self.price + other.price, instructions, self.stages + other.stages)


class _Sketch(NamedTuple):
    """One strip, as if the strips before it and after it were cut to suit it."""

    steps: list[ForecastStep]
    given: list[Operand]
    tail: int


class _Fitted(NamedTuple):
    """A strip that fits."""

    stop: int
    tail: int
    instructions: int


class Proposer:
    def __init__(
        self, network: Network, forecaster: Forecaster, price: Price, most_layers: int
    ) -> None:
        self._network, self._forecaster, self._most_layers = network, forecaster, most_layers
        self._steps = steps = forecaster.whole(network.operations)
        self._least = [bound([step]) for step in steps]
        self._between = [
            step.live - sum(map(forecaster.size, step.operation.outputs)) for step in steps
        ] + [steps[-1].live - sum(steps[-1].dying)]
        """What is live before each operator, and after the last."""
        self._instructions = [step.forms[0].instructions for step in steps]
        self._rate = price.bytes_per_instruction
        self._allowance = price.most_instructions - sum(self._instructions)
        self._stretches: dict[tuple[int, int], Stretch] = {}
        self._sketches: dict[tuple[int, int, Rows, Seam], _Sketch | None] = {}

    def tilings(self, head: int, effort: float) -> Iterator[Tiling]:
        """Yields tilings for smaller heads: in coarse steps, then in fine steps around the best."""
        totals = {head: float(head)}

        def attempt(target: int) -> Iterator[Tiling]:
            if target not in totals and self._forecaster.effort < effort:
                most = min(totals.values()) * _GIVE_UP - target
                found = (self._affordable(target, low, most, effort) for low in (False, True))
                paths = [path for path in found if path]
                is_met = paths and paths[0].instructions <= self._allowance
                totals[target] = target + paths[0].price if is_met else inf
                yield from (path.stages for path in paths if path.stages)

        target = head
        while totals.get(target, inf) < inf and target > ALIGNMENT:
            target = _below(target, _COARSE)
            yield from attempt(target)
        above = below = middle = min(totals, key=totals.__getitem__)
        while below > max(middle * _COARSE, ALIGNMENT):
            above, below = _below(above + 2 * ALIGNMENT, 1 / _FINE), _below(below, _FINE)
            yield from attempt(below)
            yield from attempt(min(above, head))

    def _affordable(self, head: int, starts_low: bool, most: float, effort: float) -> _Path | None:
        """The cheapest path, or one with fewer instructions if that has too many."""
        path = self._cheapest(_Goal(head, starts_low, self._rate), most, effort)
        if path is None or path.instructions <= self._allowance:
            return path
        extra = (_SURCHARGE - 1) * self._rate
        goal = _Goal(head, starts_low, self._rate + extra)
        if other := self._cheapest(goal, most + extra * self._allowance, effort):
            return other._replace(price=other.price - extra * other.instructions)
        return path

    def _cheapest(self, goal: _Goal, most: float, effort: float) -> _Path | None:
        """Finds the cheapest tiling that meets the goal, among those priced below `most`."""
        paths = {0: _Path(0, 0, ())}
        for start, step in enumerate(self._steps):
            if (path := paths.get(start)) is None:
                continue
            if self._least[start] <= goal.head:
                form = next(form for form in step.forms if step.least(form) <= goal.head)
                added = form.instructions - self._instructions[start]
                whole = path.then(_Path(goal.bytes_per_instruction * added, added, ()))
                if whole.price < paths.get(start + 1, (inf,))[0]:
                    paths[start + 1] = whole
            for stop in self._stops(start, goal.head):
                if self._forecaster.effort >= effort:
                    return None
                for seam in Seam:
                    limit = paths.get(stop, (most,))[0] - path.price
                    if found := self._stage(start, stop, seam, goal, limit):
                        paths[stop] = path.then(found)
        return paths.get(len(self._least))

    def _stops(self, start: int, head: int) -> Iterator[int]:
        """A stretch ends in a layer that could run whole only if that narrows what it holds."""
        between, least, layers = self._between, self._least, self._network.layers
        if least[start] <= head and between[start + 1] <= between[start]:
            return
        is_needed = False
        for last in range(start, min(start + self._most_layers, len(layers))):
            if layers[last] is None:
                return
            is_needed |= least[last] > head
            is_idle = least[last] <= head and between[last] <= between[last + 1]
            if is_needed and not is_idle and between[last + 1] <= head:
                yield last + 1

    def _stage(self, start: int, stop: int, seam: Seam, goal: _Goal, limit: float) -> _Path | None:
        """Cuts the stretch into the fewest strips that fit."""
        if (stretch := self._stretches.get((start, stop))) is None:
            stretch = self._stretches[start, stop] = Stretch(self._network, start, stop)
        once = self._forecaster.tail(self._network.operations[start:stop])
        if not stretch.is_sound or once >= limit:
            return None
        added = -sum(self._instructions[start:stop])
        price = goal.bytes_per_instruction * added - once
        cuts = [0]
        while cuts[-1] < stretch.height:
            if len(cuts) > MOST_STRIPS or price + once >= limit:
                return None
            if (found := self._highest(stretch, cuts[-1], seam, goal)) is None:
                return None
            cuts.append(found.stop)
            added += found.instructions
            price += found.tail + goal.bytes_per_instruction * found.instructions
        stage = TiledStretch(start, stop, tuple(cuts[1:-1]), seam)
        return _Path(price, added, (stage,)) if price < limit else None

    def _highest(self, stretch: Stretch, top: int, seam: Seam, goal: _Goal) -> _Fitted | None:
        """The highest strip that fits."""

        def fitting(stop: int) -> _Fitted | None:
            if (sketch := self._sketch(stretch, Rows(top, stop), seam)) is None:
                return None
            forms = fit(sketch.steps, goal.head, sketch.given if goal.starts_low else ())
            return _Fitted(stop, sketch.tail, instructions_in(forms)) if forms else None

        if top and (last := fitting(stretch.height)):
            return last
        has_room_to_join = 2 * self._between[stretch.start + len(stretch.layers)] <= goal.head
        grain = 1 if has_room_to_join else stretch.grain
        stops = range(top + grain, stretch.height, grain)
        if not stops or not fitting(stops[0]):
            return None
        return fitting(stops[bisect_left(stops, True, 1, key=lambda stop: not fitting(stop)) - 1])

    def _sketch(self, stretch: Stretch, rows: Rows, seam: Seam) -> _Sketch | None:
        key = stretch.start, len(stretch.layers), rows, seam
        if key not in self._sketches:
            self._sketches[key] = self._draw(stretch, rows, seam)
        self._forecaster.effort += 1 + len(stretch.layers) // 8
        return self._sketches[key]

    def _draw(self, stretch: Stretch, rows: Rows, seam: Seam) -> _Sketch | None:
        network, forecaster = self._network, self._forecaster
        demand = stretch.demand(rows, seam)
        after = stretch.demand(Rows(rows.stop, stretch.height), seam)
        if demand is None or (after is None and rows.stop < stretch.height):
            return None
        later = {x: after.tensors[x] for x in stretch.inputs} if after else {}
        left = {x: Piece(x, Rows(0, network.height(x))) for x in stretch.inputs}
        if rows.start:
            for x in stretch.dying:
                left[x] = network.piece(x, demand.tensors[x].hull(later.get(x)), "left")
        strip = Strip(stretch, demand, seam, left, later, 0)
        given = [piece.operand for piece in left.values()]
        kept = {strip.left[x].operand for x in stretch.inputs if after or x not in stretch.dying}
        others = self._between[stretch.start] - sum(map(forecaster.size, stretch.inputs))
        for x, part in demand.parts.items():
            others += forecaster.size(x) * part.start // network.height(x)
        steps = forecaster.steps(strip.operations, given, kept | {*strip.parts.values()}, others)
        return _Sketch(steps, given, forecaster.tail(strip.operations))


def _below(head: int, ratio: float) -> int:
    return int(head * ratio - 1) // ALIGNMENT * ALIGNMENT
