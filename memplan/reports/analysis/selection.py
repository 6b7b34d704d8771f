"""Which parts of an analysis to show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.analysis.neighbours import StepStory, TensorStory
from memplan.core.columns import Columns, Ints, Mask, integers
from memplan.core.folding import Family, fold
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

    def csv_rows(self, tensors: Columns[PlacedTensor]) -> list[int]:
        """The rows of the offset table as data. Without --sort, --top keeps the largest."""
        limit = self.limit(None)
        is_cut = limit is not None and limit < len(tensors)
        order = _sorted(tensors, self.sort or ("size" if is_cut else "input"))
        return list(order[:limit].tolist())

    def offset_rows(self, tensors: Columns[PlacedTensor], default: int) -> list[Family]:
        """The rows of the offset table for people.

        Without --sort they are in the input's order, and a table that is cut keeps the largest.
        Tensors with no memory get the rows that are left, unless the order was asked for.
        """
        limit, order = self.limit(default), _sorted(tensors, self.sort or "input")
        if self.sort == "input":
            return _families(tensors, order, limit, by_size=False)
        is_placed = tensors.numbers("offset")[order] >= 0
        rows: list[Family] = []
        for part in (order[is_placed], order[~is_placed]):
            room = None if limit is None else limit - len(rows)
            found = _families(tensors, part, room, by_size=self.sort in (None, "size"))
            rows += found if self.sort else sorted(found, key=lambda family: family.members[0])
        return rows


def _families(
    tensors: Columns[PlacedTensor], rows: Ints, limit: int | None, by_size: bool
) -> list[Family]:
    """These rows folded. The members of each family are rows of `tensors`."""
    if limit == 0:
        return []
    sizes, pools = _sizes(tensors)[rows], tensors.numbers("pool")[rows] + 1
    is_shared = np.isin(rows, tensors.where("shares"))
    likeness = (sizes * (pools.max(initial=0) + 1) + pools) * 2 + is_shared
    names = list(map(tensors.column("name").__getitem__, rows))
    families = fold(names, likeness, limit, sizes if by_size else None)
    return [Family(name, rows[members].tolist()) for name, members in families]


def _sizes(table: Columns[PlacedTensor]) -> Ints:
    return np.maximum(table.numbers("size"), table.numbers("extent"))


def _sorted(table: Columns[PlacedTensor], sort: str) -> Ints:
    return np.lexsort(_sort_keys(table, sort)[::-1])


def _sort_keys(table: Columns[PlacedTensor], sort: str) -> list[Ints | Mask]:
    """The most important first. Tensors with no memory go last."""
    offset, first, last = map(table.numbers, ("offset", "first", "last"))
    match sort:
        case "offset":
            return [offset < 0, _alphabetical(table.column("pool")), offset, first]
        case "size":
            return [offset < 0, -_sizes(table)]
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


def folded_note(rows: Sequence[Family], total: int, what: str) -> str:
    """As `cut_note`, for a table whose rows may each stand for several tensors."""
    shown = sum(len(row.members) for row in rows)
    if len(rows) < shown == total:
        return "Tensors that differ only in a number share a row. --all shows every one."
    return cut_note(shown, total, what)
