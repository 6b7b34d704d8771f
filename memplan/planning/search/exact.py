"""Does a problem fit within a given peak? Short, randomised runs of the exact kernel find out.

A run that starts badly stays lost, so runs are cut short, at lengths that follow Luby's sequence.
Most of them keep the lower part of the layout that has come furthest of late and redo the rest;
or they keep all of it but the stretch of time where the search has been failing.
"""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memplan.planning.base import period
from memplan.planning.kernels import cells
from memplan.planning.kernels.partial import Partial
from memplan.planning.kernels.search import Search
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.effort import Effort
from memplan.planning.search.grid import find_grid
from memplan.planning.sections import Ints

_SLICE = 1_000_000
_CAUTION = 55_000
"""How much of the room above the bound is rationed, in 65,536ths."""


class Answer(NamedTuple):
    """Neither field is set when a run gave up."""

    offsets: Ints | None = None
    bound: int = 0
    """If the peak is proved out of reach, the next one that may not be."""


class ExactSearch:
    """For a problem with no empty buffers and no overlapping pins. Runs learn from earlier ones.

    Among `blocks`, some are very large. Ranking by area would bury the long, thin ones.
    """

    def __init__(
        self, problem: Problem, effort: Effort, random: Random, blocks: bool = False
    ) -> None:
        effort.spend(250_000 + 500 * len(problem))
        self._effort, self._random = effort, random
        self._grid = grid = find_grid(problem)
        step, _, lo, hi = problem.sections
        columns = lo, hi, grid.size, grid.alignment, grid.spare, grid.pin
        self._order = order = np.lexsort(columns[::-1])
        pin = grid.pin[order]
        pins = np.argsort(pin, kind="stable")[np.count_nonzero(pin == UNPINNED) :]
        self._partial = Partial(len(step), *map(cells, [*(each[order] for each in columns), pins]))
        self._kernel = Search(self._partial, period(grid.alignment), int(random.random() * 2**30))
        self._lo, self._hi = lo[order], hi[order]
        length, size = (hi - lo + 1.0)[order], grid.size[order]
        ranks = [length * np.sqrt(size), length]
        ranks += 2 * [_tightness(problem)[order]] if blocks else [length * size]
        self._ranks = [cells(1 + rank / rank.max() * 2**24) for rank in ranks]

    def runs(self, peak: int, bound: int, start: Ints | None = None) -> Iterator[Answer]:
        """The answers of successive runs. The further `peak` is above `bound`, the more caution.

        `start` is a layout with a higher peak, to guide the first runs.
        """
        kernel, random = self._kernel, self._random.random
        pinned = (self._grid.pin != UNPINNED).any()
        caution = 0 if pinned else max(peak - bound, 0) * _CAUTION // (peak + 1)
        furthest, area = np.full(len(self._order), -1), 0
        if start is not None:
            furthest = start[self._order] // self._grid.unit
        for count, length in enumerate(_luby()):
            careful = caution if count % 8 != 1 else 0
            patience = length * max(300 if careful else 50, len(self._order) // 8)
            guided = random() < (0.9 if caution else 0.5)
            self._run(
                peak, careful, patience, np.where(guided & self._kept(furthest), furthest, -1)
            )
            if kernel.found:
                offsets = np.empty(len(self._order), dtype=np.int64)
                offsets[self._order] = np.asarray(kernel.offsets) * self._grid.unit
                yield Answer(offsets)
            elif kernel.exhausted and not careful:
                yield Answer(bound=self._grid.next_peak(peak))
            else:
                caution >>= kernel.exhausted
                area -= area >> 5
                if kernel.area > area and careful == caution:
                    furthest, area = np.array(kernel.furthest), kernel.area
                yield Answer()

    def settle(self, peak: int, runs: int) -> Answer:
        """The first answer that settles the matter, if one of so many runs does."""
        answers = islice(self.runs(peak, peak), runs)
        return next((each for each in answers if each.bound or each.offsets is not None), Answer())

    def _kept(self, offsets: Ints) -> NDArray[np.bool_]:
        """A random choice of the buffers whose offsets will guide the next run."""
        random = self._random.random
        if random() < 0.5:
            return offsets < int(random() * int(offsets.max()))
        weight = np.asarray(self._kernel.weight)
        worst, width = int(weight.argmax()), int(0.3 * random() * len(weight))
        return (self._lo > worst + width) | (self._hi < worst - width)

    def _run(self, peak: int, caution: int, patience: int, guide: Ints) -> None:
        rank = self._ranks[int(self._random.random() * len(self._ranks))]
        counted, running = self._partial.work, True
        self._effort.spend(30_000 + 10 * len(guide))
        self._kernel.restart(peak, self._grid.unit, caution, patience, rank, cells(guide))
        while running:
            running = self._kernel.advance(_SLICE)
            record = self._effort.spend if running else self._effort.count
            record(self._partial.work - counted)
            counted = self._partial.work


def _tightness(problem: Problem) -> NDArray[np.float64]:
    """Per buffer, its length, in which a section counts for more the less room it has."""
    _, load, lo, hi = problem.sections
    before = np.append(0, np.cumsum(1 / (1.02 * load.max() - load)))
    tightness: NDArray[np.float64] = before[hi + 1] - before[lo]
    return tightness


def _luby() -> Iterator[int]:
    """1 1 2 1 1 2 4 1 1 2 1 1 2 4 8 ..."""
    block, length = 1, 1
    while True:
        yield length
        block, length = (block + 1, 1) if block & -block == length else (block, 2 * length)
