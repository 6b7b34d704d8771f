"""Every table, vector and string of a model file, as a tree that can be changed and written.

The fields that `_TABLES` does not list are *unknown*. Each may be a number, which must not change,
or an offset, which must still lead to the same thing. Both hold if the field moves together with
everything that it may refer to, so `Tree.opaque` finds those bytes.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from struct import unpack_from

from memplan.formats.flatbuffer import DamageError, FlatBuffer, Table
from memplan.formats.flatbuffer_builder import Opaque, Scalar

# The type of each field, by slot: the bytes of a number, `text`, a table, or a vector of numbers or
# tables in brackets. `position` counts from the start of the file. `Unknown` has no known fields.
_TABLES = {
    "Model": "4 [Code] [Graph] text [Buffer] [4] [Metadata] [Signature] [Group] [External]",
    "Code": "1 text 4 4",
    "Graph": "[Tensor] [4] [4] [Operator] text 4",
    "Tensor": "[4] 1 4 text Quantization 1 Unknown [4] 1 [Variant] 4",
    "Quantization": "[4] [4] [4] [8] 1 Unknown 4",
    "Variant": "[4] 1 1",
    "Operator": "4 [4] [4] 1 Options [1] 1 [1] [4] position 8 1 Unknown 4",
    "Buffer": "[1] position 8",
    "Metadata": "text 4",
    "Signature": "[TensorMap] [TensorMap] text text 4",
    "TensorMap": "text 4",
    "Group": "text",
    "External": "4 4 8 8 text",
}
# The tables that have fields in the union `BuiltinOptions`, by their number there.
_OPTIONS = """
    1:1,4,4,1,4,4,1 2:1,4,4,4,1,4,4 3:4,[4],[4] 4:1 5:1,4,4,4,4,1 6:4,1,1 7:1,1 8:1,1,1,1,1 9:4
    10:4,1 11:1,1 12:1 13:4,4,4,4 14:1,4,4,1,1 15:4,4,1,1 16:4 17:[4] 18:4,4,1 19:4 20:1 21:1 23:4,4
    27:1 28:1,1 29:1 30:[4] 31:1,1,1 32:4,4,4,4,4,1 35:4 37:1,1 40:1 49:1,4,4,1,1 50:1 55:1 57:1
    58:4,4,4,1 59:4,4 61:4 64:4,4 69:1,4,4,1,1,1 70:1,1,1,1 71:1,4,4,1,1,1 74:1,1 75:4 77:1 79:4
    80:1 87:4,4 92:4,4 93:4,4 94:4 101:1,1,1 102:1,1 103:4 106:1,4,4,4,1,4,4,4 107:4,1,1
    111:text,text 114:8,8 115:[4] 116:1
"""
_FIELDS = {name: types.split() for name, types in _TABLES.items()} | {
    f"Options {number}": types.split(",")
    for number, types in (entry.split(":") for entry in _OPTIONS.split())
}
_FORMS = {"1": "B", "4": "I", "8": "Q"}
_FIELD_ALIGNMENT, _VECTOR_ALIGNMENT = 8, 16  # the largest that the schema asks for


@dataclass(eq=False)
class Vector:
    """A vector of numbers, or a string."""

    position: int
    type: str
    count: int
    data: bytes
    """The elements' bytes. For a string, they include the closing zero."""


@dataclass(eq=False)
class Records:
    """A vector of tables."""

    position: int
    items: list["Record"]


@dataclass(eq=False)
class Record:
    """A table. Its known fields that are present are in one of three dictionaries, by slot."""

    position: int
    type: str
    table: Table
    numbers: dict[int, Scalar] = field(default_factory=dict)
    file_positions: dict[int, int] = field(default_factory=dict)
    children: dict[int, "Record | Records | Vector"] = field(default_factory=dict)
    unknown: dict[int, int] = field(default_factory=dict)
    """The position of each unknown field."""

    def number(self, slot: int) -> int:
        return self.numbers[slot].value if slot in self.numbers else 0

    def items(self, slot: int) -> list["Record"]:
        child = self.children.get(slot)
        return child.items if isinstance(child, Records) else []

    def data(self, slot: int) -> bytes:
        child = self.children.get(slot)
        return child.data if isinstance(child, Vector) else b""

    def integers(self, slot: int) -> tuple[int, ...]:
        return unpack_from(f"<{len(self.data(slot)) // 4}i", self.data(slot))


Item = Record | Records | Vector


