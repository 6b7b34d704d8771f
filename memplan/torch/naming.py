"""The names and roles of a program's tensors, taken from its modules and optimizers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch.optim import Optimizer

from memplan.spec.tensors import Role
from memplan.torch.tape import Storage

_Find = Callable[[torch.Tensor], Storage | None]


class Label(NamedTuple):
    name: str
    role: Role
    module: str = ""


class Names:
    """Paths start at the outermost modules. If several hold tensors, each has its class's name."""

    def __init__(
        self,
        every_module: Sequence[torch.nn.Module],
        called: Iterable[torch.nn.Module],
        storages: Sequence[Storage],
        optimizers: Iterable[Optimizer],
        find: _Find,
    ) -> None:
        owners = {key for storage in storages for key in storage.owners}
        used = {id(module): module for module in called}
        used |= {id(m): m for m in every_module if any(id(t) in owners for _, t in _own(m))}
        inner = {id(child) for module in every_module for child in module._modules.values()}
        outermost = [module for module in every_module if id(module) not in inner]

        def count_used(root: torch.nn.Module) -> int:
            return sum(id(module) in used for module in root.modules())

        self._paths: dict[int, str] = {}
        self._tensors: dict[int, Label] = {}
        self._state: dict[Storage, Label] = {}
        roots, covered = [], set[int]()
        for root in sorted([*outermost, *used.values()], key=count_used, reverse=True):
            if fresh := {id(module) for module in root.modules()} & used.keys() - covered:
                roots.append(root)
                covered |= fresh
        holders = [root for root in roots if any(True for _ in root.parameters())]
        kinds = Counter[str]()
        for root in roots:
            kinds[kind := type(root).__name__] += 1
            prefix = kind if kinds[kind] == 1 else f"{kind}{kinds[kind]}"
            self._add(root, "" if holders == [root] else prefix)
        for optimizer in optimizers:
            self._add_state(optimizer, find)

    def path_of(self, module: torch.nn.Module | None) -> str:
        return self._paths.get(id(module), "")

    def label_of(self, storage: Storage) -> Label | None:
        """For a tensor that a module or an optimizer holds, a parameter, or a gradient."""
        if storage in self._state:
            return self._state[storage]
        if (variable := storage.gradient_of) is not None:
            name, _, module = self._tensors.get(id(variable), Label("tensor", "weight"))
            return Label(f"{name}.grad", "gradient", module)
        known = (self._tensors[key] for key in storage.owners if key in self._tensors)
        is_weight = any(tensor.requires_grad for tensor in storage.owners.values())
        return next(known, Label("tensor", "weight") if is_weight else None)

    def _add(self, root: torch.nn.Module, prefix: str) -> None:
        for path, module in root.named_modules(prefix=prefix):
            self._paths.setdefault(id(module), path)
            for name, tensor in _own(module):
                role: Role = "weight" if name in module._parameters else "buffer"
                label = Label(f"{path}.{name}".lstrip("."), role, path)
                self._tensors.setdefault(id(tensor), label)
                if role == "weight" and tensor.is_leaf and tensor.grad is not None:
                    gradient = Label(f"{label.name}.grad", "gradient", path)
                    self._tensors.setdefault(id(tensor.grad), gradient)

    def _add_state(self, optimizer: Optimizer, find: _Find) -> None:
        for parameter, state in optimizer.state.items():
            name, _, module = self._tensors.get(id(parameter), Label("tensor", "weight"))
            for key, value in state.items() if isinstance(state, dict) else ():
                if isinstance(value, torch.Tensor) and (storage := find(value)):
                    self._state[storage] = Label(f"{name}.{key}", "optimizer_state", module)


def _own(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for table in (module._parameters, module._buffers):
        yield from ((name, tensor) for name, tensor in table.items() if tensor is not None)


class Unique:
    """Gives a name as it is the first time, and then with #2, #3 and so on."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def __call__(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"
