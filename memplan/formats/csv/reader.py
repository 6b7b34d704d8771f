"""Buffer traces in the CSV dialects of MiniMalloc and OmniMalloc."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress, islice
from operator import itemgetter
from typing import Any

import numpy as np

from memplan.core.columns import ABSENT, Columns, Ints, Numbers, Ragged, Sparse, integers
from memplan.core.errors import MAX_GATHERED, Fault, InputError, LimitError, Place, closest
from memplan.core.files import Source
from memplan.core.limits import INT_LIMIT, MAX_TENSORS
from memplan.core.text import listed, quoted
from memplan.core.units import parse_bytes, parse_integer
from memplan.formats.base import EMPTY, Reading, too_many_tensors
from memplan.formats.csv.cells import parse_gaps, parse_trails
from memplan.formats.text.table import Table, cell_name, cell_names
from memplan.pool.boxes import Box
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.tensors import PoolSpec, Requests, TensorRequest

_OPTIONAL = ("alignment", "offset", "pool", "gaps", "trail", "pool_base")
_COLUMNS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "begin", "start"), "lower"),
    **dict.fromkeys(("first", "first_use", "first_step"), "first"),
    **dict.fromkeys(("last", "last_use", "last_step"), "last"),
    **dict.fromkeys(("tensor", "tensor_name"), "tensor"),
    **dict.fromkeys(("size", "size_bytes"), "size"),
    **dict.fromkeys(("bytes", "nbytes"), "bytes"),
    **{name: name for name in ("name", "upper", "end", "hint", "kind", "extent", "shares")},
    **{name: name for name in _OPTIONAL},
    "align": "alignment",
}
_REQUIRED = (
    ("id", "name", "tensor"),
    ("lower", "first"),
    ("upper", "end", "last"),
    ("size", "bytes"),
)
"""A trace needs one column of each kind. Where it has several, the earliest here is read."""
_REPORT_COLUMNS = {"first", "last", "extent", "shares"}
_EXAMPLE = "id,lower,upper,size"
_SPEC = re.compile(r"\A\s*\{|^tensors *:", re.I | re.M)
_TOTALS = ("total", "totals", "sum", "grand total")
_ENDS = "'upper' is the first step after a buffer's life; 'end' or 'last' is its last step."


def is_trace(source: Source) -> bool:
    """Whether a file of unknown suffix has a trace's header."""
    try:
        table = Table(source, _COLUMNS, _EXAMPLE)
    except InputError:
        return False
    return len(table.columns) > 2 and not _SPEC.search(source.text())


def read(source: Source, options: ReadOptions) -> Reading:
    table = Table(source, _COLUMNS, _EXAMPLE)
    header = Place(source.name, table.header_line)
    if "upper" in table.columns and "end" in table.columns:
        raise InputError("the header has both 'upper' and 'end'", f"Keep one: {_ENDS}", header)
    chosen = [next(filter(table.columns.__contains__, kind), kind[0]) for kind in _REQUIRED]
    if chosen[-1] not in table.columns and {"shape", "dims"}.intersection(table.unknown):
        remedy = "Add a 'size' column in bytes. To give shapes and dtypes, write a YAML spec."
        raise InputError("the header lacks 'size'", remedy, header)
    table.require(*chosen)
    trace = _Trace(table, *chosen)
    tensors = trace.tensors()
    pools = trace.pools(tensors)
    if table.faults:
        return Reading(Spec(source.stem, ()), table.faults, options.keep)
    if not tensors:
        return Reading(Spec(source.stem, (), notes=[EMPTY]))
    return Reading(Spec(source.stem, tensors, pools=pools, notes=list(trace.notes())))


