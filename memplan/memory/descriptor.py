"""Descriptors, which give memory a shape, and the accesses that are open on them."""

import warnings
from collections.abc import Iterable

import numpy as np

from memplan.core.dtypes import parse_dtype
from memplan.core.errors import InputError, StateError, suggest
from memplan.core.text import listed, quoted
from memplan.memory.arena import Arena
from memplan.memory.elements import (
    Array,
    Dims,
    bytes_of,
    dimension,
    entries,
    numpy_dtype,
    require_room,
    typed_array,
)
from memplan.memory.shapes import Span, SpanLike, parse_span

_MODES = ("read", "write", "read-write")


class Descriptor:
    """Dimensions and an element type. It owns no memory: `bind` lends it some."""

    def __init__(
        self, dims: Iterable[int], dtype: object = "float32", *, memory: object = None
    ) -> None:
        self._open: dict[Access, None] = {}
        self._array: Array | None = None
        self._dims = tuple(map(dimension, entries(dims)))
        self._element = parse_dtype(dtype)
        if self._element.is_packed:
            raise InputError(
                f"{self._element} is packed, so its elements have no addresses of their own",
                "Describe its bytes as uint8.",
            )
        if memory is not None:
            self.bind(memory)

    @property
    def dims(self) -> Dims:
        return self._dims

    @property
    def dtype(self) -> str:
        return self._element.name

    @property
    def is_bound(self) -> bool:
        return self._array is not None

    @property
    def uncommitted(self) -> tuple["Access", ...]:
        """The accesses that are open, oldest first."""
        return tuple(self._open)

    def bind(self, memory: object) -> None:
        """Use an array of these dims and dtype, whatever its strides, or any block of bytes."""
        dtype, what = numpy_dtype(self._element), f"{self._element} {self._dims}"
        if isinstance(memory, np.ndarray) and (memory.dtype, memory.shape) == (dtype, self._dims):
            array = np.asarray(memory).view()
        elif isinstance(memory, np.ndarray) and (memory.dtype, memory.ndim) != (np.uint8, 1):
            raise InputError(
                f"the array is {memory.dtype} {memory.shape}, not {what}",
                "Give an array that matches, or a row of bytes.",
            )
        else:
            block = bytes_of(memory)
            require_room(block, self._element.bytes_for(self._dims), what)
            array = typed_array(block, self._element, self._dims)
        self.unbind()
        self._array = array

    def unbind(self) -> None:
        """Let go of the memory. Accesses still open are dropped, with a RuntimeWarning."""
        dropped, self._array = self.uncommitted, None
        for access in dropped:
            self._close(access)
        if dropped:
            message = (
                f"accesses were never committed: {listed([repr(access) for access in dropped])}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def external_view(self, span: SpanLike = None) -> Array:
        """A strided slice of the bound memory, with no copy and no access to commit."""
        return self._slice(parse_span(span, self._dims))

    def access(self, span: SpanLike = None, mode: str = "read-write") -> "Access":
        """Open a span for "read", "write" or "read-write". Commit it, or use it in `with`."""
        if mode not in _MODES:
            raise InputError(f"unknown mode {quoted(str(mode))}", suggest(str(mode), _MODES))
        box = parse_span(span, self._dims)
        values = self._slice(box)
        if mode == "read":
            values.flags.writeable = False
        elif not values.flags.writeable:
            raise InputError("the memory is read-only", "Access it with mode='read'.")
        self._map(values)
        access = Access(self, box, mode, values)
        self._open[access] = None
        return access

    def __repr__(self) -> str:
        return f"Descriptor({self._dims}, {self.dtype!r})"

    def __del__(self) -> None:
        if getattr(self, "_open", None):  # absent if the constructor was miscalled
            self.unbind()

    def _slice(self, span: Span) -> Array:
        if self._array is None:
            raise StateError(
                "no memory is bound to the descriptor",
                "Call bind() first or, for a pool's tensor, allocate().",
            )
        return self._array[tuple(slice(*ends) for ends in span)] if span else self._array.view()

    def _close(self, access: "Access") -> None:
        if access in self._open:
            del self._open[access]
            self._unmap()

    def _map(self, values: Array) -> None:
        """Make `values` current. The host's own memory always is."""

    def _unmap(self) -> None:
        """End one `_map`."""


class Access:
    """An open span of a descriptor. `with` gives its `values`, and commits on the way out."""

    def __init__(self, descriptor: Descriptor, span: Span, mode: str, values: Array) -> None:
        self._descriptor = descriptor
        self.span, self.mode, self.values = span, mode, values

    def commit(self) -> None:
        self._require_open()
        self._descriptor._close(self)

    def __enter__(self) -> Array:
        self._require_open()
        return self.values

    def __exit__(self, *error: object) -> None:
        self._descriptor._close(self)

    def __repr__(self) -> str:
        return f"<{self.mode} access to {list(self.span)} of {self._descriptor!r}>"

    def _require_open(self) -> None:
        if self not in self._descriptor._open:
            raise StateError(
                "the access is over: it was committed, or its memory was unbound",
                "Call access() again.",
            )


class DeviceDescriptor(Descriptor):
    """A descriptor of an array within a device's arena, which every access maps."""

    def __init__(self, arena: Arena, array: Array) -> None:
        super().__init__(array.shape, array.dtype, memory=array)
        self._arena = arena

    def external_view(self, span: SpanLike = None) -> Array:
        raise StateError("the memory is on a device", "Use access(), which maps it.")

    def _map(self, values: Array) -> None:
        start = stop = 0
        if values.size:
            start = values.ctypes.data - self._arena.host.ctypes.data
            reach = sum((n - 1) * s for n, s in zip(values.shape, values.strides, strict=True))
            stop = start + reach + values.itemsize
        self._arena.map(start, stop)

    def _unmap(self) -> None:
        self._arena.unmap()
