"""The report for one input: its planners, from the smallest peak to the largest."""

from collections.abc import Callable, Iterator, Sequence

from memplan.core.text import counted, listed
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.reports.blocks import Bar, Block, Cell, Column, Facts, Heading, Table, Tone, Toned
from memplan.reports.compare.reference import reference_facts
from memplan.targets.usage import UNMANAGED
from memplan.workflows.comparison import InputComparison, PlannerResult, Status

_MARGINS = 24
"""The width of the gaps between the columns, plus that of the narrowest bar."""


def ranking(compared: InputComparison, against: str | None, width: int | None) -> Iterator[Block]:
    yield _verdict(compared)
    yield Facts(list(_facts(compared, against)))
    rows = list(_rows(compared, against, "{:,}".format))
    if width is not None and _width(rows) > width:
        rows = list(_rows(compared, against, format_bytes))
    note = f"Savings are over {against}." if against else "The gap is the peak minus the bound."
    if _largest(compared) > _longest_bar(compared):
        note += " Bars are cut at twice the bound."
    numbers = ("Peak", "Saves" if against else "Gap", "%")
    if compared.has_arenas:
        numbers = ("Arena", "Peak", f"{numbers[1]} %")
    yield Table(
        [
            Column("Planner", "name"),
            *(Column(title, "number") for title in numbers),
            Column("", "bar"),
            Column("Time", "number"),
            Column("Result"),
        ],
        rows,
        note,
    )
    if len(compared.spec.pools) > 1:
        yield _by_pool(compared)


def _verdict(compared: InputComparison) -> Heading:
    first = compared.results[0]
    if first.peak_bytes is None or not first.valid:
        return Heading(f"{compared.name}: NO SAFE LAYOUT from these planners", "bad", 1)
    words = f"{compared.name}: smallest peak {format_exact(first.peak_bytes)}"
    if first.arena_bytes is not None:
        words = f"{compared.name}: smallest arena {format_exact(first.arena_bytes)}"
    if not first.usable:
        return Heading(f"{words}, OVER BUDGET", "bad", 1)
    if first.optimal and compared.has_choice and first.gap_bytes:
        return Heading(f"{words}, optimal in its use of the later pools", "good", 1)
    if first.optimal:
        return Heading(f"{words}, optimal", "good", 1)
    return Heading(f"{words}, not proved optimal", "strong", 1)


def _facts(compared: InputComparison, against: str | None) -> Iterator[tuple[str, str]]:
    winner, spec = compared.winner, compared.spec
    if winner:
        yield "Winner", listed([r.planner for r in compared.results if compared.is_smallest(r)], 3)
    yield "Lower bound", format_exact(compared.lower_bound_bytes)
    limits = compared.limits.by_part
    if limits:
        is_named = len(limits) > 1 or len(spec.pools) > 1 or UNMANAGED in limits
        sizes = (
            format_bytes(size) + (f" for {part}" if is_named else "")
            for part, size in limits.items()
        )
        yield "Budget", ", ".join(sizes)
    if against and winner:
        yield "Saving", _saving(winner, compared.result(against))
    yield from reference_facts(compared, against)
    symbols = "".join(f", {name}={value}" for name, value in spec.symbols.items())
    yield "Input", counted(len(spec.tensors), "tensor") + symbols


def _saving(winner: PlannerResult, other: PlannerResult) -> str:
    saved = winner.saving_bytes
    if saved is None:
        return f"unknown: {other.planner} has no safe layout"
    if saved <= 0:
        return f"none over {other.planner}"
    share = format_percent(saved, other.peak_bytes or 0)
    return f"{format_exact(saved)}, {share} of what {other.planner} takes"


def _rows(
    compared: InputComparison, against: str | None, format_peak: Callable[[int], str]
) -> Iterator[list[Cell]]:
    track = min(_largest(compared), _longest_bar(compared))
    whole = (compared.result(against).peak_bytes or 0) if against else compared.lower_bound_bytes
    for result in compared.results:
        peak, part = result.peak_bytes, result.saving_bytes if against else result.gap_bytes
        sizes = [result.arena_bytes, peak] if compared.has_arenas else [peak]
        gaps = ("-", "-") if part is None else (format_bytes(part), percent_cell(part, whole))
        yield [
            Toned(result.planner, "strong" if compared.is_smallest(result) else "plain"),
            *("-" if size is None else format_peak(size) for size in sizes),
            *gaps[compared.has_arenas :],
            "" if peak is None else Bar(0, min(peak, track), track, tone_of(result)),
            "-" if result.status == "refused" else time_cell(result.seconds),
            marked(status_cell(result), result),
        ]


def _largest(compared: InputComparison) -> int:
    return max(result.peak_bytes or 0 for result in compared.results)


def _longest_bar(compared: InputComparison) -> int:
    """One planner that reuses nothing would otherwise squeeze the other bars to one length."""
    return 2 * compared.lower_bound_bytes


def _width(rows: Sequence[Sequence[Cell]]) -> int:
    texts = ([cell.text if isinstance(cell, Toned) else cell for cell in row] for row in rows)
    return _MARGINS + sum(
        max(len(text) if isinstance(text, str) else 0 for text in column)
        for column in zip(*texts, strict=True)
    )


def _by_pool(compared: InputComparison) -> Table:
    rows: list[list[Cell]] = []
    for result in compared.results:
        if result.pool_peaks:
            over = [p.name for p in result.layout.pools if p.excess_bytes] if result.layout else []
            peaks = (
                Toned(f"{peak:,}", "bad" if pool in over else "plain")
                for pool, peak in result.pool_peaks.items()
            )
            rows.append([result.planner, *peaks])
    pools = (Column(pool.name, "number") for pool in compared.spec.pools)
    note = "A planner's peak is the sum of its pools' peaks."
    if compared.has_choice:
        note += " Planners that use the later pools least rank first."
    return Table([Column("Planner", "name"), *pools], rows, note)


_STATUSES: dict[Status, Toned] = {
    "optimal": Toned("optimal", "good"),
    "valid": Toned("valid", "plain"),
    "over-budget": Toned("too big", "warning"),
    "unsafe": Toned("UNSAFE", "bad"),
    "refused": Toned("refused", "quiet"),
    "failed": Toned("FAILED", "bad"),
}
WHOLE_BUFFERS = "+"
_MILLION = 1_000_000


def status_cell(result: PlannerResult) -> Toned:
    return _STATUSES[result.status]


def marked(cell: Toned, result: PlannerResult) -> Toned:
    return cell._replace(text=cell.text + WHOLE_BUFFERS * result.whole_buffers)


def tone_of(result: PlannerResult) -> Tone:
    return status_cell(result).tone


def percent_cell(part: int, whole: int) -> str:
    """`part` in percent of `whole`. It may be negative."""
    return "-" * (part < 0) + format_percent(abs(part), whole)


def share_cell(share: float | None) -> str:
    if share is None:
        return "-"
    return percent_cell(round(share * _MILLION) or (share > 0) - (share < 0), _MILLION)


def time_cell(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f} ms"
    return f"{seconds:.{1 if seconds < 99.95 else 0}f} s"
