"""Which step of one side is which step of the other.

An operator added early renumbers every later step. Taken literally, that moves every later tensor
and buries the one that matters. So the tensors that both sides have vote, with their first and
last steps, and the longest chain of votes that keeps the steps in order pairs the steps.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from memplan.pool.layout import PlacedTensor


class StepMap(NamedTuple):
    """Step `source[i]` is step `target[i]`; both ascend. With no pairs, each step is itself."""

    source: Sequence[int] = ()
    target: Sequence[int] = ()

    def __call__(self, step: int) -> int:
        i = bisect_right(self.source, step)
        found = step + self.target[i - 1] - self.source[i - 1] if i else step
        return min(found, self.target[i]) if i < len(self.target) else found

    @property
    def inverse(self) -> "StepMap":
        return StepMap(self.target, self.source)

    @classmethod
    def between(cls, pairs: Sequence[tuple[PlacedTensor, PlacedTensor]]) -> Self:
        """The renumbering from old steps to new, if one explains several changed lifetimes."""
        lives = [
            ((old.first, new.first), (old.last, new.last))
            for old, new in pairs
            if old.first is not None and old.last is not None
            if new.first is not None and new.last is not None
        ]
        same = sum(a == b and c == d for (a, b), (c, d) in lives)
        if same + 2 > len(lives):
            return cls()
        votes = Counter(end for life in lives for end in life)
        ranked = sorted(votes, key=lambda pair: (votes[pair], -abs(pair[0] - pair[1]), pair))
        chain = _longest_ascending(sorted(dict(ranked).items()))  # each step keeps its best vote
        paired = set(chain)
        if sum(start in paired and end in paired for start, end in lives) < same + 2:
            return cls()
        return cls([old for old, _ in chain], [new for _, new in chain])


def _longest_ascending(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs whose second steps ascend too, by patience sorting."""
    tops: list[int] = []  # per length, the pair that ends the lowest chain of that length
    before: list[int] = []
    for i, (_, step) in enumerate(pairs):
        length = bisect_left(tops, step, key=lambda j: pairs[j][1])
        before.append(tops[length - 1] if length else -1)
        tops[length : length + 1] = [i]
    chain, i = [], tops[-1]
    while i >= 0:
        chain.append(pairs[i])
        i = before[i]
    return chain[::-1]
