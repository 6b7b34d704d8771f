"""The parts of TFLite's schema that bear on memory, read from a file and checked."""

from collections.abc import Sequence
from enum import IntEnum
from struct import unpack_from
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_RANK, MAX_TENSORS
from memplan.formats.base import too_many_tensors
from memplan.formats.tflite.flatbuffer import DamageError, FlatBuffer, Table
from memplan.formats.tflite.opcodes import CALLS, kind_of

IDENTIFIER = b"TFL3"
OFFLINE_PLAN = "OfflineMemoryAllocation"
ONLINE = -1
"""In an offline plan, the offset of a tensor that is left to the runtime's planner."""
PLAN_HEADER_WORDS = 3

# Each table's fields in the schema's order, which gives their slots.
ModelSlot = IntEnum(
    "ModelSlot",
    "version operator_codes subgraphs description buffers metadata_buffer metadata "
    "signature_defs external_buffer_groups external_buffers",
    start=0,
)
_Graph = IntEnum("_Graph", "tensors inputs outputs operators name", start=0)
_Tensor = IntEnum(
    "_Tensor",
    "shape type buffer name quantization is_variable sparsity shape_signature has_rank "
    "variant_tensors external_buffer",
    start=0,
)
_Operator = IntEnum(
    "_Operator",
    "opcode_index inputs outputs options_type options custom_options custom_options_format "
    "mutating_variable_inputs intermediates large_options_offset large_options_size",
    start=0,
)
_Code = IntEnum("_Code", "deprecated_builtin_code custom_code version builtin_code", start=0)
_Quantization = IntEnum("_Quantization", "min max scale zero_point", start=0)
_VarHandle = IntEnum("_VarHandle", "container shared_name", start=0)
BufferSlot = IntEnum("BufferSlot", "data offset size", start=0)
MetadataSlot = IntEnum("MetadataSlot", "name buffer", start=0)


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    data: range
    """Where its constant value lies in the file; empty if it has none there."""
    is_constant: bool
    is_variable: bool
    is_dynamic: bool
    """Whether its signature lets a dimension vary."""


class Node(NamedTuple):
    """An operator. Its tensors are numbered across all subgraphs, as in an offline plan."""

    kind: str
    is_custom: bool
    inputs: tuple[int, ...]
    """Without the optional ones that are left out."""
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    calls: tuple[int, ...]
    """The subgraphs that it runs."""
    resource: str
    """For VAR_HANDLE, the variable's name."""


class Graph(NamedTuple):
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    nodes: Sequence[Node]
    node_entries: range
    """The positions of the offsets that list its operators."""


class Metadata(NamedTuple):
    name: str
    buffer: int
    position: int


