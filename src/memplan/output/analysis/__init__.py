"""Reports of one `Analysis`."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.output.analysis.selection import Selection
from memplan.output.render import render_blocks
from memplan.output.terminal import Terminal

FORMATS = ("text", "json", "markdown", "csv", "svg", "html")


def render_analysis(
    analysis: Analysis, format: str, selection: Selection, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        from memplan.output.analysis.data import analysis_document
        from memplan.output.json import render_json

        return render_json(analysis_document(analysis, selection))
    if format == "csv":
        from memplan.output.analysis.data import analysis_rows
        from memplan.output.csv import render_csv

        return render_csv(*analysis_rows(analysis, selection))
    if format == "svg":
        from memplan.output.pictures.svg import render_svg

        return render_svg(analysis)
    if format == "html":
        from memplan.output.pictures.page.analysis import analysis_page

        return analysis_page(analysis, selection)
    from memplan.output.analysis.report import analysis_blocks

    return render_blocks(analysis_blocks(analysis, selection), format, terminal)
