"""A snapshot of PyTorch's caching allocator, as `torch.cuda.memory._dump_snapshot` writes it.

`device_traces` has each device's events, and `segments` the state after the last of them. The
recording may have begun late, and it is a ring that may have lost its start. So a block existed
before it if no event allocates it, and an event frees it or the final state has it.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from itertools import repeat
from typing import Any

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats import foreign
from memplan.formats.recordings.origins import BEFORE_RECORDING, Origin
from memplan.formats.recordings.plain_data import damaged
from memplan.formats.recordings.stacks import NO_STACK, Stacks
from memplan.formats.recordings.timeline import (
    Block,
    Device,
    Failure,
    Timeline,
    as_address,
    whole,
)
from memplan.spec.recording import BEFORE

RECORD = (
    "Call torch.cuda.memory._record_memory_history() before the work, and "
    "torch.cuda.memory._dump_snapshot(FILE) after it."
)
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_MOST_DEVICES, _MOST_REPEATS = 256, 8
_UNRECORDED = Origin(None, "allocation not recorded")


def replay(content: Any, source: Source) -> Timeline:
    place = Place(source.name)
    if isinstance(content, list) and content and _has(content[0], "blocks"):
        content = {"segments": content}  # from torch.cuda.memory_snapshot()
    if not _has(content, "segments"):
        if _has(content, "device_traces"):
            raise InputError("the snapshot has no 'segments'", RECORD, place)
        raise foreign.pickle_error(source)
    try:
        return _replay(content["segments"], content.get("device_traces") or [], place)
    except (TypeError, LookupError, AttributeError) as error:
        raise damaged(place, "a segment or an event lacks a field, or has a wrong one") from error


def _has(entry: Any, key: str) -> bool:
    return isinstance(entry, dict) and key in entry


def _replay(segments: Any, traces: Any, place: Place) -> Timeline:
    _refuse_repeats([*traces, *(segment["blocks"] for segment in segments)], place)
    by_device = defaultdict(list)
    for segment in segments:
        by_device[whole(segment.get("device", 0), 0, _MOST_DEVICES)].append(segment)
    traced = {whole(n, 0, _MOST_DEVICES): trace for n, trace in enumerate(traces) if trace}
    timeline, stacks = Timeline(place), Stacks()
    allocators = {
        number: _Allocator(timeline, stacks, by_device[number], traced.get(number, ()))
        for number in sorted({*by_device, *traced})
    }
    timeline.devices = {f"cuda:{n}": allocator.device for n, allocator in allocators.items()}
    streams = [zip(trace, repeat(allocators[number])) for number, trace in traced.items()]
    for event, allocator in merge(*streams, key=lambda pair: whole(pair[0].get("time_us", 0))):
        allocator.apply(event)
    for allocator in allocators.values():
        allocator.finish()

    if all(len(trace) < 2 for trace in traced.values()):  # enabled="state" keeps one event
        message = "The snapshot has no history, so it shows one moment, which may not be the peak."
        timeline.lacks("warning", f"{message} {RECORD}")
    elif not stacks.has_python:
        message = "The snapshot has no Python stacks, so its blocks have no lines."
        timeline.lacks("info", f"{message} Leave _record_memory_history()'s context at 'all'.")
    if any(allocator.lacks_events for allocator in allocators.values()):
        timeline.lacks(
            "warning",
            "Some allocations or frees are missing from the events, so the figures may be too "
            "large. Record without skip_actions, and save the snapshot before the recording stops.",
        )
    if unknown := sorted(
        {a for allocator in allocators.values() for a in allocator.unknown_actions}
    ):
        timeline.lacks("warning", f"Events of unknown kinds were left out: {listed(unknown)}.")
    return timeline


def _refuse_repeats(lists: list[Any], place: Place) -> None:
    """A small pickle can refer to one event, or to one long list of them, any number of times."""
    distinct = {id(each): each for each in lists}.values()
    entries = {id(entry) for each in distinct for entry in each}
    if sum(map(len, lists)) > _MOST_REPEATS * (len(entries) + 100):
        raise damaged(place, "it has the same events or blocks over and over")


class _Allocator:
    """One device's events, and then its final state."""

    def __init__(self, timeline: Timeline, stacks: Stacks, segments: list[Any], trace: Any) -> None:
        self._timeline, self._stacks, self._segments = timeline, stacks, segments
        self._held: dict[int, Block] = {}
        self._freed_at: dict[int, int] = {}
        self.lacks_events, self.unknown_actions = False, set[str]()
        self.device = Device(
            has_expandable_segments=any(s.get("is_expandable") is True for s in segments),
            caches=len(set(map(_cache_of, segments))),
        )
        changes = [_RESERVING[e["action"]] * whole(e["size"]) for e in trace if _reserves(e)]
        if segments or changes:
            at_the_end = sum(whole(segment["total_size"]) for segment in segments)
            self.device.reserve(max(at_the_end - sum(changes), 0))

    def apply(self, event: Any) -> None:
        action, timeline, device = event["action"], self._timeline, self.device
        if action == "alloc":
            address, origin = as_address(event["addr"]), self._stacks.of_event(event.get("frames"))
            self._displace(address)
            self._hold(Block(address, whole(event["size"]), origin, timeline.advance(origin)))
        elif action in ("free_requested", "free_completed", "free"):
            # Another stream may use the block until the free completes. If that event was
            # skipped, and the final state lacks the block too, the request is its end.
            address = as_address(event["addr"])
            block = self._held.get(address) or self._adopt(address, whole(event["size"]))
            block.last = timeline.step
            if action != "free_requested":
                del self._held[address]
                self._freed_at[address] = timeline.step
        elif action == "oom":
            origin, free = self._stacks.of_event(event.get("frames")), event.get("device_free")
            step, size = timeline.advance(origin), whole(event["size"], 0, 1 << 64)
            free = None if free is None else whole(free)
            device.failures.append(Failure(step, origin, size, device.reserved, free))
        elif _reserves(event):
            device.reserve(max((device.reserved or 0) + _RESERVING[action] * event["size"], 0))
        elif action != "snapshot":
            self.unknown_actions.add(quoted(action, 40))

    def finish(self) -> None:
        for address, size, frames in _active_blocks(self._segments):
            if address in self._held:
                self._held[address].last = None
            elif (origin := self._stacks.of_block(frames)) == NO_STACK:
                self._adopt(address, size)
            else:
                self._adopt(address, size).origin = origin

    def _hold(self, block: Block) -> Block:
        self._held[block.address] = self._timeline.add(self.device, block)
        return block

    def _displace(self, address: int) -> None:
        """An address is given out again, so whatever had it is gone."""
        if (block := self._held.get(address)) and block.last is None:
            block.last, self.lacks_events = self._timeline.step, True

    def _adopt(self, address: int, size: int) -> Block:
        """A block that no event allocated is taken to have begun as early as it can have."""
        if address not in self._freed_at:
            return self._hold(Block(address, size, BEFORE_RECORDING, BEFORE))
        self.lacks_events = True
        if self._freed_at[address] == self._timeline.step:
            self._timeline.advance(_UNRECORDED)
        return self._hold(Block(address, size, _UNRECORDED, self._freed_at[address] + 1))


def _reserves(event: Any) -> bool:
    return event["action"] in _RESERVING


def _cache_of(segment: Any) -> tuple[int, ...]:
    pool = segment.get("segment_pool_id", (0, 0))
    return tuple(map(as_address, (segment.get("stream", 0), pool[0], pool[1])))


def _active_blocks(segments: list[Any]) -> Iterator[tuple[int, int, Any]]:
    """The address, the requested size and the stack of each. One whose free is pending counts."""
    for segment in segments:
        address = as_address(segment["address"])
        for block in segment["blocks"]:
            address, size = as_address(block.get("address", address)), whole(block["size"])
            if block["state"] != "inactive":
                # Up to PyTorch 2.0, a block's first `history` has its stack and its size.
                history = (block.get("history") or [{}])[0]
                requested = block.get("requested_size") or history.get("real_size", size)
                yield address, whole(requested), block.get("frames") or history.get("frames")
            address += size
