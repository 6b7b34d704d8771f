"""What changed between two inputs or saved analyses, and which tensors did it."""

from memplan.analysis.diff.changes import Change, Diff, PoolChange, diff_snapshots
from memplan.analysis.diff.snapshot import Snapshot
from memplan.analysis.result import Analysis
from memplan.core.errors import InputError

__all__ = ["Change", "Diff", "PoolChange", "Snapshot", "diff", "diff_snapshots"]


def diff(old: Analysis, new: Analysis) -> Diff:
    """The tensors that differ between two analyses, ranked by their effect on the peak."""
    for side in (old, new):
        if not isinstance(side, Analysis):
            raise InputError(f"{side!r} is not an Analysis", "Pass what memplan.analyze() returns.")
    return diff_snapshots(Snapshot.of(old), Snapshot.of(new))
