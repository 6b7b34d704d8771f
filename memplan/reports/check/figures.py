"""The gate's table: a row for each target, and below it, rows for the parts of its memory."""

from collections.abc import Iterator

from memplan.core.units import format_bytes
from memplan.reports.blocks import Cell, Column, Table, Tone, Toned
from memplan.targets.usage import pool_part
from memplan.workflows.check.outcome import Outcome, PoolOutcome
from memplan.workflows.check.run import CheckResult
from memplan.workflows.diff.wording import signed

Cells = dict[str, Cell]
"""By the title of their column."""


def figures_table(result: CheckResult) -> Table:
    outcomes = result.outcomes
    is_compared = result.baseline is not None or result.rules.against is not None
    has_whole_arenas = is_compared and any(map(_is_arena_compared, outcomes))
    titles = ["Old", "New", "Change"] if is_compared else ["Peak"]
    if not is_compared and any(outcome.entry.arena_bytes is not None for outcome in outcomes):
        titles.append("Arena")
    if any(_allocator_bytes(outcome) not in (None, outcome.peak_bytes) for outcome in outcomes):
        titles.append("Allocator")
    if any(p.headroom_bytes is not None for o in outcomes for p in (*o.pools, o.unmanaged)):
        titles += ["Headroom"] if is_compared else ["Budget", "Headroom"]
    rows = [row for outcome in outcomes for row in _rows(outcome, is_compared)]
    rows += [(Toned("ERROR", "bad"), refusal.name, {}) for refusal in result.refusals]
    rows += [(Toned("gone", "quiet"), name, {}) for name in result.gone]
    return Table(
        [Column(""), Column("Target", "name"), *(Column(title, "number") for title in titles)],
        [[status, name, *(cells.get(t, "") for t in titles)] for status, name, cells in rows],
        "With a device, Old and New are the whole arena." if has_whole_arenas else "",
    )


def _is_arena_compared(outcome: Outcome) -> bool:
    return bool(outcome.entry.settings.device) and outcome.entry.arena_bytes is not None


def _allocator_bytes(outcome: Outcome, pool: str | None = None) -> int | None:
    """What a recorded allocator needed. A budget is held against this, and not against the peak."""
    if not outcome.usage.is_recorded:
        return None
    return outcome.usage.total_bytes if pool is None else outcome.usage.parts[pool_part(pool)]


def _rows(outcome: Outcome, is_compared: bool) -> Iterator[tuple[Cell, str, Cells]]:
    compared, arena = outcome.comparison, outcome.entry.arena_bytes
    pools = outcome.pools if outcome.pools[1:] else ()
    new, old = outcome.peak_bytes, outcome.baseline_bytes
    if is_compared and arena is not None and _is_arena_compared(outcome):
        new = (compared and compared.new_arena_bytes) or arena
        old = compared.old_arena_bytes if compared else None
    headroom = None if pools else outcome.headroom_bytes
    cells = _cells(PoolOutcome("", new, old, outcome.budget_bytes, headroom))
    status = Toned("new" if outcome.is_new else "pass", "good")
    yield (
        status if outcome.passed else Toned("FAIL", "bad"),
        outcome.target.name,
        cells | {"Arena": _size(arena), "Allocator": _size(_allocator_bytes(outcome))},
    )
    if is_compared and arena not in (None, new) and not _is_arena_compared(outcome):
        old = compared.old_arena_bytes if compared else None
        yield "", "  arena", _cells(PoolOutcome("", arena or 0, old, None, headroom))
    for pool in pools:
        allocator = _size(_allocator_bytes(outcome, pool.name))
        yield "", f"  pool {pool.name}", _cells(pool) | {"Allocator": allocator}
    unmanaged = outcome.unmanaged
    has_changed = unmanaged.baseline_bytes not in (None, unmanaged.peak_bytes)
    if has_changed or unmanaged.budget_bytes is not None:
        yield "", "  unmanaged", _cells(unmanaged)


def _cells(part: PoolOutcome) -> Cells:
    new, old = part.peak_bytes, part.baseline_bytes
    change: Cell = "-"
    if old is not None:
        tone: Tone = "warning" if new > old else "good" if new < old else "quiet"
        change = Toned(signed(new - old), tone)
    is_over = (part.headroom_bytes or 0) < 0
    return {
        "Old": _size(old),
        "New": _size(new),
        "Peak": _size(new),
        "Change": change,
        "Budget": _size(part.budget_bytes),
        "Headroom": Toned(_size(part.headroom_bytes), "bad" if is_over else "plain"),
    }


def _size(count: int | None) -> str:
    return "-" if count is None else format_bytes(count)
