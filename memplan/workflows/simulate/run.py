"""Write a pattern to each tensor, check it at every later use, and report what was corrupted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from memplan.analysis.result import Analysis, Diagnostic
from memplan.analysis.wording import cut, step_label
from memplan.core.errors import InputError
from memplan.core.text import counted, quoted
from memplan.pool.storage import allocate_arenas
from memplan.workflows.simulate.script import Script
from memplan.workflows.simulate.walk import Corruption, Walk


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
    overlapped_writes: int = 0
    """Outputs that were written over an input while it was read."""
    bytes_restored: int = 0
    """Saved for a gap, and brought back."""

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
    script = Script(layout.schedule)
    stored = sum(layout.table[root].extent for pool in layout.pools for root in pool.pieces)
    arenas = allocate_arenas(layout, backend, script.piecemeal_bytes + stored)
    walk = Walk(layout, script, arenas, analysis.for_export().transfers)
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
        walk.overlapped_writes,
        walk.bytes_restored,
    )


def findings(analysis: Analysis, walk: Walk) -> Iterator[Diagnostic]:
    def unplaced(use: tuple[int, int]) -> Diagnostic:
        request, step = analysis.schedule.requests[use[0]], use[1]
        message = (
            f"{quoted(request.name)} is needed at {step_label(analysis, step)}, but the plan gives "
            "it no memory, or too little. This is a fault in memplan: please report it."
        )
        names = (request.name,)
        return Diagnostic("unplaced", "error", message, names, (step, step), place=request.place)

    for corruption in walk.corruptions:
        yield _corruption(analysis, corruption)
    yield from cut(list(walk.unplaced.items()), unplaced, lambda use: analysis.tensors[use[0]].name)


def _corruption(analysis: Analysis, found: Corruption) -> Diagnostic:
    victim, needed = quoted(found.victim), step_label(analysis, found.step)
    if found.iteration > 1:
        needed += f" of iteration {found.iteration}"
    if found.writer is None:
        cause = f"{victim} changed, though no tensor was written there, so the memory may be faulty"
    elif found.written_step is None:
        cause = f"{quoted(found.writer)} overwrote {victim} when it was filled, before any step"
    else:
        when = step_label(analysis, found.written_step)
        if found.iteration > 1:
            when += f" of iteration {found.written_iteration}"
        cause = f"{quoted(found.writer)} overwrote {victim} at {when}"
    pool = f"pool {quoted(found.pool)}" if len(analysis.pools) > 1 else "the arena"
    message = (
        f"{cause}. At {needed}, {victim} is needed and has "
        f"{counted(found.wrong_bytes, 'wrong byte')}, starting at byte {found.byte} of {pool}."
    )
    same_round = found.written_step is not None and found.written_iteration == found.iteration
    return Diagnostic(
        "corruption",
        "error",
        message,
        (found.victim,) if found.writer is None else (found.victim, found.writer),
        ((found.written_step or 0) if same_round else analysis.window[0], found.step),
        (found.byte, found.last_byte + 1),
        found.pool,
        place=analysis.schedule.requests[analysis.schedule.index[found.victim]].place,
    )
