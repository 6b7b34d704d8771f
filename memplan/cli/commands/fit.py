"""memplan fit"""

from dataclasses import replace

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.formats.registry import open_input
from memplan.planning.planners import get_planner
from memplan.reports.fit import FORMATS, render_fit
from memplan.workflows.fit import FitSearch
from memplan.workflows.fit_values import valid_input


@click.command(
    "fit", cls=GroupedCommand, short_help="The largest batch, or other symbol, that fits."
)
@click.argument("file", type=options.FILE)
@click.option("--symbol", default="batch", metavar="NAME", help="What to vary (default: batch).")
@click.option(
    "--planner",
    metavar="NAME",
    shell_complete=options.planner_names,
    help="Default: best; for IREE's log, iree.",
)
@options.job_options()
@destination_options(FORMATS)
def command(
    file: str,
    symbol: str,
    planner: str | None,
    given: options.JobOptions,
    destination: Destination,
) -> None:
    """Find the largest value of a symbol at which FILE fits its budget or pools.

    \b
    Examples:
      memplan fit spec.yaml --budget 2MiB
      memplan fit model.onnx --symbol sequence_length --batch 1 --budget 16MiB
    """
    with Progress(f"Reading {file}") as progress:
        job = valid_input(open_input(file), given.reading, symbol).with_target(given.target)
        # No plan can be written into a dump, so only its compiler's own says what fits.
        chosen = get_planner(
            planner or ("best" if job.target.export_command else job.target.planner)
        )
        job = replace(job, planner=chosen, **given.choices(progress))
        fitting = FitSearch(job, symbol, lambda value: progress.show(f"Trying {symbol}={value}"))
        fit = fitting.largest()
    destination.write(render_fit(fit, destination.format, destination.terminal))
    raise SystemExit(0 if fit.at_value else 1)
