"""memplan verify"""

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.options import given_layout
from memplan.cli.progress import Progress
from memplan.reports.registry import ANALYSIS_FORMATS
from memplan.reports.verify import render_verification
from memplan.workflows.pipeline import run


@click.command(
    "verify", cls=GroupedCommand, short_help="Check that a layout made elsewhere is safe."
)
@click.argument("file", type=options.FILE)
@options.layout_option
@options.job_options(without=[options.search_options])
@click.option("--all", "show_all", is_flag=True, help="Show every diagnostic.")
@destination_options(ANALYSIS_FORMATS)
def command(
    file: str,
    layout: str | None,
    given: options.JobOptions,
    show_all: bool,
    destination: Destination,
) -> None:
    """Check a layout for overlaps, misalignment and overflow, without planning.

    Sizes and lifetimes come from FILE. Offsets come from --layout, or else from FILE itself: a
    spec's or a trace's offsets, or a model's offline plan. For a model without one, the layout
    that its runtime would make is checked.

    \b
    Examples:
      memplan verify solved.csv --budget 1MiB
      memplan verify spec.yaml --layout plan.json
    """
    with Progress() as progress:
        offsets = given_layout(layout, file) or "stored"
        analysis = run(given.open(file, progress, layout=offsets, partial_figure="accept"))
    destination.write(
        render_verification(analysis, destination.format, show_all, destination.terminal)
    )
    raise SystemExit(0 if analysis.passed else 1)
