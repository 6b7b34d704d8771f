"""What a planner is given: buffers as integers, in one address space."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memplan.core.errors import InputError, LimitError, StateError
from memplan.core.limits import INT_LIMIT
from memplan.core.limits import NO_LIMIT as NO_LIMIT
from memplan.planning.sections import Ints, Sections, find_sections
from memplan.planning.verifier import verify

UNPINNED = -1


class Pieces(NamedTuple):
    """Buffer `buffer[k]` holds its bytes [start[k], stop[k]) from step first[k] through last[k].

    A buffer that is listed holds nothing else. Its pieces lie within its size and its steps, may
    be empty, and do not overlap. The peak still counts its whole size.
    """

    buffer: Ints
    first: Ints
    last: Ints
    start: Ints
    stop: Ints

    def select(self, which: Ints | NDArray[np.bool_]) -> "Pieces":
        return Pieces(*(column[which] for column in self))


class Distances(NamedTuple):
    """Two buffers may overlap if their distance suits an entry.

    The distance is offset[input] - offset[output]. It must lie from `least` through `most`,
    and be a multiple of `multiple`.
    """

    output: Ints
    input: Ints
    least: Ints
    most: Ints
    multiple: Ints

    def select(self, which: Ints | NDArray[np.bool_]) -> "Distances":
        return Distances(*(column[which] for column in self))

    def shared_bytes(self, size: Ints) -> Ints:
        """The most bytes that each pair can share, which it does at the distance nearest to 0."""
        distance = np.clip(0, self.least, self.most)
        stop = np.minimum(size[self.output], distance + size[self.input])
        return np.asarray(stop - np.maximum(distance, 0))


class Problem:
    """Buffers to place, as read-only int64 arrays with one entry per buffer.

    Buffer i takes `size[i]` bytes from step `first[i]` through `last[i]`, both included. Its
    offset must be a multiple of `alignment[i]`, and must equal `pin[i]` unless that is -1.
    Stacking every buffer above the highest pin stays below 2^62, so planners cannot overflow.

    With `pieces` some buffers hold only part of that, and with `distances` some pairs may overlap.
    With a `base`, it is the address base + offset that must be aligned.
    """

    first: Ints
    last: Ints
    size: Ints
    alignment: Ints
    pin: Ints
    weight_gradient: NDArray[np.bool_]
    depth: Ints
    """How many bodies of branches and loops each buffer lies in, if the planner's policy asks."""
    pieces: Pieces | None
    distances: Distances | None
    base: int

    def __init__(
        self,
        first: ArrayLike,
        last: ArrayLike,
        size: ArrayLike,
        alignment: ArrayLike = 1,
        pin: ArrayLike = UNPINNED,
        weight_gradient: ArrayLike = False,
        depth: ArrayLike = 0,
        *,
        pieces: Pieces | None = None,
        distances: Distances | None = None,
        base: int = 0,
    ) -> None:
        sizes = whole_numbers("size", size, None, 0)
        count = len(sizes)
        flags = whole_numbers("weight_gradient", weight_gradient, count, 0).astype(bool)
        flags.flags.writeable = False
        vars(self).update(
            first=whole_numbers("first", first, count, 0),
            last=whole_numbers("last", last, count, 0),
            size=sizes,
            alignment=whole_numbers("alignment", alignment, count, 1),
            pin=whole_numbers("pin", pin, count, UNPINNED),
            weight_gradient=flags,
            depth=whole_numbers("depth", depth, count, 0),
            base=_checked_base(base),
        )
        self._check()
        vars(self).update(
            pieces=None if pieces is None else _checked_pieces(self, pieces),
            distances=None if distances is None else _checked_distances(self, distances),
        )

    @classmethod
    def unchecked(cls, *columns: Ints) -> Self:
        """From the first five columns, if they were derived from a problem that was checked."""
        problem, count = cls.__new__(cls), len(columns[0])
        arrays = [np.array(column, dtype=np.int64) for column in columns]
        arrays += np.zeros(count, dtype=bool), np.zeros(count, dtype=np.int64)
        for array in arrays:
            array.flags.writeable = False
        names = "first", "last", "size", "alignment", "pin", "weight_gradient", "depth"
        vars(problem).update(zip(names, arrays, strict=True), pieces=None, distances=None, base=0)
        return problem

    def _check(self) -> None:
        if (backwards := np.flatnonzero(self.last < self.first)).size:
            i = backwards[0]
            raise InputError(
                f"buffer {i} has last step {self.last[i]}, before its first, {self.first[i]}",
                "Both steps are included: a buffer that lives for one step has last == first.",
            )
        reach = self.size + (self.alignment - 1)
        stacked = (int((reach >> 32).sum()) << 32) + int((reach & 0xFFFFFFFF).sum())
        if stacked + int(self.pin.max(initial=0)) + self.base >= INT_LIMIT:
            raise LimitError(
                "sizes, alignments and pins add up to 2^62 bytes or more",
                "Check the largest sizes and offsets for a slip.",
            )

    def __len__(self) -> int:
        return len(self.size)

    def __setattr__(self, name: str, value: object) -> None:
        raise StateError("a Problem cannot be changed", "Make a new one.")

    def select(self, which: Ints | NDArray[np.bool_]) -> Self:
        """The problem of just these buffers, given as indices or as a mask."""
        columns = [column[which] for column in self.columns]
        pieces, distances = self.pieces, self.distances
        if not self.is_plain:
            number = np.full(len(self), -1)
            number[which] = np.arange(len(columns[0]))
            if pieces is not None:
                pieces = pieces._replace(buffer=number[pieces.buffer])
                pieces = pieces.select(pieces.buffer >= 0)
            if distances is not None:
                distances = Distances(
                    number[distances.output], number[distances.input], *distances[2:]
                )
                distances = distances.select((distances.output >= 0) & (distances.input >= 0))
        return type(self)(*columns, pieces=pieces, distances=distances, base=self.base)

    def whole(self) -> Self:
        """Without pieces and distances. A layout that is safe for that is safe for this."""
        return self if self.is_plain else type(self)(*self.columns, base=self.base)

    @property
    def columns(self) -> tuple[Ints, Ints, Ints, Ints, Ints, NDArray[np.bool_], Ints]:
        """The arrays with one entry per buffer, in the order of the arguments."""
        placing = self.first, self.last, self.size, self.alignment, self.pin
        return *placing, self.weight_gradient, self.depth

    @property
    def is_plain(self) -> bool:
        """Is every buffer one rectangle that no other may overlap?"""
        return self.pieces is None and self.distances is None

    @property
    def lowest(self) -> Ints:
        """Per buffer, its pin or else its first aligned offset."""
        return np.where(self.pin == UNPINNED, -self.base % self.alignment, self.pin)

    @property
    def grain(self) -> Ints:
        """Per buffer, what its address is a multiple of: the alignment, unless a pin breaks it."""
        grain: Ints = np.gcd(self.alignment, self.base + self.lowest)
        return grain

    @cached_property
    def rectangles(self) -> Pieces:
        """The pieces of every buffer, in the order of the buffers. A whole buffer has one."""
        numbers = np.arange(len(self))
        whole = Pieces(numbers, self.first, self.last, np.zeros_like(numbers), self.size)
        if self.pieces is None:
            return whole
        unlisted = whole.select(np.bincount(self.pieces.buffer, minlength=len(self)) == 0)
        every = Pieces(*map(np.concatenate, zip(unlisted, self.pieces, strict=True)))
        return every.select(np.argsort(every.buffer, kind="stable"))

    def peak_of(self, offsets: Ints) -> int:
        """The largest offset + size."""
        return int((offsets + self.size).max(initial=0))

    @cached_property
    def sections(self) -> Sections:
        """The sections of the whole buffers, ignoring pieces."""
        return find_sections(self.first, self.last, self.size)

    @cached_property
    def live_bytes(self) -> int:
        """The most bytes live at one step. Bytes that a distance lets two share count twice."""
        if self.pieces is None:
            return int(self.sections.load.max(initial=0))
        _, first, last, start, stop = self.rectangles
        return int(find_sections(first, last, stop - start).load.max(initial=0))


