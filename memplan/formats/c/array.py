"""A TFLite model or an ExecuTorch program as an array in C or C++ source, read and written."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats import bundle
from memplan.formats.base import Embedded, Export, Unwrapped
from memplan.formats.c.code import Code
from memplan.formats.c.initializers import Initializer, flatbuffers_in
from memplan.formats.c.text import comment_block, prefix_for
from memplan.spec.model import Note, Spec

_IDENTIFIER = re.compile(rb"TFL3|ET\d\d|BP\d\d")
_SHORTEST_MODEL = 256
"""A smaller number is no model's length, whatever its name."""
_ALIGNMENT = 16
_BYTES_A_LINE = 12
_INCLUDED = re.compile(
    r'(?:\{\s*#\s*(?:include|embed)|#\s*embed|\bINCBIN\w*\s*\(\s*\w+\s*,)\s*"(\d+)"'
)


def unwrap(source: Source) -> Unwrapped:
    """The one model that the source defines."""
    code = Code(source)
    found = list(flatbuffers_in(code, _IDENTIFIER))
    if not found:
        raise _no_model(code)
    if len(found) > 1 and not _are_alike(found):
        shown = [f"{_cited(each)} on line {code.place(each.start).line}" for each in found[:3]]
        raise InputError(
            f"this source file holds {len(found)} models: {listed(shown, 3, len(found))}",
            "Give each model a file of its own, or put the others under #if 0.",
            Place(source.name),
        )
    array = found[0]
    data = array.read()
    has_section = len(found) == 1 and re.fullmatch(r"[\w.$]+", array.section, re.ASCII)
    lengths = list(_lengths(code, array, len(data)))
    data = Embedded(data, array.section if has_section else "", lengths)
    return Unwrapped(
        Source(source.name, data, array_name=array.name),
        list(_length_notes(code, array, len(data))),
    )


def _are_alike(arrays: Sequence[Initializer]) -> bool:
    """Branches of the preprocessor may each define the same array, with other attributes."""
    return len({each.name for each in arrays}) == 1 == len({each.read() for each in arrays})


def _cited(array: Initializer) -> str:
    return quoted(array.name) if array.name else "the array"


def _no_model(code: Code) -> InputError:
    remedy = (
        "Give the file in which the model's bytes are listed, or the .tflite or .pte itself. "
        "A model that was compiled into code, such as by EON or ST Edge AI, cannot be read."
    )
    if included := _INCLUDED.search(code.text):
        other = quoted(code.strings[int(included[1])])
        remedy = f"It takes data from {other}. If that is the model, give that file."
    elif declared := re.search(r"\bextern\b[^;{}()]{0,200}?(\w+)\s*\[", code.text):
        remedy = f"It only declares {quoted(declared[1])}. Give the file that defines it."
    cause = (
        "this C source holds no TFLite model and no ExecuTorch program: no array in it has an "
        "identifier such as 'TFL3' or 'ET12'"
    )
    return InputError(cause, remedy, Place(code.name))


def _length_names(array: Initializer) -> str:
    """A pattern for the usual names of its length, such as `g_model_len` for `g_model_data`."""
    stem = re.sub(r"(?i)(?<=.)_?data$", "", array.name)
    return rf"{stem}(?:_?data)?_?(?:len|length|size)"


def _lengths(code: Code, array: Initializer, nbytes: int) -> Iterator[tuple[str, str]]:
    """The name and type of each constant that gives the array's length. Firmware refers to them."""
    for name, c_type, value in code.definitions(_length_names(array)) if array.name else ():
        is_sizeof = re.search(rf"\bsizeof[\s(]+{array.name}\b(?!\s*\[)", value)
        if is_sizeof or code.value_of(value) == nbytes:
            yield name, c_type


def _length_notes(code: Code, array: Initializer, nbytes: int) -> Iterator[Note]:
    """A length that disagrees hints at damage. The bytes that are listed are what is read."""
    count, name = nbytes // array.width, _cited(array)
    counts = (count, count + 1) if array.is_string else (count,)
    stated = []
    if (extent := code.value_of(array.extent)) is not None and extent not in counts:
        if extent < count:
            raise InputError(
                f"{name} is declared with {extent:,} elements, but lists {count:,}",
                "Generate the file again from the model.",
                code.place(array.start),
            )
        stated.append(f"it is declared with {extent:,} elements")
    if array.name:
        for label, length in code.constants(_length_names(array)):
            # The last of an array's wider elements may be part padding.
            agrees = length in (*counts, extent) or nbytes - array.width < length <= nbytes
            if not agrees and length >= _SHORTEST_MODEL:
                stated.append(f"{quoted(label)} says {length:,}")
    if stated:
        message = (
            f"The source gives {nbytes:,} bytes for {name}, but {listed(stated, 3)}. "
            "Part of the model may have been lost or replaced: generate the file again."
        )
        yield Note("array-length", "warning", message)


