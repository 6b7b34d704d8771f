"""memplan analyze"""

import click

from memplan.analysis.neighbours import explain_step, explain_tensor, find_step
from memplan.cli import options
from memplan.cli.destination import Destination, destination_options
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.planning.planners import get_planner
from memplan.reports.analysis.selection import SORT_KEYS, Selection
from memplan.reports.registry import ANALYSIS_FORMATS, render_analysis
from memplan.workflows.advice import run_with_advice


@click.command(
    "analyze", cls=GroupedCommand, short_help="How much memory, where each tensor is, and why."
)
@click.argument("file", type=options.FILE)
@options.planner_option
@options.job_options()
@click.option("--tensor", metavar="NAME", help="Explain one tensor.")
@click.option("--step", metavar="N", help="Explain one step, given by number or name.")
@click.option("--overlaps", is_flag=True, help="List every pair of tensors live together.")
@click.option("--map", "show_map", is_flag=True, help="Draw the addresses over time.")
@click.option(
    "--sort",
    type=click.Choice(list(SORT_KEYS)),
    metavar="KEY",
    help=f"Order the offset table by {', '.join(SORT_KEYS[:-1])} or {SORT_KEYS[-1]}.",
)
@click.option("--top", type=options.COUNT, help="Show this many rows.")
@click.option("--all", "show_all", is_flag=True, help="Show every tensor on a row of its own.")
@destination_options(ANALYSIS_FORMATS)
def command(
    file: str,
    planner: str,
    given: options.JobOptions,
    tensor: str | None,
    step: str | None,
    overlaps: bool,
    show_map: bool,
    sort: str | None,
    top: int | None,
    show_all: bool,
    destination: Destination,
) -> None:
    """Plan FILE, and report its peak memory, offsets and diagnostics.

    FILE is a YAML or JSON spec, a CSV trace, a model (.tflite, .onnx, .pt2 or .pte), a dump of XLA
    or IREE, or a memory recording of PyTorch. Give - for standard input.

    \b
    Examples:
      memplan analyze spec.yaml
      memplan analyze spec.yaml --batch 8 --budget 2MiB
      memplan analyze spec.yaml --tensor fc1/out
      memplan analyze model.tflite --device cortex-m4 --budget 96KiB
    """
    chosen = get_planner(planner)
    with Progress() as progress:
        analysis = run_with_advice(
            given.open(file, progress, planner=chosen, keep_interrupted=True)
        )
        selection = Selection(
            sort,
            top,
            show_all,
            None if tensor is None else explain_tensor(analysis, tensor),
            None if step is None else explain_step(analysis, find_step(analysis, step)),
            overlaps,
            show_map,
        )
    destination.write(
        render_analysis(analysis, destination.format, selection, destination.terminal)
    )
    raise SystemExit(0 if analysis.passed else 1)
