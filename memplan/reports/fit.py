"""The report of `fit`."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis
from memplan.core.units import format_bytes, format_exact
from memplan.reports.blocks import Block, Facts, Heading
from memplan.reports.render import render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.targets.usage import UNMANAGED
from memplan.workflows.fit import Fit, Invalid

FORMATS = ("text", "json", "markdown")


def render_fit(fit: Fit, format: str, terminal: Terminal) -> Iterator[str]:
    if format == "json":
        return render_json(_document(fit))
    return render_blocks(_blocks(fit), format, terminal)


def _document(fit: Fit) -> dict[str, object]:
    found, following = fit.at_value, fit.at_next
    pools = [
        (pool, *budget[1:])
        for pool, budget in zip(fit.shown.pools, fit.shown.pool_budgets(), strict=True)
    ]
    limited = [(need, limit) for _, need, limit in pools if limit is not None]
    return {
        "name": fit.shown.name,
        "symbol": fit.symbol,
        "value": fit.value,
        "peak_bytes": found.peak_bytes if found else None,
        "budget_bytes": sum(limit for _, limit in limited),
        "headroom_bytes": sum(limit - need for need, limit in limited) if found else None,
        "proved": fit.proved,
        "next_value": fit.next_value,
        "next_peak_bytes": following.peak_bytes if following else None,
        "pools": [
            {
                "name": pool.name,
                "peak_bytes": pool.peak_bytes if found else None,
                "capacity_bytes": limit,
            }
            for pool, _, limit in pools
        ],
    }


def _blocks(fit: Fit) -> Iterator[Block]:
    shown = fit.shown
    setting = f"{fit.symbol}={shown.spec.symbols[fit.symbol]}"
    if fit.at_value:
        yield Heading(
            f"{shown.name}: {setting} is the largest that fits"
            if fit.proved
            else f"{shown.name}: {setting} is the largest found to fit",
            "good",
            1,
        )
    else:
        yield Heading(f"{shown.name}: even {setting} does not fit", "bad", 1)
    facts = [("Peak", format_exact(shown.peak_bytes))]
    if (arena_bytes := shown.usage.arena_bytes) is not None:
        facts.append(("Arena", f"{format_exact(arena_bytes)}, {shown.target.scope}"))
    for name, need, limit in shown.pool_budgets():
        label = f"Pool {name}" if len(shown.pools) > 1 else "Budget"
        if limit is None:
            facts.append((label, f"no limit; takes {format_bytes(need)}"))
        else:
            side = "over" if need > limit else "to spare"
            room = f"{format_bytes(abs(limit - need))} {side}"
            facts.append((label, f"{format_exact(limit)}, {room}"))
    if fit.invalid:
        facts.append(
            (f"{fit.symbol}={fit.invalid.first}", _invalidity(fit.invalid, fit.next_value))
        )
    if fit.at_next:
        following = f"{fit.symbol}={fit.next_value}" if fit.at_value else "Verdict"
        facts.append((following, _failure(fit.at_next)))
    yield Facts(facts)


def _invalidity(invalid: Invalid, next_value: int | None) -> str:
    words = f"is not a valid input: {invalid.cause}."
    if invalid.last > invalid.first:
        words += f" Nor is any value up to {invalid.last}."
    if next_value != invalid.last + 1:
        words += " Larger values were not all tried."
    return words


def _failure(plan: Analysis) -> str:
    if not plan.valid:
        return f"is unsafe: {plan.layout.first_hazard()}"
    over = f"the best plan found is {format_bytes(plan.judgement.excess_bytes)} over"
    if UNMANAGED in plan.judgement.exceeded:
        excess = format_bytes(-plan.judgement.rooms[UNMANAGED])
        return f"cannot fit (proved); the unmanaged tensors are {excess} over"
    if plan.layout.cannot_fit:
        return f"cannot fit (proved); {over}"
    return f"not found (a plan that fits may exist); {over}"
