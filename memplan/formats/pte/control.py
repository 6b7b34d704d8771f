"""Branches and loops, which a program has only as jumps.

Instructions are planned in the order in which they stand, as if every branch were taken. That is
safe, but ExecuTorch lets the two arms of a branch share bytes, and so its plan would seem not to
be. Tensors that meet in that way are kept together as one block, each where it was within it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Mask
from memplan.formats.pte.dataflow import Dataflow, Storage
from memplan.formats.pte.schema import Instruction


class Branch(NamedTuple):
    """The instructions of its two arms."""

    then: range
    otherwise: range


def loops(instructions: Sequence[Instruction]) -> list[range]:
    """The instructions of each outermost loop. Loops that share any count as one."""
    spans = sorted(
        (each.target, number + 1)
        for number, each in enumerate(instructions)
        if each.kind == "jump" and each.target <= number
    )
    found: list[range] = []
    for start, stop in spans:
        if found and start < found[-1].stop:
            found[-1] = range(found[-1].start, max(stop, found[-1].stop))
        else:
            found.append(range(start, stop))
    return found


def _branches(instructions: Sequence[Instruction]) -> Iterator[Branch]:
    """A jump over the first arm, which ends in a jump over the second."""
    for number, each in enumerate(instructions):
        if each.kind == "jump" and each.target > number + 1:
            closing = instructions[each.target - 1]
            if closing.kind == "jump" and closing.target >= each.target:
                yield Branch(range(number + 1, each.target), range(each.target, closing.target))


@dataclass(eq=False)
class Block:
    """Storages that move as one. It covers the bytes from `start` up to `stop`."""

    members: list[Storage]
    start: int
    stop: int


def blocks(flow: Dataflow) -> list[Block]:
    """The blocks that hold more than one storage."""
    branches = list(_branches(flow.method.instructions))
    found: list[Block] = []
    for memory in range(1, len(flow.method.sizes)) if branches else ():
        storages = [s for s in flow.storages if (at := s.tensor.location) and at.memory == memory]
        found += _blocks_among(storages, branches, flow)
    return found


def _blocks_among(storages: list[Storage], branches: list[Branch], flow: Dataflow) -> list[Block]:
    start = np.array([s.tensor.location.offset for s in storages if s.tensor.location], np.int64)
    stop = start + np.array([s.tensor.nbytes for s in storages], np.int64)
    born = np.array([s.first for s in storages], np.int64)
    first = born.copy()
    last = np.array([len(flow.accesses) if s.role == "state" else s.last for s in storages], int)
    for loop in loops(flow.method.instructions):
        first[np.array([s.is_partial and s.first in loop for s in storages], bool)] = loop.start - 1
        last[(first < loop.start) & (last >= loop.start) & (last < loop.stop)] = loop.stop - 1

    def meeting(i: int) -> Mask:
        meets: Mask = (
            (start < stop[i]) & (start[i] < stop) & (first <= last[i]) & (first[i] <= last)
        )
        meets[i] = False
        return meets

    position = {storage: i for i, storage in enumerate(storages)}
    seeds = []
    for i, storage in enumerate(storages):
        meets = meeting(i) & (born <= born[i])
        if storage.over in position:
            meets[position[storage.over]] = False
        if not meets.any():
            continue
        for then, otherwise in branches:
            if storage.first in otherwise:
                meets &= (born < then.start) | (born >= then.stop)
        if meets.any():
            return []  # the plan is unsafe, and no block may hide that
        seeds.append(i)

    is_merged, members = np.zeros(len(storages), bool), {i: [s] for i, s in enumerate(storages)}
    for i in seeds:
        while not is_merged[i] and len(others := np.flatnonzero(meeting(i) & ~is_merged)):
            start[i], first[i] = (min(column[i], column[others].min()) for column in (start, first))
            stop[i], last[i] = (max(column[i], column[others].max()) for column in (stop, last))
            is_merged[others] = True
            for other in others.tolist():
                members[i] += members.pop(other)
    return [Block(own, int(start[i]), int(stop[i])) for i, own in members.items() if len(own) > 1]
