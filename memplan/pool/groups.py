"""Groups: a root tensor with its views and in-place successors, which share one buffer."""

from collections.abc import Callable, Container, Mapping, Sequence
from math import lcm, prod
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from memplan.core.columns import Ints
from memplan.core.dtypes import DType
from memplan.core.errors import Fault, InputError, suggest
from memplan.core.limits import INT_LIMIT
from memplan.core.text import listed, quoted
from memplan.spec.tensors import TensorRequest


class Link(NamedTuple):
    """Where a tensor lies in its group. Tensors go by their index among the requests."""

    root: int
    parent: int
    value: int
    """The root or in-place tensor whose value this is: itself, unless it is a view."""
    depth: int
    delta: int
    """Bytes from the root's first byte to this tensor's."""
    span: int
    """Bytes from this tensor's first byte to just past its last."""
    strides: tuple[int, ...] | None = None
    """Bytes per step along each dimension, for a view that is not contiguous."""


class Groups:
    """The groups of more than one tensor. What is wrong with them is gathered in `faults`.

    A reference to a name in `reported` is dropped silently: its fault was reported elsewhere.
    """

    def __init__(
        self,
        requests: Sequence[TensorRequest],
        index: Mapping[str, int],
        reported: Container[str] = (),
    ) -> None:
        self._declared, self._index, self._reported = requests, index, reported
        self.requests: dict[int, TensorRequest] = {}
        """The members as they were declared, with each view's dtype settled."""
        self.links: dict[int, Link] = {}
        """Every member of a group, roots too; parents come before their children."""
        self.members: dict[int, list[int]] = {}
        """Per root, all the group's tensors, itself first."""
        self.faults: list[Fault] = []
        self._broken: set[int] = set()

    def root_of(self, tensor: int) -> int:
        return self.links[tensor].root if tensor in self.links else tensor

    def group_of(self, tensor: int) -> Sequence[int]:
        """The tensors that share its buffer, the root first. That may be the tensor alone."""
        return self.members.get(self.root_of(tensor), (tensor,))

    def value_of(self, tensor: int) -> int:
        return self.links[tensor].value if tensor in self.links else tensor

    def per_tensor(self, field: Literal["root", "value"]) -> Ints:
        """`root_of` or `value_of` for every tensor."""
        found = np.arange(len(self._declared))
        found[list(self.links)] = list(map(attrgetter(field), self.links.values()))
        return found

    def add(self, tensor: int) -> None:
        """Link a view or an in-place tensor, after those of its ancestors that are not linked."""
        chain: dict[int, int] = {}  # child -> parent, from `tensor` upwards
        try:
            while tensor not in self.links:
                parent = self._parent(tensor, chain)
                if parent is None:
                    self._broken.update(chain, [tensor])
                    return
                if parent == tensor:
                    self.links[tensor] = Link(
                        tensor, tensor, tensor, 0, 0, self.requests[tensor].nbytes
                    )
                    self.members[tensor] = [tensor]
                else:
                    chain[tensor], tensor = parent, parent
            for tensor, parent in reversed(chain.items()):
                self.links[tensor] = link = self._link(tensor, parent)
                self.members[link.root].append(tensor)
        except InputError as error:
            self.faults.append(self.requests[tensor].fault(*error.faults[0][:2]))
            self._broken.update(chain, [tensor])

    def _parent(self, tensor: int, chain: dict[int, int]) -> int | None:
        """The tensor's parent; itself if it is a root; None if the link is broken."""
        request = self.requests[tensor] = self._declared[tensor]
        name = request.parent
        if name is None:
            return tensor
        if tensor in self._broken or (name in self._reported and name not in self._index):
            return None
        if name not in self._index:
            raise InputError(
                f"{quoted(request.name)} shares the bytes of {quoted(name)}, but no tensor has "
                "that name",
                suggest(name, self._index, "Declare it, or name a tensor that exists."),
            )
        parent = self._index[name]
        if parent == tensor or parent in chain:
            path = [*chain, tensor]
            circle = [quoted(self.requests[i].name) for i in path[path.index(parent) :]]
            raise InputError(
                f"views and in-place writes go in a circle through {listed(circle)}",
                "One of these must own the bytes: remove its 'view' or 'in_place'.",
            )
        return parent

    def _link(self, tensor: int, parent: int) -> Link:
        request, base, above = self.requests[tensor], self.requests[parent], self.links[parent]
        root = self.requests[above.root]
        if root.lifespan and not request.lifespan:
            raise InputError(
                f"{quoted(request.name)} is unmanaged, unlike its base {quoted(base.name)}",
                "Remove its 'lifespan: unmanaged', or make the base unmanaged too.",
            )
        if request.view_of is None:
            _check_in_place(request, base)
            return Link(above.root, parent, tensor, above.depth + 1, 0, request.nbytes)
        if request.dtype is None and request.dims is not None and (base.dtype or base.dims):
            request = self.requests[tensor] = request._replace(dtype=base.element)
        if request.dims is not None:
            request.element.require_whole_blocks(request.dims, quoted(request.name))
        if request.strides:
            delta, span, strides = _strided(request, base, above)
        elif isinstance(request.start, tuple):
            delta, span, strides = _box(request, request.start, base, above.strides)
        else:
            delta, span, strides = _run(request, request.start, base, above), request.nbytes, None
        delta += above.delta
        _check_view(request, delta, span, self.requests[above.value])
        return Link(above.root, parent, above.value, above.depth + 1, delta, span, strides)


