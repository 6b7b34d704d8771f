"""What the steps that rewrite a TFLite model share. They propose files; a `Judge` plans them."""

from collections.abc import Callable
from typing import NamedTuple

from memplan.pool.layout import TensorLayout


class Trial(NamedTuple):
    """A model file, planned for a device with trailing outputs and scratch."""

    arena_bytes: int
    """The whole arena that it then needs."""
    layout: TensorLayout


Judge = Callable[[bytes], Trial]
"""Plans a model file in full. It is slow, so forecasts choose which files it is given."""


class Rewritten(NamedTuple):
    """A model file that computes the same outputs in a smaller arena."""

    data: bytes
    cost: str
    """A few words for the report on what is paid for that."""
