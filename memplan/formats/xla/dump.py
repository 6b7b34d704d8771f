"""One module's dump, read from all its files and checked for completeness."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.xla import text
from memplan.formats.xla.files import Module
from memplan.formats.xla.text import DUMP_AGAIN, Allocation, Instruction, Position, Uses


class Dump(NamedTuple):
    allocations: Sequence[Allocation]
    step_names: Mapping[int, str]
    ranges: Mapping[Position, tuple[int, int]]
    uses: Mapping[Position, Uses]
    """Empty if the list of used values is missing."""
    instructions: Mapping[str, Instruction]
    control_flow: Sequence[Sequence[str]]
    """As `parse_control_flow` gives it. Empty if the HLO text is missing."""


def read_dump(module: Module, assignment: Source) -> Dump:
    values = module.sibling("-buffer-assignment-values.txt") or assignment
    live_ranges = module.sibling("-live-range.txt") or assignment
    hlo = found.text() if (found := module.sibling(".txt")) else ""
    values_text = values.text()
    dump = Dump(
        text.parse_allocations(assignment.text(), assignment.name),
        *text.parse_live_ranges(live_ranges.text()),
        text.parse_uses(values_text),
        text.parse_instructions(hlo) or text.parse_instructions(values_text),
        list(text.parse_control_flow(hlo)),
    )
    total = text.parse_total(values_text)
    if not dump.ranges and (total is None or dump.allocations):
        raise _no_live_ranges(module, assignment, live_ranges)
    _check_assignment(dump, total, Place(assignment.name))
    for allocation in dump.allocations:
        _check_allocation(allocation, dump, Place(values.name), Place(live_ranges.name))
    return dump


def _no_live_ranges(module: Module, assignment: Source, live_ranges: Source) -> InputError:
    if live_ranges is not assignment:
        remedy = f"A program that is loaded from a cache has none. {DUMP_AGAIN}"
        return InputError("this file lists no live ranges", remedy, Place(live_ranges.name))
    if "\nUsed values:" in assignment.text():
        return _cut_short("it ends before the live ranges", Place(assignment.name))
    return InputError(
        "this buffer assignment comes without its live ranges",
        f"Keep XLA's file {quoted(f'{module.stem}-live-range.txt')} beside it. If XLA wrote none, "
        "add --xla_dump_buffer_assignment_analysis to XLA_FLAGS, and compile again."
        if Path(module.path).name.startswith(f"{module.stem}-")
        else "Give the dump's folder, with the files named as XLA wrote them.",
        Place(assignment.name),
    )


def _cut_short(sign: str, place: Place) -> InputError:
    return InputError(f"the file is cut short, or from another run: {sign}", DUMP_AGAIN, place)


def _check_assignment(dump: Dump, total: int | None, place: Place) -> None:
    """The heap comes last in its file, so a file that is cut short would give too small a one."""
    assigned = [value.defined_at for each in dump.allocations for value in each.values]
    if len(set(assigned)) < len(assigned):
        raise InputError("a value is assigned twice in this file", DUMP_AGAIN, place)
    if missing := (dump.uses or dump.ranges).keys() - assigned:
        raise _cut_short(f"it does not place {quoted(min(missing).instruction)}", place)
    found = sum(allocation.size for allocation in dump.allocations)
    if total not in (None, found):
        raise _cut_short(f"its allocations add up to {found:,} bytes, not {total:,}", place)


def _check_allocation(allocation: Allocation, dump: Dump, uses: Place, ranges: Place) -> None:
    if not allocation.values:
        raise _cut_short("this allocation holds no value", allocation.place)
    for value in allocation.values if allocation.is_heap else ():
        if dump.uses and value.defined_at not in dump.uses:
            raise _cut_short(f"it lacks the uses of {quoted(value.name)}", uses)
        first, last = dump.ranges.get(value.defined_at, (1, 0))
        if first > last:
            cause = f"there is no live range for {quoted(value.name)}, which is in the heap"
            remedy = f"memplan cannot plan without it. The file may be cut short. {DUMP_AGAIN}"
            raise InputError(cause, remedy, ranges)
        if value.offset + value.size > allocation.size:
            cause = f"{quoted(value.name)} ends past its allocation of {allocation.size:,} bytes"
            raise InputError(cause, DUMP_AGAIN, value.place)
