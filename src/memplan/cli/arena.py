"""The options that account for the part of a model's arena that its file does not tell."""

import click

from memplan.analysis.arena import ArenaOptions
from memplan.cli.options import SIZE, gathered


def _arena_options(measure: bool, reserve: int | None) -> ArenaOptions:
    return ArenaOptions(measure, reserve)


arena_options = gathered(
    "arena",
    _arena_options,
    click.option(
        "--measure", is_flag=True, help="Measure a TFLite model's arena in the real interpreter."
    ),
    click.option(
        "--reserve", type=SIZE, help="Allow this much more for the rest of a TFLite model's arena."
    ),
)
"""Gives a command `arena: ArenaOptions`."""
