"""The operators that a loss function has run, each noted so that it can run again.

This code runs between kernels, which leave the caches cold, so every Python call in it counts.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage, strided
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from memplan.core.errors import InputError
from memplan.torch import kernels, reruns
from memplan.torch.devices import require_cpu
from memplan.torch.plan import FIRST, UNKNOWN
from memplan.torch.tape import Geometry

END = 1 << 62
"""A stage after all others."""


class Value:
    """What a storage holds from one write to the next."""

    held: UntypedStorage | Tensor | None = None
    """Its storage while the step holds that, or the tensor that a rerun returned."""
    until = FIRST
    """The last stage for which it is held."""
    planned = UNKNOWN
    """Its number in the plan."""
    is_defined = False
    """Whether each byte is certain to be written. A kernel's further results may be workspace."""
    checksum: tuple[bool, int] | None = None
    """Whether the checksum covers every byte and not just a sample, and its value."""
    saves = 0
    """How often autograd has saved it."""

    def __init__(self, storage: UntypedStorage, maker: int | None) -> None:
        """`maker` is the call that wrote it, or None if the storage is older than the step."""
        self.original, self.nbytes, self.maker = weakref.ref(storage), storage.nbytes(), maker
        if maker is None:
            self.held, self.until = storage, END

    def tensor(self, geometry: Geometry) -> Tensor:
        held, (dtype, shape, strides, offset, is_conjugate, is_negative) = self.held, geometry
        assert held is not None
        if not isinstance(held, Tensor):
            return geometry.on(held)
        if held.dtype is dtype and not (is_conjugate or is_negative):
            return held.as_strided(shape, strides, offset)
        return geometry.on(held.untyped_storage())


@dataclass(eq=False, slots=True)
class NotedCall:
    op: OpOverload
    kernel: Callable[..., Any]
    """Given the arguments, it writes what the operator did, and has no other effect."""
    args: list[Any]
    """With a pair of a `Value` and a `Geometry` for each tensor, as in `kwargs`."""
    kwargs: dict[str, Any]
    reads: list[Value]
    made: dict[int, Value]
    """By its place among the results, the value of each new storage."""
    is_grad_enabled: bool
    changed: Sequence[tuple[Value, Value]] = ()
    """For each storage that it writes in place, the values before and after."""

    def run_again(self) -> list[tuple[Value, Any]]:
        """Each value that it writes, with a tensor for it. It sets the grad mode as it was."""
        kwargs = self.kwargs
        if kwargs:
            kwargs = dict(zip(kwargs, _real(kwargs.values()), strict=True))
        torch._C._set_grad_enabled(self.is_grad_enabled)  # an LSTM keeps more if it is
        results = kernels.leaves_of(self.kernel(*_real(self.args), **kwargs))
        written = [(value, results[index]) for index, value in self.made.items()]
        for old, new in self.changed:  # only a rerun's copy of `old` can be held
            written.append((new, old.held))
            old.held = None
        for value, tensor in written:
            if value.checksum is not None:
                is_complete, checksum = value.checksum
                if reruns.checksum(tensor.untyped_storage(), is_complete) != checksum:
                    raise _changed_result(self.op)
        return written


