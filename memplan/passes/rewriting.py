"""What the steps that rewrite a TFLite model share. They propose, and a judge decides."""

from collections.abc import Callable
from typing import NamedTuple

from memplan.pool.layout import TensorLayout


class Trial(NamedTuple):
    """A model file, planned for a device with trailing outputs and scratch."""

    arena_bytes: int
    """The whole arena that it then needs."""
    layout: TensorLayout


Judge = Callable[[bytes], Trial]


class Rewritten(NamedTuple):
    """A model file that computes the same outputs in a smaller arena."""

    data: bytes
    cost: str
    """A few words for the report on what is paid for that."""
