"""The `memplan` command: finds the subcommand, and turns errors into messages and exit codes."""

import atexit
import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, NoReturn

import click

from memplan import __version__
from memplan.cli import commands
from memplan.core.errors import MAX_FAULTS, MemplanError, suggest, without_repeats
from memplan.core.outputs import abandon_stdout
from memplan.core.text import printable, quoted

BAD_INPUT = 2
INTERRUPTED = 130


class _Memplan(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
            return command
        if not ctx.resilient_parsing:
            remedy = suggest(cmd_name, names)
            if "." in cmd_name:
                remedy = f"To analyze a file, run: memplan analyze {printable(cmd_name)}"
            ctx.fail(f"No such command {quoted(cmd_name)}. {remedy}")
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MemplanError as error:
            _fail(error)
        except (MemoryError, SystemError):  # CPython raises either when an allocation fails
            _fail(MemplanError("memplan ran out of memory", "Plan the input in smaller parts."))
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            raise SystemExit(INTERRUPTED) from None


def _fail(error: MemplanError) -> NoReturn:
    for cause, remedy, place in without_repeats(error.faults):
        where = f"{printable(str(place))}: " if place else ""
        click.echo(f"{where}error: {printable(cause)}\n  {printable(remedy)}", err=True)
    if len(error.faults) >= MAX_FAULTS:
        click.echo(f"Stopped after {len(error.faults):,} errors; there may be more.", err=True)
    raise SystemExit(BAD_INPUT)


@click.group(cls=_Memplan, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", message="memplan %(version)s")
def cli() -> None:
    """Plan a network's tensors into as little memory as possible, and explain the result.

    \b
    Example:
      memplan analyze spec.yaml --budget 256KiB

    Exit status: 0 is fine, 1 is a finding (unsafe, over budget, grown), 2 is bad input.
    """
    from memplan.planning.kernels import uncompiled

    if uncompiled():
        click.echo(
            "note: memplan was installed without a C compiler; it plans the same, but slowly",
            err=True,
        )


def main() -> None:
    # Inputs become millions of objects that hold no cycles: collect seldom, and not at exit.
    gc.set_threshold(1_000_000, 30, 100)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads only slow the start
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="memplan")
    except OSError as error:  # from the help or the version, which click writes itself
        if error.filename is not None:
            raise
        _fail(abandon_stdout(error))
