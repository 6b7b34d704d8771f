"""A loss and its backward pass on a tape that can be replayed, and checks that it still holds."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from memplan.core.errors import InputError
from memplan.torch.errors import refusal
from memplan.torch.naming import Names
from memplan.torch.position import Position
from memplan.torch.recorder import Recorder
from memplan.torch.state import ProgramState
from memplan.torch.tape import Geometry, Operand, Storage

_PLAIN = (type(None), bool, int, float, str, bytes, Enum, torch.dtype, torch.device)
_AGAIN = "Call memplan.torch.recompute again, and keep a step for each case."
_ELSE = "Otherwise, call memplan.torch.recompute for each case."


class Capture:
    def __init__(
        self, loss_of: Callable[..., torch.Tensor], args: Sequence[Any], is_open: bool
    ) -> None:
        named, self._structure = tree_flatten_with_path(tuple(args))
        self._labels = [f"args{keystr(path)}" for path, _ in named]
        self._settings = _settings()
        with ProgramState() as state, Position() as position:
            recorder = Recorder(state, position, "constant", is_open, tries_kernels=True)
            given = [
                _stand_in(recorder, label, leaf)
                for label, (_, leaf) in zip(self._labels, named, strict=True)
            ]
            self._given = [
                (recorder.operand(fake), fake.requires_grad) if fake is not leaf else leaf
                for fake, (_, leaf) in zip(given, named, strict=True)
            ]
            """For each leaf of the arguments: a tensor's operand and `requires_grad`, or itself."""
            watch = _RandomWatch()
            recorder.on_random = watch.check
            with recorder:
                loss = _checked(loss_of(*tree_unflatten(given, self._structure)))
                for leaf in recorder.leaves.values():
                    _clear_gradient(leaf)
                loss.backward()  # type: ignore[no-untyped-call]
            watch.check(None)
            _refuse_unseen_changes(state, position)

            self.loss = recorder.operand(loss)
            self.gradients: list[tuple[torch.Tensor | int, Operand]] = [
                (target, recorder.operand(leaf.grad))
                for target, leaf in _trained(recorder, given)
                if leaf.grad is not None
            ]
            """Each with its tensor, or with that tensor's place among the arguments' leaves."""
            self.tape = recorder.take_tape()
            storages = list(self.tape.storages())
            self.names = Names(
                state.modules, position.modules.values(), storages, (), recorder.find
            )
        self._older = {
            storage: [(t, Geometry.of(t), t.requires_grad) for t in storage.owners.values()]
            for storage in [*storages, self.loss.storage]
            if storage.owners
        }
        self._modules = [(module, _fingerprint(module)) for module in position.modules.values()]
        if other := next(
            (t for own in self._older.values() for t, _, _ in own if not t.is_cpu), None
        ):
            raise _not_on_cpu(other)

    def bind(
        self, args: Sequence[Any]
    ) -> tuple[list[Any], dict[Storage, tuple[torch.UntypedStorage, int]]]:
        """The arguments' leaves, and for each older storage, the real one and where it starts."""
        named, structure = tree_flatten_with_path(tuple(args))
        if structure != self._structure:
            raise InputError(
                "the arguments are not nested as those that the step was planned for",
                f"Pass {', '.join(self._labels) or 'none'}. {_ELSE}",
            )
        self._check_program()
        leaves, bound = [leaf for _, leaf in named], dict(self._bind_older())
        for label, given, leaf in zip(self._labels, self._given, leaves, strict=True):
            if isinstance(given, tuple):
                _check_tensor(label, leaf, given[0].geometry, given[1])
                bound[given[0].storage] = leaf.untyped_storage(), _start(leaf)
            elif leaf is not given and not (type(leaf) is type(given) and _equal(leaf, given)):
                cause = f"{label} is {leaf!r}, but the step was planned for {given!r}"
                raise InputError(cause, f"Pass what changes as a tensor. {_ELSE}")
        return leaves, bound

    def _check_program(self) -> None:
        if _settings() != self._settings:
            raise InputError("autocast is not as it was when the step was planned", _AGAIN)
        for module, fingerprint in self._modules:
            now, name = _fingerprint(module), self.names.path_of(module) or type(module).__name__
            if now[0] != fingerprint[0]:
                mode = "training" if module.training else "evaluation"
                cause = f"{name} is in {mode} mode, and was not when the step was planned"
                raise InputError(cause, f"Switch it back with train() or eval(). {_ELSE}")
            if now != fingerprint:
                cause = f"{name} has other parameters, buffers, parts or settings than it had"
                raise InputError(cause, _AGAIN)

    def _bind_older(self) -> Iterator[tuple[Storage, tuple[torch.UntypedStorage, int]]]:
        for storage, owners in self._older.items():
            label = self.names.label_of(storage)
            name, real = label.name if label else "a tensor", owners[0][0].untyped_storage()
            for tensor, geometry, requires_grad in owners:
                _check_tensor(name, tensor, geometry, requires_grad)
                is_shared = tensor.untyped_storage()._cdata == real._cdata
                if not is_shared or tensor.storage_offset() != geometry.offset:
                    raise InputError(f"{name} has moved to other memory", _AGAIN)
            yield storage, (real, 0)


