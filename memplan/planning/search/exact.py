"""Does a problem fit within a given peak? Short, randomised runs of the exact kernel find out.

A run that starts badly stays lost, so runs are cut short, at lengths that follow Luby's sequence.
Half of them are guided by the partial layout that has come furthest of late. Such a run keeps the
lower part of that layout, or all of it except the stretch of time where the search keeps failing.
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
"""The kernel returns after this much work, so that the effort and Ctrl-C can stop it."""
_LEAST_PATIENCE, _BUFFERS_PER_DEAD_END = 50, 8
"""The shortest run may meet 50 dead ends, or one for every 8 buffers if that is more."""
_RUNS_PER_STRETCH, _MOST_STRETCH = 8, 6
"""A peak that resists short runs needs longer ones: every 8 runs add one more multiple of that
patience, up to 6."""
_FULL_WEIGHT, _NEARLY_FULL = 100, 0.02
"""The search begins where the problem is fullest. The fullest section starts with this much extra
weight, which is a dead end or two, and a section with 2% of its bytes free starts with half."""
_GUIDED = 0.5
"""The share of the runs that follow the furthest layout. The others start afresh."""
_FADING = 32
"""The furthest layout loses 1/32 of its credit with each run, so that a newer one replaces it."""
_WIDEST_REDONE = 0.3
"""A guided run redoes at most this share of the sections on each side of the hardest one."""


class Answer(NamedTuple):
    """Neither field is set when a run gave up."""

    offsets: Ints | None = None
    bound: int = 0
    """If the peak is proved out of reach, the next one that may not be."""


class ExactSearch:
    """For a problem with no empty buffers and no overlapping pins. Runs learn from earlier ones."""

    def __init__(self, problem: Problem, effort: Effort, random: Random) -> None:
        effort.spend(250_000 + 500 * len(problem))
        self._effort, self._random = effort, random
        self._grid = grid = find_grid(problem)
        step, load, lo, hi = problem.sections
        columns = lo, hi, grid.size, grid.alignment, grid.spare, grid.pin
        self._order = order = np.lexsort(columns[::-1])
        pin = grid.pin[order]
        pins = np.argsort(pin, kind="stable")[np.count_nonzero(pin == UNPINNED) :]
        self._partial = Partial(len(step), *map(cells, [*(each[order] for each in columns), pins]))
        self._kernel = Search(self._partial, period(grid.alignment), int(random.random() * 2**30))
        free = 1 - load / load.max()
        head_start = _FULL_WEIGHT / (1 + free / _NEARLY_FULL)
        np.asarray(self._kernel.weight)[:] += head_start.astype(np.int64)
        self._lo, self._hi = lo[order], hi[order]
        # Long buffers go first. How much size should count differs by problem, so runs vary it.
        length, root = self._hi - self._lo + 1.0, np.sqrt(grid.size[order])
        ranks = length, length * np.sqrt(root), length * root
        self._ranks = [cells(1 + rank / rank.max() * 2**24) for rank in ranks]

    def runs(self, peak: int, start: Ints | None = None) -> Iterator[Answer]:
        """The answers of successive runs. `start` is a layout with a higher peak to guide them."""
        kernel, count = self._kernel, len(self._order)
        patience = max(_LEAST_PATIENCE, count // _BUFFERS_PER_DEAD_END)
        furthest = unguided = np.full(count, -1)
        if start is not None:
            furthest = start[self._order] // self._grid.unit
        area = 0
        for number, length in enumerate(_luby()):
            stretch = min(1 + number // _RUNS_PER_STRETCH, _MOST_STRETCH)
            guided = self._random.random() < _GUIDED
            guide = np.where(self._kept(furthest), furthest, -1) if guided else unguided
            self._run(peak, stretch * length * patience, guide)
            if kernel.found:
                offsets = np.empty(count, dtype=np.int64)
                offsets[self._order] = np.asarray(kernel.offsets) * self._grid.unit
                yield Answer(offsets)
            elif kernel.exhausted:
                yield Answer(bound=self._grid.next_peak(peak))
            else:
                area -= area // _FADING
                if kernel.area > area:
                    furthest, area = np.array(kernel.furthest), kernel.area
                yield Answer()

    def settle(self, peak: int, runs: int) -> Answer:
        """The first answer that settles the matter, if one of so many runs does."""
        answers = islice(self.runs(peak), runs)
        return next((each for each in answers if each.bound or each.offsets is not None), Answer())

    def _kept(self, offsets: Ints) -> NDArray[np.bool_]:
        """A random choice of the buffers whose offsets will guide the next run."""
        random = self._random.random
        if random() < 0.5:
            return offsets < int(random() * int(offsets.max()))
        weight = np.asarray(self._kernel.weight)
        worst, width = int(weight.argmax()), int(_WIDEST_REDONE * random() * len(weight))
        return (self._lo > worst + width) | (self._hi < worst - width)

    def _run(self, peak: int, patience: int, guide: Ints) -> None:
        rank = self._ranks[int(self._random.random() * len(self._ranks))]
        counted, running = self._partial.work, True
        self._effort.spend(30_000 + 10 * len(guide))
        self._kernel.restart(peak, self._grid.unit, patience, rank, cells(guide))
        while running:
            running = self._kernel.advance(_SLICE)
            record = self._effort.spend if running else self._effort.count
            record(self._partial.work - counted)
            counted = self._partial.work


def _luby() -> Iterator[int]:
    """1 1 2 1 1 2 4 1 1 2 1 1 2 4 8 ..."""
    block, length = 1, 1
    while True:
        yield length
        block, length = (block + 1, 1) if block & -block == length else (block, 2 * length)
