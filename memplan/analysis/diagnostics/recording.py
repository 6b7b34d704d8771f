"""For a recording of an allocator, in place of the diagnostics that speak of plans."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import in_pool
from memplan.core.text import listed, quoted
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.targets.usage import pool_part

_NAMED = 3


def overflows(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool, (name, needed, limit) in zip(analysis.pools, analysis.pool_budgets(), strict=True):
        if limit is None or pool_part(name) not in analysis.judgement.exceeded:
            continue
        device, least = analysis.spec.recording[name], analysis.least_usage.parts[pool_part(name)]
        need = f"The allocator held {format_exact(needed)} on {name}"
        if needed > max(device.most_reserved_bytes or 0, pool.live_bytes):
            need = f"With the request that failed, {name} needs {format_exact(needed)}"
        outlook = f"The tensors alone take {format_bytes(least)}, so no allocator would fit."
        if pool_part(name) not in analysis.limits.judge(analysis.least_usage).exceeded:
            outlook = (
                f"The tensors alone take {format_bytes(least)}, so it may fit if the allocator "
                "gives back its cache. Record it under that limit to find out."
            )
        message = (
            f"{need}, and the limit is {format_exact(limit)}: {format_exact(needed - limit)} over. "
            f"{outlook}"
        )
        yield Diagnostic("over-budget", "error", message, bytes=(limit, needed), pool=name)


def peaks(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool in analysis.pools:
        if (step := pool.peak_step) is None:
            continue
        lines = [share for share in analysis.modules_in([pool]) if share.peak_bytes]
        shares = [
            f"{quoted(line.module)} ({format_percent(line.peak_bytes, pool.live_bytes)})"
            for line in lines[:_NAMED]
        ]
        message = (
            f"At step {step}, {format_bytes(pool.live_bytes)} is live{in_pool(analysis, pool)}, "
            f"from {listed(shares, total=len(lines))}."
        )
        tensors = tuple(analysis.schedule.names[root] for root, _ in pool.at_peak)
        yield Diagnostic("peak", "info", message, tensors, (step, step), pool=pool.name)
