"""The handle that a program holds for a pooled tensor."""

from typing import TYPE_CHECKING

from memplan.pool.layout import PlacedTensor

if TYPE_CHECKING:
    from memplan.pool.tensor_pool import TensorPool


class Tensor:
    """A tensor in a `TensorPool`. It follows changes of batch size and plan."""

    def __init__(self, pool: "TensorPool", name: str) -> None:
        self._pool = pool
        self.name = name

    @property
    def dims(self) -> tuple[int, ...]:
        """Its dimensions; a tensor declared by size is a row of elements."""
        request = self._pool.request(self.name)
        return (request.size * 8 // request.element.bits,) if request.dims is None else request.dims

    @property
    def dtype(self) -> str:
        return self._pool.request(self.name).element.name

    @property
    def size(self) -> int:
        """In bytes."""
        return self._pool.request(self.name).nbytes

    @property
    def placement(self) -> PlacedTensor:
        """Its row in the current plan: pool, offset, extent, and first and last step."""
        layout = self._pool.layout
        return layout.tensors[layout.index[self.name]]

    @property
    def offset(self) -> int | None:
        """Its first byte in the current plan; None if it takes no pool memory."""
        return self.placement.offset

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, dims={self.dims}, dtype={self.dtype!r})"
