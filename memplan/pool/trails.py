"""When an output may lie over an input that it trails, and at which distances."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints
from memplan.core.lifespans import Lifespan
from memplan.core.limits import NO_LIMIT
from memplan.planning.planner import Policy
from memplan.pool.boxes import Box, Run, runs_at, runs_without
from memplan.pool.lifetimes import goes_on, own_lifetimes, own_uses, why_held
from memplan.pool.overlap import share_bytes
from memplan.pool.schedule import Schedule
from memplan.spec.tensors import END, Steps, TensorRequest, Trail

_MOST_LISTED_DISTANCES = 4096


class Trailing(NamedTuple):
    """At `step`, tensor `output` is written while `input` is read for the last time."""

    step: int
    output: int
    input: int
    trails: tuple[Trail, ...]
    """The alternatives."""
    output_root: int
    input_root: int
    shift: int
    """The distance between the two buffers, less the distance between the tensors themselves."""
    fresh: Run | None
    """The bytes of the output's buffer that hold no value before this step. None stands for
    those that it did not hold at the step before."""

    def distances(
        self, output: Sequence[Box], input: Sequence[Box]
    ) -> Iterator[tuple[int, int, int]]:
        """(least, most, multiple) between the two buffers, given all that each holds.

        A planner lets two buffers overlap at every step if their distance is allowed. So a distance
        is left out if the input's buffer would then meet anything but the output's new bytes.
        """
        step, clashes = self.step, []
        fresh = (
            [self.fresh] if self.fresh else runs_without([(0, NO_LIMIT)], runs_at(output, step - 1))
        )
        older = [
            Box(first, min(last, step - 1), start, stop)
            for first, last, start, stop in output
            if first < step
        ]
        older += [Box(step, step, *run) for run in runs_without(runs_at(output, step), fresh)]
        for own in input:
            for other in older:
                if own.first <= other.last and other.first <= own.last:
                    clashes.append((other.start - own.stop + 1, other.stop - own.start))
        for _, least, most, multiple in self.trails:
            low = max(least + self.shift, -NO_LIMIT)
            high = most if most == NO_LIMIT else min(most + self.shift, NO_LIMIT)
            for start, stop in runs_without([(low, high + 1)], clashes):
                if self.shift % multiple == 0:
                    yield start, stop - 1, multiple
                    continue
                lowest = max(start, -max((box.stop for box in input), default=0))
                highest = min(stop, max((box.stop for box in output), default=0))
                each = range(lowest + (self.shift - lowest) % multiple, highest, multiple)
                yield from ((distance, distance, 1) for distance in each[:_MOST_LISTED_DISTANCES])


def find_trails(schedule: Schedule, policy: Policy, first: Ints, last: Ints) -> list[Trailing]:
    """The trails that count in this order and window. `first` and `last` are by root."""
    outputs = schedule.requests.where("trail")
    if not outputs:
        return []
    rules = _Rules(schedule, policy, first, last)
    return [found for output in outputs for found in rules.of_output(output)]


class _Timetable(NamedTuple):
    """A group's members, each with its first step and its bytes."""

    members: Ints
    births: Ints
    starts: Ints
    stops: Ints
    users: Counter[int]
    """By step, how many of them are used."""
    at_work: list[int]
    """Those that may be needed between their uses too."""


class _Rules:
    def __init__(self, schedule: Schedule, policy: Policy, first: Ints, last: Ints) -> None:
        self._schedule, self._policy, self._groups = schedule, policy, schedule.groups
        self._first, self._last = first, last
        self._own_last = own_lifetimes(schedule, policy)[1]
        self._timetables: dict[int, _Timetable] = {}
        self._requests = list(schedule.requests)
        self._lasting = set(np.flatnonzero(schedule.lifespans > Lifespan.ITERATION).tolist())

    def of_output(self, output: int) -> Iterator[Trailing]:
        schedule, groups, request = self._schedule, self._groups, self._requests[output]
        if not self._can_overlap(output) or not (steps := self._uses(request)):
            return
        for name in dict.fromkeys(trail.input for trail in request.trail):
            input = schedule.index[name]
            roots = groups.root_of(output), groups.root_of(input)
            step = self._last.item(roots[1]) if request.continuous else steps[0]
            if roots[0] == roots[1] or not self._can_overlap(input) or not self._dies(input, step):
                continue
            fresh: Run | None = None
            if step == steps[0] and not (fresh := self._fresh_bytes(output, step)):
                continue
            if not fresh and (output in groups.links or not self._first[output] < step):
                continue
            trails = tuple(trail for trail in request.trail if trail.input == name)
            shift = self._delta(output) - self._delta(input)
            yield Trailing(step, output, input, trails, *roots, shift, fresh)

    def _uses(self, request: TensorRequest) -> Steps:
        return own_uses(request, self._schedule.window)

    def _delta(self, tensor: int) -> int:
        return self._groups.links[tensor].delta if tensor in self._groups.links else 0

    def _can_overlap(self, tensor: int) -> bool:
        root, link = self._groups.root_of(tensor), self._groups.links.get(tensor)
        has_memory = self._first[root] >= 0 and self._schedule.lifespans[root] > 0
        return bool(has_memory and self._schedule.sizes[tensor] and not (link and link.strides))

    def _dies(self, input: int, step: int) -> bool:
        """Whether it is read at this step, and no more of its group is needed then or later."""
        if self._last[self._groups.root_of(input)] != step:
            return False
        if step not in self._uses(self._requests[input]):
            return False
        earliest = step
        for i in self._groups.group_of(input):
            request = self._requests[i]
            if i in self._lasting or why_held(request, self._policy) or goes_on(request, step):
                return False
            steps = self._uses(request)
            if self._own_last[i] >= step + (i == input):
                return False
            earliest = min((earliest, *steps[:1]))
        return earliest < step or self._requests[input].continuous  # a window cuts a trace short

    def _fresh_bytes(self, output: int, step: int) -> Run | None:
        """None if the output's bytes have a value already, or another operand shares its group."""
        root = self._groups.root_of(output)
        if root not in self._timetables:
            self._timetables[root] = self._timetable(root)
        members, births, starts, stops, users, at_work = self._timetables[root]
        if users[step] > 1 or any(
            i != output and goes_on(self._requests[i], step) for i in at_work
        ):
            return None
        start, older = self._delta(output), births < step
        stop = start + self._schedule.sizes.item(output)
        for i in members[older & (starts < stop) & (start < stops)].tolist():
            if i == output or share_bytes(self._groups, i, output):
                return None
        return (start, stop) if older.any() else (0, NO_LIMIT)

    def _timetable(self, root: int) -> _Timetable:
        rows, users, at_work, links = [], Counter[int](), [], self._groups.links
        for i in self._groups.group_of(root):
            request = self._requests[i]
            users.update(steps := self._uses(request))
            birth = min((END, *steps[:1], *(first for first, _ in request.busy)))
            start, span = self._delta(i), links[i].span if i in links else request.nbytes
            rows.append((i, -1 if i in self._lasting else birth, start, start + span))
            at_work += [i] if request.busy or request.continuous else []
        members, births, starts, stops = np.array(rows).T
        return _Timetable(members, births, starts, stops, users, at_work)
