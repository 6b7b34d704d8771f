"""The formats of a `check` report, and its JSON."""

import re
from collections.abc import Iterator

from memplan.reports.analysis.data import diagnostic_document
from memplan.reports.check.github import render_annotations
from memplan.reports.check.junit import render_junit
from memplan.reports.check.report import Style, markdown_blocks, text_blocks
from memplan.reports.diff import change_document, figures_document, tensors_of
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.workflows.check.outcome import Outcome
from memplan.workflows.check.run import CheckResult

FORMATS = ("text", "json", "markdown", "github", "junit")
_REPORT_START = re.compile(
    rb'(## )?Memory check |<\?xml.*\s<testsuites name="memplan"|\{\s+"schema": \d+,\s+"passed"'
)


def is_report(start: bytes) -> bool:
    """Whether a file that starts with these bytes is a report of `check`."""
    return bool(_REPORT_START.match(start))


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
    blocks = (markdown_blocks if format == "markdown" else text_blocks)(result, style)
    return render_blocks(blocks, format, terminal, tensors)


def check_document(result: CheckResult) -> dict[str, object]:
    return {
        "passed": result.passed,
        "updated": [outcome.target.name for outcome in result.recorded],
        "dropped": result.dropped,
        "against": result.rules.against,
        "new": [outcome.target.name for outcome in result.outcomes if outcome.is_new],
        "gone": result.gone,
        "unchecked": [refusal.name for refusal in result.refusals],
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
        "baseline_arena_bytes": outcome.comparison.old_arena_bytes if outcome.comparison else None,
        "unmanaged_bytes": outcome.unmanaged.peak_bytes,
        "baseline_unmanaged_bytes": outcome.unmanaged.baseline_bytes,
        "device": outcome.entry.settings.device,
        "live_bytes": snapshot.live_bytes,
        "planner": snapshot.planner,
        "valid": snapshot.valid,
        **figures_document(diff),
        "pools": [pool._asdict() for pool in outcome.pools],
        "diagnostics": [diagnostic_document(diagnostic) for diagnostic in outcome.diagnostics],
        "changes": [change_document(change) for change in (diff.changes if diff else ())],
    }
