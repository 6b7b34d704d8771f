"""The rules that turn orders and lifespans into lifetimes. They are written here and only here."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT
from memplan.planning.planner import Policy
from memplan.pool.groups import Groups
from memplan.spec.tensors import Steps, TensorRequest, Window, as_steps, step_of

Lifetime = tuple[int, int]
"""The first and last step at which a tensor is live, both included."""

_NO_POLICY = Policy()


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


def why_held(request: TensorRequest, policy: Policy = _NO_POLICY) -> str:
    """Why the tensor lives on to the window's end after its last use; empty if it does not."""
    if request.held:
        return request.held
    if policy.holds_inputs and request.is_input:
        return "an input, which this planner's framework never frees"
    if policy.holds_unread and request.writes and not request.reads:
        return "never read, so this planner's framework never frees it"
    return ""


def lifetime(
    members: Sequence[TensorRequest], window: Window, policy: Policy = _NO_POLICY
) -> Lifetime | None:
    """When the buffer that these tensors share is live; None if it needs no memory."""
    start, end = window
    only, own = members[0], members[0].orders
    if len(members) == 1 and own and start <= own[0] and own[-1] <= end:  # the usual case, quickly
        if only.lifespan.is_long:
            return window
        return own[0], end if why_held(only, policy) else own[-1]
    orders: list[int] = []
    is_long = held = False
    for member in members:
        own = uses(member, window)
        orders += own
        is_long |= member.lifespan.is_long
        if own and not held and own[0] <= end:
            held = bool(why_held(member, policy))
    if is_long and (orders or any(member.orders is None for member in members)):
        return window
    if held:
        orders.append(end)
    orders.sort()
    early, late = bisect_left(orders, start), bisect_right(orders, end)
    if early and early < len(orders):  # the value is carried into the window
        return start, orders[late - 1] if late > early else end
    return (orders[early], orders[late - 1]) if late > early else None


def group_lifespan(members: Sequence[TensorRequest]) -> Lifespan:
    """All the members' lifespans together; the first member is the root."""
    lifespan = members[0].lifespan
    for member in members[1:] if lifespan else ():
        lifespan |= member.lifespan
    return lifespan


def clobbers(groups: Groups, window: Window) -> Iterator[Clobber]:
    """In-place writes that come before the last step of an earlier value in their group."""
    for members in groups.members.values():
        by_value: dict[int, list[int]] = {}
        for member in members:
            by_value.setdefault(groups.links[member].value, []).append(member)
        if len(by_value) > 1:
            yield from _clobbers_among(by_value, groups, window)


def _clobbers_among(
    by_value: dict[int, list[int]], groups: Groups, window: Window
) -> Iterator[Clobber]:
    requests, (start, end) = groups.requests, window
    index = {requests[value].name: value for value in by_value}
    needed = {value: _last_need(tensors, requests, window) for value, tensors in by_value.items()}
    # A value counts as earlier than those written over it, even if its own orders come later.
    inherited = dict.fromkeys(by_value, (-1, -1))
    births = []
    for value, tensors in by_value.items():
        if (target := requests[value].in_place) is not None:
            inherited[value] = max(inherited[index[target]], needed[index[target]])
        if steps := [step for i in tensors for step in uses(requests[i], window)[:1]]:
            births.append((min(steps), groups.links[value].depth, -needed[value][0], value))
        elif requests[value].orders is None:
            births.append((start, groups.links[value].depth, -needed[value][0], value))
    earlier = (-1, -1)
    for step, depth, _, value in sorted(births):
        until, victim = max(earlier, inherited[value])
        if depth and step <= end and until > step:
            yield Clobber(value, victim, step, min(until, end))
        earlier = max(earlier, needed[value])


def _last_need(
    tensors: Sequence[int], requests: Sequence[TensorRequest], window: Window
) -> tuple[int, int]:
    """The last step that needs the value which these tensors share, and the tensor that does."""
    start, end = window
    used = sorted((step, i) for i in tensors for step in uses(requests[i], window))
    following = bisect_left(used, (start,))
    if 0 < following < len(used) and used[following][0] > end:  # carried across the window
        return end + 1, used[following][1]
    return max((_needed_until(requests[i], window), i) for i in tensors)


def _needed_until(request: TensorRequest, window: Window) -> int:
    """The tensor's last step; one past the window if its value must outlast the window."""
    live = lifetime([request], window)
    if live is None:
        return -1
    return window[1] + 1 if request.held or request.lifespan.is_long else live[1]
