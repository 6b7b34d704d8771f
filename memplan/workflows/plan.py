"""A `Plan`, and the rules by which one is preferred to another."""

from collections.abc import Sequence
from typing import NamedTuple

from memplan.analysis.result import PassRecord
from memplan.core.units import format_exact
from memplan.pool.layout import TensorLayout
from memplan.targets.usage import FLASH, Judgement, Usage


class Plan(NamedTuple):
    """A verified layout, safe or not, and the figures by which it is compared with others."""

    layout: TensorLayout
    usage: Usage
    judgement: Judgement
    records: Sequence[PassRecord] = ()
    is_as_is: bool = False
    """Whether it is the layout that a model's runtime gives the file as it is."""

    @property
    def rank(self) -> tuple[int, ...]:
        """Safe plans come first, then those least over the limits, then the smallest.

        Where tensors can choose their pool, the later pools count most.
        """
        sizes = [self.usage.total_bytes]
        if self.layout.has_choice:
            sizes = [pool.peak_bytes for pool in reversed(self.layout.pools)]
        return not self.layout.valid, self.judgement.excess_bytes, *sizes

    def beats(self, other: "Plan") -> bool:
        """Whether a change from the other plan to this one gains. A tie does not."""
        return self.rank < other.rank

    def why_worse_than(self, as_is: "Plan") -> str:
        """What a model would lose if this plan were written into it; empty if nothing."""
        if as_is.usage.total_bytes < self.usage.total_bytes:
            return f"needs {format_exact(self.usage.total_bytes)}, which is more"
        if FLASH in self.judgement.exceeded and not as_is.judgement.exceeded:
            return "may make the file too large for the flash"
        return ""
