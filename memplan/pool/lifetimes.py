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
    for row in found if len(inner) else ():
        np.maximum.at(row, owners[inner], row[inner])
    first, last = lifetimes_from(found)
    first[inner] = last[inner] = ABSENT
    return first, last


def needs(schedule: Schedule, policy: Policy, of_own_bytes: bool = False) -> Ints:
    """A column for each tensor, of all that decides a lifetime.

    Tensors that share bytes need the greatest of each row, and zeros need nothing. With
    `of_own_bytes`, what happens only to other parts of a group is left out.
    """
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

    found = np.zeros((7, len(used)), dtype=np.int64)
    opens, closes, before, onward, is_needed, lasts_from, lasts_until = found
    inside = (start <= steps) & (steps <= end)
    np.maximum.at(opens, tensors[inside], END - steps[inside])
    np.maximum.at(closes, tensors[inside], steps[inside] + 1)
    before[tensors[steps < start]] = END - start
    onward[tensors[steps >= start]] = end + 1
    is_needed[tensors] = is_needed[used.omitted] = 1
    is_long = schedule.lifespans > Lifespan.ITERATION
    lasts_from[is_long], lasts_until[is_long] = END - start, end + 1
    return found


def lifetimes_from(needs: Ints) -> tuple[Ints, Ints]:
    opens, closes, before, onward, is_needed, lasts_from, lasts_until = needs
    # A value that is used before the window and again later is carried into it.
    carried = (before > 0) & (onward > 0)
    opens = np.where(carried, before, opens)
    closes = np.where(carried & (closes == 0), onward, closes)
    # A long lifespan lasts throughout, unless the tensor is declared to be never used.
    opens = np.maximum(opens, lasts_from * is_needed)
    closes = np.maximum(closes, lasts_until * is_needed)
    return np.where(closes, END - opens, ABSENT), closes - 1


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
