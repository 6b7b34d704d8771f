"""`--alias`: reshapes become views, and element-wise operators write over what they read.

One pass in running order. A *value* is a tensor that was computed, with the views made of it so
far. A result joins only a tensor of its own size that is live at the step that writes it, so the
two lifetimes meet, and their one buffer is never live where neither was: the live bytes cannot
rise. A value is overwritten only by the last operator that needs it or any view of it.
"""

from dataclasses import dataclass, replace
from math import prod

from memplan.core.columns import ABSENT
from memplan.core.limits import INT_LIMIT
from memplan.core.text import counted
from memplan.passes.base import Pass, Proposal
from memplan.pool.schedule import Schedule, lower
from memplan.spec.model import OperatorStep, Spec, number_steps
from memplan.spec.tensors import TensorRequest


@dataclass
class _Value:
    owner: str
    born: int
    needed_until: int


def propose(schedule: Schedule) -> Proposal:
    """The spec with a view or an in-place write for each `Operator.aliasing` hint that is safe.

    If a stored plan already uses some hints, only those are used. Otherwise using any hint makes
    the stored plan invalid, and it is dropped.
    """
    spec = schedule.spec
    views, overwrites = _choose(schedule, as_stored=True)
    if not views and not overwrites:
        views, overwrites = _choose(schedule, as_stored=False)
        if views or overwrites:
            spec = replace(spec, tensors=spec.tensor_columns.without("stored_offset"))
    method = f"{counted(len(views), 'view')}, {counted(len(overwrites), 'in-place write')}"
    return Proposal(_shared(spec, views, overwrites), method)


def _as_stored(schedule: Schedule) -> Schedule:
    views, overwrites = _choose(schedule, as_stored=True)
    return lower(_shared(schedule.spec, views, overwrites)) if views or overwrites else schedule


def _shared(spec: Spec, views: dict[str, str], overwrites: dict[str, str]) -> Spec:
    tensors = [_joined(request, views, overwrites) for request in spec.tensors]
    return replace(spec, tensors=tensors, notes=[n for n in spec.notes if n.code != "aliased-plan"])


def _choose(schedule: Schedule, as_stored: bool) -> tuple[dict[str, str], dict[str, str]]:
    """By result, the tensor that it is a view of; and the tensor that it is written over."""
    if as_stored and schedule.requests.numbers("stored_offset").max(initial=ABSENT) < 0:
        return {}, {}
    free = _free_tensors(schedule)
    values = {
        name: _Value(name, request.writes[0], _needed_until(request))
        for name, request in free.items()
    }
    # An application may fill a model's input before it has read the last output.
    kept_apart = set(schedule.spec.outputs if schedule.spec.runtime else ())
    views: dict[str, str] = {}
    overwrites: dict[str, str] = {}
    enclosing: list[OperatorStep] = []
    for step in number_steps(schedule.spec.ops):
        while enclosing and enclosing[-1].body_end < step.number:
            enclosing.pop()
        op = step.op
        if op.body:
            enclosing.append(step)
        elif op.aliasing and len(op.writes) == 1 and (result := free.get(op.writes[0])):
            reads = op.reads[:1] if op.aliasing == "reshape" else op.reads
            for name in (name for name in reads if name in free and _alike(free[name], result)):
                offset = free[name].stored_offset
                if as_stored and (offset is None or offset != result.stored_offset):
                    continue
                value = values[name]
                if op.aliasing == "reshape":
                    if result.name in kept_apart and free[value.owner].is_input and not as_stored:
                        continue
                    views[result.name], values[result.name] = name, value
                    value.needed_until = max(value.needed_until, _needed_until(result))
                    break
                # A loop comes back for a value from outside, even from its body's last step.
                is_local = not enclosing or value.born > enclosing[-1].number
                if is_local and value.needed_until == step.number:
                    overwrites[result.name] = value.owner
                    break
    return views, overwrites


def _free_tensors(schedule: Schedule) -> dict[str, TensorRequest]:
    """Those in the pool that get one value, at their first step, and are tied to nothing."""
    parents = {request.parent for request in schedule.groups.requests.values()}
    return {
        request.name: request
        for request in schedule.requests
        if request.lifespan
        and not request.lifespan.is_long
        and request.writes
        and request.writes == (request.orders or ())[:1]
        and request.offset is None
        and not request.gaps
        and request.parent is None
        and request.name not in parents
        and request.nbytes
    }


def _needed_until(request: TensorRequest) -> int:
    """Inputs belong to the caller, as outputs and kept tensors do: none is ever overwritten."""
    return INT_LIMIT if request.held or request.is_input else max(request.orders or ())


def _alike(one: TensorRequest, other: TensorRequest) -> bool:
    """Whether element i of both would lie in the same bits. A read that is broadcast fails."""
    return _bit_layout(one) == _bit_layout(other)


def _bit_layout(request: TensorRequest) -> tuple[object, ...]:
    bits = request.element.bits
    total_bits = 8 * request.size if request.dims is None else bits * prod(request.block_shape)
    return total_bits, bits, request.element.block, request.pad_to, request.pools


def _joined(
    request: TensorRequest, views: dict[str, str], overwrites: dict[str, str]
) -> TensorRequest:
    if request.name in views:
        dtype = request.dtype if request.dims is None else request.element
        return request._replace(view_of=views[request.name], start=0, dtype=dtype)
    if request.name in overwrites:
        return request._replace(in_place=overwrites[request.name])
    return request


def _has_hints(spec: Spec) -> bool:
    if spec.op_columns.where("aliasing"):
        return True
    with_body = [spec.ops[i] for i in spec.op_columns.where("body")]
    return any(step.op.aliasing for step in number_steps(with_body))


PASS = Pass(
    "alias",
    "Run reshapes and element-wise operators in place, if the runtime can: --alias.",
    _has_hints,
    propose,
    lambda _: "It needs a runtime that lets tensors share bytes as noted below (--alias).",
    as_stored=_as_stored,
    cost="kernels must work in place",
)
