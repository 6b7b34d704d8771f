"""Finding the inputs in a folder, among the other files that real folders hold."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.limits import MAX_TEXT_BYTES
from memplan.formats.registry import is_folder_input, looks_like_input, recognise
from memplan.workflows.check.config import CONFIG_NAMES

_HEAD_BYTES = 1 << 16
_TOOLS_FOLDERS = ("__MACOSX", "__pycache__", "node_modules", "site-packages")
_RESULT_HEADERS = re.compile(
    r"input,lower_bound_bytes,planner,"  # of `compare`
    r"|name,pool,offset,"  # of `analyze`
    r"|(?:id|name),offset(?:,pool)?$",  # of a layout
    re.M,
)


class Found(NamedTuple):
    inputs: list[str]
    skipped: list[str]
    """The files in the folders that are not inputs. Hidden files are not even listed."""


def find_inputs(paths: Sequence[str]) -> Found:
    """Each path, or for a folder the inputs in it and below it, by name. No file comes twice."""
    inputs: dict[str, str] = {}
    skipped: list[str] = []
    for path in paths:
        found = [path]
        if path != "-" and os.path.isdir(path) and not is_folder_input(path):  # noqa: PTH112
            found = []
            for entry in _entries(Path(path)):
                (found if _is_input(entry) else skipped).append(str(entry))
            if not found:
                remedy = "Name a folder of specs, traces or models, or name the files themselves."
                raise InputError("the folder holds no inputs", remedy, Place(path))
        for file in found:
            inputs.setdefault(file if file == "-" else os.path.realpath(file), file)
    unnamed = (file for file in skipped if os.path.realpath(file) not in inputs)
    return Found(list(inputs.values()), list(dict.fromkeys(unnamed)))


def _entries(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files below a folder, and the folders that are one input. Links are followed once."""
    above |= {folder.resolve()}
    for entry in sorted(map(Path, Source.open_folder(folder).files), key=_natural_order):
        if entry.name.startswith(".") or entry.name in _TOOLS_FOLDERS:
            continue
        if not entry.is_dir() or is_folder_input(entry):
            yield entry
        elif entry.resolve() not in above:
            yield from _entries(entry, above)


def _natural_order(path: Path) -> list[str | int]:
    """`net2` comes before `net10`."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _is_input(path: Path) -> bool:
    """A damaged spec, trace or model is an input, so that reading it says what is wrong."""
    if path.is_symlink() and not path.exists():
        return recognise(Source(str(path), b"")) is not None
    if path.name in CONFIG_NAMES or _is_standard_output(path) or not looks_like_input(path):
        return False
    if path.is_dir() or not os.access(path, os.R_OK):
        return True
    with path.open("rb") as file:
        head = Source(str(path), file.read(_HEAD_BYTES))
        format = recognise(head)
        if format and format.name == "yaml" and head.suffix == ".json":
            return not _is_other_json(head.data + file.read(MAX_TEXT_BYTES))
    if format and format.name == "csv":
        return not _RESULT_HEADERS.match(head.data.decode("utf-8-sig", "replace").replace("\r", ""))
    # Weights and checkpoints can start as an ONNX model or an exported program does.
    is_mere_likeness = format and format.is_model and not format.signature
    return not (format and is_mere_likeness and head.suffix not in format.suffixes)


def _is_standard_output(path: Path) -> bool:
    """With `compare . > results.csv`, the shell has already made the file."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(1))
    return False


def _is_other_json(data: bytes) -> bool:
    """Whether it is sound JSON and not a spec: a report, a baseline, or another tool's file."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return False
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    return "schema" in keys or keys.isdisjoint({"tensors", "ops"})
