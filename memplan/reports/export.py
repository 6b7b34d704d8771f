"""What `export` says of a model that records only the order of its operators."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.units import format_exact
from memplan.reports.analysis.summary import pass_facts
from memplan.reports.blocks import Block, Facts, Heading, Toned

_FILES = {"onnx": "an ONNX file", "pt2": "an exported program"}


def order_blocks(analysis: Analysis) -> Iterator[Block]:
    """Shows the peak in the written order, and what that order saves."""
    yield Heading(f"{analysis.name}: peak {format_exact(analysis.peak_bytes)}", "strong", 1)
    facts: list[tuple[str, str | Toned]] = list(pass_facts(analysis))
    if not analysis.is_reordered:
        facts.append(("Order", Toned("unchanged; --reorder looks for a better one", "warning")))
    yield Facts(
        [
            *facts,
            ("Offsets", f"not written, as {_FILES[analysis.spec.format]} has no place for them"),
        ]
    )
