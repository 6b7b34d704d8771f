"""The tensor pool's interface for one request at a time: declare, plan, then allocate."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from memplan.core.dtypes import parse_dtype
from memplan.core.errors import MAX_FAULTS, InputError, StateError, UnsafeLayoutError, suggest
from memplan.core.lifespans import LifespanLike, parse_lifespan
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.planning.planner import Policy, SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool import arguments
from memplan.pool.arguments import Orders
from memplan.pool.buffers import make_buffers, request_faults
from memplan.pool.groups import Groups
from memplan.pool.layout import GIVEN, TensorLayout
from memplan.pool.placement import adopt_offsets, assign
from memplan.pool.tensor import Tensor
from memplan.spec.tensors import PoolSpec, TensorRequest, Window, last_step_named


class Declarations(ABC):
    """Requests by name, in the order made."""

    def __init__(self) -> None:
        self._requests: dict[str, TensorRequest] = {}
        self._last_step = 0

    def request_tensor(
        self,
        name: str,
        dims: Iterable[int] | None = None,
        exec_order: Orders | None = None,
        lifespan: LifespanLike = "iteration",
        dtype: object = None,
        *,
        size: int | str | None = None,
        alignment: int | None = None,
        pad_to: int = 1,
        offset: int | None = None,
        pool: str | Sequence[str] = (),
        in_place: str | Tensor | None = None,
        weight_gradient: bool = False,
        padding: Iterable[Iterable[int]] = (),
        layout: str = "NHWC",
    ) -> Tensor:
        """Declare a tensor. The arguments mean what the keys of a spec mean.

        `padding` gives each dimension (before, after) unused elements, which the plan counts.
        `layout` says what four `dims` mean in the order given: NHWC or NCHW.
        """
        request = _new_request(name, dims, size, dtype, exec_order, lifespan)
        request = request._replace(
            alignment=arguments.optional_whole("alignment", alignment, 1),
            pad_to=arguments.whole("pad_to", pad_to, 1),
            offset=arguments.optional_whole("offset", offset),
            pools=arguments.names("pool", pool),
            in_place=None if in_place is None else self.request(in_place).name,
            weight_gradient=bool(weight_gradient),
            padding=arguments.padding(padding, request),
            layout=arguments.layout(layout, request.shape),
        )
        return self._declare(request)

    def request_view(
        self,
        name: str,
        of: str | Tensor,
        dims: Iterable[int] | None = None,
        start: int | Iterable[int] = 0,
        exec_order: Orders | None = None,
        lifespan: LifespanLike = "iteration",
        dtype: object = None,
        *,
        size: int | str | None = None,
    ) -> Tensor:
        """Declare a tensor inside another, from element `start` or from an N-d origin."""
        request = _new_request(name, dims, size, dtype, exec_order, lifespan)._replace(
            view_of=self.request(of).name,
            start=(
                arguments.dimensions("start", start)
                if isinstance(start, Iterable)
                else arguments.whole("start", start)
            ),
        )
        return self._declare(request)

    def request_preallocated_tensor(
        self,
        name: str,
        dims: Iterable[int],
        exec_order: Orders = (),
        lifespan: LifespanLike | None = None,
        dtype: object = None,
    ) -> Tensor:
        """Ask again for a tensor that exists. Its orders and lifespan grow to include these."""
        tensor = self[name]
        asked = arguments.dimensions("dims", dims), parse_dtype(dtype or tensor.dtype).name
        if asked != (tensor.dims, tensor.dtype):
            raise InputError(
                f"{quoted(tensor.name)} is {tensor.dtype} {tensor.dims}, not {asked[1]} {asked[0]}",
                "Ask with the same dims and dtype, or request a view of it.",
            )
        self.expand_lifespan(name, lifespan, exec_order)
        self._replace(self.request(name)._replace(weight_gradient=False))
        return tensor

    def expand_lifespan(
        self, name: str | Tensor, lifespan: LifespanLike | None = None, exec_order: Orders = ()
    ) -> None:
        """Add a lifespan, orders or both to a tensor. This never shortens its life."""
        more = None if lifespan is None else parse_lifespan(lifespan)
        self._replace(self.request(name).extended(arguments.steps(exec_order), more))

    def set_batch_size(self, name: str | Tensor, batch: int) -> None:
        """Change one tensor's first dimension. Its base and its views keep theirs."""
        request = self.request(name)
        if not request.dims:
            raise InputError(
                f"{quoted(request.name)} has no dimension to serve as the batch",
                "Request it with dims, the batch first.",
            )
        self._replace(request._replace(dims=(arguments.whole("batch", batch), *request.dims[1:])))

    def add_requests(self, requests: Iterable[TensorRequest], last_step: int = 0) -> None:
        """Declare many tensors at once. They may refer to each other in any order.

        The default window reaches `last_step`, even if no tensor is used there.
        """
        self._invalidate()
        self._last_step = max(self._last_step, last_step)
        for request in requests:
            if request.name in self._requests:
                raise InputError(
                    f"there is already a tensor named {quoted(request.name)}",
                    "Choose another name, or call request_preallocated_tensor() to share it.",
                )
            self._requests[request.name] = request

    def request(self, tensor: str | Tensor) -> TensorRequest:
        """What has been asked for a tensor so far."""
        name = tensor.name if isinstance(tensor, Tensor) else str(tensor)
        if name not in self._requests:
            raise InputError(
                f"no tensor is named {quoted(name)}",
                suggest(name, self._requests, "Call request_tensor() first."),
            )
        return self._requests[name]

    @abstractmethod
    def __getitem__(self, name: str) -> Tensor: ...

    def __contains__(self, name: object) -> bool:
        return name in self._requests

    def __iter__(self) -> Iterator[str]:
        return iter(self._requests)

    def __len__(self) -> int:
        return len(self._requests)

    def _declare(self, request: TensorRequest) -> Tensor:
        if request.parent is not None and request.name not in self._requests:
            chain = [request, self._requests[request.parent]]
            while (base := chain[-1].view_of) is not None:
                chain.append(self.request(base))
            groups = Groups([*chain[:-1], chain[-1]._replace(in_place=None)])
            if groups.faults:
                raise InputError.of(groups.faults)
            request = groups.requests[0]
        self.add_requests([request])
        return self[request.name]

    def _replace(self, request: TensorRequest) -> None:
        self._invalidate()
        self._requests[request.name] = request

    @abstractmethod
    def _invalidate(self) -> None:
        """Called before any request changes."""


