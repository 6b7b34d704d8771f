"""A run of the gate as GitHub's workflow commands, which mark lines of a pull request."""

import os
from collections.abc import Iterator
from pathlib import Path

from memplan.core.errors import Place
from memplan.core.files import STDIN
from memplan.core.text import printable
from memplan.core.units import format_bytes
from memplan.reports.check.report import Style, run_notes, update_advice, verdict
from memplan.workflows.check.run import CheckResult
from memplan.workflows.diff.wording import describe


def render_annotations(result: CheckResult, style: Style) -> Iterator[str]:
    yield verdict(result, style).text + "\n"
    # GitHub shows only the first ten notices of a step.
    notes = list(run_notes(result))
    if advice := update_advice(result):
        notes.insert(0, f"{advice} {result.rules.update_command}")
    for words in notes:
        yield f"::notice title=memplan::{_escape(words)}\n"
    for cause, remedy, place in result.faults:
        yield _command("error", "memplan cannot check this", f"{cause}. {remedy}", place)
    error = "warning" if style.warn_only else "error"
    levels = {"error": error, "warning": error if result.rules.strict else "warning"}
    for outcome in result.outcomes:
        name, file = outcome.target.name, Place(outcome.target.file)
        for found in outcome.diagnostics:
            level = levels.get(found.severity, "notice")
            yield _command(level, f"memplan {found.code} in {name}", found.message, found.place)
        culprits = outcome.comparison.culprits if outcome.comparison and not outcome.passed else ()
        for culprit in (each for each in culprits if each.effect_bytes > 0):
            first = "the first is " if culprit.changes[1:] else ""
            message = (
                f"{culprit.name} adds {format_bytes(culprit.effect_bytes)} at the peak "
                f"({first}{describe(culprit.changes[0])}). {culprit.edit.sentence}"
            )
            title = f"memplan tensor in {name}"
            yield _command("notice", title, message.strip(), culprit.edit.place or file)


def _command(level: str, title: str, message: str, place: Place | None) -> str:
    properties = {}
    if place and place.file != STDIN:
        properties["file"] = _from_workspace(place.file)
        properties["line"] = str(place.line or 1)
        properties["col"] = str(place.column)
    properties["title"] = title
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
