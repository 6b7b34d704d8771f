"""Reports of a run of the gate."""

from collections.abc import Iterator

from memplan.analysis.gate.run import GateResult
from memplan.output.check.data import check_document
from memplan.output.check.github import render_annotations
from memplan.output.check.report import Style, check_blocks
from memplan.output.json import render_json
from memplan.output.render import render_blocks
from memplan.output.terminal import Terminal

FORMATS = ("text", "json", "markdown", "github", "junit")


def render_check(
    result: GateResult, format: str, style: Style, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        return render_json(check_document(result))
    if format == "github":
        return render_annotations(result, style)
    if format == "junit":
        from memplan.output.check.junit import render_junit

        return render_junit(result, style)
    return render_blocks(check_blocks(result, style), format, terminal)
