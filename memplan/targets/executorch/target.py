"""ExecuTorch as a target.

Its arena is the buffers that the program asks the caller for, and the scratch that delegates state.
"""

from collections.abc import Container, Iterator, Mapping, Sequence

from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.core.text import listed, printable
from memplan.core.units import format_exact
from memplan.formats.pte import kernels
from memplan.formats.pte.layout import with_shared_buffers
from memplan.formats.pte.reader import Parsed, parsed_of
from memplan.formats.pte.writer import parsed_for_writing
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.spec.tensors import PoolSpec
from memplan.targets.base import OutputCheck, TargetOptions
from memplan.targets.executorch.interpreter import compare_outputs
from memplan.targets.model import ModelTarget
from memplan.targets.usage import ARENA, UNMANAGED, Usage, pool_part


class ExecuTorch(ModelTarget):
    title = "ExecuTorch"
    planner = "stored"
    scope = "in ExecuTorch's planned memory"
    export_command = "memplan export --to pte"
    states_arena = True

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        if options.measure:
            cause = "--measure is for TFLite models; an ExecuTorch program states its arena"
            raise InputError(cause, "Drop it.", spec.place)
        assert spec.source
        self._source, self._parsed = spec.source, parsed_of(spec.source)
        self._memories = {memory.pool: memory for memory in self._parsed.memories}
        self._unplanned_bytes = self._parsed.program.delegate_scratch_bytes + (options.reserve or 0)
        self.not_in_peak = tuple(_not_counted(self._parsed))

    @property
    def parts(self) -> Sequence[str]:
        """A program with one buffer has only the arena."""
        return [ARENA, *super().parts] if len(self._memories) > 1 else [ARENA]

    def overheads(self, pool: PoolSpec) -> Mapping[str, int]:
        padding = self._memories[pool.name].padding if self._memories else 0
        return {ARENA: self._unplanned_bytes + padding, pool_part(pool.name): padding}

    def as_loaded(self, layout: TensorLayout) -> TensorLayout:
        return with_shared_buffers(self._parsed, layout)

    def usage(self, layout: TensorLayout, strip: bool = False) -> Usage:
        return self._usage_for([pool.peak_bytes for pool in layout.pools])

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        return self._usage(layout.peak_bytes, [m.stored_bytes for m in self._memories.values()])

    def least_usage(self, layout: TensorLayout) -> Usage:
        return self._usage_for([pool.lower_bound_bytes for pool in layout.pools])

    def _usage_for(self, peaks: Sequence[int]) -> Usage:
        pairs = zip(self._memories.values(), peaks, strict=False)
        return self._usage(sum(peaks), [memory.size_for(peak) for memory, peak in pairs])

    def _usage(self, peak: int, sizes: Sequence[int]) -> Usage:
        total = sum(sizes) + self._unplanned_bytes
        every = {ARENA: total, **dict(zip(map(pool_part, self._memories), sizes, strict=True))}
        parts = {part: every[part] for part in self.parts} | {UNMANAGED: self.unmanaged_bytes}
        return Usage(parts, total, peak, self.not_in_peak, reserve=self.options.reserve)

    def check(self, needs_whole_arena: bool) -> None:
        if needs_whole_arena and self.spec.window is not None:
            cause = "the arena must hold every step, and --window plans only some"
            raise InputError(cause, "Drop either --window or the budget.", self.spec.place)

    def require_writable(self) -> None:
        parsed_for_writing(self.spec)

    def cautions(self, passes: Container[str]) -> Iterator[tuple[str, str]]:
        if size := self._parsed.program.delegate_scratch_bytes:
            yield (
                "Scratch",
                f"{format_exact(size)} of the arena is a delegate's scratch, and cannot shrink",
            )

    def compare_outputs(
        self, written: Source, passes: Container[str], reuse_io: bool, rewritten: Spec
    ) -> OutputCheck:
        return compare_outputs(self._source, written.chunks, feeds_back=not reuse_io)


def _not_counted(parsed: Parsed) -> Iterator[str]:
    calls = parsed.program.calls
    delegates = {
        printable(call.name): None
        for call in calls
        if call.kind == "delegate" and (not call.ethos_u or call.ethos_u.scratch_bytes is None)
    }
    if delegates:
        yield f"the memory that the delegate {listed(list(delegates))} allocates itself"
    if any(call.ethos_u and call.ethos_u.may_use_dedicated_sram for call in calls):
        yield "the Ethos-U's dedicated SRAM"
    if any(s.tensor.location is None for each in parsed.methods for s in each.flow.storages):
        yield "the tensors whose memory the caller gives"
    if any(call.kind == "kernel" and call.name not in kernels.CORTEX_M for call in calls):
        yield "kernel scratch"
    yield "the method allocator's pool"
