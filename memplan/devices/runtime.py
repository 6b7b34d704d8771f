"""What is known of a model's whole arena, of which the planned tensors are only a part."""

from typing import NamedTuple


class Measurement(NamedTuple):
    """The real interpreter's arena on this host."""

    head_bytes: int
    """The planned tensors and the kernels' scratch buffers."""
    tail_bytes: int
    """What persists: variables, kernel state and the interpreter's own structures."""
    total_bytes: int
    needed_bytes: int
    """The smallest arena that works. It is above the total if loading takes more than running."""


class Footprint(NamedTuple):
    """The arena under one plan."""

    peak_bytes: int
    """The tensors alone."""
    measured: Measurement | None = None
    needed_bytes: int | None = None
    """The whole arena, with the reserve; None if it is neither measured nor given a reserve."""


class Arena(NamedTuple):
    planned: Footprint
    """With the analysis's layout."""
    as_is: Footprint
    """With the layout that the runtime gives the file as it stands."""
    is_as_is: bool
    """Whether those two layouts are one."""
    as_is_valid: bool
    """False if the file holds an offline plan that is unsafe."""
    has_stored_plan: bool
    best_peak_bytes: int | None
    """The `best` planner's peak, if the analysis is by the runtime's planner."""
    reserve_bytes: int | None
    budget_bytes: int | None

    @property
    def fixed_bytes(self) -> int:
        """The part that no plan changes: the reserve and the measured tail."""
        measured = self.planned.measured
        return (self.reserve_bytes or 0) + (measured.tail_bytes if measured else 0)

    @property
    def fits_as_is(self) -> bool:
        """Whether the file as it stands is safe, and within the budget."""
        return self.as_is_valid and (self.as_is.needed_bytes or 0) <= (self.budget_bytes or 0)
