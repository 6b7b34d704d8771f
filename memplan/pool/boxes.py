"""Sets of bytes over time, as boxes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Run = tuple[int, int]
"""The numbers [start, stop)."""


class Box(NamedTuple):
    """Bytes [start, stop), from step `first` through `last`."""

    first: int
    last: int
    start: int
    stop: int

    @property
    def is_empty(self) -> bool:
        return self.last < self.first or self.stop <= self.start

    def within(self, other: "Box") -> "Box":
        steps = max(self.first, other.first), min(self.last, other.last)
        return Box(*steps, max(self.start, other.start), min(self.stop, other.stop))


def joined(runs: Iterable[Run]) -> list[Run]:
    """The same numbers, as ascending runs that do not touch."""
    found: list[Run] = []
    for start, stop in sorted(runs):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        elif start < stop:
            found.append((start, stop))
    return found


def runs_without(runs: Iterable[Run], holes: Iterable[Run]) -> list[Run]:
    found, waiting = [], joined(holes)[::-1]
    for start, stop in joined(runs):
        at = start
        while waiting and waiting[-1][0] < stop:
            if at < waiting[-1][0]:
                found.append((at, waiting[-1][0]))
            at = max(at, waiting[-1][1])
            if at > stop:
                break  # the hole may reach the next run too
            waiting.pop()
        if at < stop:
            found.append((at, stop))
    return found


def runs_at(boxes: Iterable[Box], step: int) -> list[Run]:
    return joined((start, stop) for first, last, start, stop in boxes if first <= step <= last)


def boxes_without(boxes: Iterable[Box], holes: Iterable[Box] = ()) -> list[Box]:
    """What `boxes` cover and `holes` do not, as boxes that do not overlap, the earliest first."""
    solid, cut = ([box for box in each if not box.is_empty] for each in (boxes, holes))
    steps = sorted({step for box in (*solid, *cut) for step in (box.first, box.last + 1)})
    found, since = [], dict[Run, int]()
    for step, runs, gone in zip(steps, _sweep(solid, steps), _sweep(cut, steps), strict=True):
        now = {run: since.pop(run, step) for run in runs_without(runs, gone)}
        found += [Box(first, step - 1, *run) for run, first in since.items()]
        since = now
    return sorted(found)


def gaps_around(whole: Box, pieces: Iterable[Box]) -> list[Box]:
    """The gaps that leave these pieces of a buffer, each with bytes that it holds meanwhile."""
    solid = [box for box in pieces if not box.is_empty]
    empty = boxes_without([whole], (whole._replace(first=b.first, last=b.last) for b in solid))
    partial = (box for box in solid if box[2:] != whole[2:])
    return sorted([*partial, *(box._replace(start=0, stop=0) for box in empty)])


def _sweep(boxes: Sequence[Box], steps: Sequence[int]) -> Iterator[list[Run]]:
    waiting, present = sorted(boxes, reverse=True), list[Box]()
    for step in steps:
        present = [box for box in present if box.last >= step]
        while waiting and waiting[-1].first <= step:
            present.append(waiting.pop())
        yield [(box.start, box.stop) for box in present]
