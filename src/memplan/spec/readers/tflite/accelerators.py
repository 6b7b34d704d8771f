"""Models compiled for an accelerator, whose command stream has the offline plan built in."""

from dataclasses import replace

from memplan.core.text import quoted
from memplan.pool.request import TensorRequest
from memplan.spec.model import Note, Spec
from memplan.spec.readers.tflite.opcodes import ACCELERATORS
from memplan.spec.readers.tflite.schema import Model

_MARK = "vela_version"


def accelerator_of(model: Model) -> str | None:
    for graph in model.graphs:
        for node in graph.nodes:
            if node.is_custom and node.kind in ACCELERATORS:
                return node.kind
    return "ethos-u" if any(entry.name == _MARK for entry in model.metadata) else None


def with_fixed_plan(spec: Spec, accelerator: str) -> Spec:
    """Stored offsets become pins, and nothing may be moved or aliased.

    The compiler hands its operator the whole working memory as one scratch tensor, and lays the
    other tensors inside that on purpose. They become its views.
    """
    scratch = max(
        (r for r in spec.tensors if r.orders == (0,) and r.stored_offset is not None),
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
    if scratch is not None and request is not scratch and scratch.element.bits == 8:
        start = request.stored_offset - (scratch.stored_offset or 0)
        if 0 <= start <= scratch.nbytes - request.nbytes:
            return request._replace(view_of=scratch.name, start=start, stored_offset=None)
    return request._replace(offset=request.stored_offset)
