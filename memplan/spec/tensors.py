"""Tensors as they are declared, and the memories that they may go to."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from memplan.core.columns import Columns, Ints, Sparse, integers
from memplan.core.dtypes import BYTE, FLOAT32, DType
from memplan.core.errors import Fault, InputError, Place
from memplan.core.lifespans import Lifespan
from memplan.core.limits import INT_LIMIT, NO_LIMIT
from memplan.core.text import bytes_text, quoted

END = 2**63 - 2
"""The order that stands for the window's last step; `END - n` is n steps before it."""

Steps = tuple[int, ...]
Window = tuple[int, int]
"""The first and last step to plan, both included."""
Padding = tuple[tuple[int, int], ...]
"""Per dimension, the unused elements before and after the tensor's own; empty if there are none."""

Role = str
"""What a tensor is for, such as `weight`, `activation` or `kv_cache`; empty if it is not said."""


class Gap(NamedTuple):
    """From step `first` through `last`, a tensor holds only its bytes [start, stop)."""

    first: int
    last: int
    start: int = 0
    stop: int = 0


class Transfer(NamedTuple):
    """A tensor's bytes are moved out of its pool after one use, and back before the next."""

    tensor: str
    size: int
    last_use: int
    out: int
    """The last step at which it holds memory."""
    back: int
    """The first step at which it does again. If that is no later, it is of the next iteration."""
    next_use: int

    @property
    def steps(self) -> str:
        """In words."""
        later = "" if self.out < self.back else " of the next iteration"
        return f"out after step {self.out}, in at step {self.back}{later}"


class Trail(NamedTuple):
    """An output may overlap `input` if the *distance*, input offset - output offset, is allowed.

    The distance must lie from `least` through `most`, and be a multiple of `multiple`.
    """

    input: str
    least: int
    most: int = NO_LIMIT
    multiple: int = 1

    @property
    def is_plain(self) -> bool:
        """Whether every distance from `least` on will do."""
        return self.most == NO_LIMIT and self.multiple == 1

    @property
    def distances(self) -> str:
        """In words, such as `48 bytes or more`."""
        words = f"{self.least:,} to {bytes_text(self.most)}"
        if self.most == self.least:
            words = f"exactly {bytes_text(self.least)}"
        elif self.most == NO_LIMIT:
            words = f"{bytes_text(self.least)} or more"
        return words + (f", in multiples of {self.multiple:,}" if self.multiple > 1 else "")

    def allows(self, distance: int) -> bool:
        return self.least <= distance <= self.most and distance % self.multiple == 0


class PoolSpec(NamedTuple):
    """One address space, such as a bank of SRAM."""

    name: str = "default"
    capacity: int | None = None
    alignment: int | None = None
    pad_to: int = 1
    base: int = 0
    """The address of its first byte. Alignments are of addresses; offsets count from here."""


