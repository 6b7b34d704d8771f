"""Branches and loops, which a program has only as jumps.

Instructions are planned in the order in which they stand, as if every branch were taken. That is
safe, but ExecuTorch lets the two arms of a branch share bytes, and so its plan would seem not to
be. Tensors that meet in that way are kept together as one block, each where it was within it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Mask
from memplan.core.errors import LimitError
from memplan.core.limits import MAX_NESTING
from memplan.formats.pte.dataflow import Dataflow, Storage
from memplan.formats.pte.schema import Instruction


class Branch(NamedTuple):
    """The instructions of its two arms."""

    then: range
    otherwise: range


def loops(instructions: Sequence[Instruction]) -> list[range]:
    """The instructions of each loop, the inner first. Loops that overlap become one."""
    found: list[range] = []
    outermost: list[tuple[range, int]] = []
    for number, each in enumerate(instructions):
        if each.kind == "jump" and (start := each.target) <= number:
            depth = 1
            while outermost and start < outermost[-1][0].stop:
                inner, its_depth = outermost.pop()
                start, depth = min(start, inner.start), max(depth, its_depth + 1)
            if depth > MAX_NESTING:
                raise LimitError("the program's loops nest too deeply", "Flatten the model.")
            found.append(range(start, number + 1))
            outermost.append((found[-1], depth))
    return found


def filled_by(loops: Sequence[range], storages: Iterable[Storage]) -> dict[Storage, range]:
    """For each storage that is written row by row, the loop that fills it."""
    rows = (storage for storage in storages if storage.is_partial)
    return {s: loop for s in rows if (loop := next((x for x in loops if s.first in x), None))}


def _branches(instructions: Sequence[Instruction]) -> Iterator[Branch]:
    """A branch is a jump over its first arm, and that arm ends in a jump over the second."""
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
    last = np.array([len(flow.accesses) if s.role == "state" else s.last for s in storages], int)
    filled = filled_by(repeated := loops(flow.method.instructions), storages)
    # What a loop fills is there from just before the loop, but after the instruction before it.
    first = np.array([filled[s].start - 0.5 if s in filled else s.first for s in storages], float)
    for loop in repeated:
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
