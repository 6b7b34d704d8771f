"""Steps run on the CPU only. A trace takes `meta` for the CPU. Other devices are refused."""

import gc
import mmap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any
from unittest.mock import patch

import torch

from memplan.core.errors import InputError
from memplan.torch.errors import refusal
from memplan.torch.position import Position
from memplan.torch.tape import Geometry

CPU = torch.device("cpu")
_SNAPSHOT = (
    "For the memory of a step on a GPU, record it with torch.cuda.memory._record_memory_history() "
    "and _dump_snapshot(FILE), and run 'memplan analyze FILE'."
)


def require_cpu(device: torch.device) -> None:
    if device.type == "meta":
        raise refusal(
            "the step uses a tensor on the meta device, which holds no data",
            "Give the model and the batch real memory on the CPU. Only trace takes meta tensors.",
        )
    if device.type != "cpu":
        raise refusal(
            f"the step uses a tensor on {device}, and memplan.torch works only on the CPU",
            _SNAPSHOT,
        )


@contextmanager
def refusing_other_autocast(position: Position) -> Iterator[None]:
    """Refuses an autocast for any device but the CPU.

    On a machine without that device PyTorch disables it, so the step would run in float32.
    """
    initialize, enter = torch.autocast.__init__, torch.autocast.__enter__

    def note_request(context: Any, /, *args: Any, **kwargs: Any) -> None:
        given = signature(initialize).bind(context, *args, **kwargs).arguments
        context.is_requested = given.get("enabled", True)
        if context.is_requested and given["device_type"] != "cpu":
            raise _autocast_refusal(given["device_type"])
        initialize(context, *args, **kwargs)

    def check(context: Any) -> Any:
        # An older context, such as a decorator, no longer tells whether it was meant to be
        # enabled. Those inside a model are there to turn autocast off.
        is_requested = getattr(context, "is_requested", context._enabled or position.is_outside)
        if is_requested and context.device != "cpu":
            raise _autocast_refusal(context.device)
        return enter(context)  # type: ignore[no-untyped-call]

    if device := _surrounding_autocast():
        raise _autocast_refusal(device)
    with patch.multiple(torch.autocast, __init__=note_request, __enter__=check):
        yield


def _surrounding_autocast() -> str | None:
    """The device of an autocast around the whole step, if that is not the CPU."""
    if torch.is_autocast_enabled("cuda"):
        return "cuda"
    torch.autocast_increment_nesting()
    if not torch.autocast_decrement_nesting() or torch.is_autocast_enabled("cpu"):
        return None
    contexts = (each for each in gc.get_objects() if issubclass(type(each), torch.autocast))
    return next((c.device for c in contexts if c.device != "cpu" and hasattr(c, "prev")), None)


def _autocast_refusal(device: str) -> InputError:
    return refusal(
        f'the step uses autocast("{device}"), and memplan.torch works only on the CPU',
        f'Use autocast("cpu") for a step on the CPU. {_SNAPSHOT}',
    )


@contextmanager
def meta_as_cpu(tensors: Iterable[torch.Tensor]) -> Iterator[set[int]]:
    """Puts the meta tensors among these on the CPU, and gives the addresses of their storages.

    PyTorch picks fused kernels, autocast and an optimizer's method by the device, before any
    dispatch mode is asked. The storages lie in read-only pages of zeros, which take no memory.
    """
    metas = [t for t in tensors if t.is_meta and t.is_leaf and t.layout == torch.strided]
    gradients = [(tensor, tensor.grad) for tensor in metas if tensor.grad is not None]
    metas = list({id(t): t for t in (*metas, *(gradient for _, gradient in gradients))}.values())
    sizes = {(own := t.untyped_storage())._cdata: max(own.nbytes(), 1) for t in metas}
    pages = _zero_pages(max(sizes.values(), default=1))
    with warnings.catch_warnings(action="ignore"):  # that the buffer is not writable
        storages = {
            key: torch.frombuffer(pages, dtype=torch.uint8, count=size).untyped_storage()
            for key, size in sizes.items()
        }
    twins = [Geometry.of(t).on(storages[t.untyped_storage()._cdata]) for t in metas]
    for tensor, twin in zip(metas, twins, strict=True):
        twin.requires_grad_(tensor.requires_grad)
        twin._backward_hooks = tensor._backward_hooks
        twin._post_accumulate_grad_hooks = tensor._post_accumulate_grad_hooks
        torch._C._swap_tensor_impl(tensor, twin)
    try:
        for tensor, gradient in gradients:
            tensor.grad = gradient
        yield {storage._cdata for storage in storages.values()}
    finally:
        for tensor, twin in zip(metas, twins, strict=True):
            torch._C._swap_tensor_impl(tensor, twin)


def _zero_pages(nbytes: int) -> mmap.mmap:
    if hasattr(mmap, "MAP_PRIVATE"):
        return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    return mmap.mmap(-1, nbytes)  # Windows
