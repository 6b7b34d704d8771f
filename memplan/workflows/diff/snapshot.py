"""One side of a comparison, as plain data: from an analysis, a saved report or a baseline."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from memplan.analysis.overlaps import overlaps_in, root_of
from memplan.analysis.result import Analysis
from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.limits import NO_LIMIT
from memplan.core.text import quoted
from memplan.formats.plans import ANALYSIS_SCHEMA
from memplan.formats.text.fields import FieldReader, boolean
from memplan.formats.text.records import integer, is_json_object, named, open_records, whole, words
from memplan.formats.text.tree import Fields
from memplan.pool.boxes import Box, gaps_around
from memplan.pool.layout import PlacedTensor
from memplan.pool.placement import adopt_layout
from memplan.pool.schedule import lower
from memplan.spec.model import Spec
from memplan.spec.tensors import Gap, PoolSpec, TensorRequest, Trail, Window, as_steps
from memplan.targets.usage import Budget, Limits, Usage
from memplan.workflows.diff.saved_usage import read_usage
from memplan.workflows.pipeline import analysis_of

_REPORT_KEY = re.compile(r'"\s*(schema|peak[ _-]bytes)\s*"\s*:', re.I)


class PoolFigures(NamedTuple):
    name: str
    peak_bytes: int


class Snapshot(NamedTuple):
    name: str
    planner: str
    window: Window
    peak_bytes: int
    live_bytes: int
    valid: bool
    pools: Sequence[PoolFigures]
    tensors: Sequence[PlacedTensor]
    """Read from a file, they have no strides and the default lifespan; a baseline's, no offset."""
    symbols: Mapping[str, int]
    capacities: Mapping[str, int]
    """What the limits left for the tensors of each pool, to be drawn on its map."""
    usage: Usage
    limits: Limits
    arena_scope: str = ""
    """Words for what the figure of a runtime's whole arena holds for."""
    budgeted: Usage | None = None
    """What the limits are held against, if that is for other SDKs than the figures compared."""
    runs: bool = True
    """False if its runtime cannot run it, so that it fits no limit."""
    has_errors: bool = False
    """Whether it has one besides being over budget, which is judged anew."""

    @property
    def arena_bytes(self) -> int | None:
        return self.usage.arena_bytes

    @property
    def excess_bytes(self) -> int:
        return self.limits.judge(self.budgeted or self.usage).excess_bytes

    @property
    def passed(self) -> bool:
        fits = not self.excess_bytes and (self.runs or not self.limits.by_part)
        return self.valid and fits and not self.has_errors

    def with_budget(self, budget: Budget | None) -> Self:
        pools = [pool.name for pool in self.pools]
        limits = self.limits.with_budget(budget, self.name, pools, self.usage.parts)
        return self._replace(limits=limits)

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        return cls(
            analysis.name,
            analysis.planner,
            analysis.window,
            analysis.peak_bytes,
            analysis.live_bytes,
            analysis.valid,
            [PoolFigures(pool.name, pool.peak_bytes) for pool in analysis.pools],
            analysis.tensors,
            analysis.spec.symbols,
            _capacities(analysis.spec.pools),
            analysis.usage,
            analysis.limits,
            analysis.target.scope,
            runs=not analysis.is_unsupported,
            has_errors=any(_is_lasting_error(d.severity, d.code) for d in analysis.diagnostics),
        )


def _is_lasting_error(severity: object, code: object) -> bool:
    return severity == "error" and code != "over-budget"


def _capacities(pools: Sequence[PoolSpec]) -> dict[str, int]:
    return {pool.name: pool.capacity for pool in pools if pool.capacity is not None}


def saved_analysis(source: Source) -> Snapshot | None:
    """The report of `analyze --format json` in `source`; None if it holds something else."""
    if not is_json_object(source) or not _REPORT_KEY.search(source.text()):
        return None
    reader, top = open_records(source, "report", "schema", ANALYSIS_SCHEMA)
    if top.keys().isdisjoint(("schema", "peak_bytes", "targets")):
        return None
    if "tensors" not in top:
        cause, remedy = "this report lists no tensors", "Save one with 'analyze --format json'."
        if "targets" in top and "schema" not in top:
            cause = "this is a baseline, not an input or a saved report"
            remedy = "To compare with it, run: memplan check FILE --baseline BASELINE"
        raise InputError(cause, remedy, reader.document.start)
    name = reader.get(top, "name", words) or source.stem
    snapshot = read_snapshot(reader, top, name, reader.require(top, "planner", words) or "")
    usage, limits, scope = read_usage(reader, top, dict(snapshot.pools), snapshot.capacities)
    runs = reader.get(top, "verdict", words) != "does not run"
    diagnostics = reader.records(top, "diagnostics") if "diagnostics" in top else ()
    has_errors = any(_is_lasting_error(d.get("severity"), d.get("code")) for d in diagnostics)
    reader.finish()
    return snapshot._replace(
        usage=usage, limits=limits, arena_scope=scope, runs=runs, has_errors=has_errors
    )


