"""The cells that say where and when a tensor is, for one tensor or for a family of them."""

from collections.abc import Iterable, Sequence

from memplan.analysis.result import Analysis
from memplan.core.folding import Family, fold
from memplan.core.units import format_bytes
from memplan.pool.boxes import joined
from memplan.pool.layout import PlacedTensor
from memplan.reports.analysis.selection import folded_note
from memplan.reports.blocks import Bar, Cell, Column, Table, Toned, text_of

NAME = Column("Tensor", "tensor")
LIFETIME = Column("Steps", "number"), Column("Lifetime", "bar")
SOURCE = Column("From", "aside")
_TOTAL = Column("")

_VARIOUS = Toned("various", "quiet")
_DRAWN = 1000
"""The bar of a larger family is drawn from this many of its members, evenly spread."""


def steps_text(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def lifetime_cells(analysis: Analysis, rows: Sequence[PlacedTensor]) -> tuple[Cell, Cell]:
    """The steps at which these tensors hold bytes. `2,...,9` leaves out stretches between."""
    every = joined(spell for row in rows for spell in row.spells())
    if not every:
        return "-", ""
    texts = [steps_text(first, stop - 1) for first, stop in every]
    steps: Cell = ",".join([texts[0], "...", texts[-1]] if len(texts) > 2 else texts)
    if any(row.spells() != every for row in rows):
        steps = _VARIOUS
    start, end = analysis.window
    spells = [(first - start, stop - start) for first, stop in every]
    bar = Bar(
        spells[0][0], spells[-1][1], end + 1 - start, "quiet" if rows[0].shares else "plain", spells
    )
    return steps, bar


def sample(analysis: Analysis, tensors: Sequence[int]) -> list[PlacedTensor]:
    """Enough of a family's rows to draw it."""
    return [analysis.table[i] for i in tensors[:: len(tensors) // _DRAWN + 1]]


def source_of(rows: Iterable[PlacedTensor]) -> str:
    """Where in the user's program these tensors were made, unless their names already say so."""
    sources = list(dict.fromkeys(row.module for row in rows if row.module not in row.name))
    return sources[0] + (", ..." if sources[1:] else "") if sources else ""


def placed_columns(analysis: Analysis) -> list[Column]:
    pool = [Column("Pool", "name")] if len(analysis.pools) > 1 else []
    return [NAME, *pool, Column("Offset", "number"), Column("Bytes", "number"), *LIFETIME]


def placed_cells(analysis: Analysis, family: Family, rows: Sequence[PlacedTensor]) -> list[Cell]:
    """`rows` are the family's members, or a sample of them. They are all of one size."""
    row = rows[0]
    pool = [row.pool or "-"] if len(analysis.pools) > 1 else []
    offset: Cell = "-" if row.offset is None else f"{row.offset:,}"
    if any(other.offset != row.offset for other in rows):
        offset = _VARIOUS
    return [family.name, *pool, offset, f"{_bytes_of(row):,}", *lifetime_cells(analysis, rows)]


def family_total(family: Family, row: PlacedTensor, words: str = "in all") -> str:
    """Empty for a single tensor."""
    count = len(family.members)
    return f"{format_bytes(count * _bytes_of(row))} {words}" if count > 1 else ""


def _bytes_of(row: PlacedTensor) -> int:
    return row.size if row.shares or row.offset is None else row.extent


def folded(rows: Sequence[PlacedTensor], limit: int | None, by_size: bool) -> list[Family]:
    sizes = list(map(_bytes_of, rows))
    likeness = zip(sizes, (row.pool for row in rows), strict=True)
    return fold([row.name for row in rows], likeness, limit, sizes if by_size else None)


def placed_table(
    analysis: Analysis, rows: Sequence[PlacedTensor], families: Sequence[Family], what: str
) -> Table:
    """Where and when these families of `rows` are."""
    cells = []
    for family in families:
        members = [rows[i] for i in family.members]
        total = Toned(family_total(family, members[0]), "quiet")
        cells.append([*placed_cells(analysis, family, members), total, source_of(members)])
    columns = [*placed_columns(analysis), _TOTAL, SOURCE]
    return without_empty_columns(Table(columns, cells, folded_note(families, len(rows), what)))


def without_empty_columns(table: Table) -> Table:
    """Drops the totals and the sources where there are none."""
    for i, column in reversed(list(enumerate(table.columns))):
        if column in (_TOTAL, SOURCE) and not any(text_of(row[i]) for row in table.rows):
            table = table.without_column(i)
    return table