def _checked_base(base: object) -> int:
    if not isinstance(base, int | np.integer) or not 0 <= base < INT_LIMIT:
        raise InputError(f"the base is {base!r}", "Give an address from 0 to below 2^62.")
    return int(base)


def _checked_pieces(problem: Problem, given: Pieces) -> Pieces | None:
    buffer = buffer_numbers("pieces.buffer", given.buffer, None, len(problem))
    first, last, start, stop = (
        whole_numbers(f"pieces.{name}", getattr(given, name), len(buffer), 0)
        for name in Pieces._fields[1:]
    )
    outside = (first < problem.first[buffer]) | (last > problem.last[buffer])
    outside |= (last < first) | (stop < start) | (stop > problem.size[buffer])
    if outside.any():
        i = buffer[k := outside.argmax()]
        raise InputError(
            f"buffer {i} has a piece of bytes [{start[k]}, {stop[k]}) "
            f"at steps {first[k]} to {last[k]}",
            f"Give ascending ranges within its {problem.size[i]} bytes "
            f"and its steps {problem.first[i]} to {problem.last[i]}.",
        )
    end_to_end = (np.cumsum(problem.size) - problem.size)[buffer] + start
    if overlaps := verify(first, last, stop - start, np.ones_like(stop), end_to_end).overlaps:
        raise InputError(
            f"two pieces of buffer {buffer[overlaps[0].a]} overlap at step {overlaps[0].steps[0]}",
            "List each byte of a buffer once per step.",
        )
    return Pieces(buffer, first, last, start, stop) if len(buffer) else None


