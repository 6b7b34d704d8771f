"""What lowering makes of `scratch`, `trail` and `gaps`, and what can be wrong with them."""

from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from memplan.core.columns import Columns
from memplan.core.errors import Fault, InputError, suggest
from memplan.core.text import counted, listed, quoted, step_range
from memplan.spec.model import Operator, Spec, number_steps
from memplan.spec.tensors import Requests, TensorRequest, Window, as_steps, step_of

OUTPUT = "an output"


def with_scratch_tensors(spec: Spec) -> Spec:
    """The spec with a tensor for each operator's scratch, unless it declares one of that name."""
    if not spec.op_columns.where("scratch") and not spec.op_columns.where("body"):
        return spec
    declared = set(spec.tensor_columns.column("name"))
    added = {
        op.scratch_name: TensorRequest(op.scratch_name, size=op.scratch, place=op.place)
        for _, op, _ in number_steps(spec.ops)
        if op.scratch and op.scratch_name not in declared
    }
    return replace(spec, tensors=[*spec.tensors, *added.values()]) if added else spec


def block_faults(requests: Requests) -> Iterator[Fault]:
    """Views are left out: they are checked as they are linked, once their dtype is settled."""
    dtypes = requests.column("dtype")
    for request in (requests[i] for i in requests.where("dtype") if dtypes[i].block > 1):
        if request.view_of is None:
            try:
                request.element.require_whole_blocks(request.shape, quoted(request.name))
            except InputError as error:
                yield error.faults[0]._replace(place=request.place)


def scratch_faults(
    ops: Columns[Operator], requests: Requests, index: Mapping[str, int], spec: Spec
) -> Iterator[Fault]:
    """A scratch tensor may be declared, to give it a pool or an offset, but has no other use."""
    seen = set()
    for i in ops.where("scratch"):
        op = ops[i]
        name, what = op.scratch_name, f"the scratch of {quoted(op.name)}"
        tensor, declared = requests[index[name]], spec.tensors[index[name]]
        if name in seen:
            cause = f"several operators with 'scratch' are named {quoted(op.name)}"
            yield Fault(cause, "Give each its own name.", op.place)
        elif declared.orders or tensor.reads or tensor.writes or not tensor.lifespan:
            cause = f"{what} needs the name {quoted(name)}, but another tensor has that name"
            yield Fault(cause, "Rename the tensor or the operator.", op.place)
        elif tensor.nbytes != op.scratch:
            cause = f"{what} is {op.scratch} bytes, but {quoted(name)} has {tensor.nbytes}"
            yield Fault(cause, "Give both the same size, or remove the tensor.", op.place)
        seen.add(name)


def operator_trail_faults(op: Operator) -> Iterator[Fault]:
    what = f"'trail' of {quoted(op.name)}"
    if len(op.writes) != 1:
        yield Fault(
            f"{what} needs one output, and the operator writes {counted(len(op.writes), 'tensor')}",
            "Remove 'trail', or split the operator so that each part writes one tensor.",
            op.place,
        )
    for name in dict.fromkeys(trail.input for trail in op.trail):
        if name not in op.reads:
            reads = listed([quoted(read) for read in op.reads[:5]], total=len(op.reads))
            remedy = f"Name one that it reads: {reads}." if op.reads else "Add it to 'reads'."
            cause = f"{what} names {quoted(name)}, which the operator does not read"
            yield Fault(cause, remedy, op.place)


def tensor_trail_faults(
    request: TensorRequest, index: Mapping[str, int], reported: Container[str]
) -> Iterator[Fault]:
    what = quoted(request.name)
    for name in dict.fromkeys(trail.input for trail in request.trail):
        if name == request.name:
            yield request.fault(f"{what} trails itself", "Name the input that it is made from.")
        elif name not in index and name not in reported:
            cause = f"{what} trails {quoted(name)}, but no tensor has that name"
            yield request.fault(cause, suggest(name, index, "Name a tensor that exists."))


def gap_faults(request: TensorRequest, window: Window) -> Iterator[Fault]:
    """`window` is that of the whole spec, so that no option makes a sound gap faulty."""
    name, size = quoted(request.name), request.nbytes
    orders: Sequence[int] = [step for step in request.orders or () if step != request.held_from]
    if request.continuous:  # its ends only mark out its life
        orders = [*orders[1:-1], *request.reads, *request.writes]
    steps = as_steps(step_of(order, window) for order in orders)
    for gap in request.gaps:
        first, last = step_of(gap.first, window), step_of(gap.last, window)
        where = f"its gap at {step_range(first, last)}"
        inside = steps[bisect_left(steps, first) : bisect_left(steps, last + 1)]
        working = [(a, b) for a, b in request.busy if a <= last and first <= b]
        if not 0 <= gap.start <= gap.stop <= size:
            yield request.fault(
                f"{name} has {size} bytes, so it cannot hold the bytes "
                f"[{gap.start}, {gap.stop}) in {where}",
                f"Give the first byte held and the byte after the last, from 0 to {size}.",
            )
        elif inside:
            yield request.fault(
                f"{name} is used at step {inside[0]}, inside {where}",
                "Put the gap between two uses. A gap includes its first and last step.",
            )
        elif working:
            yield request.fault(
                f"{name} is used by a transfer or a body at {step_range(*working[0])}, "
                f"inside {where}",
                "Make the gap lie before or after those steps.",
            )
        elif request.held == OUTPUT and first <= window[1] <= last:
            yield request.fault(
                f"{name} is an output, so it is needed at step {window[1]}, inside {where}",
                "End the gap before the last step.",
            )
