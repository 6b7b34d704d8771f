"""The parts of TFLite's schema that bear on memory, read from a file and checked."""

from collections.abc import Sequence
from enum import IntEnum
from struct import unpack_from
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_RANK, MAX_TENSORS
from memplan.core.text import counted, quoted
from memplan.formats.base import too_many_tensors
from memplan.formats.flatbuffer import DamageError, FlatBuffer, Table, flexbuffer_integers
from memplan.formats.tflite.graph import ABSENT, Graph, Node, Tensor, type_name
from memplan.formats.tflite.opcodes import CALLS, CUSTOM_KERNELS, kind_of, option_fields
from memplan.formats.tflite.shapes import rewrite_shapes
from memplan.formats.tflite.variables import ONLINE as ONLINE
from memplan.formats.tflite.variables import resource_variables, variable_tensors

IDENTIFIER = b"TFL3"
COMPRESSION = "COMPRESSION_METADATA"
"""The metadata of a model whose weights only a runtime built for compression can read."""
OFFLINE_PLAN = "OfflineMemoryAllocation"
PLAN_HEADER_WORDS = 3
_MOST_OPTION_BYTES = 4096  # of a custom operator that the runtime has; it needs a few hundred

# Each table's fields in the schema's order, which gives their slots.
ModelSlot = IntEnum(
    "ModelSlot",
    "version operator_codes subgraphs description buffers metadata_buffer metadata "
    "signature_defs external_buffer_groups external_buffers",
    start=0,
)
GraphSlot = IntEnum("GraphSlot", "tensors inputs outputs operators name", start=0)
TensorSlot = IntEnum(
    "TensorSlot",
    "shape type buffer name quantization is_variable sparsity shape_signature has_rank "
    "variant_tensors external_buffer",
    start=0,
)
OperatorSlot = IntEnum(
    "OperatorSlot",
    "opcode_index inputs outputs options_type options custom_options custom_options_format "
    "mutating_variable_inputs intermediates large_options_offset large_options_size",
    start=0,
)
CodeSlot = IntEnum("CodeSlot", "deprecated_builtin_code custom_code version builtin_code", start=0)
QuantizationSlot = IntEnum("QuantizationSlot", "min max scale zero_point", start=0)
_VarHandle = IntEnum("_VarHandle", "container shared_name", start=0)
BufferSlot = IntEnum("BufferSlot", "data offset size", start=0)
MetadataSlot = IntEnum("MetadataSlot", "name buffer", start=0)
SignatureSlot = IntEnum("SignatureSlot", "inputs outputs key tag subgraph_index", start=0)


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

    @classmethod
    def of(cls, source: Source) -> "Model":
        return source.parse(cls)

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
        self._detached = [
            table.field(BufferSlot.offset) in self.file_offsets
            and not table.vector(BufferSlot.data)
            for table in self.buffer_tables
        ]
        self._codes = [operator_code(table) for table in root.tables(ModelSlot.operator_codes)]
        graphs = root.tables(ModelSlot.subgraphs)
        if not graphs:
            raise DamageError("it has no subgraph")
        self._graph_count = len(graphs)
        self.graphs = [self._graph(table) for table in graphs]
        self.metadata = [
            Metadata(t.text(MetadataSlot.name), t.number(MetadataSlot.buffer, "I"), t.position)
            for t in root.tables(ModelSlot.metadata)
        ]
        nodes = (node for graph in self.graphs for node in graph.nodes)
        self.unknown_shapes = rewrite_shapes(self.tensors, nodes)
        """Tensors whose shape a kernel rewrites while loading, to one that is not known."""
        self.variables = list(variable_tensors(self.tensors, self.graphs))
        self.resources = resource_variables(self.tensors, self.graphs)
        self.plan: tuple[int, ...] | None = None
        """An offset per tensor."""
        self.plan_fault = ""
        """What is wrong with the file's offline plan. The model is then read as if it had none."""
        try:
            self.plan = self._offline_plan()
        except DamageError as damage:
            self.plan_fault = f"the offline plan {damage}"
            self.metadata = [entry for entry in self.metadata if entry.name != OFFLINE_PLAN]

    def entries_kept_online(self) -> set[int]:
        """The entries that a new offline plan must leave `ONLINE`.

        A variable in a plan is freed after its last reader, so each stays out. The runtime then
        looks for that entry at the variable's index within its subgraph, which in any subgraph but
        the first is another tensor's. If it finds an offset there, the variable gets no memory.
        """
        return {entry for variable in self.variables for entry in variable}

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
        if first + len(table.vector(GraphSlot.tensors, 4)) > MAX_TENSORS:
            raise too_many_tensors(self.place)
        self.tensors += map(self._tensor, table.tables(GraphSlot.tensors))
        own = range(first, len(self.tensors))
        table.text(GraphSlot.name)
        return Graph(
            _numbered(table.integers(GraphSlot.inputs), own),
            _numbered(table.integers(GraphSlot.outputs), own),
            [self._node(operator, own) for operator in table.tables(GraphSlot.operators)],
            table.vector(GraphSlot.operators, 4),
            own,
        )

    def _tensor(self, table: Table) -> Tensor:
        shape = table.integers(TensorSlot.shape)
        if len(shape) > MAX_RANK:
            raise DamageError(f"a tensor has {len(shape):,} dimensions")
        scales, zero_point, is_symmetric = self._quantization(table.table(TensorSlot.quantization))
        buffer = table.number(TensorSlot.buffer, "I")
        data = self._buffer(buffer) if buffer or self.buffers else range(0)
        is_external = bool(table.number(TensorSlot.external_buffer, "I"))
        return Tensor(
            table.text(TensorSlot.name),
            shape,
            shape,
            type_name(table.number(TensorSlot.type, "b")),
            data,
            is_constant=bool(data) or is_external,
            is_variable=bool(table.number(TensorSlot.is_variable, "B")),
            is_dynamic=min(shape + table.integers(TensorSlot.shape_signature), default=0) < 0,
            is_detached=self._detached[buffer] if data else is_external,
            is_sparse=bool(table.field(TensorSlot.sparsity)),
            scales=len(scales),
            zero_point=zero_point,
            is_symmetric=is_symmetric,
            scales_start=scales.start,
        )

    def _quantization(self, table: Table | None) -> tuple[range, int, bool]:
        """Where the scales lie, the first zero point, and whether all zero points are 0.

        The runtime needs both scales and zero points, or takes neither.
        """
        if table is None:
            return range(0), 0, True
        *_, scales, zero_points = (
            table.vector(slot, 8 if slot == QuantizationSlot.zero_point else 4)
            for slot in QuantizationSlot
        )
        if not scales or not zero_points:
            return range(0), 0, True
        start, length = zero_points.start, 8 * len(zero_points)
        self._file.spend(len(zero_points))
        is_symmetric = self.data.count(0, start, start + length) == length
        return scales, unpack_from("<q", self.data, start)[0], is_symmetric

    def _buffer(self, index: int) -> range:
        return self.buffers[_within(index, len(self.buffers), "buffer")]

    def _node(self, table: Table, own: range) -> Node:
        code = _within(
            table.number(OperatorSlot.opcode_index, "I"), len(self._codes), "operator code"
        )
        kind, is_custom, is_old_code = self._codes[code]
        options = table.table(OperatorSlot.options)
        custom = table.vector(OperatorSlot.custom_options)
        self._outside(table, OperatorSlot.large_options_offset, OperatorSlot.large_options_size)
        calls: tuple[int, ...] = ()
        if kind in CALLS and not is_custom:
            if options is None:
                raise DamageError(f"an operator {kind} names no subgraph")
            calls = tuple(
                _within(options.number(slot, "i"), self._graph_count, "subgraph")
                for slot in range(len(CALLS[kind]))
            )
        settings, flaw = {} if is_custom else _options(kind, options), ""
        if is_custom and kind in CUSTOM_KERNELS and len(custom) <= _MOST_OPTION_BYTES:
            self._file.spend(len(custom))
            settings = flexbuffer_integers(self.data[custom.start : custom.stop])
        if not is_custom and table.field(OperatorSlot.custom_options):
            flaw = "is a builtin with custom options, which TFLite Micro refuses"
        elif calls and is_old_code:
            flaw = "has only the old operator code, so TFLite Micro does not plan what it calls"
        resource: tuple[str | None, str] = None, ""
        if options and kind == "VAR_HANDLE":
            container = options.text(_VarHandle.container)
            has_container = options.field(_VarHandle.container)
            resource = container if has_container else None, options.text(_VarHandle.shared_name)
        operands = tuple(
            i if i == ABSENT else own[_within(i, len(own), "tensor")]
            for i in table.integers(OperatorSlot.inputs)
        )
        return Node(
            kind,
            is_custom,
            tuple(i for i in operands if i != ABSENT),
            operands,
            _numbered(table.integers(OperatorSlot.outputs), own),
            _numbered(table.integers(OperatorSlot.intermediates), own),
            calls,
            settings,
            resource,
            flaw,
        )

    def _offline_plan(self) -> tuple[int, ...] | None:
        """Reads the plan. If the file has several, the runtime checks all and uses the last."""
        plans = [entry.buffer for entry in self.metadata if entry.name == OFFLINE_PLAN]
        offsets = {buffer: self._offsets(buffer) for buffer in plans}
        if not plans:
            return None
        plan = offsets[plans[-1]]
        for number, entry in self.variables:
            if plan[entry] != ONLINE and plan[number] == ONLINE and self.tensors[number].nbytes:
                raise DamageError(
                    f"would crash TFLite Micro: it leaves the variable "
                    f"{quoted(self.tensors[number].name)} without memory, because the runtime "
                    f"takes the offset of {quoted(self.tensors[entry].name)} for the variable's"
                )
        return plan

    def _offsets(self, buffer: int) -> tuple[int, ...]:
        if buffer >= len(self.buffers) or self._detached[buffer]:
            raise DamageError(f"is in buffer {buffer:,}, which the flatbuffer does not hold")
        span, count = self.buffers[buffer], len(self.tensors)
        length = min(len(span) // 4, PLAN_HEADER_WORDS + count)
        self._file.spend(4 * length)
        words = unpack_from(f"<{length}i", self.data, span.start)
        offsets, tensors = words[PLAN_HEADER_WORDS:], counted(count, "tensor")
        if length < PLAN_HEADER_WORDS + count:
            raise DamageError(f"has {counted(len(offsets), 'offset')}, and the model has {tensors}")
        if (stated := words[PLAN_HEADER_WORDS - 1]) != count:
            raise DamageError(
                f"says it has {counted(stated, 'offset')}, and the model has {tensors}"
            )
        if min(offsets, default=0) < ONLINE:
            raise DamageError(f"has the offset {min(offsets):,}, which is negative")
        return offsets


def _options(kind: str, table: Table | None) -> dict[str, int]:
    if kind == "SQUEEZE" and table:  # its only field is a list of axes
        return {f"axis_{i}": axis for i, axis in enumerate(table.integers(0)[:MAX_RANK])}
    return {
        name: table.number(slot, form, default) if table else 0
        for slot, (name, form, default) in enumerate(option_fields(kind))
    }


def operator_code(table: Table) -> tuple[str, bool, bool]:
    """The operator's kind, whether it is a custom one, and whether only the old field has it."""
    old, new = (
        table.number(CodeSlot.deprecated_builtin_code, "b"),
        table.number(CodeSlot.builtin_code, "i"),
    )
    kind = kind_of(max(old, new))
    if kind == "CUSTOM":
        return table.text(CodeSlot.custom_code) or kind, True, old > new
    return kind, False, old > new


def _within(index: int, count: int, noun: str) -> int:
    if not 0 <= index < count:
        raise DamageError(f"it refers to {noun} {index:,}, but has only {count:,}")
    return index


def _numbered(indices: Sequence[int], own: range) -> tuple[int, ...]:
    return tuple(own[_within(index, len(own), "tensor")] for index in indices)
