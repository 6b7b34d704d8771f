"""Gathers what the allocators did, and makes the spec: a tensor for each block, a pool per device.

Each request for memory is one step. A block lives from its own step through the last step before
it is freed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from memplan.core.columns import Columns, Ints, Numbers, Ragged, Sparse, integers
from memplan.core.errors import LimitError, Place
from memplan.core.limits import INT_LIMIT, MAX_TENSORS
from memplan.formats.base import EMPTY
from memplan.formats.recordings.origins import Labels, Origin
from memplan.spec.model import Note, Severity, Spec
from memplan.spec.recording import BEFORE, PARTIAL_RECORDING, FailedRequest, RecordedDevice
from memplan.spec.tensors import PoolSpec, TensorRequest


def whole(value: Any, least: int = 0, limit: int = INT_LIMIT) -> int:
    """A number from a recording. The readers report a `TypeError` as damage."""
    if type(value) is not int or not least <= value < limit:
        raise TypeError
    return value


def as_address(value: Any) -> int:
    return whole(value, -(1 << 63), 1 << 64)


@dataclass(slots=True)
class Block:
    address: int
    size: int
    origin: Origin
    first: int
    last: int | None = None
    """None while it has not been freed."""


@dataclass
class Failure:
    step: int
    origin: Origin
    size: int
    reserved: int | None
    device_free: int | None = None


@dataclass
class Device:
    blocks: list[Block] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    reserved: int | None = None
    most_reserved: int | None = None
    has_expandable_segments: bool = False
    caches: int = 1

    def reserve(self, total: int) -> None:
        self.reserved, self.most_reserved = total, max(total, self.most_reserved or 0)


class Timeline:
    def __init__(self, place: Place) -> None:
        self.devices: dict[str, Device] = {}
        self.step = BEFORE
        self._place, self._count, self._bytes = place, 0, 0
        self._origins: dict[int, Origin] = {}
        self._notes: list[Note] = []

    def advance(self, origin: Origin) -> int:
        """Begins the step of a request for memory."""
        self.step += 1
        self._origins[self.step] = origin
        return self.step

    def add(self, device: Device, block: Block) -> Block:
        self._count, self._bytes = self._count + 1, self._bytes + block.size
        if self._count > MAX_TENSORS or self._bytes >= INT_LIMIT:
            cause = f"the recording has over {MAX_TENSORS:,} allocations, or over 2^62 bytes"
            raise LimitError(cause, "Record fewer steps.", self._place)
        device.blocks.append(block)
        return block

    def lacks(self, severity: Severity, message: str) -> None:
        """Notes something that the recording does not tell."""
        self._notes.append(Note(PARTIAL_RECORDING, severity, message))

    def spec(self, name: str) -> Spec:
        devices = {n: d for n, d in self.devices.items() if d.blocks or d.failures or d.reserved}
        if not devices:
            return Spec(name, (), notes=[EMPTY, *self._notes])
        for device in devices.values():
            device.blocks.sort(key=self._order)
        blocks = [block for device in devices.values() for block in device.blocks]
        labels = Labels({*self._origins.values(), *(block.origin for block in blocks)})
        module = cache(labels.module)
        first, last, size = self._columns(blocks)
        is_step = np.column_stack([np.ones(len(blocks), dtype=bool), first < last])
        tensors = Columns(
            TensorRequest,
            name=_names(devices, labels),
            size=Numbers(size),
            orders=Ragged(np.column_stack([first, last])[is_step], is_step.sum(axis=1)),
            continuous=Sparse(len(blocks), True, {}),
            pools=[pools for n, d in devices.items() for pools in [(n,)] * len(d.blocks)],
            stored_offset=Numbers(
                integers(at for d in devices.values() for at in _offsets(d.blocks))
            ),
            module=[module(block.origin) for block in blocks],
        )
        return Spec(
            name,
            tensors,
            pools=list(map(PoolSpec, devices)),
            step_names={
                step: module(origin) if origin.frame else origin.remark
                for step, origin in self._origins.items()
            },
            notes=self._notes,
            recording={n: self._record(device, labels) for n, device in devices.items()},
        )

    def _order(self, block: Block) -> tuple[int, int, int]:
        """Blocks from before the recording come in the order of their addresses, which changes."""
        return block.first, -block.size, self._last(block)

    def _last(self, block: Block) -> int:
        return self.step if block.last is None else block.last

    def _columns(self, blocks: Sequence[Block]) -> tuple[Ints, Ints, Ints]:
        first, size = integers(b.first for b in blocks), integers(b.size for b in blocks)
        return first, integers(map(self._last, blocks)), size

    def _record(self, device: Device, labels: Labels) -> RecordedDevice:
        first, last, size = self._columns(device.blocks)
        changes = np.zeros(self.step + 2, dtype=np.int64)
        np.add.at(changes, first, size)
        np.subtract.at(changes, last + 1, size)
        live, last_allocation = changes.cumsum(), int(first.max(initial=BEFORE))
        failures = tuple(
            FailedRequest(
                each.step,
                labels.module(each.origin),
                each.size,
                live.item(each.step),
                each.reserved,
                each.device_free,
                is_fatal=each is device.failures[-1] and each.step > last_allocation,
            )
            for each in device.failures
        )
        return RecordedDevice(
            live.item(BEFORE),
            device.reserved,
            device.most_reserved,
            failures,
            device.has_expandable_segments,
            device.caches,
        )


def _names(devices: dict[str, Device], labels: Labels) -> list[str]:
    """Blocks are numbered within their line, so a change elsewhere in the program renames none."""
    names, label = [], cache(labels.name)
    for number, (pool, device) in enumerate(devices.items()):
        where, counts = f" on {pool}" if number else "", Counter[str]()
        for stem in (label(block.origin) for block in device.blocks):
            counts[stem] += 1
            names.append(f"{stem} #{counts[stem]}{where}")
    return names


def _offsets(blocks: Sequence[Block]) -> Iterable[int]:
    """The allocator's own layout: the addresses, without the ranges that no block ever had."""
    offsets, skipped, end = {}, 0, None
    for address, size in sorted({(block.address, block.size) for block in blocks}):
        if end is None or address > end:
            skipped, end = skipped + address - (end or 0), address
        offsets[address], end = address - skipped, max(end, address + size)
    return (offsets[block.address] for block in blocks)
