"""A TFLite model as an array in C or C++ source: finding it there, and writing it so."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import listed, quoted
from memplan.formats.base import Export, Unwrapped
from memplan.formats.c.code import Code
from memplan.formats.c.initializers import Initializer, initializers_with
from memplan.formats.c.text import comment_block, prefix_for
from memplan.spec.model import Note, Spec

_IDENTIFIER, _IDENTIFIER_AT = b"TFL3", 4
_ALIGNMENT = 16
_BYTES_A_LINE = 12
_INCLUDED = re.compile(
    r'(?:\{\s*#\s*(?:include|embed)|#\s*embed|\bINCBIN\w*\s*\(\s*\w+\s*,)\s*"(\d+)"'
)


def unwrap(source: Source) -> Unwrapped:
    """The one model that the source defines."""
    code = Code(source)
    found = list(initializers_with(code, _IDENTIFIER, _IDENTIFIER_AT))
    if not found:
        raise _no_model(code)
    if len(found) > 1:
        shown = [f"{_cited(each)} on line {code.place(each.start).line}" for each in found[:3]]
        raise InputError(
            f"this source file holds {len(found)} TFLite models: {listed(shown, 3, len(found))}",
            "Give each model a file of its own, or put the others under #if 0.",
            Place(source.name),
        )
    (array,) = found
    data = array.read()
    return Unwrapped(
        Source(source.name, data, array_name=array.name),
        list(_length_notes(code, array, len(data))),
    )


def _cited(array: Initializer) -> str:
    return quoted(array.name) if array.name else "the array"


def _no_model(code: Code) -> InputError:
    remedy = (
        "Give the file in which the model's bytes are listed, or the .tflite itself. "
        "A model that was compiled into code, such as by EON or ST Edge AI, cannot be read."
    )
    if included := _INCLUDED.search(code.text):
        other = quoted(code.strings[int(included[1])])
        remedy = f"It takes data from {other}. If that is the model, give that file."
    elif declared := re.search(r"\bextern\b[^;{}()]{0,200}?(\w+)\s*\[", code.text):
        remedy = f"It only declares {quoted(declared[1])}. Give the file that defines it."
    cause = "this C source holds no TFLite model: no array in it has the identifier 'TFL3'"
    return InputError(cause, remedy, Place(code.name))


def _length_notes(code: Code, array: Initializer, nbytes: int) -> Iterator[Note]:
    """The runtime is given no length, so the firmware loads the bytes whatever is declared."""
    count, name = nbytes // array.width, _cited(array)
    counts = (count, count + 1) if array.is_string else (count,)
    stated = []
    if (extent := code.value_of(array.extent)) is not None and extent not in counts:
        if extent < count:
            raise InputError(
                f"{name} is declared with {extent:,} elements, and has {count:,}",
                "Generate the file again from the .tflite.",
                code.place(array.start),
            )
        stated.append(f"it is declared with {extent:,} elements")
    if array.name:
        stem = re.sub(r"(?i)(?<=.)_?data$", "", array.name)
        for label, length in code.constants(rf"{stem}(?:_?data)?_?(?:len|length|size)"):
            # The last of an array's wider elements may be part padding.
            if length not in (*counts, extent) and not nbytes - array.width < length <= nbytes:
                stated.append(f"{quoted(label)} says {length:,}")
    if stated:
        message = (
            f"The source gives {nbytes:,} bytes for {name}, but {listed(stated, 3)}. "
            "Part of the model may have been lost or replaced: generate the file again."
        )
        yield Note("array-length", "warning", message)


def wrap(model: bytes, spec: Spec, export: Export) -> Iterator[str]:
    remark = "Its arena is not known. Export it with --device NAME to have the size here."
    if export.arena_bytes is not None:
        remark = f"TENSOR_ARENA_SIZE is what this model needs {export.arena_scope}."
    is_header = Path(export.path or "").suffix.lower().startswith(".h")
    prefix, remarks = prefix_for(spec.name, export.prefix), [remark, *export.conditions]
    name = spec.source.array_name if spec.source and export.prefix is None else ""
    name = name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else ""
    return render_c_array(model, prefix, export.arena_bytes, remarks, is_header, name)


def render_c_array(
    model: bytes,
    prefix: str,
    arena_bytes: int | None = None,
    remarks: Sequence[str] = (),
    is_header: bool = False,
    name: str = "",
) -> Iterator[str]:
    """The model as text that is both C and C++. `prefix` is from `prefix_for`.

    Without a `name`, the names are those that `xxd -i prefix.tflite` gives, so that the file can
    take the place of such a one. In a header they are static, so that several files may include
    it. `remarks` are paragraphs for the comment at the top, such as the arena's device.
    """
    name = name or f"{prefix.lower()}_tflite"
    yield from comment_block(["A TFLite model, written by memplan.", *remarks])
    if is_header:
        yield f"#ifndef {prefix}_TFLITE_H\n#define {prefix}_TFLITE_H\n"
    if arena_bytes is not None:
        yield f"\n/* Align the arena to {_ALIGNMENT} bytes. */\n"
        yield f"#define {prefix}_TENSOR_ARENA_SIZE {arena_bytes}u\n"
    if not is_header:
        yield "\n/* Without these, C++ would keep the constants to this file. */\n"
        yield f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n"
    yield (
        f"\n#if defined(__GNUC__)\n__attribute__((aligned({_ALIGNMENT})))\n"
        f"#elif defined(__cplusplus)\nalignas({_ALIGNMENT})\n"
        f"#else\n_Alignas({_ALIGNMENT})\n#endif\n"
    )
    storage = "static const" if is_header else "const"
    yield f"{storage} unsigned char {name}[] = {{\n"
    for start in range(0, len(model), _BYTES_A_LINE):
        digits = model[start : start + _BYTES_A_LINE].hex(" ")
        yield f"  0x{digits.replace(' ', ', 0x')},\n"
    yield f"}};\n{storage} unsigned int {name}_len = {len(model)}u;\n"
    if is_header:
        yield f"\n#endif /* {prefix}_TFLITE_H */\n"
