"""The parts of an ExecuTorch program that decide its memory, as `program.fbs` lays them out."""

from collections.abc import Iterator
from enum import IntEnum
from struct import Struct, unpack_from
from typing import Literal, NamedTuple

from memplan.core.dtypes import DTYPES, DType
from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import INT_LIMIT, MAX_RANK, MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.base import too_many_tensors
from memplan.formats.flatbuffer import DamageError, FlatBuffer, Table
from memplan.formats.pte.ethos_u import Stream, is_stream, read_stream

IDENTIFIER = b"ET12"
_VERSION = 0
HEADER = Struct("<4sIQQ")
"""After the identifier: a mark, its own length, the flatbuffer's, and where segments begin."""
HEADER_AT = 8

ProgramSlot = IntEnum("ProgramSlot", "version methods constants delegate_data segments", start=0)
MethodSlot = IntEnum(
    "MethodSlot", "name meta values inputs outputs chains operators delegates sizes", start=0
)
TensorSlot = IntEnum(
    "TensorSlot",
    "type storage_offset sizes dim_order requires_grad data allocation layout dynamism extra",
    start=0,
)
ChainSlot = IntEnum("ChainSlot", "inputs outputs instructions stack_traces", start=0)

_TENSOR, _STRING, _TENSOR_LISTS = 5, 6, (10, 11)  # among the kinds of value
_NUMBERS = {2: "q", 3: "?", 4: "d"}
_LAST_KIND = 11
_UNBOUNDED = 2
_EXTERNAL = 1
_DTYPES = {
    **dict(
        enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])
    ),
    9: "complex64",
    10: "complex128",
    11: "bool",
    12: "int8",
    13: "uint8",
    14: "int32",
    15: "bfloat16",
    16: "uint8",
    17: "uint8",
    22: "uint16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


class Location(NamedTuple):
    memory: int
    """Counted from 1."""
    offset: int


class Tensor(NamedTuple):
    dtype: DType
    dims: tuple[int, ...]
    """Upper bounds, if it is dynamic."""
    dim_order: bytes
    is_dynamic: bool
    nbytes: int
    location: Location | None
    """None for a constant, and for a tensor whose memory the caller gives."""
    has_data: bool
    """Whether it is a constant or, with a location, has a value before the first call."""
    name: str
    table: Table


class Instruction(NamedTuple):
    kind: Literal["kernel", "delegate", "move", "jump", "free"]
    name: str
    """A kernel's, such as `aten::add.out`, or a delegate's."""
    arguments: tuple[int, ...]
    """Values. A move has its source and its target, and a jump its condition."""
    target: int = 0
    """The instruction that a jump goes to."""
    output_count: int | None = None
    """How many of a delegate's last arguments it writes, if its own data tells."""
    ethos_u: Stream | None = None


class Method(NamedTuple):
    name: str
    tensors: dict[int, Tensor]
    """By the number of the value."""
    lists: dict[int, tuple[int, ...]]
    inputs: tuple[int, ...]
    plain_inputs: dict[int, object]
    """Those that are numbers or text, with the values that they were exported with."""
    outputs: tuple[int, ...]
    instructions: list[Instruction]
    """Those of all its chains, which run one after another."""
    sizes: tuple[int, ...]
    """Of each memory, by its id. The first entry is not used."""
    table: Table


