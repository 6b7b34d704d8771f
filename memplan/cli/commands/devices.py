"""memplan devices"""

from collections.abc import Sequence

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.reports.devices import FORMATS, render_devices, render_fittings
from memplan.spec.model import ReadOptions
from memplan.targets.base import TargetOptions
from memplan.workflows.devices import fittings
from memplan.workflows.job import Job


@click.command(
    "devices", cls=GroupedCommand, short_help="List the devices, or those that a model fits."
)
@click.argument("model", type=options.FILE, required=False)
@options.with_option
@click.option(
    "--reserve",
    type=options.SIZE,
    help="Add this much to each arena, for the rest of the firmware.",
)
@destination_options(FORMATS)
def command(
    model: str | None, others: Sequence[str], reserve: int | None, destination: Destination
) -> None:
    """List the cores, chips and boards that --device accepts.

    With MODEL, a TFLite model, show the arena that it needs on each, and whether it fits.

    \b
    Examples:
      memplan devices
      memplan devices model.tflite --reserve 32KiB
    """
    if model is None:
        if others or reserve is not None:
            raise InputError("--with and --reserve are for a model", "Name one as MODEL.")
        destination.write(render_devices(destination.format, destination.terminal))
        return
    with Progress(f"Reading {model}") as progress:
        target = TargetOptions(reserve=reserve, others=tuple(others))
        job = Job.open(model, ReadOptions(), target=target)
        progress.show("Planning")
        found = list(fittings(job))
    destination.write(render_fittings(found, destination.format, destination.terminal))
