"""Reports of a `Comparison`."""

from collections.abc import Iterator

from memplan.analysis.compare.results import Comparison
from memplan.output.compare.data import comparison_document, comparison_rows
from memplan.output.compare.report import comparison_blocks
from memplan.output.csv import render_csv
from memplan.output.json import render_json
from memplan.output.render import render_blocks
from memplan.output.terminal import Terminal

FORMATS = ("text", "json", "markdown", "csv", "html")


def render_comparison(comparison: Comparison, format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json(comparison_document(comparison))
    if format == "csv":
        return render_csv(*comparison_rows(comparison))
    if format == "html":
        from memplan.output.pictures.page.comparison import comparison_page

        return comparison_page(comparison)
    width = terminal.width if format == "text" else None
    return render_blocks(comparison_blocks(comparison, width), format, terminal)
