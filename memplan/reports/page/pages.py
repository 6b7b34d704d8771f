"""The interactive pages of an analysis, a comparison and a diff."""

from collections.abc import Iterator, Sequence

from memplan.analysis.result import Analysis
from memplan.core.text import listed
from memplan.pool.layout import PlacedTensor, TensorLayout
from memplan.reports.analysis import summary
from memplan.reports.analysis.selection import Selection
from memplan.reports.analysis.summary import improvement_blocks
from memplan.reports.blocks import Heading, Table
from memplan.reports.compare.report import comparison_blocks
from memplan.reports.diff import diff_blocks
from memplan.reports.page.assemble import assemble
from memplan.reports.page.data import Mark, Shown, exact, lifespan_legend, page_data
from memplan.reports.pictures import palette
from memplan.workflows.comparison import Comparison, InputComparison
from memplan.workflows.diff.changes import Change, Diff
from memplan.workflows.diff.snapshot import Snapshot, replay
from memplan.workflows.diff.wording import describe
from memplan.workflows.pipeline import explain


def analysis_page(analysis: Analysis, selection: Selection) -> Iterator[str]:
    """The page opens on the selection's tensor, step and order."""
    opening = {
        "tensor": selection.tensor and analysis.schedule.index[selection.tensor.tensor.name],
        "step": selection.step and exact(selection.step.step),
        "sort": selection.sort,
    }
    splits = list(summary.splits(analysis))
    return assemble(
        analysis.name,
        page_data({analysis.name: [Shown(analysis)]}, lifespan_legend([analysis]), opening),
        verdict=summary.answer(analysis),
        findings=improvement_blocks(analysis, selection.all),
        details=[Heading("Where the bytes go"), *splits] if splits else [],
    )


def comparison_page(comparison: Comparison) -> Iterator[str]:
    groups = {compared.name: _distinct_layouts(compared) for compared in comparison.inputs}
    legend = lifespan_legend(shown.analysis for group in groups.values() for shown in group)
    return assemble(
        f"Planners on {listed(list(groups), 3)}",
        page_data(groups, legend, {}),
        verdict=comparison_blocks(comparison),
    )


def _distinct_layouts(compared: InputComparison) -> list[Shown]:
    """Planners that made the very same layout share a map."""
    makers: dict[tuple[PlacedTensor, ...], tuple[TensorLayout, list[str]]] = {}
    for result in compared.results:
        if result.layout is not None:
            _, planners = makers.setdefault(tuple(result.layout.tensors), (result.layout, []))
            planners.append(result.planner)
    return [Shown(explain(layout), ", ".join(planners)) for layout, planners in makers.values()]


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
