"""An analysis for programs: the JSON document and the CSV rows."""

from collections.abc import Iterable, Sequence
from itertools import islice

from memplan.analysis.neighbours import Pair, StepStory, TensorStory, overlapping_pairs
from memplan.analysis.result import Analysis, Diagnostic, ModuleShare
from memplan.formats.plans import moves_text, occupancy_fields
from memplan.pool.layout import PlacedTensor, PoolLayout
from memplan.reports.analysis.arena import arena_document
from memplan.reports.analysis.recording import recording_document
from memplan.reports.analysis.selection import Selection
from memplan.reports.analysis.summary import improvements_document
from memplan.targets.usage import UNMANAGED

_TENSOR_COLUMNS = ("name", "pool", "offset", "size", "extent", "first", "last", "shares")


def analysis_document(analysis: Analysis, selection: Selection) -> dict[str, object]:
    unmanaged_limit = analysis.limits.by_part.get(UNMANAGED)
    document: dict[str, object] = {
        "name": analysis.name,
        "planner": analysis.planner,
        "window": analysis.window,
        "symbols": dict(analysis.spec.symbols),
        "peak_bytes": analysis.peak_bytes,
        "live_bytes": analysis.live_bytes,
        "lower_bound_bytes": analysis.lower_bound_bytes,
        "optimal": analysis.optimal,
        "valid": analysis.valid,
        "verdict": analysis.verdict,
        "stop": analysis.stop,
        "total_bytes": analysis.total_bytes,
        "unmanaged_bytes": analysis.unmanaged_bytes,
        **({} if unmanaged_limit is None else {"unmanaged_budget_bytes": unmanaged_limit}),
        **arena_document(analysis),
        **recording_document(analysis),
        "pools": map(_pool, analysis.pools),
        "lifespans": (
            {**share._asdict(), "lifespan": share.lifespan.label} for share in analysis.by_lifespan
        ),
        **({"roles": [share._asdict() for share in analysis.by_role]} if analysis.by_role else {}),
        **({"modules": map(ModuleShare._asdict, analysis.by_module)} if analysis.by_module else {}),
        "tensors": map(_tensor, analysis.table),
        "diagnostics": map(diagnostic_document, analysis.diagnostics),
        **improvements_document(analysis),
    }
    if selection.tensor:
        document["tensor"] = _tensor_story(selection.tensor)
    if selection.step:
        document["step"] = _step_story(selection.step)
    if selection.overlaps:
        document["overlaps"] = (
            {
                "tensors": (p.a, p.b),
                "steps": (p.first, p.last),
                "smaller_bytes": p.smaller_bytes,
                "pool": p.pool,
            }
            for p in islice(overlapping_pairs(analysis), selection.limit(None))
        )
    return document


def _pool(pool: PoolLayout) -> dict[str, object]:
    return {
        "name": pool.name,
        "peak_bytes": pool.peak_bytes,
        "live_bytes": pool.live_bytes,
        "lower_bound_bytes": pool.lower_bound_bytes,
        "capacity_bytes": pool.capacity_bytes,
        "peak_step": pool.peak_step,
    }


def _tensor(row: PlacedTensor) -> dict[str, object]:
    entry = dict(zip(_TENSOR_COLUMNS, row, strict=False), lifespan=row.lifespan.label)
    if row.strides:
        entry["strides"] = row.strides
    if row.module:
        entry["module"] = row.module
    return entry | occupancy_fields(row.pieces, row.trails)


def diagnostic_document(diagnostic: Diagnostic) -> dict[str, object]:
    entry: dict[str, object] = diagnostic._asdict()
    del entry["place"]  # a path would make the report differ from one machine to the next
    return entry


def _related(story: TensorStory) -> dict[str, list[PlacedTensor]]:
    keys = "group", "live_with", "before", "after"
    rare = (key for key in ("during", "trailed_by") if getattr(story, key))
    return {key: getattr(story, key) for key in (*keys, *rare)}


def _tensor_story(story: TensorStory) -> dict[str, object]:
    names = {key: [row.name for row in rows] for key, rows in _related(story).items()}
    return {"name": story.tensor.name, "why": story.why, **names}


def _step_story(story: StepStory) -> dict[str, object]:
    live = [
        {"name": row.name, "why": why, **({} if row.pieces is None else {"held_bytes": held})}
        for (row, why), held in zip(story.live, story.held_bytes, strict=True)
    ]
    return {"step": story.step, "live_bytes": story.live_bytes, "live": live}


def analysis_rows(
    analysis: Analysis, selection: Selection
) -> tuple[Sequence[str], Iterable[Sequence[object]]]:
    """The header and rows of the one table that was asked for."""
    limit = selection.limit(None)
    if selection.overlaps:
        return Pair._fields, islice(overlapping_pairs(analysis), limit)
    header = (*_TENSOR_COLUMNS, "lifespan", "strides")
    if story := selection.tensor:
        kinds = {"self": [story.tensor], **_related(story)}
        return (*header, "relation"), (
            (*_row(r), kind) for kind, rs in kinds.items() for r in rs[:limit]
        )
    if selection.step:
        return (*header, "why"), ((*_row(row), why) for row, why in selection.step.live[:limit])
    rows = [_row(analysis.tensors[i]) for i in selection.csv_rows(analysis.table)]
    if not analysis.is_reordered or not rows:
        return header, rows
    # The plan holds only in its order. The moves are spread over the rows to keep cells short.
    moves = analysis.moves
    return (*header, "moves"), (
        (*row, moves_text(moves[i :: len(rows)])) for i, row in enumerate(rows)
    )


def _row(row: PlacedTensor) -> Sequence[object]:
    strides = " ".join(map(str, row.strides or ()))
    return (*row[: len(_TENSOR_COLUMNS)], row.lifespan.label, strides)