def _new_request(
    name: str,
    dims: Iterable[int] | None,
    size: int | str | None,
    dtype: object,
    exec_order: Orders | None,
    lifespan: LifespanLike,
) -> TensorRequest:
    if not isinstance(name, str) or not name:
        raise InputError(f"the tensor's name is {name!r}", "Give it some text as a name.")
    if (dims is None) == (size is None):
        raise InputError(f"{quoted(name)} needs either dims or a size", "Give exactly one.")
    return TensorRequest(
        name,
        None if dims is None else arguments.dimensions("dims", dims),
        0 if size is None else parse_bytes(size),
        None if dtype is None else parse_dtype(dtype),
        None if exec_order is None else arguments.steps(exec_order),
        parse_lifespan(lifespan),
    )


if TYPE_CHECKING:
    from memplan.pool.storage import Storage


class TensorPool(Declarations):
    """Named tensors with the steps that touch them, planned into as little memory as possible.

    `alignment` is the default for every offset. `pools` lists separate address spaces; without
    it there is one, named `default`.
    """

    def __init__(self, *, alignment: int | None = None, pools: Sequence[PoolSpec] = ()) -> None:
        super().__init__()
        self._pools = arguments.pool_specs(pools, alignment)
        self._handles: dict[str, Tensor] = {}
        self._layout: TensorLayout | None = None
        self._allocated = False

    def finalize(
        self,
        planner: PlannerLike = "best",
        start: int = 0,
        end: int | None = None,
        *,
        options: SearchOptions | None = None,
        allow_unsafe: bool = False,
    ) -> TensorLayout:
        """Plan steps `start` through `end` (by default, the largest step named).

        It may be called again with another window, batch or planner. A layout that would corrupt
        a tensor raises `UnsafeLayoutError` unless `allow_unsafe` is set.
        """
        chosen = get_planner(planner)
        groups, window = self._prepare(start, end)
        found = assign(groups, window, self._pools, chosen, arguments.search_options(options))
        layout = TensorLayout(chosen.name, chosen.policy, window, groups, *found)
        return self._accept(layout, allow_unsafe)

    def adopt(
        self,
        offsets: Mapping[str, int],
        start: int = 0,
        end: int | None = None,
        *,
        pools: Mapping[str, str] | None = None,
        allow_unsafe: bool = False,
    ) -> TensorLayout:
        """Like `finalize`, but verify and take offsets made elsewhere, given by tensor name.

        `pools` names the pool of each tensor that has a choice.
        """
        groups, window = self._prepare(start, end)
        buffers = make_buffers(groups, window, Policy())
        given = arguments.by_name("offsets", offsets), arguments.by_name("pools", pools)
        found = adopt_offsets(groups, buffers, self._pools, *given)
        fixed = all(len(buffer.pools) < 2 for buffer in buffers)
        cannot_fit = fixed and any(pool.cannot_fit for pool in found)
        layout = TensorLayout(GIVEN, Policy(), window, groups, found, fixed, cannot_fit)
        return self._accept(layout, allow_unsafe)

    @property
    def layout(self) -> TensorLayout:
        """The current plan. Any change to the requests discards it."""
        if self._layout is None:
            raise StateError(
                "the pool has no plan for its tensors as they are now", "Call finalize() first."
            )
        return self._layout

    @property
    def is_allocated(self) -> bool:
        return self._allocated

    def allocate(self, backend: str = "host") -> None:
        """Make a zeroed arena for each pool, "host" or "opencl", and bind the tensors to it."""
        if self._allocated:
            raise StateError("the pool is already allocated", "Call deallocate() first.")
        self._storage.allocate(self.layout, backend)
        self._allocated = True
        self._storage.retarget_views()

    def deallocate(self) -> None:
        """Unbind every tensor, from external memory too. The plan stays; this is always allowed."""
        self._allocated = False
        self._storage.release()

    def arena(self, pool: str | None = None) -> Any:
        """A pool's memory, by default the first's: a NumPy row of bytes, or a pyopencl.Buffer."""
        return self._storage.arena(self._pools[0].name if pool is None else pool).buffer

    def set_external_memory(self, tensor: str | Tensor, memory: object) -> None:
        """Put an unmanaged tensor, and its views, at the start of the caller's array or buffer."""
        self._storage.lend(self.request(tensor), memory)

    def is_subtensor_of(self, parent: str | Tensor, child: str | Tensor) -> bool:
        """Whether `child` is a view directly of `parent`, and has its memory now."""
        base, view = self.request(parent), self.request(child)
        return view.view_of == base.name and self._allocated and self._storage.holds(view.name)

    def __getitem__(self, name: str) -> Tensor:
        name = self.request(name).name
        if name not in self._handles:
            self._handles[name] = Tensor(self, name)
        return self._handles[name]

    @cached_property
    def _storage(self) -> "Storage":
        from memplan.pool.storage import Storage  # planning alone never loads the runtime

        return Storage()

    def _invalidate(self) -> None:
        if self._allocated:
            raise StateError(
                "the pool is allocated, so its tensors and its plan cannot change",
                "Call deallocate(), make the change, then finalize() and allocate() again.",
            )
        self._layout = None

    def _prepare(self, start: int, end: int | None) -> tuple[Groups, Window]:
        planned = self._layout  # any change to the requests has discarded it
        self._invalidate()
        groups = planned.groups if planned else self._checked_groups()
        if end is None:
            end = max(last_step_named(groups.requests), self._last_step)
        return groups, arguments.window(start, end)

    def _checked_groups(self) -> Groups:
        groups = Groups(list(self._requests.values()))
        if faults := list(islice(request_faults(groups, self._pools), MAX_FAULTS)):
            raise InputError.of(faults)
        return groups

    def _accept(self, layout: TensorLayout, allow_unsafe: bool) -> TensorLayout:
        if not layout.valid and not allow_unsafe:
            raise UnsafeLayoutError(
                f"the layout is unsafe: {layout.first_hazard()}",
                "Mend the pins, in-place writes or planner. allow_unsafe=True lets you inspect it.",
            )
        self._requests = {request.name: request for request in layout.requests}
        self._layout = layout
        return layout
