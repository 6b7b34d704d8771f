"""memplan shrink"""

from collections.abc import Sequence

import click

from memplan.cli import options
from memplan.cli.destination import Destination
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.units import parse_percent
from memplan.reports import shrink as report
from memplan.targets.registry import STEP_NAMES
from memplan.workflows.job import DEFAULT_SLOWDOWN
from memplan.workflows.shrink import flags_for, shrink_job


@click.command("shrink", cls=GroupedCommand, short_help="Make a model or a spec need less memory.")
@click.argument("file", type=options.FILE)
@click.option("-o", "--output", type=options.FILE, metavar="OUT", help="Write the result here.")
@click.option(
    "--tile", is_flag=True, help="Also run the layers that need most memory in strips of rows."
)
@click.option(
    "--flash-tables",
    is_flag=True,
    help="Also keep the convolutions' multipliers and shifts in flash. The firmware must then "
    "include a header.",
)
@click.option(
    "--strip", is_flag=True, help="Drop names and other data that the device never reads."
)
@click.option(
    "--max-slowdown",
    type=options.Parsed("percent", parse_percent),
    default=DEFAULT_SLOWDOWN,
    help="The most extra instructions that all steps together may cost (default: 20).",
)
@click.option(
    "--skip",
    type=click.Choice(STEP_NAMES, case_sensitive=False),
    metavar="STEP",
    multiple=True,
    help=f"Leave out a step: {', '.join(STEP_NAMES)}. May repeat.",
)
@click.option(
    "--self-test",
    type=options.FILE,
    metavar="FILE.c",
    help="Also write a function that tests the model's overlaps on the board.",
)
@click.option(
    "--prefix", metavar="NAME", help="The prefix of the names in a C array or a self-test."
)
@options.reuse_io_option
@options.job_options(without=[options.pass_options])
@click.option(
    "--format",
    type=click.Choice(report.FORMATS, case_sensitive=False),
    default=report.FORMATS[0],
    help="The format of the report on standard output.",
)
def command(
    file: str,
    output: str | None,
    tile: bool,
    flash_tables: bool,
    strip: bool,
    max_slowdown: float,
    skip: Sequence[str],
    self_test: str | None,
    prefix: str | None,
    reuse_io: bool,
    given: options.JobOptions,
    format: str,
) -> None:
    """Try every way to make FILE need less memory, cheapest first, and write the result.

    OUT has the format of FILE, or is a C array if it has a C suffix. Without -o, only the report
    is shown. With --budget, it stops as soon as the result fits. If nothing fits, nothing is
    written and the exit status is 1.

    \b
    Examples:
      memplan shrink model.tflite --device nrf52840 -o small.tflite
      memplan shrink model.tflite --device cortex-m4 --tile -o model.cc
      memplan shrink spec.yaml --budget 2MiB -o small.yaml
    """
    for option, path in ("-o", output), ("--self-test", self_test):
        if path == "-":
            raise InputError("standard output is for the report", f"Give {option} a file.")
        Destination("", path).claim()
    with Progress() as progress:
        job = given.open(file, progress, reuse_io=reuse_io, strip=strip, max_slowdown=max_slowdown)
        found = shrink_job(
            job, skip, flags_for(tile, flash_tables), output, prefix, progress.show, self_test
        )
    shown = Destination(format)
    shown.write(report.render_shrinking(found, format, shown.terminal))
    if not found.passed or not output:
        click.echo(f"Nothing was written{'; -o OUT writes it.' if found.passed else '.'}", err=True)
    raise SystemExit(0 if found.passed else 1)