def _check_in_place(request: TensorRequest, target: TensorRequest) -> None:
    what = f"{quoted(request.name)} is written in place over {quoted(target.name)}"
    if target.view_of is not None:
        raise InputError(
            f"{what}, which is a view",
            f"Declare both as views of {quoted(target.view_of)} with the same 'start'.",
        )
    if not target.lifespan:
        raise InputError(
            f"{what}, which is unmanaged",
            "Remove 'in_place', or declare it as a view if those bytes may be overwritten.",
        )


def _check_view(view: TensorRequest, delta: int, span: int, owner: TensorRequest) -> None:
    if delta + span > owner.nbytes:
        raise InputError(
            f"view {quoted(view.name)} is out of bounds: it covers bytes {delta} to "
            f"{delta + span} of {quoted(owner.name)}, which has {owner.nbytes}",
            "Lower its 'start' (counted in the base's elements) or its dims, or enlarge the base.",
        )
    if delta % (alignment := view.alignment or view.natural_alignment):
        raise InputError(
            f"view {quoted(view.name)} starts at byte {delta} of {quoted(owner.name)}, "
            f"which breaks its alignment of {alignment}",
            "Move its 'start', or give the view a smaller 'alignment'.",
        )


def _run(view: TensorRequest, start: int, base: TensorRequest, above: Link) -> int:
    """The first byte, within its base, of a view of consecutive elements."""
    if above.strides or base.padding:
        raise InputError(
            f"view {quoted(view.name)} has one number as its 'start', but its base "
            f"{quoted(base.name)} is not contiguous",
            "Give 'start' as a list with one index per dimension, such as [0, 4].",
        )
    return _whole_bytes(view, _whole_blocks(view, start, base.element) * base.element.bits)


def _strided(
    view: TensorRequest, base: TensorRequest, above: Link
) -> tuple[int, int, tuple[int, ...] | None]:
    """The first byte within its base, the span and the strides of a view that gives its own."""
    dims, bits = view.dims, view.element.bits
    if dims is None or len(dims) != len(view.strides) or isinstance(view.start, tuple):
        raise InputError(
            f"view {quoted(view.name)} has 'strides' that do not suit its dims or its 'start'",
            "Give 'dims', one stride per dimension, and 'start' as one number.",
        )
    *outer, inner = view.strides
    if view.element.block > 1 and inner != 1:
        raise InputError(
            f"view {quoted(view.name)} has a last stride of {inner}, but {view.element} keeps "
            "the elements of a row together in blocks",
            "Make the last stride 1.",
        )
    steps = [*(bits * _whole_blocks(view, stride, view.element) for stride in outer), bits * inner]
    return _run(view, view.start, base, above), *_extent(view, view.block_shape, steps)


def _box(
    view: TensorRequest,
    origin: tuple[int, ...],
    base: TensorRequest,
    base_strides: tuple[int, ...] | None,
) -> tuple[int, int, tuple[int, ...] | None]:
    """The first byte within its base, the span and the strides of an N-d sub-tensor."""
    what = f"view {quoted(view.name)} of {quoted(base.name)}"
    dims, outer, bits = view.dims, base.dims, base.element.bits
    if dims is None or outer is None or not len(origin) == len(dims) == len(outer):
        raise InputError(
            f"{what} has a 'start' of rank {len(origin)}, so the view and its base both need "
            "'dims' of that rank",
            "Give one index per dimension, or one number that counts the base's elements.",
        )
    if (view.element.bits, view.element.block) != (bits, base.element.block):
        raise InputError(
            f"{what} is a sub-tensor of {base.element}, but has dtype {view.element}",
            "Remove its 'dtype', or give 'start' as one number.",
        )
    for axis, (at, length, limit) in enumerate(zip(origin, dims, outer, strict=True)):
        if at + length > limit:
            raise InputError(
                f"{what} is out of bounds: on axis {axis} it covers {at} to {at + length} "
                f"of {limit}",
                "Lower its 'start' or its dims, or enlarge the base.",
            )
    if 0 in dims:
        return 0, 0, None
    steps = dense_strides(base.element.in_blocks(base.padded_shape), bits)
    if base_strides:
        steps = [8 * stride for stride in base_strides]
    origin = (*origin[:-1], *(_whole_blocks(view, at, base.element) for at in origin[-1:]))
    if base.padding:
        origin = tuple(at + before for at, (before, _) in zip(origin, base.padding, strict=True))
    delta = _whole_bytes(view, sum(at * step for at, step in zip(origin, steps, strict=True)))
    return delta, *_extent(view, view.block_shape, steps)


