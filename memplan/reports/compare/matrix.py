"""Several inputs: a row per planner, a column per input, and a summary of each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from memplan.core.text import counted, listed
from memplan.reports.blocks import Block, Column, Heading, Table, Toned
from memplan.reports.compare.ranking import (
    WHOLE_BUFFERS,
    share_cell,
    status_cell,
    time_cell,
    tone_of,
)
from memplan.workflows.comparison import Comparison, InputComparison

_GAP = 2


class _Strip(NamedTuple):
    """A column with its cells: one per planner, then the summary rows'."""

    title: str
    cells: Sequence[Toned]

    @property
    def width(self) -> int:
        return _GAP + max(map(cell_len, [self.title, *(cell.text for cell in self.cells)]))


def matrix(comparison: Comparison, width: int | None) -> Iterator[Block]:
    """Columns that do not fit in `width` go on in a further table."""
    subject = _subject(comparison)
    yield _verdict(comparison, subject)
    names = [row.planner for row in comparison.summary]
    labels = _plain("Planner", names, "Smallest", "Lower bound")
    groups = [[_peaks(compared, names, subject)] for compared in comparison.inputs]
    tables = [[labels]]
    for group in [*groups, _totals(comparison)]:
        needed = sum(strip.width for strip in [*tables[-1], *group])
        if width is not None and needed > width and len(tables[-1]) > 1:
            tables.append([labels])
        tables[-1] += group
    note = "Peaks are in bytes; * is optimal. The gap is the peak above the lower bound."
    if comparison.against:
        note += f" Savings are over {comparison.against}."
    for strips in tables:
        rows = zip(*(strip.cells for strip in strips), strict=True)
        yield Table(
            [Column(strip.title, "name" if strip is labels else "number") for strip in strips],
            [row for row in rows if any(cell.text for cell in row[1:])],
            note if strips is tables[-1] else "",
        )


def _subject(comparison: Comparison) -> str:
    """The spec's name, if every input is that spec with other symbols."""
    name = comparison.inputs[0].spec.name
    return name if all(one.name.startswith(f"{name} ") for one in comparison.inputs) else ""


def _verdict(comparison: Comparison, subject: str) -> Heading:
    if lacking := [compared.name for compared in comparison.inputs if not compared.winner]:
        return Heading(f"NO USABLE LAYOUT from these planners for {listed(lacking, 3)}", "bad", 1)
    leader = max(comparison.summary, key=lambda row: row.wins)
    inputs = counted(len(comparison.inputs), "input")
    words = f"{leader.planner} has the smallest peak on {leader.wins} of {inputs}"
    return Heading(f"{subject}: {words}" if subject else words, level=1)


def _peaks(compared: InputComparison, planners: Sequence[str], subject: str) -> _Strip:
    cells = []
    for result in map(compared.result, planners):
        if result.valid:
            mark = "*" if result.status == "optimal" else "" if result.usable else "too big "
            mark += WHOLE_BUFFERS * result.whole_buffers
            tone = "good" if compared.is_smallest(result) else tone_of(result)
            cells.append(Toned(f"{mark}{result.peak_bytes:,}", tone))
        else:
            cells.append(status_cell(result))
    smallest = f"{compared.winner.peak_bytes:,}" if compared.winner else "-"
    summary = _plain("", [], smallest, f"{compared.lower_bound_bytes:,}")
    return _Strip(compared.name.removeprefix(f"{subject} "), [*cells, *summary.cells])


def _totals(comparison: Comparison) -> list[_Strip]:
    rows = comparison.summary
    savings = _plain("Mean saving", [share_cell(row.mean_saving) for row in rows])
    return [
        _plain("Mean gap", [share_cell(row.mean_gap) for row in rows]),
        *([savings] if comparison.against else []),
        _plain("Wins", [str(row.wins) for row in rows]),
        _plain("Time", [time_cell(row.seconds) for row in rows]),
    ]


def _plain(title: str, texts: Sequence[str], smallest: str = "", bound: str = "") -> _Strip:
    cells = (Toned(text, "plain") for text in texts)
    return _Strip(title, [*cells, Toned(smallest, "strong"), Toned(bound, "strong")])
