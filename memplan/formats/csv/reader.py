"""Buffer traces in the CSV dialects of MiniMalloc and OmniMalloc."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from memplan.core.errors import Fault, InputError, LimitError, Place, closest
from memplan.core.files import Source
from memplan.core.limits import MAX_TENSORS
from memplan.core.text import counted, listed, quoted
from memplan.core.units import parse_bytes, parse_integer
from memplan.formats.base import Reading, too_many_tensors
from memplan.formats.text.table import Table, cell_name
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec, TensorRequest

_OPTIONAL = ("alignment", "offset", "pool", "gaps")
_COLUMNS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "begin", "start"), "lower"),
    **{name: name for name in ("name", "upper", "end", "size", "hint", "kind", *_OPTIONAL)},
    "size_bytes": "size",
    "align": "alignment",
}
_EXAMPLE = "id,lower,upper,size"
_SPEC = re.compile(r"\A\s*\{|^tensors *:", re.I | re.M)
_TOTALS = ("total", "totals", "sum", "grand total")
_ENDS = "'upper' is the first step after a buffer's life; 'end' is its last step."


def is_trace(source: Source) -> bool:
    """Whether a file of unknown suffix has a trace's header."""
    try:
        table = Table(source, _COLUMNS, _EXAMPLE)
    except InputError:
        return False
    return len(table.columns) > 2 and not _SPEC.search(source.text())


def read(source: Source, options: ReadOptions) -> Reading:
    trace = _Trace(Table(source, _COLUMNS, _EXAMPLE))
    if max(source.data.count(b"\n"), source.data.count(b"\r")) > MAX_TENSORS:
        rows = Table(source, _COLUMNS, _EXAMPLE).rows()  # count first: refusing should be quick
        if next(islice(rows, MAX_TENSORS, None), None):
            raise too_many_tensors(Place(source.name, trace.table.header_line))
    for line, cells in trace.table.rows():
        trace.add(line, cells)
    trace.check_total()
    tensors, faults = list(trace.tensors.values()), trace.table.faults
    if not tensors and not faults:
        place = Place(source.name, trace.table.header_line)
        raise InputError("there are no rows below the header", "Add one row per buffer.", place)
    names = dict.fromkeys(name for tensor in tensors for name in tensor.pools)
    pools = [*map(PoolSpec, names)] or [PoolSpec()]
    spec = Spec(source.stem, tensors, pools=pools, notes=list(trace.notes()))
    return Reading(spec, faults, trace.faulty)


