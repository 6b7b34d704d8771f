"""What a recording of an allocator tells besides the sizes and lifetimes of its blocks."""

from collections.abc import Mapping
from typing import NamedTuple

BEFORE = 0
"""The step of a recording at which the blocks that existed before it begin."""
PARTIAL_RECORDING = "partial-recording"
"""The code of a note on something that a recording does not tell."""


class FailedRequest(NamedTuple):
    """An out-of-memory error, with the state of its device at that moment."""

    step: int
    module: str
    """The line that asked for the memory."""
    requested_bytes: int
    live_bytes: int
    reserved_bytes: int | None
    device_free_bytes: int | None
    """What the driver had left, outside the allocator. A profiler trace does not say."""
    is_fatal: bool
    """Whether the device made no allocation after it."""


class RecordedDevice(NamedTuple):
    """The figures for reserved memory are None for an allocator with no cache, as on a CPU."""

    before_bytes: int
    """What was live when the recording began."""
    reserved_bytes: int | None
    """What the allocator held of the device's memory when the recording ended."""
    most_reserved_bytes: int | None
    failures: tuple[FailedRequest, ...] = ()
    has_expandable_segments: bool = False
    caches: int = 1
    """How many streams and private pools have segments. Each reuses only its own."""

    @property
    def fatal_failure(self) -> FailedRequest | None:
        return self.failures[-1] if self.failures and self.failures[-1].is_fatal else None


Recording = Mapping[str, RecordedDevice]
"""By the name of the device's pool."""
