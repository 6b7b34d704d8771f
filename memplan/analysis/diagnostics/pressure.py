"""What makes the tightest step tight, and what would ease it. Every saving is exact."""

from bisect import bisect_left
from collections.abc import Iterator
from heapq import nlargest
from itertools import combinations, islice

import numpy as np

from memplan.analysis.result import SEARCHING_PLANNERS, Analysis, Diagnostic
from memplan.analysis.wording import in_pool, step_label
from memplan.core.folding import FamilyName, fold
from memplan.core.text import counted, listed, quoted, step_range
from memplan.core.units import format_bytes, format_exact, format_percent
from memplan.planning.sections import distinct
from memplan.pool.layout import GIVEN, PoolLayout
from memplan.pool.lifetimes import uses, why_held
from memplan.spec.tensors import TensorRequest

_ADVISED = 3
"""Pieces of advice per code and pool."""
_CONSIDERED = 2000
"""Advice is sought among this many of the largest tensors at the peak."""
_PAIRED = 40
"""Overlaps are sought among this many."""
_NAMED = 3
_NAME_LIMIT = 60
_DISTANT = 3
"""Uses this many steps apart leave two steps free, time enough to move a tensor out and back."""


def peaks(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool, step in _tightest_steps(analysis):
        names = tuple(analysis.schedule.names[root] for root, _ in pool.at_peak)
        sizes = [size for _, size in pool.at_peak]
        largest = fold(names, sizes, _NAMED, sizes)
        shares = [
            f"{_quoted(name)} ({format_percent(sum(sizes[i] for i in members), pool.live_bytes)})"
            for name, members in largest
        ]
        others = len(names) - sum(len(family.members) for family in largest)
        sentences = [
            f"At {step_label(analysis, step)}, {format_bytes(pool.live_bytes)} is live"
            f"{in_pool(analysis, pool)}: {listed(shares, total=len(shares) + others)}.",
            *_overlaps_to_change(analysis, pool, [family.name for family in largest]),
        ]
        yield Diagnostic("peak", "info", " ".join(sentences), names, (step, step), pool=pool.name)


def _quoted(name: str) -> str:
    if isinstance(name, FamilyName):
        return f"{quoted(name.pattern, _NAME_LIMIT)} {name.times}"
    return quoted(name, _NAME_LIMIT)


def _overlaps_to_change(analysis: Analysis, pool: PoolLayout, named: list[str]) -> Iterator[str]:
    """Sentences on the pair at the peak whose overlap adds most to the live bytes.

    A tensor whose lifespan is the whole run overlaps every other, whatever the order, so it is in
    no pair.
    """
    lifespans = analysis.table.column("lifespan")
    passing = [
        (r, size) for r, size in pool.at_peak if r in pool.pieces or not lifespans[r].is_long
    ]
    if lasting := pool.live_bytes - sum(size for _, size in passing):
        amount = f"{format_bytes(lasting)} of that" if passing else "All of that"
        yield f"{amount} lives throughout, so only smaller tensors would lower it."
    pairs = []
    whole = [(root, size) for root, size in passing[:_PAIRED] if size and root not in pool.pieces]
    lifetimes = {root: pool.live.lifetime(root) for root, _ in whole}
    for (a, _), (b, smaller) in combinations(whole, 2):
        first = max(lifetimes[a][0], lifetimes[b][0])
        last = min(lifetimes[a][1], lifetimes[b][1])
        pairs.append((pool.live.saving(smaller, first, last), smaller, (a, b), (first, last)))
    if not pairs:
        return
    cost, smaller, roots, steps = max(pairs, key=lambda pair: (pair[0], pair[0] or pair[1]))
    names = (analysis.schedule.names[root] for root in roots)
    overlap = " with ".join(_named_again(name, named) for name in names)
    overlap += f" at {step_range(*steps)}"
    scope = " that can change" if lasting else ""
    if cost:
        yield f"The costliest overlap{scope} is {overlap}, which adds {format_bytes(cost)}."
    else:
        yield f"The largest overlap{scope} is {overlap}, of {format_bytes(smaller)}."
        others = counted(pool.live.steps_at_peak - 1, "other step")
        yield f"As much is live at {others}, so no single overlap sets the peak."


def _named_again(name: str, named: list[str]) -> str:
    """A long name that the message has just given is not repeated."""
    if name in named and len(name) > _NAME_LIMIT // 2:
        return f"the {('first', 'second', 'third')[named.index(name)]}"
    return quoted(name, _NAME_LIMIT)


def near_misses(analysis: Analysis) -> Iterator[Diagnostic]:
    body_ends = set(analysis.schedule.body_ends.values())
    for pool, step in _tightest_steps(analysis):
        starting = (r for r, size in pool.at_peak if size and pool.live.lifetime(r)[0] == step)
        if pool.live.steps_at_peak > 1 or (newcomer := next(starting, None)) is None:
            continue
        if step in analysis.spec.step_names:
            continue  # a layer's step is one operator: what ends there is its own input
        if step in body_ends:
            continue  # what a body uses cannot end before the body does
        ending = (
            (root, size)
            for root, size, steps in _movable(analysis, pool)
            if pool.live.lifetime(root)[0] < step == steps[-1]
            and not _is_operand(analysis.schedule.members(root), step)
        )
        for root, size in islice(ending, _ADVISED):
            saving = pool.live.saving(size, step, step)
            names = analysis.schedule.names[root], analysis.schedule.names[newcomer]
            message = (
                f"{quoted(names[0])} ends at {step_label(analysis, step)}, just as "
                f"{quoted(names[1])} begins. Ending it a step sooner would lower the live bytes "
                f"by {format_exact(saving)}{in_pool(analysis, pool)}."
            )
            yield Diagnostic(
                "near-miss", "info", message, names, (step, step), None, pool.name, saving
            )


def _is_operand(members: list[TensorRequest], step: int) -> bool:
    return any(step in member.reads or step in member.writes for member in members)


def idle_tensors(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool, step in _tightest_steps(analysis):
        found = []
        for root, size, steps in _movable(analysis, pool):
            later = bisect_left(steps, step)
            if not 0 < later < len(steps) or steps[later] == step:
                continue
            before, after = steps[later - 1], steps[later]
            if after - before >= _DISTANT and _is_idle(
                analysis.schedule.members(root), before, after
            ):
                found.append((pool.live.saving(size, before + 1, after - 1), -root, before, after))
        for saving, root, before, after in nlargest(_ADVISED, (case for case in found if case[0])):
            name = analysis.schedule.names[-root]
            message = (
                f"{quoted(name)} is held across the peak, unused between "
                f"{step_label(analysis, before)} and {step_label(analysis, after)}. Offloading it "
                f"between them would lower the live bytes by {format_exact(saving)}"
                f"{in_pool(analysis, pool)}."
            )
            yield Diagnostic(
                "idle", "info", message, (name,), (before, after), None, pool.name, saving
            )


def _is_idle(members: list[TensorRequest], before: int, after: int) -> bool:
    """Whether nothing works on the buffer between two uses, as a transfer or a loop would."""
    return not any(
        member.continuous or any(first < after and before < last for first, last in member.busy)
        for member in members
    )


def _movable(analysis: Analysis, pool: PoolLayout) -> Iterator[tuple[int, int, list[int]]]:
    """The buffers at the peak that live by their uses alone: root, bytes, uses in the window."""
    start, end = window = analysis.window
    for root, size in pool.at_peak[:_CONSIDERED]:
        members = analysis.schedule.members(root)
        if root in pool.pieces:
            continue  # what it would save differs from step to step
        if size and not any(member.lifespan.is_long or why_held(member) for member in members):
            steps = sorted(
                {s for member in members for s in uses(member, window) if start <= s <= end}
            )
            if steps:
                yield root, size, steps


def _tightest_steps(analysis: Analysis) -> Iterator[tuple[PoolLayout, int]]:
    return ((pool, pool.peak_step) for pool in analysis.pools if pool.peak_step is not None)


def fragmentation(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool in analysis.pools:
        demand = pool.demand
        bound = pool.demand_bound
        excess = pool.peak_bytes - bound
        if not pool.valid or excess <= 0:
            continue
        in_bound = max(bound - pool.live_bytes, 0)
        rules = min(excess, max(pool.problem.live_bytes - demand.live_bytes - in_bound, 0))
        padding = min(excess - rules, max(_padding(pool) - in_bound, 0))
        parts = [
            f"{format_bytes(padding)} of alignment",
            f"{format_bytes(excess - rules - padding)} of holes",
            *([f"{format_bytes(rules)} that its framework rounds up or holds"] if rules else []),
        ]
        message = (
            f"The layout is {format_exact(excess)} above the bound{in_pool(analysis, pool)}: "
            f"{listed(parts)}. {_recovery(analysis, pool)}"
        )
        span = bound, pool.peak_bytes
        yield Diagnostic("fragmentation", "info", message, bytes=span, pool=pool.name)


def _padding(pool: PoolLayout) -> int:
    """The bytes skipped only to align a tensor, among those live at the tightest step."""
    problem, offsets, step = pool.problem, pool.offsets, pool.peak_step or 0
    held = problem.rectangles
    live = distinct(held.buffer[(held.first <= step) & (step <= held.last) & (held.stop > 0)])
    live = live[np.argsort(offsets[live])]
    tops = (problem.base + offsets + problem.size)[live[:-1]]
    return int((-tops % problem.alignment[live[1:]]).sum())


def whole_buffers(analysis: Analysis) -> Iterator[Diagnostic]:
    for pool in analysis.pools:
        if pool.whole_buffers:
            message = (
                f"Planner {quoted(analysis.planner)} cannot use gaps, trimmed groups or trails, so "
                f"it planned whole buffers{in_pool(analysis, pool)}. That is safe, but may take "
                "more memory. --planner best uses them."
            )
            yield Diagnostic("whole-buffers", "info", message, pool=pool.name)


def _recovery(analysis: Analysis, pool: PoolLayout) -> str:
    if analysis.planner in SEARCHING_PLANNERS:
        return "More --effort may find a smaller layout, or prove that none exists."
    if analysis.planner == GIVEN:
        return "To plan it afresh, use 'analyze' without the offsets."
    if analysis.arena and analysis.arena.best_peak_bytes == pool.peak_bytes:
        return "No plan was found that makes the arena smaller."
    if better := analysis.brief_searches.get(pool.name):
        if better.peak_bytes < pool.peak_bytes:
            flags = "--planner best" + ("" if better.optimal else f" --effort {better.effort}")
            return f"{flags} recovers {format_exact(pool.peak_bytes - better.peak_bytes)}."
        if better.optimal:
            return "No planner can do better: --planner best proves this peak optimal."
    return "--planner best searches for a smaller layout."
