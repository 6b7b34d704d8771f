"""A plan in real memory: its arenas, and the views through which handles reach them."""

from typing import Any

import numpy as np

from memplan.core.dtypes import DType
from memplan.core.errors import InputError, StateError, suggest
from memplan.core.text import quoted
from memplan.memory.arena import ALIGNMENT, Arena
from memplan.memory.backends import make_arenas
from memplan.memory.descriptor import Descriptor, DeviceDescriptor
from memplan.memory.elements import Bytes, bytes_of, require_room, typed_array
from memplan.memory.shapes import Span
from memplan.memory.view import View
from memplan.pool.groups import frame_of
from memplan.pool.layout import TensorLayout
from memplan.spec.tensors import TensorRequest


def allocate_arenas(layout: TensorLayout, backend: str, spare: int = 0) -> dict[str, Arena]:
    """By pool name, an arena whose start keeps every offset's alignment as an address."""
    blocks = []
    for pool in layout.pools:
        alignments = pool.problem.alignment
        strictest = int((alignments & -alignments).max(initial=ALIGNMENT))
        blocks.append((pool.peak_bytes, strictest))
    # On the host, an arena starts as far past an aligned address as its pool's base does.
    skews = [
        pool.spec.base % alignment if backend == "host" else 0
        for pool, (_, alignment) in zip(layout.pools, blocks, strict=True)
    ]
    blocks = [
        (size + skew, alignment) for (size, alignment), skew in zip(blocks, skews, strict=True)
    ]
    arenas = make_arenas(backend, blocks, spare)
    for arena, skew in zip(arenas, skews, strict=True):
        if skew:
            arena.buffer = arena.host = arena.host[skew:]
    return {pool.name: arena for pool, arena in zip(layout.pools, arenas, strict=True)}


