"""The formats of the reports that have pictures too. Each is imported when it is asked for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from memplan.analysis.result import Analysis
from memplan.reports.analysis.report import analysis_blocks
from memplan.reports.analysis.selection import Selection
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal

if TYPE_CHECKING:
    from memplan.workflows.comparison import Comparison

ANALYSIS_FORMATS = ("text", "json", "markdown", "csv", "svg", "html")
COMPARISON_FORMATS = ("text", "json", "markdown", "csv", "html")


def render_analysis(
    analysis: Analysis, format: str, selection: Selection, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        from memplan.reports.analysis.data import analysis_document

        return render_json(analysis_document(analysis, selection))
    if format == "csv":
        from memplan.formats.text.table import render_csv
        from memplan.reports.analysis.data import analysis_rows

        return render_csv(*analysis_rows(analysis, selection))
    if format == "svg":
        from memplan.reports.svg.figure import render_svg

        return render_svg(analysis)
    if format == "html":
        from memplan.reports.page.pages import analysis_page

        return analysis_page(analysis, selection)

    blocks = analysis_blocks(analysis, selection)
    return render_blocks(blocks, format, terminal, analysis.schedule.names)


def render_comparison(comparison: "Comparison", format: str, terminal: Terminal) -> Iterator[str]:
    from memplan.formats.text.table import render_csv
    from memplan.reports.compare.data import comparison_document, comparison_rows
    from memplan.reports.compare.report import comparison_blocks, tensor_names

    if format == "json":
        return render_json(comparison_document(comparison))
    if format == "csv":
        return render_csv(*comparison_rows(comparison))
    if format == "html":
        from memplan.reports.page.pages import comparison_page

        return comparison_page(comparison)
    width = terminal.width if format == "text" else None
    return render_blocks(
        comparison_blocks(comparison, width), format, terminal, tensor_names(comparison)
    )
