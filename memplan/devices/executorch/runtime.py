"""ExecuTorch as a `Runtime`. Its arena is the buffers that the program asks the caller for."""

from collections.abc import Sequence

from memplan.core.errors import InputError
from memplan.core.text import listed, printable
from memplan.devices.runtime import ArenaOptions, ArenaSize, Measurement, Runtime, pool_part
from memplan.formats.pte.reader import delegates_of, parsed_of
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec


class ExecuTorch(Runtime):
    title = "ExecuTorch"
    planner = "stored"
    export_command = "memplan export --to pte"
    is_told = True

    def __init__(self, spec: Spec, options: ArenaOptions) -> None:
        super().__init__(spec, options)
        if options.measure:
            cause = "--measure is for TFLite models; an ExecuTorch program tells its arena"
            raise InputError(cause, "Drop it.", spec.place)
        assert spec.source
        parsed = parsed_of(spec.source)
        self._memories = parsed.memories
        delegates = [printable(name) for name in delegates_of(parsed.program)]
        self.not_in_arena = (
            *([f"the own memory of the delegate {listed(delegates)}"] if delegates else []),
            "kernel scratch",
            "the runtime's structures",
        )

    def measure(self, layout: TensorLayout | None) -> Measurement:
        raise AssertionError("--measure is refused")

    @property
    def scope(self) -> str:
        return "in ExecuTorch's planned memory"

    @property
    def fixed_bytes(self) -> int:
        return (self.options.reserve or 0) + sum(memory.padding for memory in self._memories[:1])

    def tensor_bytes(self, layout: TensorLayout) -> int:
        return layout.peak_bytes

    def size_of(self, layout: TensorLayout, measured: Measurement | None) -> ArenaSize:
        return self._size_for([pool.peak_bytes for pool in layout.pools])

    def size_as_is(self, layout: TensorLayout) -> ArenaSize:
        return self._size(layout.peak_bytes, [memory.stored_bytes for memory in self._memories])

    def least(self, layout: TensorLayout, planned: ArenaSize) -> ArenaSize:
        return self._size_for([pool.lower_bound_bytes for pool in layout.pools])

    def _size_for(self, peaks: Sequence[int]) -> ArenaSize:
        pairs = zip(self._memories, peaks, strict=False)
        return self._size(sum(peaks), [memory.size_for(peak) for memory, peak in pairs])

    def _size(self, peak: int, sizes: Sequence[int]) -> ArenaSize:
        parts = {pool_part(m.pool): size for m, size in zip(self._memories, sizes, strict=True)}
        return ArenaSize(peak, None, sum(sizes) + (self.options.reserve or 0), parts)

    def check(self, has_budget: bool) -> None:
        if has_budget and self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            raise InputError(cause, "Drop --window, or the budget.", self.spec.place)
