"""TFLite models, read by TFLite Micro's rules for sizes and lifetimes."""

from collections.abc import Iterator
from dataclasses import replace

from memplan.core.errors import MAX_FAULTS, InputError
from memplan.core.files import Source
from memplan.core.text import counted, quoted
from memplan.spec.model import Note, ReadOptions, Spec
from memplan.spec.readers import Reading
from memplan.spec.readers.tflite.accelerators import accelerator_of, with_fixed_plan
from memplan.spec.readers.tflite.operators import Operators
from memplan.spec.readers.tflite.schema import Model
from memplan.spec.readers.tflite.strays import with_strays
from memplan.spec.readers.tflite.tensors import ALIGNMENT, Tensors
from memplan.spec.schedule import number_steps


def read(source: Source, options: ReadOptions) -> Reading:
    model = Model(source)
    tensors = Tensors(model, options.bounds)
    if faults := tensors.faults[:MAX_FAULTS]:
        raise InputError.of([fault._replace(place=model.place) for fault in faults])
    graph = Operators(model, tensors.requests)
    # A WHILE's condition and an IF's branches are handed every value, needed or not.
    handed = [i for subgraph in model.graphs[1:] for i in subgraph.inputs]
    spec = Spec(
        source.stem,
        tensors.requests,
        graph.ops,
        graph.names(model.graphs[0].inputs),
        graph.names(model.graphs[0].outputs),
        alignment=ALIGNMENT,
        notes=list(_shape_notes(tensors)),
        unread_by_design=set(graph.names([i for i in handed if i not in graph.read])),
        runtime="tflm",
        residents=tensors.residents(),
    )
    spec = with_strays(spec, graph)
    if accelerator := accelerator_of(model):
        spec = with_fixed_plan(spec, accelerator)
    elif not options.alias:
        spec = replace(spec, notes=[*spec.notes, *_sharing_notes(spec)])
    return Reading(spec, bounds_used=tensors.bounds_used)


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
