"""The formats of a `check` report, with JSON and JUnit XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from memplan.core.text import printable
from memplan.reports.analysis.data import diagnostic_document
from memplan.reports.check.github import render_annotations
from memplan.reports.check.report import Style, check_blocks, target_blocks
from memplan.reports.diff import change_document, figures_document, tensors_of
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal, render_text
from memplan.workflows.check.outcome import Outcome
from memplan.workflows.check.run import CheckResult

FORMATS = ("text", "json", "markdown", "github", "junit")


def render_check(
    result: CheckResult, format: str, style: Style, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        return render_json(check_document(result))
    if format == "github":
        return render_annotations(result, style)
    if format == "junit":
        return render_junit(result, style)
    tensors = (name for each in result.outcomes if each.diff for name in tensors_of(each.diff))
    return render_blocks(check_blocks(result, style), format, terminal, tensors)


def check_document(result: CheckResult) -> dict[str, object]:
    return {
        "passed": result.passed,
        "updated": [outcome.target.name for outcome in result.recorded],
        "dropped": result.dropped,
        "targets": map(_target, result.outcomes),
    }


def _target(outcome: Outcome) -> dict[str, object]:
    snapshot, diff = outcome.entry.snapshot, outcome.diff
    return {
        "name": outcome.target.name,
        "passed": outcome.passed,
        "peak_bytes": outcome.peak_bytes,
        "baseline_bytes": outcome.baseline_bytes,
        "budget_bytes": outcome.budget_bytes,
        "headroom_bytes": outcome.headroom_bytes,
        "arena_bytes": outcome.entry.arena_bytes,
        "device": outcome.entry.settings.device,
        "live_bytes": snapshot.live_bytes,
        "planner": snapshot.planner,
        "valid": snapshot.valid,
        **figures_document(diff),
        "pools": [pool._asdict() for pool in outcome.pools],
        "diagnostics": [diagnostic_document(diagnostic) for diagnostic in outcome.diagnostics],
        "changes": [change_document(change) for change in (diff.changes if diff else ())],
    }


_FIGURES = ("peak_bytes", "baseline_bytes", "budget_bytes", "headroom_bytes")


def render_junit(result: CheckResult, style: Style) -> Iterator[str]:
    counts = {
        "name": "memplan",
        "tests": str(len(result.outcomes)),
        "failures": str(sum(not outcome.passed for outcome in result.outcomes)),
        "errors": "0",
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts)
    for outcome in result.outcomes:
        name, file = printable(outcome.target.name), printable(outcome.target.file)
        case = SubElement(suite, "testcase", classname="memplan.check", name=name, file=file)
        details = "".join(render_text(target_blocks(outcome, style), Terminal()))
        if not outcome.passed:
            first = outcome.diagnostics[0]
            failure = SubElement(case, "failure", type=first.code, message=printable(first.message))
            failure.text, details = details, ""
        figures = ((key, getattr(outcome, key)) for key in _FIGURES)
        lines = "".join(f"{key}: {value}\n" for key, value in figures if value is not None)
        SubElement(case, "system-out").text = lines + details
    indent(root)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield tostring(root, encoding="us-ascii").decode() + "\n"
