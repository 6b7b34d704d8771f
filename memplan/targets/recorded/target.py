"""The target of a recording. The allocator follows no plan, so limits hold for what it took."""

from collections.abc import Mapping, Sequence

from memplan.passes.step import PLAN, Step
from memplan.pool.layout import TensorLayout
from memplan.spec.model import OUT_OF_MEMORY, Note
from memplan.spec.recording import RecordedDevice
from memplan.targets.base import Target
from memplan.targets.recorded import failures
from memplan.targets.usage import Budget, Limits, Usage


class RecordedAllocator(Target):
    planning_effort = 0.02
    """A plan only shows how little a static layout would need, so a brief search will do."""

    @property
    def findings(self) -> Sequence[Note]:
        return [_failure_note(*each) for each in self.spec.recording.items() if each[1].failures]

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        devices = self.spec.recording
        needs = {p.name: _needed_bytes(devices[p.name], p.live_bytes) for p in layout.pools}
        return Usage.of_pools(needs, self.unmanaged_bytes)._replace(
            peak_bytes=layout.peak_bytes, is_recorded=True
        )

    def least_usage(self, layout: TensorLayout) -> Usage:
        """What an allocator that wasted nothing would need."""
        needs = {pool.name: pool.live_bytes for pool in layout.pools}
        for name, device in self.spec.recording.items():
            if failure := device.fatal_failure:
                needs[name] = max(needs[name], failure.live_bytes + failure.requested_bytes)
        return Usage.of_pools(needs, self.unmanaged_bytes)

    def limits(self, budget: Budget | None) -> Limits:
        """A budget that names no device is for each accelerator."""
        names = [name for name in self.spec.recording if name != "cpu"]
        if names and budget is not None and not isinstance(budget, Mapping):
            budget = dict.fromkeys(names, budget)
        return super().limits(budget)

    @property
    def steps(self) -> list[Step]:
        return [PLAN]


def _needed_bytes(device: RecordedDevice, live_bytes: int) -> int:
    """The most that was reserved, and what the request that ended the run would have added."""
    needs = [live_bytes, device.most_reserved_bytes or 0]
    if failure := device.fatal_failure:
        needs.append((failure.reserved_bytes or failure.live_bytes) + failure.requested_bytes)
    return max(needs)


def _failure_note(pool: str, device: RecordedDevice) -> Note:
    why = failures.why_it_failed(device.failures[-1])
    message = f"{failures.what_failed(pool, device)} {why} {failures.remedy(device)}"
    return Note(OUT_OF_MEMORY if device.fatal_failure else "failed-request", "warning", message)
