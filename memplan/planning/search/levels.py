"""Working on a part at up to three levels: its buffers, their blocks, and bolder blocks of those.

Each level is a part of its own, and hands its layouts to the finer one. The fewer blocks a level
has, the more of the work it gets. Wrong guesses can keep it from a good layout, so it gets little
once its peak is half as far again from the goal as the finer level's.

Each level is both searched and squeezed. Whichever of the two has lowered a peak more of late gets
most of the work.
"""

from collections.abc import Iterator

import numpy as np

from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.search.blocks import Blocks, glue
from memplan.planning.search.effort import take_turns
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part, Strategy
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.search.squeeze import squeeze
from memplan.planning.sections import Ints

_FEWEST_GLUED, _MOST_GLUED = 64, 50_000
"""Parts with fewer buffers are quick to search as they are, and larger ones too slow to glue."""
_WORTH_A_LEVEL = 0.9
"""Gluing must leave at most this many blocks per buffer, or the blocks are not worked on."""
_MERIT_DIVISOR, _MOST_MERIT = 3, 6
"""Blocks that are n times fewer than their buffers get n^4 / 3 times the work, up to 6 times. So
they get as much as the buffers when a quarter of those are glued away, and five times at half."""
_BOLDER = 1 / 4
"""The share of the third level until it is made. It is small, as the second is often enough."""
_FIRST_TRY = 1_000_000
"""Blocks often reach the goal within this much work, so they get a skyline pass only after it."""
_BEHIND = 12
"""The work of a level that has fallen behind the finer one is divided by this."""
_PIN_DOUBT = 50
"""Bold blocks get half the work if one in this many is pinned, and less with more pins, since a
stack is wrong if a pin belongs between its buffers."""
_LEAST_SHARE = 0.1
"""Searching and squeezing each get at least this share of a level's work."""


class Levels:
    """`search` is what to do at each level besides squeezing."""

    def __init__(self, search: Strategy) -> None:
        self._search = search
        self._lead = 1.0
        """From 0 to 1: how much of the recent gains came from searching."""

    def work_on(
        self, part: Part, searching: Iterator[None], net: Ints | None = None, bold: bool = False
    ) -> Iterator[None]:
        """`searching` is the search of this part. `net` and `bold` tell how it was glued, if so."""
        coarser = _Coarser(part, net)
        ways = (
            self._credited(part, searching, 1),
            self._credited(part, squeeze(part), 0),
            iter(()) if bold else self._coarsely(part, coarser),
        )

        def shares() -> tuple[float, float, float]:
            share = _LEAST_SHARE + (1 - 2 * _LEAST_SHARE) * self._lead
            return share, 1 - share, coarser.share()

        return take_turns(part.effort, ways, shares)

    def _credited(self, part: Part, strategy: Iterator[None], lead: float) -> Iterator[None]:
        while True:
            peak, goal = part.peak, part.goal
            if next(strategy, True):
                return
            self._lead += (lead - self._lead) * min(4 * (peak - part.peak) / (peak - goal), 0.5)
            yield

    def _coarsely(self, part: Part, coarser: "_Coarser") -> Iterator[None]:
        """It ends once the blocks are known to have nothing better to give."""
        if (made := coarser.make()) is None:
            return
        blocks, glued = made
        turns = self.work_on(glued, self._search(glued), blocks.net, coarser.bold)
        glued.enough, until = part.goal, part.effort.work + _FIRST_TRY
        while glued.peak > glued.goal and part.effort.work < until:
            next(turns)
        if glued.peak > glued.goal:
            glued.learn(Answer(_skyline(glued)))
        while True:
            if glued.peak < part.peak:
                part.learn(Answer(blocks.expand(glued.offsets)))
            yield
            glued.enough = part.goal
            if glued.goal >= min(glued.peak, part.peak):
                return
            next(turns)


class _Coarser:
    """The next level above a part, which is made only when its first turn comes."""

    def __init__(self, part: Part, net: Ints | None) -> None:
        self._part, self._net, self.bold = part, net, net is not None
        self._glued: Part | None = None
        self._merit = _BOLDER if self.bold else 1

    def share(self) -> float:
        """Of the work, beside 1 for the part itself."""
        part, glued = self._part, self._glued
        behind = glued is not None and 2 * (glued.peak - part.peak) > part.peak - part.goal
        return self._merit / _BEHIND if behind else self._merit

    def make(self) -> tuple[Blocks, Part] | None:
        """The blocks and their part, if they are few enough to be worth it."""
        part, count = self._part, len(self._part.problem)
        if not _FEWEST_GLUED <= count <= _MOST_GLUED:
            return None
        blocks = glue(part.problem, part.effort, self.bold, self._net)
        if not self.bold and len(blocks.problem) > _WORTH_A_LEVEL * count:
            blocks, self.bold = glue(part.problem, part.effort, True), True
        problem = blocks.problem
        if len(problem) > _WORTH_A_LEVEL * count:
            return None
        ratio = count / len(problem)
        self._merit = min(ratio * ratio * ratio * ratio / _MERIT_DIVISOR, _MOST_MERIT)
        if self.bold:
            pins = int(np.count_nonzero(problem.pin != UNPINNED))
            self._merit /= 1 + _PIN_DOUBT * pins / len(problem)
        seed = int(part.random.random() * 2**30)
        self._glued = Part(problem, _stacked(problem), part.effort, seed)
        self._glued.glued = True
        return blocks, self._glued


def _stacked(problem: Problem) -> Ints:
    """The simplest safe layout: every free block above the one before, and above all the pins."""
    free = problem.pin == UNPINNED
    ground = (problem.pin + problem.size)[~free].max(initial=0)
    highest = ground + (free * (problem.size + problem.alignment - 1)).cumsum() - problem.size
    return np.where(free, highest - highest % problem.alignment, problem.pin)


def _skyline(part: Part) -> Ints:
    _, _, lo, hi = part.problem.sections
    passes = SkylinePasses(part.problem, part.effort.spend, False)
    return passes.run((hi - lo + 1) * np.sqrt(np.sqrt(part.problem.size)))
