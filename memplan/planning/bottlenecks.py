"""A proof by minimum cuts that no order of operators has a lower peak.

While an operator runs, all that must precede it have run, and none that must follow it. Any other
may be on either side, and the fewest bytes that can lie between the two sides are a minimum cut.
Of several operators, one runs last, with the others behind it; so the least of their cuts is a
bound too. That is the case of a gated layer, whose second branch runs with the first one's result.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import nlargest
from math import inf

from memplan.planning.graph import Graph

_DONE, _TO_COME = -1, -2
_MOST_PEAKS = 4
_MOST_RIVALS = 2

_Network = defaultdict[int, dict[int, float]]
"""By its two ends, what an edge can still carry."""


def is_best(graph: Graph, order: Sequence[int], work: int) -> bool:
    """Whether it is proved to have the lowest peak, by following about `work` edges at most."""
    loads, turn = graph.loads(order), {op: i for i, op in enumerate(order)}
    cuts, peak = _Cuts(graph, work), max(loads)
    for now in [i for i, load in enumerate(loads) if load == peak][:_MOST_PEAKS]:
        left_by: defaultdict[int, int] = defaultdict(int)
        for size, users, early, late in graph.buffers:
            turns = [turn[op] for op in users]
            if not early and now not in turns and min(turns) < now and (late or max(turns) > now):
                left_by[order[min(turns)]] += size
        ops = [order[now], *nlargest(_MOST_RIVALS, left_by, key=left_by.__getitem__)]
        for count in range(1, len(ops) + 1):
            if all(cuts.needs(peak, last, ops[:count]) for last in ops[:count]):
                return True
    return False


class _Cuts:
    def __init__(self, graph: Graph, work: int) -> None:
        self._graph, self._followers, self._work = graph, graph.followers(), work

    def needs(self, peak: int, last: int, ops: Sequence[int]) -> bool:
        """Whether it is proved that `peak` bytes are live while `last` runs, after all of `ops`."""
        graph = self._graph
        if self._work <= 0:
            return False
        done, to_come = _reached(ops, graph.before), _reached([last], self._followers) - {last}
        if done & to_come:
            return True  # it never runs after them
        side = dict.fromkeys(done, _DONE) | dict.fromkeys(to_come, _TO_COME)
        network: _Network = defaultdict(dict)
        for op, earlier in enumerate(graph.before):
            for other in () if op in side else earlier:
                _connect(network, op, side.get(other, other), inf)
        live: float = graph.scratch[last]
        for i, (size, users, early, late) in enumerate(graph.buffers):
            self._work -= len(users) + 4
            ends = {side.get(op, op) for op in users} | {*[_DONE] * early, *[_TO_COME] * late}
            if last in users or {_DONE, _TO_COME} <= ends:
                live += size
            elif len(ends) > 1:  # one edge, which is cut if its users are on both sides
                entry = len(graph.before) + 2 * i
                _connect(network, entry, entry + 1, size)
                for end in ends:
                    _connect(network, end, entry, inf)
                    _connect(network, entry + 1, end, inf)
        while live < peak and self._work > 0 and (more := self._augment(network)):
            live += more
        return live >= peak

    def _augment(self, network: _Network) -> float:
        """Sends what it can along a shortest path."""
        came_from, queue = {_DONE: _DONE}, [_DONE]
        for node in queue:
            self._work -= len(network[node])
            for other, room in network[node].items():
                if room and other not in came_from:
                    came_from[other] = node
                    queue.append(other)
            if _TO_COME in came_from:
                break
        path, node = [], _TO_COME
        while node in came_from and node != _DONE:
            path.append((came_from[node], node))
            node = came_from[node]
        sent = min((network[a][b] for a, b in path), default=0)
        for a, b in path:
            network[a][b] -= sent
            network[b][a] += sent
        return sent


def _connect(network: _Network, a: int, b: int, room: float) -> None:
    network[a][b] = room
    network[b].setdefault(a, 0)


def _reached(ops: Iterable[int], neighbours: Sequence[Iterable[int]]) -> set[int]:
    found = set(queue := list(ops))
    for op in queue:
        queue += (new := set(neighbours[op]) - found)
        found |= new
    return found
