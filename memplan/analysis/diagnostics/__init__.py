"""Diagnostics: errors (`safety`), warnings (`usage`), and what shapes the peak (`pressure`)."""

from memplan.analysis.diagnostics import pressure, safety, usage
from memplan.analysis.result import Analysis, Diagnostic

_CHECKS = (
    safety.overlaps,
    safety.clobbers,
    safety.misalignments,
    safety.overflows,
    usage.lifespan_mismatches,
    usage.window_cuts,
    usage.view_overlaps,
    usage.unused,
    pressure.peaks,
    pressure.near_misses,
    pressure.idlers,
    pressure.fragmentation,
)
_SEVERITIES = ("error", "warning", "info")


def diagnose(analysis: Analysis) -> list[Diagnostic]:
    """Every diagnostic, the most severe first, each placed where its first tensor is declared."""
    found = [Diagnostic(*note) for note in analysis.spec.notes]
    for check in _CHECKS:
        found += check(analysis)
    layout = analysis.layout
    placed = (
        d._replace(place=layout.requests[layout.index[d.tensors[0]]].place) if d.tensors else d
        for d in found
    )
    return sorted(placed, key=lambda diagnostic: _SEVERITIES.index(diagnostic.severity))
