"""An analysis for people: the answer and advice, then the peak, offsets and diagnostics."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.reports.analysis import stories, summary, tables
from memplan.reports.analysis.selection import Selection
from memplan.reports.blocks import Block, Facts
from memplan.reports.pictures.chart import chart_blocks
from memplan.reports.render import diagnostic_blocks


def analysis_blocks(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    if selection.tensor or selection.step or selection.overlaps:
        yield from _brief_answer(analysis)
        if selection.tensor:
            yield from stories.tensor_story(analysis, selection.tensor, selection)
        if selection.step:
            yield from stories.step_story(analysis, selection.step, selection)
        yield from _map(analysis, selection)
        errors = [d for d in analysis.diagnostics if d.severity == "error"]
        yield from diagnostic_blocks(errors, selection.all)
        if selection.overlaps:
            yield from stories.overlaps(analysis, selection)
        return
    yield from summary.answer(analysis)
    yield from summary.advice_blocks(analysis)
    yield from tables.module_tables(analysis, selection)
    yield from summary.splits(analysis)
    yield from chart_blocks(analysis)
    yield from _map(analysis, selection)
    yield from tables.peak_tables(analysis, selection)
    if not analysis.spec.recording or selection.sort or selection.all or selection.map:
        yield from tables.offset_table(analysis, selection)  # no allocator follows these offsets
    yield from diagnostic_blocks(analysis.diagnostics, selection.all)
    yield from summary.pass_blocks(analysis, selection.all)


def _brief_answer(analysis: Analysis) -> Iterator[Block]:
    """The verdict and its warnings, which leaves the first screen to what was asked."""
    for block in summary.answer(analysis):
        if not isinstance(block, Facts):
            yield block
        elif block.verdicts.rows:
            yield block.verdicts


def _map(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    if selection.map:
        from memplan.reports.pictures.grid import map_blocks

        yield from map_blocks(analysis)
