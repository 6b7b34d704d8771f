"""memplan tradeoff"""

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.progress import Progress
from memplan.planning.planner import SearchOptions
from memplan.pool import arguments
from memplan.reports.tradeoff import FORMATS, render_tradeoff
from memplan.spec.model import ReadOptions
from memplan.workflows.job import Job
from memplan.workflows.tradeoff import find_tradeoff


@click.command("tradeoff", short_help="Memory against extra work, and against transfers.")
@click.argument("file", type=options.FILE)
@click.option("--points", type=options.COUNT, default=8, help="Budgets to try (default: 8).")
@click.option("--pool", metavar="NAME", help="The pool to make smaller (default: the first).")
@options.read_options
@options.pass_options
@options.search_options
@destination_options(FORMATS)
def command(
    file: str,
    points: int,
    pool: str | None,
    reading: ReadOptions,
    passes: frozenset[str],
    search: SearchOptions,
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
    with Progress(f"Reading {file}") as progress:
        job = Job.open(file, reading, passes=passes, search=search)
        tradeoff = find_tradeoff(job, pool, count, progress.show)
    destination.write(render_tradeoff(tradeoff, destination.format, destination.terminal))