def read_snapshot(reader: FieldReader, fields: Fields, name: str, planner: str) -> Snapshot:
    """The figures, pools and tensors in `fields`. The caller must `finish` the reader."""
    peak = reader.require(fields, "peak_bytes", whole) or 0
    listed = [(PoolSpec(), peak)]
    if "pools" in fields:
        listed = [_pool(reader, entry) for entry in reader.records(fields, "pools")]
    reader.finish()
    pools = [PoolFigures(pool.name, peak_bytes) for pool, peak_bytes in listed]
    names = [pool.name for pool in pools]
    if not pools or len(set(names)) < len(names) or sum(p.peak_bytes for p in pools) != peak:
        cause = "the pools do not add up to 'peak_bytes'"
        reader.fault(fields, "peak_bytes", cause, "Write the file again.")
        reader.finish()
    rows: dict[str, PlacedTensor] = {}
    for entry in reader.records(fields, "tensors"):
        row = _row(reader, entry, names)
        if rows.setdefault(row.name, row) is not row:
            reader.fault(entry, None, f"{quoted(row.name)} is listed twice", "Remove one.")
    return Snapshot(
        name,
        planner,
        reader.require(fields, "window", read_window) or (0, 0),
        peak,
        reader.require(fields, "live_bytes", whole) or 0,
        reader.get(fields, "valid", boolean) is not False,
        pools,
        list(rows.values()),
        reader.get(fields, "symbols", named(integer)) or {},
        _capacities([pool for pool, _ in listed]),
        Usage.of_pools(dict(pools), 0),
        Limits(),
    )


def read_window(value: object) -> Window:
    if not isinstance(value, list | tuple) or len(value) != 2 or whole(value[0]) > whole(value[1]):
        raise InputError("this is not a range of steps", "Write [first, last].")
    return whole(value[0]), whole(value[1])


def _pool(reader: FieldReader, fields: Fields) -> tuple[PoolSpec, int]:
    name = reader.require(fields, "name", words) or ""
    capacity = reader.get(fields, "capacity_bytes", whole)
    return PoolSpec(name, capacity), reader.require(fields, "peak_bytes", whole) or 0


def _row(reader: FieldReader, fields: Fields, pools: Sequence[str]) -> PlacedTensor:
    """A baseline leaves out a pool that is the first, and an extent that equals the size."""
    size = reader.require(fields, "size", whole) or 0
    first, last = reader.get(fields, "first", whole), reader.get(fields, "last", whole)
    pool, extent = (None, 0) if first is None else (pools[0], size)
    if "pool" in fields:
        pool = reader.get(fields, "pool", words)
    if "extent" in fields:
        extent = reader.get(fields, "extent", whole) or 0
    remedy = "Write the file again."
    if (first is None) != (last is None) or (first or 0) > (last or 0):
        reader.fault(fields, None, "'first' and 'last' are not a range of steps", remedy)
    elif first is not None and pool not in pools:
        reader.fault(fields, None, f"unknown pool {quoted(str(pool))}", remedy)
    return PlacedTensor(
        reader.require(fields, "name", words) or "",
        pool,
        reader.get(fields, "offset", whole),
        size,
        extent,
        first,
        last,
        reader.get(fields, "shares", words),
        strides=None,
        lifespan=Lifespan.ITERATION,
        pieces=tuple(_pieces(reader, fields)) if "pieces" in fields else None,
        trails=tuple(_trails(reader, fields)) if "trails" in fields else (),
        module=reader.get(fields, "module", words) or "",
    )


def _pieces(reader: FieldReader, tensor: Fields) -> Iterator[Box]:
    for fields in reader.records(tensor, "pieces"):
        first, last = reader.require(fields, "steps", read_window) or (0, 0)
        start, stop = reader.require(fields, "bytes", read_window) or (0, 0)
        yield Box(first, last, start, stop)


def _trails(reader: FieldReader, tensor: Fields) -> Iterator[Trail]:
    for fields in reader.records(tensor, "trails"):
        most = reader.get(fields, "most", integer)
        trail = Trail(
            reader.require(fields, "tensor", words) or "",
            reader.require(fields, "distance", integer) or 0,
            NO_LIMIT if most is None else most,
            reader.get(fields, "multiple", whole) or 1,
        )
        if trail.most < trail.least:
            reader.fault(fields, None, "'most' is below 'distance'", "Write the file again.")
        yield trail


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
    trails = _trails_of_roots(saved)
    spec = Spec(saved.name, [_request(row, trails.get(row.name, ())) for row in rows], pools=pools)
    end = max([saved.window[1], *(row.last or 0 for row in rows)])
    analysis = analysis_of(
        adopt_layout(lower(spec).changed(window=(saved.window[0], end)), offsets, {})
    )
    return replace(analysis, diagnostics=[d for d in analysis.diagnostics if d.code == "overlap"])


def _trails_of_roots(saved: Snapshot) -> dict[str, list[Trail]]:
    """For each pair of buffers that overlap safely, a trail that allows just their distance."""
    rows, found = {row.name: row for row in saved.tensors}, dict[str, list[Trail]]()
    for overlap in overlaps_in(saved.tensors) or ():
        output, input = root_of(overlap.output, rows), root_of(overlap.input, rows)
        distance = output.distance_to(input)
        found.setdefault(output.name, []).append(Trail(input.name, distance, distance))
    return found


def _request(row: PlacedTensor, trails: Sequence[Trail]) -> TensorRequest:
    gaps, at = list[Gap](), row.offset or 0
    if row.pieces is not None:
        whole = Box(row.first or 0, row.last or 0, 0, row.extent)
        own = [Box(a, b, start - at, stop - at).within(whole) for a, b, start, stop in row.pieces]
        gaps = [Gap(*box) for box in gaps_around(whole, own)]
    return TensorRequest(
        row.name,
        size=row.extent if gaps else min(row.size, row.extent) or row.extent,
        pad_to=1 if gaps else max(row.extent, 1),
        gaps=tuple(gaps),
        trail=tuple(trails),
        orders=as_steps([row.first or 0, row.last or 0]),
        pools=(row.pool or "",),
        continuous=True,
        module=row.module,
    )
