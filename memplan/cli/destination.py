"""Where a command's results go, and in which format. All files are written, or none."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, NamedTuple, Self

import click

from memplan.cli.options import FILE, Decorator, gathered
from memplan.core.errors import InputError, Place
from memplan.core.outputs import abandon_stdout, about_to_write, atomic_write, is_stream
from memplan.core.text import listed
from memplan.formats.registry import format_for_output
from memplan.reports.text import Terminal

_SUFFIXES = {".txt": "text", ".md": "markdown", ".htm": "html", ".xml": "junit"}
_NOT_PLAIN_TEXT = {"markdown", "html", "junit", "json", "csv", "svg", "png", "jpg", "jpeg", "pdf"}
"""A text report in a file with one of these suffixes would not open."""


class Destination(NamedTuple):
    format: str
    path: str | None = None
    """None is standard output."""

    @property
    def terminal(self) -> Terminal:
        return Terminal() if self.path or self.format != "text" else Terminal.of(sys.stdout)

    def claim(self) -> Self:
        """From now on the command refuses to read this file, which it would then overwrite."""
        if self.path:
            click.get_current_context().with_resource(about_to_write([self.path]))
        return self

    def write(self, pieces: Iterable[str]) -> None:
        """A file is written whole or not at all. A reader that leaves early is no error."""
        try:
            if self.path:
                with _writing(self.path) as file:
                    file.writelines(c.encode(errors="backslashreplace") for c in pieces)
            else:
                is_data = self.format != "text" and not sys.stdout.isatty()
                if is_data and isinstance(sys.stdout, TextIOWrapper):  # the same bytes as with -o
                    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
                sys.stdout.writelines(pieces)
                sys.stdout.flush()
        except OSError as error:
            failure = abandon_stdout(error)
            if not isinstance(error, BrokenPipeError):
                raise failure from error


@contextmanager
def _writing(path: str) -> Iterator[IO[bytes]]:
    """A file is replaced, except for a GitHub step's summary, which other commands add to too."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if not summary or os.path.realpath(summary) != os.path.realpath(path) or is_stream(path):
        with atomic_write(path) as file:
            yield file
        return
    yield (report := BytesIO())
    try:
        with Path(path).open("ab") as file:
            separator = b"\n\n" if file.tell() else b""
            file.write(separator + report.getvalue())
    except OSError as error:
        cause = f"cannot add to the step's summary: {error.strerror}"
        raise InputError(cause, "Check that it is writable and has room.", Place(path)) from error


def destination_options(formats: Sequence[str]) -> Decorator:
    """Gives a command `destination: Destination`. The first format is the default."""

    def build(format: str | None, output: str | None) -> Destination:
        path = None if output == "-" else output
        return Destination(format or _format_by_suffix(path or "", formats), path).claim()

    return gathered(
        "destination",
        build,
        click.option(
            "--format",
            type=click.Choice(formats, case_sensitive=False),
            help=f"Default: by the suffix of -o, else {formats[0]}.",
        ),
        click.option("-o", "--output", type=FILE, metavar="FILE", help="Write to this file."),
    )


def _format_by_suffix(path: str, formats: Sequence[str]) -> str:
    """A suffix that names no format, such as `.log`, gets the default."""
    suffix = Path(path).suffix.lower()
    implied = _SUFFIXES.get(suffix, suffix[1:])
    if implied in formats:
        return implied
    is_exported = format_for_output(path) is not None
    if implied not in _NOT_PLAIN_TEXT and not is_exported:
        return formats[0]
    remedy = f"Its formats are {listed(formats, len(formats))}. Change the suffix, or add --format."
    if is_exported and implied not in _NOT_PLAIN_TEXT:
        remedy += f" 'memplan export' writes {suffix} files."
    cause = f"this command does not write {suffix} files"
    if os.access(path, os.F_OK):
        cause += ", so it will not overwrite this one with a report"
    raise InputError(cause, remedy, Place(path))


def write_reports(
    destinations: Sequence[Destination], render: Callable[[Destination], Iterable[str]]
) -> None:
    """No file takes its place until every report is out, those to streams included."""
    with ExitStack() as staged:
        streams = []
        for each in destinations:
            if each.path is None or is_stream(each.path):
                streams.append(each)
            else:
                file = staged.enter_context(_writing(each.path))
                file.writelines(piece.encode(errors="backslashreplace") for piece in render(each))
                file.flush()
        for each in sorted(streams, key=lambda each: each.path is None):
            each.write(render(each))
