"""Leaving a program's modules, gradients, optimizers and random state as they were found.

A step is any callable, so nothing tells what it will touch: every such object is noted first.
The contents of tensors need no saving, since the recorder never writes to them.
"""

import gc
import random
from collections.abc import Sequence
from functools import _lru_cache_wrapper
from typing import NamedTuple, Self

import numpy as np
import torch
from torch.nn.modules import module as every_module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from memplan.core.errors import InputError
from memplan.torch.disguise import is_fake, is_tracing
from memplan.torch.errors import refusal
from memplan.torch.variables import Variables

_HOLDERS = (torch.nn.Module, Optimizer, LRScheduler, torch.amp.GradScaler)
_DATA = vars(torch._C.TensorBase)["data"]
SAVED_OPERAND = "is_saved_operand"
"""Marks a saved tensor whose backward pass, if eager, would see an assignment to its `data`."""
_CACHE_DEPTH = 3
"""Enough for a cached function, its table, and a tuple of tensors in that."""


class _Leaf(NamedTuple):
    tensor: torch.Tensor
    gradient: torch.Tensor | None


def every_tensor() -> list[torch.Tensor]:
    """All the program's tensors that have a Python object, except lazy parameters."""
    return [
        each
        for each in gc.get_objects()
        if type(each) is torch.Tensor or issubclass(type(each), torch.nn.Parameter)
        if not torch.nn.parameter.is_lazy(each)
    ]


def _holds_fake(holder: object, depth: int) -> bool:
    return any(
        is_fake(each)
        if issubclass(type(each), torch.Tensor)
        else depth > 1 and type(each) in (dict, list, tuple) and _holds_fake(each, depth - 1)
        for each in gc.get_referents(holder)
    )


class ProgramState:
    """A context that puts everything back at its end, with the variables that `roots` reach."""

    def __init__(self, roots: Sequence[object] = ()) -> None:
        if is_tracing():
            raise InputError(
                "a step is being traced or planned already",
                "Do not call trace or recompute inside a step.",
            )
        # `isinstance` would wake lazy proxies.
        holders = [each for each in gc.get_objects() if issubclass(type(each), _HOLDERS)]
        self.modules = [
            each
            for each in holders
            if isinstance(each, torch.nn.Module) and "_modules" in vars(each)
        ]
        self.optimizers = [
            each for each in holders if isinstance(each, Optimizer) and "state" in vars(each)
        ]
        hooks = [
            list(table.values())
            for name, table in vars(every_module).items()
            if name.startswith("_global_") and name.endswith("_hooks")
        ]
        self.variables = Variables([*roots, *holders, hooks])
        self._leaves: dict[int, _Leaf] = {}
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._replaced: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Real tensors whose `data` was assigned to, each with what it was."""
        self.has_copied_into_data = False
        """Whether an assignment to `data` was run as a copy, which a real call does not do."""
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []
        self._python_random, self._numpy_random = random.getstate(), np.random.get_state()
        self.note_generator(torch.default_generator)
        for tensor in every_tensor():
            self.note_tensor(tensor)

    def __enter__(self) -> Self:
        torch.clear_autocast_cache()  # its casts of weights would mix real tensors and fakes
        torch.Tensor.data = property(_DATA.__get__, self._assign_data)  # type: ignore[assignment]
        return self

    def __exit__(self, *_: object) -> None:
        del torch.Tensor.data
        for each in gc.get_objects():
            if type(each) is _lru_cache_wrapper and _holds_fake(each, _CACHE_DEPTH):
                each.cache_clear()
        self.restore()

    def restore(self) -> None:
        torch.clear_autocast_cache()
        self.variables.restore()
        while self._replaced:
            _DATA.__set__(*self._replaced.pop())
        for tensor, gradient in self._leaves.values():
            if tensor.grad is not gradient:
                tensor.grad = gradient
        for tensor, version in self._versions.values():
            if tensor._version != version:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
        for generator, state in reversed(self._generators):
            generator.set_state(state)
        random.setstate(self._python_random)
        np.random.set_state(self._numpy_random)

    def note_tensor(self, tensor: torch.Tensor) -> None:
        if id(tensor) not in self._versions:
            if not tensor.is_inference():
                self._versions[id(tensor)] = tensor, tensor._version
            if tensor.is_leaf and (tensor.requires_grad or tensor.grad is not None):
                self._leaves[id(tensor)] = _Leaf(tensor, tensor.grad)

    def note_generator(self, generator: torch.Generator) -> None:
        self._generators.append((generator, generator.get_state()))

    def _assign_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """No dispatch mode sees this, and a real tensor would lose its bytes to a fake."""
        if SAVED_OPERAND in vars(tensor):
            raise refusal(
                "the step assigns to the .data of a tensor that the backward pass needs",
                "Assign to it before it is used, or to a clone.",
            )
        if is_fake(tensor):
            _DATA.__set__(tensor, data if is_fake(data) else data.detach())
        elif not is_fake(data):
            with torch._C._DisableTorchDispatch():
                self._replaced.append((tensor, tensor.data))
            _DATA.__set__(tensor, data)
        elif (tensor.shape, tensor.dtype) == (data.shape, data.dtype):
            tensor.data.copy_(data.detach())
            self.has_copied_into_data = True
        else:
            raise refusal(
                "the step assigns another shape or dtype to the .data of a tensor that was made "
                "before the step",
                "Do that before or after the function that you give to memplan.",
            )
