"""The rules that turn orders and lifespans into lifetimes. They are written here and only here."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from memplan.core.columns import ABSENT, Ints, Ragged, integers
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.planning.planner import NO_POLICY, Policy
from memplan.pool.schedule import Schedule
from memplan.spec.tensors import END, Steps, TensorRequest, Window, as_steps, step_of


class Clobber(NamedTuple):
    """At `step`, tensor `writer` overwrites `victim`, which is needed until step `until`."""

    writer: int
    victim: int
    step: int
    until: int


class Needs(NamedTuple):
    """All that decides a lifetime, with an entry for each tensor. The flags are 0 or 1.

    A greater value always means a longer life, and 0 asks for nothing. So tensors that share bytes
    need the greatest of each field.
    """

    steps_from_first_use: Ints
    """The steps from its first use inside the window through the window's end."""
    step_after_last_use: Ints
    """Of its uses inside the window."""
    is_used_before_start: Ints
    is_used_from_start: Ints
    """It is used at the window's start or later, even beyond the end."""
    is_used: Ints
    """It has a use somewhere, or leaves its orders out. An empty list of orders means unused."""
    has_long_lifespan: Ints


def uses(request: TensorRequest, window: Window) -> Steps:
    """The tensor's orders, with `end` replaced by the window's last step.

    Work on it that runs on past the window, such as a transfer, is a use at that step.
    """
    orders = request.orders or ()
    if orders and orders[-1] >= INT_LIMIT:
        orders = as_steps(step_of(order, window) for order in orders)
    if orders and orders[-1] > (end := window[1]):
        busy = ((orders[0], orders[-1]),) if request.continuous else request.busy
        if any(first <= end < last for first, last in busy):
            return as_steps((*orders, end))
    return orders


def own_uses(request: TensorRequest, window: Window) -> Steps:
    """`uses` without `held_from`, at which only another member of its group is at work."""
    return tuple(step for step in uses(request, window) if step != request.held_from)


def why_held(request: TensorRequest, policy: Policy = NO_POLICY) -> str:
    """Why the tensor lives on to the window's end after its last use; empty if it does not."""
    if request.held:
        return request.held
    if policy.holds_inputs and request.is_input:
        return "an input, which this planner's framework never frees"
    if policy.holds_unread and request.writes and not request.reads:
        return "never read, so this planner's framework never frees it"
    return ""


def all_uses(schedule: Schedule) -> Ragged:
    """`uses` of every tensor."""
    orders, window = schedule.orders, schedule.window
    is_late = orders.lasts(0) > window[1]
    if not is_late.any():
        return orders
    rows, kept = orders.rows, ~is_late[orders.rows]
    late = np.flatnonzero(is_late)
    resolved = Ragged.of([uses(schedule.requests[i], window) for i in late.tolist()])
    tensors = np.concatenate([rows[kept], late[resolved.rows]])
    steps = np.concatenate([orders.values[kept], resolved.values])
    return Ragged.gathered(len(orders), tensors, steps, orders.omitted)


def lifetimes(schedule: Schedule, owners: Ints, policy: Policy = NO_POLICY) -> tuple[Ints, Ints]:
    """The first and last step, both included, of the buffer that each tensor owns.

    `owners` gives the tensor whose buffer each one lies in. Both steps are `ABSENT` for a tensor
    that owns none, and for a buffer that needs no memory in the window.
    """
    found = needs(schedule, policy)
    inner = np.flatnonzero(owners != np.arange(len(owners)))
    for field in found:
        np.maximum.at(field, owners[inner], field[inner])
    first, last = lifetimes_from(found, schedule.window)
    first[inner] = last[inner] = ABSENT
    return first, last


def needs(schedule: Schedule, policy: Policy, of_own_bytes: bool = False) -> Needs:
    """With `of_own_bytes`, what happens only to other parts of a group is left out."""
    (start, end), used, requests = schedule.window, all_uses(schedule), schedule.requests
    held = _held(schedule, policy)
    held = held[used.firsts(END)[held] <= end]
    tensors, steps = used.rows, used.values
    more = [(i, end) for i in held.tolist()]
    if of_own_bytes:
        is_own = steps != requests.numbers("held_from")[tensors]
        tensors, steps, busy = tensors[is_own], steps[is_own], requests.column("busy")
        more += [(i, first) for i in requests.where("busy") for first, _ in busy[i]]
    tensors = np.concatenate([tensors, integers(i for i, _ in more)])
    steps = np.concatenate([steps, integers(step for _, step in more)])

    found = Needs(*np.zeros((len(Needs._fields), len(used)), dtype=np.int64))
    inside = (start <= steps) & (steps <= end)
    np.maximum.at(found.steps_from_first_use, tensors[inside], end + 1 - steps[inside])
    np.maximum.at(found.step_after_last_use, tensors[inside], steps[inside] + 1)
    found.is_used_before_start[tensors[steps < start]] = 1
    found.is_used_from_start[tensors[steps >= start]] = 1
    found.is_used[tensors] = found.is_used[used.omitted] = 1
    found.has_long_lifespan[schedule.lifespans > Lifespan.ITERATION] = 1
    return found


