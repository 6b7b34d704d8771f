"""What `shrink` found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.analysis.result import Analysis, Diagnostic
from memplan.core.files import Chunks
from memplan.workflows.pipeline import Attempt
from memplan.workflows.shrink.ladder import Ladder, Stage


class ShrinkStep(NamedTuple):
    name: str
    bytes: int
    """The figure with this step and those kept before it."""
    cost: str | None = None


@dataclass(frozen=True, eq=False)
class Shrinking:
    """What `shrink` found. The figures are of the whole arena where that is known."""

    name: str
    before_bytes: int
    after_bytes: int
    steps: Sequence[ShrinkStep]
    """Those that were kept."""
    dropped: Sequence[str]
    """The steps that were tried and gained nothing."""
    content: bytes | Chunks = field(repr=False)
    analysis: Analysis
    """Of the result."""
    verified: bool
    """Whether the result was checked: its layout, and for a model its outputs too."""
    checks: str
    """Words for what was checked, or why not."""
    untried: Sequence[str] = ()
    """Options that would let more steps be tried."""
    blocked: Sequence[str] = ()
    """Those of `dropped` that do gain, but exceed another limit, such as the flash."""

    @property
    def data(self) -> bytes:
        """The result, in the input's format."""
        return bytes(self.content)

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.analysis.diagnostics if found.severity == "error"]

    @property
    def passed(self) -> bool:
        """Whether the result is safe, and within every limit."""
        return not self.errors


def result(
    ladder: Ladder,
    before: Attempt,
    stages: Sequence[Stage],
    data: bytes | Chunks,
    analysis: Analysis,
    verified: bool,
    checks: str,
) -> Shrinking:
    steps = [ShrinkStep(stage.step, stage.attempt.bytes, stage.cost) for stage in stages]
    after = analysis.needed_bytes if steps else before.bytes
    if steps:
        steps[-1] = steps[-1]._replace(bytes=after)
    figures = analysis.name, before.bytes, after, steps, ladder.dropped
    return Shrinking(*figures, data, analysis, verified, checks, blocked=ladder.blocked)
