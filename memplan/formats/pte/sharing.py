"""Keeping methods out of each other's way, for an application that gives them all one buffer.

`executorch.runtime` does that, and so does `Module` with `share_memory_arenas`. Each method is
planned alone, and these facts of the old plan are then restored:

- State, an input or an output that lay clear of all of another method's bytes still does.
- An output that lay clear of another method's input still does.
- State that lay at one place in several methods still does.

A buffer that breaks one is lifted out of its method's plan. The others sink into the room that it
leaves, and it takes the lowest place that is clear of them and of all that it must avoid. The order
of the others does not change, so whatever lay apart within a method still lies apart. That
is tried on the plans as they are, upside down, and one above another, and the smallest is taken.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memplan.core.columns import Ints, Mask, integers
from memplan.core.errors import UnsafeLayoutError
from memplan.core.units import align_up


class Buffer(NamedTuple):
    """Bytes that move as one, where the new plan of their method has them."""

    method: int
    offset: int
    size: int
    alignment: int
    """The same for all the buffers of a method."""

    @property
    def stop(self) -> int:
        return align_up(self.offset + self.size, self.alignment)


class Occupant(NamedTuple):
    """A tensor that lies `distance` bytes into the buffer with the number `buffer`."""

    buffer: int
    distance: int
    nbytes: int
    old_offset: int
    is_state: bool
    is_input: bool
    is_output: bool


def share_memory(buffers: Sequence[Buffer], occupants: Sequence[Occupant]) -> list[int]:
    """New offsets for the buffers that all the methods have in one memory."""
    if len({buffers[each.buffer].method for each in occupants}) > 1:
        rules = _Rules(buffers, occupants)
        if rules.offenders(buffers):
            plans = (
                _mended(each, rules) for each in (buffers, _flipped(buffers), _stacked(buffers))
            )
            buffers = min(plans, key=lambda plan: sum(_tops(plan).values()))
    return [buffer.offset for buffer in buffers]


def _tops(buffers: Sequence[Buffer]) -> dict[int, int]:
    """By method, where its last buffer ends."""
    tops: dict[int, int] = {}
    for buffer in buffers:
        tops[buffer.method] = max(tops.get(buffer.method, 0), buffer.stop)
    return tops


def _flipped(buffers: Sequence[Buffer]) -> list[Buffer]:
    tops = _tops(buffers)
    return [buffer._replace(offset=tops[buffer.method] - buffer.stop) for buffer in buffers]


def _stacked(buffers: Sequence[Buffer]) -> list[Buffer]:
    """Each method begins where the next smaller one ends."""
    tops, alignment = _tops(buffers), max(buffer.alignment for buffer in buffers)
    floors, floor = {}, 0
    for method in sorted(tops, key=tops.__getitem__):
        floors[method], floor = floor, align_up(floor + tops[method], alignment)
    return [buffer._replace(offset=floors[buffer.method] + buffer.offset) for buffer in buffers]


def _mended(buffers: Sequence[Buffer], rules: "_Rules") -> Sequence[Buffer]:
    """A buffer that has been lifted breaks no rule, so each round lifts new ones."""
    lifted, plan = set[int](), buffers
    while offenders := rules.offenders(plan):
        if offenders <= lifted:
            raise UnsafeLayoutError("the methods cannot share their buffers", "Please report this.")
        lifted |= offenders
        plan = rules.with_lifted(_sunk(buffers, lifted), lifted)
    return plan


def _sunk(buffers: Sequence[Buffer], lifted: set[int]) -> list[Buffer]:
    """The plan once each method that lost a buffer has closed its gaps."""
    plan = list(buffers)
    for method in {buffers[i].method for i in lifted}:
        own = [i for i, buffer in enumerate(buffers) if buffer.method == method and i not in lifted]
        top = fall = 0
        for i in sorted(own, key=lambda i: buffers[i].offset):
            fall += max(buffers[i].offset - top, 0)
            plan[i] = buffers[i]._replace(offset=buffers[i].offset - fall)
            top = max(top, buffers[i].stop)
    return plan


class _Rules:
    """What the old plan demands. The arrays have an entry for each occupant."""

    def __init__(self, buffers: Sequence[Buffer], occupants: Sequence[Occupant]) -> None:
        columns = np.array(occupants, dtype=np.int64).T
        self._buffer, self._distance, self._nbytes, old = columns[:4]
        is_state, is_input, is_output = columns[4:].astype(bool)
        self._method = method = integers(buffer.method for buffer in buffers)[self._buffer]
        self._avoids: dict[int, Mask] = {}
        """For each occupant that outlasts a call, the occupants that it must stay clear of."""
        for i in np.flatnonzero(is_state | is_input | is_output).tolist():
            is_met = self._overlapping(i, old)
            is_wholly_clear = ~np.isin(method, method[is_met])
            is_clear_input = is_input & ~is_met & (method != method[i])
            self._avoids[i] = is_wholly_clear | (is_clear_input & is_output[i])
        places: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for i in np.flatnonzero(is_state).tolist():
            places[old.item(i), self._nbytes.item(i)].append(i)
        self._shared = [state for state in places.values() if state[1:]]

    def _overlapping(self, i: int, starts: Ints) -> Mask:
        found: Mask = (starts < starts[i] + self._nbytes[i]) & (starts[i] < starts + self._nbytes)
        return found

    def offenders(self, plan: Sequence[Buffer]) -> set[int]:
        """For each broken rule, the side that is cheaper to lift. Shared state is lifted as one."""
        starts = integers(buffer.offset for buffer in plan)[self._buffer] + self._distance
        tops, found = _tops(plan), set[int]()
        for i, avoided in self._avoids.items():
            if met := set(self._buffer[avoided & self._overlapping(i, starts)].tolist()):
                own = self._buffer.item(i)
                own_top, other_top = tops[plan[own].method], max(tops[plan[j].method] for j in met)
                own_growth = plan[own].size + max(other_top - own_top, 0)
                other_growth = sum(plan[j].size for j in met) + max(own_top - other_top, 0)
                found |= met if other_growth < own_growth else {own}
        for state in self._shared:
            holders = set(self._buffer[state].tolist())
            if holders & found or np.ptp(starts[state]):
                found |= holders
        return found

    def with_lifted(self, plan: list[Buffer], lifted: set[int]) -> list[Buffer]:
        """Gives the lifted buffers their offsets, those of the smaller methods first."""
        tops, waiting = _tops(plan), set(lifted)
        for number in sorted(lifted, key=lambda i: (tops[plan[i].method], -plan[i].size, i)):
            if number not in waiting:
                continue
            group = self._moving_with(number)
            avoided = set(self._buffer[self._avoided_by(list(group))].tolist()) - waiting
            length = max(distance + plan[i].size for i, distance in group.items())
            alignment, start = max(plan[i].alignment for i in group), 0
            for other in sorted((plan[i] for i in avoided), key=lambda buffer: buffer.offset):
                if other.offset < start + length:
                    start = max(start, align_up(other.stop, alignment))
            for i, distance in group.items():
                plan[i] = plan[i]._replace(offset=start + distance)
            waiting -= group.keys()
        return plan

    def _moving_with(self, buffer: int) -> dict[int, int]:
        """The buffers that hold its state, each with its distance from the lowest of them."""
        state = next((each for each in self._shared if buffer in self._buffer[each]), None)
        if state is None:
            return {buffer: 0}
        distances = self._distance[state].max() - self._distance[state]
        return dict(zip(self._buffer[state].tolist(), distances.tolist(), strict=True))

    def _avoided_by(self, group: list[int]) -> Mask:
        """The occupants of these buffers' own methods, and those that a rule keeps from them."""
        is_inside = np.isin(self._buffer, group)
        avoided = np.isin(self._method, self._method[is_inside])
        for i, others in self._avoids.items():
            if is_inside[i]:
                avoided |= others
            elif others[is_inside].any():
                avoided[i] = True
        return avoided
