"""The bytes that outputs share with the inputs that they trail, found from an offset table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan.pool.boxes import Box, runs_at
from memplan.pool.layout import PlacedTensor, TensorLayout


class Overlap(NamedTuple):
    """At `step`, the buffers of `output` and `input` have `boxes` in common, and that is safe."""

    output: PlacedTensor
    input: PlacedTensor
    step: int
    boxes: Sequence[Box]

    @property
    def shared_bytes(self) -> int:
        return sum(box.stop - box.start for box in self.boxes)

    @property
    def distance(self) -> int:
        return self.output.distance_to(self.input)


def safe_overlaps(layout: TensorLayout) -> list[Overlap]:
    has_trails = any(pool.trails for pool in layout.pools)
    return overlaps_in(layout.tensors if has_trails else ()) or []


def overlaps_in(tensors: Sequence[PlacedTensor]) -> list[Overlap] | None:
    """None if the table has trails but no offsets, as a baseline has."""
    outputs = [row for row in tensors if row.trails]
    if any(row.offset is None for row in outputs):
        return None
    rows = {row.name: row for row in tensors} if outputs else {}
    found: dict[tuple[str, str], Overlap] = {}
    for output in outputs:
        for trail in (trail for trail in output.trails if trail.input in rows):
            input = rows[trail.input]
            above, below = root_of(output, rows), root_of(input, rows)
            step = below.last  # an output may only lie over an input that dies at that step
            is_safe = trail.allows(output.distance_to(input))
            if not is_safe or step is None or above is below:
                continue
            common = (
                Box(step, step, *upper).within(Box(step, step, *lower))
                for upper in runs_at(above.boxes(), step)
                for lower in runs_at(below.boxes(), step)
            )
            if boxes := [box for box in common if not box.is_empty]:
                found.setdefault((above.name, below.name), Overlap(output, input, step, boxes))
    return list(found.values())


def root_of(row: PlacedTensor, rows: Mapping[str, PlacedTensor]) -> PlacedTensor:
    for _ in rows:  # a damaged report may go in a circle
        if row.shares is None or row.shares not in rows:
            break
        row = rows[row.shares]
    return row
