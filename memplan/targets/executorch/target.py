"""ExecuTorch as a target.

Its arena is the buffers that the program asks the caller for, and the scratch that delegates state.
"""

from collections.abc import Container, Iterator

from memplan.core.files import Source
from memplan.core.text import listed, printable
from memplan.core.units import format_exact
from memplan.formats.pte import kernels
from memplan.formats.pte.layout import with_shared_buffers
from memplan.formats.pte.reader import Parsed, parsed_of
from memplan.formats.pte.writer import parsed_for_writing
from memplan.pool.layout import TensorLayout
from memplan.spec.model import Spec
from memplan.targets.base import OutputCheck, TargetOptions
from memplan.targets.executorch.interpreter import compare_outputs
from memplan.targets.stated_arena import StatedArenaTarget
from memplan.targets.usage import Usage


class ExecuTorch(StatedArenaTarget):
    title = "ExecuTorch"
    planner = "stored"
    scope = "in ExecuTorch's planned memory"
    export_command = "memplan export --to pte"

    def __init__(self, spec: Spec, options: TargetOptions) -> None:
        super().__init__(spec, options)
        assert spec.source
        self._source, self._parsed = spec.source, parsed_of(spec.source)
        self._memories = {memory.pool: memory for memory in self._parsed.memories}
        self.unplanned_bytes += self._parsed.program.delegate_scratch_bytes
        self.not_in_peak = tuple(_not_counted(self._parsed))

    def padding_of(self, pool: str) -> int:
        return self._memories[pool].padding if self._memories else 0

    def size_of(self, pool: str, peak: int) -> int:
        return self._memories[pool].size_for(peak) if self._memories else 0

    def as_loaded(self, layout: TensorLayout) -> TensorLayout:
        return with_shared_buffers(self._parsed, layout)

    def usage_as_is(self, layout: TensorLayout) -> Usage:
        sizes = {pool: memory.stored_bytes for pool, memory in self._memories.items()}
        return self.usage_of(sizes, layout.peak_bytes)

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
