"""Writing an offline plan and an order of operators into a model file."""

from collections.abc import Sequence
from contextlib import suppress
from struct import pack, pack_into, unpack_from
from weakref import WeakKeyDictionary

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.base import Export
from memplan.formats.tflite.compact import compacted
from memplan.formats.tflite.front import Front, kept_alignment
from memplan.formats.tflite.record import RECORD, read_record, record_bytes
from memplan.formats.tflite.schema import OFFLINE_PLAN, ONLINE, PLAN_HEADER_WORDS, Model
from memplan.formats.tflite.tensors import ALIGNMENT, unique_names
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec

Offsets = dict[str, int]
"""By tensor name. A tensor that is left out is placed by the runtime."""

_OFFSET_LIMIT = 2**31
_WRITTEN_BYTES = WeakKeyDictionary[Model, dict[tuple[bytes, bool], int]]()


def write(spec: Spec, export: Export) -> bytes:
    model = Model.of(model_source(spec, "--to tflite"))
    planned = embed(model, spec, offsets_of(export.layout))
    return compacted(planned, kept_alignment(model), export.strip)


def stripped(model: Model) -> bytes:
    """The file without what no runtime reads, and with the plan that it has, if any."""
    return compacted(model.data, kept_alignment(model), drops_unread=True)


def written_bytes(model: Model, spec: Spec, strip: bool) -> int:
    """The size of the file that `write` gives for this spec of the model, whatever the plan."""
    sizes, record = _WRITTEN_BYTES.setdefault(model, {}), _new_record(model, spec)
    if (record, strip) not in sizes:
        planned, order = model.data, range(len(model.graphs[0].nodes))
        with suppress(InputError):  # a model that cannot be written can still be analyzed
            planned = rewrite(model, [ONLINE] * len(model.tensors), order, record)
        sizes[record, strip] = len(compacted(planned, kept_alignment(model), strip))
    return sizes[record, strip]


def model_source(spec: Spec, option: str) -> Source:
    """The model file that the spec was read from, which `option` cannot do without."""
    if spec.source is None or spec.format != "tflite":
        raise InputError(
            f"{option} needs a TFLite model, and {quoted(spec.name)} is not one",
            "Give the .tflite file.",
            spec.place,
        )
    return spec.source


def offsets_of(layout: TensorLayout) -> Offsets:
    """Variables are left out: in a plan, the runtime frees one after its last reader."""
    offsets = {}
    for row, request in zip(layout.tensors, layout.schedule.requests, strict=True):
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
    for entry in model.entries_kept_online():
        plan[entry] = ONLINE
    order = [op.origin for op in spec.ops if op.origin >= 0]
    return rewrite(model, plan, order, _new_record(model, spec))


def _new_record(model: Model, spec: Spec) -> bytes:
    """The record of the kernels that the plan suits. Empty if none is needed, or it is there."""
    if spec.made_for is None or spec.made_for == read_record(model):
        return b""
    return record_bytes(spec.made_for)


_PLAN_VERSION = 0


def rewrite(
    model: Model, offsets: Sequence[int], order: Sequence[int], record: bytes = b""
) -> bytes:
    """The file with `offsets` as its plan, and subgraph 0's operators taken in `order`.

    A `record` takes the place of the one that the file has.
    """
    data, plan = reordered(model, order), plan_bytes(model, offsets)
    if not record and (old := _replaceable_plan(model)):
        return data[: old.start] + plan + data[old.start + len(plan) :]
    front = Front(model, data)
    front.set_metadata(OFFLINE_PLAN, plan)
    if record:
        front.set_metadata(RECORD, record)
    return front.finish()


def reordered(model: Model, order: Sequence[int]) -> bytes:
    """The file with subgraph 0's operators taken in this order."""
    data = bytearray(model.data)
    entries = model.graphs[0].node_entries
    operators = [entry + unpack_from("<I", data, entry)[0] for entry in entries]
    if operators and min(operators) < entries.stop:
        raise model.damaged("an operator lies inside the list of operators")
    for entry, origin in zip(entries, order, strict=True):
        pack_into("<I", data, entry, operators[origin] - entry)
    return bytes(data)


def plan_bytes(model: Model, offsets: Sequence[int]) -> bytes:
    header = _PLAN_VERSION, len(model.graphs), len(offsets)
    return pack(f"<{PLAN_HEADER_WORDS + len(offsets)}i", *header, *offsets)


def _replaceable_plan(model: Model) -> range | None:
    """Where the file's one plan lies, if nothing else uses those bytes."""
    plans = [entry.buffer for entry in model.metadata if entry.name == OFFLINE_PLAN]
    if len(plans) != 1:
        return None
    span = model.buffers[plans[0]]
    is_shared = (
        model.buffers.count(span) > 1
        or sum(entry.buffer == plans[0] for entry in model.metadata) > 1
        or any(tensor.data == span for tensor in model.tensors)
    )
    return None if is_shared else span
