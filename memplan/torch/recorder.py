"""Running a step on fake tensors, which have shapes but no bytes, and recording its calls.

Each real tensor that the step touches is replaced by a fake twin before an operator sees it, so
none is changed. Beside that, small values are worked out for real in storages of the recorder's
own, since optimizers and masks decide things by them.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from memplan.core.errors import InputError
from memplan.torch import kernels
from memplan.torch.errors import DataDependenceError, refusal
from memplan.torch.hollow import as_fake, as_hollow, is_fake
from memplan.torch.position import Position
from memplan.torch.state import ProgramState
from memplan.torch.strides import TrueStrides
from memplan.torch.tape import Call, Geometry, Operand, Storage, Tape, new_storage

Values = Literal["constant", "small", "all"]
"""Which values are worked out: small ones that no input decides, all small ones, or every one."""

_SMALL = 1 << 20
_TRIAL_BYTES, _TRIAL_COST = 1 << 27, 1 << 34
_DEPENDS_ON_DATA = (DataDependentOutputException, DynamicOutputShapeException)


class Recorder(TorchDispatchMode):
    def __init__(
        self,
        state: ProgramState,
        position: Position,
        values: Values,
        is_open: bool,
        tries_kernels: bool | None,
    ) -> None:
        """If `is_open`, the program can tell that its tensors are fakes.

        `tries_kernels` says whether they may be run on zeros; if None, the small ones may.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        self._state, self._position, self._values = state, position, values
        self._is_open, self._fakes = is_open, FakeTensorMode()
        self._tries_kernels, self._strides = tries_kernels, TrueStrides()
        self.tries_as: Sequence[Call] = ()
        """An earlier tape. The same calls are tried as there, so that the two can be compared."""
        self._calls: list[Call] = []
        self._living: dict[int, Storage] = {}
        """By the address of PyTorch's storage, real or fake."""
        self._twins: dict[Storage, torch.UntypedStorage] = {}
        self._carried: list[Storage] = []
        self.leaves: dict[int, torch.Tensor] = {}
        """By `id`, the real tensors that take gradients."""
        self.stand_ins: set[type] = set()
        """The types of the numbers that the program asked for, and was given 1 in place of."""
        self.on_random: Callable[[torch.Generator | None], None] = lambda generator: None

    def take_tape(self) -> Tape:
        """The calls so far. What they leave alive is older than the next tape."""
        tape, self._calls = Tape(self._calls, self._carried), []
        return tape

    def begin_again(self) -> None:
        """Storages are renewed, so that a tape which was taken stays as it is."""
        renewed = {old: replace(old, born=None) for old in self._living.values()}
        self._living = {key: renewed[old] for key, old in self._living.items()}
        self._twins = {renewed[old]: twin for old, twin in self._twins.items()}
        self._calls, self._position.phase, self._position.modules = [], "forward", {}
        self._carried = [new for new in renewed.values() if not new.owners]

    def stand_in_for(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake tensor like this one, in a storage that holds nothing else."""
        _require_dense(tensor)
        geometry = replace(Geometry.of(tensor), offset=0)
        fake = self._fake(geometry, _meta_storage(geometry.reach), tensor.device)
        storage = self._register(fake, None)
        if self._values != "constant" and _has_bytes(tensor):
            start = int(tensor.storage_offset()) * tensor.itemsize
            storage.contents = tensor.untyped_storage()[start : start + geometry.reach]
            storage.is_borrowed = True
        as_hollow(() if self._is_open else [fake])
        return fake.requires_grad_(tensor.requires_grad)

    def find(self, tensor: torch.Tensor) -> Storage | None:
        """The tensor's storage, if the step has touched it."""
        is_dense = tensor.layout == torch.strided
        return self._living.get(tensor.untyped_storage()._cdata) if is_dense else None

    def operand(self, tensor: torch.Tensor) -> Operand:
        _require_dense(tensor)
        storage = self._living.get(tensor.untyped_storage()._cdata) or self._adopt(tensor)
        if not is_fake(tensor) and id(tensor) not in storage.owners:
            self._meet(tensor)
            storage.owners[id(tensor)] = tensor
        return Operand(storage, Geometry.of(tensor))

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        as_fake(tensors := kernels.tensors_in((args, kwargs)))
        try:
            result = self._dispatch(op, args, kwargs)
            tensors += kernels.tensors_in(result)
            return result
        finally:
            as_hollow(() if self._is_open else tensors)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            return self._constant(args[0])
        named = kernels.by_name(op, args, kwargs)
        changed = list(kernels.changed_by(op, named))
        if torch.Tag.inplace_view in op.tags and not is_fake(args[0]):
            raise refusal(
                f"{kernels.name_of(op)} reshapes a tensor in place that is older than the step",
                "Use the form without an underscore.",
            )
        arguments = tree_map_only(torch.Tensor, self.operand, (args, kwargs))
        phase, module = self._position.now()
        call = Call(
            kernels.name_of(op),
            op,
            arguments,
            (),
            [] if torch.Tag.inplace_view in op.tags else self._storages(changed),
            self._storages(kernels.statistics_of(op, named)),
            0,
            kernels.is_random(op, named),
            op.namespace != "aten" or not (op._schema.returns or changed),
            phase,
            module,
            torch.is_grad_enabled(),
        )
        if any(storage.born is not None for storage in call.statistics):  # an instance norm's copy
            call = call._replace(changed=call.statistics, statistics=())
        if call.is_random:
            if generator := named.get("generator"):
                self._state.note_generator(generator)
            self.on_random(generator)

        twins = {id(t): self._twin(t) for t in kernels.tensors_in((args, kwargs))}
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, lambda t: twins[id(t)], (args, kwargs))
        real = None
        try:
            if torch.Tag.data_dependent_output in op.tags:
                return self._scalar(call)
            # The cache of results would forget that this one returns a tensor twice.
            self._fakes.cache_enabled = call.name != "mkldnn_rnn_layer_backward"
            with self._fakes:
                result = op(*fake_args, **fake_kwargs)
        except _DEPENDS_ON_DATA:
            result, real = self._shaped_by_data(call)
        call = call._replace(cost=kernels.cost_of(op, args, kwargs, result))
        call = call._replace(may_try=self._may_try(call, (args, kwargs, result)))
        if call.may_try and real is None:
            result = self._as_on_cpu(call, result)
        if call.name == "mkldnn_rnn_layer" and call.is_grad_enabled:
            size = kernels.lstm_workspace(named)
            workspace = Geometry(torch.uint8, (size,), (1,))
            result = (*result[:3], self._fake(workspace, _meta_storage(size), result[0].device))
        self._record(call, result, real)
        own = {id(twins[id(tensor)]): tensor for tensor in changed}
        return tree_map_only(torch.Tensor, lambda t: own.get(id(t), t), result) if own else result

    def _may_try(self, call: Call, operands_and_results: object) -> bool:
        if self._tries_kernels is not None:
            return self._tries_kernels
        number = len(self._calls)
        if number < len(self.tries_as) and self.tries_as[number].kernel is call.kernel:
            return self.tries_as[number].may_try
        tensors = kernels.tensors_in(operands_and_results)
        sizes = {(own := t.untyped_storage())._cdata: own.nbytes() for t in tensors}
        is_small = sum(sizes.values()) <= _TRIAL_BYTES and call.cost <= _TRIAL_COST
        return is_small and all(t.device.type in ("cpu", "meta") for t in tensors)

    def _as_on_cpu(self, call: Call, result: Any) -> Any:
        """The fake results, each with the strides that the real kernel gives it."""
        fakes = kernels.tensors_in(result)
        if not fakes or any(map(self.find, fakes)):  # views follow their base
            return result
        mended = {
            id(fake): self._fake(true, _meta_storage(true.reach), fake.device)
            for fake, true in zip(tree_leaves(result), self._strides.of(call), strict=False)
            if true
            and isinstance(fake, torch.Tensor)
            and (true.dtype, true.shape) == (fake.dtype, fake.shape)
            and not true.is_arranged_as(Geometry.of(fake))
        }
        if not mended:
            return result
        return tree_map_only(torch.Tensor, lambda fake: mended.get(id(fake), fake), result)

    def _record(self, call: Call, result: object, real: Sequence[Any] | None = None) -> None:
        results: list[Operand | None] = []
        for leaf in tree_leaves(result):
            if not isinstance(leaf, torch.Tensor):
                results.append(None)
                continue
            _require_dense(leaf)
            key = leaf.untyped_storage()._cdata
            storage = self._living.get(key) or self._register(leaf, len(self._calls))
            if storage.nbytes < leaf.untyped_storage().nbytes():  # resized, as `out=` may be
                storage.nbytes, storage.contents = leaf.untyped_storage().nbytes(), None
            is_new = storage.born == len(self._calls)
            results.append(Operand(storage, Geometry.of(leaf)) if is_new else None)
            if (variable := self._position.accumulating()) is not None:
                storage.gradient_of = variable
        call = call._replace(results=results)
        if not (call.made or call.changed or call.has_effects):
            return
        if call.name in kernels.FILLS and results[0]:
            kernel = partial(kernels.filled, results[0].geometry, kernels.FILLS[call.name])
            call = call._replace(kernel=kernel, arguments=((), {}))
        self._calls.append(call)
        self._work_out(call, real)

    def _work_out(self, call: Call, real: Sequence[Any] | None) -> None:
        """Give what the call writes its contents, or forget them."""
        changed = [*call.changed, *call.statistics]
        if real is None and self._is_known(call) and self._is_worth_running(call):
            for storage in changed:
                if storage.is_borrowed and storage.contents is not None:
                    storage.contents, storage.is_borrowed = _copy_of(storage.contents), False
            real = call.run(_contents)
        elif real is None:
            for storage in changed:
                storage.contents = None
        for result, tensor in zip(call.results, real or (), strict=False):
            if result and tensor is not None and tensor.shape == result.geometry.shape:
                result.storage.contents = new_storage(result.storage.nbytes, tensor.device)
                _contents(result).copy_(tensor)

    def _is_known(self, call: Call) -> bool:
        return all(operand.storage.contents is not None for operand in call.operands)

    def _is_worth_running(self, call: Call) -> bool:
        if self._values == "all":
            return True
        is_slow = isinstance(call.kernel, OpOverload) and kernels.is_product(call.kernel)
        is_small = all(storage.nbytes <= _SMALL for storage in (*call.made, *call.changed))
        is_meta = call.arguments[1].get("device") == torch.device("meta")
        return is_small and not (is_slow or is_meta or call.is_random or call.has_effects)

    def _scalar(self, call: Call) -> Any:
        if self._is_known(call):
            return call.run(_contents)[0]
        dtype = call.operands[0].geometry.dtype
        if self._values != "small" or call.name != "_local_scalar_dense" or dtype == torch.bool:
            raise self._depends_on_data("control flow, or a Python number,")
        kind = float if dtype.is_floating_point or dtype.is_complex else int
        self.stand_ins.add(kind)
        return kind(1)

    def _shaped_by_data(self, call: Call) -> tuple[Any, list[Any]]:
        if not self._is_known(call) or call.changed:
            raise self._depends_on_data(f"the shape of the result of {call.name}") from None
        args, kwargs = tree_map_only(Operand, _contents, call.arguments)
        real = call.kernel(*args, **kwargs)

        def fake(tensor: torch.Tensor) -> torch.Tensor:
            storage = _meta_storage(tensor.untyped_storage().nbytes())
            return self._fake(Geometry.of(tensor), storage, tensor.device)

        return tree_map_only(torch.Tensor, fake, real), tree_leaves(real)

    def _depends_on_data(self, what: str) -> InputError:
        remedy = "Pass run=True, which runs the step on a copy of its tensors."
        if self._values == "constant":
            remedy = (
                "A recomputed step makes the same calls each time. Use torch.where or a mask, and "
                "read values such as loss.item() outside the function."
            )
        return refusal(f"{what} depends on the data in a tensor", remedy, DataDependenceError)

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` has just made."""
        if is_fake(tensor):
            return tensor
        copy = tensor.clone()
        fake = self._fake(Geometry.of(copy), _meta_storage(copy.nbytes), copy.device)
        place = self._position.now()
        call = Call("tensor", copy.clone, ((), {}), (), (), (), 0, False, False, *place, False)
        self._record(call, fake)
        return fake

    def _storages(self, tensors: Sequence[torch.Tensor]) -> list[Storage]:
        return list(dict.fromkeys(self.operand(tensor).storage for tensor in tensors))

    def _register(self, tensor: torch.Tensor, born: int | None) -> Storage:
        own = tensor.untyped_storage()
        storage = self._living[own._cdata] = Storage(own.nbytes(), Geometry.of(tensor), born)
        if is_fake(tensor):
            weakref.finalize(own, _release, weakref.ref(self), own._cdata).atexit = False
        return storage

    def release(self, key: int) -> None:
        storage = self._living.pop(key)
        storage.died, storage.contents = len(self._calls), None

    def _adopt(self, tensor: torch.Tensor) -> Storage:
        storage = self._register(tensor, None)
        if not is_fake(tensor):
            twin = self._twins[storage] = _meta_storage(storage.nbytes)
            self._living[twin._cdata] = storage
            if self._values != "constant" and _has_bytes(tensor):
                storage.contents, storage.is_borrowed = tensor.untyped_storage(), True
        return storage

    def _meet(self, tensor: torch.Tensor) -> None:
        """The first sight of a real tensor."""
        if tensor.grad_fn is not None:
            raise refusal(
                "the step uses a tensor that was computed before it and takes gradients",
                "Compute it inside the step, pass it as an argument, or detach it.",
            )
        self._state.note_tensor(tensor)
        if tensor.requires_grad:
            self.leaves[id(tensor)] = tensor

    def _twin(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_fake(tensor):
            return tensor
        storage = self._living[tensor.untyped_storage()._cdata]
        return self._fake(Geometry.of(tensor), self._twins[storage], tensor.device)

    def _fake(
        self, geometry: Geometry, storage: torch.UntypedStorage, device: torch.device
    ) -> torch.Tensor:
        return FakeTensor(self._fakes, geometry.on(storage), device)


def _release(recorder: "weakref.ref[Recorder]", key: int) -> None:
    if living := recorder():
        living.release(key)


def _meta_storage(nbytes: int) -> torch.UntypedStorage:
    return new_storage(nbytes, "meta")


def _copy_of(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    copy = new_storage(storage.nbytes(), storage.device)
    copy.copy_(storage)
    return copy


def _has_bytes(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().device.type != "meta"


def _contents(operand: Operand) -> torch.Tensor:
    assert operand.storage.contents is not None
    return operand.geometry.on(operand.storage.contents)


def _require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise refusal(
            "the step uses a sparse, nested or quantized tensor",
            "Use dense tensors; for an Embedding, sparse=False.",
        )
    if torch.nn.parameter.is_lazy(tensor):
        raise refusal("a lazy module has no parameters yet", "Call the model once first.")
