"""The metadata that names the kernels that a model's overlaps suit, and says that it has tables."""

import json

from memplan.formats.tflite.schema import Model
from memplan.spec.model import ANY_SDK, Kernels

RECORD = "memplan"
_VERSION = 1
_MOST_BYTES = 4096

TABLES_RECORD = "memplan_tables"
"""An entry of its own, so that no new plan changes it. Only its name is read."""
TABLES_RECORD_BYTES = b'{"version": 1}'


def records_tables(model: Model) -> bool:
    return any(entry.name == TABLES_RECORD for entry in model.metadata)


def record_bytes(kernels: Kernels) -> bytes:
    return json.dumps({"version": _VERSION, **kernels._asdict()}).encode()


def read_record(model: Model) -> Kernels | None:
    """Returns None if the record is missing or unreadable. Any overlap then counts as unsafe."""
    buffers = [entry.buffer for entry in model.metadata if entry.name == RECORD]
    try:
        span = model.buffers[buffers[-1]][:_MOST_BYTES]
        fields = json.loads(model.data[span.start : span.stop])
        found = Kernels(
            str(fields["device"]), str(fields["kernels"]), str(fields.get("sdk", ANY_SDK))
        )
        return found if fields["version"] == _VERSION else None
    except (LookupError, ValueError, TypeError, RecursionError):
        return None
