"""Which parts of an analysis to show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis.neighbours import StepStory, TensorStory
from memplan.core.columns import Columns, Ints, Mask, integers
from memplan.pool.layout import PlacedTensor

SORT_KEYS = ("input", "offset", "size", "first", "lifetime", "name")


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

    def tensor_order(self, tensors: Columns[PlacedTensor], default: int | None) -> list[int]:
        """The rows of the offset table. Unless told how to sort, a cut table keeps the largest."""
        limit = self.limit(default)
        is_cut = limit is not None and limit < len(tensors)
        keys = _sort_keys(tensors, self.sort or ("size" if is_cut else "input"))
        return _first_rows(keys, limit)

    def reading_order(self, tensors: Columns[PlacedTensor], default: int) -> tuple[list[int], str]:
        """The same for people, with its key: placed tensors first, unless told to sort by input."""
        limit, is_unplaced = self.limit(default), tensors.numbers("offset") < 0
        count = len(tensors) if self.top else np.count_nonzero(~is_unplaced)
        sort = self.sort or ("size" if limit is not None and limit < count else "input")
        keys = [is_unplaced] * (self.sort != "input") + _sort_keys(tensors, sort)
        return _first_rows(keys, limit), sort


def _first_rows(keys: list[Ints | Mask], limit: int | None) -> list[int]:
    """The start of a stable sort by these keys. Rows that cannot be in it are left unsorted."""
    rows, tied, wanted = np.arange(0), np.arange(len(keys[0])), limit or 0
    for key in keys if 0 < wanted < len(tied) else ():
        own = key[tied].astype(np.int64)
        edge = np.partition(own, wanted - len(rows) - 1)[wanted - len(rows) - 1]
        rows, tied = np.append(rows, tied[own < edge]), tied[own == edge]
    rows = np.append(rows, tied)
    return list(rows[np.lexsort([key[rows] for key in keys[::-1]])[:limit]].tolist())


def _sort_keys(table: Columns[PlacedTensor], sort: str) -> list[Ints | Mask]:
    """The most important first. Tensors with no memory go last."""
    offset, first, last = map(table.numbers, ("offset", "first", "last"))
    match sort:
        case "offset":
            return [offset < 0, _alphabetical(table.column("pool")), offset, first]
        case "size":
            return [offset < 0, -np.maximum(table.numbers("size"), table.numbers("extent"))]
        case "first":
            return [first < 0, first, last]
        case "lifetime":
            return [first < 0, first - last]
        case "name":
            return [_alphabetical(table.column("name"))]
    return [np.arange(len(table))]


def _alphabetical(names: Sequence[str | None]) -> Ints:
    ranks = {name: i for i, name in enumerate(sorted(set(names), key=str))}
    return integers(ranks[name] for name in names)


def cut_note(shown: int, total: int, what: str) -> str:
    return f"Showing {shown:,} of {total:,} {what}. --all shows every one." if shown < total else ""
