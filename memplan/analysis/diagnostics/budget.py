"""Errors: a part of the memory is over its limit."""

from collections.abc import Iterator

from memplan.analysis.result import SEARCHING_PLANNERS, Analysis, Diagnostic
from memplan.analysis.wording import in_pool, untried_steps
from memplan.core.units import format_exact
from memplan.pool.layout import GIVEN
from memplan.targets.usage import ARENA, FLASH, HEAD, TAIL, UNMANAGED, pool_part


def overflows(analysis: Analysis) -> Iterator[Diagnostic]:
    limits = analysis.limits.by_part
    pools = {pool_part(pool.name): pool for pool in analysis.pools}
    for part in analysis.judgement.exceeded:
        needed, limit = analysis.usage.parts[part], limits[part]
        pool = pools.get(part, analysis.pools[0])
        if part == FLASH:
            need = f"The model needs {format_exact(needed)} of flash"
        elif part == UNMANAGED:
            need = f"The unmanaged tensors take {format_exact(needed)}"
        elif part in pools or not analysis.usage.is_arena_known:
            need = f"The layout needs {format_exact(needed)}{in_pool(analysis, pool)}"
        else:
            need = f"The {part} needs {format_exact(needed)}"
        if part in (ARENA, HEAD) and analysis.usage.is_arena_known:
            planned = analysis.target.in_peak
            need += f", of which the {planned} take {format_exact(analysis.usage.peak_bytes)}"
        message = (
            f"{need}, and the limit is {format_exact(limit)}: {format_exact(needed - limit)} over. "
            f"{_outlook(analysis, part)}"
        )
        name = None if part in (FLASH, UNMANAGED) else pool.name
        yield Diagnostic("over-budget", "error", message, bytes=(limit, needed), pool=name)


def _outlook(analysis: Analysis, part: str) -> str:
    """What is proved of other plans, and what to try."""
    arena, least = analysis.arena, analysis.least_usage.parts[part]
    is_hopeless = part in analysis.limits.judge(analysis.least_usage).exceeded
    if part in (TAIL, FLASH, UNMANAGED):
        has_plan = not is_hopeless or (part == FLASH and arena and arena.as_is.has_plan)
        return "That includes the bytes that the plan adds." if has_plan else "No plan lowers that."
    if analysis.verdict == "cannot fit":
        why = f"each needs at least {format_exact(least)}"
        if not is_hopeless:
            why = "every way of dividing the tensors among the pools overflows one"
        if analysis.untried:
            return f"No choice of offsets fits: {why}. But {untried_steps(analysis)}."
        return f"No plan can fit: {why}."
    if arena and analysis.fits_as_is:
        as_is = format_exact(arena.as_is.usage.parts[part])
        return f"The new plan does not fit, but the file as it is does: it needs {as_is}."
    if arena and (arena.best_peak_bytes or analysis.usage.peak_bytes) < analysis.usage.peak_bytes:
        if not (command := analysis.target.export_command):
            title = analysis.target.title
            return f"A tighter layout than {title}'s exists; 'memplan analyze' shows it."
        return f"This plan does not fit, but '{command}' writes a tighter one into the model."
    if analysis.is_reordered and analysis.planner in SEARCHING_PLANNERS:
        return "No order or plan that was tried fits, but not all were tried."
    remedy = "more --effort" if analysis.planner in SEARCHING_PLANNERS else "--planner best"
    if analysis.planner == GIVEN:
        remedy = "'analyze', which plans it afresh"
    return f"Another plan may fit, as the lower bound is {format_exact(least)}. Try {remedy}."
