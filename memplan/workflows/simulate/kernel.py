"""A kernel that writes its output in order, and reads each input as late as its trail allows.

With a distance of d, it has read the input up to byte j - d when it writes byte j of the output.
So it works at a distance of d, and destroys what it has yet to read at d - 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from memplan.spec.tensors import Trail
from memplan.workflows.simulate.patterns import SMALL, Region

_SINGLY = 8
"""Bytes that are written one at a time where an overlap begins: enough to tell patterns apart."""


def distance_kept(trails: Sequence[Trail], distance: int) -> int | None:
    """The least distance of the alternative that allows this one, or else of the next above it."""
    serving = [trail.least for trail in trails if trail.allows(distance)]
    return (
        max(serving)
        if serving
        else min((t.least for t in trails if t.least > distance), default=None)
    )


def turns(
    output: Region, inputs: Mapping[int, tuple[Region, int]]
) -> Iterator[tuple[int | None, Region]]:
    """In order: (an input, the part of it to read) or (None, the part of the output to write).

    Each input comes with its distance.
    """
    cuts = {output.size, *range(0, output.size, SMALL)}
    for region, _ in inputs.values():
        meeting = max(region.start - output.start, 0)
        cuts.update(range(meeting, min(meeting + _SINGLY + 1, output.size)))
    done = dict.fromkeys(inputs, 0)

    def read_up_to(tensor: int, stop: int) -> Iterator[tuple[int, Region]]:
        region, start = inputs[tensor][0], done[tensor]
        done[tensor] = stop = max(min(stop, region.size), start)
        return (
            (tensor, region.part(at, min(at + SMALL, stop))) for at in range(start, stop, SMALL)
        )

    for start, stop in pairwise(sorted(cuts)):
        for tensor, (_, distance) in inputs.items():
            yield from read_up_to(tensor, stop - distance)
        yield None, output.part(start, stop)
    for tensor, (region, _) in inputs.items():
        yield from read_up_to(tensor, region.size)
