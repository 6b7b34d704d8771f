"""memplan tradeoff"""

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.pool import arguments
from memplan.reports.tradeoff import FORMATS, render_tradeoff
from memplan.workflows.tradeoff import find_tradeoff


@click.command(
    "tradeoff", cls=GroupedCommand, short_help="What less memory costs in work or in transfers."
)
@click.argument("file", type=options.FILE)
@click.option("--points", type=options.COUNT, default=8, help="Budgets to try (default: 8).")
@click.option("--pool", metavar="NAME", help="The pool to make smaller (default: the first).")
@options.job_options(without=[options.budget_option, options.target_options])
@destination_options(FORMATS)
def command(
    file: str,
    points: int,
    pool: str | None,
    given: options.JobOptions,
    destination: Destination,
) -> None:
    """Plan FILE at falling budgets, and show what --recompute and --offload cost at each.

    Give one of those two options to see it alone.

    \b
    Examples:
      memplan tradeoff step.yaml
      memplan tradeoff step.yaml --recompute -o tradeoff.svg
    """
    count = arguments.whole("--points", points, 1)
    with Progress() as progress:
        tradeoff = find_tradeoff(given.open(file, progress), pool, count, progress.show)
    destination.write(render_tradeoff(tradeoff, destination.format, destination.terminal))