class Program:
    def __init__(self, source: Source) -> None:
        self.data, self.place = source.whole, Place(source.name)
        if (found := self.data[4:8]) != IDENTIFIER:
            if found[:2] == b"ET" and found[2:].isdigit():
                raise self._too_new(f"schema {found.decode()}")
            raise InputError(
                "this is not an ExecuTorch program: it lacks the file identifier ET12",
                "Give the file that to_executorch() wrote.",
                self.place,
            )
        self._file = FlatBuffer(self.data)
        self.end, self.segment_base = len(self.data), 0
        """Where the flatbuffer ends, and where the segments begin, if there are any."""
        self._tensor_count = 0
        self._ethos_u: dict[range, Stream] = {}
        try:
            self._read()
        except DamageError as error:
            raise InputError(
                f"the program is truncated or damaged: {error}",
                "Copy it or export it again.",
                self.place,
            ) from error

    @property
    def calls(self) -> list[Instruction]:
        """Of kernels and delegates, in all the methods."""
        instructions = (each for method in self.methods for each in method.instructions)
        return [each for each in instructions if each.kind in ("kernel", "delegate")]

    @property
    def delegate_scratch_bytes(self) -> int:
        """The scratch of the Ethos-U delegates. Those that use the temporary allocator share it."""
        streams = self._ethos_u.values()
        temporary = max((stream.scratch_bytes or 0 for stream in streams), default=0)
        return temporary + sum(stream.own_scratch_bytes for stream in streams)

    def _too_new(self, what: str) -> InputError:
        return InputError(
            f"the program uses {what}, which memplan does not know",
            "Update memplan, or export with an ExecuTorch that writes schema ET12, such as 1.4.",
            self.place,
        )

    def _read(self) -> None:
        self.has_header = self.data[HEADER_AT : HEADER_AT + 2] == b"eh"
        if self.has_header:
            self._file.check(HEADER_AT, HEADER.size)
            mark, _, self.end, self.segment_base = HEADER.unpack_from(self.data, HEADER_AT)
            if mark != b"eh00":
                raise self._too_new("a newer header")
            self._file.check(0, self.end)
            if 0 < self.segment_base < self.end or self.end < HEADER_AT + HEADER.size:
                raise DamageError("its header contradicts itself")
            self._file = FlatBuffer(self.data, self.end)
        root = self._file.root()
        if (version := root.number(ProgramSlot.version, "I")) > _VERSION:
            raise self._too_new(f"schema version {version}")
        self.segments = list(map(self._segment, root.tables(ProgramSlot.segments)))
        self._inline = [table.vector(0) for table in root.tables(ProgramSlot.delegate_data)]
        constants = [table.vector(0) for table in root.tables(ProgramSlot.constants)]
        self.constant_bytes = sum(map(len, {*self.segments, *self._inline, *constants}))
        self.methods = list(map(self._method, root.tables(ProgramSlot.methods)))
        if len({method.name for method in self.methods}) < len(self.methods):
            raise DamageError("two methods have one name")

    def _segment(self, table: Table) -> range:
        start, size = self.segment_base + table.number(0, "Q"), table.number(1, "Q")
        if size and not self.segment_base:
            raise DamageError("it has segments, and no header that locates them")
        if size and start + size > len(self.data):
            raise DamageError(f"it refers to byte {start + size:,}, and has {len(self.data):,}")
        return range(start, start + size)

    def _method(self, table: Table) -> Method:
        name, values = table.text(MethodSlot.name), table.tables(MethodSlot.values)
        span = table.vector(MethodSlot.sizes, 8)
        self._file.spend(8 * len(span))
        sizes = unpack_from(f"<{len(span)}q", self.data, span.start)
        if not all(0 <= size < INT_LIMIT for size in sizes[1:]):
            raise DamageError(f"a memory of {quoted(name)} has an impossible size")
        tensors, lists = {}, {}
        for number, value in enumerate(values):
            kind = value.number(0, "B")
            if kind == _TENSOR:
                where = f"value {number} of {quoted(name)}"
                tensors[number] = self._tensor(_required(value, 1), where, len(sizes))
            elif kind in _TENSOR_LISTS:
                lists[number] = tuple(i for i in _required(value, 1).integers(0) if i != -1)
            elif kind > _LAST_KIND:
                raise self._too_new(f"a value of kind {kind}")
        instructions = list(self._instructions(table, tensors))
        inputs, outputs = table.integers(MethodSlot.inputs), table.integers(MethodSlot.outputs)
        for numbers in (inputs, outputs, *lists.values(), *(i.arguments for i in instructions)):
            if numbers and not 0 <= min(numbers) <= max(numbers) < len(values):
                raise DamageError(f"{quoted(name)} refers to a value that it lacks")
        for instruction in instructions:
            self._file.spend(sum(len(lists.get(i, ())) for i in instruction.arguments))
        plain = {number: _plain(values[number]) for number in inputs if number not in tensors}
        return Method(name, tensors, lists, inputs, plain, outputs, instructions, sizes, table)

    def _tensor(self, table: Table, where: str, memories: int) -> Tensor:
        self._tensor_count += 1
        if self._tensor_count > MAX_TENSORS:
            raise too_many_tensors(self.place)
        if (code := table.number(TensorSlot.type, "b")) not in _DTYPES:
            raise self._too_new(f"element type {code}, in {where}")
        dtype, dims = DTYPES[_DTYPES[code]], table.integers(TensorSlot.sizes)
        if len(dims) > MAX_RANK or min(dims, default=0) < 0 or dtype.bytes_for(dims) >= INT_LIMIT:
            raise DamageError(f"{where} has impossible dims")
        if table.number(TensorSlot.storage_offset, "i"):
            raise self._too_new(f"a storage offset, in {where}")
        if (dynamism := table.number(TensorSlot.dynamism, "B")) >= _UNBOUNDED:
            raise InputError(
                f"{where} has a dimension with no upper bound, so its size is unknown",
                "Export it with a 'max' for every torch.export.Dim.",
                self.place,
            )
        location = None
        if allocation := table.table(TensorSlot.allocation):
            if allocation.slots > 3:
                raise self._too_new(f"a newer kind of allocation, in {where}")
            memory, low, high = (allocation.number(slot, "I") for slot in range(3))
            if not 0 < memory < memories or high << 32 >= INT_LIMIT // 2:
                raise DamageError(f"{where} lies in a memory that the method lacks")
            location = Location(memory, high << 32 | low)
        extra, order = table.table(TensorSlot.extra), table.vector(TensorSlot.dim_order)
        is_external = extra is not None and extra.number(2, "b") == _EXTERNAL
        return Tensor(
            dtype,
            dims,
            self.data[order.start : order.start + min(len(order), MAX_RANK)],
            bool(dynamism),
            dtype.bytes_for(dims),
            location,
            is_external or bool(table.number(TensorSlot.data, "I")),
            extra.text(1) if extra else "",
            table,
        )

    def _instructions(self, method: Table, tensors: dict[int, Tensor]) -> Iterator[Instruction]:
        kernels = [
            f"{table.text(0)}.{table.text(1)}".rstrip(".")
            for table in method.tables(MethodSlot.operators)
        ]
        delegates = method.tables(MethodSlot.delegates)
        first = 0
        for chain in method.tables(MethodSlot.chains):
            entries = chain.tables(ChainSlot.instructions)
            for entry in entries:
                kind, call = entry.number(0, "B"), _required(entry, 1)
                number = call.number(0, "i")
                if kind == 1 and 0 <= number < len(kernels):
                    yield Instruction("kernel", kernels[number], call.integers(1))
                elif kind == 2 and 0 <= number < len(delegates):
                    yield self._delegate_call(delegates[number], call.integers(1), tensors)
                elif kind == 3:
                    yield Instruction("move", "move", (number, call.number(1, "i")))
                elif kind == 4 and 0 <= (target := call.number(1, "i")) <= len(entries):
                    yield Instruction("jump", "jump", (number,), first + target)
                elif kind == 5:
                    yield Instruction("free", "free", (number,))
                elif kind > 5:
                    raise self._too_new(f"an instruction of kind {kind}")
                else:
                    raise DamageError("an instruction refers to something that is not there")
            first += len(entries)

    def _delegate_call(
        self, delegate: Table, arguments: tuple[int, ...], tensors: dict[int, Tensor]
    ) -> Instruction:
        name, reference = delegate.text(0), _required(delegate, 1)
        spans = self.segments if reference.number(0, "b") else self._inline
        if (number := reference.number(1, "I")) >= len(spans):
            raise DamageError(f"the data of the delegate {quoted(name)} is missing")
        span = spans[number]
        if is_stream(name, data := memoryview(self.data)[span.start : span.stop]):
            flags = (spec.text(1) for spec in delegate.tables(2) if spec.text(0) == "compile_flags")
            sizes = [tensors[value].nbytes if value in tensors else 0 for value in arguments]
            stream = read_stream(data, " ".join(flags), sizes)
            self._ethos_u[span] = stream
            return Instruction("delegate", name, arguments, 0, stream.output_count, stream)
        count = self._xnnpack_outputs(span, len(arguments)) if is_xnnpack(name) else None
        return Instruction("delegate", name, arguments, output_count=count)

    def _xnnpack_outputs(self, span: range, arguments: int) -> int | None:
        """XNNPACK's data is a header and a flatbuffer, which lists the inputs and the outputs."""
        if len(span) < 18 or self.data[span.start + 4 : span.start + 8] != b"XH00":
            return None
        start, size = unpack_from("<II", self.data, span.start + 10)
        if start + size > len(span):
            return None
        try:
            graph = FlatBuffer(memoryview(self.data)[span.start + start :][:size]).root()
            inputs, outputs = (len(graph.vector(slot, 4)) for slot in (4, 5))
        except DamageError:
            return None
        return outputs if outputs and inputs + outputs == arguments else None


def is_xnnpack(delegate: str) -> bool:
    return "xnnpack" in delegate.lower()


def _plain(value: Table) -> object:
    kind = value.number(0, "B")
    if kind == _STRING:
        return _required(value, 1).text(0)
    if kind not in _NUMBERS:
        return None
    bits = _required(value, 1).number(0, "Q" if _NUMBERS[kind] != "?" else "B")
    return unpack_from(f"<{_NUMBERS[kind]}", bits.to_bytes(8, "little"))[0]


def _required(table: Table, slot: int) -> Table:
    if (found := table.table(slot)) is None:
        raise DamageError(f"the table at byte {table.position:,} lacks a part")
    return found
