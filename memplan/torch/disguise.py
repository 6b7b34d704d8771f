"""Hiding from the user's program that its tensors are fake.

Some libraries look for `FakeTensor`, and then take a path that suits a compiler: an explicit
attention mask, say, in place of a causal kernel. The step would not be the one that runs eagerly.
So a fake tensor has the class `DisguisedFake`, except while an operator works on it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from memplan.core.errors import InputError
from memplan.torch.errors import refusal


class ValueSource(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode that supplies values when the program reads a fake tensor's data."""

    def guess_for(self, tensor: torch.Tensor) -> float | None:
        """A number to stand for the tensor's one element, if that is a float and is not known."""
        raise NotImplementedError

    def array_of(self, tensor: torch.Tensor) -> Any:
        raise NotImplementedError


class DisguisedFake(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    traced_device: torch.device

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op is torch.ops.prim.device.default:
            return args[0].traced_device
        raise _used_afterwards()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)})"

    def __format__(self, format_spec: str) -> str:
        return repr(self) if self.dim() else format(self.item(), format_spec)

    def item(self) -> Any:
        guess = _source().guess_for(self)
        return super().item() if guess is None else guess

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.dim() else self.item()

    def numpy(self, *, force: bool = False) -> Any:
        return _source().array_of(self)


def is_tracing() -> bool:
    return any(isinstance(mode, ValueSource) for mode in _get_current_dispatch_mode_stack())


def _source() -> ValueSource:
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(mode, ValueSource):
            return mode
    raise _used_afterwards()


def _used_afterwards() -> InputError:
    return refusal(
        "a tensor that was made during a trace is used after it, and holds no data",
        "Clear what the step stored during the trace, such as a list of losses. If the model "
        "fills a cache, call it once on real data before the trace.",
    )


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor | DisguisedFake)


def disguise(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if type(tensor) is FakeTensor:
            vars(tensor)["traced_device"], tensor.__class__ = tensor.fake_device, DisguisedFake  # type: ignore[assignment]


def reveal(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if type(tensor) is DisguisedFake:
            tensor.__class__ = FakeTensor  # type: ignore[assignment]
