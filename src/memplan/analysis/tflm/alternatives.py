"""Other offline plans, for a model whose kernels' scratch buffers spoil the tightest one.

The runtime places scratch after the tensors of an offline plan, in the first hole that is large
enough, or else on top. The file does not say which operators ask for scratch, or how much.
"""

from collections.abc import Iterator
from dataclasses import replace

from memplan.analysis.analyze import plan_spec
from memplan.analysis.result import Analysis
from memplan.analysis.tflm.embedding import Offsets, offsets_of
from memplan.planning.planner import SearchOptions
from memplan.pool.request import TensorRequest
from memplan.spec.readers.tflite.tensors import ALIGNMENT

_BRIEF = SearchOptions(effort=0.2)


def alternatives(analysis: Analysis, overhead: int) -> Iterator[tuple[str, Offsets]]:
    """Plans, each with a few words on it. The analysis's own measured `overhead` over its peak."""
    layout = analysis.layout
    if analysis.planner != "best":
        layout = plan_spec(analysis.spec, "best", _BRIEF)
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
    yield (
        f"the plan by '{analysis.spec.runtime}'",
        offsets_of(plan_spec(analysis.spec, analysis.spec.runtime)),
    )
    yield "a plan that leaves every tensor to the runtime", {}


def _with_holes(analysis: Analysis, ceiling: int, hole: int | None) -> Offsets:
    """Each step with room under `ceiling` keeps `hole` bytes, or all that room, in one piece."""
    spec, curve = analysis.spec, analysis.pools[0].curve
    stem = "?" * max(len(request.name) for request in spec.tensors)
    holes = []
    for step, live in zip(curve.steps[:-1].tolist(), curve.live.tolist(), strict=False):
        room = (ceiling - live) // ALIGNMENT * ALIGNMENT
        if step and room >= (hole or 1):
            holes.append(TensorRequest(f"{stem}{step}", size=hole or room, orders=(step,)))
    return offsets_of(plan_spec(replace(spec, tensors=[*spec.tensors, *holes]), "best", _BRIEF))
