"""A tensor in host memory whose type and shape may be set after it is made."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from memplan.core.dtypes import DType, parse_dtype
from memplan.core.errors import InputError, StateError
from memplan.memory import dlpack
from memplan.memory.arena import aligned_bytes
from memplan.memory.capacity import require_host_memory
from memplan.memory.elements import (
    Array,
    Bytes,
    Dims,
    bytes_of,
    numpy_dtype,
    require_room,
    typed_array,
)
from memplan.memory.shapes import Shape, broadcast, parse_shape, refines, static

_DLPACK_CPU = (1, 0)


class HostTensor:
    """None stands for an unknown element type, rank or dimension; what is known never changes.

    Storage is allocated when it is first needed, zeroed and aligned to 64 bytes. With `memory`,
    the tensor lies at the start of that array or buffer instead.
    """

    def __init__(
        self,
        element_type: object = None,
        shape: Iterable[int | None] | None = None,
        *,
        memory: object = None,
    ) -> None:
        self._element: DType | None = None
        self._shape: Shape = None
        self._memory = None if memory is None else bytes_of(memory)
        self._refine(element_type, parse_shape(shape))

    @classmethod
    def from_constant(cls, values: object, element_type: object = None) -> Self:
        """A tensor with a copy of `values`, converted to `element_type` if one is given."""
        element = None if element_type is None else parse_dtype(element_type)
        if element and element.block > 1:
            raise InputError(
                f"memplan does not quantize values to {element}",
                "Make a HostTensor of that type, and write() the quantized bytes to it.",
            )
        try:
            with np.errstate(invalid="ignore"):
                array = np.asarray(values, None if element is None else numpy_dtype(element))
            if element and "int" in element.name and _has_wrapped(array, np.asarray(values)):
                raise OverflowError(f"one is out of bounds for {element}")
            if array.dtype.kind in "OSU":
                raise TypeError("they are not numbers")
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"the values do not make a tensor ({error})",
                "Give an array, or numbers in lists of equal length, that the type can hold.",
            ) from error
        element = element or parse_dtype(array.dtype.name)
        tensor = cls(element, array.shape)
        tensor.as_array()[...] = _packed(array) if element.bits < 8 else array
        return tensor

    @property
    def element_type(self) -> str | None:
        return None if self._element is None else self._element.name

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def size(self) -> int:
        """In bytes. The type and shape must be known."""
        element, dims = self._known()
        return element.bytes_for(dims)

    @property
    def is_allocated(self) -> bool:
        """Whether it has storage, its own or the caller's."""
        return self._memory is not None

    def set_element_type(self, element_type: object) -> None:
        self._refine(parse_dtype(element_type), self._shape)

    def set_shape(self, shape: Iterable[int | None] | None) -> None:
        """Refine the shape: `shape` must repeat all that is known already."""
        self._refine(None, parse_shape(shape))

    def set_unary(self, argument: "HostTensor") -> None:
        """Take the type and shape of an element-wise operator's one argument."""
        self._refine(*_host_tensor(argument)._known())

    def set_broadcast(
        self,
        first: "HostTensor",
        second: "HostTensor",
        mode: str = "numpy",
        *,
        axis: int = -1,
        element_type: object = None,
    ) -> None:
        """Take the type and shape of an element-wise result. `mode` is none, numpy or pdpd.

        The arguments' types must agree, unless `element_type` gives the result's.
        """
        types = {_host_tensor(argument)._element for argument in (first, second)} - {None}
        if element_type is None and len(types) > 1:
            raise InputError(
                f"the arguments are {first.element_type} and {second.element_type}",
                "Convert one of them, or give the result's element_type.",
            )
        shape = broadcast(first.shape, second.shape, mode, axis)
        if static(shape) is None:
            raise StateError(
                f"{first.shape} and {second.shape} leave the result's shape unknown",
                "Call set_shape() on the arguments first.",
            )
        self._refine(next(iter(types), None) if element_type is None else element_type, shape)

    def as_array(self, element_type: object = None) -> Array:
        """The elements, with no copy; packed 4-bit elements come as a row of their bytes.

        If `element_type` is given, it must be the tensor's.
        """
        element, dims = self._known()
        if element_type is not None and (asked := parse_dtype(element_type)) != element:
            raise InputError(
                f"the tensor holds {element}, not {asked}",
                f"Ask for {element}, or use read() for its bytes.",
            )
        return typed_array(self._storage(), element, dims)

    def write(self, data: object) -> None:
        """Copy in the bytes of an array or buffer, which has exactly the tensor's size."""
        source = self._whole(data)
        _writable(self._storage(), "the tensor's memory")[:] = source

    def read(self, into: object = None) -> bytes | None:
        """Return a copy of the bytes, or put them `into` a buffer of exactly that size."""
        target = None if into is None else _writable(self._whole(into), "the buffer")
        if not self.is_allocated and self.size:
            raise StateError("the tensor has no contents yet", "Write to it first.")
        if target is None:
            return self._storage().tobytes()
        target[:] = self._storage()
        return None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.as_array()
        return array.copy() if copy else array  # NumPy converts to `dtype` itself

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self.as_array(), options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __repr__(self) -> str:
        return f"HostTensor({self.element_type!r}, {self._shape})"

    def _refine(self, element_type: object, shape: Shape) -> None:
        """Set the type and the shape together; if either is refused, nothing changes."""
        element = self._element if element_type is None else parse_dtype(element_type)
        if self._element not in (None, element):
            raise InputError(
                f"the tensor holds {self._element}, so it cannot become {element}",
                "Make a new tensor for the other type.",
            )
        if not refines(shape, self._shape):
            raise InputError(
                f"shape {shape} does not refine {self._shape}",
                "Only what is None can be set. Keep the rank and the known dimensions.",
            )
        if element and (dims := static(shape)) is not None:
            element.require_whole_blocks(dims, "the tensor")
            if self._memory is not None:
                require_room(self._memory, element.bytes_for(dims), f"a tensor of {element} {dims}")
        self._element, self._shape = element, shape

    def _known(self) -> tuple[DType, Dims]:
        if self._element is None:
            raise StateError("the element type is not known yet", "Call set_element_type() first.")
        if (dims := static(self._shape)) is None:
            raise StateError(f"shape {self._shape} is not fully known", "Call set_shape() first.")
        return self._element, dims

    def _storage(self) -> Bytes:
        size = self.size
        if self._memory is None:
            require_host_memory(size)
            self._memory = aligned_bytes(size)
        return self._memory[:size]

    def _whole(self, buffer: object) -> Bytes:
        data = bytes_of(buffer)
        if len(data) != self.size:
            raise InputError(
                f"the tensor has {self.size:,} bytes, and the buffer {len(data):,}",
                "Read and write the whole tensor, or use as_array() for a part.",
            )
        return data


def _host_tensor(argument: object) -> HostTensor:
    if not isinstance(argument, HostTensor):
        raise InputError(
            f"this {type(argument).__name__} is not a HostTensor",
            "Make one with HostTensor.from_constant().",
        )
    return argument


def _has_wrapped(whole: Array, source: Array) -> bool:
    """NumPy checks the range only of Python's own numbers, and of none for 4-bit types."""
    return bool((whole != (np.trunc(source) if source.dtype.kind == "f" else source)).any())


def _writable(data: Bytes, what: str) -> Bytes:
    if not data.flags.writeable:
        raise InputError(f"{what} is read-only", "Use a bytearray or a writable array.")
    return data


def _packed(array: Array) -> Array:
    """Two elements to a byte, the first in the low bits, as in ONNX and TFLite."""
    nibbles = array.ravel().view(np.uint8) & 0xF
    packed = nibbles[::2].copy()
    packed[: len(nibbles) // 2] |= nibbles[1::2] << 4
    return packed
