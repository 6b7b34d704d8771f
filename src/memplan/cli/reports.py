"""Several reports from one run: all of their files are written, or none."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from memplan.cli.destination import Destination
from memplan.core.errors import InputError, Place
from memplan.core.files import atomic_write


def write_reports(
    destinations: Sequence[Destination], render: Callable[[Destination], Iterable[str]]
) -> None:
    """No file takes its place until every report is out, those to streams included."""
    with ExitStack() as staged:
        streams = []
        for each in destinations:
            if each.path is None or _is_stream(each.path):
                streams.append(each)
            else:
                file = staged.enter_context(atomic_write(each.path))
                file.writelines(piece.encode(errors="backslashreplace") for piece in render(each))
                file.flush()
        for each in sorted(streams, key=lambda each: each.path is None):
            each.write(render(each))


def _is_stream(path: str) -> bool:
    """A device or a pipe."""
    return os.access(path, os.F_OK) and not Path(path).is_file() and not Path(path).is_dir()


def check_writable(paths: Sequence[str]) -> None:
    """Find out before the work is done that its results can be written."""
    seen = set()
    for path in paths:
        if _is_stream(path):
            continue
        real = Path(os.path.realpath(path))
        if real in seen:
            raise InputError("two outputs go to this file", "Give each its own.", Place(path))
        seen.add(real)
        read_only = os.access(real, os.F_OK) and not os.access(real, os.W_OK)
        if (
            os.access(f"{real}/.", os.F_OK)
            or read_only
            or not os.access(f"{real.parent}/.", os.W_OK)
        ):
            remedy = "Name a writable file in a folder that exists."
            raise InputError("cannot write the file", remedy, Place(path))
