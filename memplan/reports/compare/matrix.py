"""Several inputs: a summary of each planner, and then a row for each input.

Where there is room, an input's row has every planner's peak. Where there is not, as with a dozen
planners in a terminal, the row has the smallest peak, and a grid follows with each planner's gap
in percent.
"""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from memplan.core.text import counted, listed, printable
from memplan.reports.blocks import (
    Block,
    Cell,
    Column,
    Drawing,
    Heading,
    Ink,
    Paragraph,
    Table,
    Toned,
    text_of,
)
from memplan.reports.compare.ranking import (
    WHOLE_BUFFERS,
    share_cell,
    status_cell,
    time_cell,
    tone_of,
)
from memplan.workflows.comparison import Comparison, InputComparison, PlannerResult

_COLUMN_GAP = 2
_NARROWEST_NAME = 12
_GRID_MARKS = {"refused": "-", "failed": "F", "unsafe": "U"}
_GRID_LEGEND = {"-": "refused", "F": "failed", "U": "unsafe", "!": "over budget"}


def matrix(comparison: Comparison, width: int | None) -> Iterator[Block]:
    subject = _subject(comparison)
    names = [compared.name.removeprefix(f"{subject} ") for compared in comparison.inputs]
    planners = [row.planner for row in comparison.summary]
    numbers = [f"#{number}" for number in range(1, len(planners) + 1)]
    yield _verdict(comparison, subject)
    for titles in planners, numbers:
        peaks = _peaks(comparison, names, planners, titles)
        if width is None or _width(peaks) <= width:
            summary = _summary(comparison)
            yield summary.without_column(0) if titles is planners else summary
            yield peaks
            return
    yield _summary(comparison)
    yield _smallest(comparison, names)
    yield from _gaps(comparison, names, planners)


def _subject(comparison: Comparison) -> str:
    """The spec's name, if the inputs are all that spec with different symbols."""
    name = comparison.inputs[0].spec.name
    return name if all(one.name.startswith(f"{name} ") for one in comparison.inputs) else ""


def _verdict(comparison: Comparison, subject: str) -> Heading:
    if lacking := [compared.name for compared in comparison.inputs if not compared.winner]:
        return Heading(f"NO USABLE LAYOUT from these planners for {listed(lacking, 3)}", "bad", 1)
    leader = max(comparison.summary, key=lambda row: row.wins)
    inputs = counted(len(comparison.inputs), "input")
    words = f"{leader.planner} has the smallest peak on {leader.wins} of {inputs}"
    words = f"{subject}: {words}" if subject else words
    if comparison.bad_inputs:
        left_out = counted(len(comparison.bad_inputs), "BAD INPUT").replace("INPUTs", "INPUTS")
        return Heading(f"{words}; {left_out} left out", "warning", 1)
    return Heading(words, level=1)


def _summary(comparison: Comparison) -> Table:
    titles = ["Wins", "Optimal", "Unusable", "Mean gap", "Mean saving", "Time"]
    rows: list[list[Cell]] = []
    for number, row in enumerate(comparison.summary, 1):
        results = [compared.result(row.planner) for compared in comparison.inputs]
        optimal = sum(result.status == "optimal" for result in results)
        unusable = sum(not result.usable for result in results)
        counts = str(row.wins), str(optimal), Toned(str(unusable), "bad" if unusable else "plain")
        means = share_cell(row.mean_gap), share_cell(row.mean_saving)
        rows.append([str(number), row.planner, *counts, *means, time_cell(row.seconds)])
    note = "The gap is the peak minus the lower bound. A tie is a win for each planner."
    if comparison.against:
        note += f" Savings are over {comparison.against}."
    columns = [Column("#", "number"), Column("Planner", "name")]
    table = Table([*columns, *(Column(title, "number") for title in titles)], rows, note)
    return table if comparison.against else table.without_column(len(table.columns) - 2)


def _peaks(
    comparison: Comparison, names: Sequence[str], planners: Sequence[str], titles: Sequence[str]
) -> Table:
    """Every planner's peak on every input."""
    rows = [
        [*_lead(comparison, each, name), *(_peak(each, each.result(p)) for p in planners)]
        for name, each in zip(names, comparison.inputs, strict=True)
    ]
    columns = [*_lead_columns(comparison), *(Column(title, "number") for title in titles)]
    return Table(columns, rows, "Peaks are in bytes; * is optimal.")