class _Trace:
    def __init__(self, table: Table) -> None:
        self.table, columns = table, table.columns
        if "upper" in columns and "end" in columns:
            place = Place(table.file, table.header_line)
            raise InputError("the header has both 'upper' and 'end'", f"Keep one: {_ENDS}", place)
        self._id = "name" if "name" in columns and "id" not in columns else "id"
        self._stop = "end" if "end" in columns else "upper"
        table.require(self._id, "lower", self._stop, "size")
        self._optional = [column for column in _OPTIONAL if column in columns]
        self.tensors: dict[str, TensorRequest] = {}
        self.faulty: dict[str, Place] = {}
        self._with_gaps: list[str] = []

    def add(self, line: int, cells: Sequence[str]) -> None:
        faults, place = self.table.faults, Place(self.table.file, line)
        name, before = cell_name(cells[self.table.columns[self._id]]), len(faults)
        if not cells[self.table.columns["lower"]].strip() and name.lower() in _TOTALS:
            faults.append(_total_row(place))
            return
        if not name:
            faults.append(Fault("the buffer has no id", "Give each row an id of its own.", place))
        elif name in self.tensors or name in self.faulty:
            first_place = self.faulty.get(name) or self.tensors[name].place
            cause = f"duplicate id {quoted(name)}, first used at {first_place}"
            faults.append(Fault(cause, "Give each row an id of its own.", place))
        first = self._number(line, cells, "lower", _parse_step)
        stop = self._number(line, cells, self._stop, _parse_step)
        size = self._number(line, cells, "size", parse_bytes)
        last = stop - (self._stop == "upper")
        if last < first and stop >= 0:
            cause = f"{quoted(name)} is never live: it starts at {first}, with {self._stop} {stop}"
            faults.append(Fault(cause, _ENDS, place))
        orders = (first, last) if first < last else (first,)
        request = TensorRequest(name, size=size, orders=orders, place=place, continuous=True)
        if self._optional:
            request = self._refined(request, line, cells)
        if len(faults) == before:
            self.tensors[name] = request
        elif name not in self.tensors:
            self.faulty.setdefault(name, place)

    def _refined(self, request: TensorRequest, line: int, cells: Sequence[str]) -> TensorRequest:
        given = {c: cell for c in self._optional if (cell := cells[self.table.columns[c]].strip())}
        if "gaps" in given:
            self._with_gaps.append(request.name)
        return request._replace(
            pools=(cell_name(given["pool"]),) if "pool" in given else (),
            offset=self._number(line, cells, "offset", parse_bytes) if "offset" in given else None,
            alignment=(
                self._number(line, cells, "alignment", _parse_alignment)
                if "alignment" in given
                else None
            ),
        )

    def _number(
        self, line: int, cells: Sequence[str], column: str, parse: Callable[[str], int]
    ) -> int:
        """The cell's value; -1, and a fault, if it has none."""
        text = cells[self.table.columns[column]]
        if text.isdecimal() and len(text) < 19 and column != "alignment":
            return int(text)
        try:
            if not text.strip():
                raise InputError("the cell is empty", "Give a number, or remove the row.")
            return parse(text)
        except InputError as error:
            cause, remedy, _ = error.faults[0]
            fault = Fault(f"{column}: {cause}", remedy, self.table.place(line, cells, column))
            if isinstance(error, LimitError):
                raise LimitError(*fault) from error
            self.table.faults.append(fault)
            return -1

    def check_total(self) -> None:
        """A spreadsheet's last row may sum the columns, which would pass for one more buffer."""
        if len(self.tensors) > 2 and next(reversed(self.tensors)).lower() in _TOTALS:
            *rows, total = ((t.size, (t.orders or (0,))[0]) for t in self.tensors.values())
            if total == tuple(map(sum, zip(*rows, strict=True))):
                self.table.faults.append(_total_row(next(reversed(self.tensors.values())).place))

    def notes(self) -> Iterator[Note]:
        for name in self.table.unknown:
            if meant := closest(name, sorted({"alignment", "offset"} - self.table.columns.keys())):
                message = f"Column {quoted(name)} is ignored. Did you mean '{meant}'?"
                yield Note("ignored-column", "warning", message)
        if self._with_gaps:
            message = (
                f"Gaps in {counted(len(self._with_gaps), 'buffer')} are planned as occupied. "
                "The layout is safe, but a smaller one may exist."
            )
            yield Note("gaps", "warning", message, tuple(self._with_gaps))
        if hashed := tuple(name for name in self.tensors if name.startswith("#")):
            shown = listed([*map(quoted, hashed[:5])], total=len(hashed))
            message = f"'#' does not comment out a row, so the plan includes {shown}."
            yield Note("commented-row", "warning", message, hashed)
        if any(line.startswith("# pool_offset=") for line in self.table.titles):
            message = "Offsets and the peak count from the pool's base, without its pool_offset."
            yield Note("pool-offset", "info", message)


def _total_row(place: Place | None) -> Fault:
    return Fault("this row holds totals", "Remove it; if it is a buffer, rename it.", place)


def _parse_step(text: str) -> int:
    if ":" in text:
        raise InputError(
            f"{quoted(text)} is a vector clock", "Give steps as single numbers on one timeline."
        )
    if (step := parse_integer(text)) < 0:
        raise InputError(f"{quoted(text)} is negative", "Count steps from 0.")
    return step


def _parse_alignment(text: str) -> int:
    if alignment := parse_bytes(text):
        return alignment
    raise InputError("it is 0", "Use 1 or more; 1 means no constraint.")
