"""A recorded step: its storages, and the kernel calls that use them. Views add no calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

Phase = Literal["forward", "backward", "update"]


def new_storage(nbytes: int, device: torch.device | str = "cpu") -> torch.UntypedStorage:
    return torch.empty(nbytes, dtype=torch.uint8, device=device).untyped_storage()


def zeroed_storage(nbytes: int) -> torch.UntypedStorage:
    return torch.zeros(nbytes, dtype=torch.uint8, device="cpu").untyped_storage()


class Geometry(NamedTuple):
    """How a tensor lies in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_conjugate: bool = False
    is_negative: bool = False

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        place = tensor.shape, tensor.stride(), tensor.storage_offset()
        return tuple.__new__(cls, (tensor.dtype, *place, tensor.is_conj(), tensor.is_neg()))

    @property
    def reach(self) -> int:
        """The bytes from the storage's start to just past the tensor's last element."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (self.offset + last + 1) * self.dtype.itemsize

    def is_arranged_as(self, other: "Geometry") -> bool:
        """Whether the two differ in their offsets at most."""
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        is_alike = 0 in self.shape or all(n == 1 or a == b for n, a, b in axes)
        flags = self.is_conjugate, self.is_negative
        return is_alike and flags == (other.is_conjugate, other.is_negative)

    def on(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        tensor.set_(storage, self.offset, self.shape, self.strides)
        tensor = tensor.conj() if self.is_conjugate else tensor
        return torch._neg_view(tensor) if self.is_negative else tensor


@dataclass(eq=False)
class Storage:
    nbytes: int
    geometry: Geometry
    """That of the first tensor seen on it."""
    born: int | None = None
    """The call that made it; None if it is older than the tape."""
    died: int | None = None
    """How many calls had been made when the program let go of it."""
    owners: dict[int, torch.Tensor] = field(default_factory=dict)
    """By `id`, the program's real tensors on it."""
    gradient_of: torch.Tensor | None = None
    contents: torch.UntypedStorage | None = None
    """Its bytes, if they are known. They are never changed while `is_borrowed`."""
    is_borrowed: bool = False


@dataclass(frozen=True)
class Operand:
    storage: Storage
    geometry: Geometry


class Call(NamedTuple):
    name: str
    op: OpOverload | None
    """None for `torch.tensor`, whose result no operator makes."""
    kernel: Callable[..., Any]
    arguments: tuple[Sequence[Any], dict[str, Any]]
    """Positional and keyword, with an `Operand` for each tensor."""
    results: Sequence[Operand | None]
    """One for each leaf of what the kernel returns; None unless that has a new storage."""
    changed: Sequence[Storage]
    statistics: Sequence[Storage]
    """A batch norm's running statistics, which it changes but its results do not depend on."""
    cost: int
    is_random: bool
    has_effects: bool
    phase: Phase
    module: torch.nn.Module | None
    is_grad_enabled: bool
    may_run_on_zeros: bool = False
    """Whether its kernel may be run on zeros, to learn what the fake does not tell."""

    @property
    def operands(self) -> list[Operand]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Operand)]

    @property
    def made(self) -> list[Storage]:
        return list(dict.fromkeys(result.storage for result in self.results if result))

    @property
    def signature(self) -> str:
        """The same for calls that differ only in the contents of their operands."""
        return repr((self.kernel, tree_map_only(Operand, lambda o: o.geometry, self.arguments)))

    def zeros(self) -> dict[Operand, torch.Tensor]:
        """A real tensor of zeros for each operand."""
        storages = dict.fromkeys(operand.storage for operand in self.operands)
        zeros = {storage: zeroed_storage(storage.nbytes) for storage in storages}
        return {operand: operand.geometry.on(zeros[operand.storage]) for operand in self.operands}

    def run(self, tensor_for: Callable[[Operand], torch.Tensor | None]) -> list[Any]:
        args, kwargs = tree_map_only(Operand, tensor_for, self.arguments)
        with torch.set_grad_enabled(self.is_grad_enabled):  # an LSTM keeps more if it is
            return list(tree_leaves(self.kernel(*args, **kwargs)))


class Tape(NamedTuple):
    calls: Sequence[Call]
    carried: Sequence[Storage]
    """What an earlier run of the step left behind."""

    def storages(self) -> Iterator[Storage]:
        """Those that the calls use, in the order of their first use."""
        used = (
            storage
            for call in self.calls
            for storage in (*(operand.storage for operand in call.operands), *call.made)
        )
        return iter(dict.fromkeys(used))
