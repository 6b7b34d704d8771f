"""The answer for a recording of an allocator: what it held, and why it ran out of memory."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.text import counted, step_range
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.pool.layout import GIVEN, PoolLayout
from memplan.reports.blocks import Block, Cell, Column, Fact, Facts, Heading, Table, Toned
from memplan.spec.recording import BEFORE, PARTIAL_RECORDING, FailedRequest
from memplan.targets.recorded import failures
from memplan.targets.usage import pool_part

_VERDICTS = {
    "fits": Toned("fits", "good"),
    "cannot fit": Toned("cannot fit, as the tensors alone are over it", "bad"),
    "not found": Toned("the tensors fit, but not all that the allocator reserved", "bad"),
    "does not run": Toned("unknown, as the run ended before it had all that it needs", "bad"),
}


def _main_pool(analysis: Analysis) -> PoolLayout:
    """The device that ran out of memory, or else the accelerator with the most live."""

    def rank(pool: PoolLayout) -> tuple[bool, bool, int]:
        has_failed = bool(analysis.spec.recording[pool.name].fatal_failure)
        return has_failed, pool.name != "cpu", pool.live_bytes

    return max(analysis.pools, key=rank)


def answer(analysis: Analysis) -> Iterator[Block]:
    pool = _main_pool(analysis)
    has_failed = analysis.spec.recording[pool.name].fatal_failure
    findings = {
        "UNSAFE": not analysis.valid,
        "OUT OF MEMORY": has_failed,
        "OVER BUDGET": analysis.over_budget,
    }
    found = [word for word, holds in findings.items() if holds]
    peak = f"{analysis.name}: peak {format_exact(pool.live_bytes)} live on {pool.name}"
    yield Heading(", ".join([peak, *found]), "bad" if found else "strong", 1)
    yield Facts([*_findings(analysis), *_figures(analysis, pool)])
    if analysis.pools[1:]:
        yield _device_table(analysis)


def _findings(analysis: Analysis) -> Iterator[Fact]:
    if not analysis.valid:
        yield "Unsafe", Toned(analysis.layout.first_hazard(), "bad")
    for name, device in analysis.spec.recording.items():
        if device.failures:
            what = failures.what_failed(name, device)
            yield "Failed", Toned(what, "bad" if device.fatal_failure else "warning")
            yield "Cause", failures.why_it_failed(device.failures[-1])
        if device.fatal_failure:
            yield "Remedy", failures.remedy(device)
    for note in analysis.spec.notes:
        if (note.code, note.severity) == (PARTIAL_RECORDING, "warning"):
            yield "Caution", Toned(note.message, "warning")
    if rooms := analysis.judgement.rooms:
        words, tone = _VERDICTS[analysis.verdict or "fits"]
        if len(analysis.pools) == 1 and (analysis.over_budget or tone == "good"):
            ((part, room),) = rooms.items()
            words += f": limit {format_bytes(analysis.limits.by_part[part])}, {_room(room).text}"
        yield "Budget", Toned(words, tone)


def _figures(analysis: Analysis, pool: PoolLayout) -> Iterator[Fact]:
    device, live = analysis.spec.recording[pool.name], pool.live_bytes
    if (most := device.most_reserved_bytes) is not None:
        words = f"{format_exact(most)} at most, {format_bytes(max(most - live, 0))} beyond the peak"
        if device.reserved_bytes is not None and device.reserved_bytes < most:
            words += f"; {format_bytes(device.reserved_bytes)} at the end"
        yield "Reserved", words
    if before := device.before_bytes:
        kept = _before_at_peak(analysis, pool)
        which = "it" if kept == before else f"{format_bytes(kept)} of it"
        share = f"{which} is {format_percent(kept, live)} of the peak"
        yield "Before", f"{format_exact(before)} existed before the recording; {share}"
    elif most is not None:
        yield "Before", "nothing existed before the recording"
    if most is not None:
        yield "Not counted", "memory outside PyTorch's allocator, such as the driver's own"
    if analysis.planner not in (GIVEN, "stored"):
        plan = f"the planner {analysis.planner} packs these blocks into"
        yield "Static plan", f"{plan} {format_bytes(pool.peak_bytes)}"
    yield (
        "Input",
        f"{counted(len(analysis.schedule.names), 'block')}, {step_range(*analysis.window)}",
    )


def _before_at_peak(analysis: Analysis, pool: PoolLayout) -> int:
    firsts = analysis.schedule.orders.firsts(BEFORE)
    return sum(size for root, size in pool.at_peak if firsts[root] == BEFORE)


def _room(room: int | None) -> Toned:
    if room is None:
        return Toned("", "plain")
    if room < 0:
        return Toned(f"{format_bytes(-room)} over", "bad")
    return Toned(f"{format_bytes(room)} to spare", "good")


def _device_table(analysis: Analysis) -> Table:
    rooms, rows = analysis.judgement.rooms, list[list[Cell]]()
    for pool in analysis.pools:
        device = analysis.spec.recording[pool.name]
        figures = pool.live_bytes, device.most_reserved_bytes, device.before_bytes
        rows.append([pool.name, *("-" if n is None else format_bytes(n) for n in figures)])
        if rooms:
            rows[-1].append(_room(rooms.get(pool_part(pool.name))))
    columns = [
        Column("Device", "name"),
        *(Column(t, "number") for t in ("Peak", "Reserved", "Before")),
    ]
    return Table([*columns, Column("Budget")] if rooms else columns, rows)


def recording_document(analysis: Analysis) -> dict[str, object]:
    """Nothing for an input that is no recording."""
    if not (recording := analysis.spec.recording):
        return {}
    reserved = [d.reserved_bytes for d in recording.values() if d.reserved_bytes is not None]
    devices = [
        {
            "pool": pool.name,
            "live_bytes": pool.live_bytes,
            "needed_bytes": analysis.usage.parts[pool_part(pool.name)],
            "reserved_bytes": device.reserved_bytes,
            "most_reserved_bytes": device.most_reserved_bytes,
            "before_bytes": device.before_bytes,
            "before_at_peak_bytes": _before_at_peak(analysis, pool),
            "modules": [share._asdict() for share in analysis.modules_in([pool])],
            "out_of_memory": list(map(_failure_document, device.failures)),
        }
        for pool, device in zip(analysis.pools, recording.values(), strict=True)
    ]
    return {"reserved_bytes": sum(reserved) if reserved else None, "recording": devices}


def _failure_document(failure: FailedRequest) -> dict[str, object]:
    document = failure._asdict()
    document["fatal"] = document.pop("is_fatal")
    return {**document, "cause": failures.cause_of(failure)}
