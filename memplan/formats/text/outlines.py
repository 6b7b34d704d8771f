"""Reading a long list of like entries without an event for each of its values.

An entry's *outline* is its text with every word cut down to `x`: `- {name: fc1, dims: [8, 64]}` has
the outline `- {x: x, x: [x, x]}`. No word means anything to YAML's syntax, so libyaml parses each
distinct outline once, and that says where the keys and values lie in every entry that has it.

Where the lists are is only guessed here. The parser is given the first entry of each run and blanks
for the others, and a run counts only if the parser finds that entry in the expected list.
"""

import marshal
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from memplan.core.columns import Ints, integers
from memplan.core.limits import MAX_RANK
from memplan.formats.text.positions import Cursor, position_at
from memplan.formats.text.spans import Spans
from memplan.formats.text.syntax import events_of
from memplan.formats.text.tree import BATCH_ENTRIES, NULLS, Batch

_LONGEST_ENTRY = 1000
"""YAML limits the length of a key, which an outline does not show."""
_MOST_OUTLINES = 4096
_CHUNK = 1 << 16
_OTHER_BREAKS_AND_NON_TEXT = re.compile("[\x80-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_SYMBOLS = {
    yaml.ScalarEvent: "x",
    yaml.MappingStartEvent: "{",
    yaml.MappingEndEvent: "}",
    yaml.SequenceStartEvent: "[",
    yaml.SequenceEndEvent: "]",
}
_ENTRY = rf"\{{(?:xx|x\[x{{0,{MAX_RANK}}}\])+\}}"
_SIMPLE = rf"\[{_ENTRY}x\]|\{{x{_ENTRY}xx\}}"
"""The events of one entry that a batch can hold, and of a last one that only marks its end."""


class Run(NamedTuple):
    """A batch of entries. The parser need not see those after the first: text[start:stop]."""

    batch: Batch
    start: int
    stop: int
    keys: list[str]
    nodes: int


class _Outline(NamedTuple):
    """Where an entry's parts are, counted in the characters of its outline."""

    scalars: Ints
    """The start and the stop of each, in turn."""
    containers: Ints
    """The start of its mapping, then of each list."""
    fields: list[tuple[int, int | None]]
    """Among the scalars, each key; and if its value is a list, where that stops."""


class _List(NamedTuple):
    """What must stand around an entry of a list or mapping, for it to be parsed on its own."""

    opening: str
    closing: str
    is_mapping: bool


class _Store:
    """One block for all the batches. Apart, they would leave the heap in holes when they go."""

    def __init__(self, size: int) -> None:
        self._free = np.empty(size, dtype=np.uint8).data  # pages count only once they are written

    def keep(self, packed: bytes) -> bytes | memoryview:
        if len(packed) > len(self._free):
            return packed
        kept, self._free = self._free[: len(packed)], self._free[len(packed) :]
        kept[:] = packed
        return kept


def find_runs(text: str, long_lists: Collection[str]) -> dict[tuple[int, int], Run]:
    """The runs under these top-level keys, by the positions of their list and first entry."""
    runs: dict[tuple[int, int], Run] = {}
    if not long_lists or len(text) < 8 * BATCH_ENTRIES:
        return runs
    if not text.isascii() and _OTHER_BREAKS_AND_NON_TEXT.search(text):
        return runs
    keys = "|".join(long_lists)
    heading = re.compile(rf'(?:^(?:{keys})|"(?:{keys})") *:(?:[ \n]++|#.*+)*+', re.M)
    cursor, store, stop = Cursor(text), _Store(2 * len(text)), 0
    while found := heading.search(text, stop):
        line, column = cursor.line_and_column(found.end())
        kind, starts, stop = _entries(text, found.end(), column)
        outline = cache(partial(_parse_outline, kind))
        for first in range(0, len(starts) - BATCH_ENTRIES, BATCH_ENTRIES):
            own = starts[first : first + BATCH_ENTRIES + 1]
            if outline.cache_info().currsize > _MOST_OUTLINES:
                break
            if run := _read_run(text, own, kind, outline, cursor, store):
                runs[position_at(line, column), run.batch.positions[0]] = run
    return runs


