"""Exact search for buffers with pieces or distances: which of two lies below the other?

What a search learns holds for every lower peak, so one line of search goes on from each layout
that it finds to one byte less. A second bisects between the goal and the best peak, and starts
afresh whenever it has asked for too little.
"""

from collections.abc import Iterator

import numpy as np

from memplan.planning.base import period
from memplan.planning.kernels import cells, filled
from memplan.planning.kernels.differences import Differences
from memplan.planning.kernels.learning import Learner
from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.choices import Choices, count_meetings, find_choices
from memplan.planning.search.effort import Effort, take_turns
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part
from memplan.planning.sections import Ints

_MOST_MEETINGS = 500_000
"""Each pair of pieces that are live together is stored, so larger problems are not searched."""
_SLICE = 1_000_000
"""The kernel returns after this much work, so that the effort and Ctrl-C can stop it."""


class Pairs:
    """The choices of a problem whose pins do not overlap, and which to make first.

    A pinned buffer stays where it is, even above the peak.
    """

    def __init__(self, problem: Problem, effort: Effort) -> None:
        effort.spend(300_000 + 500 * count_meetings(problem))
        self.problem, self.effort = problem, effort
        self.choices, self.combs = find_choices(problem)
        self._pinned = problem.pin != UNPINNED
        self.alignment = np.where(self._pinned, 1, problem.alignment)
        lowest = problem.base + np.where(self._pinned, problem.pin, 0)
        self.lowest = lowest + -lowest % self.alignment
        self.period = period(self.alignment)
        # Long-lived buffers go first, and below those that are much shorter-lived.
        a, b, below, above = self.choices
        length = problem.sections.hi - problem.sections.lo + 1
        longer, shorter = np.maximum(length[a], length[b]), np.minimum(length[a], length[b])
        rank = longer + (above - below) / (above - below).max(initial=1)
        self.activity = (rank / rank.max(initial=1) * 2**20).astype(np.int64)
        self.phase = np.where(longer > 3 * shorter, length[b] > length[a], -1)

    def highest(self, peak: int) -> Ints:
        """Per buffer, the greatest address within this peak."""
        address = self.problem.base + peak - self.problem.size
        address -= address % self.alignment
        return np.where(self._pinned, self.lowest, address)

    def next_peak(self, peak: int) -> int:
        """The least peak above this one that gives some buffer more room."""
        tops = self.highest(peak) + self.alignment + self.problem.size - self.problem.base
        return max(int(tops[~self._pinned].min(initial=tops.max())), peak + 1)


class PairSearch:
    """Decides peaks that fall from one call of `within` to the next, until one is out of reach."""

    def __init__(self, pairs: Pairs, guide: Ints | None = None) -> None:
        self._pairs, self._guide = pairs, guide
        self._start(pairs.choices)

    def _start(self, choices: Choices) -> None:
        pairs, count = self._pairs, len(choices.a)
        self._room = room = 2 * count + 256 if pairs.combs else count
        pairs.effort.spend(40_000 + 40 * (room + len(pairs.problem)))
        self._choices, self._teeth = choices, list[tuple[int, int, int, int]]()
        activity, phase = filled(room), filled(room, -1)
        np.asarray(activity)[: len(pairs.activity)] = pairs.activity
        np.asarray(phase)[: len(pairs.phase)] = pairs.phase
        if self._guide is not None:
            distance = self._guide[choices.b] - self._guide[choices.a]
            np.asarray(phase)[:count] = distance - choices.below < choices.above - distance
        self._graph = Differences(cells(pairs.lowest), cells(pairs.alignment), pairs.period, room)
        self._learner = Learner(self._graph, activity, phase)
        self._learner.add(*map(cells, choices))

    def within(self, peak: int) -> Iterator[Answer]:
        """An answer for each slice of work. The last settles the matter, or memory ran out."""
        pairs = self._pairs
        highest = cells(pairs.highest(peak))
        counted = self._graph.work
        self._learner.cap(highest)
        while not self._graph.overflowed:
            graph, learner = self._graph, self._learner
            learner.advance(_SLICE)
            work, counted = graph.work - counted + 20_000 + 1000 * len(pairs.combs), graph.work
            if learner.exhausted or (learner.found and not self._add_teeth(highest)):
                pairs.effort.count(work)
                if learner.exhausted:
                    yield Answer(bound=pairs.next_peak(peak))
                else:
                    yield Answer(np.asarray(graph.limit)[::2] - pairs.problem.base)
                return
            counted = min(counted, self._graph.work)
            pairs.effort.spend(work)
            if not learner.found:
                yield Answer()

    def _add_teeth(self, highest: memoryview) -> bool:
        """Add the choices of the combs that the layout breaks. Are there any?"""
        limit = self._graph.limit
        broken = (
            comb.broken_by(limit[2 * comb.b] - limit[2 * comb.a]) for comb in self._pairs.combs
        )
        if not (teeth := [choice for choice in broken if choice]):
            return False
        self._teeth += teeth
        if len(self._choices.a) + len(self._teeth) <= self._room:
            self._learner.add(*map(cells, zip(*teeth, strict=True)))
        else:
            self._start(Choices(*np.hstack([self._choices, np.array(self._teeth).T])))
            self._learner.cap(highest)
        return True


def search_pairs(part: Part) -> Iterator[None]:
    if count_meetings(part.problem) > _MOST_MEETINGS:
        return
    pairs = Pairs(part.problem, part.effort)
    yield from take_turns(
        part.effort, (_bisect(part, pairs), _descend(part, pairs)), lambda: (1, 0.5)
    )


def _bisect(part: Part, pairs: Pairs) -> Iterator[None]:
    """A peak that stays undecided gives way to a higher one, and in the end to more patience."""
    patience = 2 + len(pairs.choices.a) // 500
    while True:
        # The goal is often within reach, but an easy peak first leaves something to fall back on.
        floor, tried = part.goal, 0
        target = (floor + part.peak - 1) // 2
        search = PairSearch(pairs)
        while floor < part.peak:
            answer = Answer()
            for turn, answer in enumerate(search.within(target)):
                part.learn(answer)
                yield
                if turn >= patience or not part.goal <= target < part.peak:
                    break
            if answer.offsets is None:
                floor, search = target + 1, PairSearch(pairs)
            floor = max(floor, part.goal)
            tried += 1
            target = floor if tried == 1 and floor == part.goal else (floor + part.peak - 1) // 2
        patience *= 2


def _descend(part: Part, pairs: Pairs) -> Iterator[None]:
    while True:
        search, answer = PairSearch(pairs, part.offsets), Answer(part.offsets)
        target = part.peak
        while answer.offsets is not None or part.peak <= target:
            target = part.peak - 1
            for answer in search.within(target):
                part.learn(answer)
                yield
                if part.peak <= target:
                    break
        yield
