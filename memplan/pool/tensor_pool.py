"""The tensor pool's interface for one request at a time: declare, plan, then allocate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from memplan.core.dtypes import parse_dtype
from memplan.core.errors import InputError, StateError, UnsafeLayoutError, suggest
from memplan.core.lifespans import LifespanLike, parse_lifespan
from memplan.core.text import quoted
from memplan.core.units import parse_bytes
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool import arguments
from memplan.pool.arguments import Orders
from memplan.pool.groups import Groups
from memplan.pool.layout import TensorLayout
from memplan.pool.placement import adopt_layout, plan_layout
from memplan.pool.schedule import Schedule, lower
from memplan.pool.tensor import Tensor
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec, TensorRequest

if TYPE_CHECKING:
    from memplan.pool.storage import Storage


class TensorPool:
    """Named tensors with the steps that touch them, planned into as little memory as possible.

    `alignment` is the default for every offset. `pools` lists separate address spaces; without
    it there is one, named `default`. `trim` is as in a spec.
    """

    def __init__(
        self, *, alignment: int | None = None, pools: Sequence[PoolSpec] = (), trim: bool = False
    ) -> None:
        self._trim = bool(trim)
        self._requests: list[TensorRequest] = []
        self._index: dict[str, int] = {}
        self._groups = Groups(self._requests, self._index)
        """Checks each view as it is declared."""
        self._pools = arguments.pool_specs(pools, alignment)
        self._handles: dict[str, Tensor] = {}
        self._layout: TensorLayout | None = None
        self._allocated = False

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
        gaps: Iterable[Iterable[int]] = (),
        trail: Mapping[str, int] | None = None,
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
            gaps=arguments.gaps(gaps, request),
            trail=arguments.trails(trail),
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
        gaps: Iterable[Iterable[int]] = (),
        trail: Mapping[str, int] | None = None,
    ) -> Tensor:
        """Declare a tensor inside another, from element `start` or from an N-d origin."""
        request = _new_request(name, dims, size, dtype, exec_order, lifespan)
        request = request._replace(
            gaps=arguments.gaps(gaps, request),
            trail=arguments.trails(trail),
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
        self._groups = Groups(self._requests, self._index)

    def request(self, tensor: str | Tensor) -> TensorRequest:
        """What has been asked for a tensor so far."""
        name = tensor.name if isinstance(tensor, Tensor) else str(tensor)
        if name not in self._index:
            raise InputError(
                f"no tensor is named {quoted(name)}",
                suggest(name, self._index, "Call request_tensor() first."),
            )
        return self._requests[self._index[name]]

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
        chosen, search = get_planner(planner), arguments.search_options(options)
        layout = plan_layout(self._schedule(start, end), chosen, search, keep_interrupted=True)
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
        given = arguments.by_name("offsets", offsets), arguments.by_name("pools", pools)
        return self._accept(adopt_layout(self._schedule(start, end), *given), allow_unsafe)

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

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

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

    def _declare(self, request: TensorRequest) -> Tensor:
        self._invalidate()
        if request.name in self._index:
            raise InputError(
                f"there is already a tensor named {quoted(request.name)}",
                "Choose another name, or call request_preallocated_tensor() to share it.",
            )
        position, groups = len(self._requests), self._groups
        self._requests.append(request)
        if request.parent is not None:
            groups.add(position)
            if groups.faults:
                self._requests.pop()
                self._groups = Groups(self._requests, self._index)
                raise InputError.of(groups.faults)
            self._requests[position] = groups.requests[position]
        self._index[request.name] = position
        return self[request.name]

    def _replace(self, request: TensorRequest) -> None:
        self._invalidate()
        self._requests[self._index[request.name]] = request

    def _schedule(self, start: int, end: int | None) -> Schedule:
        self._invalidate()
        schedule = lower(Spec("", self._requests, pools=self._pools, trim=self._trim))
        window = arguments.window(start, schedule.last_step if end is None else end)
        return schedule.changed(window=window)

    def _accept(self, layout: TensorLayout, allow_unsafe: bool) -> TensorLayout:
        if not layout.valid and not allow_unsafe:
            raise UnsafeLayoutError(
                f"the layout is unsafe: {layout.first_hazard()}",
                "Fix the pins, in-place writes or planner. allow_unsafe=True lets you inspect it.",
            )
        self._layout = layout
        return layout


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
    request = TensorRequest(
        name,
        None if dims is None else arguments.dimensions("dims", dims),
        0 if size is None else parse_bytes(size),
        None if dtype is None else parse_dtype(dtype),
        None if exec_order is None else arguments.steps(exec_order),
        parse_lifespan(lifespan),
    )
    request.element.require_whole_blocks(request.shape, quoted(name))
    return request
