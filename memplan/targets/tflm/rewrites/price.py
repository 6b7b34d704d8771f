"""How the rewrites trade instructions for bytes of the arena."""

from math import inf
from typing import NamedTuple

from memplan.passes.step import Estimate

_LEAST_GAIN = 0.1
"""Each 1% more instructions must save 0.1% of the arena."""


class Rank(NamedTuple):
    """Orders rewrites: the one with the lower rank is better."""

    excess: float
    """The instructions above the limit."""
    total: float
    """The bytes, with the price of the instructions."""


class Price(NamedTuple):
    bytes_per_instruction: float
    most_instructions: float

    @classmethod
    def at(cls, start: Estimate, most_instructions: int | None) -> "Price":
        """For the rewrites of a model with these figures."""
        rate = _LEAST_GAIN * start.arena_bytes / max(start.instructions, 1)
        return cls(rate, inf if most_instructions is None else most_instructions)

    def rank(self, size: int, instructions: int) -> Rank:
        excess = max(instructions - self.most_instructions, 0)
        return Rank(excess, size + self.bytes_per_instruction * instructions)

    def rank_of(self, estimate: Estimate) -> Rank:
        return self.rank(estimate.arena_bytes, estimate.instructions)

    def is_gain(self, start: Estimate, result: Estimate) -> bool:
        """Whether the result is smaller, within the limit, and worth what it adds."""
        rank = self.rank_of(result)
        is_smaller = result.arena_bytes < start.arena_bytes
        return is_smaller and not rank.excess and rank < self.rank_of(start)