class TensorRequest(NamedTuple):
    """One tensor as declared. It has either `dims` or a `size` in bytes."""

    name: str
    dims: tuple[int, ...] | None = None
    size: int = 0
    dtype: DType | None = None
    """None leaves it to the default: a view's is its base's."""
    orders: Steps | None = None
    """Every step that needs the tensor, ascending. None if omitted, empty if never used."""
    lifespan: Lifespan = Lifespan.ITERATION
    place: Place | None = None
    alignment: int | None = None
    pad_to: int = 1
    offset: int | None = None
    """A pin, which every planner must honour."""
    stored_offset: int | None = None
    """Where a plan stored in a model file puts the tensor; most planners start afresh."""
    pools: tuple[str, ...] = ()
    """The pools it may go to, earlier preferred; empty means the first."""
    view_of: str | None = None
    start: int | tuple[int, ...] = 0
    in_place: str | None = None
    weight_gradient: bool = False
    reads: Steps = ()
    """Those of `orders` at which an operator reads it."""
    writes: Steps = ()
    """Those of `orders` at which it is written. If empty, the first order is the write."""
    busy: tuple[Window, ...] = ()
    """The ranges of steps throughout which a transfer or a body is at work on it."""
    is_input: bool = False
    held: str = ""
    """Why it lives from its first use to the window's end, such as "an output"; or empty."""
    continuous: bool = False
    """Whether every step from the first order to the last counts as a use, as in a trace."""
    padding: Padding = ()
    layout: str = "NHWC"
    """What the four `dims` of an image mean, in their order: NHWC or NCHW."""
    gaps: tuple[Gap, ...] = ()
    """Where several cover a step, it holds the bytes that any of them names."""
    trail: tuple[Trail, ...] = ()
    """The inputs that it may overlap while it is first written, as `Operator.trail` gives them."""
    held_from: int | None = None
    """The order at which a held tensor is not used, but its views or its base are first written."""
    role: Role = ""
    module: str = ""
    """The part of the model that it belongs to. Like `role`, this changes no plan."""
    strides: tuple[int, ...] = ()
    """For a view, its own elements per step along each dimension; 0 repeats them."""

    @property
    def element(self) -> DType:
        return self.dtype or (BYTE if self.dims is None else FLOAT32)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its dims; a tensor declared by size is a row of elements."""
        if self.dims is None:
            return (self.size * 8 // self.element.bits * self.element.block,)
        return self.dims

    @property
    def block_shape(self) -> tuple[int, ...]:
        """Its shape in the units that strides step over: elements, or a ggml type's blocks."""
        return self.element.in_blocks(self.shape)

    @property
    def padded_shape(self) -> tuple[int, ...]:
        if not self.padding:
            return self.shape
        return tuple(n + sum(pads) for n, pads in zip(self.shape, self.padding, strict=True))

    @property
    def nbytes(self) -> int:
        """With its padding."""
        dims = self.padded_shape if self.padding else self.dims
        return _bytes_of(dims, self.dtype, self.size)

    @property
    def natural_alignment(self) -> int:
        """The alignment that applies when neither it, its pool nor the spec names one."""
        return _alignment_of(self.dims, self.dtype)

    @property
    def parent(self) -> str | None:
        """The tensor whose bytes it lies in."""
        return self.in_place if self.view_of is None else self.view_of

    def extended(self, orders: Iterable[int] = (), lifespan: Lifespan | None = None) -> Self:
        """This request with more orders and a wider lifespan. Unmanaged stays unmanaged."""
        if lifespan == Lifespan.UNMANAGED and self.lifespan:
            raise InputError(
                f"{quoted(self.name)} takes pool memory, so it cannot be extended as 'unmanaged'",
                "Give 'unmanaged' where the tensor is declared, or extend with another lifespan.",
            )
        return self._replace(
            orders=as_steps((*(self.orders or ()), *orders)) or self.orders,
            lifespan=self.lifespan | lifespan if self.lifespan and lifespan else self.lifespan,
        )

    def fault(self, cause: str, remedy: str) -> Fault:
        return Fault(cause, remedy, self.place)


def as_steps(orders: Iterable[int]) -> Steps:
    return tuple(sorted(set(orders)))


def step_of(order: int, window: Window) -> int:
    """The step that an order stands for, be it a number or counted back from `END`."""
    return order if order < INT_LIMIT else max(window[1] - (END - order), 0)


Requests = Columns[TensorRequest]


def sizes_of(requests: Requests) -> Ints:
    """Each tensor's `nbytes`, or `INT_LIMIT` if that is less."""
    if isinstance(dims := requests.column("dims"), Sparse) and not dims.values:
        return requests.numbers("size")
    sizes = list(map(_bytes_of, dims, requests.column("dtype"), requests.column("size")))
    for i in requests.where("padding"):
        sizes[i] = requests[i].nbytes
    return integers(map(min, sizes, repeat(INT_LIMIT)) if max(sizes) > INT_LIMIT else sizes)


def natural_alignments_of(requests: Requests) -> Ints:
    if isinstance(dims := requests.column("dims"), Sparse) and not dims.values:
        return np.ones(len(requests), dtype=np.int64)
    return integers(map(_alignment_of, dims, requests.column("dtype")))


def _bytes_of(dims: Sequence[int] | None, dtype: DType | None, size: int) -> int:
    return size if dims is None else (dtype or FLOAT32).bytes_for(dims)


def _alignment_of(dims: Sequence[int] | None, dtype: DType | None) -> int:
    return 1 if dims is None else (dtype or FLOAT32).alignment
