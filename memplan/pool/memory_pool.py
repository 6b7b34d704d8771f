"""`MemoryPool`: one address space, with tokens for blocks of memory in place of tensors."""

from collections.abc import Sequence

from memplan.core.errors import InputError, StateError
from memplan.planning.layout import Layout, check_layout, run_planner
from memplan.planning.planner import SearchOptions
from memplan.planning.planners import PlannerLike, get_planner
from memplan.planning.problem import UNPINNED, Problem
from memplan.pool import arguments


class MemoryPool:
    """Knows sizes and lifetimes, and nothing of tensors."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, int, int, int, int, bool]] = []
        self._layout: Layout | None = None

    def request_memory(
        self,
        size: int,
        first: int,
        last: int,
        alignment: int = 1,
        offset: int | None = None,
        weight_gradient: bool = False,
    ) -> int:
        """Ask for `size` bytes from step `first` through `last`. Tokens count up from 0."""
        pin = UNPINNED if offset is None else arguments.whole("offset", offset)
        self._blocks.append((first, last, size, alignment, pin, weight_gradient))
        self._layout = None
        return len(self._blocks) - 1

    def problem(self) -> Problem:
        """The requests so far; buffer i is token i."""
        return Problem(*zip(*self._blocks, strict=True)) if self._blocks else Problem([], [], [])

    def plan(self, planner: PlannerLike = "best", options: SearchOptions | None = None) -> Layout:
        """Place every block. The layout's `valid` says whether it is safe."""
        search = arguments.search_options(options)
        self._layout = run_planner(get_planner(planner), self.problem(), search)
        return self._layout

    def adopt(self, offsets: Sequence[int]) -> Layout:
        """Verify and take offsets that were found elsewhere, one per token."""
        self._layout = check_layout(self.problem(), offsets)
        return self._layout

    def offset(self, token: int) -> int:
        if self._layout is None:
            raise StateError("the memory pool has no current plan", "Call plan() first.")
        if not 0 <= token < len(self._blocks):
            raise InputError(f"unknown token {token}", "Use one that request_memory() returned.")
        return int(self._layout.offsets[token])
