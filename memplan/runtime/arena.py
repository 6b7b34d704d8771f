"""Arenas: the blocks of real memory that plans are laid out in."""

from collections.abc import Sequence

import numpy as np

from memplan.core.errors import InputError, LimitError, suggest
from memplan.core.text import quoted
from memplan.core.units import format_exact
from memplan.runtime.capacity import REMEDY, require_host_memory
from memplan.runtime.elements import Bytes

BACKENDS = ("host", "opencl")
ALIGNMENT = 64
"""Of all storage that memplan allocates, at the least."""


def aligned_bytes(size: int, alignment: int = ALIGNMENT) -> Bytes:
    """Zeroed bytes. They are freed when the last array over them goes."""
    try:
        block = np.zeros(size + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise LimitError(f"the system refused {format_exact(size)} of memory", REMEDY) from None
    start = -block.ctypes.data % alignment
    return block[start : start + size]


class Arena:
    """An arena in host memory. `host` holds its bytes between `map` and `unmap`, which nest.

    `buffer` is the memory as its back end knows it.
    """

    on_device = False

    def __init__(self, size: int, alignment: int) -> None:
        self.host = aligned_bytes(size, alignment)
        self.buffer: object = self.host

    def map(self, start: int, stop: int) -> None:
        """Make these bytes of `host` current."""

    def unmap(self) -> None:
        """End one `map`."""


def make_arenas(backend: str, blocks: Sequence[tuple[int, int]], spare: int = 0) -> list[Arena]:
    """An arena for each (size, alignment), provided that all fit with `spare` bytes left over."""
    if backend not in BACKENDS:
        raise InputError(
            f"unknown back end {quoted(str(backend))}", suggest(str(backend), BACKENDS)
        )
    require_host_memory(sum(size + alignment - ALIGNMENT for size, alignment in blocks) + spare)
    if backend == "host":
        return [Arena(*block) for block in blocks]
    from memplan.runtime.opencl import device_arenas

    return list(device_arenas(blocks))