def _extent(
    view: TensorRequest, dims: Sequence[int], steps: Sequence[int]
) -> tuple[int, tuple[int, ...] | None]:
    """The span and, unless it is contiguous, the strides of a view with these steps, in bits."""
    bits = view.element.bits
    dense = dense_strides(dims, bits)
    if 0 in dims or all(n == 1 or a == b for n, a, b in zip(dims, steps, dense, strict=True)):
        return view.nbytes, None
    strides = tuple(_whole_bytes(view, step) for step in steps)
    reach = sum((n - 1) * s for n, s in zip(dims, strides, strict=True))
    return _whole_bytes(view, bits) + reach, strides


def dense_strides(dims: Sequence[int], bits: int) -> list[int]:
    """In bits, for elements in row-major order."""
    return [bits * prod(dims[axis + 1 :]) for axis in range(len(dims))]


def _whole_blocks(view: TensorRequest, elements: int, dtype: DType) -> int:
    if elements % dtype.block:
        raise InputError(
            f"view {quoted(view.name)} would split a block of {dtype}",
            f"Start the view, and each of its rows, at a multiple of {dtype.block} elements.",
        )
    return elements // dtype.block


def _whole_bytes(view: TensorRequest, bits: int) -> int:
    if bits % 8:
        raise InputError(
            f"view {quoted(view.name)} would split a byte of packed elements",
            "Make a view of a 4-bit tensor contiguous, and start it at an even element.",
        )
    return bits // 8


class GroupRequest(NamedTuple):
    """What a group's one buffer must be, to meet the requests of all its members."""

    size: int
    alignment: int
    """What members ask for outright."""
    natural_alignment: int
    """That of the members which leave alignment to the default; 0 if there are none."""
    pad_to: int
    pin: int | None
    pools: tuple[str, ...]


def merge_group(groups: Groups, root: int) -> GroupRequest:
    indices = groups.members[root]
    members = [groups.requests[i] for i in indices]
    natural = [member.natural_alignment for member in members if not member.alignment]
    return GroupRequest(
        min(max(groups.links[i].delta + groups.links[i].span for i in indices), INT_LIMIT),
        min(lcm(*(member.alignment or 1 for member in members)), INT_LIMIT),
        lcm(*natural) if natural else 0,
        min(lcm(*(member.pad_to for member in members)), INT_LIMIT),
        root_offset(groups, indices, [member.offset for member in members]),
        _common_pools(members),
    )


def root_offset(groups: Groups, members: Sequence[int], pins: Sequence[int | None]) -> int | None:
    """The root's offset as implied by those given for a group's members, which must agree."""
    found: tuple[int, TensorRequest] | None = None
    for index, pin in zip(members, pins, strict=True):
        if pin is None:
            continue
        request, delta = groups.requests[index], groups.links[index].delta
        if pin < delta:
            raise InputError(
                f"{quoted(request.name)} is at offset {pin}, but lies {delta} bytes into its base",
                f"Use an offset of {delta} or more.",
                request.place,
            )
        if found and found[0] != pin - delta:
            raise InputError(
                f"{quoted(request.name)} is at offset {pin}, but shares a buffer with "
                f"{quoted(found[1].name)}, whose offset puts it at {found[0] + delta}",
                "Make the offsets agree, or give only one.",
                request.place,
            )
        found = found or (pin - delta, request)
    return found[0] if found else None


def _common_pools(members: Sequence[TensorRequest]) -> tuple[str, ...]:
    tied = [member for member in members if member.pools]
    pools = tied[0].pools if tied else ()
    for member in tied:
        pools = tuple(pool for pool in pools if pool in member.pools)
        if not pools:
            raise InputError(
                f"{quoted(member.name)} shares a buffer with {quoted(tied[0].name)}, "
                "but their pools disagree",
                "Give 'pool' only to the tensor that owns the bytes.",
                member.place,
            )
    return pools


def frame_of(
    request: TensorRequest, lookup: Callable[[str], TensorRequest]
) -> tuple[TensorRequest, list[TensorRequest]]:
    """The nearest tensor that is not an N-d view, and the N-d views from it down to this one."""
    path = []
    while request.view_of is not None and isinstance(request.start, tuple):
        path.append(request)
        request = lookup(request.view_of)
    return request, path[::-1]
