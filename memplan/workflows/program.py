"""An ExecuTorch program with a new plan, tested in the real runtime if that is installed."""

from typing import NamedTuple

from memplan.analysis.result import Analysis
from memplan.core.errors import UnsafeLayoutError
from memplan.core.files import Chunks
from memplan.devices.executorch.interpreter import CALLS, compare_outputs
from memplan.formats.pte.writer import write


class ProgramExport(NamedTuple):
    data: Chunks
    is_compared: bool
    outcome: str
    """Words for what is known of its outputs."""


def export_program(analysis: Analysis) -> ProgramExport:
    data = write(analysis.spec, analysis.for_export())
    assert analysis.spec.source
    comparison = compare_outputs(analysis.spec.source, data)
    if comparison.is_identical is False:
        raise UnsafeLayoutError(
            f"{comparison.why}, so it was not written",
            "Try it without in-place operators, and report this with the program.",
            analysis.spec.place,
        )
    if comparison.is_identical:
        return ProgramExport(
            data, True, f"identical in ExecuTorch over {CALLS} calls of each method"
        )
    return ProgramExport(data, False, f"not compared: {comparison.why}")
