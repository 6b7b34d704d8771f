"""Parsing the text of an XLA dump.

The formats are those of `BufferAssignment::ToString`, `HloValue::ToString` and
`HloLiveRange::ToString`. Older releases print an allocation's address, and no color.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.limits import MAX_TENSORS
from memplan.core.text import quoted
from memplan.formats.base import too_many_tensors

DUMP_AGAIN = "Copy the dump again, or compile again into an empty folder."

_NAME = r"[^\s{}<>,()%]+"
_NUMBER = r"\d{1,18}"
_VALUE_NAME = (
    rf"<\d+ (?P<instruction>{_NAME})(?P<index>\{{[\d,]*\}})?(?P<phi> \(phi\))?(?: ?@-?\d+)?>"
)
_ALLOCATION = re.compile(rf"allocation \d+: (?:0x\w+, )?size ({_NUMBER})((?:,.*)?):")
_VALUE = re.compile(
    rf"value: {_VALUE_NAME} "
    rf"\(size=(?P<size>{_NUMBER}),offset=(?P<offset>{_NUMBER})\): (?P<shape>.+)"
)
_TOTAL = re.compile(rf"^Total bytes used: ({_NUMBER}) ", re.M)
# Some releases print no line break between one value's instruction and the next value's name.
_USED_VALUE = re.compile(
    rf"{_VALUE_NAME}\s*\n positions: *\n(?P<positions>(?:  .*\n)*) uses.*\n(?P<uses>(?:  .*\n)*)"
)
_POSITION = re.compile(rf"^  ({_NAME}) ?(\{{[\d,]*\}})?", re.M)
_STEP = re.compile(rf"^ +({_NUMBER}):({_NAME}) *$", re.M)
_RANGE = re.compile(rf"^ +({_NAME})(\{{[\d,]*\}}):({_NUMBER})-({_NUMBER}) *\n", re.M)
_INSTRUCTION = re.compile(
    rf"^(?:  (?P<root>ROOT )?| from instruction: ?)%?(?P<name>{_NAME}) = "
    r".*? (?P<opcode>[a-z][\w-]*)\((?P<rest>.*)",
    re.M,
)
_COMPUTATION = re.compile(rf"^(?:ENTRY )?%?({_NAME}) (?:.* )?\{{ *$", re.M)
_OP_NAME = re.compile(r'\bop_name="((?:[^"\\]|\\.)*)"')


class Position(NamedTuple):
    """An instruction's result, or the element of it at a tuple index such as `{0,1}`."""

    instruction: str
    tuple_index: str


class Value(NamedTuple):
    name: str
    """As the buffer assignment spells it: only a part of a tuple has an index."""
    defined_at: Position
    is_phi: bool
    """Whether control flow merges several values into this one."""
    size: int
    offset: int
    shape: str
    place: Place


class Allocation(NamedTuple):
    size: int
    properties: str
    """The rest of its line, such as `, color 1, preallocated-temp`."""
    values: list[Value]
    place: Place

    @property
    def is_heap(self) -> bool:
        return ", preallocated-temp" in self.properties

    @property
    def is_thread_local(self) -> bool:
        """Whether it is a kernel's own variable, such as the running sum of a reduction."""
        return ", thread-local" in self.properties

    @property
    def color(self) -> int:
        """Its memory space. That of the device's main memory is 0."""
        found = re.search(rf", color ({_NUMBER})", self.properties)
        return int(found[1]) if found else 0


class Uses(NamedTuple):
    positions: list[Position]
    """Everywhere that the value appears, for example in a tuple."""
    readers: set[str]


class Instruction(NamedTuple):
    opcode: str
    op_name: str
    """The framework's operation that it came from, such as `jit(step)/dot_general`."""
    operand: str
    """The name of its first, if it has one."""


