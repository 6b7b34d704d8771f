"""Writing an offline plan and an order of operators into a model file.

Nothing is decoded and encoded again, so fields that this module has never heard of survive.
FlatBuffers offsets are relative and point forward. The old file is therefore kept whole, and a new
root table, which lists one more buffer and metadata entry, is put in front of it.
"""

from collections.abc import Mapping, Sequence
from math import gcd
from struct import pack, pack_into, unpack_from
from typing import Any

from memplan.core.errors import InputError, require
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.base import Export
from memplan.formats.tflite.record import RECORD, read_record, record_bytes
from memplan.formats.tflite.schema import (
    IDENTIFIER,
    OFFLINE_PLAN,
    ONLINE,
    BufferSlot,
    MetadataSlot,
    Model,
    ModelSlot,
)
from memplan.formats.tflite.tensors import ALIGNMENT, unique_names
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec

Offsets = dict[str, int]
"""By tensor name. A tensor that is left out is placed by the runtime."""

_OFFSET_LIMIT = 2**31


def write(spec: Spec, export: Export) -> bytes:
    return embed(Model(model_source(spec, "--to tflite")), spec, offsets_of(export.layout))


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
    if spec.made_for is None or spec.made_for == read_record(model):
        return rewrite(model, plan, order)
    return rewrite(model, plan, order, record_bytes(spec.made_for))


def cut_after(model: Model, position: int) -> dict[int, int]:
    """The words to overwrite so that the model ends with that operator, and gives its result.

    An offline plan still holds for what is left. Empty if the operator has no result to show.
    """
    main = model.graphs[0]
    results = [i for i in main.nodes[position].outputs if i not in model.resources.handles]
    if not results or not main.output_entries:
        return {}
    return {
        main.node_entries.start - 4: position + 1,
        main.output_entries.start - 4: 1,
        main.output_entries.start: max(results, key=lambda i: model.tensors[i].nbytes),
    }


_PLAN_VERSION = 0
_LEAST_ALIGNMENT = 64
_MOST_ALIGNMENT = 1 << 14
_MOST_TABLE_BYTES = 0xFFFF
_MOST_FILE_BYTES = 2**31 - 2**24


def rewrite(
    model: Model, offsets: Sequence[int], order: Sequence[int], record: bytes = b""
) -> bytes:
    """The file with `offsets` as its plan, and subgraph 0's operators taken in `order`.

    A `record` takes the place of the one that the file has.
    """
    data = bytearray(model.data)
    entries = model.graphs[0].node_entries
    operators = [entry + unpack_from("<I", data, entry)[0] for entry in entries]
    if operators and min(operators) < entries.stop:
        raise model.damaged("an operator lies inside the list of operators")
    for entry, origin in zip(entries, order, strict=True):
        pack_into("<I", data, entry, operators[origin] - entry)
    plan = pack(f"<{3 + len(offsets)}i", _PLAN_VERSION, len(model.graphs), len(offsets), *offsets)
    if not record and (old := _replaceable_plan(model)):
        data[old.start : old.start + len(plan)] = plan
        return bytes(data)
    return _with_new_root(model, data, {OFFLINE_PLAN: plan, **({RECORD: record} if record else {})})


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


def _with_new_root(model: Model, data: bytearray, entries: Mapping[str, bytes]) -> bytes:
    """`entries` are metadata by name, which replace those of the same names."""
    if len(data) + sum(map(len, entries.values())) > _MOST_FILE_BYTES:
        raise InputError(
            "the model is too large to rewrite: a flatbuffer holds less than 2 GiB",
            "Export a C header instead.",
            model.place,
        )
    builder = require("flatbuffers", "tflite", "writing a TFLite model").Builder(len(data))
    # The old bytes move by a multiple of this, so each buffer stays as aligned as all of them are.
    starts = [span.start for span in model.buffers if span] or [_LEAST_ALIGNMENT]
    alignment = max(gcd(_MOST_ALIGNMENT, *starts), _LEAST_ALIGNMENT)
    filler = -len(data) % alignment
    builder.CreateByteVector(data + bytes(filler))
    builder.Prep(alignment, 0)
    builder.Finish(_root(builder, model, len(data) + filler, entries), IDENTIFIER)
    result = builder.Output()
    del result[len(result) - filler :]  # an archive appended to the model must end the file
    shift = len(result) - len(data)
    for position in model.file_offsets:
        pack_into("<Q", result, position + shift, unpack_from("<Q", data, position)[0] + shift)
    return bytes(result)


def _root(builder: Any, model: Model, end: int, entries: Mapping[str, bytes]) -> int:
    """The builder counts from the end of the file: what was at position p is at `end` - p."""
    root = model.root
    targets = {slot: end - root.target(slot) for slot in list(ModelSlot)[1:] if root.field(slot)}
    # Tensors without data refer to buffer 0, so the plan must not become that.
    buffers = [end - table.position for table in model.buffer_tables] or [_buffer(builder, b"")]
    metadata = [end - entry.position for entry in model.metadata if entry.name not in entries]
    for name, data in entries.items():
        metadata.append(_metadata(builder, name, len(buffers)))
        buffers.append(_buffer(builder, data))
    targets[ModelSlot.buffers] = _vector(builder, buffers)
    targets[ModelSlot.metadata] = _vector(builder, metadata)

    builder.StartObject(max(root.slots, len(ModelSlot)))
    builder.PrependUint32Slot(ModelSlot.version, model.version, 0)
    for slot, target in targets.items():
        builder.PrependUOffsetTRelativeSlot(slot, target, 0)
    # A newer field may be a number or an offset, and only the second would change when moved. So
    # it stays where it is, and the new table stretches as far as the old one's end to include it.
    for newer in range(len(ModelSlot), root.slots):
        if position := root.field(newer):
            builder.current_vtable[newer] = end - position
            builder.objectEnd = min(
                builder.objectEnd, end - max(root.position + root.size, position)
            )
    if builder.Offset() + 8 - builder.objectEnd > _MOST_TABLE_BYTES:
        raise InputError(
            "the model has fields that are newer than memplan, and too many tensors to keep them",
            "Update memplan.",
            model.place,
        )
    return int(builder.EndObject())


def _buffer(builder: Any, data: bytes) -> int:
    builder.Prep(16, len(data))
    vector = builder.CreateByteVector(data)
    builder.StartObject(len(BufferSlot))
    builder.PrependUOffsetTRelativeSlot(BufferSlot.data, vector, 0)
    return int(builder.EndObject())


def _metadata(builder: Any, text: str, buffer: int) -> int:
    name = builder.CreateString(text)
    builder.StartObject(len(MetadataSlot))
    builder.PrependUOffsetTRelativeSlot(MetadataSlot.name, name, 0)
    builder.PrependUint32Slot(MetadataSlot.buffer, buffer, 0)
    return int(builder.EndObject())


def _vector(builder: Any, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())
