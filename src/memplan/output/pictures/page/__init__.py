"""Interactive pages: of one analysis, of several planners, and of a change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from memplan.analysis.result import Analysis
from memplan.output.analysis import summary
from memplan.output.analysis.improvements import improvement_blocks
from memplan.output.analysis.selection import Selection
from memplan.output.blocks import Block, Heading
from memplan.output.pictures import palette
from memplan.output.pictures.page.assemble import assemble
from memplan.output.pictures.page.data import Shown, exact, page_data

_CHANGES = {
    "unchanged": palette.GREY,
    "added": palette.ORANGE,
    "removed": palette.MINT,
    "grew": palette.YELLOW,
    "shrank": palette.BLUE,
}


def analysis_page(analysis: Analysis, selection: Selection) -> Iterator[str]:
    """The page opens on the selection's tensor, step and order."""
    start = {
        "tensor": selection.tensor and analysis.layout.index[selection.tensor.tensor.name],
        "step": selection.step and exact(selection.step.step),
        "sort": selection.sort,
    }
    data = page_data([[_by_lifespan(analysis, "")]], _lifespan_legend([analysis]), start)
    splits = list(summary.splits(analysis))
    details = chain(
        improvement_blocks(analysis, selection.all),
        [Heading("Where the bytes go"), *splits] if splits else [],
    )
    return assemble(analysis.name, summary.answer(analysis), details, data)


def _by_lifespan(analysis: Analysis, title: str) -> Shown:
    return Shown(analysis, title, [row.lifespan.label for row in analysis.tensors])


def _lifespan_legend(analyses: Iterable[Analysis]) -> dict[str, palette.Colour]:
    lifespans = (share.lifespan for analysis in analyses for share in analysis.by_lifespan)
    return {span.label: colour for span, colour in palette.lifespan_colours(lifespans).items()}
