"""Where a command's result goes, and in which format."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import NamedTuple

import click

from memplan.cli.options import FILE, Decorator, gathered
from memplan.core.errors import InputError
from memplan.core.files import atomic_write, refuse_overwriting
from memplan.output.terminal import Terminal

_SUFFIXES = {".txt": "text", ".md": "markdown", ".htm": "html", ".xml": "junit"}
_CHUNK = 1 << 16


class Destination(NamedTuple):
    format: str
    path: str | None = None
    """None is standard output."""

    @property
    def terminal(self) -> Terminal:
        return Terminal() if self.path or self.format != "text" else Terminal.of(sys.stdout)

    def protect(self, *inputs: str) -> None:
        """Refuse to write over any of these files."""
        if self.path:
            refuse_overwriting(self.path, inputs)

    def write(self, pieces: Iterable[str]) -> None:
        """A file is written whole or not at all. A reader that leaves early is no error."""
        try:
            if self.path:
                with atomic_write(self.path) as file:
                    file.writelines(c.encode(errors="backslashreplace") for c in _chunks(pieces))
            else:
                is_data = self.format != "text" and not sys.stdout.isatty()
                if is_data and isinstance(sys.stdout, TextIOWrapper):  # the same bytes as with -o
                    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
                sys.stdout.writelines(_chunks(pieces))
                sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
            if not isinstance(error, BrokenPipeError):
                cause = f"cannot write to standard output: {error.strerror}"
                raise InputError(cause, "Make room, or send it elsewhere.") from error


def _chunks(pieces: Iterable[str]) -> Iterator[str]:
    gathered_pieces, length = [], 0
    for piece in pieces:
        gathered_pieces.append(piece)
        length += len(piece)
        if length > _CHUNK:
            yield "".join(gathered_pieces)
            gathered_pieces, length = [], 0
    yield "".join(gathered_pieces)


def destination_options(formats: Sequence[str]) -> Decorator:
    """Gives a command `destination: Destination`. The first format is the default."""

    def build(format: str | None, output: str | None) -> Destination:
        path = None if output == "-" else output
        suffix = Path(path or "").suffix.lower()
        implied = _SUFFIXES.get(suffix, suffix[1:])
        return Destination(format or (implied if implied in formats else formats[0]), path)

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
