"""TFLite models, read by TFLite Micro's rules for sizes and lifetimes."""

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


def read(source: Source, options: ReadOptions) -> Reading:
    model = Model(source)
    tensors = Tensors(model, options.bounds)
    if faults := tensors.faults[:MAX_FAULTS]:
        raise InputError.of([fault._replace(place=model.place) for fault in faults])
    graph = Operators(model, tensors.requests)
    spec = Spec(
        source.stem,
        tensors.requests,
        graph.ops,
        graph.names(model.graphs[0].inputs),
        graph.names(model.graphs[0].outputs),
        alignment=ALIGNMENT,
        notes=_notes(tensors),
        runtime="tflm",
        residents=tensors.residents(),
    )
    spec = with_strays(spec, graph)
    if accelerator := accelerator_of(model):
        spec = with_fixed_plan(spec, accelerator)
    return Reading(spec, bounds_used=tensors.bounds_used)


def _notes(tensors: Tensors) -> list[Note]:
    if not tensors.unbounded:
        return []
    message = (
        f"The file lets a dimension vary in {counted(len(tensors.unbounded), 'tensor')}, such as "
        f"{quoted(tensors.unbounded[0])}. Like TFLite Micro, this plan takes the stored shapes."
    )
    return [Note("dynamic-shape", "info", message, (tensors.unbounded[0],))]
