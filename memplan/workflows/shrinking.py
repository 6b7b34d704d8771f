"""A `Shrinking`: the result of `shrink`, or of the export of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memplan.analysis.result import Analysis, Diagnostic
from memplan.targets.base import OutputCheck
from memplan.workflows.writing import Content


class KeptStep(NamedTuple):
    name: str
    bytes: int
    """The arena, or else the peak, with this step and those that were kept before it."""
    cost: str | None = None
    instructions: int | None = None
    """The estimate for one inference after this step, if the device's kernels have one."""


@dataclass(frozen=True, eq=False)
class Shrinking:
    """What `shrink` found. The figures are of the whole arena where that is known."""

    name: str
    before_bytes: int
    before_instructions: int | None
    content: Content = field(repr=False)
    analysis: Analysis
    """The analysis of the result."""
    outputs: OutputCheck
    steps: Sequence[KeptStep] = ()
    dropped: Sequence[str] = ()
    """The steps that were tried and not kept."""
    objections: Sequence[tuple[str, str]] = ()
    """Those of them that would gain, each with the reason for leaving it out."""
    further: Sequence[tuple[str, int]] = ()
    """Options that were not given, each with the figure that it would reach."""
    hints: Sequence[str] = ()
    """What was not tried, in words that name the options for it."""
    cautions: Sequence[tuple[str, str]] = ()
    """What the user should know of the result, by subject."""
    lacks_plan: bool = False
    """Whether a plan had to be written, and none could be."""
    written: Sequence[str] = ()
    """The paths of the files that `shrink` saved."""

    @property
    def after_bytes(self) -> int:
        return self.steps[-1].bytes if self.steps else self.before_bytes

    @property
    def after_instructions(self) -> int | None:
        return self.steps[-1].instructions if self.steps else self.before_instructions

    @property
    def data(self) -> bytes:
        """The result, in the input's format."""
        return bytes(self.content)

    @property
    def verified(self) -> bool:
        """Whether the result was checked: a spec's layout, or a model's outputs."""
        return self.outputs.is_verified

    @property
    def checks(self) -> str:
        """Words for what was checked, or why not."""
        return self.outputs.words

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.analysis.diagnostics if found.severity == "error"]

    @property
    def passed(self) -> bool:
        """Whether the result is safe, and within every limit."""
        return not self.errors and not self.lacks_plan
