"""Warnings: the spec is valid, but probably not what was meant."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import compress, islice, pairwise
from operator import or_

import numpy as np

from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import LISTED, cut, names, step_label
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.core.text import counted, quoted, step_range
from memplan.pool.groups import Groups
from memplan.pool.lifetimes import all_uses, own_uses, unread, uses
from memplan.pool.overlap import share_bytes, spans_that_meet
from memplan.pool.schedule import Schedule
from memplan.spec.model import Phase
from memplan.spec.tensors import Steps, TensorRequest, Window, step_of

_MOST_VIEW_PAIRS = 200_000


def lifespan_mismatches(analysis: Analysis) -> Iterator[Diagnostic]:
    if not analysis.spec.phases:
        return iter(())
    edges, works = _timetable(analysis.spec.phases, analysis.window)
    cases = []
    schedule = analysis.schedule
    for request in compress(schedule.requests, schedule.lifespans < Lifespan.ITERATION):
        if not request.lifespan:
            continue
        for step in uses(request, analysis.window):
            work = works[bisect_right(edges, step)]
            if work and not work & request.lifespan:
                cases.append((request, step, work))
                break

    def describe(case: tuple[TensorRequest, int, Lifespan]) -> Diagnostic:
        request, step, work = case
        message = (
            f"{quoted(request.name)} is used at {step_label(analysis, step)}, in phase "
            f"{work.label}, which its lifespan {request.lifespan.label} does not cover. "
            "It is planned for the steps that use it. Correct the lifespan or the step."
        )
        return Diagnostic("lifespan-mismatch", "warning", message, (request.name,), (step, step))

    return cut(cases, describe, lambda case: case[0].name)


def _timetable(phases: Sequence[Phase], window: Window) -> tuple[list[int], list[Lifespan]]:
    """The steps at which the work changes, and the work before the first and from each on."""
    changes: list[tuple[int, int, Lifespan]] = []
    for phase in phases:
        first, last = step_of(phase.first, window), step_of(phase.last, window)
        if first <= last:
            changes += (first, 1, phase.lifespan), (last + 1, -1, phase.lifespan)
    changes.sort()
    running, works = Counter[Lifespan](), [Lifespan.UNMANAGED]
    for _, change, lifespan in changes:
        running[lifespan] += change
        works.append(reduce(or_, +running, Lifespan.UNMANAGED))
    return [step for step, _, _ in changes], works


def window_cuts(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.spec.window is None:
        return
    start, end = window = analysis.window
    used = all_uses(analysis.schedule)
    is_cut = (used.firsts(start) < start) | (used.lasts(end) > end)
    dropped = tuple(
        compress(analysis.schedule.names, is_cut & (analysis.table.numbers("lifespan") > 0))
    )
    if dropped:
        message = (
            f"The window drops uses of {counted(len(dropped), 'tensor')}: {names(dropped)}. "
            f"The layout holds for {step_range(start, end)} only."
        )
        yield Diagnostic("window-cut", "warning", message, dropped, window)


def view_overlaps(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.arena:
        return  # an accelerator's compiler lays tensors over its scratch tensor on purpose
    groups, requests = analysis.schedule.groups, analysis.schedule.requests
    views = {i: requests[i].writes for i, member in groups.requests.items() if member.view_of}
    pairs = islice(_written_views_that_meet(groups, views), _MOST_VIEW_PAIRS + len(groups.links))
    for a, b in islice(
        ((a, b) for a, b in pairs if views[a] != views[b] and _overlap_in_part(groups, a, b)),
        LISTED,
    ):
        one, other = requests[a], requests[b]
        root = analysis.table[groups.root_of(a)]
        start = max(groups.links[i].delta for i in (a, b))
        end = min(groups.links[i].delta + groups.links[i].span for i in (a, b))
        message = (
            f"Views {quoted(one.name)}, written at {step_label(analysis, one.writes[0])}, and "
            f"{quoted(other.name)}, written at {step_label(analysis, other.writes[0])}, overlap "
            f"within bytes [{start}, {end}) of {quoted(root.name)}. Check their 'start'."
        )
        span = None if root.offset is None else (root.offset + start, root.offset + end)
        yield Diagnostic(
            "view-overlap", "warning", message, (one.name, other.name), None, span, root.pool
        )


def _written_views_that_meet(
    groups: Groups, writes: Mapping[int, Steps]
) -> Iterator[tuple[int, int]]:
    for members in groups.members.values():
        yield from spans_that_meet(groups, filter(writes.get, members))


def _overlap_in_part(groups: Groups, a: int, b: int) -> bool:
    one, other = groups.links[a], groups.links[b]
    if one.value != other.value:
        return False
    if (one.delta, one.span, one.strides) == (other.delta, other.span, other.strides):
        return False
    return not _is_nested(groups, a, b) and share_bytes(groups, a, b)


def _is_nested(groups: Groups, a: int, b: int) -> bool:
    """Whether one is the other, or a view of it."""
    inner, outer = (a, b) if groups.links[a].depth > groups.links[b].depth else (b, a)
    while groups.links[inner].depth > groups.links[outer].depth:
        inner = groups.links[inner].parent
    return inner == outer


def overwritten_twins(analysis: Analysis) -> Iterator[Diagnostic]:
    """Twins are views of the same bytes. One is written over the other, which is still needed."""
    schedule, groups = analysis.schedule, analysis.schedule.groups
    twins: dict[object, list[int]] = {}
    for i, link in groups.links.items() if not analysis.arena else ():
        if link.value != i and link.span:
            twins.setdefault((link.value, link.delta, link.span, link.strides), []).append(i)
    cases = [case for own in twins.values() if len(own) > 1 for case in _overwritten(schedule, own)]

    def describe(case: tuple[int, int, int, int]) -> Diagnostic:
        victim, writer, step, until = case
        row, twin = analysis.table[victim], schedule.names[writer]
        message = (
            f"View {quoted(twin)} is written at {step_label(analysis, step)} over "
            f"{quoted(row.name)}, a view of the same bytes that is still needed at "
            f"{step_label(analysis, until)}. If they hold different data, give each its own bytes."
        )
        span = None if row.offset is None else (row.offset, row.offset + row.extent)
        pair = row.name, twin
        return Diagnostic("view-overlap", "warning", message, pair, (step, until), span, row.pool)

    return cut(cases, describe, lambda case: schedule.names[case[0]])


def _overwritten(schedule: Schedule, twins: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """The victim, the writer, the step of the write, and the step that needs the victim."""
    requests, aliasing = {i: schedule.requests[i] for i in twins}, schedule.ops.column("aliasing")
    start, end = schedule.window
    writes = sorted(
        (step, i)
        for i, request in requests.items()
        for step in request.writes
        if max(start, 1) <= step <= end and aliasing[step - 1] != "reshape"
    )
    for victim, request in requests.items():
        found = (
            (victim, writer, step, min(until, end))
            for first, last, until in _needed_ranges(request, end)
            for step, writer in writes[
                bisect_left(writes, (first,)) : bisect_left(writes, (last + 1,))
            ]
            if not _is_nested(schedule.groups, victim, writer)
        )
        yield from islice(found, 1)


def _needed_ranges(request: TensorRequest, end: int) -> Iterator[tuple[int, int, int]]:
    """The first and last steps at which a write corrupts it, and the step that then needs it."""
    steps = [step for step in own_uses(request, (0, end)) if step <= end]
    for earlier, later in pairwise([*steps, end + 1] if request.held else steps):
        if later in request.reads or later not in request.writes:
            yield earlier + (earlier in request.writes), later - 1, later
    for first, last in request.busy:
        if not any(first < step <= last for step in request.writes):
            yield first + 1, last, last


def unused(analysis: Analysis) -> Iterator[Diagnostic]:
    schedule = analysis.schedule
    groups, orders = schedule.groups, schedule.orders
    never_used = np.flatnonzero((orders.lengths == 0) & ~orders.omitted & (schedule.lifespans > 0))
    wanted_until: dict[int, int] = {}  # by root
    cases = []
    for i in sorted([*never_used.tolist(), *unread(schedule)]):
        request, root = schedule.requests[i], groups.root_of(i)
        if request.name in analysis.spec.unread_by_design:
            continue
        if request.writes:
            if root not in wanted_until:
                wanted_until[root] = max(map(_wanted_until, schedule.members(root)))
            if wanted_until[root] <= request.writes[0]:
                cases.append(request)
        elif i not in groups.members or analysis.table[i].offset is None:
            cases.append(request)

    def describe(request: TensorRequest) -> Diagnostic:
        if not request.writes:
            message = f"{quoted(request.name)} is never used, and gets no memory."
            return Diagnostic("unused", "warning", message, (request.name,))
        step = request.writes[0]
        message = (
            f"{quoted(request.name)} is written at {step_label(analysis, step)} and never read. "
            "If it is a result, list it in 'outputs'."
        )
        return Diagnostic("unused", "warning", message, (request.name,), (step, step))

    return cut(cases, describe, lambda request: request.name)


def _wanted_until(request: TensorRequest) -> int:
    """The last step at which something other than a write wants the tensor's value."""
    if request.held or request.lifespan.is_long or not request.lifespan:
        return INT_LIMIT
    others = set(request.orders or ()).difference(request.writes)
    return max((*request.reads, *others), default=-1)
