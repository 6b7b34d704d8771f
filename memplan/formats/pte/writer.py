"""Writing a plan and an order of instructions into an ExecuTorch program.

Nothing is decoded and encoded again, so all else survives. A table leaves out an offset of 0, and
so cannot be patched: new ones are added at the flatbuffer's end, and the segments move up by a
multiple of their alignment.
"""

from collections.abc import Iterator
from math import gcd
from struct import pack, unpack_from

from memplan.core.errors import InputError
from memplan.core.files import Chunks, Source
from memplan.core.text import quoted
from memplan.core.units import align_up
from memplan.formats.base import Export
from memplan.formats.pte.reader import MethodReader, Parsed, parsed_of, read
from memplan.formats.pte.schema import (
    HEADER_AT,
    ChainSlot,
    Location,
    MethodSlot,
    Program,
    TensorSlot,
)
from memplan.planning.planners.stored import STORED
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import lower
from memplan.spec.model import DAMAGED_PLAN, ReadOptions, Spec

_MOST_SEGMENT_ALIGNMENT = 1 << 16
_MOST_FLATBUFFER_BYTES = 2**31 - 1
_ALLOCATION_VTABLE = pack("<5H2x", 10, 16, 4, 8, 12)


def write(spec: Spec, export: Export) -> Chunks:
    parsed = parsed_for_writing(spec)
    layout, edit = export.layout, _Edit(parsed.program)
    offsets = {row.name: row.offset for row in layout.tensors if row.offset is not None}
    for memory, pool in zip(parsed.memories, layout.pools, strict=False):
        sizes = parsed.program.methods[memory.method].table.vector(MethodSlot.sizes, 8)
        edit.patch(sizes[memory.id], pack("<q", memory.size_for(pool.peak_bytes)))
    for reader in parsed.methods:
        for value, location in _locations(reader, offsets):
            tensor = reader.method.tensors[value]
            field = tensor.table.field(TensorSlot.allocation)
            is_moved = location != tensor.location
            edit.point(field, edit.allocation(location) if is_moved else edit.follow(field))
        if reader.can_reorder:
            _reorder(edit, reader, layout)
    return edit.result()


def parsed_for_writing(spec: Spec) -> Parsed:
    """The program that the spec was read from, unless a plan of the spec would not suit it."""
    if spec.source is None or spec.format != "pte":
        cause = f"--to pte needs an ExecuTorch program, and {quoted(spec.name)} is not one"
        remedy = "Give the .pte file. To make one, use ExecuTorch's to_executorch()."
    elif spec.window is not None:
        cause, remedy = (
            "a program's plan must cover every step, and --window does not",
            "Drop --window.",
        )
    elif not _has_sound_plan(spec.source):
        cause = "the program's own plan is unsafe, so memplan cannot infer which tensors are views"
        remedy = "Export it again. 'memplan verify' shows what is wrong."
    else:
        return parsed_of(spec.source)
    raise InputError(cause, remedy, spec.place)


def _has_sound_plan(source: Source) -> bool:
    spec = read(source, ReadOptions()).spec
    is_damaged = any(note.code == DAMAGED_PLAN for note in spec.notes)
    return not is_damaged and plan_layout(lower(spec), STORED).valid


def _locations(reader: MethodReader, offsets: dict[str, int]) -> Iterator[tuple[int, Location]]:
    tensors = reader.method.tensors
    placed = dict.fromkeys(reader.flow.idle, 0)
    for storage in reader.flow.storages:
        if storage.tensor.location:
            name, distance = reader.place_of(storage)
            placed.update(dict.fromkeys(storage.values, offsets.get(name, 0) + distance))
    for value, offset in placed.items():
        location = tensors[value].location
        assert location
        yield value, Location(location.memory, offset)


def _reorder(edit: "_Edit", reader: MethodReader, layout: TensorLayout) -> None:
    count = len(reader.method.instructions)
    order = [op.origin - reader.origin for op in layout.spec.ops]
    order = [number for number in order if 0 <= number < count]
    (chain,) = reader.method.table.tables(MethodSlot.chains)
    for slot in (ChainSlot.instructions, ChainSlot.stack_traces):
        if len(entries := chain.vector(slot, 4)) == count:
            for entry, origin in zip(entries, order, strict=True):
                edit.point(entry, edit.follow(entries[origin]))


class _Edit:
    """Changes to a file, which is not copied."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._patches: dict[int, bytes] = {}
        self._added = bytearray()
        self._allocations: dict[Location, int] = {}

    def follow(self, field: int) -> int:
        return field + int(unpack_from("<I", self._program.data, field)[0])

    def patch(self, position: int, data: bytes) -> None:
        if self._patches.setdefault(position, data) != data:
            raise self._shared()

    def point(self, field: int, target: int) -> None:
        if target <= field:
            raise self._shared()
        if target > _MOST_FLATBUFFER_BYTES - 16:
            cause = "the program is too large to rewrite: a flatbuffer holds less than 2 GiB"
            raise InputError(cause, "Export it with its data in segments.", self._program.place)
        self.patch(field, pack("<I", target - field))

    def _shared(self) -> InputError:
        cause = "memplan cannot rewrite this file: two parts of the program share bytes in it"
        return InputError(cause, "Export it again.", self._program.place)

    def allocation(self, location: Location) -> int:
        """The position of a new table that holds this location."""
        end, added = self._program.end, self._added
        vtable = align_up(end, 4)
        if not added:
            added += bytes(vtable - end) + _ALLOCATION_VTABLE
        if location not in self._allocations:
            position = self._allocations[location] = end + len(added)
            added += pack("<iIQ", position - vtable, *location)
        return self._allocations[location]

    def result(self) -> Chunks:
        program, added = self._program, self._added
        end, base = program.end + len(added), program.segment_base
        rest = program.end
        if base:
            alignment = gcd(_MOST_SEGMENT_ALIGNMENT, base, *(s.start for s in program.segments))
            shift = align_up(max(end - base, 0), alignment)
            added, rest, base = added + bytes(base + shift - end), base, base + shift
        if program.has_header:
            self.patch(HEADER_AT + 8, pack("<QQ", end, base))
        position = 0
        pieces: list[bytes | range] = []
        for start, patch in sorted(self._patches.items()):
            if start < position:
                raise self._shared()
            pieces += range(position, start), patch
            position = start + len(patch)
        pieces += range(position, program.end), bytes(added), range(rest, len(program.data))
        return Chunks.of(program.data, pieces)
