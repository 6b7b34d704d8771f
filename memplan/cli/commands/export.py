"""memplan export"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn

import click

from memplan.analysis.result import Analysis
from memplan.cli import options
from memplan.cli.destination import Destination
from memplan.cli.options import arena_options
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.files import atomic_write
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import get_planner
from memplan.reports.blocks import Block
from memplan.reports.render import diagnostic_blocks
from memplan.reports.text import Terminal, render_text
from memplan.spec.model import ReadOptions
from memplan.workflows.arena import ArenaOptions, check_arena_options, with_arena
from memplan.workflows.inputs import open_spec
from memplan.workflows.pipeline import Budget, analyze_spec, with_budget

if TYPE_CHECKING:
    from memplan.workflows.offline_plan import ModelExport

_KINDS = {
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "csv",
    ".h": "c-header",
    ".hpp": "c-header",
    ".tflite": "tflite",
    ".onnx": "onnx",
}


@click.command("export", short_help="Write the plan in a form that a build can use.")
@click.argument("file", type=options.FILE)
@click.option(
    "--to",
    "kind",
    type=click.Choice(list(dict.fromkeys(_KINDS.values())), case_sensitive=False),
    help="Default: by the suffix of -o.",
)
@click.option("-o", "--output", type=options.FILE, metavar="FILE", help="Write to this file.")
@click.option("--offsets", is_flag=True, help="For yaml and csv: pin each buffer where it is.")
@click.option("--prefix", metavar="NAME", help="For c-header: how every macro begins.")
@options.planner_option
@options.read_options
@options.budget_option
@arena_options
@options.search_options
def command(
    file: str,
    kind: str | None,
    output: str | None,
    offsets: bool,
    prefix: str | None,
    planner: str,
    reading: ReadOptions,
    budget: Budget | None,
    arena: ArenaOptions,
    search: SearchOptions,
) -> None:
    """Plan FILE, and write it as a spec, a trace, a C header or a model.

    An unsafe layout is never written, nor are offsets that are over budget: the exit status is 1.

    \b
    Examples:
      memplan export model.tflite --to tflite -o planned.tflite
      memplan export spec.yaml --to c-header -o plan.h
    """
    destination = _destination(kind, output, offsets, prefix)
    destination.protect("/dev/stdin" if file == "-" else file)
    chosen = get_planner(planner)
    with Progress(f"Reading {file}") as progress:
        spec = with_budget(open_spec(file, reading), budget)
        check_arena_options(spec, arena)
        progress.show("Planning")
        if destination.format == "tflite":
            from memplan.workflows.offline_plan import export_model

            result: Analysis | ModelExport = export_model(
                spec, chosen, progress.watching(search), arena, progress.show
            )
        else:
            result = with_arena(analyze_spec(spec, chosen, progress.watching(search)), arena)
    if isinstance(result, Analysis):
        _deliver(result, destination, offsets, prefix)
    else:
        _deliver_model(result, destination, spec.pools[0].capacity)


def _destination(
    kind: str | None, output: str | None, offsets: bool, prefix: str | None
) -> Destination:
    path = None if output == "-" else output
    kind = kind or _KINDS.get(Path(path or "").suffix.lower())
    if kind is None:
        kinds = ", ".join(dict.fromkeys(_KINDS.values()))
        raise InputError("export needs to know what to write", f"Give --to with one of: {kinds}.")
    if offsets and kind not in ("yaml", "csv"):
        raise InputError(f"--offsets is for yaml and csv, not {kind}", "Drop it.")
    if prefix is not None and kind != "c-header":
        raise InputError(f"--prefix is for c-header, not {kind}", "Drop it.")
    if kind in ("tflite", "onnx") and path is None and sys.stdout.isatty():
        raise InputError("a model cannot be shown in a terminal", f"Add -o planned.{kind}.")
    return Destination(kind, path)


def _deliver(
    analysis: Analysis, destination: Destination, offsets: bool, prefix: str | None
) -> None:
    kind = destination.format
    shown = [d for d in analysis.diagnostics if d.severity == "error" or d.code == "window-cut"]
    _tell(diagnostic_blocks(shown))
    if not analysis.valid or (analysis.over_budget and (offsets or kind == "c-header")):
        _withhold()
    if kind == "onnx":
        from memplan.formats.onnx.writer import order_blocks, reordered_model

        model = reordered_model(analysis.spec, destination.path)
        _write_model(destination, model, order_blocks(analysis))
    else:
        destination.write(_render(analysis, kind, offsets, prefix))
    raise SystemExit(0 if analysis.passed else 1)


def _render(analysis: Analysis, kind: str, offsets: bool, prefix: str | None) -> Iterator[str]:
    if kind == "yaml":
        from memplan.formats.yaml.writer import render_yaml

        return render_yaml(analysis, offsets)
    if kind == "csv":
        from memplan.formats.csv.writer import render_csv_trace

        return render_csv_trace(analysis, offsets)
    from memplan.formats.c.header import render_c_header

    return render_c_header(analysis, prefix)


def _deliver_model(export: "ModelExport", destination: Destination, budget: int | None) -> None:
    from memplan.reports.export import export_blocks

    if export.exceeds(budget):
        _tell(export_blocks(export, budget))
        _withhold()
    _write_model(destination, export.data, export_blocks(export, budget))


def _write_model(destination: Destination, data: bytes, report: Iterable[Block]) -> None:
    """The report goes to standard output, unless the model may be going there."""
    try:
        with atomic_write(destination.path) if destination.path else _stdout() as file:
            file.write(data)
    except OSError as error:
        raise InputError(f"cannot write the model: {error.strerror}", "Give -o a file.") from error
    if destination.path and Path(destination.path).is_file():
        Destination("text").write(render_text(report, Terminal.of(sys.stdout)))
    else:
        _tell(report)


@contextmanager
def _stdout() -> Iterator[IO[bytes]]:
    yield sys.stdout.buffer
    sys.stdout.buffer.flush()


def _tell(blocks: Iterable[Block]) -> None:
    sys.stderr.writelines(render_text(blocks, Terminal.of(sys.stderr)))


def _withhold() -> NoReturn:
    click.echo("Nothing was written.", err=True)
    raise SystemExit(1)
