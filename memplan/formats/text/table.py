"""CSV tables as people save them: any separator, titles, blank rows; and as we write them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

from memplan.core.errors import MAX_GATHERED, Fault, InputError, Place, closest
from memplan.core.files import Source
from memplan.core.text import counted, listed, printable, quoted

_SEPARATORS = ",;\t| "
_TITLE_LINES = 100
_CUT_NUMBER = re.compile(r"(?:^|,)[1-9][0-9]{0,2}(?=,([0-9]{3}),)")
_UNSAFE = re.compile(r'[,"]|^[ #]| \Z|\\(?=u\{)')
_ESCAPE = re.compile(r"\\u\{((?:10|[0-9a-f])?[0-9a-f]{1,4})\}")


def cell_name(cell: str) -> str:
    """The name in a cell: `name_cell` undone, and the apostrophe before a formula removed."""
    name = cell.strip()
    if name.startswith("'") and name.lstrip("' ")[:1] in tuple("=+-@"):
        name = name[1:]
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), name) if "\\" in name else name


def cell_names(cells: Sequence[str]) -> list[str]:
    """`cell_name` of each."""
    joined = "".join(cells)
    return list(map(cell_name if "'" in joined or "\\" in joined else str.strip, cells))


def name_cell(name: str) -> str:
    r"""A name as a cell that needs no quotes, which MiniMalloc cannot read: `a,b` is `a\u{2c}b`."""
    if name.isprintable() and not _UNSAFE.search(name):
        return name
    unsafe = {match.start() for match in _UNSAFE.finditer(name)}
    return "".join(
        c if c.isprintable() and i not in unsafe else f"\\u{{{ord(c):x}}}"
        for i, c in enumerate(name)
    )


class Table:
    """The rows below the header, which is the first line that names enough known columns.

    `names` maps each accepted heading to the column it stands for.
    """

    def __init__(self, source: Source, names: Mapping[str, str], example: str) -> None:
        self.file, self._names, self._example = source.name, names, example
        self.faults: list[Fault] = []
        encoded = io.BytesIO(source.text().encode())  # a StringIO takes 4 times more memory
        self._lines = io.TextIOWrapper(encoded, "utf-8", newline="\n")
        top = list(islice(self._lines, _TITLE_LINES))
        self.header_line, self._separator = self._find_header(top)
        self.titles = top[: self.header_line - 1]
        """The lines above the header."""
        header = _cells(top[self.header_line - 1], self._separator)
        self._width = max(i for i, cell in enumerate(header) if cell.strip()) + 1
        self.columns: dict[str, int] = {}
        self.unknown: list[str] = []
        self._read_header(header)
        self._check_titles()

    def _find_header(self, lines: Sequence[str]) -> tuple[int, str]:
        most, best = 1, None
        for number, line in enumerate(lines, 1):
            for separator in _SEPARATORS:
                cells = list(filter(str.strip, _cells(line, separator)))
                known = sum(_heading(cell) in self._names for cell in cells)
                if known > most and (separator != " " or known == len(cells)):
                    most, best = known, (number, separator)
            if most > 2:
                break
        if best is None:
            raise InputError(
                "no header row was found", f"Start with: {self._example}", Place(self.file, 1)
            )
        return best

    def _read_header(self, cells: Sequence[str]) -> None:
        for i, cell in enumerate(cells):
            column = self._names.get(_heading(cell))
            if column in self.columns:
                raise InputError(
                    f"{quoted(cells[self.columns[column]])} and {quoted(cell)} are the same column",
                    "Remove one of them.",
                    Place(self.file, self.header_line),
                )
            if column:
                self.columns[column] = i
            elif cell.strip():
                self.unknown.append(_heading(cell))

    def _check_titles(self) -> None:
        """Sorting a sheet can move the header down, and the rows above it must not be lost."""
        for number, line in enumerate(self.titles, 1):
            cells = _cells(line, self._separator)
            if len(cells) >= self._width and _numbers_in(cells) > 2 and line[0] != "#":
                cause = f"this row stands above the header, which is on line {self.header_line}"
                self._fault(number, cause, "Move the header above all rows.")

    def require(self, *columns: str) -> None:
        if missing := [column for column in columns if column not in self.columns]:
            remedy = f"Use a header such as: {self._example}"
            if slip := closest(missing[0], self.unknown):
                remedy = f"If {quoted(slip)} is meant, rename it. {remedy}"
            elif self.unknown:
                remedy = f"{remedy}. memplan does not read {listed([*map(quoted, self.unknown)])}."
            cause = f"the header lacks {listed([*map(quoted, missing)])}"
            raise InputError(cause, remedy, Place(self.file, self.header_line))

    def cells_on(self, line: int) -> Sequence[str]:
        """Read one line again, for a fault's `place`."""
        return _cells(self._all_lines[line - 1], self._separator)

    @cached_property
    def _all_lines(self) -> list[str]:
        self._lines.seek(0)
        return list(self._lines)

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line and cells. A row that does not fit the header goes to `faults`."""
        self._lines.seek(0)
        below = islice(self._lines, self.header_line, None)
        reader = csv.reader(below, delimiter=self._separator, skipinitialspace=True)
        width, end = self._width, self.header_line
        lengths, padded = set[int](), []
        try:
            for cells in reader:
                line, end = end + 1, self.header_line + reader.line_num
                if len(cells) == width and line == end and cells[0][:1].isalnum():
                    lengths.add(width)
                    yield line, cells  # the usual row, spared the checks below
                elif not "".join(cells).strip() or _is_remark(cells):
                    continue
                elif end > line and self._holds_rows(cells):
                    self._fault(line, "a quote here runs over the rows below", "Close the quote.")
                elif len(cells) < width or "".join(cells[width:]).strip():
                    self._misfit(line, len(cells))
                else:
                    lengths.add(len(cells))
                    if len(cells) > width and (cut := self._cut_number(cells)):
                        padded.append((line, len(cells), cut))
                    yield line, cells
                if len(self.faults) >= MAX_GATHERED:
                    return
        except csv.Error as error:
            raise InputError(
                f"the row cannot be read: {error}",
                "Shorten the cell, or close its quote.",
                Place(self.file, end + 1),
            ) from error
        # Blank cells at a row's end are harmless, unless `1,024` has pushed them there.
        for line, length, cut in padded:
            if length > min(lengths) or cut.startswith("0"):
                self._misfit(line, length)

    def _cut_number(self, cells: Sequence[str]) -> str:
        """A cell that may be the last three digits of the number before it."""
        found = _CUT_NUMBER.findall(",".join(cells)) if self._separator == "," else []
        return str(min(found, default=""))

    def _misfit(self, line: int, length: int) -> None:
        self._fault(
            line,
            f"the row has {counted(length, 'cell')}, but the header has {self._width}",
            "Give one cell per column. Write 1024, not 1,024, and quote any name that holds the "
            "separator.",
        )

    def _holds_rows(self, cells: Sequence[str]) -> bool:
        lines = (line for cell in cells if "\n" in cell for line in cell.split("\n"))
        return any(line.count(self._separator) >= self._width - 1 > 0 for line in lines)

    def _fault(self, line: int, cause: str, remedy: str) -> None:
        self.faults.append(Fault(cause, remedy, Place(self.file, line)))

    def place(self, line: int, cells: Sequence[str], column: str) -> Place:
        before = cells[: self.columns[column]]
        return Place(self.file, line, sum(map(len, before)) + len(before) + 1)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:50_000]], delimiter=separator, skipinitialspace=True))


def _heading(cell: str) -> str:
    """`Buffer ID` and `Size (bytes)` become `buffer_id` and `size`."""
    plain = re.sub(r"[(\[](bytes?|b)[)\]]$", "", cell.strip().lower()).strip("# \ufeff")
    return re.sub(r"[\s-]+", "_", plain)


def _numbers_in(cells: Sequence[str]) -> int:
    return sum(cell.strip()[:1].isdecimal() for cell in cells)


def _is_remark(cells: Sequence[str]) -> bool:
    """A comment, or a Markdown code fence. `#3,0,1,64` is a row: an id may start with `#`."""
    return cells[0].startswith(("#", "```")) and not _numbers_in(cells[1:])


def render_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """None is an empty cell. Text that could be a formula gets a leading apostrophe."""
    chunk = io.StringIO()
    writer = csv.writer(chunk, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow([_guarded(cell) if isinstance(cell, str) else cell for cell in row])
        if chunk.tell() > 1 << 16:
            yield chunk.getvalue()
            chunk.seek(0)
            chunk.truncate()
    yield chunk.getvalue()


def _guarded(text: str) -> str:
    text = printable(text)
    return "'" + text if text.lstrip("' ").startswith(("=", "+", "-", "@")) else text
