"""Changes that lower the peak: those that were made, and those that are advised."""

from typing import NamedTuple


class Move(NamedTuple):
    name: str
    step: int
    was: int


class Rewrite(NamedTuple):
    """What `--alias` or `--reorder` did."""

    flag: str
    before_bytes: int
    """The peak without it, by the same planner."""
    after_bytes: int
    method: str = ""
    order: tuple[Move, ...] = ()
    """For `--reorder`, every outermost operator in its new order."""


class Advice(NamedTuple):
    """One change, and the peak that planning it gave."""

    code: str
    change: str
    peak_bytes: int
    fits: bool
    tensors: tuple[str, ...] = ()
    """Those that the change edits."""
    excess_bytes: int = 0
    """How far the pools would still be over their limits."""
