"""What a program would do to its tensors, step by step, read from their recorded uses.

Nothing here may call on `pool.lifetimes` or read a planned first or last step: a fault in those
would then be copied instead of caught.

A *value* is a root or in-place tensor with its views. All that an operator touches is in memory at
once, so within a step every write comes before the checks. There are two exceptions: what is about
to be written again is checked first, and so is a value that is about to be written over in place.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from memplan.core.limits import INT_LIMIT
from memplan.pool.schedule import Schedule
from memplan.spec.tensors import END, Steps, TensorRequest, as_steps

WRITE, CHECK, FORGET = range(3)
"""After FORGET, no byte of the tensor's value counts as written."""

Action = tuple[int, int, int, int]
"""Step, turn within the step, tensor, and one of the above."""

# Turn 0 checks what is written again. A group's n-th value is written in turn 2n + 1 and, if a
# later one replaces it at that step, checked in turn 2n + 2.
_LAST_TURN = INT_LIMIT


class _Value(NamedTuple):
    tensor: int
    steps: dict[int, Steps]
    """Of the tensor and its views, less those that are never used."""
    birth: int | None
    """The first of those steps."""


class Script:
    """`body` is one iteration; `opening` fills the long-lived tensors and `closing` checks them."""

    def __init__(self, schedule: Schedule) -> None:
        self._groups = groups = schedule.groups
        self._requests, (self._start, self._end) = list(schedule.requests), schedule.window
        self.opening: list[Action] = []
        self.body: list[Action] = []
        self.closing: list[Action] = []
        self.piecemeal: dict[int, tuple[int, int]] = {}
        """The values that are filled view by view, each with the steps between which it matters."""
        for root, request in enumerate(self._requests):
            if root in groups.members and request.lifespan:
                self._add_group(groups.members[root])
            elif root not in groups.links and request.lifespan:
                self._add_value(self._value(root, (root,)), 0, {})
        self.body.sort()

    @property
    def piecemeal_bytes(self) -> int:
        """The most bytes of such values at one time."""
        changes: list[tuple[int, int]] = []
        for value, (first, last) in self.piecemeal.items():
            size = self._requests[value].nbytes
            changes += (first, size), (last + 1, -size)
        return max(accumulate(change for _, change in sorted(changes)), default=0)

    def _add_group(self, members: Sequence[int]) -> None:
        links, tensors = self._groups.links, dict[int, list[int]]()
        for member in members:
            tensors.setdefault(links[member].value, []).append(member)

        def succession(value: _Value) -> tuple[int, int, int]:
            """Of two that are written over one tensor at once, assume the worse order."""
            last = max(map(self._last_need, value.steps.items()), default=0)
            return value.birth or 0, links[value.tensor].depth, -last

        values = sorted((self._value(*item) for item in tensors.items()), key=succession)
        newest = {value.birth: rank for rank, value in enumerate(values)}
        for rank, value in enumerate(values):
            self._add_value(value, rank, newest)

    def _last_need(self, use: tuple[int, Steps]) -> int:
        request, steps = self._requests[use[0]], use[1]
        if request.held or request.lifespan.is_long:
            return self._end + 1
        return max((step for step in steps if step <= self._end), default=0)

    def _value(self, tensor: int, members: Sequence[int]) -> _Value:
        requests = self._requests
        steps = {i: self._steps(requests[i]) for i in members if requests[i].orders != ()}
        birth = min([own[0] for own in steps.values() if own], default=None)
        if requests[tensor].in_place is not None:
            # Being long-lived does not make it exist before it is written over its target.
            if birth is None and requests[tensor].orders is None:
                birth = self._start
            for i, own in steps.items():
                if birth is not None and requests[i].lifespan.is_long:
                    steps[i] = as_steps((birth, *own))
        return _Value(tensor, steps, birth)

    def _steps(self, request: TensorRequest) -> Steps:
        orders, end = request.orders or (), self._end
        if orders and orders[-1] >= INT_LIMIT:
            return as_steps(max(end + o - END, 0) if o >= INT_LIMIT else o for o in orders)
        if request.continuous and orders and orders[0] < end < orders[-1]:
            return as_steps((*orders, end))
        return orders

    def _add_value(self, value: _Value, rank: int, newest: dict[int | None, int]) -> None:
        """`newest` gives, by step, the rank of the last of the group's values to be born then."""
        requests, start, end, add = self._requests, self._start, self._end, self.body.append
        lasting, kept = [], []
        for i, steps in value.steps.items():
            is_long = requests[i].lifespan.is_long
            if is_long and requests[value.tensor].in_place is None:
                lasting.append(i)
            elif (is_long or requests[i].held) and steps and steps[0] <= end:
                kept.append(i)
        carried: list[int] = []
        if value.birth is not None and value.birth < start:
            carried, waiting = self._carried(value, bool(kept))
            kept += waiting
        turn, before = 2 * rank + 1, len(self.body)
        for i in lasting:
            self.opening.append((start - 1, 0, i, WRITE))
            self.closing.append((end, _LAST_TURN, i, CHECK))
        for i in carried:
            add((start - 1, turn, i, WRITE))
        birth = None if lasting else value.birth
        for i, steps in value.steps.items():
            request = requests[i]
            writes = {birth, *request.writes}
            if steps and steps[0] not in request.reads and i not in lasting:
                writes.add(steps[0])
            for step in steps:
                if start <= step <= end:
                    if step in writes:
                        if step != birth:
                            add((step, 0, i, CHECK))
                        add((step, turn, i, WRITE))
                    add((step, turn + 1 if newest.get(step, 0) > rank else _LAST_TURN, i, CHECK))
        for i in kept:
            if end not in value.steps[i] or newest.get(end, 0) > rank:
                add((end, _LAST_TURN, i, CHECK))
        if value.tensor in self._groups.links:
            self._note_if_piecemeal(value.tensor, lasting, self.body[before:])

    def _carried(self, value: _Value, is_kept: bool) -> tuple[list[int], list[int]]:
        """Of a value older than the window: the tensors to fill, and those needed only after it."""
        start, end, uses = self._start, self._end, value.steps.items()
        waiting = [i for i, steps in uses if steps and steps[-1] > end]
        inside = any(start <= step <= end for _, steps in uses for step in steps)
        if not (inside or waiting or is_kept):
            return [], []
        return [i for i, steps in uses if steps and steps[0] < start], [] if inside else waiting

    def _note_if_piecemeal(self, value: int, lasting: list[int], actions: list[Action]) -> None:
        if not lasting and not actions:
            return
        first, last = (self._start, self._end) if lasting else (min(actions)[0], max(actions)[0])
        earliest = lasting or [i for step, _, i, kind in actions if (step, kind) == (first, WRITE)]
        size = self._requests[value].nbytes
        if all(self._requests[i].nbytes < size for i in earliest):
            self.piecemeal[value] = first, last
            if not lasting:
                self.body.append((last, _LAST_TURN + 1, value, FORGET))
