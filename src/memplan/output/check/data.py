"""A run of the gate for programs."""

from memplan.analysis.gate.outcome import Outcome
from memplan.analysis.gate.run import GateResult
from memplan.output.analysis.data import diagnostic_document
from memplan.output.diff import change_document, figures_document


def check_document(result: GateResult) -> dict[str, object]:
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
        "live_bytes": snapshot.live_bytes,
        "planner": snapshot.planner,
        "valid": snapshot.valid,
        **figures_document(diff),
        "pools": [pool._asdict() for pool in outcome.pools],
        "diagnostics": [diagnostic_document(diagnostic) for diagnostic in outcome.diagnostics],
        "changes": [change_document(change) for change in (diff.changes if diff else ())],
    }
