"""The tables of the full report: what is live at the peak, and the offsets."""

from collections.abc import Iterator, Sequence

import numpy as np

from memplan.analysis.neighbours import previous_holders
from memplan.analysis.result import Analysis, ModuleShare
from memplan.analysis.wording import step_label, trail_texts
from memplan.core.folding import Family, fold, left_out
from memplan.core.text import counted, quoted, step_range
from memplan.core.units import format_bytes, format_percent
from memplan.pool.boxes import Box
from memplan.pool.layout import PlacedTensor, PoolLayout
from memplan.reports.analysis.rows import (
    LIFETIME,
    NAME,
    SOURCE,
    family_total,
    lifetime_cells,
    placed_cells,
    placed_columns,
    sample,
    source_of,
    without_empty_columns,
)
from memplan.reports.analysis.selection import Selection, folded_note
from memplan.reports.blocks import Block, Bullets, Cell, Column, Heading, Table, Toned

DEFAULT_ROWS = 40
_PEAK_ROWS = 8
_PIECES = 6
_SHARE = Column("Size", "number"), Column("Share", "number")


def module_tables(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    """The live bytes by the part of the user's program that made them, if the input tells."""
    if analysis.spec.recording and analysis.pools[1:]:  # each device has its own peak
        for pool in analysis.pools:
            yield from _module_table(analysis.modules_in([pool]), f" of {pool.name}", selection)
    else:
        yield from _module_table(analysis.by_module, "", selection)


def _module_table(
    modules: Sequence[ModuleShare], where: str, selection: Selection
) -> Iterator[Block]:
    shares = [share for share in modules if share.peak_bytes]
    if not any(share.module for share in shares):
        return
    sizes = [share.peak_bytes for share in shares]
    live = sum(sizes)
    names = [share.module or "(unknown)" for share in shares]
    families = fold(names, sizes, selection.limit(_PEAK_ROWS), sizes, cover_the_rest=True)
    rows = []
    for name, members in families:
        count = sum(shares[i].peak_tensors for i in members)
        rows.append([*_share_cells(sum(sizes[i] for i in members), live), f"{count:,}", name])
    yield Heading(f"Where the bytes at the peak{where} come from")
    columns = [*_SHARE, Column("Tensors", "number"), Column("From", "prose")]
    yield Table(columns, rows, _rest_note(families, sizes, "--all"))


def peak_tables(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    for pool in analysis.pools:
        if pool.peak_step is not None:
            where = f" of {pool.name}" if len(analysis.pools) > 1 else ""
            step = step_label(analysis, pool.peak_step)
            yield Heading(f"Live together at the peak{where}, {step}")
            yield _peak_table(analysis, pool, None if selection.all else _PEAK_ROWS)


def _peak_table(analysis: Analysis, pool: PoolLayout, limit: int | None) -> Table:
    roots, sizes = [root for root, _ in pool.at_peak], [size for _, size in pool.at_peak]
    names = [analysis.schedule.names[root] for root in roots]
    families = fold(names, sizes, limit, sizes, cover_the_rest=True)
    rows: list[list[Cell]] = []
    for name, members in families:
        tensors = sample(analysis, [roots[i] for i in members])
        share = _share_cells(sum(sizes[i] for i in members), pool.live_bytes)
        rows.append([name, *share, *lifetime_cells(analysis, tensors), source_of(tensors)])
    note = _rest_note(families, sizes, f"--step {pool.peak_step}")
    return without_empty_columns(Table([NAME, *_SHARE, *LIFETIME, SOURCE], rows, note))


def _share_cells(size: int, total: int) -> tuple[str, str]:
    return format_bytes(size), format_percent(size, total)


def _rest_note(shown: Sequence[Family], sizes: Sequence[int], option: str) -> str:
    rest = left_out(shown, sizes)
    return (
        f"and {len(rest):,} more, {format_bytes(sum(rest))}. {option} lists them." if rest else ""
    )


def offset_table(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    tensors = analysis.table
    families = selection.offset_rows(tensors, DEFAULT_ROWS)
    members = [sample(analysis, family.members) for family in families]
    alone = {family.members[0] for family in families if len(family.members) == 1}
    holders = previous_holders(analysis, alone) if analysis.valid else {}
    rows = [
        [*placed_cells(analysis, family, own), _remark(analysis, family, holders), source_of(own)]
        for family, own in zip(families, members, strict=True)
    ]
    shown = [i for family in families for i in family.members]
    what = f"tensors, by {selection.sort}" if selection.sort else "tensors, the largest"
    if not selection.sort and (np.delete(tensors.numbers("offset"), shown) < 0).all():
        what = "tensors; the others take no pool memory"
    yield Heading(titled("Offsets", len(shown), len(tensors)))
    columns = [*placed_columns(analysis), Column("Reuses", "tensor"), SOURCE]
    yield without_empty_columns(Table(columns, rows, folded_note(families, len(tensors), what)))
    sharing = [
        (Toned(row.name, "strong"), words)
        for row, *_ in members
        for words in _sharing(analysis, row, selection)
    ]
    if sharing:
        yield Heading("Bytes that change over time")
        yield Bullets(sharing)


def titled(title: str, shown: int, total: int) -> str:
    """Adds the row count if the table is cut, as the note below it may be off the screen."""
    return f"{title} ({shown:,} of {total:,})" if shown < total else title


def _sharing(analysis: Analysis, row: PlacedTensor, selection: Selection) -> Iterator[str]:
    if row.pieces is not None:
        yield f"holds {pieces_text(row.pieces, selection)}."
    for name, words in trail_texts(analysis, row):
        if row.lies_over(analysis.table[analysis.schedule.index[name]]):
            yield f"trails {quoted(name)} {words}."


def pieces_text(pieces: Sequence[Box], selection: Selection) -> str:
    words = [
        f"[{start}, {stop}) at {step_range(first, last)}"
        for first, last, start, stop in pieces[: None if selection.all else _PIECES]
    ]
    more = f" and {counted(len(pieces) - len(words), 'more piece')}" if pieces[len(words) :] else ""
    return f"bytes {', '.join(words)}{more}" if pieces else "none of its bytes"


def _remark(analysis: Analysis, family: Family, holders: dict[int, int]) -> str | Toned:
    """Whose bytes a tensor has, or why it has none."""
    tensor = family.members[0]
    row, request = analysis.table[tensor], analysis.schedule.requests[tensor]
    if row.offset is None:
        why = "unmanaged" if not row.lifespan else "outside window" if request.orders else "unused"
        return Toned(family_total(family, row, why) or f"({why})", "quiet")
    if len(family.members) > 1:
        shared = "of views" if request.view_of else "in place"
        return Toned(family_total(family, row, shared if row.shares else "in all"), "quiet")
    if row.shares is not None:
        return f"{'in' if request.view_of else 'over'} {row.shares}"
    for trail in row.trails:
        if row.lies_over(analysis.table[analysis.schedule.index[trail.input]]):
            return f"trails {trail.input}"
    return analysis.table[holders[tensor]].name if tensor in holders else ""