def _smallest(comparison: Comparison, names: Sequence[str]) -> Table:
    """The best peak on every input, and which planners reached it."""
    rows: list[list[Cell]] = []
    for name, each in zip(names, comparison.inputs, strict=True):
        winners = [result.planner for result in each.results if each.is_smallest(result)]
        smallest = _peak(each, each.results[0])
        rows.append([*_lead(comparison, each, name), smallest, listed(winners, 1) or "-"])
    columns = [*_lead_columns(comparison), Column("Smallest", "number"), Column("Winner", "name")]
    return Table(columns, rows, "Peaks are in bytes; * is optimal.")


def _lead_columns(comparison: Comparison) -> list[Column]:
    columns = [Column("Input", "name"), Column("Lower bound", "number")]
    has_arenas = any(compared.has_arenas for compared in comparison.inputs)
    return [*columns, Column("Smallest arena", "number")] if has_arenas else columns


def _lead(comparison: Comparison, compared: InputComparison, name: str) -> list[Cell]:
    """The cells under `_lead_columns`."""
    arena = compared.results[0].arena_bytes
    cells: list[Cell] = [name, f"{compared.lower_bound_bytes:,}", f"{arena:,}" if arena else "-"]
    return cells[: len(_lead_columns(comparison))]


def _peak(compared: InputComparison, result: PlannerResult) -> Toned:
    if not result.valid:
        return status_cell(result)
    mark = "*" if result.status == "optimal" else "" if result.usable else "too big "
    mark += WHOLE_BUFFERS if result.whole_buffers else ""
    tone = "good" if compared.is_smallest(result) else tone_of(result)
    return Toned(f"{mark}{result.peak_bytes:,}", tone)


def _width(table: Table) -> int:
    titles = [column.title for column in table.columns]
    columns = zip(titles, *table.rows, strict=True)
    return sum(_COLUMN_GAP + max(cell_len(text_of(cell)) for cell in cells) for cells in columns)


def _gaps(comparison: Comparison, names: Sequence[str], planners: Sequence[str]) -> Iterator[Block]:
    """A grid with one space between its columns, which is tighter than a table."""
    rows = [[Ink(f"#{number}", "dim") for number in range(1, len(planners) + 1)]]
    rows += ([_gap(each, each.result(p)) for p in planners] for each in comparison.inputs)
    widths = [1 + max(len(ink.text) for ink in column) for column in zip(*rows, strict=True)]
    labels = [Ink("Input", "dim"), *(Ink(printable(name)) for name in names)]

    def draw(width: int, unicode: bool) -> Iterator[list[Ink]]:
        room = max(width - _COLUMN_GAP - sum(widths), _NARROWEST_NAME)
        room = min(room, max(cell_len(label.text) for label in labels))
        for label, row in zip(labels, rows, strict=True):
            cells = (
                ink._replace(text=ink.text.rjust(n)) for ink, n in zip(row, widths, strict=True)
            )
            yield [label._replace(text=_fitted(label.text, room)), *cells]

    used = "".join(ink.text for row in rows for ink in row)
    legend = ", ".join(f"{mark} is {words}" for mark, words in _GRID_LEGEND.items() if mark in used)
    yield Heading("Each planner's gap, in percent of the lower bound")
    yield Drawing(draw)
    note = f"Gaps are rounded up{f'; {legend}' if legend else ''}."
    yield Paragraph(f"{note} --format csv or markdown gives every peak.", "quiet")


def _gap(compared: InputComparison, result: PlannerResult) -> Ink:
    if result.gap_bytes is None:
        return Ink(_GRID_MARKS[result.status], "dim" if result.status == "refused" else "bold red")
    percent = -(-100 * result.gap_bytes // max(compared.lower_bound_bytes, 1))
    mark = ("" if result.usable else "!") + (WHOLE_BUFFERS if result.whole_buffers else "")
    return Ink(f"{mark}{percent}", "green" if compared.is_smallest(result) else "none")


def _fitted(name: str, width: int) -> str:
    """The name padded to the width, or cut in the middle, since names tend to differ at an end."""
    if cell_len(name) > width:
        kept = (width - 2) // 2
        name = f"{name[: width - 2 - kept]}..{name[-kept:]}"
    return set_cell_size(name, width)
