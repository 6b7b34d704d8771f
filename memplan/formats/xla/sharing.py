"""Which values of a heap are one buffer. A dump does not say so outright.

Values share a buffer for two reasons:

- Control flow ties them. A loop's state is in one place on entry, in the body and on exit, and all
  branches of a conditional leave their result in one place. The HLO text and the values' positions
  show this. Such a buffer can be free for a while between two of its values.
- An instruction writes over an operand that it reads for the last time. The two values then have
  the same offset, and their ranges meet at that instruction. Only the back end knows whether the
  instruction can work in place, so this rests on XLA's offsets.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from memplan.formats.xla.dump import Dump
from memplan.formats.xla.text import Value

_NEVER_IN_PLACE = ("dot", "convolution", "gather", "reverse", "transpose")


class Sharing(NamedTuple):
    buffers: list[list[Value]]
    """The values of each buffer, in the order of their live ranges."""
    assumed: list[Value]
    """Values that were joined to others by their offsets alone."""


def find_sharing(values: Sequence[Value], dump: Dump) -> Sharing:
    ordered = sorted(values, key=lambda value: dump.ranges[value.defined_at])
    at_offset = defaultdict(list)
    for value in ordered:
        if value.size:
            at_offset[value.offset].append(value)

    buffers, assumed = _Partition(), []
    for tied in _tied_by_control_flow(values, dump):
        buffers.join(tied)
    unexplained = [v for v in values if v.is_phi and v.size and buffers.is_alone(v)]
    for neighbours in at_offset.values():
        for earlier, later in pairwise(neighbours):
            if dump.ranges[earlier.defined_at][1] == dump.ranges[later.defined_at][0]:
                if not buffers.are_joined(earlier, later) and not _may_overwrite(
                    later, earlier, dump
                ):
                    assumed.append(later)
                buffers.join([earlier, later])
    # Without the HLO text, any value in a phi's bytes may be tied to it. Tying all of them can
    # only make a plan larger.
    for offset, size in {(phi.offset, phi.size) for phi in unexplained}:
        buffers.join([value for value in at_offset[offset] if value.size == size])

    members = defaultdict(list)
    for value in ordered:
        members[buffers.leader(value)].append(value)
    return Sharing(list(members.values()), list(dict.fromkeys([*assumed, *unexplained])))


def _tied_by_control_flow(values: Iterable[Value], dump: Dump) -> Iterator[list[Value]]:
    appearances = defaultdict(list)
    for value in values:
        if value.size and value.defined_at in dump.uses:
            for instruction, index in dump.uses[value.defined_at].positions:
                appearances[instruction].append((index, value))
    for instructions in dump.control_flow:
        tied = defaultdict(list)
        for instruction in instructions:
            for index, value in appearances[instruction]:
                tied[index, value.offset].append(value)
        yield from tied.values()


def _may_overwrite(result: Value, operand: Value, dump: Dump) -> bool:
    name, uses = result.defined_at.instruction, dump.uses.get(operand.defined_at)
    instruction = dump.instructions.get(name)
    if instruction and instruction.opcode in _NEVER_IN_PLACE:
        return False
    return uses is not None and name in uses.readers


class _Partition:
    """Disjoint sets of values."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def leader(self, value: Value) -> str:
        name, parents = value.name, self._parents
        while parents.get(name, name) != name:
            parents[name] = name = parents[parents[name]]
        return name

    def join(self, values: Sequence[Value]) -> None:
        for one, other in pairwise(values):
            leader = self.leader(one)
            self._parents[self.leader(other)] = self._parents[leader] = leader

    def are_joined(self, one: Value, other: Value) -> bool:
        return self.leader(one) == self.leader(other)

    def is_alone(self, value: Value) -> bool:
        return value.name not in self._parents