def abridged(text: str, runs: Collection[Run]) -> Iterator[str]:
    """The text in pieces, with the runs blanked out. All else keeps its line and column."""
    done = 0
    for start, stop in (*((run.start, run.stop) for run in runs), (len(text), len(text))):
        yield from (text[at : min(at + _CHUNK, start)] for at in range(done, start, _CHUNK))
        last_line = max(text.rfind("\n", start, stop) + 1, start)
        if start < stop:
            yield "\n" * text.count("\n", start, stop) + " " * (stop - last_line)
        done = stop


def _entries(text: str, at: int, column: int) -> tuple[_List, Ints, int]:
    """For the container at `at`: its kind, where its entries seem to start, and where it ends."""
    if (bracket := text[at : at + 1]) in ("[", "{"):
        kind = _List(bracket, "x]" if bracket == "[" else "x: x}", bracket == "{")
        first, between, end = at + 1, r"\}\s*,\s*", rf"\}}[\s,]*\{kind.closing[-1]}"
    else:
        kind = _List(
            " " * min(column, _LONGEST_ENTRY), "- x" if bracket == "-" else "x: x", bracket != "-"
        )
        first, between, end = at, rf"\n {{{len(kind.opening)}}}(?=[^\s#])", r"\n[^\s#-]"
    stop = found.start() if (found := re.compile(end).search(text, at)) else len(text)
    later = map(re.Match.end, re.compile(between).finditer(text, first, stop))
    return kind, np.append(first, integers(later)), stop


def _read_run(
    text: str,
    starts: Ints,
    kind: _List,
    parse: Callable[[bytes], _Outline | None],
    cursor: Cursor,
    store: _Store,
) -> Run | None:
    """The entries between these offsets, if all are simple."""
    if np.diff(starts).max() > _LONGEST_ENTRY:
        return None
    start, second, stop = starts[[0, 1, -1]].tolist()
    text = text[start:stop]
    encoding, unit = ("ascii", "u1") if text.isascii() else ("utf-32-le", "<u4")
    codes = np.frombuffer(text.encode(encoding), unit)
    whole, offsets = _outline_of(codes)
    edges = np.searchsorted(offsets, starts - start)
    alike: defaultdict[bytes, list[int]] = defaultdict(list)
    for row, (a, b) in enumerate(pairwise(edges.tolist())):
        alike[whole[a:b]].append(row)

    line, column = cursor.line_and_column(start)
    line_starts = np.append(-column, np.flatnonzero(codes == ord("\n")) + 1)
    table = _Table(len(starts) - 1)
    for written, rows in alike.items():
        if (outline := parse(written)) is None:
            return None
        bases = edges[rows][:, np.newaxis]
        spans = offsets[bases + outline.scalars].reshape(-1, 2)
        containers = offsets[bases + outline.containers].T
        lines = np.searchsorted(line_starts, containers, side="right") - 1
        positions = position_at(line + lines, containers - line_starts[lines]).tolist()
        if not table.fill(rows, outline, Spans(codes, *spans.T).tolist(), positions):
            return None
    names = table.names if kind.is_mapping else []
    keys = [*table.columns, *names]
    if "<<" in keys or len(set(names)) < len(names) or table.has_repeated_key():
        return None
    batch = Batch(names or None, table.positions, set(table.columns), store.keep(table.packed()))
    return Run(batch, second, stop, keys, table.nodes)


