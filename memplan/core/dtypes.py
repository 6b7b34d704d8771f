"""Element types, and the one rule that turns dimensions into bytes."""

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted


class DType(NamedTuple):
    """An element type under its NumPy or ml_dtypes name."""

    name: str
    bits: int

    @property
    def alignment(self) -> int:
        return max(self.bits // 8, 1)

    def bytes_for(self, dims: Sequence[int]) -> int:
        """Elements narrower than a byte are packed, and the total is rounded up."""
        return (prod(dims) * self.bits + 7) // 8

    def __str__(self) -> str:
        return self.name


_NAMES_BY_BITS = {
    4: "int4 uint4 float4_e2m1fn",
    8: "bool int8 uint8 float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz "
    "float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu",
    16: "int16 uint16 float16 bfloat16",
    32: "int32 uint32 float32",
    64: "int64 uint64 float64 complex64",
    128: "complex128",
}
DTYPES = {
    name: DType(name, bits) for bits, names in _NAMES_BY_BITS.items() for name in names.split()
}
FLOAT32 = DTYPES["float32"]
BYTE = DTYPES["uint8"]

# A number in a short form counts bits, as in MLIR: i8 is one byte, not NumPy's eight.
_SHORT_FORMS = {
    **{f"{p}{n}": f"float{n}" for p in ("f", "fp") for n in (16, 32, 64)},
    **{f"{p}{n}": f"int{n}" for p in ("i", "s", "qint") for n in (4, 8, 16, 32, 64)},
    **{f"{p}{n}": f"uint{n}" for p in ("u", "ui", "quint") for n in (4, 8, 16, 32, 64)},
    **dict.fromkeys(("fp8", "float8", "e4m3", "f8e4m3", "f8e4m3fn", "fp8_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("e5m2", "f8e5m2", "fp8_e5m2"), "float8_e5m2"),
    "bf16": "bfloat16",
    "fp4": "float4_e2m1fn",
    "half": "float16",
    "single": "float32",
    "double": "float64",
    "byte": "int8",
    "ubyte": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "intc": "int32",
    "uintc": "uint32",
    "longlong": "int64",
    "ulonglong": "uint64",
    "csingle": "complex64",
    "cdouble": "complex128",
    "boolean": "bool",
}
_BY_SPELLING = {
    spelling.replace("_", ""): DTYPES[name]
    for spelling, name in (*_SHORT_FORMS.items(), *zip(DTYPES, DTYPES, strict=True))
}
_AMBIGUOUS = {
    "float": "float32 or float64",
    "int": "int32 or int64",
    "uint": "uint32 or uint64",
    "long": "int32 or int64",
    "complex": "complex64 or complex128",
    "f8": "float8_e4m3fn or float64",
    "f4": "float4_e2m1fn or float32",
}


def parse_dtype(value: object) -> DType:
    """The element type that a name, a short form, or a NumPy type or dtype stands for."""
    if isinstance(value, DType):
        return value
    text = value.__name__ if isinstance(value, type) else str(value)
    key = re.sub(r"^(?:[a-z_]+\.){1,3}|_t$", "", text.strip().lower())  # torch.float16, int8_t
    if dtype := _BY_SPELLING.get(re.sub(r"[\s_-]", "", key)):
        return dtype
    if key in _AMBIGUOUS:
        raise InputError(f"dtype {quoted(text)} is ambiguous", f"Write {_AMBIGUOUS[key]}.")
    raise InputError(f"unknown dtype {quoted(text)}", suggest(key, DTYPES))
