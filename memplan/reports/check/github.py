"""A run of the gate as GitHub's workflow commands, which mark lines of a pull request."""

import os
from collections.abc import Iterator
from pathlib import Path

from memplan.core.errors import Place
from memplan.core.files import STDIN
from memplan.core.text import printable, quoted
from memplan.reports.check.report import Style, update_advice, update_notes, verdict
from memplan.workflows.check.outcome import Outcome, responsible
from memplan.workflows.check.run import CheckResult
from memplan.workflows.diff.wording import describe, signed

_MARKED_TENSORS = 5


def render_annotations(result: CheckResult, style: Style) -> Iterator[str]:
    yield verdict(result, style).text + "\n"
    # GitHub shows only the first ten notices of a step.
    notes = list(update_notes(result))
    if advice := update_advice(result):
        notes.insert(0, f"{advice} {result.rules.update_command}")
    for words in notes:
        yield f"::notice title=memplan::{_escape(words)}\n"
    error = "warning" if style.warn_only else "error"
    levels = {"error": error, "warning": error if result.rules.strict else "warning"}
    for outcome in result.outcomes:
        for diagnostic in outcome.diagnostics:
            level = levels.get(diagnostic.severity, "notice")
            yield _command(level, diagnostic.code, outcome, diagnostic.message, diagnostic.place)
        if outcome.diff and outcome.diff.change_bytes > 0 and not outcome.passed:
            for change in responsible(outcome.diff)[:_MARKED_TENSORS]:
                message = (
                    f"{quoted(change.name)} adds {signed(change.effect_bytes).lstrip('+')} "
                    f"at the peak ({describe(change)})."
                )
                yield _command(
                    "notice", "tensor", outcome, message, outcome.places.get(change.name)
                )


def _command(level: str, code: str, outcome: Outcome, message: str, place: Place | None) -> str:
    properties = {}
    if place and place.file != STDIN:
        properties["file"] = _from_workspace(place.file)
        properties["line"] = str(place.line or 1)
        properties["col"] = str(place.column)
    properties["title"] = f"memplan {code} in {outcome.target.name}"
    settings = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {settings}::{_escape(message)}\n"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25")


def _from_workspace(file: str) -> str:
    """GitHub looks for the file from the repository's root, wherever the step runs."""
    path = Path(file).parent.resolve() / Path(file).name
    root = Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else Path(file)).as_posix()
