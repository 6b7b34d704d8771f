"""Leaving a program's modules, gradients, optimizers and random state as they were found.

A step is any callable, so nothing tells what it will touch: every such object is noted first.
The contents of tensors need no saving, since the recorder never writes to them.
"""

import gc
import random
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

_HOLDERS = (torch.nn.Module, Optimizer, LRScheduler, torch.amp.GradScaler)
_DEPTH = 3
"""Enough for an optimizer: its attributes, its state, and that of one parameter."""


class _Leaf(NamedTuple):
    tensor: torch.Tensor
    gradient: torch.Tensor | None


class ProgramState:
    """A context that puts everything back at its end."""

    def __init__(self) -> None:
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[Optimizer] = []
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._leaves: dict[int, _Leaf] = {}
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []
        self._python_random, self._numpy_random = random.getstate(), np.random.get_state()

    def __enter__(self) -> Self:
        self.note_generator(torch.default_generator)
        for each in gc.get_objects():
            kind = type(each)  # `isinstance` would wake lazy proxies
            if kind is torch.Tensor or issubclass(kind, torch.nn.Parameter):
                self.note_tensor(each)
            elif issubclass(kind, _HOLDERS):
                self._note_container(vars(each), _DEPTH)
                if issubclass(kind, torch.nn.Module) and "_modules" in vars(each):
                    self.modules.append(each)
                elif issubclass(kind, Optimizer) and "state" in vars(each):
                    self.optimizers.append(each)
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()

    def restore(self) -> None:
        for container, saved in self._containers.values():
            if not _is_same(container, saved):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(saved)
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
        if id(tensor) not in self._versions and not torch.nn.parameter.is_lazy(tensor):
            if not tensor.is_inference():
                self._versions[id(tensor)] = tensor, tensor._version
            if tensor.is_leaf and (tensor.requires_grad or tensor.grad is not None):
                self._leaves[id(tensor)] = _Leaf(tensor, tensor.grad)

    def note_generator(self, generator: torch.Generator) -> None:
        self._generators.append((generator, generator.get_state()))

    def has_drawn_in_python(self) -> bool:
        now: Any = np.random.get_state()
        return random.getstate() != self._python_random or not all(
            map(np.array_equal, now, self._numpy_random)
        )

    def reassigned(self, module: torch.nn.Module) -> Iterator[str]:
        """The module's parameters and buffers that are other tensors than they were."""
        for table in (module._parameters, module._buffers):
            _, saved = self._containers.get(id(table), (table, table))
            yield from (name for name, tensor in table.items() if saved.get(name) is not tensor)

    def _note_container(self, container: dict[Any, Any] | list[Any], depth: int) -> None:
        self._containers[id(container)] = container, container.copy()
        items = container.values() if isinstance(container, dict) else container
        for item in items if depth > 1 else ():
            if issubclass(type(item), dict | list) and id(item) not in self._containers:
                self._note_container(item, depth - 1)


def _is_same(container: Any, saved: Any) -> bool:
    if len(container) != len(saved):
        return False
    if isinstance(container, dict):
        return all(key in saved and saved[key] is item for key, item in container.items())
    return all(a is b for a, b in zip(container, saved, strict=True))
