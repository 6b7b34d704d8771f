"""Files that people hand to memplan by mistake, and what to tell them."""

import re
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source

_LOOKED_AT = 1 << 16


class _Kind(NamedTuple):
    name: str
    pattern: str
    advice: str = ""


_AS_TRACE = "Write its buffers as a CSV trace with the columns id, lower, upper and size."
_KINDS = (
    _Kind(
        "an XLA dump",
        r"^(?:BufferAssignment:|HloModule\s|allocation \d+: (?:0x\w+, )?size \d+)",
        _AS_TRACE,
    ),
    _Kind(
        "a log of TFLite Micro",
        r"\[RecordingMicroAllocator\]|AllocateTensors\(?\)? failed|Failed to (?:resize buffer|"
        r"allocate (?:tail|temp) memory)|Arena size is too small",
        "Give the model itself, with --device NAME for its arena on your board.",
    ),
    _Kind("MLIR", r"^\s*(?:module\b[^:\n]*\{\s*$|func\.func\s)", "Give the model it came from."),
    _Kind("a linker map", r"^(?:Linker script and memory map|Memory Configuration)$"),
    _Kind("a web page or XML", r"(?i)\A\s*<(?:!doctype|html|\?xml)", "Download the raw file."),
    _Kind(
        "C source",
        r"^\s*(?:#\s*(?:include\s*[<\"]|ifndef \w+$|pragma once)"
        r"|(?:static |const )*(?:unsigned |void |int |char |u?int\d+_t )[\w\s*]+[(\[=].*[;{]\s*$)",
        "Give the file that defines the model's array.",
    ),
    _Kind(
        "Python source",
        r"^(?:import [\w.]+(?: as \w+)?$|from [\w.]+ import |def \w+\(|class \w+[(:])",
        "Export the model, and give that file.",
    ),
    _Kind(
        "a log",
        r"(?:^(?:\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d|\[?\d\d:\d\d:\d\d|\[ *\d+\.\d+\]|[IWED] \(\d+\) "
        r"|[IWEF]\d{4} \d|\[?(?:INFO|WARN(?:ING)?|ERROR|DEBUG)\b).*\n){2}"
        r"|^Traceback \(most recent call last\)",
    ),
)
_SPEC_KEY = re.compile(r"""(?:^|[{,])\s*["']?(?:tensors|ops)["']?\s*:""", re.I | re.M)


def refuse_foreign(source: Source, readable: str, is_named_spec: bool) -> None:
    """Say what text that did not read as a spec seems to be. `readable` lists what is read."""
    text = source.text()
    if _SPEC_KEY.search(text):
        return
    kind = next((k for k in _KINDS if re.search(k.pattern, text[:_LOOKED_AT], re.M)), None)
    if kind or not is_named_spec:
        cause = f"this seems to be {kind.name}" if kind else "this text has no 'tensors'"
        remedy = f"memplan reads {readable}. {kind.advice if kind else ''}"
        raise InputError(f"{cause}, and is no spec", remedy.strip(), Place(source.name))
