"""The order of operators that keeps the fewest bytes live.

The graph is cut where it narrows to one path. Pieces are taken fullest first, and each is only
lowered as far as the fullest one before it, so operators move only where that lowers the peak.
"""

from random import Random
from typing import NamedTuple

from memplan.planning.bottlenecks import is_best
from memplan.planning.graph import Graph
from memplan.planning.kernels import cells, filled, flattened
from memplan.planning.kernels.orders import FOUND, RUNNING, OrderSearch

WORK = 1_200_000_000
"""Counted work for one graph: about two seconds."""
_SLICE = 20_000_000
_TRAIL_CELLS = 1 << 24
_WIDEST = 1 << 18
_WORK_PER_EDGE = 500
"""The proof by cuts follows one edge for so much work of the search: a fraction of its time."""
_GREEDS = (0, 2)
"""A beam ranks sets by their live bytes, or favours those that are past their large tensors."""


class Ordering(NamedTuple):
    order: list[int]
    live_bytes: int
    exact: bool
    """Whether no order has fewer; otherwise this is the best that a beam search found."""


def best_order(graph: Graph, work: int = WORK) -> Ordering:
    small, members = graph.contracted()
    order = list(range(len(members)))
    loads = small.loads(order)
    pieces = [(max(loads[s : s + len(p.before)]), s, p) for s, p in small.pieces()]
    pieces.sort(key=lambda entry: -entry[0])
    proved = reached = max((_least_peak(piece) for _, _, piece in pieces), default=0)
    for position, (peak, start, piece) in enumerate(pieces):
        if peak <= reached:
            break
        search = _PieceSearch(piece, work // 2 if position + 1 < len(pieces) else work)
        search.lower_to(reached)
        work -= search.kernel.work
        order[start : start + len(piece.before)] = [start + op for op in search.order]
        proved, reached = max(proved, search.bound), max(reached, search.peak)
    return Ordering([op for host in order for op in members[host]], reached, proved == reached)


def _least_peak(graph: Graph) -> int:
    """Each operator needs its own buffers, and those that are always live."""
    need = list(graph.scratch)
    always = 0
    for size, users, early, late in graph.buffers:
        always += size * (early and late)
        for op in () if early and late else users:
            need[op] += size
    return always + max(need)


class _PieceSearch:
    """Asks the kernel for ever lower limits, with ever wider beams, until one is exact."""

    def __init__(self, graph: Graph, work: int) -> None:
        self._graph, self._work = graph, work
        self.order = list(range(len(graph.before)))
        self.peak, self.bound = max(graph.loads(self.order)), _least_peak(graph)
        self._live = sum(buffer.size for buffer in graph.buffers if buffer.early)
        random = Random(0)
        self.kernel = OrderSearch(
            *flattened([sorted(earlier, reverse=True) for earlier in graph.before]),
            *flattened(graph.followers()),
            *flattened(graph.touched()),
            *flattened([buffer.users for buffer in graph.buffers]),
            cells([buffer.size * (not buffer.early) for buffer in graph.buffers]),
            cells([buffer.size * (not buffer.late) for buffer in graph.buffers]),
            cells(graph.scratch),
            cells([random.getrandbits(62) for _ in self.order]),
        )

    def lower_to(self, goal: int) -> None:
        width, widest = 1, min(max(_TRAIL_CELLS // len(self.order), 1), _WIDEST)
        while width <= widest:
            spent = self.kernel.work
            for greed in _GREEDS:
                self._bisect(goal, width, greed)
            edges = (self.kernel.work - spent) // _WORK_PER_EDGE
            is_open = max(goal, self.bound) < self.peak
            if is_open and edges > len(self.order) and is_best(self._graph, self.order, edges):
                self.bound = self.peak
            width *= 4

    def _bisect(self, goal: int, width: int, greed: int) -> None:
        """Try just below the best peak; while that works, try halfway down as well."""
        low = goal
        while (low := max(low, self.bound)) < self.peak and self._reaches(
            self.peak - 1, width, greed
        ):
            middle = (low + self.peak - 1) // 2
            if low < self.peak and not self._reaches(middle, width, greed):
                low = middle + 1

    def _reaches(self, limit: int, width: int, greed: int) -> bool:
        if self.kernel.work >= self._work:
            return False
        self.kernel.start(self._live, limit, width, greed)
        while (outcome := self.kernel.run(_SLICE)) == RUNNING:
            if self.kernel.work >= self._work:
                return False
        if outcome == FOUND:
            found = filled(len(self.order))
            self.kernel.trace(found)
            self.order = list(found)
            self.peak = max(self._graph.loads(self.order))
        elif not self.kernel.truncated:
            self.bound = limit + 1
        return outcome == FOUND
