"""From a saved report back to a layout that can be drawn."""

from dataclasses import replace

from memplan.analysis.analyze import explain
from memplan.analysis.diff.snapshot import Snapshot
from memplan.analysis.result import Analysis
from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.pool.layout import PlacedTensor
from memplan.pool.request import PoolSpec, TensorRequest, as_steps
from memplan.spec.model import Spec
from memplan.spec.schedule import build_pool


def replay(saved: Snapshot) -> Analysis:
    """The report's buffers where it puts them, verified afresh.

    A report keeps neither uses nor alignments, so it has no views, and only overlaps are told.
    """
    rows = [row for row in saved.tensors if row.shares is None and row.first is not None]
    offsets = {}
    for row in rows:
        if row.offset is None:
            raise InputError(
                f"the report on {quoted(saved.name)} gives {quoted(row.name)} no offset to draw",
                "Save it again with 'analyze --format json', or choose another format.",
            )
        offsets[row.name] = row.offset
    pools = [PoolSpec(name, saved.capacities.get(name)) for name, _ in saved.pools]
    spec = Spec(saved.name, [_request(row) for row in rows], pools=pools)
    end = max([saved.window[1], *(row.last or 0 for row in rows)])
    layout = build_pool(spec).adopt(offsets, saved.window[0], end, allow_unsafe=True)
    analysis = explain(spec, layout)
    return replace(analysis, diagnostics=[d for d in analysis.diagnostics if d.code == "overlap"])


def _request(row: PlacedTensor) -> TensorRequest:
    return TensorRequest(
        row.name,
        size=min(row.size, row.extent) or row.extent,
        pad_to=max(row.extent, 1),
        orders=as_steps([row.first or 0, row.last or 0]),
        pools=(row.pool or "",),
        continuous=True,
    )