class _RandomWatch:
    """Notices a step that sets the generator, by moving it on at each random call."""

    def __init__(self) -> None:
        self._move_on()

    def check(self, generator: torch.Generator | None) -> None:
        if generator is not None or not torch.equal(torch.get_rng_state(), self._left):
            raise refusal(
                "the step sets the random state, or draws from a generator of its own",
                "Seed before the step. Remove torch.utils.checkpoint, which recompute replaces.",
            )
        self._move_on()

    def _move_on(self) -> None:
        torch.rand(1)
        self._left = torch.get_rng_state()


def _stand_in(recorder: Recorder, label: str, leaf: object) -> Any:
    if isinstance(leaf, torch.Tensor) and not isinstance(leaf, torch.nn.Parameter):
        if not leaf.is_cpu:
            raise _not_on_cpu(leaf)
        return recorder.stand_in_for(leaf)
    if not isinstance(leaf, (*_PLAIN, torch.nn.Parameter)) and not callable(leaf):
        raise InputError(
            f"{label} is a {type(leaf).__name__}, whose contents a recomputed step cannot follow",
            "Pass tensors and numbers, alone or in tuples, lists and dicts.",
        )
    return leaf


def _checked(loss: object) -> torch.Tensor:
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        what = f"shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else repr(type(loss))
        raise InputError(
            f"the function returns {what}", "Return the loss, a tensor of one element."
        )
    if not loss.requires_grad:
        raise InputError(
            "the loss depends on no tensor that takes gradients",
            "Return it without detaching it, and call recompute outside torch.no_grad().",
        )
    return loss


def _clear_gradient(leaf: torch.Tensor) -> None:
    if leaf._post_accumulate_grad_hooks:
        raise InputError(
            "a parameter has a hook that runs once its gradient is accumulated",
            "Remove it, and do that work after the step.",
        )
    leaf.grad = None


def _trained(
    recorder: Recorder, given: Sequence[Any]
) -> Iterator[tuple[torch.Tensor | int, torch.Tensor]]:
    yield from ((leaf, leaf) for leaf in recorder.leaves.values())
    for place, leaf in enumerate(given):
        if isinstance(leaf, torch.Tensor) and not isinstance(leaf, torch.nn.Parameter):
            yield place, leaf


def _refuse_unseen_changes(state: ProgramState, position: Position) -> None:
    """A replay makes the calls, but runs none of the function's Python."""
    if position.has_stepped:
        raise InputError("the function steps an optimizer", "Do that after the recomputed step.")
    if state.has_drawn_in_python():
        raise InputError(
            "the function draws from the random generator of Python or NumPy",
            "Draw outside it and pass the result as a tensor, or use torch.rand.",
        )
    for module in position.modules.values():
        for name in state.reassigned(module):
            raise InputError(
                f"{type(module).__name__} assigns a new tensor to {name!r} during the step",
                "Change it in place, as with copy_. If it is a cache, call the model once first.",
            )


def _check_tensor(name: str, tensor: object, geometry: Geometry, requires_grad: bool) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{name} is a {type(tensor).__name__}", "Pass a tensor, as before.")
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise _not_on_cpu(tensor)
    now, remedy = Geometry.of(tensor), _AGAIN
    if now.shape != geometry.shape:
        has, had = f"shape {list(now.shape)}", f"{list(geometry.shape)}"
        remedy = f"Drop or pad a short last batch. {_ELSE}"
    elif now.dtype != geometry.dtype:
        has, had = f"dtype {now.dtype}", f"{geometry.dtype}"
    elif not now.is_arranged_as(geometry):
        has, had = f"strides {list(now.strides)}", f"{list(geometry.strides)}"
        remedy = "Give it one memory format each time, as contiguous() does."
    elif tensor.requires_grad != requires_grad:
        has, had = f"requires_grad={tensor.requires_grad}", f"{requires_grad}"
    else:
        return
    raise InputError(f"{name} has {has}, but the step was planned for {had}", remedy)


def _not_on_cpu(tensor: torch.Tensor) -> InputError:
    cause = (
        f"recompute runs dense tensors on the CPU, and one is {tensor.layout} on {tensor.device}"
    )
    return InputError(cause, "Use trace and --recompute to see what a schedule would save.")


def _start(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize


def _equal(one: object, other: object) -> bool:
    return not isinstance(one, torch.Tensor) and one == other


def _settings() -> tuple[bool, torch.dtype]:
    return torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")


def _fingerprint(module: torch.nn.Module) -> tuple[object, ...]:
    """Its mode, and then all else of it that a call may have taken for fixed."""
    tables = module._parameters, module._buffers, module._modules
    parts = [id(part) for table in tables for part in table.values()]
    numbers = {key: repr(value) for key, value in vars(module).items() if isinstance(value, _PLAIN)}
    return module.training, parts, numbers
