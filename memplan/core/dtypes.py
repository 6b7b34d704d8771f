"""Element types, and the one rule that turns dimensions into bytes."""

import re
from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from memplan.core.errors import InputError, suggest
from memplan.core.text import quoted


class DType(NamedTuple):
    """An element type under its NumPy, ml_dtypes or ggml name.

    ggml's quantized types store each row in blocks, such as 32 elements and their scale. For every
    other type, a block is one element.
    """

    name: str
    bits: int
    """The size of one block."""
    block: int = 1
    """The number of elements in one block."""

    @property
    def alignment(self) -> int:
        """The element's size. No field of a ggml block is wider than four bytes."""
        return max(self.bits // 8, 1) if self.block == 1 else gcd(self.bits // 8, 4)

    @property
    def is_packed(self) -> bool:
        """Whether elements share bytes, so that one element has no address."""
        return self.bits < 8 or self.block > 1

    def in_blocks(self, dims: Sequence[int]) -> tuple[int, ...]:
        """`dims`, with the last one counted in blocks and rounded up."""
        return (*dims[:-1], *(-(-length // self.block) for length in dims[-1:]))

    def bytes_for(self, dims: Sequence[int]) -> int:
        """Elements narrower than a byte are packed, and the total is rounded up."""
        return (prod(dims if self.block == 1 else self.in_blocks(dims)) * self.bits + 7) // 8

    def require_whole_blocks(self, dims: Sequence[int], subject: str) -> None:
        """ggml cannot store a row that ends inside a block, so such a tensor has no size."""
        if (row := dims[-1] if dims else 1) % self.block:
            raise InputError(
                f"{subject} has rows of {row:,}, but {self} stores a row in whole blocks of "
                f"{self.block} elements",
                f"Make the last dimension a multiple of {self.block}, or use another dtype. ggml "
                "prints a row's length first, so reverse any dims that you copied from it.",
            )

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

# By the elements in a block, each type's bytes per block, as in `type_traits` of ggml's ggml.c.
_GGML_BYTES = {
    32: {"Q4_0": 18, "Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34, "Q8_1": 36}
    | {"IQ4_NL": 18, "MXFP4": 17},
    64: {"Q2_0": 18, "NVFP4": 36},
    128: {"Q1_0": 18},
    256: {"Q2_K": 84, "Q3_K": 110, "Q4_K": 144, "Q5_K": 176, "Q6_K": 210, "Q8_K": 292}
    | {"IQ1_S": 50, "IQ1_M": 56, "IQ2_XXS": 66, "IQ2_XS": 74, "IQ2_S": 82}
    | {"IQ3_XXS": 98, "IQ3_S": 110, "IQ4_XS": 136, "TQ1_0": 54, "TQ2_0": 66},
}
BLOCK_TYPES = {
    name: DType(name, 8 * size, block)
    for block, sizes in _GGML_BYTES.items()
    for name, size in sizes.items()
}
_GGML_MIXTURE = re.compile(r"q\d_k_(?:s|m|l|xl)|iq[23]_m|iq3_xs")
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
} | {name.lower().replace("_", ""): dtype for name, dtype in BLOCK_TYPES.items()}
_AMBIGUOUS = {
    "float": "float32 or float64",
    "int": "int32 or int64",
    "uint": "uint32 or uint64",
    "long": "int32 or int64",
    "complex": "complex64 or complex128",
    "f8": "float8_e4m3fn or float64",
    "f4": "float4_e2m1fn or float32",
    "q4": "int4, or a block type such as Q4_0 or Q4_K",
    "q8": "int8, or a block type such as Q8_0",
}


def parse_dtype(value: object) -> DType:
    """The element type that a name, a short form, or a NumPy type or dtype stands for."""
    if isinstance(value, DType):
        return value
    text = value.__name__ if isinstance(value, type) else str(value)
    # For example: torch.float16, GGML_TYPE_Q4_0 and int8_t.
    key = re.sub(r"^(?:[a-z_]+\.){1,3}|^ggml_type_|_t$", "", text.strip().lower())
    if dtype := _BY_SPELLING.get(re.sub(r"[\s_-]", "", key)):
        return dtype
    if key in _AMBIGUOUS:
        raise InputError(f"dtype {quoted(text)} is ambiguous", f"Write {_AMBIGUOUS[key]}.")
    if _GGML_MIXTURE.fullmatch(key):
        raise InputError(
            f"{quoted(text)} names a mixture of types in a GGUF file, not one tensor's type",
            "Give each tensor its own type, such as Q4_K or Q6_K. gguf-dump lists them.",
        )
    usual = "Use a type such as float32, float16, bfloat16, int8, uint8, int4, bool or Q4_0."
    raise InputError(f"unknown dtype {quoted(text)}", suggest(key, [*DTYPES, *BLOCK_TYPES], usual))
