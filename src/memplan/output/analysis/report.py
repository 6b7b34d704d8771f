"""An analysis for people: the answer, then the peak, the offsets and the diagnostics."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.output.analysis import stories, summary, tables
from memplan.output.analysis.improvements import improvement_blocks
from memplan.output.analysis.selection import Selection
from memplan.output.blocks import Block
from memplan.output.diagnostics import diagnostic_blocks
from memplan.output.pictures.chart import chart_blocks


def analysis_blocks(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    yield from summary.answer(analysis)
    if selection.tensor or selection.step or selection.overlaps:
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
    yield from summary.splits(analysis)
    yield from chart_blocks(analysis)
    yield from _map(analysis, selection)
    yield from tables.peak_tables(analysis, selection)
    yield from tables.offset_table(analysis, selection)
    yield from diagnostic_blocks(analysis.diagnostics, selection.all)
    yield from improvement_blocks(analysis, selection.all)


def _map(analysis: Analysis, selection: Selection) -> Iterator[Block]:
    if selection.map:
        from memplan.output.pictures.grid import map_blocks

        yield from map_blocks(analysis)
