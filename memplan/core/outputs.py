"""Writing files, so that none is left half written and no input is overwritten."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from memplan.core.errors import InputError, Place, reason_for

_outputs: ContextVar[tuple[str, ...]] = ContextVar("outputs", default=())


@contextmanager
def about_to_write(paths: Iterable[str]) -> Iterator[None]:
    """Within this block, reading one of these files is refused, so that no input is lost."""
    token = _outputs.set((*_outputs.get(), *filter(os.path.isfile, paths)))
    try:
        yield
    finally:
        _outputs.reset(token)


def refuse_outputs_among(inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Whatever reads a file, or names one that belongs to the user's inputs, calls this."""
    outputs = _outputs.get()
    for name in filter(os.path.isfile, inputs) if outputs else ():
        for output in outputs:
            if os.access(output, os.F_OK) and Path(output).samefile(name):
                cause = "the output would overwrite an input"
                raise InputError(cause, "Choose another path.", Place(output))


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that replaces `path` if the block completes, and otherwise leaves no trace.

    Links are followed and permissions kept. A device or a pipe is written directly.
    """
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            with target.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(target))
        scratch = target.with_name(f".memplan-{os.urandom(6).hex()}.tmp")
        try:
            with scratch.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                if not os.access(target, os.W_OK):
                    raise PermissionError(13, "the file is read-only")
                scratch.chmod(stat.S_IMODE(target.stat().st_mode))
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"cannot write the file: {reason_for(error)}",
            "Check that its folder exists, is writable and has room.",
            Place(os.fspath(path)),
        ) from error


def is_stream(path: str) -> bool:
    """A device or a pipe."""
    return os.access(path, os.F_OK) and not Path(path).is_file() and not Path(path).is_dir()


def check_writable(paths: Sequence[str]) -> None:
    """Find out before the work is done that its results can be written."""
    seen = set()
    for path in paths:
        if is_stream(path):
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


def abandon_stdout(error: OSError) -> InputError:
    """Drop what could not be written, or the exit would try it again; the error to report."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    cause = f"cannot write to standard output: {error.strerror}"
    return InputError(cause, "Make room, or send it elsewhere.")
