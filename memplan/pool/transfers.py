"""When a group may leave its pool, and which of its bytes a transfer must carry.

A program saves the bytes at the end of step `out`, and restores them at the start of step `back`.
It must reach both steps equally often, so neither may lie in a branch or a loop that does not hold
the uses on both sides. The step of an operator with a body comes once, before that body.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from memplan.core.text import bytes_text, quoted
from memplan.planning.planner import NO_POLICY
from memplan.pool.boxes import Run, joined, runs_at, runs_without
from memplan.pool.lifetimes import lifetimes, uses
from memplan.pool.pieces import needed_pieces
from memplan.pool.schedule import Schedule
from memplan.pool.trails import find_trails
from memplan.spec.tensors import Transfer, Window

WRONG_TRANSFER = "wrong-transfer"
"""The code of a note that a program which follows a listed transfer would lose data."""


class Idle(NamedTuple):
    """The time between two uses of a group. Steps count on into the next iteration."""

    root: int
    last_use: int
    next_use: int


class TransferRules:
    """For a schedule without a window, before it gets the gaps of its transfers."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._period = schedule, schedule.last_step + 1
        self._owners = {
            step: owner
            for owner, end in sorted(schedule.body_ends.items())
            for step in range(owner + 1, end + 1)
        }
        """By a step in a body, the step of the innermost operator that the body belongs to."""
        first, last = lifetimes(schedule, schedule.groups.per_tensor("root"))
        self._is_live = first >= 0
        self._needed = needed_pieces(schedule, first, last)
        self._trailing = {
            (each.output_root, each.step): each.fresh
            for each in find_trails(schedule, NO_POLICY, first, last)
            if each.fresh
        }
        """By root and step, the bytes in which an input may still lie when that step starts."""

    def idle_times(self, root: int) -> list[Idle]:
        """Empty if the group's uses are not all known, or the user has given it gaps."""
        schedule, end = self._schedule, self._period - 1
        members = schedule.members(root)
        if any(m.continuous or m.gaps or (m.lifespan.is_long and not m.orders) for m in members):
            return []
        if not self._is_live[root] or not schedule.lifespans[root]:
            return []
        busy = [(step, step) for member in members for step in uses(member, schedule.window)]
        busy += (steps for member in members for steps in member.busy)
        if any(member.held for member in members):
            busy.append((end, end))
        stretches = _joined_steps(busy)
        if stretches and self._is_lasting(root):
            stretches.append((stretches[0][0] + self._period, 0))
        return [Idle(root, last, following) for (_, last), (following, _) in pairwise(stretches)]

    def transfers(self, idle: Idle) -> list[Transfer]:
        """Those that keep the group out for longest: one for each run of bytes, or none."""
        period, lookahead = self._period, self._schedule.spec.lookahead
        out, back = idle.last_use + lookahead, idle.next_use - lookahead
        if back - out < 2:
            return []
        runs, scope = self._carried(idle, self._schedule.spec.trim), self._scope(idle)
        back -= self._meets_input(idle.root, runs, back % period)
        while out < back and (owner := self._owners.get(out % period, 0)) != scope:
            out += self._schedule.body_ends[owner] + 1 - out % period
        while out < back and (owner := self._owners.get(back % period, 0)) != scope:
            back -= back % period - owner
        steps = idle.last_use, out % period, back % period, idle.next_use % period
        return [
            Transfer(self._name_at(idle.root, start, stop), stop - start, *steps)
            for start, stop in (runs if back - out > 1 else ())
        ]

    def idle_time_around(self, root: int, out: int, back: int) -> Idle | None:
        """None if the group is needed between these steps, or while it is copied."""
        lookahead, length = self._schedule.spec.lookahead, (back - out - 1) % self._period + 1
        for idle in self.idle_times(root) if max(out, back) < self._period else ():
            for start in out, out + self._period:
                if idle.last_use + lookahead <= start <= idle.next_use - lookahead - length:
                    return idle
        return None

    def fault(self, idle: Idle, transfers: Sequence[Transfer]) -> str:
        """What is wrong with all the transfers that are listed for an idle time, if anything."""
        steps = {(each.out, each.back) for each in transfers}
        if len(steps) > 1:
            return "another transfer moves its buffer at other steps between the same two uses"
        ((out, back),) = steps
        for step in out, back:
            if (owner := self._owners.get(step, 0)) != self._scope(idle):
                body = quoted(self._schedule.step_name(owner))
                return f"step {step} is in the body of {body}, which may be skipped or repeated"
        runs = [bytes_of(self._schedule, each) for each in transfers]
        held = [(0, self._schedule.buffer_bytes(idle.root))]
        if self._schedule.spec.trim and idle.root in self._needed:
            held = runs_at(self._needed[idle.root], back)
        if extra := _total(runs_without(runs, held)):
            return f"it restores {bytes_text(extra)} that the buffer does not hold at step {back}"
        if self._meets_input(idle.root, runs, back):
            return f"it restores bytes in which an input of step {back} may still lie"
        is_trimmed = self._schedule.spec.trim or not self._is_lasting(idle.root)
        if lost := _total(runs_without(self._carried(idle, is_trimmed), runs)):
            return f"it leaves behind {bytes_text(lost)} of a value that is needed later"
        return ""

    def _is_lasting(self, root: int) -> bool:
        return any(member.lifespan.is_long for member in self._schedule.members(root))

    def _carried(self, idle: Idle, is_trimmed: bool) -> list[Run]:
        """The bytes that the group holds throughout its idle time."""
        if not is_trimmed or idle.root not in self._needed:
            return [(0, self._schedule.buffer_bytes(idle.root))]
        first, last = idle.last_use, idle.next_use
        if last >= self._period:
            first, last = 0, self._period - 1
        boxes = self._needed[idle.root]
        return joined((b.start, b.stop) for b in boxes if b.first <= first and last <= b.last)

    def _scope(self, idle: Idle) -> int:
        """The step of the innermost operator whose body holds both uses; 0 if there is none."""
        owner = self._owners.get(idle.last_use, 0)
        while owner and self._schedule.body_ends[owner] < idle.next_use:
            owner = self._owners.get(owner, 0)
        return owner

    def _meets_input(self, root: int, runs: Sequence[Run], step: int) -> bool:
        start, stop = self._trailing.get((root, step), (0, 0))
        return any(low < stop and start < high for low, high in runs)

    def _name_at(self, root: int, start: int, stop: int) -> str:
        """A tensor in use that starts where the run does; if possible, one that ends there too."""
        schedule, links = self._schedule, self._schedule.groups.links
        starting = [
            i
            for i in schedule.groups.members.get(root, ())
            if links[i].delta == start and (i == root or schedule.requests[i].orders)
        ]
        return schedule.names[
            min(starting or [root], key=lambda i: i in links and links[i].span != stop - start)
        ]


def bytes_of(schedule: Schedule, transfer: Transfer) -> Run:
    """The bytes that it moves, counted in its tensor's buffer."""
    link = schedule.groups.links.get(schedule.index[transfer.tensor])
    start = link.delta if link else 0
    return start, start + transfer.size


def root_of(schedule: Schedule, transfer: Transfer) -> int:
    return schedule.groups.root_of(schedule.index[transfer.tensor])


def _total(runs: Sequence[Run]) -> int:
    return sum(stop - start for start, stop in runs)


def _joined_steps(ranges: Sequence[Window]) -> list[Window]:
    found: list[Window] = []
    for first, last in sorted(ranges):
        if found and first <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], last)
        else:
            found.append((first, last))
    return found
