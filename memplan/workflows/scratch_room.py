"""Other plans for a TFLite model, which leave its kernels more room for scratch."""

from collections.abc import Iterator
from dataclasses import replace

from memplan.analysis.result import Analysis
from memplan.devices.tflm.runtime import TfliteMicro
from memplan.formats.tflite.tensors import ALIGNMENT
from memplan.formats.tflite.writer import Offsets, offsets_of
from memplan.planning.planner import SearchOptions
from memplan.pool.placement import plan_layout
from memplan.pool.schedule import lower
from memplan.spec.tensors import TensorRequest

_BRIEF = SearchOptions(effort=0.2)


def alternatives(analysis: Analysis, overhead: int) -> Iterator[tuple[str, Offsets]]:
    """Other plans, each with a few words on it, for when kernel scratch spoils the tightest one.

    The runtime places scratch after the tensors of an offline plan, in the first hole that is
    large enough, or else on top. `overhead` is what it was measured to add to the analysis's peak.
    """
    layout = analysis.layout
    if analysis.planner != "best":
        layout = plan_layout(analysis.schedule, "best", _BRIEF)
        yield "the plan by 'best'", offsets_of(layout)
    offsets, peak = offsets_of(layout), layout.peak_bytes
    if overhead > 0:
        for ceiling in (peak, peak + overhead // 2):
            for hole in (overhead, None):
                yield "a plan with holes for kernel scratch", _with_holes(analysis, ceiling, hole)
    sizes = {row.name: row.extent for row in layout.tensors if row.name in offsets}
    distinct = sorted(set(sizes.values()))
    for least in sorted({distinct[len(distinct) * k // 4] for k in (1, 2, 3) if distinct}):
        large = {name: offset for name, offset in offsets.items() if sizes[name] >= least}
        yield f"a plan for the tensors of {least:,} B or more", large
    own = plan_layout(analysis.schedule, TfliteMicro.planner)
    yield f"the plan by '{own.planner}'", offsets_of(own)
    yield "a plan that leaves every tensor to the runtime", {}


def _with_holes(analysis: Analysis, ceiling: int, hole: int | None) -> Offsets:
    """Each step with room under `ceiling` keeps `hole` bytes, or all that room, in one piece."""
    spec, curve = analysis.spec, analysis.pools[0].live
    stem = "?" * max(len(request.name) for request in spec.tensors)
    holes = []
    for step, live in zip(curve.steps[:-1].tolist(), curve.totals.tolist(), strict=False):
        room = (ceiling - live) // ALIGNMENT * ALIGNMENT
        if step and room >= (hole or 1):
            holes.append(TensorRequest(f"{stem}{step}", size=hole or room, orders=(step,)))
    return offsets_of(
        plan_layout(lower(replace(spec, tensors=[*spec.tensors, *holes])), "best", _BRIEF)
    )
