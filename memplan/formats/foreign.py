"""Files that people hand to memplan by mistake, and what to tell them."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats.iree.log import COMPILE_MLIR
from memplan.formats.xla.files import DUMP_FLAGS

_LOOKED_AT = 1 << 16


class _Kind(NamedTuple):
    name: str
    pattern: str
    advice: str = ""


_DUMP_XLA = f"Compile with {DUMP_FLAGS}, and give that folder."
_KINDS = (
    _Kind(
        "one part of an XLA dump",
        r"^(?:BufferAssignment:|allocation \d+: (?:0x\w+, )?size \d+|HloLiveRange |Used values:"
        r"|Total bytes(?: used)?: \d+ \()",
        "Give the dump's folder, or the whole of its *-buffer-assignment.txt.",
    ),
    _Kind("XLA's HLO text, which has no offsets", r"^HloModule\s", _DUMP_XLA),
    _Kind(
        "one of XLA's protos", r"^(?:hlo_module|logical_buffers|buffer_allocations) \{", _DUMP_XLA
    ),
    _Kind(
        "a log of TFLite Micro",
        r"\[RecordingMicroAllocator\]|AllocateTensors\(?\)? failed|Failed to (?:resize buffer|"
        r"allocate (?:tail|temp) memory)|Arena size is too small",
        "Give the model itself, with --device NAME for its arena on your board.",
    ),
    _Kind("MLIR", r"^\s*(?:module\b[^:\n]*\{\s*$|(?:func|util)\.func\s)", COMPILE_MLIR),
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
_XLA_PROTO = re.compile(r"(?:\.hlo|buffer.assignment|memory-usage-report)\.pb(?:\.gz)?$")
_SPEC_KEY = re.compile(r"""(?:^|[{,])\s*["']?(?:tensors|ops)["']?\s*:""", re.I | re.M)
_KEY = re.compile(r"^([\w-]+)[ \t]*:", re.M)
_MODEL = r"\.(?:tflite|onnx|b?pte|pt2)"
_NAMED_MODEL = re.compile(rf"""(?<![^\s"'=,\[])[^\s"'=,\[]{{1,200}}{_MODEL}(?![\w.])""", re.I)

EXPORT = "Save the model with torch.export.save(torch.export.export(model, inputs), 'model.pt2')."
_FROM_KERAS = (
    "Load it in Keras, convert it with tf.lite.TFLiteConverter.from_keras_model(model) and a "
    "batch of 1, and give the .tflite."
)
_FROM_TENSORFLOW = "Convert it with tf.lite.TFLiteConverter, and give the .tflite."
_ANY_MODEL = "Export the model as .tflite, .onnx, .pt2 or .pte, and give that file."
_UNPACK = "Unpack it, and give the model or the spec inside."

# Each pattern is for a key at the top of the file.
_JSON_KINDS = (
    _Kind(
        "a TensorFlow.js model",
        "modelTopology|weightsManifest",
        f"Find the model that it was made from. {_ANY_MODEL}",
    ),
    _Kind("a Keras model's description", "class_name|keras_version", _FROM_KERAS),
    _Kind("a Hugging Face model's configuration", "architectures|model_type", _ANY_MODEL),
    _Kind("a TFLite model as JSON", "operator_codes", "Give the .tflite itself."),
    _Kind("a Jupyter notebook", "nbformat", _ANY_MODEL),
    _Kind(
        "a profiler's trace",
        "traceEvents",
        "memplan reads the traces of torch.profiler in UTF-8, as export_chrome_trace writes them.",
    ),
)
# Each is for the start of the file, read as Latin-1.
_BINARY_KINDS = (
    _Kind("an HDF5 file, such as a Keras model", r"\x89HDF\r\n", _FROM_KERAS),
    _Kind("a zip", r"(?:\0\0)?PK\x03\x04", _UNPACK),
    _Kind("a compressed file", r"\x1f\x8b\x08|\xfd7zXZ\0|7z\xbc\xaf|\x28\xb5\x2f\xfd", _UNPACK),
    _Kind("a tar archive", r".{257}ustar[\0 ]", _UNPACK),
    _Kind("a NumPy array", r"\x93NUMPY", _ANY_MODEL),
    _Kind("a safetensors file, which has weights and no graph", r'.{4}\0{4}\{"', _ANY_MODEL),
    _Kind("a GGUF file, which has weights and no graph", r"GGUF.\0", _ANY_MODEL),
    _Kind(
        "a model in ONNX Runtime's own format", r"...\0ORTM", "Give the .onnx that it came from."
    ),
    _Kind("a compiled program", r"\x7fELF", "Give the model that was built into it."),
    _Kind(
        "a TensorFlow graph or SavedModel",
        r"(?:\x08\x01\x12|\n).{0,4096}?(?:\x12\x0bPlaceholder|\x12\x05Const\*|\n\x05Const\x1a)",
        _FROM_TENSORFLOW,
    ),
)
# Each is for the name of a member.
_ZIP_KINDS = (
    _Kind(
        "a pickle from torch.save or TorchScript, which memplan never loads", r"data\.pkl$", EXPORT
    ),
    _Kind("code compiled by AOTInductor, with no graph", "aotinductor/", EXPORT),
    _Kind("a Keras model", r"\.(?:h5|hdf5|keras)$", _FROM_KERAS),
    _Kind("a TensorFlow SavedModel", r"saved_model\.pb$", _FROM_TENSORFLOW),
    _Kind(
        "a library with a model that EON compiled into code",
        r"tflite-model/.*_compiled\.cpp$",
        "Deploy it again for TensorFlow Lite, without the EON compiler, and give its .tflite.",
    ),
    _Kind("a spreadsheet", r"^xl/workbook|^content\.xml$", "Save the sheet as CSV."),
    _Kind("a set of NumPy arrays", r"\.npy$", _ANY_MODEL),
)
# Each is for the name of a module, or for the number that `torch.save` once started with.
_PICKLE_KINDS = (
    _Kind("a PyTorch model or its weights", r"torch[.\n\x94]|\x8a\x0al\xfc\x9cF", EXPORT),
    _Kind("a Keras model", r"keras[.\n\x94]", _FROM_KERAS),
    _Kind(
        "an XGBoost or LightGBM model",
        r"xgboost\.|lightgbm\.",
        "Convert it with onnxmltools, and give the .onnx.",
    ),
    _Kind("a scikit-learn model", r"sklearn\.", "Convert it with skl2onnx, and give the .onnx."),
)


def refuse_text(source: Source, readable: str, is_named_spec: bool) -> None:
    """Say what text that did not read as a spec seems to be. `readable` lists what is read."""
    text, place = source.text(), Place(source.name)
    json_keys = _json_keys(text)
    if json_keys is None and _SPEC_KEY.search(text):
        return
    keys = [key.strip().lower() for key in json_keys or _KEY.findall(text[:_LOOKED_AT])]
    is_misspelt = "ops" in keys or bool(get_close_matches("tensors", keys, cutoff=0.75))
    if json_keys and is_misspelt:
        return
    kind = _first(_JSON_KINDS, json_keys) if json_keys else _first(_KINDS, [text[:_LOOKED_AT]])
    models = [] if is_misspelt else list(dict.fromkeys(_NAMED_MODEL.findall(text[:_LOOKED_AT])))
    advice = kind.advice if kind else ""
    if models:
        advice = f"This file names {_names(models)}. Give that instead."
    if json_keys:
        what = f"this seems to be {kind.name}, and" if kind else "this JSON"
        advice = advice or f"A spec lists its tensors under that key. memplan reads {readable}."
        raise InputError(f"{what} has no 'tensors', so it is no spec", advice, place)
    if kind or models or not is_named_spec:
        cause = f"this seems to be {kind.name}" if kind else "this text has no 'tensors'"
        remedy = f"memplan reads {readable}. {advice}"
        raise InputError(f"{cause}, and is no spec", remedy.strip(), place)


def refuse_binary(source: Source) -> None:
    """Say what a file that could not be read is, if its first bytes tell."""
    if _XLA_PROTO.search(source.name):
        raise InputError("this seems to be one of XLA's protos", _DUMP_XLA, Place(source.name))
    head = source.data[:_LOOKED_AT].decode("latin-1")
    for kind in _BINARY_KINDS:
        if re.match(kind.pattern, head, re.S):
            raise InputError(f"this seems to be {kind.name}", kind.advice, Place(source.name))


def zip_error(members: Sequence[str], source: Source) -> InputError:
    """For a zip with these members, none of which is a program from `torch.export`."""
    members = [name for name in members if not name.startswith("__MACOSX/")]
    place, cause = Place(source.name), "this is a zip, which memplan does not unpack"
    if models := _matching(rf"{_MODEL}$", members):
        return InputError(cause, f"Unpack it, and give {_names(models)}.", place)
    if kind := _first(_ZIP_KINDS, members):
        return InputError(f"this seems to be {kind.name}", kind.advice, place)
    arrays = _matching(r"(?:tflite-model/[^/]*|model[^/]*)\.(?:c|cc|cpp|h)$", members)
    if arrays := [name for name in arrays if "model-parameters/" not in name]:
        remedy = f"Unpack it, and give the source that has the model's array: {_names(arrays)}."
        return InputError(cause, remedy, place)
    remedy = EXPORT if source.suffix == ".pt2" else _ANY_MODEL
    return InputError("this zip holds no exported program, nor any other model", remedy, place)


def pickle_error(source: Source, fault: str = "is no memory snapshot") -> InputError:
    """Only the names in its first bytes are looked at."""
    cause = f"this pickle {fault}, and memplan never loads more than a snapshot's plain data"
    remedy = f"{_ANY_MODEL} For a GPU's memory, give what torch.cuda.memory._dump_snapshot writes."
    if kind := _first(_PICKLE_KINDS, [source.data[:_LOOKED_AT].decode("latin-1")]):
        cause, remedy = f"{cause}; it seems to hold {kind.name}", kind.advice
    elif source.suffix in (".pt", ".pth", ".pt2"):
        remedy = EXPORT
    return InputError(cause, remedy, Place(source.name))


def _json_keys(text: str) -> list[str] | None:
    """Those at the top, if the text is a JSON object."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return list(found) if isinstance(found, dict) else None


def _first(kinds: Sequence[_Kind], texts: Sequence[str]) -> _Kind | None:
    return next((k for k in kinds if any(re.search(k.pattern, t, re.M) for t in texts)), None)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if re.search(pattern, name, re.I)]


def _names(files: Sequence[str]) -> str:
    shown = [quoted(name, 200) for name in files[:3]]
    return shown[0] if len(files) == 1 else f"one of {listed(shown, 3, len(files))}"
