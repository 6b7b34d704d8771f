"""Tensors that no operator writes. TFLite Micro plans them too, from before the inputs arrive."""

from dataclasses import replace

from memplan.core.lifespans import Lifespan
from memplan.core.units import align_up
from memplan.spec.model import Operator, Spec
from memplan.spec.readers.tflite.operators import Operators
from memplan.spec.readers.tflite.tensors import ALIGNMENT

_FILL = "fill_inputs"


def with_strays(spec: Spec, graph: Operators) -> Spec:
    """One that is read lives from step 0. Those that nothing touches are live with each other.

    If they can change the peak, they get step 0 to themselves, and the inputs move to step 1.
    """
    requests = list(spec.tensors)
    strays = [
        i
        for i, request in enumerate(requests)
        if request.lifespan == Lifespan.ITERATION and i not in graph.written
    ]
    untouched = [requests[i] for i in strays if i not in graph.read]
    matter = bool(untouched) and (
        len(untouched) < len(strays)
        or any(request.stored_offset is not None for request in untouched)
        or sum(align_up(r.nbytes, ALIGNMENT) for r in untouched) > _largest_operator(spec)
    )
    for i in strays:
        if matter or i in graph.read:
            requests[i] = requests[i]._replace(orders=(0,))
        else:
            requests[i] = requests[i]._replace(orders=())
    if not matter:
        return replace(spec, tensors=requests)
    fill = Operator(_FILL, writes=tuple(spec.inputs))
    ops = [fill, *(op._replace(after=(_FILL,)) for op in spec.ops)]
    return replace(spec, tensors=requests, ops=ops, inputs=())


def _largest_operator(spec: Spec) -> int:
    """The most bytes that one operator reads and writes, which no plan can go below."""
    sizes = {request.name: request.nbytes for request in spec.tensors if request.lifespan}
    return max(
        (sum(sizes.get(name, 0) for name in {*op.reads, *op.writes}) for op in spec.ops), default=0
    )
