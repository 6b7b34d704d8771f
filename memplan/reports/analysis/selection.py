"""Which parts of an analysis to show."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from memplan.analysis.neighbours import StepStory, TensorStory
from memplan.pool.layout import PlacedTensor

SORT_KEYS: dict[str, Callable[[PlacedTensor], Any]] = {
    "input": lambda row: 0,
    "offset": lambda row: (row.offset is None, row.pool, row.offset, row.first),
    "size": lambda row: (row.offset is None, -max(row.size, row.extent)),
    "first": lambda row: (row.first is None, row.first, row.last),
    "lifetime": lambda row: (row.first is None, (row.first or 0) - (row.last or 0)),
    "name": lambda row: row.name,
}


class Selection(NamedTuple):
    """A tensor, a step or the overlaps take the place of the offset table."""

    sort: str | None = None
    top: int | None = None
    all: bool = False
    tensor: TensorStory | None = None
    step: StepStory | None = None
    overlaps: bool = False
    map: bool = False

    def limit(self, default: int | None) -> int | None:
        """How many rows to show of a list whose usual cut is `default`; None for all."""
        return None if self.all else default if self.top is None else self.top

    def tensor_order(self, tensors: Sequence[PlacedTensor], default: int | None) -> list[int]:
        """The rows of the offset table. Unless told how to sort, a cut table keeps the largest."""
        limit = self.limit(default)
        is_cut = limit is not None and limit < len(tensors)
        key = SORT_KEYS[self.sort or ("size" if is_cut else "input")]
        return sorted(range(len(tensors)), key=lambda i: key(tensors[i]))[:limit]


def cut_note(shown: int, total: int, what: str) -> str:
    return f"Showing {shown:,} of {total:,} {what}. --all shows every one." if shown < total else ""
