"""What a planner is given: buffers as integers, in one address space."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memplan.core.errors import InputError, LimitError, StateError
from memplan.core.limits import INT_LIMIT
from memplan.planning.sections import Ints, Sections, find_sections

UNPINNED = -1


class Problem:
    """Buffers to place, as read-only int64 arrays with one entry per buffer.

    Buffer i takes `size[i]` bytes from step `first[i]` through `last[i]`, both included. Its
    offset must be a multiple of `alignment[i]`, and must equal `pin[i]` unless that is -1.
    Stacking every buffer above the highest pin stays below 2^62, so planners cannot overflow.
    """

    first: Ints
    last: Ints
    size: Ints
    alignment: Ints
    pin: Ints
    weight_gradient: NDArray[np.bool_]

    def __init__(
        self,
        first: ArrayLike,
        last: ArrayLike,
        size: ArrayLike,
        alignment: ArrayLike = 1,
        pin: ArrayLike = UNPINNED,
        weight_gradient: ArrayLike = False,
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
        )
        self._check()

    def _check(self) -> None:
        if (backwards := np.flatnonzero(self.last < self.first)).size:
            i = backwards[0]
            raise InputError(
                f"buffer {i} has last step {self.last[i]}, before its first, {self.first[i]}",
                "Both steps are included: a buffer that lives for one step has last == first.",
            )
        reach = self.size + (self.alignment - 1)
        stacked = (int((reach >> 32).sum()) << 32) + int((reach & 0xFFFFFFFF).sum())
        if stacked + int(self.pin.max(initial=0)) >= INT_LIMIT:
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
        columns = self.first, self.last, self.size, self.alignment, self.pin, self.weight_gradient
        return type(self)(*(column[which] for column in columns))

    def peak_of(self, offsets: Ints) -> int:
        """The largest offset + size."""
        return int((offsets + self.size).max(initial=0))

    @cached_property
    def sections(self) -> Sections:
        return find_sections(self.first, self.last, self.size)

    @cached_property
    def live_bytes(self) -> int:
        """The most bytes live at one step."""
        return int(self.sections.load.max(initial=0))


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
