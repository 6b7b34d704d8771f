"""TFLite models, read by TFLite Micro's rules for sizes and lifetimes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memplan.core.errors import MAX_FAULTS, InputError
from memplan.core.files import Source
from memplan.core.lifespans import Lifespan
from memplan.core.text import counted, quoted
from memplan.core.units import align_up
from memplan.formats.base import Reading
from memplan.formats.tflite.opcodes import ACCELERATORS
from memplan.formats.tflite.operators import Operators
from memplan.formats.tflite.record import read_record
from memplan.formats.tflite.schema import Model
from memplan.formats.tflite.tensors import ALIGNMENT, Tensors
from memplan.spec.model import (
    DAMAGED_PLAN,
    FILL_INPUTS,
    Note,
    Operator,
    ReadOptions,
    Spec,
    number_steps,
)
from memplan.spec.tensors import PoolSpec, TensorRequest


def read(source: Source, options: ReadOptions) -> Reading:
    model = Model.of(source)
    accelerator = accelerator_of(model)
    if accelerator and model.plan_fault:  # only its compiler knows the offsets
        raise model.damaged(model.plan_fault)
    tensors = Tensors(model, options.bounds)
    if faults := tensors.faults[:MAX_FAULTS]:
        raise InputError.of([fault._replace(place=model.place) for fault in faults])
    graph = Operators(model, tensors.requests)
    # A WHILE's condition and an IF's branches are handed every value, needed or not.
    handed = [i for subgraph in model.graphs[1:] for i in subgraph.inputs]
    kept_online = [tensors.requests[entry] for entry in model.entries_kept_online()]
    spec = Spec(
        source.stem,
        tensors.requests,
        graph.ops,
        graph.names(model.graphs[0].inputs),
        graph.names(model.graphs[0].outputs),
        alignment=ALIGNMENT,
        notes=[
            *_plan_notes(model, tensors.requests),
            *_shape_notes(tensors),
        ],
        unread_by_design=set(graph.names([i for i in handed if i not in graph.read])),
        runtime="tflm",
        residents=tensors.residents(),
        made_for=read_record(model),
        left_to_runtime={r.name for r in kept_online if r.lifespan == Lifespan.ITERATION},
    )
    spec = with_unwritten_tensors(spec, graph)
    if accelerator:
        spec = with_fixed_plan(_with_fast_memory(spec, model), accelerator)
    else:
        spec = replace(spec, notes=[*spec.notes, *_sharing_notes(spec)])
    return Reading(spec, bounds_used=tensors.bounds_used)


def _plan_notes(model: Model, requests: Sequence[TensorRequest]) -> Iterator[Note]:
    if fault := model.plan_fault:
        message = f"{fault[0].upper()}{fault[1:]}. 'memplan export --to tflite' replaces it."
        yield Note(DAMAGED_PLAN, "warning", message)
    if placed := tuple(request.name for request in requests if request.lifespan.is_long):
        message = (
            f"The offline plan places {counted(len(placed), 'variable')}, such as "
            f"{quoted(placed[0])}. TFLite Micro frees such a variable after its last reader, so "
            "kernel scratch or an unplanned tensor may overwrite the model's state. "
            "'export --offsets' moves variables back to the tail."
        )
        yield Note("planned-variable", "warning", message, placed)


def _shape_notes(tensors: Tensors) -> Iterator[Note]:
    if not tensors.unbounded:
        return
    message = (
        f"The file lets a dimension vary in {counted(len(tensors.unbounded), 'tensor')}, such as "
        f"{quoted(tensors.unbounded[0])}. Like TFLite Micro, this plan takes the stored shapes."
    )
    yield Note("dynamic-shape", "info", message, (tensors.unbounded[0],))


def _sharing_notes(spec: Spec) -> Iterator[Note]:
    offsets = {r.name: r.stored_offset for r in spec.tensors if r.stored_offset is not None}
    shared = tuple(
        op.writes[0]
        for _, op, _ in number_steps(spec.ops if offsets else ())
        if op.aliasing and offsets.get(op.writes[0], -1) in map(offsets.get, op.reads)
    )
    if shared:
        message = (
            f"The offline plan has {counted(len(shared), 'operator')} write over an input, as "
            "'export --alias' does. That is safe only with kernels that can work in place. If "
            "the device's can, add --alias to check the plan on those terms."
        )
        yield Note("aliased-plan", "warning", message, shared)


def with_unwritten_tensors(spec: Spec, graph: Operators) -> Spec:
    """Give lifetimes to the tensors that no operator writes.

    One that is read lives from step 0. Those that nothing touches are live with each other.
    If they can change the peak, they get step 0 to themselves, and the inputs move to step 1.
    """
    requests = list(spec.tensors)
    unwritten = [
        i
        for i, request in enumerate(requests)
        if request.lifespan == Lifespan.ITERATION and i not in graph.written
    ]
    untouched = [requests[i] for i in unwritten if i not in graph.read]
    matter = bool(untouched) and (
        len(untouched) < len(unwritten)
        or any(request.stored_offset is not None for request in untouched)
        or sum(align_up(r.nbytes, ALIGNMENT) for r in untouched) > _largest_operator(spec)
    )
    for i in unwritten:
        if matter or i in graph.read:
            requests[i] = requests[i]._replace(orders=(0,))
        else:
            requests[i] = requests[i]._replace(orders=())
    if not matter:
        return replace(spec, tensors=requests)
    fill = Operator(FILL_INPUTS, writes=tuple(spec.inputs))
    ops = [fill, *(op._replace(after=(FILL_INPUTS, *op.after)) for op in spec.ops)]
    return replace(spec, tensors=requests, ops=ops, inputs=())


def _largest_operator(spec: Spec) -> int:
    """The most bytes that one operator reads and writes, which no plan can go below."""
    sizes = {request.name: request.nbytes for request in spec.tensors if request.lifespan}
    return max(
        (sum(sizes.get(name, 0) for name in {*op.reads, *op.writes}) for op in spec.ops), default=0
    )


_VELA_METADATA = "vela_version"


def accelerator_of(model: Model) -> str | None:
    for graph in model.graphs:
        for node in graph.nodes:
            if node.is_custom and node.kind in ACCELERATORS:
                return node.kind
    return "ethos-u" if any(entry.name == _VELA_METADATA for entry in model.metadata) else None


FAST_POOL = "fast-scratch"
_SCRATCH, _FAST_SCRATCH = 2, 3  # among the operands of Vela's operator


def _with_fast_memory(spec: Spec, model: Model) -> Spec:
    """Vela's fast scratch in a pool of its own, if it was compiled for a second memory.

    With one memory, Vela lays both scratch tensors out together and gives them the same size. With
    two, the driver points the NPU at its own SRAM. The runtime knows nothing of that and still
    makes room for the tensor, so what of it lies beyond the other scratch stays in the arena too.
    """
    requests = list(spec.tensors)
    pairs = {
        node.operands[_FAST_SCRATCH]: node.operands[_SCRATCH]
        for graph in model.graphs
        for node in graph.nodes
        if node.kind == "ethos-u" and len(node.inputs) == len(node.operands) > _FAST_SCRATCH
    }
    unused = {}
    for number, other in pairs.items():
        fast, scratch = spec.tensors[number], spec.tensors[other]
        if fast.nbytes == scratch.nbytes or fast.stored_offset is None:
            continue
        requests[number] = fast._replace(pools=(FAST_POOL,))
        start = (scratch.stored_offset or 0) + align_up(scratch.nbytes, ALIGNMENT)
        if (excess := fast.stored_offset + fast.nbytes - start) > 0:
            name = unused[fast.name] = f"{fast.name}/unused"
            requests.append(
                fast._replace(name=name, dims=(excess,), offset=start, stored_offset=None)
            )
    if requests == spec.tensors:
        return spec
    ops = [
        op._replace(reads=(*op.reads, *(unused[name] for name in op.reads if name in unused)))
        for op in spec.ops
    ]
    return replace(spec, tensors=requests, ops=ops, pools=(PoolSpec(), PoolSpec(FAST_POOL)))


def with_fixed_plan(spec: Spec, accelerator: str) -> Spec:
    """Stored offsets become pins, and nothing may be moved or aliased.

    The compiler hands its operator the whole working memory as one scratch tensor, and lays the
    other tensors inside that on purpose. They become its views.
    """
    scratch = max(
        (
            r
            for r in spec.tensors
            if r.orders == (0,) and r.stored_offset is not None and not r.pools
        ),
        key=lambda request: request.nbytes,
        default=None,
    )
    note = Note(
        "accelerator",
        "info",
        f"The model is compiled for an accelerator ({quoted(accelerator)}). Its compiler fixed the "
        "offsets and the order of operators, and every planner keeps them.",
    )
    return replace(
        spec,
        tensors=[_fixed(request, scratch) for request in spec.tensors],
        ops=[op._replace(effects=True, aliasing="") for op in spec.ops],
        notes=[*spec.notes, note],
    )


def _fixed(request: TensorRequest, scratch: TensorRequest | None) -> TensorRequest:
    if request.stored_offset is None:
        return request
    if (
        scratch is not None
        and request.name != scratch.name
        and not request.pools
        and scratch.element.bits == 8
    ):
        start = request.stored_offset - (scratch.stored_offset or 0)
        if 0 <= start <= scratch.nbytes - request.nbytes:
            return request._replace(view_of=scratch.name, start=start, stored_offset=None)
    return request._replace(offset=request.stored_offset)
