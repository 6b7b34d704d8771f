"""Which bytes each instruction of a method reads and writes. The file does not say.

A *storage* is the bytes of a tensor, with all its views. Four things have to be inferred:

- A view of static shape has no instruction. It is a value that nothing writes, at the location of
  an earlier value of its size. Its base is the one that was written there last.
- State is not marked. It is numbered before the inputs, or is read with no base to be a view of.
- A kernel's scratch is not marked either, so it is known only for kernels that `kernels` lists.
- A delegate's outputs are the last of its arguments, and the file does not say how many.

Where a value may be a view or a result, it stays with its possible base, which suits both.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from memplan.formats.pte import kernels
from memplan.formats.pte.schema import Instruction, Location, Method, Tensor

Role = Literal["input", "state", "result", "scratch"]


@dataclass(eq=False)
class Storage:
    tensor: Tensor
    values: list[int]
    """The value that owns it, then its views."""
    role: Role
    first: int
    last: int
    """The instructions that use it first and last. Inputs and state are there from -1."""
    over: "Storage | None" = None
    """The operand that the stored plan has it written over."""
    is_partial: bool = False
    """Whether a loop fills it piece by piece."""

    def overlaps(self, other: "Storage") -> bool:
        """Whether the two share bytes in the stored plan."""
        one, two = self.tensor.location, other.tensor.location
        if one is None or two is None or one.memory != two.memory:
            return False
        return one.offset < two.offset + other.tensor.nbytes and (
            two.offset < one.offset + self.tensor.nbytes
        )


@dataclass
class Access:
    """What one instruction does."""

    reads: list[Storage] = field(default_factory=list)
    writes: list[Storage] = field(default_factory=list)
    can_overwrite: bool = False
    """Whether its one result may lie over any of its reads that has the same size."""


class _Key(NamedTuple):
    location: Location | None
    nbytes: int


class Dataflow:
    """Constants and empty tensors have no storage."""

    def __init__(self, method: Method) -> None:
        self.method, self._tensors = method, method.tensors
        self.storages: list[Storage] = []
        self.untested: list[int] = []
        """The instructions that the stored plan runs in place, though their kernel is unknown."""
        self.unwritten: list[int] = []
        """The values that are read like state, but are views of bytes that nothing writes."""
        self._now = -1
        self._bodies = [
            range(min(number + 1, each.target), max(number + 1, each.target))
            for number, each in enumerate(method.instructions)
            if each.kind == "jump"
        ]
        """The instructions of each arm of a branch, and of each loop."""
        self._moved_to: dict[_Key, int] = {}
        """The last branch's result that was planned there, in bytes that a move leaves unused."""
        self._own: dict[int, Storage] = {}
        self._pointed: defaultdict[int, list[Storage]] = defaultdict(list)
        """The storages that a move, or a view made at run time, may have pointed a value at."""
        self._at: defaultdict[_Key, list[Storage]] = defaultdict(list)
        self._copied_from: dict[Storage, list[Storage]] = {}
        """By its result, what a copy that runs in the background reads."""
        self._first_result = max(method.inputs, default=-1) + 1
        """The values below this number are the graph's placeholders."""
        for value, tensor in method.tensors.items():
            is_state = value < self._first_result or tensor.has_data or tensor.name
            if value in method.inputs:
                self._create(value, "input")
            elif is_state and (tensor.location or not tensor.has_data) and not self._view(value):
                self._create(value, "state")
        self.accesses: list[Access] = []
        for self._now, instruction in enumerate(method.instructions):
            access = self._follow(instruction)
            self.accesses.append(access)
            self._touch([*access.reads, *access.writes])
        self._now = len(method.instructions)
        self.outputs = self._read(self._expanded(method.outputs))
        self._touch(self.outputs)

    @property
    def idle(self) -> list[int]:
        """The planned values whose bytes nothing uses. They must still lie within their memory."""
        return [v for v, tensor in self._tensors.items() if tensor.location and v not in self._own]

    @property
    def _first_made(self) -> float:
        """The value of the first result so far. No state has a higher number."""
        return next((each.values[0] for each in self.storages if each.role == "result"), inf)

    def storages_of(self, value: int) -> list[Storage]:
        """Those that the value may lie in when the method has run."""
        return self._found(self._expanded([value]))

    def is_in_body(self, instruction: int) -> bool:
        """Whether it is part of a branch or a loop."""
        return any(instruction in body for body in self._bodies)

    def _touch(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            storage.last = self._now

    def _expanded(self, values: Iterable[int]) -> Iterator[int]:
        """The tensors among these values, and in the lists among them."""
        for value in values:
            yield from (v for v in self.method.lists.get(value, (value,)) if v in self._tensors)

    def _is_new(self, value: int) -> bool:
        tensor = self._tensors[value]
        is_known = value in self._own or value in self._pointed
        return bool(tensor.nbytes) and not tensor.has_data and not is_known

    def _create(self, value: int, role: Role) -> None:
        tensor, first = self._tensors[value], -1 if role in ("input", "state") else self._now
        if tensor.nbytes:
            storage = self._own[value] = Storage(tensor, [value], role, first, first)
            self.storages.append(storage)
            if role != "scratch":  # which has no views
                self._at[_Key(tensor.location, tensor.nbytes)].append(storage)

    def _base(self, value: int) -> Storage | None:
        tensor = self._tensors[value]
        alike = self._at.get(_Key(tensor.location, tensor.nbytes), ()) if tensor.location else ()
        base = next((each for each in reversed(alike) if each.values[0] < value), None)
        return base if base and self._is_in_sight(base, value) else None

    def _is_in_sight(self, base: Storage, value: int) -> bool:
        """Whether the value can still be a view of this base.

        It cannot if the base belongs to a body that has ended, or a branch's result took its place.
        """
        moved_to = self._moved_to.get(_Key(base.tensor.location, base.tensor.nbytes), -1)
        if base.values[0] < moved_to < value:
            return False
        return base.is_partial or all(self._now in own for own in self._bodies if base.first in own)

    def _view(self, value: int) -> bool:
        """Make the value a view, if it has a base. Of placeholders, only state can be shared."""
        base = self._base(value)
        if base is None or (self._now < 0 and base.role != "state"):
            return False
        self._own[value] = base
        base.values.append(value)
        return True

    def _may_be_view(self, value: int) -> bool:
        """Whether it has a base that nothing has been written over."""
        if (base := self._base(value)) is None:
            return False
        for later in reversed(self.storages):
            if later is base:
                return True
            if later.overlaps(base):
                break
        return False

    def _found(self, values: Iterable[int]) -> list[Storage]:
        found: list[Storage] = []
        for value in values:
            found += self._pointed.get(value, ())
            if value in self._own:
                found.append(self._own[value])
        return list(dict.fromkeys(found))

    def _read(self, values: Iterable[int]) -> list[Storage]:
        values = list(values)
        for value in values:
            if self._is_new(value) and not self._view(value):
                self._create(value, "state")
                if self._bodies and self._tensors[value].location and value > self._first_made:
                    self.unwritten.append(value)
        return self._found(values)

    def _write(self, values: Iterable[int], may_be_views: bool = False) -> list[Storage]:
        values = list(values)
        for value in values:
            if self._is_new(value):
                if may_be_views and self._may_be_view(value):
                    self._view(value)
                else:
                    self._create(value, "result")
        return self._found(values)

    def _follow(self, instruction: Instruction) -> Access:
        arguments = instruction.arguments
        if instruction.kind == "delegate":
            return self._delegate(instruction)
        if instruction.kind == "move" or instruction.name == kernels.VIEW:
            reads = self._read(self._expanded(arguments[:1]))
            for value in self._expanded(arguments[-1:]):
                self._pointed[value] = list(dict.fromkeys([*self._pointed[value], *reads]))
                tensor = self._tensors[value]
                # Offset 0 tells nothing: memplan puts unused values there, and ExecuTorch the arms.
                if tensor.location and tensor.location.offset and instruction.kind == "move":
                    self._moved_to[_Key(tensor.location, tensor.nbytes)] = value
            return Access(reads)
        if instruction.kind != "kernel":
            return Access(self._read(self._expanded(arguments)))
        if kernels.mutates_first(instruction.name):
            return self._mutation(instruction)
        return self._kernel(instruction)

    def _mutation(self, instruction: Instruction) -> Access:
        """A kernel that changes its first argument. That may be new, as a loop's result is."""
        arguments, is_row = instruction.arguments, instruction.name == kernels.COPY_ROW
        changed = list(self._expanded(arguments[:1]))
        others = self._read(self._expanded(arguments[1:] if is_row else arguments[1:-1]))
        if is_row or instruction.name == "aten::copy_":
            writes = self._write(changed, may_be_views=not is_row)
        else:
            writes = self._read(changed)
        for storage in writes if is_row else ():
            storage.is_partial = True
        returned = [] if is_row else list(self._expanded(arguments[-1:]))
        for value in returned:
            if self._is_new(value) and not self._tensors[value].location:
                self._pointed[value] = writes
        writes = [*writes, *self._write(returned, may_be_views=True)]
        earlier = [storage for storage in writes if storage.first < self._now]
        return Access(list(dict.fromkeys([*earlier, *others])), list(dict.fromkeys(writes)))

    def _kernel(self, instruction: Instruction) -> Access:
        """A kernel's last argument is its return value, which repeats its `out` arguments."""
        results = list(self._expanded(instruction.arguments[-1:]))
        given = list(self._expanded(instruction.arguments[:-1]))
        returned = set(results)
        scratch = self._scratch(instruction)
        operands = [value for value in given if value not in returned and value not in scratch]
        reads = self._read(operands)
        # An `out` argument that is also an operand is updated, and so must exist.
        updated = [v for v in results if given.count(v) > 1] if len(results) == 1 else []
        self._read(updated)
        writes = self._write(results)
        access = Access([*reads, *(s for s in writes if s.first < self._now)], writes)
        if len(writes) == 1 and writes[0].first == self._now:
            self._consider_overwriting(instruction.name, operands, access)
        if instruction.name == kernels.DMA_COPY:
            self._copied_from.update(dict.fromkeys(writes, reads))
        elif instruction.name == kernels.DMA_WAIT:
            access.reads += [source for s in reads for source in self._copied_from.get(s, ())]
        for value in scratch:
            self._create(value, "scratch")
        access.writes += self._found(scratch)
        return access

    def _scratch(self, instruction: Instruction) -> list[int]:
        """Older releases of these kernels take no scratch, and have numbers in its place."""
        count = kernels.CORTEX_M.get(instruction.name, 0)
        last = self._expanded(instruction.arguments[-2 - count : -2])
        return [value for value in last if self._is_new(value)]

    def _consider_overwriting(self, kernel: str, operands: list[int], access: Access) -> None:
        (result,) = access.writes
        tensors = [self._tensors[value] for value in operands]
        allowed = kernels.overwritable(kernel, tensors, result.tensor)
        refused = self._found(v for v, allows in zip(operands, allowed, strict=True) if not allows)
        # What is read through a pointer may be any of several tensors, or part of a larger one.
        refused += [
            storage
            for value in operands
            for storage in self._pointed.get(value, ())
            if storage.tensor.nbytes != self._tensors[value].nbytes
        ]
        alike = [s for s in access.reads if s.tensor.nbytes == result.tensor.nbytes]
        access.can_overwrite = bool(alike) and not any(s in refused for s in alike)
        for storage in alike:
            if result.tensor.location and storage.tensor.location == result.tensor.location:
                if not kernels.is_own(kernel):
                    self.untested.append(self._now)
                if not kernels.is_own(kernel) or storage not in refused:
                    result.over = storage

    def _delegate(self, instruction: Instruction) -> Access:
        arguments = instruction.arguments
        if instruction.output_count is not None:
            split = certain = len(arguments) - instruction.output_count
        else:
            split, certain = self._possible_outputs(arguments), len(arguments) - 1
        reads = self._read(self._expanded(arguments[:split]))
        writes: list[Storage] = []
        for position in range(split, len(arguments)):
            found = self._write(self._expanded([arguments[position]]), position < certain)
            if any(storage.first == self._now for storage in found):
                certain = position  # outputs come last, so all that follow are outputs
            reads += [storage for storage in found if storage.first < self._now]
            writes += found
        writes += [storage for storage in reads if storage.role == "state"]  # it may update that
        return Access(list(dict.fromkeys(reads)), list(dict.fromkeys(writes)))

    def _possible_outputs(self, arguments: tuple[int, ...]) -> int:
        """The first argument that may be an output. Outputs are new values, numbered in a row."""
        start = len(arguments) - 1
        while start > 0 and (value := arguments[start - 1]) == arguments[start] - 1:
            if value in self._tensors and self._tensors[value].nbytes and not self._is_new(value):
                break
            if not self._first_result and not self.storages:
                break  # with no inputs to go by, it may be state
            start -= 1
        return max(start, 0)
