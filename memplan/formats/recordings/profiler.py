"""The `[memory]` events of a trace that `torch.profiler` made with `profile_memory=True`.

Each has an address, a size that is negative for a free, and the allocator's totals after it. Where
the total is above the blocks that the trace has shown, the rest is memory from before the
recording, or from threads that were not profiled.
"""

import sys
from collections.abc import Iterable
from math import isfinite
from typing import Any, NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.limits import INT_LIMIT
from memplan.formats.recordings.origins import BEFORE_RECORDING, Origin
from memplan.formats.recordings.spans import CATEGORIES, Span, Spans
from memplan.formats.recordings.timeline import (
    Block,
    Device,
    Failure,
    Timeline,
    as_address,
    whole,
)
from memplan.formats.recordings.trace_events import damaged
from memplan.spec.recording import BEFORE

_CPU = 0
_DEVICE_TYPES = {_CPU: "cpu", 1: "cuda", 6: "hip", 12: "xpu", 13: "mps", 15: "hpu", 19: "mtia"}
"""By their numbers in c10::DeviceType."""
_UNSEEN = Origin(None, "not in the trace")
_ABOVE_ALL_ADDRESSES = 1 << 65


class _Event(NamedTuple):
    time: float
    thread: str
    device: tuple[int, int]
    address: int | None
    """None for a request that failed."""
    size: int
    allocated: int | None
    reserved: int | None


def replay(entries: Iterable[Any], place: Place) -> Timeline:
    try:
        events, calls = _gather(entries, place)
    except (TypeError, LookupError, AttributeError, OverflowError) as error:
        raise damaged(place, "an event lacks a field, or has a wrong one") from error
    if not events:
        raise InputError(
            "this profiler trace has no memory events",
            "Record it with torch.profiler.profile(profile_memory=True, with_stack=True).",
            place,
        )
    if len({event.thread.partition(" ")[0] for event in events}) > 1:
        cause = "this trace has the memory events of several processes, whose addresses would mix"
        raise InputError(cause, "Give the trace of one process.", place)
    events.sort(key=lambda event: event.time)
    calls.sort(key=lambda span: (span.start, -span.end))
    calls.reverse()
    timeline, spans = Timeline(place), Spans()
    devices = sorted({event.device for event in events}, key=lambda d: (d[0] == _CPU, d))
    allocators = {device: _Allocator(timeline) for device in devices}
    for event in events:
        while calls and calls[-1].start <= event.time:
            spans.enter(calls.pop())
        allocators[event.device].apply(event, spans)
    timeline.devices = {_pool_name(*key): each.device for key, each in allocators.items()}

    if not spans.has_python:
        message = "The trace has no Python stacks, so its blocks are named by their operators."
        timeline.lacks("info", f"{message} Record with with_stack=True to see your functions.")
    if devices[0][0] == _CPU:
        timeline.lacks(
            "warning",
            "On a CPU the profiler does not count what was allocated before it first ran, such as "
            "the weights. To count them, build the model inside the profiled block.",
        )
    return timeline


def _gather(entries: Iterable[Any], place: Place) -> tuple[list[_Event], list[Span]]:
    events, spans = [], []
    for entry in entries:
        name, category = entry.get("name"), entry.get("cat")
        if name == "[memory]" and "Addr" not in entry["args"]:
            cause = "this trace's memory events have no addresses, so no block's life is known"
            raise InputError(cause, "Record it with a newer PyTorch.", place)
        if name in ("[memory]", "[OutOfMemory]"):
            events.append(_event(entry, entry["args"], has_failed=name != "[memory]"))
        elif category in CATEGORIES and entry.get("ph") == "X":
            start, sequence = _time(entry["ts"]), entry.get("args", {}).get("Sequence number")
            end, sequence = start + _time(entry["dur"]), sequence and whole(sequence, -1)
            spans.append(
                Span(start, end, _thread(entry), sys.intern(category), sys.intern(name), sequence)
            )
    return events, spans


