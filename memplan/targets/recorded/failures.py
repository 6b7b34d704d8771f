"""Why a request for memory failed, and what to do about it."""

from typing import Literal

from memplan.core.text import counted
from memplan.core.units import format_bytes, format_exact
from memplan.spec.recording import FailedRequest, RecordedDevice

Cause = Literal["tensors", "fragmentation", "limit"]

_DRIVER_SLACK = 64 << 20
"""The allocator rounds a request up to as much as 20 MiB, and the driver keeps some for itself."""


def cause_of(failure: FailedRequest) -> Cause:
    """It is fragmentation if enough bytes were free in all, though not in one piece."""
    request, free = failure.requested_bytes, failure.device_free_bytes or 0
    if _unused_bytes(failure) + (free if free < request else 0) >= request:
        return "fragmentation"
    return "limit" if free >= request + _DRIVER_SLACK else "tensors"


def _unused_bytes(failure: FailedRequest) -> int:
    return max((failure.reserved_bytes or 0) - failure.live_bytes, 0)


def what_failed(pool: str, device: RecordedDevice) -> str:
    """Of a device's failures, the last one is told."""
    *earlier, failure = device.failures
    where = failure.module if failure.module.startswith("(") else f"at {failure.module}"
    words = f"A request for {format_exact(failure.requested_bytes)} on {pool} failed {where}"
    words += f", at step {failure.step}."
    if earlier:
        words += f" {counted(len(earlier), 'request')} had failed before it."
    return words if failure.is_fatal else f"{words} The program went on."


def why_it_failed(failure: FailedRequest) -> str:
    held = f"{format_bytes(failure.live_bytes)} was live"
    if failure.reserved_bytes is not None:
        held += f", {format_bytes(_unused_bytes(failure))} more was reserved but unused"
    if failure.device_free_bytes is not None:
        held += f", and the device had {format_bytes(failure.device_free_bytes)} free"
    return {
        "tensors": f"The tensors did not fit: {held}.",
        "fragmentation": f"Fragmentation left no free block that large: {held}.",
        "limit": f"The device had room, so a limit on the process refused it: {held}.",
    }[cause_of(failure)]


def remedy(device: RecordedDevice) -> str:
    failure = device.failures[-1]
    cause, unused = cause_of(failure), format_bytes(_unused_bytes(failure))
    if cause == "limit":
        return "Look for set_per_process_memory_fraction(), or a quota on a shared GPU."
    if cause == "tensors":
        return (
            "Make this request smaller, or keep less alive at that step, as with a smaller batch."
        )
    if device.has_expandable_segments:
        words = "Expandable segments are on already, so keep less alive at that step."
    else:
        words = f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may recover up to {unused}."
    if device.caches > 1:
        words += (
            f" Note that {device.caches} streams or private pools hold memory, and each reuses "
            "only its own."
        )
    return words
