"""The report on a run in real memory."""

from collections.abc import Iterator

from memplan.analysis.result import Analysis, Arena
from memplan.core.text import counted, step_range
from memplan.core.units import format_bytes, format_exact
from memplan.reports.analysis.arena import arena_facts
from memplan.reports.analysis.data import analysis_document
from memplan.reports.analysis.selection import Selection
from memplan.reports.analysis.summary import budget_facts
from memplan.reports.blocks import Block, Fact, Facts, Heading, Paragraph, Toned
from memplan.reports.render import diagnostic_blocks, render_blocks, render_json
from memplan.reports.text import Terminal
from memplan.workflows.simulate.run import Simulation

FORMATS = ("text", "json", "markdown")

_FIGURES = (
    *("backend", "clean", "stopped_early", "iterations"),
    *("writes", "checks", "bytes_written", "bytes_checked"),
    *("overlapped_writes", "bytes_restored"),
)


def render_simulation(
    simulation: Simulation, format: str, show_all: bool, terminal: Terminal
) -> Iterator[str]:
    if format == "json":
        return render_json(_document(simulation))
    return render_blocks(
        _blocks(simulation, show_all), format, terminal, simulation.analysis.schedule.names
    )


def _document(simulation: Simulation) -> dict[str, object]:
    return {
        **analysis_document(simulation.analysis, Selection()),
        **({} if simulation.clean else {"valid": False, "optimal": False}),
        "simulation": {name: getattr(simulation, name) for name in _FIGURES},
        "corruptions": (corruption._asdict() for corruption in simulation.corruptions),
    }


def _blocks(simulation: Simulation, show_all: bool) -> Iterator[Block]:
    analysis = simulation.analysis
    yield Heading(
        f"{analysis.name}: {_verdict(simulation)}", "good" if simulation.passed else "bad", 1
    )
    if simulation.stopped_early:
        yield Paragraph("The run stopped at that many corruptions, so there may be more.", "bad")
    yield Facts(list(_facts(simulation)))
    shown = [d for d in analysis.diagnostics if show_all or d.severity != "info"]
    yield from diagnostic_blocks(shown, show_all)


def _verdict(simulation: Simulation) -> str:
    if simulation.corruptions:
        return f"{counted(len(simulation.corruptions), 'tensor')} CORRUPTED"
    if not simulation.clean or not simulation.analysis.valid:
        return "UNSAFE, though no tensor was corrupted in this run"
    if simulation.analysis.over_budget:
        return "no corruption, but OVER BUDGET"
    return "no corruption"


def _facts(simulation: Simulation) -> Iterator[Fact]:
    analysis = simulation.analysis
    for pool in analysis.pools:
        name = f"{pool.name}, " if len(analysis.pools) > 1 else ""
        alone = " for tensors alone" if analysis.arena else ""
        yield "Arena", name + format_exact(pool.peak_bytes) + alone
    if analysis.arena:
        yield from _model_facts(analysis, analysis.arena)
    yield "Back end", simulation.backend
    yield "Planner", analysis.planner
    yield "Run", f"{step_range(*analysis.window)}, {counted(simulation.iterations, 'iteration')}"
    written, checked = map(format_bytes, (simulation.bytes_written, simulation.bytes_checked))
    yield "Written", f"{written} in {counted(simulation.writes, 'write')}"
    yield "Checked", f"{checked} in {counted(simulation.checks, 'check')}"
    if count := simulation.overlapped_writes:
        yield "Trails", f"{counted(count, 'output')} written over an input while it was read"
    if simulation.bytes_restored:
        yield "Gaps", f"{format_bytes(simulation.bytes_restored)} saved and restored"


def _model_facts(analysis: Analysis, arena: Arena) -> Iterator[Fact]:
    if analysis.usage.arena_bytes is not None:
        yield "Whole arena", dict(arena_facts(analysis))["Arena"]
    if analysis.usage.header:
        yield "Tables", analysis.usage.assumption
    yield from budget_facts(analysis)
    if arena.as_is.has_plan and not arena.is_as_is:
        state = "not simulated" if arena.as_is.is_sound else "UNSAFE, and not simulated"
        words = f"the plan in the file is {state}; --planner {analysis.target.planner} runs it"
        yield "Offline plan", Toned(words, "warning" if arena.as_is.is_sound else "bad")
