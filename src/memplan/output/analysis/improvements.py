"""What `--alias` and `--reorder` saved, and the advice for a layout that is over budget."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes
from memplan.output.blocks import Block, Bullets, Heading, Toned


def rewrite_facts(analysis: Analysis) -> Iterator[tuple[str, str]]:
    for rewrite in analysis.rewrites:
        yield rewrite.flag, f"saves {format_bytes(rewrite.before_bytes - rewrite.after_bytes)}"


def improvement_blocks(analysis: Analysis, show_all: bool) -> Iterator[Block]:
    if analysis.advice:
        yield Heading("What would help")
        yield Bullets(
            [(Toned(format_bytes(a.peak_bytes), "good"), a.change) for a in analysis.advice]
        )


def improvements_document(analysis: Analysis) -> dict[str, object]:
    return {"advice": (advice._asdict() for advice in analysis.advice)}
