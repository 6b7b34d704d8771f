"""The interactive pages of an analysis, a comparison and a diff."""

from collections.abc import Iterable, Iterator, Sequence

from memplan.analysis.result import Analysis
from memplan.core.abbreviations import Abbreviations
from memplan.core.text import listed
from memplan.pool.layout import PlacedTensor, TensorLayout
from memplan.reports.analysis import summary
from memplan.reports.analysis.selection import Selection
from memplan.reports.analysis.summary import improvement_blocks
from memplan.reports.analysis.tables import module_tables
from memplan.reports.blocks import Facts, Heading, Table
from memplan.reports.compare.reference import gap_cause, reference_of
from memplan.reports.compare.report import comparison_blocks, tensor_names
from memplan.reports.diff import diff_blocks, tensors_of
from memplan.reports.names import PAGE_WIDTH, ShortNames
from memplan.reports.page.assemble import assemble
from memplan.reports.page.data import Mark, Shown, exact, lifespan_legend, page_data
from memplan.reports.pictures import palette
from memplan.reports.pictures.scene import map_caveats
from memplan.workflows.comparison import Comparison, InputComparison
from memplan.workflows.diff.changes import Change, Diff
from memplan.workflows.diff.snapshot import Snapshot, replay
from memplan.workflows.diff.wording import describe
from memplan.workflows.pipeline import analysis_of

_MOST_ABBREVIATED = 5000
"""With more long names than this, abbreviating them all would take longer than the rest."""


def _short_names(tensors: Iterable[str]) -> ShortNames:
    names = set(tensors)
    are_many = sum(len(name) > PAGE_WIDTH for name in names) > _MOST_ABBREVIATED
    return ShortNames(Abbreviations(() if are_many else names))


def analysis_page(analysis: Analysis, selection: Selection) -> Iterator[str]:
    """The page opens on the selection's tensor, step and order."""
    opening = {
        "tensor": selection.tensor and analysis.schedule.index[selection.tensor.tensor.name],
        "step": selection.step and exact(selection.step.step),
        "sort": selection.sort,
    }
    splits = list(summary.splits(analysis))
    if splits and not isinstance(splits[0], Heading):
        splits.insert(0, Heading("Where the bytes go"))
    short = _short_names(analysis.schedule.names)
    return assemble(
        analysis.name,
        page_data({analysis.name: [Shown(analysis)]}, lifespan_legend([analysis]), opening, short),
        verdict=short.in_blocks([*summary.answer(analysis), *map_caveats(analysis)]),
        findings=short.in_blocks(
            [*improvement_blocks(analysis, selection.all), *module_tables(analysis, selection)]
        ),
        details=splits,
    )


def comparison_page(comparison: Comparison) -> Iterator[str]:
    """It opens on the best layout beside the reference's, with the cause of the gap selected."""
    against, first = comparison.against, comparison.inputs[0]
    groups = {each.name: _distinct_layouts(each, against) for each in comparison.inputs}
    legend = lifespan_legend(shown.analysis for group in groups.values() for shown in group)
    short = _short_names(tensor_names(comparison))
    opening = {}
    reference = reference_of(first, against)
    if reference and reference.layout and (cause := gap_cause(first, reference)):
        opening = {"panel": 1, "tensor": reference.layout.schedule.index[cause.tensor.name]}
    blocks = list(short.in_blocks(comparison_blocks(comparison)))
    has_maps = any(groups.values())
    above = 1 + isinstance(blocks[1], Facts) if has_maps else len(blocks)
    return assemble(
        f"Planners on {listed(list(groups), 3)}",
        page_data(groups, legend, opening, short),
        verdict=blocks[:above],
        findings=[Heading("Planners"), *blocks[above:]] if has_maps else [],
    )


def _distinct_layouts(compared: InputComparison, against: str | None) -> list[Shown]:
    """The best, the reference, then the rest. Planners that made the same layout share a map."""
    best, *others = compared.results
    reference = reference_of(compared, against)
    others.sort(key=lambda result: result is not reference)
    makers: dict[tuple[PlacedTensor, ...], tuple[TensorLayout, list[str]]] = {}
    for result in (best, *others):
        if result.layout is not None:
            _, planners = makers.setdefault(tuple(result.layout.tensors), (result.layout, []))
            planners.append(result.planner)
    return [Shown(analysis_of(layout), ", ".join(planners)) for layout, planners in makers.values()]


_LEGEND = {
    "unchanged": palette.GREY,
    "added": palette.ORANGE,
    "removed": palette.MINT,
    "larger or longer": palette.YELLOW,
    "smaller or shorter": palette.BLUE,
    "overlap changed": palette.OLIVE,
    "otherwise changed": palette.PINK,
}
_UNCHANGED, _ADDED, _REMOVED, _MORE, _LESS, _OVERLAP, _OTHER = _LEGEND


def diff_page(diff: Diff, limit: int | None, analyses: Sequence[Analysis | None]) -> Iterator[str]:
    """`analyses` are the old and the new side's; None for a side that is a saved report."""
    old_marks = {c.old.name: _mark(c, c.new) for c in diff.changes if c.old}
    new_marks = {c.new.name: _mark(c, c.old) for c in diff.changes if c.new}
    sides = [
        _side("Before", diff.old, analyses[0], old_marks),
        _side("After", diff.new, analyses[1], new_marks),
    ]
    short = _short_names(tensors_of(diff))
    blocks = list(short.in_blocks(diff_blocks(diff, limit)))
    tables = [block for block in blocks if isinstance(block, Table)]
    return assemble(
        f"Changes to {diff.new.name}",
        page_data({diff.new.name: sides}, _LEGEND, {"panel": -1}, short),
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


def _mark(change: Change, other: PlacedTensor | None) -> Mark:
    old, new = change.old, change.new
    if old is None or new is None:
        kind = _ADDED if old is None else _REMOVED
    elif "resized" in change.kinds:
        kind = _MORE if (new.size, new.extent) > (old.size, old.extent) else _LESS
    elif "longer" in change.kinds or "shorter" in change.kinds:
        kind = _MORE if "longer" in change.kinds else _LESS
    elif "trails" in change.kinds:
        kind = _OVERLAP
    else:
        kind = _OTHER
    return Mark(kind, describe(change), other.name if other and "renamed" in change.kinds else "")
