"""memplan compare"""

from collections.abc import Sequence

import click

from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.text import counted, listed, printable, quoted
from memplan.core.units import parse_bytes
from memplan.reports.registry import COMPARISON_FORMATS, render_comparison
from memplan.spec.model import ReadOptions
from memplan.workflows.compare import choose_planners
from memplan.workflows.compare_files import Settings, compare_files
from memplan.workflows.workers import usable_cores

Sweep = tuple[str, list[int]]


def _sweep(text: str) -> Sweep:
    name, _, values = text.rpartition("=")
    if not name.strip() or not values.strip(", "):
        raise InputError(f"{quoted(text)} is not NAME=VALUES", "Write, for example, batch=1,8,32.")
    numbers = map(parse_bytes, values.strip(", ").split(","))
    return name.strip(), list(dict.fromkeys(numbers))


def _swept(sweeps: Sequence[Sweep], reading: ReadOptions) -> dict[str, list[int]]:
    values: dict[str, list[int]] = {}
    for name, numbers in sweeps:
        if name in values or name in reading.symbols:
            raise InputError(
                f"--sweep varies {quoted(name)}, and another option sets it too",
                "Keep one.",
            )
        values[name] = numbers
    return values


@click.command(
    "compare",
    cls=GroupedCommand,
    short_help="Which planner is best here, and what would yours take?",
)
@click.argument("files", nargs=-1, required=True, type=options.FILE, metavar="FILE|FOLDER...")
@click.option(
    "--planner",
    "planners",
    metavar="NAME",
    multiple=True,
    shell_complete=options.planner_names,
    help="Compare only this one; may repeat (default: all). Name your own as module:name or "
    "'cmd:PROGRAM ARGS'.",
)
@click.option(
    "--against",
    metavar="NAME",
    shell_complete=options.planner_names,
    help="Show savings over this planner.",
)
@click.option(
    "--sweep",
    "sweeps",
    type=options.Parsed("name=n,...", _sweep),
    multiple=True,
    help="Compare at each of a symbol's values.",
)
@click.option(
    "-j",
    "--jobs",
    type=options.COUNT,
    default=1,
    help="Plan this many inputs at once (default: 1; 0 is one per core). Not for HTML.",
)
@click.option("--keep-going", is_flag=True, help="List a bad input, and compare the others.")
@options.job_options()
@destination_options(COMPARISON_FORMATS)
def command(
    files: Sequence[str],
    planners: Sequence[str],
    against: str | None,
    sweeps: Sequence[Sweep],
    jobs: int,
    keep_going: bool,
    given: options.JobOptions,
    destination: Destination,
) -> None:
    """Plan each FILE, and every input in each FOLDER, with every planner. Rank them by peak.

    A planner that refuses, hangs, crashes or overlaps tensors gets a row that says why. The exit
    status is 1 if some input has no safe layout within the budget from any planner, or if
    --keep-going passed over a bad input.

    \b
    Examples:
      memplan compare model.tflite --against tflm
      memplan compare spec.yaml --sweep batch=1,8,32
      memplan compare traces/ --planner all --planner mine:place --jobs 4
      memplan compare traces/ --planner best --planner 'cmd:./solver' -o out.csv
    """
    sweep, lineup = _swept(sweeps, given.reading), choose_planners(planners, against)
    processes = jobs or usable_cores()
    if destination.format == "html":
        processes = 1  # the page draws the layouts, which workers do not send back
    with Progress() as progress:
        search = progress.watching(given.search)
        settings = Settings(given.reading, given.passes, given.budget, given.target, search, sweep)
        comparison = compare_files(files, lineup, settings, processes, keep_going, progress.show)
    destination.write(render_comparison(comparison, destination.format, destination.terminal))
    if (bad := comparison.bad_inputs) and destination != Destination("text"):
        names = printable(listed([each.name for each in bad]))
        click.echo(f"warning: the report lists {counted(len(bad), 'bad input')}: {names}", err=True)
    raise SystemExit(0 if comparison.passed else 1)
