"""The least that each buffer adds to a pool at each step, where buffers are not rectangles."""

from collections.abc import Sequence

import numpy as np

from memplan.core.columns import Ints, Mask
from memplan.planning.occupancy import overlapping_distances
from memplan.planning.problem import Problem
from memplan.planning.sections import Sections, covering_sum


class Footprints:
    """A buffer adds its pieces. An output adds none of what it could share with its inputs."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        """Each problem has every buffer, as one of the pools would have it."""
        tables = [_rows(problem) for problem in problems]
        first, last = problems[0].first, problems[0].last
        steps = np.unique(
            np.concatenate([first, *(t[1] for t in tables), *(t[2] + 1 for t in tables)])
        )

        def covered(first: Ints, last: Ints) -> tuple[Ints, Ints]:
            return steps.searchsorted(first), steps.searchsorted(last, side="right") - 1

        self._count = len(steps)
        self._tables = [np.array([t[0], *covered(t[1], t[2]), t[3]]) for t in tables]
        self._starts = [t[0].searchsorted(np.arange(len(first) + 1)) for t in tables]
        # Pools pad differently, so no one pool's sum holds for a mixed choice.
        everywhere = np.ones(len(first), dtype=bool)
        loads = [self.load(pool, everywhere) for pool in range(len(tables))]
        alike = all(np.array_equal(table, tables[0]) for table in tables)
        self.sections = Sections(steps, loads[0] * alike, *covered(first, last))

    def load(self, pool: int, members: Mask) -> Ints:
        table = self._tables[pool]
        _, lo, hi, size = table[:, members[table[0]]]
        return covering_sum(lo, hi, size, self._count)

    def shift(self, load: Ints, pool: int, buffer: int, sign: int) -> None:
        start, stop = self._starts[pool][buffer : buffer + 2]
        for _, lo, hi, size in self._tables[pool][:, start:stop].T.tolist():
            load[lo : hi + 1] += sign * size


def _rows(problem: Problem) -> Ints:
    """The columns buffer, first step, last step and bytes, in the order of the buffers."""
    buffer, first, last, start, stop = problem.rectangles
    distances = overlapping_distances(problem)
    shared = distances.shared_bytes(problem.size)
    by_pair: dict[tuple[int, int], int] = {}
    for i, j, size in np.column_stack([distances.output, distances.input, shared]).tolist():
        by_pair[i, j] = max(by_pair.get((i, j), 0), size)
    saved: dict[tuple[int, int], int] = {}  # a pair shares bytes only at its input's last step
    for (i, j), size in by_pair.items():
        key = i, problem.last.item(j)
        saved[key] = saved.get(key, 0) + size
    savings = []
    for (i, step), size in saved.items():
        own = slice(*buffer.searchsorted([i, i + 1]))
        held = (stop[own] - start[own])[(first[own] <= step) & (step <= last[own])]
        savings.append((i, step, step, -min(size, int(held.sum()))))
    rows = np.hstack(
        [[buffer, first, last, stop - start], np.array(savings, dtype=np.int64).reshape(-1, 4).T]
    )
    return rows[:, np.argsort(rows[0], kind="stable")]