def parse_allocations(text: str, file: str) -> list[Allocation]:
    allocations: list[Allocation] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        place = Place(file, number)
        if line.startswith(("Total bytes used", "HloLiveRange", "Used values")):
            break
        if number > 2 * MAX_TENSORS:
            raise too_many_tensors(place)
        if found := _ALLOCATION.fullmatch(line):
            allocations.append(Allocation(int(found[1]), found[2], [], place))
        elif allocations and (found := _VALUE.fullmatch(line)):
            name = found["instruction"] + (found["index"] or "")
            size, offset = int(found["size"]), int(found["offset"])
            value = Value(
                name, _position(found), bool(found["phi"]), size, offset, found["shape"], place
            )
            allocations[-1].values.append(value)
        elif line and line != "BufferAssignment:":
            cause = f"{quoted(line, 60)} is neither an allocation nor a value"
            raise InputError(cause, f"The file may be cut short. {DUMP_AGAIN}", place)
    return allocations


def _position(found: re.Match[str]) -> Position:
    return Position(found["instruction"], found["index"] or "{}")


def parse_total(text: str) -> int | None:
    """The sum of the allocations, as XLA states it."""
    return int(found[1]) if (found := _TOTAL.search(text)) else None


def parse_uses(text: str) -> dict[Position, Uses]:
    return {
        _position(found): Uses(
            [Position(name, at or "{}") for name, at in _POSITION.findall(found["positions"])],
            {name for name, _ in _POSITION.findall(found["uses"])},
        )
        for found in _USED_VALUE.finditer(text)
    }


def parse_live_ranges(text: str) -> tuple[dict[int, str], dict[Position, tuple[int, int]]]:
    """The instruction at each step, and each value's first and last step, both included."""
    sequence, _, ranges = text.partition("HloLiveRange (max")[2].partition("BufferLiveRange:")
    return {int(step): name for step, name in _STEP.findall(sequence)}, {
        Position(name, index): (int(first), int(last))
        for name, index, first, last in _RANGE.findall(ranges)
    }


def parse_instructions(text: str) -> dict[str, Instruction]:
    """From the HLO text, or from the instructions that the list of used values quotes.

    A fusion that has no `op_name` takes the last one among the instructions that it fuses.
    """
    bodies, instructions = _computations(text), {}
    for found in _INSTRUCTION.finditer(text):
        names = _OP_NAME.findall(found["rest"])
        if not names and (fused := re.search(rf" calls=%?({_NAME})", found["rest"])):
            names = _OP_NAME.findall(bodies.get(fused[1], ""))
        op_name = _unescaped(names[-1]) if names else ""
        instructions[found["name"]] = Instruction(found["opcode"], op_name, _operand(found["rest"]))
    return instructions


def _computations(hlo: str) -> dict[str, str]:
    """The text of each, by its name."""
    _, *parts = _COMPUTATION.split(hlo)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _operand(operands: str) -> str:
    return found[1] if (found := re.search(rf"%({_NAME})", operands)) else ""


def _unescaped(text: str) -> str:
    """XLA escapes text as C does, with an octal escape for each byte outside ASCII."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]

    return re.sub(rb"\\([0-3][0-7]{2}|.)", byte, text.encode()).decode(errors="replace")


def parse_control_flow(hlo: str) -> Iterator[list[str]]:
    """For each loop and conditional, the instructions whose results must be in the same buffers.

    For a loop, these are the loop, its operand, its condition's and its body's parameter, and its
    body's root. For a conditional, they are the conditional and the root of each branch.
    """
    roots, parameters, callers = {}, {}, []
    for computation, body in _computations(hlo).items():
        for found in _INSTRUCTION.finditer(body):
            if found["root"]:
                roots[computation] = found["name"]
            if found["opcode"] == "parameter":
                parameters[computation] = found["name"]
            elif found["opcode"] in ("while", "conditional"):
                callers.append((found["name"], found["rest"]))
    for name, rest in callers:
        if loop := re.search(rf"({_NAME})\), condition=%?({_NAME}), body=%?({_NAME})", rest):
            operand, condition, body = loop.groups()
            tied = [operand, parameters.get(condition), parameters.get(body), roots.get(body)]
        else:
            branches = re.findall(rf"_computations?=(\{{[^}}]*|%?{_NAME})", rest)
            tied = [roots.get(branch) for branch in re.findall(_NAME, ",".join(branches))]
        yield [name, *filter(None, tied)]
