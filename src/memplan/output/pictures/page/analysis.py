"""The page of one analysis."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.output.analysis import summary
from memplan.output.analysis.improvements import improvement_blocks
from memplan.output.analysis.selection import Selection
from memplan.output.blocks import Heading
from memplan.output.pictures.page.assemble import assemble
from memplan.output.pictures.page.data import Shown, exact, lifespan_legend, page_data


def analysis_page(analysis: Analysis, selection: Selection) -> Iterator[str]:
    """The page opens on the selection's tensor, step and order."""
    opening = {
        "tensor": selection.tensor and analysis.layout.index[selection.tensor.tensor.name],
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
