"""How a comparison's figures read in a table."""

from memplan.analysis.compare.results import PlannerResult, Status
from memplan.core.units import format_percent
from memplan.output.blocks import Tone, Toned

_STATUSES: dict[Status, Toned] = {
    "optimal": Toned("optimal", "good"),
    "valid": Toned("valid", "plain"),
    "over-budget": Toned("too big", "warning"),
    "unsafe": Toned("UNSAFE", "bad"),
    "refused": Toned("refused", "quiet"),
    "failed": Toned("FAILED", "bad"),
}
_MILLION = 1_000_000


def status_cell(result: PlannerResult) -> Toned:
    return _STATUSES[result.status]


def tone_of(result: PlannerResult) -> Tone:
    return status_cell(result).tone


def percent_cell(part: int, whole: int) -> str:
    """A share that may be negative."""
    return "-" * (part < 0) + format_percent(abs(part), whole)


def share_cell(share: float | None) -> str:
    if share is None:
        return "-"
    return percent_cell(round(share * _MILLION) or (share > 0) - (share < 0), _MILLION)


def time_cell(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f} ms"
    return f"{seconds:.{1 if seconds < 99.95 else 0}f} s"
