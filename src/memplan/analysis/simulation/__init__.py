"""Trying a plan on real memory: write a pattern to each tensor, and check it at every later use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memplan.analysis.result import Analysis
from memplan.analysis.simulation.findings import findings
from memplan.analysis.simulation.script import Script
from memplan.analysis.simulation.walk import Corruption, Walk
from memplan.core.errors import InputError
from memplan.pool.storage import allocate_arenas


@dataclass(frozen=True, eq=False)
class Simulation:
    """What a run on real memory found, named as in the JSON report."""

    analysis: Analysis
    """The one that was simulated, with the run's findings first among its diagnostics."""
    backend: str
    clean: bool
    """Whether every tensor had memory, and held its pattern at every use."""
    corruptions: Sequence[Corruption]
    stopped_early: bool
    """Whether the run ended at its limit of corruptions, so that there may be more."""
    iterations: int
    writes: int
    checks: int
    bytes_written: int
    bytes_checked: int

    @property
    def passed(self) -> bool:
        """Whether there is no finding, from the run, the verifier or a capacity."""
        return self.analysis.passed


def simulate(analysis: Analysis, backend: str = "host") -> Simulation:
    """Allocate the plan's arenas on "host" or "opencl", and walk its steps."""
    if not isinstance(analysis, Analysis):
        raise InputError(
            f"{analysis!r} is not an Analysis", "Pass what memplan.analyze(spec) returns."
        )
    layout = analysis.layout
    script = Script(layout.groups, layout.window)
    walk = Walk(layout, script, allocate_arenas(layout, backend, script.piecemeal_bytes))
    walk.run()
    found = list(findings(analysis, walk))
    return Simulation(
        replace(analysis, diagnostics=[*found, *analysis.diagnostics]),
        backend,
        not found,
        walk.corruptions,
        walk.stopped_early,
        walk.iterations,
        walk.writes,
        walk.checks,
        walk.bytes_written,
        walk.bytes_checked,
    )
