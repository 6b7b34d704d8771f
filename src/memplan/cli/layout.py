"""The `--layout` option."""

import click

from memplan.cli.options import FILE
from memplan.core.errors import InputError
from memplan.spec.layouts import GivenLayout, open_layout

layout_option = click.option(
    "--layout",
    type=FILE,
    metavar="FILE",
    help="Take the offsets from memplan's JSON, or from a CSV of id (or name) and offset.",
)
"""Gives a command `layout: str | None`, to be passed to `given_layout`."""


def given_layout(layout: str | None, file: str) -> GivenLayout | None:
    """The layout that was named for the input `file`, if any."""
    if layout == file == "-":
        raise InputError("both FILE and --layout are standard input", "Save one of them to a file.")
    return None if layout is None else open_layout(layout)
