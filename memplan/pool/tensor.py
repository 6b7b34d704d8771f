"""The handle that a program holds for a pooled tensor, and where the tensor's elements lie."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from memplan.core.errors import InputError
from memplan.core.text import quoted
from memplan.pool import arguments
from memplan.pool.groups import dense_strides, frame_of
from memplan.pool.layout import PlacedTensor, TensorLayout
from memplan.spec.tensors import TensorRequest

if TYPE_CHECKING:
    from memplan.memory.descriptor import Access
    from memplan.memory.elements import Array
    from memplan.memory.shapes import SpanLike
    from memplan.memory.view import View
    from memplan.pool.storage import Storage

T = TypeVar("T")


def element_offset(request: TensorRequest, frame: TensorRequest, coords: tuple[int, ...]) -> int:
    """Bytes from the tensor's offset to the element, or to the byte or block that holds it."""
    dims = request.shape
    if len(coords) != len(dims) or any(at >= n for at, n in zip(coords, dims, strict=True)):
        raise InputError(
            f"{quoted(request.name)} has dims {dims}, so there is no element at {coords}",
            "Give one index per dimension, each below that dimension's length.",
        )
    if request.padding:
        coords = tuple(at + pads[0] for at, pads in zip(coords, request.padding, strict=True))
    element = request.element
    strides = dense_strides(element.in_blocks(frame.padded_shape), element.bits)
    coords = (*coords[:-1], *(at // element.block for at in coords[-1:]))
    return sum(at * stride for at, stride in zip(coords, strides, strict=True)) // 8


class _Owner(Protocol):
    """What a handle needs of its `TensorPool`."""

    @property
    def layout(self) -> TensorLayout: ...
    @property
    def _storage(self) -> "Storage": ...
    def request(self, tensor: str) -> TensorRequest: ...


class Tensor:
    """A tensor in a `TensorPool`. It follows changes of batch size and plan."""

    def __init__(self, pool: _Owner, name: str) -> None:
        self._pool = pool
        self.name = name

    @property
    def dims(self) -> tuple[int, ...]:
        """Its dimensions; a tensor declared by size is a row of elements."""
        return self._request.shape

    @property
    def dtype(self) -> str:
        return self._request.element.name

    @property
    def size(self) -> int:
        """In bytes, with its padding."""
        return self._request.nbytes

    @property
    def layout(self) -> str:
        """NHWC or NCHW: the order of its dims. An N-d view has its base's."""
        return self._frame.layout

    @property
    def has_padding(self) -> bool:
        """Whether it is padded, or is an N-d view of a tensor that is."""
        return bool(self._frame.padding)

    @property
    def placement(self) -> PlacedTensor:
        """Its row in the current plan: pool, offset, extent, and first and last step."""
        layout = self._pool.layout
        return layout.tensors[layout.schedule.index[self.name]]

    @property
    def offset(self) -> int | None:
        """Its first byte in the current plan; None if it takes no pool memory."""
        return self.placement.offset

    def calc_offset(self, coords: Iterable[int], layout: str | None = None) -> int:
        """Bytes from `offset` to an element. `layout` is that of `coords`, if not the tensor's."""
        at = arguments.dimensions("coords", coords)
        if layout is not None and (order := arguments.layout(layout, at)) != self.layout:
            at = tuple(at[order.index(axis)] for axis in self.layout) if len(at) == 4 else at
        return element_offset(self._request, self._frame, at)

    @overload
    def access(self, fn: None = None, *, mode: str = ...) -> "Access": ...
    @overload
    def access(self, fn: "Callable[[Array], T]", *, mode: str = ...) -> T | None: ...
    def access(
        self, fn: "Callable[[Array], T] | None" = None, *, mode: str = "read-write"
    ) -> "Access | T | None":
        """Its elements as a NumPy array over the arena, for a `with` block or one call of `fn`.

        `fn` is not called for an empty tensor. `mode` is "read", "write" or "read-write".
        """
        if fn is not None and not callable(fn):
            raise InputError(f"{fn!r} is not a function", "Give a mode by name: mode='read'.")
        access = self._root_view.access(mode=mode)
        if fn is None:
            return access
        with access as values:
            return fn(values) if values.size else None

    def view(self, span: "SpanLike" = None) -> "View":
        """A `View` of a span of its elements, which follows the tensor to each new allocation."""
        from memplan.memory.view import View

        return View(self._root_view, span)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "Array":
        array = self._root_view.external_view()
        return array.copy() if copy else array  # NumPy converts to `dtype` itself

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, dims={self.dims}, dtype={self.dtype!r})"

    @property
    def _request(self) -> TensorRequest:
        return self._pool.request(self.name)

    @property
    def _frame(self) -> TensorRequest:
        return frame_of(self._request, self._pool.request)[0]

    @property
    def _root_view(self) -> "View":
        return self._pool._storage.view(self.name)