def wrap(model: bytes, spec: Spec, export: Export) -> bytes:
    """An array that was read keeps its names and its section, and a program keeps its bundle."""
    arena_bytes = export.arena_bytes if spec.format == "tflite" else None
    remarks = [*export.conditions]
    if arena_bytes is not None:
        remarks.insert(0, f"TENSOR_ARENA_SIZE is what this model needs {export.arena_scope}.")
    elif spec.format == "tflite":
        remarks.insert(
            0, "Its arena is not known. Export it with --device NAME to have the size here."
        )
    if bundle.bundle_of(spec):
        model = bundle.wrap(model, spec, export)
    is_header = Path(export.path or "").suffix.lower().startswith(".h")
    prefix = prefix_for(spec.name, export.prefix)
    name = spec.source.array_name if spec.source and export.prefix is None else ""
    name = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else ""
    data = spec.source.data if spec.source else b""
    old = data if isinstance(data, Embedded) else Embedded(b"")
    lengths = old.lengths if name else ()
    text = render_c_array(
        model, prefix, arena_bytes, remarks, is_header, name, old.section, lengths
    )
    return "".join(text).encode()


class _Kind(NamedTuple):
    title: str
    suffix: str
    lengths: tuple[str, ...]
    """What follows the array's name in the names of its length."""
    alignment: int = _ALIGNMENT


# `_len` is from `xxd -i`, and `_size` from the script for ExecuTorch's Arduino library.
_KINDS = {
    b"TF": _Kind("A TFLite model", "tflite", ("_len",)),
    b"ET": _Kind("An ExecuTorch program", "pte", ("_len", "_size")),
    b"BP": _Kind("A bundled ExecuTorch program", "pte", ("_len", "_size"), bundle.ALIGNMENT),
}


def render_c_array(
    model: bytes,
    prefix: str,
    arena_bytes: int | None = None,
    remarks: Sequence[str] = (),
    is_header: bool = False,
    name: str = "",
    section: str = "",
    old_lengths: Sequence[tuple[str, str]] = (),
) -> Iterator[str]:
    """The model as text that is both C and C++. `prefix` is from `prefix_for`.

    Without a `name`, the names are those that `xxd -i` gives for `prefix.tflite` or `prefix.pte`,
    so that the file can take the place of such a one. In a header they are static, so that several
    files may include it. `remarks` are paragraphs for the comment at the top. `old_lengths`
    gives the length more names, or its usual names other types.
    """
    title, suffix, endings, alignment = _KINDS[model[4:6]]
    name, guard = name or f"{prefix.lower()}_{suffix}", f"{prefix}_{suffix.upper()}_H"
    lengths = {name + ending: "unsigned int" for ending in endings} | dict(old_lengths)
    constants = [f"{c_type} {label}" for label, c_type in lengths.items() if c_type]
    yield from comment_block([f"{title}, written by memplan.", *remarks])
    if is_header:
        yield f"#ifndef {guard}\n#define {guard}\n"
    if any(c_type.endswith("_t") for c_type in lengths.values()):
        yield "\n#include <stddef.h>\n#include <stdint.h>\n"
    if arena_bytes is not None:
        yield f"\n/* Align the arena to {_ALIGNMENT} bytes. */\n"
        yield f"#define {prefix}_TENSOR_ARENA_SIZE {arena_bytes}u\n"
    if not is_header:
        yield "\n/* Without these, C++ would keep the constants to this file. */\n"
        yield f"extern const unsigned char {name}[];\n"
        yield from (f"extern const {constant};\n" for constant in constants)
    yield (
        f"\n#if defined(__GNUC__)\n__attribute__((aligned({alignment})))\n"
        f"#elif defined(__cplusplus)\nalignas({alignment})\n"
        f"#else\n_Alignas({alignment})\n#endif\n"
    )
    if section:
        yield f'__attribute__((section("{section}")))\n'
    storage = "static const" if is_header else "const"
    yield f"{storage} unsigned char {name}[] = {{\n"
    for start in range(0, len(model), _BYTES_A_LINE):
        digits = model[start : start + _BYTES_A_LINE].hex(" ")
        yield f"  0x{digits.replace(' ', ', 0x')},\n"
    yield "};\n"
    yield from (f"{storage} {constant} = {len(model)}u;\n" for constant in constants)
    yield from (f"#define {label} {len(model)}\n" for label in lengths if not lengths[label])
    if is_header:
        yield f"\n#endif /* {guard} */\n"
