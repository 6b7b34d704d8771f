"""A layout as the offline plan of the model that it was made for."""

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.pool.layout import TensorLayout
from memplan.spec.load import format_of
from memplan.spec.model import Spec
from memplan.spec.readers.tflite.rewrite import rewrite
from memplan.spec.readers.tflite.schema import ONLINE, Model
from memplan.spec.readers.tflite.tensors import ALIGNMENT, unique_names

Offsets = dict[str, int]
"""By tensor name. A tensor that is left out is placed by the runtime."""

_OFFSET_LIMIT = 2**31


def model_source(spec: Spec, option: str) -> Source:
    """The model file that the spec was read from, which `option` cannot do without."""
    if spec.source is None or format_of(spec.source) != "tflite":
        raise InputError(
            f"{option} needs a TFLite model, and {quoted(spec.name)} is not one",
            "Give the .tflite file.",
            spec.place,
        )
    return spec.source


def offsets_of(layout: TensorLayout) -> Offsets:
    """Variables are left out: in a plan, the runtime frees one after its last reader."""
    offsets = {}
    for row, request in zip(layout.tensors, layout.requests, strict=True):
        if row.offset is None or request.lifespan.is_long:
            continue
        if row.offset + row.extent >= _OFFSET_LIMIT:
            raise InputError(
                f"{quoted(row.name)} reaches byte {row.offset + row.extent:,}, beyond the signed "
                "32-bit offsets of an offline plan",
                "TFLite Micro cannot hold this model. Make its tensors smaller.",
                request.place,
            )
        if row.offset % ALIGNMENT:
            raise InputError(
                f"{quoted(row.name)} is at offset {row.offset}, and TFLite Micro's kernels count "
                f"on multiples of {ALIGNMENT}",
                f"Drop --alignment, or give a multiple of {ALIGNMENT}.",
                request.place,
            )
        offsets[row.name] = row.offset
    return offsets


def embed(model: Model, spec: Spec, offsets: Offsets) -> bytes:
    """The model with these offsets, and its operators in the spec's order."""
    plan = [offsets.get(name, ONLINE) for name in unique_names(model.tensors)]
    return rewrite(model, plan, [op.origin for op in spec.ops if op.origin >= 0])
