"""Tables of tensors: those at the peak, and the offsets."""

from collections.abc import Iterator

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
PLACE = Column("Offset", "number"), Column("Bytes", "number")
LIFETIME = Column("Steps", "number"), Column("Lifetime", "bar")


def place_cells(row: PlacedTensor) -> tuple[Cell, Cell]:
    if row.offset is None:
        return "-", f"{row.size:,}"
    return f"{row.offset:,}", f"{row.size if row.shares else row.extent:,}"


def lifetime_cells(analysis: Analysis, row: PlacedTensor) -> tuple[Cell, Cell]:
    if row.first is None or row.last is None:
        return "-", ""
    start, end = analysis.window
    bar = Bar(
        row.first - start, row.last + 1 - start, end + 1 - start, "quiet" if row.shares else "plain"
    )
    return steps_text(row.first, row.last), bar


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
    tensors, pooled = analysis.tensors, len(analysis.pools) > 1
    order = selection.tensor_order(tensors, DEFAULT_ROWS)
    holders = previous_holders(analysis, set(order)) if analysis.valid else {}
    rows = [
        [
            tensors[i].name,
            *([tensors[i].pool or "-"] if pooled else []),
            *place_cells(tensors[i]),
            *lifetime_cells(analysis, tensors[i]),
            _origin(analysis, i, holders),
        ]
        for i in order
    ]
    columns = [NAME, *([Column("Pool", "name")] if pooled else []), *PLACE, *LIFETIME]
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
