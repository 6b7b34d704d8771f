"""Warnings: the spec is lawful, but probably not what was meant."""

from collections.abc import Iterator
from itertools import islice

from memplan.analysis.diagnostics.wording import LISTED, cut, names
from memplan.analysis.reasons import step_label
from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.core.text import counted, quoted, step_range
from memplan.pool.footprints import share_bytes
from memplan.pool.groups import Groups
from memplan.pool.lifetimes import uses
from memplan.pool.request import TensorRequest

_MOST_VIEW_PAIRS = 200_000


def lifespan_mismatches(analysis: Analysis) -> Iterator[Diagnostic]:
    single: dict[int, Lifespan] = {}  # `layers` gives a phase per step: look those up directly
    ranges = []
    for phase in analysis.spec.phases:
        first, last = (
            min(step, analysis.window[1]) if step >= INT_LIMIT else step for step in phase[:2]
        )
        if first == last:
            single[first] = single.get(first, Lifespan.UNMANAGED) | phase.lifespan
        else:
            ranges.append((first, last, phase.lifespan))
    cases = []
    for request in analysis.layout.requests if analysis.spec.phases else ():
        if not Lifespan.UNMANAGED < request.lifespan < Lifespan.ITERATION:
            continue
        for step in uses(request, analysis.window):
            work = single.get(step, Lifespan.UNMANAGED)
            for first, last, lifespan in ranges:
                work |= lifespan if first <= step <= last else 0
            if work and not work & request.lifespan:
                cases.append((request, step, work))
                break

    def describe(case: tuple[TensorRequest, int, Lifespan]) -> Diagnostic:
        request, step, work = case
        message = (
            f"{quoted(request.name)} is used at {step_label(analysis, step)}, in phase "
            f"{work.label}, which its lifespan {request.lifespan.label} does not cover. "
            "It is planned by its orders; mend whichever is wrong."
        )
        return Diagnostic("lifespan-mismatch", "warning", message, (request.name,), (step, step))

    return cut(cases, describe, lambda case: case[0].name)


def window_cuts(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.spec.window is None:
        return
    start, end = window = analysis.window
    dropped = tuple(
        row.name
        for row, request in zip(analysis.tensors, analysis.layout.requests, strict=True)
        if row.lifespan
        and (steps := uses(request, window))
        and (steps[0] < start or steps[-1] > end)
    )
    if dropped:
        message = (
            f"The window drops uses of {counted(len(dropped), 'tensor')}: {names(dropped)}. "
            f"The layout holds for {step_range(start, end)} only."
        )
        yield Diagnostic("window-cut", "warning", message, dropped, window)


def view_overlaps(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.spec.runtime:
        return  # an accelerator's compiler lays tensors over its scratch tensor on purpose
    groups = analysis.layout.groups
    pairs = islice(_written_views_that_meet(groups), _MOST_VIEW_PAIRS)
    for a, b in islice((pair for pair in pairs if _overlap_in_part(groups, *pair)), LISTED):
        one, other = groups.requests[a], groups.requests[b]
        root = analysis.tensors[groups.root_of(a)]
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


def _written_views_that_meet(groups: Groups) -> Iterator[tuple[int, int]]:
    requests, links = groups.requests, groups.links
    for members in groups.members.values():
        views = [i for i in members if requests[i].view_of and requests[i].writes and links[i].span]
        views.sort(key=lambda i: links[i].delta)
        for position, a in enumerate(views):
            for later in range(position + 1, len(views)):
                b = views[later]
                if links[b].delta >= links[a].delta + links[a].span:
                    break
                yield min(a, b), max(a, b)


def _overlap_in_part(groups: Groups, a: int, b: int) -> bool:
    one, other = groups.links[a], groups.links[b]
    if groups.requests[a].writes == groups.requests[b].writes or one.value != other.value:
        return False
    if (one.delta, one.span, one.strides) == (other.delta, other.span, other.strides):
        return False
    inner, outer = (a, b) if one.depth > other.depth else (b, a)
    while groups.links[inner].depth > groups.links[outer].depth:
        inner = groups.links[inner].parent
    return inner != outer and share_bytes(groups, a, b)  # unless one is a view of the other


def unused(analysis: Analysis) -> Iterator[Diagnostic]:
    layout = analysis.layout
    wanted_until = {
        root: max(map(_wanted_until, layout.members(root))) for root in layout.groups.members
    }
    cases = []
    for i, request in enumerate(layout.requests):
        if request.orders != () and (request.reads or not request.writes):
            continue
        until = wanted_until.get(layout.groups.root_of(i), _wanted_until(request))
        if request.writes:
            if until <= request.writes[0]:
                cases.append(request)
        elif request.lifespan and not (
            i in wanted_until and analysis.tensors[i].offset is not None
        ):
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
