"""memplan diff"""

from collections.abc import Mapping, Sequence

import click

from memplan.analysis.result import Analysis
from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.files import Source
from memplan.planning.planner import Planner, SearchOptions
from memplan.planning.planners import get_planner
from memplan.reports.diff import DEFAULT_ROWS, FORMATS, render_diff
from memplan.spec.model import ReadOptions, Spec
from memplan.workflows.diff.changes import diff_snapshots
from memplan.workflows.diff.snapshot import Snapshot, saved_analysis
from memplan.workflows.inputs import prepare
from memplan.workflows.pipeline import Budget, analyze_spec, with_budget


@click.command("diff", short_help="What changed, and which tensors did it.")
@click.argument("old", type=options.FILE)
@click.argument("new", type=options.FILE)
@options.runtime_planner_option
@options.read_options
@options.budget_option
@options.search_options
@click.option("--top", type=options.COUNT, default=DEFAULT_ROWS, help="Show this many tensors.")
@click.option("--all", "show_all", is_flag=True, help="Show every tensor that changed.")
@destination_options(FORMATS)
def command(
    old: str,
    new: str,
    planner: str | None,
    reading: ReadOptions,
    budget: Budget | None,
    search: SearchOptions,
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
    destination.protect(old, new)
    named = None if planner is None else get_planner(planner)
    with Progress(f"Reading {old} and {new}") as progress:
        sources = Source.open(old), Source.open(new)
        sides = [saved_analysis(source) or prepare(source, reading) for source in sources]
        chosen = named or get_planner(_default_planner(sides))
        planning = (chosen.name, reading, search) != ("best", ReadOptions(), SearchOptions())
        if planning and all(isinstance(side, Snapshot) for side in sides):
            raise InputError(
                "both files are saved reports, so the options for planning have no effect",
                "Drop them, or name the inputs themselves.",
            )
        planned = [
            _plan(side, chosen, limit, search, progress)
            for side, limit in zip(sides, (_old_budget(budget, sides[0]), budget), strict=True)
        ]
        diff = diff_snapshots(*(snapshot for snapshot, _ in planned))
    limit = None if show_all else top
    if destination.format == "html":
        from memplan.reports.page.pages import diff_page

        destination.write(diff_page(diff, limit, [analysis for _, analysis in planned]))
    else:
        destination.write(render_diff(diff, destination.format, limit, destination.terminal))
    raise SystemExit(0 if diff.new.valid and not diff.new.excess_bytes else 1)


def _default_planner(sides: Sequence[Snapshot | Spec]) -> str:
    """The runtime's, as in 'check', if it suits both sides. They never get two planners."""
    runtimes = {side.runtime for side in sides if isinstance(side, Spec)}
    saved = {side.planner for side in sides if isinstance(side, Snapshot)}
    return (len(runtimes) == 1 and saved <= runtimes and runtimes.pop()) or "best"


def _old_budget(budget: Budget | None, old: Snapshot | Spec) -> Budget | None:
    """A budget is written for NEW's pools. OLD takes as much of it as fits its own."""
    names = [pool.name for pool in old.pools]
    if isinstance(budget, Mapping):
        return {name: size for name, size in budget.items() if name in names} or None
    return None if names[1:] else budget


def _plan(
    side: Snapshot | Spec,
    planner: Planner,
    budget: Budget | None,
    search: SearchOptions,
    progress: Progress,
) -> tuple[Snapshot, Analysis | None]:
    """A saved report is taken as it is, and has no analysis."""
    if isinstance(side, Snapshot):
        return side.with_budget(budget), None
    progress.show(f"Planning {side.name}")
    analysis = analyze_spec(with_budget(side, budget), planner, progress.watching(search))
    if analysis.stop == "interrupted":  # half a search would pass for a change
        raise KeyboardInterrupt
    return Snapshot.of(analysis), analysis
