"""Which idle tensors to move out, so that no step is over a limit and the fewest bytes move.

Time is cut into sections that lie on a circle, as the steps of repeated iterations do. Each
*absence* that may be chosen frees its size in an arc of sections, and costs that size. This is a
covering problem, and NP-hard. A greedy cover is improved by exchanges, and a small one is then
searched exactly. The bound is the optimum if tensors could be moved in part.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints, Mask

_EXCHANGE_WORK = 30_000_000
_FEW_ABSENCES = 64
_MOST_NODES = 40_000


class Absences(NamedTuple):
    """Absence i covers sections `start[i]` to `stop[i] - 1`, counted modulo their number."""

    start: Ints
    stop: Ints
    size: Ints


class Offloading(NamedTuple):
    chosen: list[int]
    least_bytes: int
    """No choice that removes the excess moves fewer bytes."""
    shortfall: int
    """How far the fullest section stays over the limit even if everything is moved."""


def offload_within(absences: Absences, excess: Ints) -> Offloading:
    """`excess` is by section. If it cannot be removed, the highest is lowered as far as it can."""
    cover = _Cover(absences, excess)
    shortfall = max(int((excess - cover.freed(np.ones(len(absences.size), bool))).max()), 0)
    cover.lacking = excess - shortfall
    need = cover.lacking.copy()
    bound = _fractional(absences, need)
    cover.fill()
    cover.prune(np.flatnonzero(cover.chosen))
    if cover.cost > bound:
        cover.exchange()
    chosen = np.flatnonzero(cover.chosen).tolist()
    useful = np.flatnonzero(cover.sums(need > 0)).tolist()
    if cover.cost > bound and len(useful) <= _FEW_ABSENCES:
        search = _Search(cover, need, useful, chosen)
        chosen, bound = search.best, search.cost if search.nodes <= _MOST_NODES else bound
    return Offloading(chosen, bound, shortfall)


class _Cover:
    """A choice of absences, and what each section still lacks."""

    def __init__(self, absences: Absences, excess: Ints) -> None:
        self.start, self.stop, self.size = absences
        self.lacking, self.count = excess.copy(), len(excess)
        self.chosen = np.zeros(len(self.size), bool)
        self.work = 0

    @property
    def cost(self) -> int:
        return sum(self.size[self.chosen].tolist())

    def arcs(self, i: int) -> tuple[slice, slice]:
        start, stop = self.start.item(i), self.stop.item(i)
        return slice(start, stop), slice(0, max(stop - self.count, 0))

    def covering(self, section: int) -> Mask:
        return np.asarray((section - self.start) % self.count < self.stop - self.start)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each absence, the sum over its sections."""
        running = np.concatenate([[0], np.cumsum(np.tile(values, 2), dtype=np.float64)])
        return np.asarray(running[self.stop] - running[self.start])

    def freed(self, chosen: Mask) -> Ints:
        changes = np.zeros(2 * self.count + 1, dtype=np.int64)
        np.add.at(changes, self.start[chosen], self.size[chosen])
        np.add.at(changes, self.stop[chosen], -self.size[chosen])
        return np.asarray(np.cumsum(changes[:-1]).reshape(2, -1).sum(axis=0))

    def toggle(self, i: int) -> None:
        self.chosen[i] ^= True
        for arc in self.arcs(i):
            self.lacking[arc] -= self.size[i] if self.chosen[i] else -self.size[i]
        self.work += 1000 + self.count // 8

    def fill(self, barred: int | None = None) -> bool:
        """Where most is lacking, take what covers most per byte, until half of that is made up."""
        while (most := self.lacking[worst := int(self.lacking.argmax())]) > 0:
            is_open = self.covering(worst) & ~self.chosen
            if barred is not None:
                is_open[barred] = False
            if not len(open_ := np.flatnonzero(is_open)):
                return False
            lacking = np.maximum(self.lacking, 0)
            worth = np.minimum(self.sums(lacking) / self.size, self.sums(lacking > 0))[open_]
            ranked = open_[np.lexsort((-self.size[open_], -worth))]
            for i in ranked[: max(np.searchsorted(np.cumsum(self.size[ranked]), most // 2), 1)]:
                self.toggle(i)
            self.work += 20_000 + 5 * (self.count + len(self.size))
        return True

    def prune(self, among: Ints) -> None:
        """Drop those that are not needed, the largest first."""
        for i in among[np.argsort(-self.size[among], kind="stable")].tolist():
            size = self.size.item(i)
            if all(self.lacking[arc].max(initial=-size) <= -size for arc in self.arcs(i)):
                self.toggle(i)
            self.work += 1000 + self.count // 8

    def exchange(self) -> None:
        """Give up each absence in turn, and fill the hole with others."""
        most_work, has_gained = self.work + _EXCHANGE_WORK, True
        while has_gained:
            has_gained = False
            for i in sorted(np.flatnonzero(self.chosen).tolist(), key=self.size.item):
                if self.work > most_work:
                    return
                if not self.chosen[i]:
                    continue
                before, cost = (self.chosen.copy(), self.lacking.copy()), self.cost
                self.toggle(i)
                if is_covered := self.fill(barred=i):
                    self.prune(np.flatnonzero(self.chosen))
                if is_covered and self.cost < cost:
                    has_gained = True
                else:
                    self.chosen, self.lacking = before


def _fractional(absences: Absences, need: Ints) -> int:
    """From left to right, take what is lacking from the absences that reach furthest.

    One that goes round the circle is taken to cover all of it, which can only lower the result.
    """
    count = len(need)
    wraps = absences.stop > count
    starts, stops = np.where(wraps, 0, absences.start), np.minimum(absences.stop, count)
    waiting = sorted(np.transpose([starts, stops, absences.size]).tolist(), reverse=True)
    heap: list[tuple[int, int]] = []
    ending, freed, total = [0] * (count + 1), 0, 0
    for section, lacking in enumerate(need.tolist()):
        freed -= ending[section]
        while waiting and waiting[-1][0] <= section:
            _, stop, size = waiting.pop()
            heappush(heap, (-stop, size))
        while freed < lacking:
            minus_stop, size = heappop(heap)
            part = min(size, lacking - freed)
            if part < size:
                heappush(heap, (minus_stop, size - part))
            ending[-minus_stop] += part
            freed, total = freed + part, total + part
    return total


class _Search:
    """Branch and bound: of the absences that cover the worst section, which is the first taken?"""

    def __init__(self, cover: _Cover, need: Ints, useful: list[int], best: list[int]) -> None:
        self.best, self.cost, self.nodes = best, cover.cost, 0
        self._sizes = {i: cover.size.item(i) for i in useful}
        alone = np.arange(len(cover.size))
        self._frees = {i: cover.freed(alone == i)[need > 0] for i in useful}
        self._visit(need[need > 0], sorted(useful, key=lambda i: -self._sizes[i]), [], 0)

    def _visit(self, lacking: Ints, open_: list[int], taken: list[int], cost: int) -> None:
        self.nodes += 1
        most = lacking.item(worst := int(lacking.argmax()))
        if most <= 0:
            self.best, self.cost = sorted(taken), cost
            return
        covering = [i for i in open_ if self._frees[i][worst]]
        available = sum(self._sizes[i] for i in covering)
        for i in covering:
            if available < most or cost + most >= self.cost or self.nodes > _MOST_NODES:
                return
            open_, size = [other for other in open_ if other != i], self._sizes[i]
            if cost + size < self.cost:
                self._visit(lacking - self._frees[i], open_, [*taken, i], cost + size)
            available -= size
