"""TFLite Micro's arena on a device, found by replaying its allocator.

The tail grows down from the arena's end, and only grows. The head starts at its beginning and ends
up holding the planned tensors and scratch; until then, loading uses it as working memory.
Some older kernels also take temporary memory between the two while they run.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from memplan.core.units import align_up
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.targets.tflm.build import Build
from memplan.targets.tflm.needs import Needs
from memplan.targets.tflm.requests import Request, Use, structs

_SPARE_SCRATCH_REQUESTS = 12
"""The list of requests always has room for as many more as one operator may make."""
_PLANNER_BYTES_PER_BUFFER = 40

_ONE_ARENA = "SingleArenaBufferAllocator", "GreedyMemoryPlanner", "MicroAllocator"
_RECORDING = "RecordingSingleArenaBufferAllocator", "GreedyMemoryPlanner", "RecordingMicroAllocator"
_TWO_ARENAS = (
    "PersistentArenaBufferAllocator",
    "NonPersistentArenaBufferAllocator",
    "GreedyMemoryPlanner",
    "MicroAllocator",
)


class Load(NamedTuple):
    """A model under one plan."""

    needs: Needs
    head: int
    """The peak of its tensors and scratch together."""
    peak_without_scratch: int | None = None
    """The peak without scratch. Only the breakdown uses it; None counts the head as tensors."""


class DeviceArena(NamedTuple):
    head: int
    tail: int
    smallest: int
    """The smallest arena that loads and runs, if its start and its size are multiples of 16."""
    breakdown: Mapping[Use, int]
    """Every use, in order. They add up to `smallest`; padding counts with what it aligns."""
    smallest_head: int
    smallest_tail: int
    """The smallest non-persistent and persistent arenas, for a runtime that is given two."""
    unknown_operators: tuple[str, ...]
    """If there are any, the figures leave them out, and are too small."""

    @property
    def used(self) -> int:
        """What `arena_used_bytes()` reports."""
        return self.head + self.tail


def arena_of(loads: Sequence[Load]) -> DeviceArena:
    """For models of one build that share an allocator, and are loaded in this order."""
    build = loads[0].needs.build
    one = _Allocator(build, _RECORDING if build.recording else _ONE_ARENA)
    two = _Allocator(build, _TWO_ARENAS)
    for load in loads:
        one.load(load)
        two.load(load)
    for load in loads:
        one.run(load.needs)
        two.run(load.needs)
    smallest = align_up(one.most, ALIGNMENT)
    tensors = max(head if alone is None else min(alone, head) for _, head, alone in loads)
    outside_tail = {
        Use.TENSORS: tensors,
        Use.SCRATCH: one.head - tensors,
        Use.LOADING: smallest - one.head - one.tail,
    }
    return DeviceArena(
        one.head,
        one.tail,
        smallest,
        one.tail_by_use | outside_tail,
        align_up(two.most_head, ALIGNMENT),
        align_up(two.tail, ALIGNMENT),
        tuple(sorted({kind for load in loads for kind in load.needs.unknown_operators})),
    )


def _end_of(start: int, requests: Iterable[Request]) -> int:
    """Where requests end that are stacked upwards from `start`."""
    for request in requests:
        start = align_up(start, request.alignment) + request.size
    return start


class _Allocator:
    """The runtime's allocator, replayed.

    `most` is the peak of the head and the tail together, and `most_head` that of the head alone.
    The runtime does not notice if its tail grows over a kernel's temporary descriptors. An arena
    in which that happens may seem to load, with wrong multipliers, so here it does not count.
    Nor does one in which it could happen to a model with tables if the firmware lacked their
    header. That takes descriptors larger than the head and the planner's memory, which are checked.
    """

    def __init__(self, build: Build, own_structs: Sequence[str]) -> None:
        self._sizes = build.structs
        self.head = self.tail = self.most = self.most_head = 0
        self._in_flash = 0
        self.tail_by_use = dict.fromkeys(Use, 0)
        self._keep(structs(self._sizes, name) for name in own_structs)

    def load(self, load: Load) -> None:
        needs, sizes = load.needs, self._sizes
        self._keep(needs.start)
        self._keep(request for op in needs.operators for request in op.options)
        self._keep(request for op in needs.operators for request in op.init)
        scratch, entry = 0, sizes.size_of("ScratchBufferRequest")
        without_header = []
        for op in needs.operators:
            self._keep(op.prepare)
            start = entry * (scratch + _SPARE_SCRATCH_REQUESTS)
            self._hold(_end_of(start, [*op.borrowed, *op.temporary]))
            self._in_flash += align_up(_end_of(0, op.in_flash), ALIGNMENT)
            if self._in_flash and (op.prepare or op.in_flash):
                without_header.append((_end_of(start, op.temporary), self.tail + self._in_flash))
            scratch += len(op.scratch)
        if scratch:
            self._keep([structs(sizes, "ScratchBufferHandle", scratch)])
        self._keep(needs.variables)
        planner_bytes = _PLANNER_BYTES_PER_BUFFER * (needs.planned_count + scratch)
        planning = (
            structs(sizes, "pointer", len(needs.graphs)),
            structs(sizes, "AllocationInfo", needs.tensor_count + scratch),
            Request(Use.LOADING, align_up(planner_bytes, ALIGNMENT)),
        )
        self._hold(planned := _end_of(entry * (scratch + _SPARE_SCRATCH_REQUESTS), planning))
        self._keep(needs.finish)
        self.head = max(self.head, load.head)
        self._hold(self.head)
        for temporary, tail in without_header:
            if temporary > max(planned, self.head):
                self.most = max(self.most, temporary + tail)

    def run(self, needs: Needs) -> None:
        """Temporary memory is given back when an operator ends.

        So the first operator of a subgraph takes its own on top of its caller's. The first
        operators of all the subgraphs are taken to nest, which is the most that they can need.
        """
        main, *called = needs.graphs
        nested = [request for graph in called for op in graph[:1] for request in op.running]
        outermost = [*main, *(op for graph in called for op in graph[1:])]
        end = max((_end_of(self.head, op.running) for op in outermost), default=self.head)
        self._hold(_end_of(end, nested))

    def _keep(self, requests: Iterable[Request]) -> None:
        for use, size, alignment in requests:
            grown = align_up(self.tail + size, alignment) - self.tail
            self.tail_by_use[use] += grown
            self.tail += grown

    def _hold(self, head: int) -> None:
        self.most_head = max(self.most_head, head)
        self.most = max(self.most, head + self.tail)