def _event(entry: Any, fields: Any, has_failed: bool) -> _Event:
    kind = whole(fields.get("Device Type", _CPU), 0, 64)
    number = -1 if kind == _CPU else whole(fields.get("Device Id", -1), -1, 128)
    allocated, reserved = fields.get("Total Allocated"), fields.get("Total Reserved")
    return _Event(
        _time(entry["ts"]),
        _thread(entry),
        (kind, number),
        None if has_failed else as_address(fields["Addr"]),
        whole(fields["Bytes"], -INT_LIMIT, 1 << 64 if has_failed else INT_LIMIT),
        None if allocated is None else whole(allocated, -INT_LIMIT),
        None if reserved is None or kind == _CPU else whole(reserved),
    )


def _time(value: Any) -> float:
    if not isfinite(value):
        raise TypeError
    return float(value)


def _thread(entry: Any) -> str:
    """The process and the thread, with a space between."""
    return sys.intern(f"{entry.get('pid')} {entry.get('tid')}")


def _pool_name(kind: int, number: int) -> str:
    return _DEVICE_TYPES.get(kind, f"type{kind}") + (f":{number}" if number >= 0 else "")


class _Allocator:
    """One device's events. The memory that they do not show is kept as a stack of blocks."""

    def __init__(self, timeline: Timeline) -> None:
        self.device, self._timeline = Device(), timeline
        self._held: dict[int, Block] = {}
        self._held_bytes = 0
        self._unseen: list[Block] = []
        self._unseen_bytes = 0
        self._has_begun = False

    def apply(self, event: _Event, spans: Spans) -> None:
        timeline, address = self._timeline, event.address
        if event.reserved:
            self.device.reserve(event.reserved)
        if address is not None and event.size > 0:
            self._free(address)  # if it is still held, a thread that was not profiled freed it
        if event.allocated is not None:
            self._match_total(event.allocated - (0 if address is None else event.size))
        self._has_begun = True
        if address is None:
            origin = spans.origin(event.thread, event.time)
            failure = Failure(timeline.advance(origin), origin, event.size, event.reserved)
            self.device.failures.append(failure)
        elif event.size > 0:
            origin = spans.origin(event.thread, event.time)
            block = Block(address, event.size, origin, timeline.advance(origin))
            self._held[address] = timeline.add(self.device, block)
            self._held_bytes += event.size
        elif address in self._held:
            self._free(address)
        elif missing := self._release_unseen(-event.size):  # only in a trace with no totals
            timeline.add(
                self.device, Block(address, missing, BEFORE_RECORDING, BEFORE, timeline.step)
            )

    def _free(self, address: int) -> None:
        if block := self._held.pop(address, None):
            block.last = self._timeline.step
            self._held_bytes -= block.size

    def _match_total(self, total: int) -> None:
        excess = total - self._held_bytes - self._unseen_bytes
        if excess <= 0:
            self._release_unseen(-excess)
            return
        origin = _UNSEEN if self._has_begun else BEFORE_RECORDING
        first = self._timeline.advance(origin) if self._has_begun else BEFORE
        block = Block(_ABOVE_ALL_ADDRESSES + self._unseen_bytes, excess, origin, first)
        self._unseen.append(self._timeline.add(self.device, block))
        self._unseen_bytes += excess

    def _release_unseen(self, size: int) -> int:
        """Ends that many bytes at the top of the stack, and gives how many it lacked."""
        while size and self._unseen:
            top = self._unseen[-1]
            if top.size <= size:
                part = self._unseen.pop()
            else:
                top.size -= size
                part = Block(top.address + top.size, size, top.origin, top.first)
                self._timeline.add(self.device, part)
            part.last = self._timeline.step
            size, self._unseen_bytes = size - part.size, self._unseen_bytes - part.size
        return size
