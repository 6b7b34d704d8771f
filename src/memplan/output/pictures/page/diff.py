"""The page of a diff: before and after on one scale, coloured by what changed."""

from collections.abc import Iterator, Sequence

from memplan.analysis.diff import Change, Diff, Snapshot
from memplan.analysis.diff.replay import replay
from memplan.analysis.diff.wording import describe
from memplan.analysis.result import Analysis
from memplan.output.blocks import Heading, Table
from memplan.output.diff import diff_blocks
from memplan.output.pictures import palette
from memplan.output.pictures.page.assemble import assemble
from memplan.output.pictures.page.data import Mark, Shown, page_data

_LEGEND = {
    "unchanged": palette.GREY,
    "added": palette.ORANGE,
    "removed": palette.MINT,
    "larger or longer": palette.YELLOW,
    "smaller or shorter": palette.BLUE,
    "otherwise changed": palette.PINK,
}
_UNCHANGED, _ADDED, _REMOVED, _MORE, _LESS, _OTHER = _LEGEND


def diff_page(diff: Diff, limit: int | None, analyses: Sequence[Analysis | None]) -> Iterator[str]:
    """`analyses` are the old and the new side's; None for a side that is a saved report."""
    old_marks = {change.old.name: _mark(change) for change in diff.changes if change.old}
    new_marks = {change.new.name: _mark(change) for change in diff.changes if change.new}
    sides = [
        _side("Before", diff.old, analyses[0], old_marks),
        _side("After", diff.new, analyses[1], new_marks),
    ]
    blocks = list(diff_blocks(diff, limit))
    tables = [block for block in blocks if isinstance(block, Table)]
    return assemble(
        f"Changes to {diff.new.name}",
        page_data({diff.new.name: sides}, _LEGEND, {"panel": -1}),
        verdict=[block for block in blocks if not isinstance(block, Table)],
        findings=[Heading("Effect on the peak"), *tables] if tables else [],
    )


def _side(when: str, side: Snapshot, analysis: Analysis | None, marks: dict[str, Mark]) -> Shown:
    """A buffer takes the colour of a changed view or in-place tensor, if it has none itself."""
    parents = {row.name: row.shares for row in side.tensors}
    for name, mark in list(marks.items()):
        while (parent := parents.get(name)) is not None and parent not in marks:
            marks[name := parent] = Mark(mark.kind, "holds a tensor that changed")
    shown = analysis or replay(side)
    return Shown(
        shown,
        f"{when} ({side.name})",
        [marks.get(row.name, Mark(_UNCHANGED, "")) for row in shown.tensors],
        None if analysis else side.valid,
    )


def _mark(change: Change) -> Mark:
    old, new = change.old, change.new
    if old is None or new is None:
        kind = _ADDED if old is None else _REMOVED
    elif "resized" in change.kinds:
        kind = _MORE if (new.size, new.extent) > (old.size, old.extent) else _LESS
    elif "longer" in change.kinds or "shorter" in change.kinds:
        kind = _MORE if "longer" in change.kinds else _LESS
    else:
        kind = _OTHER
    return Mark(kind, describe(change))
