"""Diagnostics: errors (`safety`, `budget`), `warnings` and what shapes the peak."""

from dataclasses import replace
from itertools import compress, count

from memplan.analysis.diagnostics import budget, pressure, recording, safety, transformers, warnings
from memplan.analysis.result import Analysis, Diagnostic

_CHECKS = (
    safety.overlaps,
    safety.clobbers,
    safety.misalignments,
    budget.overflows,
    warnings.lifespan_mismatches,
    warnings.window_cuts,
    warnings.view_overlaps,
    warnings.overwritten_twins,
    warnings.unused,
    pressure.whole_buffers,
    pressure.peaks,
    transformers.unfused_attention,
    transformers.cache_inputs,
    pressure.near_misses,
    pressure.idle_tensors,
    pressure.fragmentation,
)
_RECORDING_CHECKS = (safety.overlaps, safety.misalignments, recording.overflows, recording.peaks)
SEVERITIES = ("error", "warning", "info")


def diagnosed(analysis: Analysis) -> Analysis:
    """The analysis with its diagnostics, the most severe first, each placed at its first tensor."""
    found = [Diagnostic(*note) for note in analysis.spec.notes]
    for check in _RECORDING_CHECKS if analysis.usage.is_recorded else _CHECKS:
        found += check(analysis)
    schedule = analysis.schedule
    places, named = schedule.requests.column("place"), {d.tensors[0] for d in found if d.tensors}
    rows = compress(count(), map(named.__contains__, schedule.names))  # quicker than an index
    place_of = {schedule.names[row]: places[row] for row in rows}
    placed = (d._replace(place=place_of[d.tensors[0]]) if d.tensors else d for d in found)
    return replace(analysis, diagnostics=sorted(placed, key=lambda d: SEVERITIES.index(d.severity)))
