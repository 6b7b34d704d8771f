"""One run of a loss function and its backward pass on fake tensors, which leaves no effect.

Autograd is given no tensor to save, so a storage dies when the program itself lets go of it. The
forward pass is also computed for real, in the memory that inference takes, so that the function
takes the branches that it will take when it is called.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from memplan.core.errors import InputError
from memplan.torch.devices import refusing_other_autocast
from memplan.torch.errors import DataDependenceError
from memplan.torch.position import Position
from memplan.torch.recorder import Recorder
from memplan.torch.scratch import ScratchMeter
from memplan.torch.state import SAVED_OPERAND, ProgramState
from memplan.torch.tape import Call, Geometry, Operand, Storage

_FAKE_TENSOR_FAULTS = ("tensor subclass", "saved tensor hooks")
"""Parts of PyTorch's messages for what works eagerly, but not in a rehearsal."""


@dataclass(eq=False)
class Save:
    """A tensor of the forward pass that autograd saved. Times are numbers of calls made so far."""

    operand: Operand
    saved_at: int
    copies: list[Storage] = field(default_factory=list)
    """The storages that autograd was given for it within the loss function."""
    needed_at: int | None = None
    """When the step's backward pass first asked for it."""
    released_at: int | None = None


class Rehearsal(NamedTuple):
    calls: Sequence[Call]
    forward_calls: int
    """How many of the calls the loss function made."""
    saves: Sequence[Save]
    scratch: Mapping[int, int]
    modules: list[torch.nn.Module]
    trained: list[torch.Tensor]
    accumulated: list[torch.Tensor]
    """Those of `trained` that had a gradient before."""
    may_differ: bool
    """Whether a real call is likely to have other operators or sizes than these."""


def rehearse(
    loss_of: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Rehearsal:
    try:
        return _rehearse(loss_of, args, kwargs, computes_gradients=False)
    except DataDependenceError:  # a hook or a custom function decides something by a gradient
        return _rehearse(loss_of, args, kwargs, computes_gradients=True)


def loss_in(result: object) -> torch.Tensor:
    """The loss among what the function returned."""
    loss = result
    if isinstance(result, Mapping):
        loss = result.get("loss", result)
    elif hasattr(result, "loss"):
        loss = result.loss
    elif isinstance(result, tuple | list) and result:
        loss = result[0]
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        what = f"shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else repr(type(loss))
        raise InputError(
            f"the function returns {what} in place of a loss",
            "Return a tensor of one element: alone, first in a tuple, or under the name 'loss'.",
        )
    if not loss.requires_grad:
        raise InputError(
            "the loss does not require a gradient, so it has no backward pass",
            "Do not detach the loss, and do not call the step inside torch.no_grad().",
        )
    return loss


def _rehearse(
    loss_of: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    computes_gradients: bool,
) -> Rehearsal:
    with ProgramState([loss_of, args, kwargs]) as state, Position() as position:
        for module in state.modules:
            if isinstance(module, DistributedDataParallel):  # it must not communicate now
                vars(module)["forward"] = module.module
        recorder = Recorder(state, position, "all", shows_fakes=False, runs_on_zeros=True)
        saves = _Saves(recorder, computes_gradients)
        args, kwargs = tree_map_only(torch.Tensor, recorder.argument_for, (args, kwargs))
        with _explained(), refusing_other_autocast(position), recorder:
            with saved_tensors_hooks(saves.pack, saves.unpack):
                result = loss_of(*args, **kwargs)
            saves.forward_calls = recorder.count
            recorder.values = "all" if computes_gradients else "small"
            loss_in(result).backward()  # type: ignore[no-untyped-call]
        calls = recorder.take_tape().calls
        recorder.stop()
        state.variables.require_restorable()
    trained = list(recorder.leaves.values())
    return Rehearsal(
        calls,
        saves.forward_calls,
        saves.saves,
        ScratchMeter().measure(calls),
        list(position.modules.values()),
        trained,
        [tensor for tensor in trained if tensor.grad is not None],
        recorder.has_shapes_from_data or state.has_copied_into_data,
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in _FAKE_TENSOR_FAULTS):
            raise
        raise InputError(
            f"the step cannot be planned on fake tensors: {str(error).splitlines()[0]}",
            "Call torch.func outside the loss function, and detach a tensor before numpy().",
        ) from error


@dataclass(eq=False)
class _Packed:
    save: Save
    contents: torch.UntypedStorage | None


class _Saves:
    """Hooks that note what autograd saves, and when it needs that again."""

    def __init__(self, recorder: Recorder, keeps_contents: bool) -> None:
        self._recorder, self._keeps_contents = recorder, keeps_contents
        self.saves: list[Save] = []
        self.forward_calls: int | None = None
        self._originals: dict[Storage, Storage] = {}

    def pack(self, tensor: torch.Tensor) -> torch.Tensor | _Packed:
        if (storage := self._recorder.find(tensor)) is None:
            return tensor
        contents = storage.contents if self._keeps_contents else None
        storage = self._originals.get(storage, storage)
        if storage.born is None:
            return tensor
        node = tensor.grad_fn  # the newest node saves its own results apart from their tensors
        if node is None or node._sequence_nr() != torch._C._autograd._get_sequence_nr() - 1:
            vars(tensor)[SAVED_OPERAND] = True
        self.saves.append(save := Save(Operand(storage, Geometry.of(tensor)), self._recorder.count))
        weakref.finalize(packed := _Packed(save, contents), self._release, save).atexit = False
        return packed

    def unpack(self, packed: torch.Tensor | _Packed) -> torch.Tensor:
        if not isinstance(packed, _Packed):
            return packed
        save = packed.save
        tensor, copy = self._recorder.fake_like(save.operand, packed.contents)
        if self.forward_calls is None:
            save.copies.append(copy)
            self._originals[copy] = save.operand.storage
        elif save.needed_at is None:
            save.needed_at = self._recorder.count
        return tensor

    def _release(self, save: Save) -> None:
        if not self._recorder.has_stopped:
            save.released_at = self._recorder.count
