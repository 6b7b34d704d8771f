"""The bytes that outputs share with the inputs that they trail, found from an offset table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memplan.pool.boxes import runs_at
from memplan.pool.layout import PlacedTensor


class Overlap(NamedTuple):
    """At `step`, the buffers of `output` and `input` have `shared_bytes` in common, safely."""

    output: PlacedTensor
    input: PlacedTensor
    step: int
    shared_bytes: int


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
            is_safe = trail.allows((input.offset or 0) - (output.offset or 0))
            if not is_safe or step is None or above is below:
                continue
            shared = sum(
                max(min(stop, end) - max(start, begin), 0)
                for start, stop in runs_at(above.boxes(), step)
                for begin, end in runs_at(below.boxes(), step)
            )
            if shared:
                found.setdefault((above.name, below.name), Overlap(output, input, step, shared))
    return list(found.values())


def root_of(row: PlacedTensor, rows: Mapping[str, PlacedTensor]) -> PlacedTensor:
    for _ in rows:  # a damaged report may go in a circle
        if row.shares not in rows:
            break
        row = rows[row.shares]
    return row