class _Trace:
    """A trace's rows, read a column at a time. What is wrong goes to the table's faults."""

    def __init__(self, table: Table, id_column: str, start: str, stop: str, size: str) -> None:
        self._table, self._start, self._stop, self._size = table, start, stop, size
        rows = table.rows()
        if table.columns.keys() >= _REPORT_COLUMNS:
            rows, self._size = _buffers_in_report(table), "extent"
        lines, cells, known = [], list[str](), itemgetter(*table.columns.values())
        for line, row in islice(rows, MAX_TENSORS + 1):
            lines.append(line)
            cells += known(row)
        if len(lines) > MAX_TENSORS:
            raise too_many_tensors(Place(table.file, table.header_line))
        self._lines, width = integers(lines), len(table.columns)
        self._cells = {column: cells[at::width] for at, column in enumerate(table.columns)}
        self._names = cell_names(self._cells[id_column])
        self._place = partial(Place, table.file)
        self._totals: set[int] = set()
        """The rows that sum the others up, of which nothing more is said."""

    def tensors(self) -> Requests:
        stop_column = self._stop
        names, cells, count = self._names, self._cells, len(self._names)
        for row, lower in enumerate(cells[self._start]):
            if not lower.strip() and names[row].lower() in _TOTALS:
                self._refuse_total(row)
        self._check_names()
        first, stop = (self._numbers(column, _parse_step) for column in (self._start, stop_column))
        size, last = self._numbers(self._size, parse_bytes), stop - (stop_column == "upper")
        for row in np.flatnonzero((last < first) & (stop >= 0))[:MAX_GATHERED].tolist():
            ends = f"it starts at {first[row]}, and its '{stop_column}' is {stop[row]}"
            self._fault(row, f"{quoted(names[row])} is never live: {ends}", _ENDS)
        # A spreadsheet's last row may sum the columns, which would pass for one more buffer.
        is_total = count > 2 and names[-1].lower() in _TOTALS
        if is_total and all(sum(column[:-1].tolist()) == column[-1] for column in (size, first)):
            self._refuse_total(count - 1)

        optional: dict[str, Sequence[Any]] = {
            column: Numbers(self._numbers(column, parse, may_be_empty=True))
            for column, parse in (("offset", parse_bytes), ("alignment", _parse_alignment))
            if column in cells
        }
        if "pool" in cells:
            pools = cells["pool"]
            named = {cell: (cell_name(cell),) if cell.strip() else () for cell in set(pools)}
            optional["pools"] = list(map(named.get, pools))
        if "gaps" in cells and not self._table.faults:
            optional["gaps"] = self._lists(
                "gaps",
                lambda row, cell: parse_gaps(
                    cell,
                    Box(first.item(row), last.item(row), 0, size.item(row)),
                    stop_column != "upper",
                ),
            )
        if "trail" in cells:
            optional["trail"] = self._lists("trail", lambda _, cell: parse_trails(cell))
        is_step = np.column_stack([np.ones(count, dtype=bool), first < last])
        return Columns(
            TensorRequest,
            name=names,
            size=Numbers(size),
            orders=Ragged(np.column_stack([first, last])[is_step], is_step.sum(axis=1)),
            place=Numbers(self._lines, self._place),
            continuous=Sparse(count, True, {}),
            **optional,
        )

    def pools(self, tensors: Requests) -> list[PoolSpec]:
        wanted = tensors.column("pools")
        names = [*dict.fromkeys(wanted[row][0] for row in tensors.where("pools"))]
        names = names or [PoolSpec().name]
        bases: dict[str, int] = {}
        if "pool_base" in self._cells:
            given = self._numbers("pool_base", parse_bytes, may_be_empty=True)
            for row in np.flatnonzero(given >= 0).tolist():
                name = (wanted[row] or names)[0]
                if bases.setdefault(name, given.item(row)) != given[row]:
                    cause = f"pool {quoted(name)} has the base {bases[name]} in an earlier row"
                    self._fault(row, cause, "Give every row of a pool the same 'pool_base'.")
                    break
        return [PoolSpec(name, base=bases.get(name, 0)) for name in names]

    def _lists(self, column: str, parse: Callable[[int, str], tuple[Any, ...]]) -> Sequence[Any]:
        """The values of a column that is blank in most rows."""
        cells, found = self._cells[column], {}
        for row in compress(range(len(cells)), map(str.strip, cells)):
            try:
                found[row] = parse(row, cells[row])
            except InputError as error:
                self._report(row, column, error)
                if len(self._table.faults) >= MAX_GATHERED:
                    break
        return Sparse(len(cells), (), found)

    def _report(self, row: int, column: str, error: InputError) -> None:
        table, (cause, remedy, _) = self._table, error.faults[0]
        line = self._lines.item(row)
        place = table.place(line, table.cells_on(line), column)
        if isinstance(error, LimitError):
            raise LimitError(f"{column}: {cause}", remedy, place) from error
        table.faults.append(Fault(f"{column}: {cause}", remedy, place))

    def _fault(self, row: int, cause: str, remedy: str) -> None:
        if row not in self._totals:
            self._table.faults.append(Fault(cause, remedy, self._place(self._lines.item(row))))

    def _refuse_total(self, row: int) -> None:
        self._fault(row, "this row holds totals", "Remove it; if it is a buffer, rename it.")
        self._totals.add(row)

    def _check_names(self) -> None:
        if len(set(self._names)) == len(self._names) and all(self._names):
            return
        seen: dict[str, int] = {}
        wrong = ((i, n) for i, n in enumerate(self._names) if not n or seen.setdefault(n, i) != i)
        for row, name in islice(wrong, MAX_GATHERED):
            cause = "the buffer has no id"
            if name:
                place = self._place(self._lines.item(seen[name]))
                cause = f"duplicate id {quoted(name)}, first used at {place}"
            self._fault(row, cause, "Give each row an id of its own.")

    def _numbers(
        self, column: str, parse: Callable[[str], int], may_be_empty: bool = False
    ) -> Ints:
        """The cells' values. A cell that has none gives `ABSENT`."""
        cells, table = self._cells[column], self._table
        values = _plain_numbers(cells)
        if column == "alignment":
            values[values == 0] = ABSENT
        most = len(table.faults) + MAX_GATHERED
        for row in np.flatnonzero(values == ABSENT).tolist():  # not a plain number
            try:
                if cells[row].strip():
                    values[row] = parse(cells[row])
                elif not may_be_empty and row not in self._totals:
                    raise InputError("the cell is empty", "Give a number, or remove the row.")
            except InputError as error:
                self._report(row, column, error)
                if len(table.faults) >= most:
                    values[row:] = ABSENT
                    break
        return values

    def notes(self) -> Iterator[Note]:
        for name in self._table.unknown:
            if meant := closest(name, sorted({"alignment", "offset"} - self._table.columns.keys())):
                message = f"Column {quoted(name)} is ignored. Did you mean '{meant}'?"
                yield Note("ignored-column", "warning", message)
        for kind in _REQUIRED[1:]:
            present = [column for column in kind if column in self._table.columns]
            for ignored in present[1:]:
                message = f"Column '{ignored}' is ignored, because '{present[0]}' is read instead."
                yield Note("ignored-column", "warning", message)
        if hashed := tuple(name for name in self._names if name[0] == "#"):
            shown = listed([*map(quoted, hashed[:5])], total=len(hashed))
            message = f"'#' does not comment out a row, so the plan includes {shown}."
            yield Note("commented-row", "warning", message, hashed)
        if any(line.startswith("# pool_offset=") for line in self._table.titles):
            message = (
                "The pool_offset is ignored: offsets and the peak count from the pool's start."
            )
            yield Note("pool-offset", "info", message)


def _buffers_in_report(table: Table) -> Iterator[tuple[int, Sequence[str]]]:
    """The rows of `analyze --format csv` that own memory. Each covers its whole group."""
    first, last, shares = (table.columns[column] for column in ("first", "last", "shares"))
    for line, row in table.rows():
        if (row[first] + row[last]).strip() and not row[shares].strip():
            yield line, row


def _plain_numbers(cells: Sequence[str]) -> Ints:
    """The value of each cell that holds only digits, of any script; `ABSENT` for the others."""
    if (digits := "".join(cells)).isascii() and digits.isdecimal() and all(cells):
        numbers = np.fromstring(" ".join(cells), np.int64, sep=" ")  # it saturates
        return np.where(numbers < INT_LIMIT, numbers, ABSENT)
    return integers(int(cell) if cell.isdecimal() and len(cell) < 19 else ABSENT for cell in cells)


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
    raise InputError("the value is 0", "Use 1 or more; 1 means no constraint.")