class History(TorchDispatchMode):
    """A mode that runs each operator as it is, and tells `follow` of those that write something."""

    def __init__(self, keeps_masks: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keeps_masks = keeps_masks
        self.calls: list[NotedCall] = []
        self.values: dict[int, Value] = {}
        """By the `id` of its storage, the latest value."""
        self.is_shared_with_numpy = False
        """Whether NumPy has had a view of a result, and so may have written to it unseen."""

    def follow(self, call: NotedCall) -> None:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's wrapper for that takes as long as a small kernel does."""
        return False

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kernel, kwargs = op._op, kwargs or {}
        is_view, is_pure, is_uninitialized = kernels.traits_of(op)
        if is_view:
            return kernel(*args, **kwargs)
        if is_pure:
            call, result = self._noted_call(op, kernel, args, kwargs), kernel(*args, **kwargs)
        else:
            call, result = self._run_impure(op, args, kwargs)
        for index, tensor in enumerate(kernels.leaves_of(result)):
            if isinstance(tensor, Tensor) and tensor.layout is strided:
                value = self.values.get(key := id(storage := tensor.untyped_storage()))
                if value is None or value.original() is not storage:
                    value = call.made[index] = self.values[key] = Value(storage, len(self.calls))
                    value.is_defined = (
                        not (index or is_uninitialized) and tensor.nbytes == value.nbytes
                    )
        if call.made or call.changed:
            self.calls.append(call)
            self.follow(call)
        return result

    def value_of(self, tensor: Tensor) -> Value:
        value = self.values.get(key := id(storage := tensor.untyped_storage()))
        if value is None or value.original() is not storage:
            if not tensor.is_cpu:
                require_cpu(tensor.device)
            value = self.values[key] = Value(storage, None)
        elif value.maker is not None and not storage.resizable():
            self.is_shared_with_numpy = True
        return value

    def _run_impure(
        self, op: OpOverload, args: Any, kwargs: dict[str, Any]
    ) -> tuple[NotedCall, Any]:
        """Runs an operator that is random, writes in place, or uses only its operand's shape."""
        if (name := kernels.name_of(op)) in kernels.FILLS:
            result = op(*args, **kwargs)
            kernel = partial(kernels.filled, Geometry.of(result), kernels.FILLS[name])
            return self._noted_call(op, kernel, (), {}), result
        named = kernels.by_name(op, args, kwargs)
        changed, statistics = list(kernels.changed_by(op, named)), kernels.statistics_of(op, named)
        given = args
        if statistics and self.value_of(statistics[0]).maker is not None:
            changed, statistics = statistics, []  # an instance norm's copy
        elif statistics:  # a rerun does not get them, and so does not update them again
            given = [None if any(each is own for own in statistics) else each for each in args]
        call = self._noted_call(op, op._op, given, kwargs)
        is_mask = self.keeps_masks and kernels.draws_mask(op)
        if not is_mask and kernels.is_random(op, named):
            generator = named.get("generator") or torch.default_generator
            call.kernel = partial(reruns.from_state, op, generator, generator.get_state())
        result = op(*args, **kwargs)
        if is_mask:
            call.kernel = partial(reruns.from_bits, reruns.bits_of(result))
        call.changed = self._overwritten(changed)
        if statistics:
            self._overwritten(statistics)
        return call, result

    def _noted_call(
        self, op: OpOverload, kernel: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> NotedCall:
        reads: list[Value] = []
        args = self._noted(args, reads)
        if kwargs:
            kwargs = dict(zip(kwargs, self._noted(kwargs.values(), reads), strict=True))
        return NotedCall(op, kernel, args, kwargs, reads, {}, torch.is_grad_enabled())

    def _noted(self, arguments: Iterable[Any], reads: list[Value]) -> list[Any]:
        noted: list[Any] = []
        for each in arguments:
            if isinstance(each, Tensor) and each.layout is strided:
                reads.append(value := self.value_of(each))
                noted.append((value, Geometry.of(each)))
            else:
                noted.append(self._noted(each, reads) if type(each) in (list, tuple) else each)
        return noted

    def _overwritten(self, tensors: Sequence[Tensor]) -> list[tuple[Value, Value]]:
        writes = []
        for old in dict.fromkeys(self.value_of(t) for t in tensors if t.layout is strided):
            storage, old.held = old.original(), None
            assert storage is not None
            new = Value(storage, None if old.maker is None else len(self.calls))
            self.values[id(storage)], new.is_defined = new, old.is_defined
            writes.append((old, new))
        return writes


def _real(arguments: Iterable[Any]) -> list[Any]:
    real = []
    for each in arguments:
        if type(each) is tuple:
            real.append(each[0].tensor(each[1]))
        else:
            real.append(_real(each) if type(each) is list else each)
    return real


def _changed_result(op: OpOverload) -> InputError:
    return InputError(
        f"{kernels.name_of(op)} gave another result when it was run again",
        "Something that it depends on changed during the step: a tensor, in a backward hook or "
        "through NumPy, or a setting of torch.backends. Make such changes between steps.",
    )
