"""memplan simulate"""

import click
from click.core import ParameterSource

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.options import given_layout
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.memory.backends import BACKENDS
from memplan.planning.planners import get_planner
from memplan.reports.simulation import FORMATS, render_simulation
from memplan.workflows.pipeline import run
from memplan.workflows.simulate.run import simulate


@click.command("simulate", cls=GroupedCommand, short_help="Try the plan on real memory.")
@click.argument("file", type=options.FILE)
@options.layout_option
@click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    default="host",
    help="Where to allocate the arena (default: host).",
)
@options.planner_option
@options.job_options()
@click.option("--all", "show_all", is_flag=True, help="Show every diagnostic.")
@destination_options(FORMATS)
def command(
    file: str,
    layout: str | None,
    backend: str,
    planner: str,
    given: options.JobOptions,
    show_all: bool,
    destination: Destination,
) -> None:
    """Allocate the arena, walk the steps, and report any tensor that is corrupted.

    Each tensor is written with its own pattern, which is checked at every later use. The offsets
    are planned as by `analyze`, or come from --layout.

    \b
    Examples:
      memplan simulate spec.yaml --batch 8
      memplan simulate spec.yaml --layout plan.json --backend opencl
    """
    if layout is not None:
        _refuse_planning_options()
    chosen = get_planner(planner)
    with Progress() as progress:
        analysis = run(
            given.open(file, progress, planner=chosen, layout=given_layout(layout, file))
        )
        progress.show("Simulating")
        simulation = simulate(analysis, backend)
    destination.write(
        render_simulation(simulation, destination.format, show_all, destination.terminal)
    )
    raise SystemExit(0 if simulation.passed else 1)


def _refuse_planning_options() -> None:
    source_of = click.get_current_context().get_parameter_source
    for name in ("planner", "effort", "time_limit"):
        if source_of(name) == ParameterSource.COMMANDLINE:
            raise InputError(
                f"--layout gives the offsets, so --{name.replace('_', '-')} has no effect",
                "Give only one of the two options.",
            )
