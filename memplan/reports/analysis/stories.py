"""What `--tensor`, `--step` and `--overlaps` show in place of the full report."""

from collections.abc import Iterator, Sequence
from itertools import islice

from memplan.analysis.neighbours import StepStory, TensorStory, overlapping_pairs
from memplan.analysis.result import Analysis
from memplan.analysis.wording import step_label, trail_texts
from memplan.core.text import bytes_text, counted, listed, quoted, step_range
from memplan.core.units import format_bytes, format_exact
from memplan.reports.analysis.rows import NAME, folded, placed_table, steps_text
from memplan.reports.analysis.selection import Selection
from memplan.reports.analysis.tables import DEFAULT_ROWS, pieces_text, titled
from memplan.reports.blocks import Block, Bullets, Column, Facts, Heading, Paragraph, Table, Toned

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
    if row.module:
        facts.append(("From", row.module))
    if row.offset is not None:
        pool = f" of {row.pool}" if len(analysis.pools) > 1 else ""
        strides = f", with strides {list(row.strides)}" if row.strides else ""
        facts.append(("Bytes", f"[{row.offset}, {row.offset + row.extent}){pool}{strides}"))
        spells = [step_range(first, stop - 1) for first, stop in row.spells()]
        facts.append(("Live", listed(spells) or "at no step"))
    if row.pieces is not None:
        facts.append(("Holds", pieces_text(row.pieces, selection)))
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
            limit = selection.limit(_RELATED_ROWS)
            families = folded(related, limit, by_size=related is story.live_with)
            shown = sum(len(family.members) for family in families)
            yield Heading(titled(title, shown, len(related)))
            yield placed_table(analysis, related, families, "tensors")
    if row.offset is not None and not (story.before or story.after or story.during):
        yield Paragraph("No other tensor has its bytes before or after it.")


def step_story(analysis: Analysis, story: StepStory, selection: Selection) -> Iterator[Block]:
    rows = [row for row, _ in story.live]
    families = folded(rows, selection.limit(DEFAULT_ROWS), by_size=True)
    shown = [family.members[0] for family in families]
    yield Heading(
        f"Live at {step_label(analysis, story.step)}: "
        f"{counted(len(story.live), 'buffer')}, {format_exact(story.live_bytes)}"
    )
    if shown:
        yield placed_table(analysis, rows, families, "buffers")
        if notes := list(_sharing_at(story, shown)):
            yield Bullets(notes)
        yield Heading("Why each is live")
        explained = map(story.live.__getitem__, shown)
        yield Bullets([(Toned(row.name, "strong"), f"is {why}.") for row, why in explained])


def _sharing_at(story: StepStory, shown: Sequence[int]) -> Iterator[tuple[Toned, str]]:
    for i in shown:
        row, held = story.live[i][0], story.held_bytes[i]
        if row.pieces is not None and held < row.extent:
            yield Toned(row.name, "strong"), f"holds only {format_exact(held)} at this step."
    for output, input in story.trails:
        distance = bytes_text(output.distance_to(input))
        yield (
            Toned(output.name, "strong"),
            f"is written over {quoted(input.name)}, trailing it by {distance}.",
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
