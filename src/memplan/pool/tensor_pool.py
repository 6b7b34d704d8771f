"""The tensor pool: plans its requests for a window of steps, and gives them real memory."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from memplan.core.errors import MAX_FAULTS, InputError, StateError, UnsafeLayoutError
from memplan.planning.planner import Policy, SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.pool import arguments
from memplan.pool.adoption import adopt_offsets
from memplan.pool.assignment import assign
from memplan.pool.buffers import make_buffers, request_faults
from memplan.pool.declarations import Declarations
from memplan.pool.groups import Groups
from memplan.pool.layout import GIVEN, TensorLayout
from memplan.pool.request import PoolSpec, Window, last_step_named
from memplan.pool.tensor import Tensor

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
