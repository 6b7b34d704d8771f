"""ExecuTorch programs. Each memory of each method is a pool, and each instruction an operator."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from math import gcd
from typing import NamedTuple

from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.text import counted, listed, quoted
from memplan.core.units import align_up, format_exact
from memplan.formats.base import Reading
from memplan.formats.pte import kernels
from memplan.formats.pte.constant_work import constant_results, constant_work
from memplan.formats.pte.control import Block, blocks, filled_by, loops
from memplan.formats.pte.dataflow import Dataflow, Storage
from memplan.formats.pte.schema import Instruction, Method, MethodSlot, Program, is_xnnpack
from memplan.spec.model import DAMAGED_PLAN, ConstantsAndState, Note, Operator, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec, TensorRequest

_XNNPACK_PADDING = 64
_MOST_ALIGNMENT = 256


class Memory(NamedTuple):
    """One of the buffers that the caller gives a method."""

    pool: str
    method: int
    id: int
    stored_bytes: int
    alignment: int
    padding: int
    """What must follow the last tensor, for a delegate that reads past it."""
    least_bytes: int
    """No plan can make the buffer smaller than this."""

    def size_for(self, peak: int) -> int:
        return max(peak + self.padding, self.least_bytes)


class Parsed:
    """A program as a spec, with what leads from the spec back to the file."""

    def __init__(self, source: Source) -> None:
        self.program = program = Program(source)
        with_memory = [method for method in program.methods if any(method.sizes[1:])]
        is_alone, origin = len(with_memory) <= 1, 0
        self.methods: list[MethodReader] = []
        for number, method in enumerate(program.methods):
            if method.instructions or any(method.sizes[1:]):
                self.methods.append(MethodReader(method, number, origin, is_alone))
                origin += len(method.instructions)
        if len(self.methods) > 1:
            for each in self.methods:
                each.prefix = f"{each.method.name}/"
        shared = _shared_state([each.flow for each in self.methods])
        is_tested = not any(kernels.replaces_own(call.name) for call in program.calls)
        for each in self.methods:
            each.build(shared, is_tested)
        self.memories = [memory for each in self.methods for memory in each.memories.values()]


def _shared_state(flows: list[Dataflow]) -> set[Storage]:
    """State that lies at one place in several methods, which share it if they share a buffer."""
    alike: defaultdict[object, list[Storage]] = defaultdict(list)
    for storage in (storage for flow in flows for storage in flow.storages):
        if storage.role == "state":
            alike[storage.tensor.location, storage.tensor.nbytes].append(storage)
    return {each for own in alike.values() if own[1:] for each in own}


def parsed_of(source: Source) -> Parsed:
    return source.parse(Parsed)


def read(source: Source, options: ReadOptions) -> Reading:
    parsed = parsed_of(source)
    methods = parsed.methods
    tensors = [request for each in methods for request in each.requests]
    state = sum(request.nbytes for request in tensors if request.lifespan.is_long)
    pools = [PoolSpec(m.pool, alignment=m.alignment, pad_to=m.alignment) for m in parsed.memories]
    if options.alignment:
        pools = [pool._replace(alignment=max(options.alignment, pool.pad_to)) for pool in pools]
    spec = Spec(
        source.stem,
        tensors,
        [op for each in methods for op in each.ops],
        [name for each in methods for name in each.inputs],
        [name for each in methods for name in each.outputs],
        pools=pools or (PoolSpec(),),
        notes=[*_notes(parsed, tensors), *(note for each in methods for note in each.notes())],
        unread_by_design={request.name for request in tensors},
        runtime="executorch",
        residents=ConstantsAndState(parsed.program.constant_bytes, state),
    )
    constant = {name for each in methods for name in each.named(constant_results(each.flow))}
    return Reading(replace(spec, notes=[*spec.notes, *constant_work(spec, constant)]))


def _notes(parsed: Parsed, tensors: list[TensorRequest]) -> Iterator[Note]:
    if outside := [request for request in tensors if not request.lifespan]:
        message = (
            f"Your application must supply the memory of {counted(len(outside), 'tensor')}, "
            f"{format_exact(sum(request.nbytes for request in outside))}, outside the arena."
        )
        yield Note("caller-memory", "info", message, tuple(request.name for request in outside))
    if scratch := parsed.program.delegate_scratch_bytes:
        message = (
            f"The arena includes {format_exact(scratch)} of scratch that the Ethos-U delegate "
            "needs. It lies outside the planned buffers. No plan changes it, because Vela fixes "
            "its size at export."
        )
        yield Note("delegate-scratch", "info", message)
    inputs = (s for each in parsed.methods for s in each.flow.storages if s.role == "input")
    if any(storage.tensor.is_dynamic for storage in inputs):
        message = "Dynamic dimensions are at the upper bounds that the program was exported with."
        yield Note("dynamic-shape", "info", message)


class MethodReader:
    def __init__(self, method: Method, number: int, origin: int, is_alone: bool) -> None:
        """`origin` is the count of the instructions of the methods before it."""
        self.method, self.number, self.origin, self._is_alone = method, number, origin, is_alone
        self.flow, self.prefix = Dataflow(method), ""

    def build(self, shared_state: set[Storage], has_tested_kernels: bool) -> None:
        self._shared_state, self._has_tested_kernels = shared_state, has_tested_kernels
        flow, sizes = self.flow, self.method.sizes
        used = {
            tensor.location.memory for tensor in self.method.tensors.values() if tensor.location
        }
        ids = [i for i in range(1, len(sizes)) if sizes[i] or i in used]
        self._shared = {i for i in ids if self._may_be_shared(i)}
        self.memories = {i: self._memory(i, len(ids) > 1) for i in ids}
        self._op_names = self._operator_names()
        self._names = self._storage_names()
        self._blocks = {member: block for block in blocks(flow) for member in block.members}
        for member, block in self._blocks.items():
            self._names[member] = self._names[min(block.members, key=lambda s: s.first)]
        self.requests = list(self._requests())
        self.inputs = self.named(s for s in flow.storages if s.role == "input")
        self.outputs = self.named(flow.outputs)
        self.ops = self._operators()

    def _may_be_shared(self, memory: int) -> bool:
        """Methods share state by having it at the same offsets, in a memory for nothing else."""
        roles = {s.role for s in self.flow.storages if _memory_of(s) == memory}
        return not self._is_alone and memory > 1 and roles <= {"state"}

    def _memory(self, memory: int, is_one_of_several: bool) -> Memory:
        method, size = self.method, self.method.sizes[memory]
        extents = {
            value: (tensor.location.offset, tensor.nbytes)
            for value, tensor in method.tensors.items()
            if tensor.location and tensor.location.memory == memory
        }
        offsets = [offset for offset, nbytes in extents.values() if nbytes]
        top = max(map(sum, extents.values()), default=0)
        delegates = (each.name for each in method.instructions if each.kind == "delegate")
        padding = _XNNPACK_PADDING if any(map(is_xnnpack, delegates)) else 0
        # The file does not tell the alignment that was asked for, so what its plan has is kept.
        alignment = gcd(
            _MOST_ALIGNMENT, *offsets, size - padding if size - padding >= top else size
        )
        padding = max(min(padding, size - align_up(top, alignment)), 0)
        idle = max((extents[value][1] for value in self.flow.idle if value in extents), default=0)
        name = method.name if self.prefix or is_one_of_several else "default"
        return Memory(
            f"{name}:{memory}" if is_one_of_several else name,
            self.number,
            memory,
            size,
            alignment,
            padding,
            size if memory in self._shared else align_up(idle, alignment),
        )

    def _operator_names(self) -> list[str]:
        """Each kernel's calls are counted in the order of the export, which a new order keeps."""
        instructions, seen = self.method.instructions, Counter[str]()
        names, order = [""] * len(instructions), list(range(len(instructions)))
        if self.can_reorder:
            order.sort(key=lambda number: instructions[number].arguments[-1])
        for number in order:
            name = _short_name(instructions[number]).strip("_")
            names[number] = f"{self.prefix}{name}_{seen[name]}"
            seen[name] += 1
        return names

    def _storage_names(self) -> dict[Storage, str]:
        """A result is named after its instruction. State has a name only if it was asked for."""
        names, seen = {}, Counter[str]()
        for storage in self.flow.storages:
            value = storage.values[0]
            if storage.role == "result":
                name = self._op_names[storage.first]
            elif storage.role == "scratch":
                name = f"{self._op_names[storage.first]}/scratch"
            elif storage.role == "input":
                name = f"{self.prefix}input_{self.method.inputs.index(value)}"
            else:
                name = self.prefix + (storage.tensor.name or f"state_{value}")
            names[storage] = f"{name}#{seen[name]}" if seen[name] else name
            seen[name] += 1
        return names

    def named(self, storages: Iterable[Storage]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._names[storage] for storage in storages))

    def place_of(self, storage: Storage) -> tuple[str, int]:
        """The tensor of the spec that a planned storage lies in, and its distance into that."""
        block, location = self._blocks.get(storage), storage.tensor.location
        return self._names[storage], location.offset - block.start if block and location else 0

    def _requests(self) -> Iterator[TensorRequest]:
        seen = set()
        for storage in self.flow.storages:
            tensor, name, block = storage.tensor, self._names[storage], self._blocks.get(storage)
            request = TensorRequest(name, tensor.dims, dtype=tensor.dtype)
            if (location := tensor.location) is None:
                yield request._replace(lifespan=Lifespan.UNMANAGED)
                continue
            if name in seen:
                continue
            seen.add(name)
            start = block.start if block else location.offset
            if block:
                request = _as_block(request, block)
            elif storage.role == "state":
                request = request._replace(lifespan=Lifespan.MAX)
            if storage.over and not block and storage.over not in self._blocks:
                request = request._replace(in_place=self._names[storage.over])
            memory = self.memories[location.memory]
            is_pinned = location.memory in self._shared or storage in self._shared_state
            yield request._replace(
                stored_offset=start,
                offset=start if is_pinned else None,
                alignment=memory.alignment
                if request.natural_alignment > memory.alignment
                else None,
                pools=(memory.pool,) if self.prefix or len(self.memories) > 1 else (),
            )

    def _operators(self) -> list[Operator]:
        instructions, accesses = self.method.instructions, self.flow.accesses
        is_fixed, may_alias = not self.can_reorder, self._has_tested_kernels and not self._blocks
        ops = [
            Operator(
                self._op_names[number],
                self.named(access.reads),
                self.named(access.writes),
                effects=is_fixed or instructions[number].kind == "delegate",
                origin=self.origin + number,
                kind=_kind(instructions[number]),
                aliasing="elementwise" if access.can_overwrite and may_alias else "",
            )
            for number, access in enumerate(accesses)
        ]
        filled = filled_by(repeated := loops(instructions), self.flow.storages)
        starting_at = dict(enumerate(ops))
        for loop in repeated:
            starting_at[loop.start] = Operator(
                f"{self.prefix}loop_{loop.stop - 1}",
                writes=self.named(storage for storage in filled if filled[storage] == loop),
                effects=True,
                body=tuple(starting_at.pop(number) for number in loop if number in starting_at),
            )
        return [starting_at[number] for number in sorted(starting_at)]

    @cached_property
    def can_reorder(self) -> bool:
        """False if there are jumps, impure kernels, or results that are not tensors."""
        method = self.method
        return len(method.table.vector(MethodSlot.chains, 4)) == 1 and all(
            each.kind in ("kernel", "delegate")
            and each.arguments
            and (each.arguments[-1] in method.tensors or each.arguments[-1] in method.lists)
            and (each.kind == "delegate" or kernels.is_pure(each.name))
            and all(method.tensors[v].nbytes for v in each.arguments[-1:] if v in method.tensors)
            for each in method.instructions
        )

    def notes(self) -> Iterator[Note]:
        method = self.method
        for value, tensor in method.tensors.items():
            if (at := tensor.location) and at.offset + tensor.nbytes > method.sizes[at.memory]:
                message = (
                    f"Value {value} of {quoted(method.name)} ends at byte "
                    f"{at.offset + tensor.nbytes:,} of a memory of {method.sizes[at.memory]:,}, so "
                    "ExecuTorch will not load the method. Export the program again."
                )
                yield Note(DAMAGED_PLAN, "warning", message)
                break
        if self.flow.unwritten:
            message = (
                f"Value {self.flow.unwritten[0]} of {quoted(method.name)} is read and never "
                "written. That happens when ExecuTorch misplaces a view in or after a branch or "
                "a loop. Export the program with memplan.executorch.planning_pass(), or with "
                "remove_view_copy=False."
            )
            yield Note(DAMAGED_PLAN, "warning", message)
        if untested := self.flow.untested:
            names = list(dict.fromkeys(quoted(method.instructions[i].name) for i in untested))
            message = (
                f"In the stored plan, the result of {listed(names)} is written over an operand. "
                "memplan keeps that, but does not know whether the kernel allows it."
            )
            yield Note("aliased-plan", "warning", message)


def _short_name(instruction: Instruction) -> str:
    return instruction.name.rpartition("::")[2].partition(".")[0]


def _kind(instruction: Instruction) -> str:
    return _short_name(instruction) if instruction.kind == "kernel" else instruction.kind


def _memory_of(storage: Storage) -> int:
    return storage.tensor.location.memory if storage.tensor.location else 0


def _as_block(request: TensorRequest, block: Block) -> TensorRequest:
    has_state = any(member.role == "state" for member in block.members)
    lifespan = Lifespan.MAX if has_state else Lifespan.ITERATION
    return TensorRequest(request.name, size=block.stop - block.start, lifespan=lifespan)
