"""Working on a part at up to three levels: its buffers, their blocks, and bolder blocks of those.

Each level is a part of its own, and hands its layouts to the finer one. A coarser level gets more
of the work the smaller it is, and little once it has fallen behind, as wrong guesses make it do.
Within a level, the work goes mostly to whichever of its two ways has lowered the peak of late.
"""

from collections.abc import Iterator

import numpy as np

from memplan.planning.search.blocks import Blocks, glue
from memplan.planning.search.effort import take_turns
from memplan.planning.search.exact import Answer
from memplan.planning.search.part import Part, Strategy
from memplan.planning.search.skyline import SkylinePasses
from memplan.planning.search.squeeze import squeeze

_FEWEST_GLUED, _MOST_GLUED = 64, 50_000
_WORTH_A_LEVEL = 0.9
"""The most blocks per buffer."""
_LEAST_SHARE = 0.2


def work_at_every_level(part: Part, begun: Iterator[None], how: Strategy) -> Iterator[None]:
    """Take turns between `how` and squeezing. `begun` is `how` at work on the part itself."""
    return _Level(part, how).turns(begun)


class _Level:
    def __init__(
        self, part: Part, how: Strategy, blocks: Blocks | None = None, last: bool = False
    ) -> None:
        self._part, self._how, self._blocks, self._last = part, how, blocks, last
        self._coarser: Part | None = None
        self._lead = 1.0
        """From 0 to 1: how much of the recent gains came from `how`, and not from squeezing."""

    def turns(self, begun: Iterator[None]) -> Iterator[None]:
        ways = self._credited(begun, 1), self._credited(squeeze(self._part), 0), self._coarsely()
        return take_turns(self._part.effort, ways, self._shares)

    def _shares(self) -> tuple[float, float, float]:
        part, coarser = self._part, self._coarser
        own = _LEAST_SHARE + (1 - 2 * _LEAST_SHARE) * self._lead
        if coarser is None:
            return own, 1 - own, 1 if self._blocks is None else 1 / 4
        ratio = len(part.problem) / len(coarser.problem)
        behind = 2 * (coarser.peak - part.peak) > part.peak - part.goal
        return own, 1 - own, min(ratio * ratio, 6) / (12 if behind else 1)

    def _credited(self, strategy: Iterator[None], lead: float) -> Iterator[None]:
        part = self._part
        while True:
            peak, goal = part.peak, part.goal
            if next(strategy, True):
                return
            self._lead += (lead - self._lead) * min(4 * (peak - part.peak) / (peak - goal), 0.5)
            yield

    def _coarsely(self) -> Iterator[None]:
        """It ends once the blocks are known to have nothing better to give."""
        part, bold = self._part, self._blocks is not None
        if self._last or not _FEWEST_GLUED <= len(part.problem) <= _MOST_GLUED:
            return
        blocks = glue(part.problem, part.effort, bold, self._blocks.net if self._blocks else None)
        if not bold and len(blocks.problem) > _WORTH_A_LEVEL * len(part.problem):
            blocks, bold = glue(part.problem, part.effort, True), True
        if len(blocks.problem) > _WORTH_A_LEVEL * len(part.problem):
            return
        problem, (_, _, lo, hi) = blocks.problem, blocks.problem.sections
        passes = SkylinePasses(problem, part.effort.spend, False)
        offsets = passes.run((hi - lo + 1) * np.sqrt(np.sqrt(problem.size)))
        self._coarser = coarser = Part(
            problem, offsets, part.effort, int(part.random.random() * 2**30)
        )
        coarser.glued = True
        turns = _Level(coarser, self._how, blocks, bold).turns(self._how(coarser))
        while True:
            if coarser.peak < part.peak:
                part.learn(Answer(blocks.expand(coarser.offsets)))
            yield
            coarser.enough = part.goal
            if coarser.goal >= min(coarser.peak, part.peak):
                return
            next(turns)
