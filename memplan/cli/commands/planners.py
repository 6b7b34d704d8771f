"""memplan planners"""

from collections.abc import Sequence

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.planning.planners import all_planners, get_planner
from memplan.reports.planners import FORMATS, render_planners


@click.command("planners", short_help="List the planners that --planner accepts.")
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=options.planner_names)
@destination_options(FORMATS)
def command(names: Sequence[str], destination: Destination) -> None:
    """List the built-in and installed planners, a line each.

    With NAME, show the framework and version that a planner follows, its rules for sizes and
    lifetimes, and where it can differ from the real thing.

    \b
    Examples:
      memplan planners
      memplan planners tflm litert
    """
    planners = [get_planner(name) for name in names] or all_planners()
    destination.write(
        render_planners(planners, bool(names), destination.format, destination.terminal)
    )
