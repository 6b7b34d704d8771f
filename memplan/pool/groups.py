"""Groups: a root tensor with its views and in-place successors, which share one buffer."""

from collections.abc import Container, Iterable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from memplan.core.errors import MAX_FAULTS, Fault, InputError, suggest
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

    A reference to a name in `excused` is dropped silently: its fault was reported elsewhere.
    """

    def __init__(self, requests: Sequence[TensorRequest], excused: Container[str] = ()) -> None:
        self.requests = list(requests)
        """The requests, with each view's dtype settled."""
        self.links: dict[int, Link] = {}
        """Every member of a group, roots too; parents come before their children."""
        self.members: dict[int, list[int]] = {}
        """Per root, all the group's tensors, itself first."""
        self.faults: list[Fault] = []
        self._excused = excused
        self._broken: set[int] = set()
        children = [i for i, r in enumerate(requests) if r.view_of or r.in_place]
        self._index = {r.name: i for i, r in enumerate(requests)} if children else {}
        for child in children:
            if len(self.faults) < MAX_FAULTS:
                self._link_with_ancestors(child)

    def root_of(self, tensor: int) -> int:
        return self.links[tensor].root if tensor in self.links else tensor

    def value_of(self, tensor: int) -> int:
        return self.links[tensor].value if tensor in self.links else tensor

    def sharing(self, root: int) -> list[TensorRequest]:
        """The requests that share the root's buffer, its own first."""
        return [self.requests[i] for i in self.members.get(root, (root,))]

    def _link_with_ancestors(self, tensor: int) -> None:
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
        """The tensor's parent; itself if it is a root; None if it is past saving."""
        request = self.requests[tensor]
        name = request.parent
        if name is None:
            return tensor
        if tensor in self._broken or (name in self._excused and name not in self._index):
            return None
        if name not in self._index:
            raise InputError(
                f"{quoted(request.name)} lies in {quoted(name)}, but no tensor has that name",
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
                "Give it a lifespan, or make both unmanaged.",
            )
        if request.view_of is None:
            _check_in_place(request, base)
            return Link(above.root, parent, tensor, above.depth + 1, 0, request.nbytes)
        if request.dtype is None and request.dims is not None and (base.dtype or base.dims):
            request = self.requests[tensor] = request._replace(dtype=base.element)
        if isinstance(request.start, tuple):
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
            f"view {quoted(view.name)} takes a run of {quoted(base.name)}, which is not contiguous",
            "Give 'start' as a list with one origin per dimension.",
        )
    return _whole_bytes(view, start * base.element.bits)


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
            f"{what} has a 'start' of rank {len(origin)}, and both need 'dims' of that rank",
            "Give one origin per dimension, or one number that counts the base's elements.",
        )
    if view.element.bits != bits:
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
    steps = (
        [8 * s for s in base_strides] if base_strides else dense_strides(base.padded_shape, bits)
    )
    if base.padding:
        origin = tuple(at + before for at, (before, _) in zip(origin, base.padding, strict=True))
    delta = _whole_bytes(view, sum(at * step for at, step in zip(origin, steps, strict=True)))
    dense = dense_strides(dims, bits)
    if all(n == 1 or a == b for n, a, b in zip(dims, steps, dense, strict=True)):
        return delta, view.nbytes, None
    strides = tuple(_whole_bytes(view, step) for step in steps)
    return delta, bits // 8 + sum((n - 1) * s for n, s in zip(dims, strides, strict=True)), strides


def dense_strides(dims: Sequence[int], bits: int) -> list[int]:
    """In bits, for elements in row-major order."""
    return [bits * prod(dims[axis + 1 :]) for axis in range(len(dims))]


def _whole_bytes(view: TensorRequest, bits: int) -> int:
    if bits % 8:
        raise InputError(
            f"view {quoted(view.name)} would split a byte of packed elements",
            "A view of a 4-bit tensor is contiguous and starts at an even element.",
        )
    return bits // 8


_MOST_WORK = 10_000


def spans_that_meet(groups: Groups, tensors: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The pairs, among tensors of one group, that could share bytes but for their strides."""
    links = groups.links
    ordered = sorted((i for i in tensors if links[i].span), key=lambda i: links[i].delta)
    for position, a in enumerate(ordered):
        for later in range(position + 1, len(ordered)):
            b = ordered[later]
            if links[b].delta >= links[a].delta + links[a].span:
                break
            yield min(a, b), max(a, b)


def share_bytes(groups: Groups, a: int, b: int) -> bool:
    """Exact, unless the strides are so tangled that it must say yes to be safe."""
    one, other = groups.links[a], groups.links[b]
    if max(one.delta, other.delta) >= min(one.delta + one.span, other.delta + other.span):
        return False
    if one.strides is None and other.strides is None:
        return True
    p, q = groups.requests[a], groups.requests[b]
    if one.parent == other.parent and isinstance(p.start, tuple) and isinstance(q.start, tuple):
        axes = zip(p.start, p.shape, q.start, q.shape, strict=True)
        return all(x < y + n and y < x + m for x, m, y, n in axes)
    anchor = np.zeros(1, dtype=np.uint8)
    footprints = _footprint(groups, a, anchor), _footprint(groups, b, anchor)
    try:
        return np.shares_memory(*footprints, _MOST_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _footprint(groups: Groups, tensor: int, anchor: NDArray[Any]) -> NDArray[Any]:
    """An array, never read, whose addresses past `anchor` are the tensor's bytes."""
    link, request = groups.links[tensor], groups.requests[tensor]
    first_byte = as_strided(anchor, (2,), (link.delta,))[1:]
    if link.strides is None or request.dims is None:
        return as_strided(first_byte, (link.span,), (1,))
    return as_strided(first_byte, (*request.dims, request.element.alignment), (*link.strides, 1))
