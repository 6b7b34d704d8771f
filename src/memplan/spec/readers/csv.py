"""Buffer traces in the CSV dialects of MiniMalloc and OmniMalloc."""

from collections.abc import Callable, Sequence

from memplan.core.errors import MAX_FAULTS, Fault, InputError, LimitError, Place, closest
from memplan.core.files import Source
from memplan.core.limits import MAX_TENSORS
from memplan.core.text import counted, quoted
from memplan.core.units import parse_bytes, parse_integer
from memplan.pool.request import PoolSpec, TensorRequest
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.readers import Reading, too_many_tensors
from memplan.spec.table import Table, cell_name

_COLUMNS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "begin", "start"), "lower"),
    **{
        name: name
        for name in ("name", "upper", "end", "size", "alignment", "offset", "gaps", "hint", "kind")
    },
    "pool": "pool",
}
_EXAMPLE = "id,lower,upper,size"


def is_trace(source: Source) -> bool:
    """Whether a file of unknown suffix has a trace's header."""
    try:
        return {"lower", "size"} <= Table(source, _COLUMNS, _EXAMPLE).columns.keys()
    except InputError:
        return False


def read(source: Source, options: ReadOptions) -> Reading:
    trace = _Trace(Table(source, _COLUMNS, _EXAMPLE))
    if source.data.count(b"\n") > MAX_TENSORS:  # count first: refusing should be quick
        rows = Table(source, _COLUMNS, _EXAMPLE).rows()
        if sum(1 for _ in zip(rows, range(MAX_TENSORS + 1), strict=False)) > MAX_TENSORS:
            raise too_many_tensors(Place(source.name))
    faults = trace.table.faults
    for line, cells in trace.table.rows():
        trace.add(line, cells)
        if len(faults) >= MAX_FAULTS:
            break
    if not trace.tensors and not faults:
        place = Place(source.name, trace.table.header_line)
        raise InputError("there are no rows below the header", "Add one row per buffer.", place)
    tensors = list(trace.tensors.values())
    names = dict.fromkeys(name for tensor in tensors for name in tensor.pools)
    pools = [*map(PoolSpec, names)] or [PoolSpec()]
    return Reading(Spec(source.stem, tensors, pools=pools, notes=trace.notes()), faults)


class _Trace:
    def __init__(self, table: Table) -> None:
        self.table, columns = table, table.columns
        if "upper" in columns and "end" in columns:
            raise InputError(
                "the header has both 'upper' and 'end'",
                "Keep one: 'upper' is the first step after a buffer's life, 'end' its last step.",
                Place(table.file, table.header_line),
            )
        self._id = "name" if "name" in columns and "id" not in columns else "id"
        self._stop = "end" if "end" in columns else "upper"
        table.require(self._id, "lower", self._stop, "size")
        self._optional = bool({"alignment", "offset", "gaps", "pool"} & columns.keys())
        self.tensors: dict[str, TensorRequest] = {}
        self._with_gaps: list[str] = []

    def add(self, line: int, cells: Sequence[str]) -> None:
        name, place = cell_name(cells[self.table.columns[self._id]]), Place(self.table.file, line)
        first = self._number(line, cells, "lower", _parse_step)
        stop = self._number(line, cells, self._stop, _parse_step)
        size = self._number(line, cells, "size", parse_bytes)
        if first is None or stop is None or size is None:
            return
        last = stop - (self._stop == "upper")
        if not name:
            fault = Fault("the buffer has no id", "Give each row an id of its own.", place)
        elif name in self.tensors:
            cause = f"duplicate id {quoted(name)}, first used at {self.tensors[name].place}"
            fault = Fault(cause, "Give each row an id of its own.", place)
        elif last < first:
            fault = Fault(
                f"{quoted(name)} is never live: it starts at {first}, with {self._stop} {stop}",
                "'upper' is the first step after a buffer's life; 'end' is its last step.",
                place,
            )
        else:
            orders = (first, last) if first < last else (first,)
            request = TensorRequest(name, size=size, orders=orders, place=place, continuous=True)
            self.tensors[name] = self._refined(request, line, cells) if self._optional else request
            return
        self.table.faults.append(fault)

    def _refined(self, request: TensorRequest, line: int, cells: Sequence[str]) -> TensorRequest:
        given = {name for name, i in self.table.columns.items() if cells[i].strip()}
        if "gaps" in given:
            self._with_gaps.append(request.name)
        if "pool" in given:
            request = request._replace(pools=(cell_name(cells[self.table.columns["pool"]]),))
        if "offset" in given:
            request = request._replace(offset=self._number(line, cells, "offset", parse_bytes))
        if "alignment" in given:
            alignment = self._number(line, cells, "alignment", parse_bytes)
            if alignment == 0:
                place = self.table.place(line, cells, "alignment")
                self.table.faults.append(Fault("the alignment is 0", "Use 1 or more.", place))
            request = request._replace(alignment=alignment)
        return request

    def _number(
        self, line: int, cells: Sequence[str], column: str, parse: Callable[[str], int]
    ) -> int | None:
        text = cells[self.table.columns[column]]
        if text.isdecimal() and len(text) < 19:
            return int(text)
        try:
            return parse(text)
        except InputError as error:
            cause, remedy, _ = error.faults[0]
            fault = Fault(f"{column}: {cause}", remedy, self.table.place(line, cells, column))
            if isinstance(error, LimitError):
                raise LimitError(*fault) from error
            self.table.faults.append(fault)
            return None

    def notes(self) -> list[Note]:
        notes = [
            Note(
                "ignored-column",
                "warning",
                f"Column {quoted(name)} is ignored. Did you mean '{to}'?",
            )
            for name in self.table.unknown
            if (to := closest(name, {"alignment", "offset"} - self.table.columns.keys()))
        ]
        if self._with_gaps:
            message = (
                f"Gaps in {counted(len(self._with_gaps), 'buffer')} are planned as occupied. "
                "The layout is safe, but a smaller one may exist."
            )
            notes.append(Note("gaps", "warning", message, tuple(self._with_gaps)))
        return notes


def _parse_step(text: str) -> int:
    if ":" in text:
        raise InputError(
            f"{quoted(text)} is a vector clock", "Give steps as single numbers on one timeline."
        )
    if (step := parse_integer(text)) < 0:
        raise InputError(f"{quoted(text)} is negative", "Count steps from 0.")
    return step
