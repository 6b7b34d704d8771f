"""A local search from the proposed tilings, for the least arena plus the price of instructions."""

from collections.abc import Iterable, Iterator
from math import sqrt
from typing import NamedTuple

from memplan.passes.step import Estimate, Estimator
from memplan.targets.tflm.rewrites import pointwise
from memplan.targets.tflm.rewrites.editing import edit
from memplan.targets.tflm.rewrites.forecast import Forecaster, ForecastStep
from memplan.targets.tflm.rewrites.price import Price, Rank
from memplan.targets.tflm.rewrites.tile.proposals import Proposer, Tiling
from memplan.targets.tflm.rewrites.tile.strips import Network, Seam, TiledStretch

_PROPOSING, _POLISHING = 300_000, 50_000
"""The work allowed for proposing tilings and for improving them, in the forecaster's units."""
_PLANNING = 4_000
"""How many operators may be planned in all."""
_LEAST_PLANNED = 60
"""A smaller graph counts as this many."""
_POLISHED = 6
_MOST_LAYERS = 24
"""The most layers in one stretch. The work of proposing grows with the square of this."""
_FORECAST_MARGIN = 1.01
"""A forecast can be too high, so a tiling is planned if it is below this multiple of the best."""


class Forecast(NamedTuple):
    tiling: Tiling
    steps: list[ForecastStep]
    dilated: frozenset[int]
    rank: Rank


class Search:
    """`effort` is the share of the usual work that it may do."""

    def __init__(
        self,
        network: Network,
        forecaster: Forecaster,
        estimate: Estimator,
        start: Estimate,
        price: Price,
        effort: float,
    ) -> None:
        self._network, self._forecaster, self._estimate = network, forecaster, estimate
        self._price, self._effort = price, effort
        self._head = start.layout.peak_bytes
        self._rest = start.arena_bytes - self._head - forecaster.tail(network.operations)
        self._proposer = Proposer(network, forecaster, price, round(_MOST_LAYERS * sqrt(effort)))
        self._candidates: dict[Tiling, Forecast | None] = {}
        self._outcomes: dict[Tiling, Rank] = {(): price.rank_of(start)}
        self._planned = 0
        self._limit = 0.0
        """The effort at which no more neighbours are made."""

    def run(self) -> Forecast | None:
        proposed = self._ranked(self._proposer.tilings(self._head, self._effort * _PROPOSING))
        self._limit = self._forecaster.effort + self._effort * _POLISHING
        polished = list(map(self._polish, proposed[:_POLISHED]))
        self._plan_in_full(self._ranked(c.tiling for c in polished + proposed), _PLANNING // 3)
        self._limit = self._forecaster.effort + self._effort * _POLISHING
        best = None
        while best != (best := self._best):
            self._plan_in_full(self._ranked(self._neighbours(best)), _PLANNING, until_better=True)
            if best == self._best:  # no neighbour was as good as its forecast
                self._plan_in_full(
                    self._ranked(list(self._candidates)), _PLANNING, until_better=True
                )
        return self._candidates.get(self._best) if self._best else None

    @property
    def _best(self) -> Tiling:
        return min(self._outcomes, key=self._outcomes.__getitem__)

    def _plan_in_full(
        self, ranked: Iterable[Forecast], effort: int, until_better: bool = False
    ) -> None:
        """Plan each candidate in turn, while its forecast is near the best and effort is left."""
        for candidate in ranked:
            best = self._outcomes[self._best]
            if candidate.rank >= Rank(0, best.total * _FORECAST_MARGIN):
                return
            if self._planned >= self._effort * effort:
                return
            if candidate.tiling not in self._outcomes:
                self._planned += max(len(candidate.steps), _LEAST_PLANNED)
                operations = pointwise.with_dilated(candidate.steps, candidate.dilated)
                outcome = self._price.rank_of(self._estimate(edit(self._network.model, operations)))
                self._outcomes[candidate.tiling] = outcome
                if until_better and outcome < best:
                    return

    def _polish(self, candidate: Forecast) -> Forecast:
        while others := self._ranked(self._neighbours(candidate.tiling)):
            if others[0].rank >= candidate.rank:
                break
            candidate = others[0]
        return candidate

    def _ranked(self, tilings: Iterable[Tiling]) -> list[Forecast]:
        candidates = {tiling: self._candidate(tiling) for tiling in tilings}
        return sorted(filter(None, candidates.values()), key=lambda candidate: candidate.rank)

    def _candidate(self, tiling: Tiling) -> Forecast | None:
        if tiling not in self._candidates:
            self._candidates[tiling] = None
            if tiling and (operations := self._network.tiled(tiling)):
                steps = self._forecaster.whole(operations)
                dilated, head, instructions = pointwise.forecast(steps, self._price)
                arena = head + self._forecaster.tail(operations) + self._rest
                rank = self._price.rank(arena, instructions)
                self._candidates[tiling] = Forecast(tiling, steps, dilated, rank)
        return self._candidates[tiling]

    def _neighbours(self, tiling: Tiling) -> Iterator[Tiling]:
        for index, stage in enumerate(tiling):
            if self._forecaster.effort >= self._limit:
                return
            before, after = tiling[:index], tiling[index + 1 :]
            yield before + after
            yield from ((*before, other, *after) for other in self._variants(stage))

    def _variants(self, stage: TiledStretch) -> Iterator[TiledStretch]:
        cuts, layer = stage.cuts, self._network.layers[stage.stop - 1]
        height = self._network.height(layer.output) if layer else 0
        yield from (stage._replace(seam=seam) for seam in Seam)
        copies = (op for op in self._network.tiled([stage]) or () if op.kind in ("GATHER", "SLICE"))
        sizes = {0, *(self._forecaster.size(copy.outputs[0]) for copy in copies)}
        yield from (stage._replace(most_sliced=size) for size in sorted(sizes))
        yield stage._replace(
            cuts=tuple(height - cut for cut in reversed(cuts)), upward=not stage.upward
        )
        for step in (-1, 1):
            for i, cut in enumerate(cuts):
                yield stage._replace(cuts=(*cuts[:i], cut + step, *cuts[i + 1 :]))
                yield stage._replace(cuts=(*cuts[:i], *(later + step for later in cuts[i:])))
        for strips in range(len(cuts), len(cuts) + 3):
            yield stage._replace(cuts=tuple(height * i // strips for i in range(1, strips)))