class Storage:
    """Outlives allocations, so that each tensor keeps one root view, retargeted at every new one.

    Descriptors and views are made when a tensor is first reached: allocating costs nothing per
    tensor. An N-d view is a span of its base's descriptor; any other tensor has its own.
    """

    def __init__(self) -> None:
        self._layout: TensorLayout | None = None
        self._arenas: dict[str, Arena] = {}
        self._external: dict[str, Bytes] = {}
        self._descriptors: dict[str, dict[tuple[str, DType], Descriptor]] = {}
        """Per root, by the tensor described and the type that it is seen as."""
        self._views: dict[str, View] = {}

    def allocate(self, layout: TensorLayout, backend: str) -> None:
        for name, memory in self._external.items():
            require_room(
                memory, layout.schedule.requests[layout.schedule.index[name]].nbytes, quoted(name)
            )
        self._arenas = allocate_arenas(layout, backend)
        self._layout = layout

    def release(self) -> None:
        descriptors = [d for group in self._descriptors.values() for d in group.values()]
        self._layout, self._arenas, self._external, self._descriptors = None, {}, {}, {}
        for descriptor in descriptors:
            descriptor.unbind()

    def lend(self, request: TensorRequest, memory: object) -> None:
        """Give an unmanaged tensor the caller's memory, in place of any that it had."""
        self._external[request.name] = _external_bytes(request, memory)
        for descriptor in self._descriptors.pop(request.name, {}).values():
            descriptor.unbind()
        if layout := self._layout:
            for member in layout.schedule.members(layout.schedule.index[request.name]):
                self._retarget(member.name)

    def retarget_views(self) -> None:
        for name in list(self._views):
            self._retarget(name)

    def arena(self, pool: str) -> Arena:
        self._allocated()
        if pool not in self._arenas:
            raise InputError(f"unknown pool {quoted(str(pool))}", suggest(str(pool), self._arenas))
        return self._arenas[pool]

    def holds(self, name: str) -> bool:
        """Whether the tensor has memory, in an arena or the caller's."""
        layout = self._allocated()
        tensor = layout.schedule.index[name]
        root = layout.schedule.requests[layout.schedule.groups.root_of(tensor)]
        return layout.tensors[tensor].offset is not None or root.name in self._external

    def view(self, name: str) -> View:
        if not self.holds(name):
            raise _no_memory(self._allocated(), name)
        if name not in self._views:
            self._views[name] = View(*self._locate(name), retargetable=True)
        return self._views[name]

    def _allocated(self) -> TensorLayout:
        if self._layout is None:
            raise StateError("the pool is not allocated", "Call finalize(), then allocate().")
        return self._layout

    def _retarget(self, name: str) -> None:
        if name in self._views and self.holds(name):
            self._views[name].retarget(*self._locate(name), resize=True)

    def _locate(self, name: str) -> tuple[Descriptor, Span]:
        layout = self._allocated()
        request = layout.schedule.requests[layout.schedule.index[name]]
        frame, path = frame_of(
            request, lambda base: layout.schedule.requests[layout.schedule.index[base]]
        )
        if request.element.bits < 8:
            frame, path = request, []  # contiguous, and seen as its bytes
        view = View(self._descriptor(frame, request.element))
        for inner in path:
            origin = np.atleast_1d(inner.start).tolist()
            span: list[Any] = [(at, at + n) for at, n in zip(origin, inner.shape, strict=True)]
            if inner.element.block > 1:  # its rows are seen as their bytes
                span[-1] = tuple(inner.element.bytes_for([end]) for end in span[-1])
            view = View(view, span)
        return view.descriptor, view.span

    def _descriptor(self, request: TensorRequest, element: DType) -> Descriptor:
        layout = self._allocated()
        tensor = layout.schedule.index[request.name]
        root, link = (
            layout.tensors[layout.schedule.groups.root_of(tensor)],
            layout.schedule.groups.links.get(tensor),
        )
        group, key = self._descriptors.setdefault(root.name, {}), (request.name, element)
        if key not in group:
            arena = None if root.pool is None else self._arenas[root.pool]
            memory = self._external[root.name] if arena is None else arena.host[root.offset :]
            array = typed_array(memory[link.delta if link else 0 :], element, request.padded_shape)
            if request.padding:
                sides = zip(request.padding, request.shape, strict=True)
                array = array[tuple(slice(before, before + n) for (before, _), n in sides)]
            if arena and arena.on_device:
                group[key] = DeviceDescriptor(arena, array)
            else:
                group[key] = Descriptor(array.shape, array.dtype, memory=array)
        return group[key]


def _external_bytes(request: TensorRequest, memory: object) -> Bytes:
    name = quoted(request.name)
    if request.parent is not None:
        raise InputError(
            f"{name} lies in {quoted(request.parent)}, so it has no memory of its own",
            "Give the memory to the unmanaged tensor that it lies in.",
        )
    if request.lifespan:
        raise InputError(
            f"{name} takes pool memory, so it cannot use the caller's",
            "Request it with lifespan='unmanaged', or copy into it through access().",
        )
    block = bytes_of(memory)
    typed = request.dims is not None or request.dtype is not None
    if typed and hasattr(memory, "__array__"):
        dtype = np.asarray(memory).dtype
        if str(dtype) != "uint8" and (
            str(dtype) != request.element.name or request.element.is_packed
        ):
            raise InputError(
                f"{name} holds {request.element}, and the array holds {dtype}",
                "Convert the array, or give its bytes as uint8. Packed types take only bytes.",
            )
    require_room(block, request.nbytes, name)
    return block


def _no_memory(layout: TensorLayout, name: str) -> StateError:
    root = layout.schedule.requests[layout.schedule.groups.root_of(layout.schedule.index[name])]
    if not root.lifespan:
        return StateError(
            f"{quoted(root.name)} is unmanaged, and has been given no memory",
            "Call set_external_memory() for it.",
        )
    return StateError(
        f"{quoted(name)} has no memory: no step of the planned window uses it",
        "Add an order with expand_lifespan(), or finalize() a wider window.",
    )
