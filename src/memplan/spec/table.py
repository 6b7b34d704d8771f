"""CSV tables as spreadsheets and people save them: any separator, titles, blank rows."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from memplan.core.errors import Fault, InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted

_SEPARATORS = ",;\t| "
_TITLE_LINES = 100
_UNSAFE = re.compile(r'[,"]|^[ #]| \Z|\\(?=u\{)')
_ESCAPE = re.compile(r"\\u\{((?:10|[0-9a-f])?[0-9a-f]{1,4})\}")


def _heading(cell: str) -> str:
    """`Buffer ID` and `Size (bytes)` become `buffer_id` and `size`."""
    plain = re.sub(r"[(\[](bytes?|b)[)\]]$", "", cell.strip().lower()).strip("# \ufeff")
    return re.sub(r"[\s-]+", "_", plain)


def cell_name(cell: str) -> str:
    """The name in a cell: `name_cell` undone, and the apostrophe before a formula removed."""
    name = cell.strip()
    if name[:1] == "'" and name.lstrip("' ")[:1] in tuple("=+-@"):
        name = name[1:]
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), name) if "\\" in name else name


def name_cell(name: str) -> str:
    """A name as a cell that needs no quotes, which MiniMalloc cannot read: `a,b` is `a\\u{2c}b`."""
    if name.isprintable() and not _UNSAFE.search(name):
        return name
    unsafe = {match.start() for match in _UNSAFE.finditer(name)}
    return "".join(
        c if c.isprintable() and i not in unsafe else f"\\u{{{ord(c):x}}}"
        for i, c in enumerate(name)
    )


class Table:
    """The rows below the first line that names at least two known columns.

    `names` maps each accepted heading to the column it stands for.
    """

    def __init__(self, source: Source, names: Mapping[str, str], example: str) -> None:
        self.file, self._example = source.name, example
        self.faults: list[Fault] = []
        self._stream = io.StringIO(source.text())
        self.header_line, self._separator, cells = self._find_header(names)
        self._width = max(i for i, cell in enumerate(cells) if cell.strip()) + 1
        self.columns: dict[str, int] = {}
        self.unknown: list[str] = []
        for i, cell in enumerate(cells):
            column = names.get(_heading(cell))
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

    def _find_header(self, names: Mapping[str, str]) -> tuple[int, str, list[str]]:
        best: tuple[int, int, int, str, list[str]] = (1, 0, 0, "", [])
        for number, line in enumerate(islice(iter(self._stream.readline, ""), _TITLE_LINES), 1):
            for separator in _SEPARATORS:
                cells = next(
                    csv.reader([line[:50_000]], delimiter=separator, skipinitialspace=True)
                )
                known = sum(_heading(cell) in names for cell in cells)
                if known > best[0] and (separator != " " or known == len(cells)):
                    best = known, self._stream.tell(), number, separator, cells
        if not best[2]:
            raise InputError(
                "no header row was found", f"Start with: {self._example}", Place(self.file, 1)
            )
        self._stream.seek(best[1])
        return best[2:]

    def require(self, *columns: str) -> None:
        if missing := [quoted(column) for column in columns if column not in self.columns]:
            found = f" (unknown: {listed([*map(quoted, self.unknown)])})" if self.unknown else ""
            raise InputError(
                f"the header lacks {listed(missing)}{found}",
                f"Use a header such as: {self._example}",
                Place(self.file, self.header_line),
            )

    def rows(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line and cells. Rows of the wrong length go to `faults`."""
        reader = csv.reader(self._stream, delimiter=self._separator, skipinitialspace=True)
        try:
            for cells in reader:
                line = self.header_line + reader.line_num
                if not "".join(cells).strip():
                    continue
                if len(cells) == self._width or (
                    len(cells) > self._width and not "".join(cells[self._width :]).strip()
                ):
                    yield line, cells
                elif not cells[0].startswith("#"):
                    self.faults.append(
                        Fault(
                            f"the row has {len(cells)} cells, and the header {self._width}",
                            "Give one cell per column. Write 1024, not 1,024, and quote any name "
                            "that holds the separator.",
                            Place(self.file, line),
                        )
                    )
        except csv.Error as error:
            raise InputError(
                f"the row cannot be read: {error}",
                "Look for a quote that is never closed.",
                Place(self.file, self.header_line + reader.line_num),
            ) from error

    def place(self, line: int, cells: Sequence[str], column: str) -> Place:
        before = cells[: self.columns[column]]
        return Place(self.file, line, sum(map(len, before)) + len(before) + 1)