class Tree:
    """A whole model file. It reads more than `Model` does, so it may raise `DamageError` anew."""

    def __init__(self, data: bytes) -> None:
        self._data, self._file = data, FlatBuffer(data)
        self._items: dict[tuple[int, str], Item] = {}
        self._vector_ends: dict[int, int] = {}
        self.records: list[Record] = []
        self.end = 0
        """Where the last known thing ends."""
        self.root = self._record(self._file.follow(0), "Model")

    def _record(self, position: int, type: str) -> Record:
        if isinstance(seen := self._items.get((position, type)), Record):
            return seen
        table, types = Table(self._file, position), _FIELDS.get(type, [])
        record = self._items[position, type] = Record(position, type, table)
        self.records.append(record)
        self.end = max(self.end, position + table.size, table.vtable.stop)
        for slot in filter(table.field, range(table.slots)):
            if slot >= len(types):
                record.unknown[slot] = table.field(slot)
            elif form := _FORMS.get(types[slot]):
                record.numbers[slot] = Scalar(form, table.number(slot, form))
            elif types[slot] == "position":
                if (start := table.number(slot, "Q")) > 1:
                    record.file_positions[slot] = start
                else:
                    record.numbers[slot] = Scalar("Q", start)
            elif types[slot] == "Options":  # a union's type is the field before it
                options = f"Options {record.number(slot - 1)}"
                record.children[slot] = self._record(table.target(slot), options)
            elif types[slot][0].isupper():
                record.children[slot] = self._record(table.target(slot), types[slot])
            else:
                record.children[slot] = self._vector(table, slot, types[slot])
        return record

    def _vector(self, table: Table, slot: int, type: str) -> Item:
        position, element = table.target(slot), type.strip("[]")
        if (position, type) not in self._items:
            width = 1 if type == "text" else int(element) if element in _FORMS else 4
            span = table.vector(slot, width)
            end = self._vector_ends[position] = span.stop + (type == "text")
            self._file.check(end, 0)
            self._file.spend(end - position)
            self.end = max(self.end, end)
            self._items[position, type] = (
                Records(position, [self._record(self._file.follow(at), element) for at in span])
                if element in _TABLES
                else Vector(position, type, len(span), self._data[span.start : end])
            )
        return self._items[position, type]

    def opaque(self, record: Record) -> Opaque | None:
        """A table's unknown fields, with every byte that they may lead to."""
        if not record.unknown:
            return None
        first, last = min(record.unknown.values()), record.position + record.table.size
        start, end, seen = first, last, set()
        pending = list(record.unknown.values())
        while pending:
            target = self._possible_target(pending.pop())
            if target and target not in seen:
                seen.add(target)
                for span in self._possible_parts(target, pending):
                    start, end = min(start, span.start), max(end, span.stop)
        self._file.spend(max(end - start, 0))
        fields = {slot: position - start for slot, position in record.unknown.items()}
        alignment = _VECTOR_ALIGNMENT if seen else _FIELD_ALIGNMENT
        if max(record.unknown.values()) >= last:
            raise DamageError(f"the table at byte {record.position:,} is malformed")
        return Opaque(self._data[start:end], fields, last - start, alignment, start % alignment)

    @cached_property
    def _starts(self) -> list[int]:
        """The sorted positions of all known items, with the start and the end of the file."""
        return sorted({0, len(self._data), *(position for position, _ in self._items)})

    def _possible_target(self, position: int) -> int:
        """Where the word here would lead as an offset; 0 if it cannot be one."""
        try:
            target = self._file.follow(position)
            self._file.word(target)
        except DamageError:
            return 0
        before = self._starts[bisect_right(self._starts, target) - 1]
        return 0 if before < target < self._vector_ends.get(before, 0) else target

    def _possible_parts(self, target: int, offsets: list[int]) -> Iterator[range]:
        """The bytes of whatever may start here. The places of its possible offsets are appended.

        It ends before the next known thing starts, whatever the size of its elements.
        """
        end = self._starts[bisect_right(self._starts, target)]
        yield range(target, end)
        entries = range(target + 4, target + 4 + 4 * self._file.word(target), 4)
        if entries.stop <= end:
            self._file.spend(len(entries))
            if all(map(self._possible_target, entries)):
                offsets += entries
        try:
            table = Table(FlatBuffer(self._data), target)
        except DamageError:
            return
        self._file.spend(len(table.vtable))
        yield table.vtable
        yield range(target, target + table.size)
        offsets += filter(None, map(table.field, range(table.slots)))
