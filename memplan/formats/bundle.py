"""ExecuTorch's bundled programs (`.bpte`): a program, with test cases for its methods."""

from collections.abc import Iterator
from struct import pack, pack_into, unpack_from

from memplan.core.errors import InputError, Place
from memplan.core.files import Source
from memplan.core.text import quoted
from memplan.formats.base import Embedded, Export, Unwrapped
from memplan.formats.flatbuffer import DamageError, FlatBuffer, Table
from memplan.spec.model import Spec

_IDENTIFIER = b"BP08"
ALIGNMENT = 32
"""The largest that the schema asks for, which is the program's."""

# Slots in bundled_program_schema.fbs, by table.
_SUITES, _PROGRAM = 1, 2
_METHOD_NAME, _CASES = 0, 1
_INPUTS, _EXPECTED_OUTPUTS = 0, 1
_VALUE_TYPE, _VALUE = 0, 1
_TENSOR_VECTORS = 1, 2, 3
_TENSOR = 1
"""The `_VALUE_TYPE` of a tensor. The other types hold one number."""


def unwrap(source: Source) -> Unwrapped:
    data, place = source.data, Place(source.name)
    if data[4:8] != _IDENTIFIER:
        raise InputError(
            f"this is not a bundled program: it lacks the identifier {_IDENTIFIER.decode()!r}",
            "Give the .pte that it was made from.",
            place,
        )
    try:
        span = FlatBuffer(data).root().vector(_PROGRAM)
        if data[span.start + 4 : span.start + 6] != b"ET" or not span:
            raise DamageError("it holds no program")
    except DamageError as error:
        raise _damaged(error, place) from error
    array = data if isinstance(data, Embedded) else Embedded(b"")
    program = Embedded(data[span.start : span.stop], array.section, array.lengths, bundle=data)
    return Unwrapped(Source(source.name, program, array_name=source.array_name))


def bundle_of(spec: Spec) -> bytes:
    """The bundle that the spec's program came in; empty if it came alone."""
    data = spec.source.data if spec.source else b""
    return data.bundle if isinstance(data, Embedded) else b""


def wrap(model: bytes, spec: Spec, _: Export) -> bytes:
    """The input's bundle, with this program in place of its own, and the same test cases."""
    if not (bundle := bundle_of(spec)):
        raise InputError(
            f"a .bpte holds test cases, and {quoted(spec.name)} came without any",
            "Write a .pte, and bundle that with ExecuTorch's BundledProgram.",
            spec.place,
        )
    try:
        return _with_program(bundle, model)
    except DamageError as error:
        raise _damaged(error, spec.place) from error


def _damaged(error: DamageError, place: Place | None) -> InputError:
    cause = f"the bundled program is truncated or damaged: {error}"
    return InputError(cause, "Copy it or bundle it again.", place)


def _with_program(bundle: bytes, program: bytes) -> bytes:
    """What follows the program moves by a multiple of `ALIGNMENT`, and offsets across it change."""
    root = FlatBuffer(bundle).root()
    old = root.vector(_PROGRAM)
    padding = (len(old) - len(program)) % ALIGNMENT
    shift = len(program) + padding - len(old)
    head = bundle[: old.start - 4] + pack("<I", len(program))
    result = bytearray(head + program + bytes(padding) + bundle[old.stop :])

    def moved(position: int) -> int:
        if position in old:
            raise DamageError("its test cases lie inside its program")
        return position + shift if position >= old.stop else position

    for position, direction in _offsets(root):
        target = position + direction * unpack_from("<i", bundle, position)[0]
        pack_into("<i", result, moved(position), direction * (moved(target) - moved(position)))
    return bytes(result)


def _offsets(root: Table) -> Iterator[tuple[int, int]]:
    """Where each offset is stored, and its sign: a table's offset to its vtable is subtracted."""

    def own(table: Table, *slots: int) -> Iterator[tuple[int, int]]:
        yield table.position, -1
        yield from ((table.field(slot), 1) for slot in slots if table.target(slot))

    def entries(table: Table, slot: int) -> Iterator[tuple[int, int]]:
        return ((position, 1) for position in table.vector(slot, 4))

    yield 0, 1
    yield from (*own(root, _SUITES, _PROGRAM), *entries(root, _SUITES))
    for suite in root.tables(_SUITES):
        yield from (*own(suite, _METHOD_NAME, _CASES), *entries(suite, _CASES))
        for case in suite.tables(_CASES):
            for slot in _INPUTS, _EXPECTED_OUTPUTS:
                yield from (*own(case, slot), *entries(case, slot))
                for value in case.tables(slot):
                    yield from own(value, _VALUE)
                    if content := value.table(_VALUE):
                        is_tensor = value.number(_VALUE_TYPE, "B") == _TENSOR
                        yield from own(content, *(_TENSOR_VECTORS if is_tensor else ()))