def _checked_distances(problem: Problem, given: Distances) -> Distances | None:
    output = buffer_numbers("distances.output", given.output, None, len(problem))
    checked = Distances(
        output,
        buffer_numbers("distances.input", given.input, len(output), len(problem)),
        whole_numbers("distances.least", given.least, len(output), -NO_LIMIT),
        whole_numbers("distances.most", given.most, len(output), -NO_LIMIT),
        whole_numbers("distances.multiple", given.multiple, len(output), 1),
    )
    if (same := output == checked.input).any():
        raise InputError(
            f"buffer {output[same.argmax()]} is given a distance from itself",
            "Name two different buffers, the output and then the input.",
        )
    if (backwards := checked.most < checked.least).any():
        k = backwards.argmax()
        raise InputError(
            f"distance {k} is at least {checked.least[k]} and at most {checked.most[k]}",
            "Give the smaller number as 'least'.",
        )
    return checked if len(output) else None


def buffer_numbers(name: str, values: ArrayLike, count: int | None, buffers: int) -> Ints:
    """Like `whole_numbers`, for indices into so many buffers."""
    numbers = whole_numbers(name, values, count, 0)
    if (unknown := numbers >= buffers).any():
        k = unknown.argmax()
        raise InputError(
            f"{name}[{k}] is {numbers[k]}, and there is no such buffer",
            f"Buffers are numbered from 0: use a number below {buffers}.",
        )
    return numbers


def whole_numbers(name: str, values: ArrayLike, count: int | None, least: int) -> Ints:
    """A checked, read-only int64 copy of `values`. One value stands for `count` equal ones."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.empty((0, 0))
    if array.ndim == 0 and count is not None:
        array = np.broadcast_to(array, count)
    if array.ndim != 1 or count not in (None, len(array)):
        raise InputError(
            f"'{name}' has shape {array.shape}", "Give a flat array with one entry per buffer."
        )
    if array.size and (array.dtype.kind not in "iub" or int(array.max()) >= INT_LIMIT):
        raise InputError(
            f"'{name}' holds values that are not integers below 2^62",
            "Give an array of an integer type.",
        )
    if array.size and int(array.min()) < least:
        i = int(array.argmin())
        raise InputError(f"{name}[{i}] is {array[i]}", f"Use {least} or more.")
    array = array.astype(np.int64)
    array.flags.writeable = False
    return array