class Model:
    """A model file whose offsets and indices all lead somewhere."""

    def __init__(self, source: Source) -> None:
        self.data, self.place = source.data, Place(source.name)
        if self.data[4:8] != IDENTIFIER:
            raise InputError(
                "this is not a TFLite model: it lacks the identifier 'TFL3'",
                "Give the .tflite file that the converter wrote, not an archive or a C array.",
                self.place,
            )
        self.tensors: list[Tensor] = []
        self.file_offsets: set[int] = set()
        """The positions of the 64-bit fields that count from the start of the file."""
        try:
            self._read(FlatBuffer(self.data))
        except DamageError as damage:
            raise self.damaged(str(damage)) from damage

    def damaged(self, why: str) -> InputError:
        return InputError(
            f"the model is truncated or corrupt: {why}", "Copy or convert it again.", self.place
        )

    def _read(self, file: FlatBuffer) -> None:
        self._file = file
        self.root = root = file.root()
        self.version = root.number(ModelSlot.version, "I")
        root.text(ModelSlot.description)
        root.integers(ModelSlot.metadata_buffer)
        for slot in range(ModelSlot.signature_defs, len(ModelSlot)):
            root.tables(slot)
        self.buffer_tables = root.tables(ModelSlot.buffers)
        self.buffers = [
            self._outside(table, BufferSlot.offset, BufferSlot.size)
            or table.vector(BufferSlot.data)
            for table in self.buffer_tables
        ]
        self._codes = [_operator_code(table) for table in root.tables(ModelSlot.operator_codes)]
        graphs = root.tables(ModelSlot.subgraphs)
        if not graphs:
            raise DamageError("it has no subgraph")
        self._graph_count = len(graphs)
        self.graphs = [self._graph(table) for table in graphs]
        self.metadata = [
            Metadata(t.text(MetadataSlot.name), t.number(MetadataSlot.buffer, "I"), t.position)
            for t in root.tables(ModelSlot.metadata)
        ]
        self.plan = self._offline_plan()

    def _outside(self, table: Table, offset_slot: int, size_slot: int) -> range:
        """Data that follows the flatbuffer. Offsets 0 and 1 mean that there is none."""
        start, size = table.number(offset_slot, "Q"), table.number(size_slot, "Q")
        if start <= 1:
            return range(0)
        self._file.check(start, size)
        self.file_offsets.add(table.field(offset_slot))
        return range(start, start + size)

    def _graph(self, table: Table) -> Graph:
        first = len(self.tensors)
        if first + len(table.vector(_Graph.tensors, 4)) > MAX_TENSORS:
            raise too_many_tensors(self.place)
        self.tensors += map(self._tensor, table.tables(_Graph.tensors))
        own = range(first, len(self.tensors))
        table.text(_Graph.name)
        return Graph(
            _numbered(table.integers(_Graph.inputs), own),
            _numbered(table.integers(_Graph.outputs), own),
            [self._node(operator, own) for operator in table.tables(_Graph.operators)],
            table.vector(_Graph.operators, 4),
        )

    def _tensor(self, table: Table) -> Tensor:
        shape = table.integers(_Tensor.shape)
        if len(shape) > MAX_RANK:
            raise DamageError(f"a tensor has {len(shape):,} dimensions")
        if quantization := table.table(_Tensor.quantization):
            for slot in _Quantization:
                quantization.vector(slot, 8 if slot == _Quantization.zero_point else 4)
        buffer = table.number(_Tensor.buffer, "I")
        data = self._buffer(buffer) if buffer or self.buffers else range(0)
        return Tensor(
            table.text(_Tensor.name),
            shape,
            table.number(_Tensor.type, "b"),
            data,
            bool(data or table.number(_Tensor.external_buffer, "I")),
            bool(table.number(_Tensor.is_variable, "B")),
            min(shape + table.integers(_Tensor.shape_signature), default=0) < 0,
        )

    def _buffer(self, index: int) -> range:
        return self.buffers[_within(index, len(self.buffers), "buffer")]

    def _node(self, table: Table, own: range) -> Node:
        code = _within(table.number(_Operator.opcode_index, "I"), len(self._codes), "operator code")
        kind, is_custom = self._codes[code]
        options = table.table(_Operator.options)
        table.vector(_Operator.custom_options)
        self._outside(table, _Operator.large_options_offset, _Operator.large_options_size)
        calls: tuple[int, ...] = ()
        if kind in CALLS and not is_custom:
            if options is None:
                raise DamageError(f"an operator {kind} names no subgraph")
            calls = tuple(
                _within(options.number(slot, "i"), self._graph_count, "subgraph")
                for slot in range(len(CALLS[kind]))
            )
        return Node(
            kind,
            is_custom,
            _numbered([i for i in table.integers(_Operator.inputs) if i != -1], own),
            _numbered(table.integers(_Operator.outputs), own),
            _numbered(table.integers(_Operator.intermediates), own),
            calls,
            options.text(_VarHandle.shared_name) if options and kind == "VAR_HANDLE" else "",
        )

    def _offline_plan(self) -> tuple[int, ...] | None:
        """An offset per tensor. Of several plans the runtime checks all and takes the last."""
        offsets, count = None, len(self.tensors)
        for entry in self.metadata:
            if entry.name != OFFLINE_PLAN:
                continue
            span = self._buffer(entry.buffer)
            self._file.spend(len(span))
            words = unpack_from(f"<{len(span) // 4}i", self.data, span.start)
            offsets = words[PLAN_HEADER_WORDS:][:count]
            if len(words) < PLAN_HEADER_WORDS + count or words[PLAN_HEADER_WORDS - 1] != count:
                raise DamageError(f"its offline plan is not one for its {count:,} tensors")
            if min(offsets, default=0) < ONLINE:
                raise DamageError(f"its offline plan has the offset {min(offsets):,}")
        return offsets


def _operator_code(table: Table) -> tuple[str, bool]:
    """The operator's kind, and whether it is a custom one."""
    kind = kind_of(
        max(table.number(_Code.deprecated_builtin_code, "b"), table.number(_Code.builtin_code, "i"))
    )
    return (table.text(_Code.custom_code) or kind, True) if kind == "CUSTOM" else (kind, False)


def _within(index: int, count: int, noun: str) -> int:
    if not 0 <= index < count:
        raise DamageError(f"it refers to {noun} {index:,}, and has {count:,}")
    return index


def _numbered(indices: Sequence[int], own: range) -> tuple[int, ...]:
    return tuple(own[_within(index, len(own), "tensor")] for index in indices)
