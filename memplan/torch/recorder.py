"""Running a step on fake tensors, which have shapes but no bytes, and recording its calls.

Each real tensor that the step touches is replaced by a fake twin before an operator sees it, so
none is changed. Beside that, small values are worked out for real in storages of the recorder's
own, since optimizers and masks decide things by them.
"""

import weakref
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from unittest.mock import patch

import torch
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from memplan.core.errors import InputError
from memplan.torch import kernels
from memplan.torch.devices import CPU, require_cpu
from memplan.torch.disguise import ValueSource, disguise, is_fake, reveal
from memplan.torch.errors import DataDependenceError, refusal
from memplan.torch.guesses import Guesses
from memplan.torch.position import Position
from memplan.torch.state import ProgramState
from memplan.torch.strides import TrueStrides
from memplan.torch.tape import Call, Geometry, Operand, Storage, Tape, new_storage, zeroed_storage

Values = Literal["small", "all"]
"""Which values are worked out."""

_SMALL = 1 << 20
_TRIAL_BYTES, _TRIAL_COST = 1 << 27, 1 << 34
_DEPENDS_ON_DATA = (DataDependentOutputException, DynamicOutputShapeException)


class Recorder(ValueSource):
    def __init__(
        self,
        state: ProgramState,
        position: Position,
        values: Values,
        shows_fakes: bool,
        runs_on_zeros: bool | None,
        meta_storages: Container[int] | None = None,
    ) -> None:
        """If `shows_fakes`, the program can tell that its tensors are fakes.

        `runs_on_zeros` says whether kernels may be run on zeros; if None, the small ones may.
        `meta_storages` has the addresses of the storages that stand for ones on the meta device.
        Without it, that device is refused.
        """
        super().__init__()  # type: ignore[no-untyped-call]
        self._state, self._position, self.values = state, position, values
        self._meta_storages, self.has_stopped = meta_storages, False
        self._shows_fakes, self._fakes = shows_fakes, FakeTensorMode()
        self._runs_on_zeros, self._strides = runs_on_zeros, TrueStrides()
        self.earlier_calls: Sequence[Call] = ()
        """Those of an earlier tape. The same ones run on zeros, so the tapes are comparable."""
        self._calls: list[Call] = []
        self._living: dict[int, Storage] = {}
        """By the address of PyTorch's storage, real or fake."""
        self._twins: dict[Storage, torch.UntypedStorage] = {}
        self._carried: list[Storage] = []
        self.leaves: dict[int, torch.Tensor] = {}
        """By `id`, the real tensors that take gradients."""
        self.guesses = Guesses()
        self.has_shapes_from_data = False
        """Whether the shape of some result depended on values, as that of `nonzero` does."""

    @property
    def count(self) -> int:
        """How many calls the present tape has."""
        return len(self._calls)

    def stop(self) -> None:
        """Ends the recording. What the program still holds counts as never released."""
        self.has_stopped = True
        for storage in self._living.values():
            storage.contents = None

    def take_tape(self) -> Tape:
        """The calls so far. What they leave alive is older than the next tape."""
        tape, self._calls = Tape(self._calls, self._carried), []
        return tape

    def begin_again(self) -> None:
        """Starts a new run. It copies the storages, so that an earlier tape does not change."""
        renewed = {old: replace(old, born=None) for old in self._living.values()}
        self._living = {key: renewed[old] for key, old in self._living.items()}
        self._twins = {renewed[old]: twin for old, twin in self._twins.items()}
        self._calls, self._position.phase, self._position.modules = [], "forward", {}
        self._position.updated, self.guesses.may_have_decided = set(), False
        self._carried = [new for new in renewed.values() if not new.owners]

    def argument_for(self, tensor: torch.Tensor) -> torch.Tensor:
        """For an input, a fake tensor like it, in a storage that holds nothing else."""
        if not is_input(tensor):
            return tensor
        _require_dense(tensor)
        geometry = Geometry.of(tensor)._replace(offset=0)
        fake = self._fake(geometry, _meta_storage(geometry.reach))
        storage = self._register(fake, None)
        if self.has_bytes(tensor):
            start = int(tensor.storage_offset()) * tensor.itemsize
            storage.contents = tensor.untyped_storage()[start : start + geometry.reach]
            storage.is_borrowed = True
        disguise(() if self._shows_fakes else [fake])
        return fake.requires_grad_(tensor.requires_grad)

    def fake_like(
        self, operand: Operand, contents: torch.UntypedStorage | None
    ) -> tuple[torch.Tensor, Storage]:
        """A fake tensor on a new storage, which counts as older than the step."""
        with torch._C._DisableTorchDispatch():
            fake = self._fake(operand.geometry, _meta_storage(operand.storage.nbytes))
        storage = self._register(fake, None)
        storage.contents, storage.is_borrowed = contents, True
        disguise([fake])
        return fake, storage

    def guess_for(self, tensor: torch.Tensor) -> float | None:
        is_float = tensor.dtype.is_floating_point and tensor.numel() == 1
        is_unknown = self.operand(tensor).storage.contents is None
        return self.guesses.watched() if is_float and is_unknown else None

    def array_of(self, tensor: torch.Tensor) -> Any:
        if (operand := self.operand(tensor)).storage.contents is None:
            raise self._depends_on_data("a NumPy array")
        with torch._C._DisableTorchDispatch():
            return _contents(operand).clone().numpy()

    def find(self, tensor: torch.Tensor) -> Storage | None:
        """The tensor's storage, if the step has touched it."""
        is_dense = tensor.layout == torch.strided
        return self._living.get(tensor.untyped_storage()._cdata) if is_dense else None

    def operand(self, tensor: torch.Tensor) -> Operand:
        _require_dense(tensor)
        storage = self._living.get(tensor.untyped_storage()._cdata) or self._adopt(tensor)
        if not is_fake(tensor) and id(tensor) not in storage.owners:
            self._note_real_tensor(tensor)
            storage.owners[id(tensor)] = tensor
        return Operand(storage, Geometry.of(tensor))

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if op.namespace.strip("_").startswith("c10d"):
            raise refusal(
                f"the step communicates with other processes, by {kernels.name_of(op)}",
                "Communicate before or after the function that you give to memplan.",
            )
        if device := kwargs.get("device"):
            if device.type != "meta":  # PyTorch uses that one itself, to work out shapes
                require_cpu(device)
            kwargs = {**kwargs, "device": CPU}
            is_copy = op is torch.ops.aten._to_copy.default
            if is_copy and device != CPU and kwargs.get("dtype") in (None, args[0].dtype):
                op, kwargs = torch.ops.aten.alias.default, {}  # it is on the CPU already
        reveal(tensors := kernels.tensors_in((args, kwargs)))
        try:
            result = self._dispatch(op, args, kwargs)
            tensors += kernels.tensors_in(result)
            return result
        finally:
            disguise(() if self._shows_fakes else tensors)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            return self._constant(args[0])
        if torch.is_grad_enabled() and op is not torch.ops.aten.detach.default:
            _refuse_older_graph(kernels.tensors_in((args, kwargs)))
        named = kernels.by_name(op, args, kwargs)
        changed = list(kernels.changed_by(op, named))
        if torch.Tag.inplace_view in op.tags and not is_fake(args[0]):
            raise refusal(
                f"{kernels.name_of(op)} reshapes, in place, a tensor from before the step",
                "Use the form that is not in place, such as squeeze for squeeze_.",
            )
        arguments = tree_map_only(torch.Tensor, self.operand, (args, kwargs))
        phase, module = self._position.now()
        call = Call(
            kernels.name_of(op),
            op,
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
        if call.is_random and (generator := named.get("generator")):
            self._state.note_generator(generator)

        twins = {id(t): self._twin(t) for t in kernels.tensors_in((args, kwargs))}
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, lambda t: twins[id(t)], (args, kwargs))
        real = None
        try:
            if torch.Tag.data_dependent_output in op.tags:
                return self._scalar(call)
            # The cache of results would forget that this one returns a tensor twice.
            self._fakes.cache_enabled = call.name != "mkldnn_rnn_layer_backward"
            with self._fakes, patch.object(fake_tensor.log, "disabled", True):  # it logs failures
                result = op(*fake_args, **fake_kwargs)
        except _DEPENDS_ON_DATA:
            result, real = self._shaped_by_data(call)
        except RuntimeError:  # the fake kernel is missing, or takes less than the CPU's does
            if call.changed or not self._may_run_on_zeros(call, (args, kwargs)):
                raise
            result, real = self._shaped_by_kernel(call)
        call = call._replace(cost=kernels.cost_of(op, args, kwargs, result))
        call = call._replace(may_run_on_zeros=self._may_run_on_zeros(call, (args, kwargs, result)))
        if call.may_run_on_zeros and real is None:
            result = self._as_on_cpu(call, result)
        if call.name == "mkldnn_rnn_layer" and call.is_grad_enabled:
            size = kernels.lstm_workspace(named)
            workspace = Geometry(torch.uint8, (size,), (1,))
            result = (*result[:3], self._fake(workspace, _meta_storage(size)))
        self._record(call, result, real)
        if call.name == "_amp_foreach_non_finite_check_and_unscale_":
            # No gradient overflows, so that a GradScaler takes the path that updates.
            found = self.operand(named["found_inf"]).storage
            found.contents, found.is_borrowed = zeroed_storage(found.nbytes), False
        own = {id(twins[id(tensor)]): tensor for tensor in changed}
        return tree_map_only(torch.Tensor, lambda t: own.get(id(t), t), result) if own else result

    def _may_run_on_zeros(self, call: Call, operands_and_results: object) -> bool:
        if self._runs_on_zeros is not None:
            return self._runs_on_zeros
        number = len(self._calls)
        if number < len(self.earlier_calls) and self.earlier_calls[number].kernel is call.kernel:
            return self.earlier_calls[number].may_run_on_zeros
        tensors = kernels.tensors_in(operands_and_results)
        sizes = {(own := t.untyped_storage())._cdata: own.nbytes() for t in tensors}
        return sum(sizes.values()) <= _TRIAL_BYTES and call.cost <= _TRIAL_COST

    def _as_on_cpu(self, call: Call, result: Any) -> Any:
        """The fake results, each with the strides that the real kernel gives it."""
        fakes = kernels.tensors_in(result)
        if not fakes or any(map(self.find, fakes)):  # views follow their base
            return result
        mended = {
            id(fake): self._fake(true, _meta_storage(true.reach))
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
        self._compute_contents(call, real)

    def _compute_contents(self, call: Call, real: Sequence[Any] | None) -> None:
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
        if self.values == "all":
            return True
        is_slow = isinstance(call.kernel, OpOverload) and kernels.is_product(call.kernel)
        is_small = all(storage.nbytes <= _SMALL for storage in (*call.made, *call.changed))
        return is_small and not (is_slow or call.is_random or call.has_effects)

    def _scalar(self, call: Call) -> Any:
        if self._is_known(call):
            return call.run(_contents)[0]
        dtype = call.operands[0].geometry.dtype
        if call.name != "_local_scalar_dense" or dtype == torch.bool:
            raise self._depends_on_data("control flow, or a Python number,")
        return self.guesses.plain(float if dtype.is_floating_point or dtype.is_complex else int)

    def _shaped_by_data(self, call: Call) -> tuple[Any, list[Any] | None]:
        if not self._is_known(call) or call.changed:
            raise self._depends_on_data(f"the shape of the result of {call.name}") from None
        self.has_shapes_from_data = True
        return self._shaped_by_kernel(call)

    def _shaped_by_kernel(self, call: Call) -> tuple[Any, list[Any] | None]:
        """Runs the real kernel. Returns fakes of its results, and the results if they are true."""
        is_known = self._is_known(call)
        tensor_for = _contents if is_known else call.zeros().get
        args, kwargs = tree_map_only(Operand, tensor_for, call.arguments)
        real = call.kernel(*args, **kwargs)

        def fake(tensor: torch.Tensor) -> torch.Tensor:
            _require_dense(tensor)
            return self._fake(Geometry.of(tensor), _meta_storage(tensor.untyped_storage().nbytes()))

        return tree_map_only(torch.Tensor, fake, real), tree_leaves(real) if is_known else None

    def _depends_on_data(self, what: str) -> InputError:
        remedy = "A trace does not compute that. Pass run=True to run the step on real copies."
        if self.values == "all":
            remedy = "Give the model and the batch real memory on the CPU."
        return refusal(f"{what} depends on the data in a tensor", remedy, DataDependenceError)

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor` has just made."""
        if is_fake(tensor):
            return tensor
        copy = tensor.clone() if self.has_bytes(tensor) else torch.zeros_like(tensor, device=CPU)
        fake = self._fake(Geometry.of(copy), _meta_storage(copy.nbytes))
        place = self._position.now()
        call = Call(
            "tensor", None, copy.clone, ((), {}), (), (), (), 0, False, False, *place, False
        )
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
        storage.died, storage.contents = None if self.has_stopped else len(self._calls), None

    def _adopt(self, tensor: torch.Tensor) -> Storage:
        self._require_device(tensor.device)
        storage = self._register(tensor, None)
        if not is_fake(tensor):
            twin = self._twins[storage] = _meta_storage(storage.nbytes)
            self._living[twin._cdata] = storage
            if self.has_bytes(tensor):
                storage.contents, storage.is_borrowed = tensor.untyped_storage(), True
        return storage

    def _note_real_tensor(self, tensor: torch.Tensor) -> None:
        self._state.note_tensor(tensor)
        if tensor.requires_grad and tensor.is_leaf:
            self.leaves[id(tensor)] = tensor

    def _twin(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_fake(tensor):
            return tensor
        storage = self._living[tensor.untyped_storage()._cdata]
        return self._fake(Geometry.of(tensor), self._twins[storage])

    def _fake(self, geometry: Geometry, storage: torch.UntypedStorage) -> torch.Tensor:
        return FakeTensor(self._fakes, geometry.on(storage), CPU)

    def has_bytes(self, tensor: torch.Tensor) -> bool:
        self._require_device(tensor.device)
        return not tensor.is_meta and tensor.untyped_storage()._cdata not in (
            self._meta_storages or ()
        )

    def _require_device(self, device: torch.device) -> None:
        if device.type != "meta" or self._meta_storages is None:
            require_cpu(device)


def is_input(tensor: torch.Tensor) -> bool:
    """Whether an argument is data, and not something to be trained."""
    return not isinstance(tensor, torch.nn.Parameter) and not (
        tensor.requires_grad and tensor.is_leaf
    )


def _release(recorder: "weakref.ref[Recorder]", key: int) -> None:
    if living := recorder():
        living.release(key)


def _meta_storage(nbytes: int) -> torch.UntypedStorage:
    return new_storage(nbytes, "meta")


def _copy_of(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    copy = new_storage(storage.nbytes(), storage.device)
    copy.copy_(storage)
    return copy


def _contents(operand: Operand) -> torch.Tensor:
    assert operand.storage.contents is not None
    return operand.geometry.on(operand.storage.contents)


def _refuse_older_graph(tensors: Sequence[torch.Tensor]) -> None:
    """A backward pass on fakes would use up the graph that made such a tensor."""
    if any(not is_fake(tensor) and tensor.grad_fn is not None for tensor in tensors):
        raise refusal(
            "the step uses a tensor that was computed before it and takes gradients",
            "Compute it inside the step, pass it as an argument, or detach it.",
        )


def _require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise refusal(
            "the step uses a sparse, nested or quantized tensor",
            "Use dense tensors; for an Embedding, sparse=False.",
        )
    if torch.nn.parameter.is_lazy(tensor):
        raise refusal("a lazy module has no parameters yet", "Call the model once first.")
