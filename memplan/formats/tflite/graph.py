"""A model's tensors, operators and subgraphs, as plain records."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from memplan.core.dtypes import DTYPES, DType

Shape = tuple[int, ...]

ABSENT = -1
"""Among an operator's operands, an optional one that is left out."""

_TYPE_NAMES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905 (a name's position is its TensorType)
# The runtime gives a whole byte to an element that is narrower, and four to a resource handle.
_HELD_AS = {"resource": "int32", "int4": "int8", "int2": "int8", "uint4": "uint8"}
_ELEMENTS = {
    name: DTYPES[_HELD_AS.get(name, name)]
    for name in _TYPE_NAMES
    if name not in ("string", "variant")
}


def type_name(code: int) -> str:
    return _TYPE_NAMES[code] if 0 <= code < len(_TYPE_NAMES) else f"type {code}"


class Tensor(NamedTuple):
    name: str
    shape: Shape
    """As it is once the runtime has loaded the model: some kernels rewrite their output's."""
    stored_shape: Shape
    type: str
    data: range
    """Where its constant value lies in the file; empty if it has none there."""
    is_constant: bool
    is_variable: bool
    is_dynamic: bool
    """Whether its signature lets a dimension vary."""
    is_detached: bool
    """Whether its value lies behind the flatbuffer or in another file."""
    is_sparse: bool
    scales: int
    """How many quantization scales it has: none, one, or one per channel."""
    zero_point: int
    is_symmetric: bool
    """Whether every one of its zero points is 0."""
    scales_start: int = 0
    """Where its scales lie in the file, as float32."""

    @property
    def element(self) -> DType | None:
        """None for strings, variants and types that are newer than memplan."""
        return _ELEMENTS.get(self.type)

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return self.element.bits // 8 if self.element else 0

    @property
    def nbytes(self) -> int:
        return self.elements * self.element_bytes


class Node(NamedTuple):
    """An operator. Its tensors are numbered across all subgraphs, as in an offline plan."""

    kind: str
    is_custom: bool
    inputs: tuple[int, ...]
    """Without the optional ones that are left out."""
    operands: tuple[int, ...]
    """The inputs by position, with `ABSENT` for those."""
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    calls: tuple[int, ...]
    """The subgraphs that it runs."""
    options: Mapping[str, int]
    """The options that bear on memory. A custom operator's are in the file's order."""
    resource: tuple[str | None, str]
    """For VAR_HANDLE, the variable's container, if it names one, and its name."""
    flaw: str
    """What TFLite Micro cannot read in the way that the operator is stored; mostly empty."""

    def name(self, position: int) -> str:
        return f"{self.kind}_{position}"

    def operand(self, position: int) -> int:
        return self.operands[position] if position < len(self.operands) else ABSENT


class Graph(NamedTuple):
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    nodes: Sequence[Node]
    node_entries: range
    """The positions of the offsets that list its operators."""
    tensors: range
