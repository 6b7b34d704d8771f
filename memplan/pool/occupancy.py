"""Gaps, trimmed groups and trails, in the terms of a `Problem`: pieces and distances."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints
from memplan.core.units import align_up
from memplan.planning.planner import Policy
from memplan.planning.problem import Distances, Pieces
from memplan.pool.boxes import Box, boxes_without
from memplan.pool.pieces import find_pieces
from memplan.pool.schedule import Schedule
from memplan.pool.trails import Trailing, find_trails


class Occupancy(NamedTuple):
    """How a schedule's buffers differ from rectangles that nothing may overlap."""

    pieces: Mapping[int, Sequence[Box]]
    """By root, counted from the buffer's first byte."""
    trails: Sequence[Trailing]

    def among(
        self, roots: Ints, first: Ints, last: Ints, extent: Ints, pad_to: Ints
    ) -> tuple[Pieces | None, Distances | None]:
        """For the buffers of one pool. Each piece is padded as its buffer is."""
        number = dict(zip(roots.tolist(), range(len(roots)), strict=True))
        held = {
            i: _padded(boxes, pad_to.item(i))
            for root, boxes in self.pieces.items()
            if (i := number.get(root)) is not None
        }

        def boxes_of(i: int) -> Sequence[Box]:
            return held[i] if i in held else [Box(first.item(i), last.item(i), 0, extent.item(i))]

        # A buffer that holds nothing keeps an empty piece, or it would count as whole.
        pieces = [
            (i, *box)
            for i, boxes in held.items()
            for box in boxes or [Box(first.item(i), first.item(i), 0, 0)]
        ]
        distances = []
        for each in self.trails:
            if each.output_root in number and each.input_root in number:
                pair = number[each.output_root], number[each.input_root]
                distances += [(*pair, *row) for row in each.distances(*map(boxes_of, pair))]
        return (
            Pieces(*np.array(pieces).T) if pieces else None,
            Distances(*np.array(distances).T) if distances else None,
        )


def find_occupancy(schedule: Schedule, policy: Policy, first: Ints, last: Ints) -> Occupancy | None:
    """None if every buffer is a plain rectangle. `first` and `last` are by root."""
    pieces = find_pieces(schedule, policy, first, last)
    trails = find_trails(schedule, policy, first, last)
    return Occupancy(pieces, trails) if pieces or trails else None


def _padded(boxes: Sequence[Box], pad_to: int) -> Sequence[Box]:
    if pad_to == 1:
        return boxes
    return boxes_without(
        Box(first, last, start - start % pad_to, align_up(stop, pad_to))
        for first, last, start, stop in boxes
    )
