"""Tables of tensors: those at the peak, and the offsets."""

from collections.abc import Iterator, Sequence

from memplan.analysis.neighbours import previous_holders
from memplan.analysis.reasons import step_label
from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes, format_percent
from memplan.output.analysis.selection import Selection, cut_note
from memplan.output.blocks import Bar, Block, Cell, Column, Heading, Table, Toned
from memplan.pool.layout import PlacedTensor

DEFAULT_ROWS = 40
_PEAK_ROWS = 8

NAME = Column("Tensor", "name")
LIFETIME = Column("Steps", "number"), Column("Lifetime", "bar")


def lifetime_cells(analysis: Analysis, row: PlacedTensor) -> tuple[Cell, Cell]:
    if row.first is None or row.last is None:
        return "-", ""
    start, end = analysis.window
    bar = Bar(
        row.first - start, row.last + 1 - start, end + 1 - start, "quiet" if row.shares else "plain"
    )
    return steps_text(row.first, row.last), bar


def placed_table(analysis: Analysis, rows: Sequence[PlacedTensor], note: str) -> Table:
    """Where and when these tensors are."""
    return Table(_placed_columns(analysis), [_placed_cells(analysis, row) for row in rows], note)


def _placed_columns(analysis: Analysis) -> list[Column]:
    pool = [Column("Pool", "name")] if len(analysis.pools) > 1 else []
    return [NAME, *pool, Column("Offset", "number"), Column("Bytes", "number"), *LIFETIME]


def _placed_cells(analysis: Analysis, row: PlacedTensor) -> list[Cell]:
    pool = [row.pool or "-"] if len(analysis.pools) > 1 else []
    offset = "-" if row.offset is None else f"{row.offset:,}"
    size = row.size if row.shares or row.offset is None else row.extent
    return [row.name, *pool, offset, f"{size:,}", *lifetime_cells(analysis, row)]


def steps_text(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def peak_tables(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    for pool in analysis.pools:
        if pool.peak_step is None:
            continue
        shown = pool.at_peak[: None if selection.all else _PEAK_ROWS]
        rows = [
            [
                analysis.tensors[root].name,
                format_bytes(size),
                format_percent(size, pool.live_bytes),
                *lifetime_cells(analysis, analysis.tensors[root]),
            ]
            for root, size in shown
        ]
        note = ""
        if hidden := len(pool.at_peak) - len(shown):
            rest = pool.live_bytes - sum(size for _, size in shown)
            note = f"and {hidden:,} more, {format_bytes(rest)}. --step {pool.peak_step} lists them."
        where = f" of {pool.name}" if len(analysis.pools) > 1 else ""
        yield Heading(f"Live together at the peak{where}, {step_label(analysis, pool.peak_step)}")
        yield Table(
            [NAME, Column("Size", "number"), Column("Share", "number"), *LIFETIME], rows, note
        )


def offset_table(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    tensors = analysis.tensors
    order = selection.tensor_order(tensors, DEFAULT_ROWS)
    holders = previous_holders(analysis, set(order)) if analysis.valid else {}
    rows = [[*_placed_cells(analysis, tensors[i]), _origin(analysis, i, holders)] for i in order]
    columns = _placed_columns(analysis)
    what = f"tensors, by {selection.sort}" if selection.sort else "tensors, the largest"
    yield Heading("Offsets")
    yield Table(
        [*columns, Column("Reuses", "name")], rows, cut_note(len(order), len(tensors), what)
    )


def _origin(analysis: Analysis, tensor: int, holders: dict[int, int]) -> Cell:
    """Whose bytes the tensor has, or why it has none."""
    row, request = analysis.tensors[tensor], analysis.layout.requests[tensor]
    if row.offset is None:
        unused = "(outside window)" if request.orders else "(unused)"
        return Toned(unused if row.lifespan else "(unmanaged)", "quiet")
    if row.shares is not None:
        return f"{'in' if request.view_of else 'over'} {row.shares}"
    return analysis.tensors[holders[tensor]].name if tensor in holders else ""
