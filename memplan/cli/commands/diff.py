"""memplan diff"""

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.planning.planners import get_planner
from memplan.reports.diff import DEFAULT_ROWS, FORMATS, render_diff
from memplan.workflows.diff.run import diff_sides, open_sides
from memplan.workflows.job import Job


@click.command("diff", cls=GroupedCommand, short_help="What changed, and which tensors did it.")
@click.argument("old", type=options.FILE)
@click.argument("new", type=options.FILE)
@options.runtime_planner_option
@options.job_options()
@click.option("--top", type=options.COUNT, default=DEFAULT_ROWS, help="Show this many tensors.")
@click.option("--all", "show_all", is_flag=True, help="Show every tensor that changed.")
@destination_options(FORMATS)
def command(
    old: str,
    new: str,
    planner: str | None,
    given: options.JobOptions,
    top: int,
    show_all: bool,
    destination: Destination,
) -> None:
    """List the tensors that differ between OLD and NEW, by their effect on the peak.

    Each is an input, planned with the options given, or a report saved by
    'analyze --format json', taken as it is. Growth alone is no finding here: 'check' gates it.

    \b
    Examples:
      memplan diff old.yaml new.yaml
      git show HEAD:spec.yaml | memplan diff - spec.yaml
    """
    if old == new == "-":
        raise InputError("both OLD and NEW are standard input", "Save one of them to a file.")
    named = None if planner is None else get_planner(planner)
    with Progress(f"Reading {old} and {new}") as progress:
        sides = open_sides(old, new, given.reading)
        is_planned = given._replace(budget=None) != options.JobOptions() or (
            named and named.name != "best"
        )
        if is_planned and not any(isinstance(side, Job) for side in sides):
            raise InputError(
                "both files are saved reports, so the options for planning have no effect",
                "Drop them, or name the inputs themselves.",
            )
        progress.show("Planning")
        diff, analyses = diff_sides(sides, named, target=given.target, **given.choices(progress))
    limit = None if show_all else top
    if destination.format == "html":
        from memplan.reports.page.pages import diff_page

        destination.write(diff_page(diff, limit, analyses))
    else:
        destination.write(render_diff(diff, destination.format, limit, destination.terminal))
    raise SystemExit(0 if diff.new.passed else 1)
