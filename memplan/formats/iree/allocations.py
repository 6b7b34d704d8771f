"""What one function allocates: its packs, its lone buffers, and the order in which they go."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.limits import MAX_TENSORS
from memplan.formats.base import too_many_tensors
from memplan.formats.iree.log import MAKE_LOG, PACK, Function
from memplan.formats.iree.sizes import SSA_NAME, Size, Sizes

TRANSIENT = "transient"

_OPERATION = re.compile(r"( *)(?:(%[^=(]*) = )?\"?([a-z_]+\.[\w.]+)")
_CONTINUATION = re.compile(r" *(?:\[\d|\}\)|: |%[^ ]*<)")
"""The further lines of a pack, or of a `util.assume.int` of several values."""
_SLICE = re.compile(rf"\[(\d{{1,15}}), *(\d{{1,15}})\] = ({SSA_NAME})")
_RESOURCE = re.compile(rf"!stream\.resource<([\w*]+)>\{{({SSA_NAME})\}}")
_AWAITED = re.compile(r"\b(?:await|max)\(([^)]*)\)")
_WRITTEN = re.compile(rf" *(?:wo|rw) {SSA_NAME}\[({SSA_NAME}) for")


@dataclass
class Slice:
    first: int
    last: int
    """Both are included."""
    size_name: str
    size: Size
    place: Place
    writer: str = ""
    """The first dispatch that writes it."""


@dataclass(eq=False)
class Allocation:
    slices: list[Slice]
    is_pack: bool
    kind: str = TRANSIENT
    """IREE's word for its lifetime, such as `constant`; or `input`."""
    device: str = ""
    follows: frozenset["Allocation"] = field(default_factory=frozenset)
    """Those that are certain to be released before this one is allocated."""


class Allocations(NamedTuple):
    allocations: list[Allocation]
    symbols: list[str]


def find_allocations(function: Function, symbols: Mapping[str, int]) -> Allocations:
    walk = _Walk(symbols)
    for place, text in _statements(function):
        walk.visit(text, place)
    return Allocations(walk.allocations, walk.sizes.dimensions)


def _statements(function: Function) -> Iterator[tuple[Place, str]]:
    """Each line, together with those that continue it."""
    starts = [i for i, line in enumerate(function.lines) if not _CONTINUATION.match(line)]
    for start, stop in zip(starts, [*starts[1:], len(function.lines)], strict=False):
        place = function.place._replace(line=function.place.line + 1 + start)
        yield place, "\n".join(function.lines[start:stop])


def _results(text: str, place: Place) -> list[str]:
    """`%4:2` names `%4#0` and `%4#1`."""
    names: list[str] = []
    for name, count in re.findall(r"(%[\w$.-]+)(?::(\d{1,18}))?", text):
        if len(names) + int(count or 1) > MAX_TENSORS:
            raise too_many_tensors(place)
        names += [f"{name}#{i}" for i in range(int(count))] if count else [name]
    return names


class _Walk:
    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.sizes, self.allocations = Sizes(symbols), list[Allocation]()
        self._packs: dict[str, Allocation] = {}
        """By the name of their total size, until they are allocated."""
        self._slices: dict[str, Slice] = {}
        """By the name of their offset."""
        self._dispatch = ""
        # The order of releases is followed only in the code that runs once, from the top down.
        self._is_in_first_block = True
        self._resources: dict[str, Allocation] = {}
        self._released_at = defaultdict[str, frozenset[Allocation]](frozenset)
        """By timepoint, the allocations that are released when it is reached."""
        self._released = frozenset[Allocation]()
        """Those whose release the host has waited for."""

    def visit(self, text: str, place: Place) -> None:
        if text.startswith("^"):
            self._is_in_first_block = False
        elif (written := _WRITTEN.match(text)) and (piece := self._slices.get(written[1])):
            piece.writer = piece.writer or self._dispatch
        elif found := _OPERATION.match(text):
            results, operation = _results(found[2] or "", place), found[3]
            rest, allocation = text[found.end() :], None
            self.sizes.define(results, operation, rest)
            for name in results:
                self._slices.pop(name, None)
            if operation == PACK:
                self._add_pack(results, rest, place)
            elif operation in ("stream.resource.alloca", "stream.resource.alloc"):
                allocation = self._allocate(rest, place)
            elif operation == "stream.tensor.import":
                self._allocate(rest, place).kind = "input"
            elif operation == "stream.cmd.dispatch":
                entry = re.search(r"::@([\w$.-]+)(?![\w$.-]*::)", rest)
                self._dispatch = entry[1] if entry else ""
            if self._is_in_first_block and len(found[1]) <= 2 and results:
                self._follow_releases(results, operation, rest, allocation)

    def _add_pack(self, results: list[str], rest: str, place: Place) -> None:
        """It counts as transient unless an allocation says otherwise."""
        slices = [
            Slice(int(first), int(last), name, self.sizes[name], place._replace(line=number))
            for number, line in enumerate(rest.split("\n"), place.line)
            for first, last, name in _SLICE.findall(line)
        ]
        if len(results) != len(slices) + 1 or any(each.first > each.last for each in slices):
            raise InputError("this pack does not list a range for each result", MAKE_LOG, place)
        if "offset(" in rest:
            cause = "this pack starts at an offset into other memory, which memplan cannot count"
            raise InputError(cause, "Write its slices as a CSV trace.", place)
        self._packs[results[0]] = pack = Allocation(slices, is_pack=True)
        self._slices.update(zip(results[1:], slices, strict=True))
        self.allocations.append(pack)

    def _allocate(self, rest: str, place: Place) -> Allocation:
        """Old releases allocate several buffers in one operation."""
        if not (resources := _RESOURCE.findall(rest)):
            raise InputError("this allocation gives no size", MAKE_LOG, place)
        for kind, size in resources:
            if size in self._packs:
                allocation = self._packs.pop(size)
            else:
                allocation = Allocation([Slice(0, 0, size, self.sizes[size], place)], is_pack=False)
                self.allocations.append(allocation)
            allocation.kind = TRANSIENT if kind == "*" else kind
            allocation.device = device[0] if (device := re.search(r" on\([^)]*\)", rest)) else ""
        return allocation

    def _follow_releases(
        self, results: list[str], operation: str, rest: str, allocation: Allocation | None
    ) -> None:
        awaited = re.findall(SSA_NAME, " ".join(_AWAITED.findall(rest)))
        released = frozenset[Allocation]().union(*(self._released_at[name] for name in awaited))
        operands = re.findall(SSA_NAME, rest)
        if allocation:
            self._resources[results[0]] = allocation
            allocation.follows = released | self._released
        elif operation == "stream.resource.dealloca":
            released |= {self._resources[name] for name in operands if name in self._resources}
        elif operation == "stream.timepoint.await" and operands:
            self._released |= self._released_at[operands[0]]
        self._released_at[results[-1]] = released
