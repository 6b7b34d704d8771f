"""Tables of tensors: the peak, the offsets, one tensor, one step, and overlapping pairs."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from memplan.analysis.neighbours import StepStory, TensorStory, overlapping_pairs, previous_holders
from memplan.analysis.result import Analysis
from memplan.analysis.wording import overlapped_lead, step_label, trail_texts
from memplan.core.text import bytes_text, counted, quoted, step_range
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.pool.boxes import Box, joined
from memplan.pool.layout import PlacedTensor
from memplan.reports.analysis.selection import Selection, cut_note
from memplan.reports.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Column,
    Facts,
    Heading,
    Paragraph,
    Table,
    Toned,
)

DEFAULT_ROWS = 40
_PEAK_ROWS = 8
_PIECES = 6
_SPELLS = 2
"""With more stretches of life than this, the table gives only the first step and the last."""

NAME = Column("Tensor", "tensor")
LIFETIME = Column("Steps", "number"), Column("Lifetime", "bar")


def lifetime_cells(analysis: Analysis, row: PlacedTensor) -> tuple[Cell, Cell]:
    if row.first is None or row.last is None:
        return "-", ""
    start, end = analysis.window
    spells = joined((box.first, box.last + 1) for box in row.pieces or ())
    bar = Bar(
        row.first - start,
        row.last + 1 - start,
        end + 1 - start,
        "quiet" if row.shares else "plain",
        [(first - start, stop - start) for first, stop in spells],
    )
    if 1 < len(spells) <= _SPELLS:
        return ",".join(steps_text(first, stop - 1) for first, stop in spells), bar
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
                analysis.table[root].name,
                format_bytes(size),
                format_percent(size, pool.live_bytes),
                *lifetime_cells(analysis, analysis.table[root]),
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
    tensors = analysis.table
    order, sort = selection.reading_order(tensors, DEFAULT_ROWS)
    holders = previous_holders(analysis, set(order)) if analysis.valid else {}
    rows = [[*_placed_cells(analysis, tensors[i]), _origin(analysis, i, holders)] for i in order]
    columns = _placed_columns(analysis)
    what = f"tensors, by {selection.sort}" if selection.sort else "tensors, the largest"
    hidden = np.delete(tensors.numbers("offset"), order)
    if sort == "input" and not selection.sort and (hidden < 0).all():
        what = "tensors; the others take no pool memory"
    yield Heading(_titled("Offsets", len(order), len(tensors)))
    yield Table(
        [*columns, Column("Reuses", "tensor")], rows, cut_note(len(order), len(tensors), what)
    )
    sharing = [
        (Toned(row.name, "strong"), words)
        for row in map(tensors.__getitem__, order)
        for words in _sharing(analysis, row, selection)
    ]
    if sharing:
        yield Heading("Bytes that change over time")
        yield Bullets(sharing)


def _titled(title: str, shown: int, total: int) -> str:
    """Adds the row count if the table is cut, as the note below it may be off the screen."""
    return f"{title} ({shown:,} of {total:,})" if shown < total else title


def _sharing(analysis: Analysis, row: PlacedTensor, selection: Selection) -> Iterator[str]:
    if row.pieces is not None:
        yield f"holds {_pieces_text(row.pieces, selection)}."
    for name, words in trail_texts(analysis, row):
        if overlapped_lead(row, analysis.table[analysis.schedule.index[name]]) is not None:
            yield f"trails {quoted(name)} {words}."


def _pieces_text(pieces: Sequence[Box], selection: Selection) -> str:
    words = [
        f"[{start}, {stop}) at {step_range(first, last)}"
        for first, last, start, stop in pieces[: None if selection.all else _PIECES]
    ]
    more = f" and {counted(len(pieces) - len(words), 'more piece')}" if pieces[len(words) :] else ""
    return f"bytes {', '.join(words)}{more}" if pieces else "none of its bytes"


def _origin(analysis: Analysis, tensor: int, holders: dict[int, int]) -> Cell:
    """Whose bytes the tensor has, or why it has none."""
    row, request = analysis.table[tensor], analysis.schedule.requests[tensor]
    if row.offset is None:
        unused = "(outside window)" if request.orders else "(unused)"
        return Toned(unused if row.lifespan else "(unmanaged)", "quiet")
    if row.shares is not None:
        return f"{'in' if request.view_of else 'over'} {row.shares}"
    for trail in row.trails:
        if overlapped_lead(row, analysis.table[analysis.schedule.index[trail.input]]) is not None:
            return f"trails {trail.input}"
    return analysis.table[holders[tensor]].name if tensor in holders else ""


_RELATED_ROWS = 12
_ERRORS = 3


def tensor_story(analysis: Analysis, story: TensorStory, selection: Selection) -> Iterator[Block]:
    row = story.tensor
    request = analysis.schedule.requests[analysis.schedule.index[row.name]]
    shape = "" if request.dims is None else f", {request.element} {list(request.dims)}"
    errors = [d for d in analysis.diagnostics if d.severity == "error" and row.name in d.tensors]
    facts: list[tuple[str, str | Toned]] = [
        ("Error", Toned(error.message, "bad")) for error in errors[:_ERRORS]
    ]
    facts += [("Size", format_exact(row.size) + shape), ("Lifespan", row.lifespan.label)]
    if row.offset is not None and row.first is not None and row.last is not None:
        pool = f" of {row.pool}" if len(analysis.pools) > 1 else ""
        strides = f", with strides {list(row.strides)}" if row.strides else ""
        facts.append(("Bytes", f"[{row.offset}, {row.offset + row.extent}){pool}{strides}"))
        facts.append(("Live", step_range(row.first, row.last)))
    if row.pieces is not None:
        facts.append(("Holds", _pieces_text(row.pieces, selection)))
    facts += [("Trails", f"{quoted(name)} {words}") for name, words in trail_texts(analysis, row)]
    if row.shares is not None:
        facts.append(("View of" if request.view_of else "In place of", row.shares))
    yield Heading(f"Tensor {row.name}")
    yield Facts([*facts, ("Why", f"It is {story.why}.")])
    unsafe = {other.name for other in story.clobbering}
    for title, related in (
        ("Unsafe: one overwrites the other too early", story.clobbering),
        ("Shares its buffer with", [other for other in story.group if other.name not in unsafe]),
        ("Live at the same time", story.live_with),
        ("Had its bytes before", story.before),
        ("Have some of its bytes in between", story.during),
        ("Trail it", story.trailed_by),
        ("Have its bytes after", story.after),
    ):
        if related:
            shown = related[: selection.limit(_RELATED_ROWS)]
            yield Heading(_titled(title, len(shown), len(related)))
            yield placed_table(analysis, shown, cut_note(len(shown), len(related), "tensors"))
    if row.offset is not None and not (story.before or story.after or story.during):
        yield Paragraph("No other tensor has its bytes before or after it.")


def step_story(analysis: Analysis, story: StepStory, selection: Selection) -> Iterator[Block]:
    shown = story.live[: selection.limit(DEFAULT_ROWS)]
    yield Heading(
        f"Live at {step_label(analysis, story.step)}: "
        f"{counted(len(story.live), 'buffer')}, {format_exact(story.live_bytes)}"
    )
    if shown:
        rows = [row for row, _ in shown]
        yield placed_table(analysis, rows, cut_note(len(rows), len(story.live), "buffers"))
        if notes := list(_sharing_at(story, len(shown))):
            yield Bullets(notes)
        yield Heading("Why each is live")
        yield Bullets([(Toned(row.name, "strong"), f"is {why}.") for row, why in shown])


def _sharing_at(story: StepStory, count: int) -> Iterator[tuple[Toned, str]]:
    for (row, _), held in zip(story.live[:count], story.held_bytes, strict=False):
        if row.pieces is not None and held < row.extent:
            yield Toned(row.name, "strong"), f"holds only {format_exact(held)} at this step."
    for output, input in story.trails:
        lead = bytes_text(overlapped_lead(output, input) or 0)
        yield (
            Toned(output.name, "strong"),
            f"is written over {quoted(input.name)}, trailing it by {lead}.",
        )


def overlaps(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    pairs = islice(overlapping_pairs(analysis), selection.limit(None))
    names = analysis.schedule.names
    roots = (root for pool in analysis.pools for root in pool.roots.tolist())
    widest = max((len(names[root]) for root in roots), default=0)
    columns = [
        NAME._replace(least=widest),
        Column("Overlaps", "tensor", widest),
        Column("Steps", "number"),
        Column("Smaller", "number"),
    ]
    if len(analysis.pools) > 1:
        columns.append(Column("Pool", "name"))
    rows = (
        [p.a, p.b, steps_text(p.first, p.last), format_bytes(p.smaller_bytes), p.pool]
        for p in pairs
    )
    yield Heading("Overlapping lifetimes")
    yield Table(
        columns,
        (row[: len(columns)] for row in rows),
        "" if selection.limit(None) is None else f"Showing the first {selection.top:,} at most.",
    )
