"""memplan export"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import IO

import click

from memplan.cli import options
from memplan.cli.destination import Destination
from memplan.cli.help import GroupedCommand
from memplan.cli.progress import Progress
from memplan.core.errors import InputError
from memplan.core.outputs import abandon_stdout, atomic_write
from memplan.core.text import listed
from memplan.formats.registry import FORMATS, WRITTEN, format_for_output
from memplan.planning.planners import get_planner
from memplan.reports.blocks import Block
from memplan.reports.export import order_blocks
from memplan.reports.render import diagnostic_blocks
from memplan.reports.shrink import shrinking_blocks
from memplan.reports.text import Terminal, render_text
from memplan.workflows.export import export_job


@click.command(
    "export", cls=GroupedCommand, short_help="Write the plan in a form that a build can use."
)
@click.argument("file", type=options.FILE)
@click.option(
    "--to",
    "kind",
    type=click.Choice(WRITTEN, case_sensitive=False),
    help="What to write. By default, the suffix of -o decides.",
)
@click.option("-o", "--output", type=options.FILE, metavar="FILE", help="Write to this file.")
@click.option(
    "--offsets",
    is_flag=True,
    help="For yaml and csv, also write each buffer's planned offset. For a model, write the plan "
    "even if it saves nothing.",
)
@click.option(
    "--prefix", metavar="NAME", help="The prefix of the names in a c-header or a c-array."
)
@options.reuse_io_option
@options.planner_option
@options.job_options()
def command(
    file: str,
    kind: str | None,
    output: str | None,
    offsets: bool,
    prefix: str | None,
    reuse_io: bool,
    planner: str,
    given: options.JobOptions,
) -> None:
    """Plan FILE, and write it as a spec, a trace, a C header, a model or a C array.

    Nothing is written, and the exit status is 1, if the layout is unsafe, if the offsets to be
    written are over budget, or if the model's runtime does not support it.

    \b
    Examples:
      memplan export model.tflite --to tflite -o planned.tflite
      memplan export spec.yaml --to c-header -o plan.h
    """
    destination = _destination(kind, output, offsets, prefix)
    destination.claim()
    chosen = get_planner(planner)
    format = FORMATS[destination.format]
    with Progress() as progress:
        job = given.open(file, progress, planner=chosen, reuse_io=reuse_io)
        analysis, pieces, shrinking = export_job(
            job, format, destination.path, offsets, prefix, progress.show
        )
    if not shrinking:
        _print_to_stderr(
            diagnostic_blocks([d for d in analysis.diagnostics if d.severity != "info"])
        )
    report = shrinking_blocks(shrinking) if shrinking else order_blocks(analysis)
    if pieces is None:
        _print_to_stderr(report if shrinking else ())
        click.echo("Nothing was written.", err=True)
        raise SystemExit(1)
    _write(destination.path, pieces, report if shrinking or format.is_model else ())
    raise SystemExit(0 if analysis.passed else 1)


def _destination(
    kind: str | None, output: str | None, offsets: bool, prefix: str | None
) -> Destination:
    path = None if output == "-" else output
    format = FORMATS[kind] if kind else format_for_output(path or "")
    if format is None:
        kinds = ", ".join(WRITTEN)
        raise InputError("export needs to know what to write", f"Give --to with one of: {kinds}.")
    kind = format.name
    for option in compress(("offsets", "prefix"), (offsets, prefix is not None)):
        if option not in format.options:
            takers = listed([name for name in WRITTEN if option in FORMATS[name].options])
            raise InputError(f"--{option} is for {takers}, not {kind}", "Drop it.")
    if format.is_model and path is None and sys.stdout.isatty():
        raise InputError("a model cannot be shown in a terminal", f"Add -o planned.{kind}.")
    return Destination(kind, path)


def _write(path: str | None, pieces: Iterable[bytes], report: Iterable[Block]) -> None:
    """The report goes to standard output, unless the file may be going there."""
    try:
        with atomic_write(path) if path else _stdout() as file:
            file.writelines(pieces)
    except OSError as error:
        failure = abandon_stdout(error)
        if not isinstance(error, BrokenPipeError):
            raise failure from error
    if path and Path(path).is_file():
        Destination("text").write(render_text(report, Terminal.of(sys.stdout)))
    else:
        _print_to_stderr(report)


@contextmanager
def _stdout() -> Iterator[IO[bytes]]:
    yield sys.stdout.buffer
    sys.stdout.buffer.flush()


def _print_to_stderr(blocks: Iterable[Block]) -> None:
    sys.stderr.writelines(render_text(blocks, Terminal.of(sys.stderr)))
