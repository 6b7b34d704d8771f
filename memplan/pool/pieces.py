"""Which of its bytes a buffer holds at which steps: the rules of `gaps` and `trim`."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from memplan.core.columns import Ints, integers
from memplan.core.lifespans import Lifespan
from memplan.planning.planner import NO_POLICY, Policy
from memplan.planning.sections import covering_max
from memplan.pool.boxes import Box, boxes_without
from memplan.pool.lifetimes import Needs, lifetimes, lifetimes_from, needs, own_uses, why_held
from memplan.pool.schedule import Schedule
from memplan.spec.tensors import TensorRequest, Window, step_of

_MOST_JOINED = 200
"""A trimmed group with more parts than this keeps one piece for each, which is quicker."""


def find_pieces(
    schedule: Schedule, policy: Policy, first: Ints, last: Ints
) -> dict[int, list[Box]]:
    """By root, what each buffer holds that does not hold all of its bytes for all of its life.

    `first` and `last` are the buffers' lifetimes, by root.
    """
    groups, trim = schedule.groups, schedule.spec.trim
    with_gaps = dict.fromkeys(map(groups.root_of, schedule.requests.where("gaps")))
    wholes = {}
    for root in sorted({*with_gaps, *(groups.members if trim else ())}):
        size = schedule.buffer_bytes(root)
        if first[root] >= 0 and schedule.lifespans[root] and size:
            wholes[root] = Box(first.item(root), last.item(root), 0, size)
    shared = [root for root in wholes if root in groups.members]
    rules = _Groups(schedule, policy, shared) if shared else None
    found = {}
    for root, whole in wholes.items():
        if rules is None or root not in groups.members:
            away, kept = _gaps_of(schedule.requests[root], schedule.window, policy, 0, whole.stop)
            pieces = boxes_without([whole], boxes_without(away, kept) if kept else away)
        elif root in with_gaps:
            pieces = rules.around_gaps(root, whole)
        elif len(pieces := rules.needed(root, whole)) <= _MOST_JOINED:
            pieces = boxes_without(pieces)
        if sum(map(_area, pieces)) < _area(whole):
            found[root] = pieces
    return found


def needed_pieces(schedule: Schedule, first: Ints, last: Ints) -> dict[int, list[Box]]:
    """By the root of each live group, what it would hold with `trim` and without gaps."""
    roots = [root for root in schedule.groups.members if first[root] >= 0]
    if not roots:
        return {}
    rules, merged = _Groups(schedule, NO_POLICY, roots), schedule.merged
    return {
        root: rules.needed(root, Box(first.item(root), last.item(root), 0, merged[root].size))
        for root in roots
    }


def _area(box: Box) -> int:
    return (box.last + 1 - box.first) * (box.stop - box.start)


def _gaps_of(
    request: TensorRequest, window: Window, policy: Policy, start: int, stop: int
) -> tuple[list[Box], list[Box]]:
    """The gaps of a tensor that lies at bytes [start, stop), and what it holds during them.

    A window can move `end` into a gap, and with it a use. The tensor is then back for that step.
    """
    away, kept = [], []
    for gap in request.gaps:
        steps = step_of(gap.first, window), step_of(gap.last, window)
        away.append(Box(*steps, start, stop))
        if gap.stop:
            kept.append(Box(*steps, start + gap.start, start + gap.stop))
    if away:
        back = [] if request.continuous else [*own_uses(request, window)]
        back += [window[1]] if why_held(request, policy) else []
        kept += [Box(step, step, start, stop) for step in back]
    return away, kept


class _Groups:
    """When each byte of these groups is needed: from the first to the last use that covers it."""

    def __init__(self, schedule: Schedule, policy: Policy, roots: Sequence[int]) -> None:
        self._schedule, self._policy, groups = schedule, policy, schedule.groups
        own = needs(schedule, policy, of_own_bytes=True)
        self._own_lives = lifetimes_from(own, schedule.window)
        self._value_lives = lifetimes(schedule, groups.per_tensor("value"), policy)

        # The members' ends cut each group into parts, which are numbered across all the groups.
        self._edges = {
            root: sorted({edge for i in groups.members[root] for edge in self._bytes(i)})
            for root in roots
        }
        starts = list(accumulate(map(len, self._edges.values()), initial=0))
        self._first_part = dict(zip(roots, starts, strict=False))
        covers = []
        for root, edges in self._edges.items():
            part = {edge: number for number, edge in enumerate(edges, self._first_part[root])}
            for i in groups.members[root]:
                start, stop = self._bytes(i)
                covers += [(i, part[start], part[stop] - 1)] if start < stop else []
        tensor, lo, hi = integers(chain.from_iterable(covers)).reshape(-1, 3).T
        by_part = Needs(*(covering_max(lo, hi, field[tensor], starts[-1]) for field in own))
        self._part_lives = np.column_stack(lifetimes_from(by_part, schedule.window)).tolist()

    def _bytes(self, tensor: int) -> tuple[int, int]:
        link = self._schedule.groups.links[tensor]
        return link.delta, link.delta + link.span

    def needed(self, root: int, whole: Box) -> list[Box]:
        parts = enumerate(pairwise(self._edges[root]), self._first_part[root])
        boxes = (Box(*self._part_lives[part], *run).within(whole) for part, run in parts)  # type: ignore[call-arg]
        return [box for box in boxes if not box.is_empty]

    def around_gaps(self, root: int, whole: Box) -> list[Box]:
        """A gap frees no byte of a member that is live. Without `trim`, such a one holds all."""
        schedule, links = self._schedule, self._schedule.groups.links
        members = schedule.groups.members[root]
        values = {
            value: Box(*(ends.item(value) for ends in self._value_lives), 0, whole.stop)  # type: ignore[call-arg]
            for value in {links[i].value for i in members}
        }
        freed, live, kept = list[Box](), list[Box](), list[Box]()
        for i in members:
            place = self._bytes(i)
            life = Box(self._own_lives[0].item(i), self._own_lives[1].item(i), *place)
            away, own = _gaps_of(schedule.requests[i], schedule.window, self._policy, *place)
            live += boxes_without([life], away) if away else [life]
            kept += own
            if away and not links[i].strides:  # between its rows lie the bytes of others
                others = (box for value, box in values.items() if value != links[i].value)
                freed += boxes_without(away, others)
        # Without `trim`, a long lifespan is the whole group's.
        lasts = not schedule.spec.trim and (schedule.lifespans[members] > Lifespan.ITERATION).any()
        needed = [whole] if lasts else self.needed(root, whole)
        held = boxes_without(needed, boxes_without(freed, live + kept))
        if schedule.spec.trim:
            return held

        def throughout(boxes: list[Box]) -> list[Box]:
            return [box._replace(start=0, stop=whole.stop) for box in boxes if not box.is_empty]

        resting = boxes_without(throughout(freed), throughout(live))
        return boxes_without([*held, *boxes_without([whole], resting)])