class _Table:
    """The columns of a batch, filled in for the rows of one outline at a time."""

    def __init__(self, count: int) -> None:
        self.names, self.positions = [""] * count, [0] * count
        self.columns: defaultdict[str, list[Any]] = defaultdict(lambda: [None] * count)
        self._list_positions: defaultdict[str, list[int]] = defaultdict(lambda: [0] * count)
        self.nodes = self._cells = 0

    def fill(
        self, rows: list[int], outline: _Outline, scalars: list[str], positions: list[list[int]]
    ) -> bool:
        """`scalars` go row by row, `positions` container by container. False if any is a null."""
        width, lists = len(outline.scalars) // 2, iter(positions[1:])
        for row, name, position in zip(rows, scalars[::width], positions[0], strict=True):
            self.names[row], self.positions[row] = name, position
        for at, stop in outline.fields:
            keys = scalars[at::width]
            if stop is None:
                if not NULLS.isdisjoint(values := scalars[at + 1 :: width]):
                    return False
                _put(self.columns, keys, rows, values)
            else:
                items = zip(*(scalars[item::width] for item in range(at + 1, stop)), strict=True)
                _put(self.columns, keys, rows, list(items) or [()] * len(rows))
                _put(self._list_positions, keys, rows, next(lists))
        self.nodes += len(scalars) + len(rows) * len(positions)
        self._cells += len(rows) * len(outline.fields)
        return True

    def has_repeated_key(self) -> bool:
        return sum(len(own) - own.count(None) for own in self.columns.values()) < self._cells

    def packed(self) -> bytes:
        lists = {key: [*filter(None, self._list_positions[key])] for key in self.columns}
        return marshal.dumps((dict(self.columns), lists))


def _put(columns: dict[str, list[Any]], keys: list[str], rows: list[int], cells: list[Any]) -> None:
    if keys.count(keys[0]) == len(column := columns[keys[0]]):
        column[:] = cells
    else:
        for key, row, cell in zip(keys, rows, cells, strict=True):
            columns[key][row] = cell


def _outline_of(codes: NDArray[Any]) -> tuple[bytes, Ints]:
    """A text's outline, and the offset in the text of each of its characters."""
    is_word = ((codes | 32) - ord("a") < 26) | (codes - ord("/") < 11)  # "/" precedes the digits
    is_word |= (codes == ord("_")) | (codes > 127)
    is_word[1:] |= is_word[:-1] & (codes[1:] - ord("-") < 2)  # a dash or a dot that follows a word
    offsets = np.flatnonzero(np.append(True, ~(is_word[1:] & is_word[:-1])))
    outline = codes + is_word * (ord("x") - codes)
    return outline[offsets].astype(np.uint8).tobytes(), offsets


def _parse_outline(kind: _List, outline: bytes) -> _Outline | None:
    """None unless it is one simple entry, whose scalars are all as they are written."""
    text = kind.opening + outline.decode() + kind.closing
    try:
        events = list(events_of(text))[2:-2]
    except yaml.YAMLError:
        return None
    symbols = "".join(_SYMBOLS.get(type(event), "?") for event in events)
    if not re.fullmatch(_SIMPLE, symbols):
        return None
    closing = events[-2 - kind.is_mapping].start_mark.index
    if closing != len(text) - len(kind.closing.lstrip("- ")):
        return None
    scalars: list[int] = []
    containers = []
    for event, symbol in zip(events[1 : -2 - kind.is_mapping], symbols[1:], strict=False):
        start, stop = event.start_mark.index, event.end_mark.index
        if symbol in "x[{" and (event.anchor or event.tag):
            return None
        if symbol == "x":
            quote = event.style in ("'", '"')
            if not event.value or event.value != text[start + quote : stop - quote]:
                return None
            scalars += start + quote, stop - quote
        elif symbol in "[{":
            containers.append(start)
    fields: list[tuple[int, int | None]] = []
    at = int(kind.is_mapping)
    for value in re.findall(r"x(x|\[x*\])", symbols[2 + at : -2 - at]):
        stop = at + 1 + value.count("x")
        fields.append((at, None if value == "x" else stop))
        at = stop
    shift = len(kind.opening)
    return _Outline(integers(scalars) - shift, integers(containers) - shift, fields)