def lifetimes_from(needs: Needs, window: Window) -> tuple[Ints, Ints]:
    """The first and last steps, or `ABSENT` for both where no memory is needed."""
    start, end = window
    # A tensor is live from its first to its last use inside the window.
    is_used_inside = needs.step_after_last_use > 0
    first = np.where(is_used_inside, end + 1 - needs.steps_from_first_use, ABSENT)
    last = np.where(is_used_inside, needs.step_after_last_use - 1, ABSENT)
    # A value from before the window that is used again is live from the start. If that use lies
    # beyond the window, it is live to the end.
    is_carried = (needs.is_used_before_start & needs.is_used_from_start) > 0
    first[is_carried] = start
    last[is_carried & ~is_used_inside] = end
    # A long lifespan lasts throughout, unless the tensor is declared to be never used.
    lasts_throughout = (needs.has_long_lifespan & needs.is_used) > 0
    first[lasts_throughout], last[lasts_throughout] = start, end
    return first, last


def own_lifetimes(schedule: Schedule, policy: Policy = NO_POLICY) -> tuple[Ints, Ints]:
    """`lifetimes` as if each tensor had a buffer to itself."""
    return lifetimes(schedule, np.arange(len(schedule.names)), policy)


def _held(schedule: Schedule, policy: Policy) -> Ints:
    """The tensors for which `why_held` has a reason."""
    requests = schedule.requests
    candidates = requests.where("is_input") if policy.holds_inputs else []
    if policy.holds_unread:
        candidates += unread(schedule)
    return integers(
        [*requests.where("held"), *(i for i in candidates if why_held(requests[i], policy))]
    )


def unread(schedule: Schedule) -> list[int]:
    """The tensors that an operator writes and none reads."""
    reads, writes = (Ragged.of(schedule.requests.column(key)) for key in ("reads", "writes"))
    return list(np.flatnonzero((writes.lengths > 0) & (reads.lengths == 0)).tolist())


def goes_on(request: TensorRequest, step: int) -> bool:
    """Whether it is needed for the whole of this step, and not just by the operator there."""
    orders = request.orders or ()
    if request.continuous and orders and orders[0] <= step < orders[-1] < INT_LIMIT:
        return True
    return any(first <= step <= last for first, last in request.busy)


def clobbers(schedule: Schedule) -> Iterator[Clobber]:
    """In-place writes that come before the last step of an earlier value in their group."""
    if not schedule.requests.where("in_place"):
        return
    (start, end), groups, used = schedule.window, schedule.groups, all_uses(schedule)
    # The last step that needs each tensor; one past the window if its value must outlast that.
    until = own_lifetimes(schedule)[1]
    outlasts = schedule.lifespans > Lifespan.ITERATION
    outlasts[schedule.requests.where("held")] = True
    # A transfer is at work throughout its last step, a loop comes back after it, and so on.
    at_work = {i for i in groups.links if goes_on(schedule.requests[i], until.item(i))}
    at_work -= set(np.flatnonzero(outlasts).tolist())
    until[list(at_work)] += 1
    until[outlasts & (until >= 0)] = end + 1

    def last_need(tensors: Sequence[int]) -> tuple[int, int]:
        """The last step that needs the value which these tensors share, and the one that does."""
        steps = sorted((step, i) for i in tensors for step in used[i] or ())
        following = bisect_left(steps, (start,))
        if 0 < following < len(steps) and steps[following][0] > end:  # carried across the window
            return end + 1, steps[following][1]
        return max((until.item(i), i) for i in tensors)

    for members in groups.members.values():
        by_value: dict[int, list[int]] = {}
        for member in members:
            by_value.setdefault(groups.links[member].value, []).append(member)
        if len(by_value) == 1:
            continue
        needed = {value: last_need(tensors) for value, tensors in by_value.items()}
        # A value counts as earlier than those written over it, even if its own orders come later.
        inherited = dict.fromkeys(by_value, (-1, -1))
        births = []
        for value, tensors in by_value.items():
            link = groups.links[value]
            if link.depth:
                inherited[value] = max(inherited[link.parent], needed[link.parent])
            steps = [step for i in tensors for step in (used[i] or ())[:1]]
            if steps or used.omitted[value]:
                births.append((min(steps, default=start), link.depth, -needed[value][0], value))
        earlier = (-1, -1)
        for step, depth, _, value in sorted(births):
            last, victim = max(earlier, inherited[value])
            if depth and step <= end and last > step:
                yield Clobber(value, victim, step, min(last - (victim in at_work), end))
            earlier = max(earlier, needed[value])
