"""One tensor, one step, or every overlapping pair."""

from collections.abc import Iterator
from itertools import islice

from memplan.analysis.neighbours import StepStory, TensorStory, overlapping_pairs
from memplan.analysis.reasons import step_label
from memplan.analysis.result import Analysis
from memplan.core.text import counted, step_range
from memplan.core.units import format_bytes, format_exact
from memplan.output.analysis.selection import Selection, cut_note
from memplan.output.analysis.tables import DEFAULT_ROWS, NAME, placed_table, steps_text
from memplan.output.blocks import Block, Bullets, Column, Facts, Heading, Paragraph, Table, Toned

_RELATED_ROWS = 12


def tensor_story(analysis: Analysis, story: TensorStory, selection: Selection) -> Iterator[Block]:
    row = story.tensor
    request = analysis.layout.requests[analysis.layout.index[row.name]]
    shape = "" if request.dims is None else f", {request.element} {list(request.dims)}"
    facts = [("Size", format_exact(row.size) + shape), ("Lifespan", row.lifespan.label)]
    if row.offset is not None and row.first is not None and row.last is not None:
        pool = f" of {row.pool}" if len(analysis.pools) > 1 else ""
        strides = f", with strides {list(row.strides)}" if row.strides else ""
        facts.append(("Bytes", f"[{row.offset}, {row.offset + row.extent}){pool}{strides}"))
        facts.append(("Live", step_range(row.first, row.last)))
    if row.shares is not None:
        facts.append(("View of" if request.view_of else "In place of", row.shares))
    yield Heading(f"Tensor {row.name}")
    yield Facts([*facts, ("Why", f"It is {story.why}.")])
    for title, related in (
        ("Shares its buffer with", story.group),
        ("Live at the same time", story.live_with),
        ("Had its bytes before", story.before),
        ("Have its bytes after", story.after),
    ):
        if shown := related[: selection.limit(_RELATED_ROWS)]:
            yield Heading(title)
            yield placed_table(analysis, shown, cut_note(len(shown), len(related), "tensors"))
    if row.offset is not None and not story.before and not story.after:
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
        yield Heading("Why each is live")
        yield Bullets([(Toned(row.name, "strong"), f"is {why}.") for row, why in shown])


def overlaps(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    pairs = islice(overlapping_pairs(analysis), selection.limit(None))
    columns = [
        NAME,
        Column("Overlaps", "name"),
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
