"""The one contract that every planner keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

from memplan.core.errors import InputError, PlannerError
from memplan.planning.problem import Problem
from memplan.planning.sections import Ints

Stop = Literal["finished", "optimal", "effort", "time-limit", "interrupted"]
"""Why a planner stopped. `finished` is a heuristic that ran its course."""


class RefusalError(PlannerError):
    """The problem has a constraint that this planner cannot honour."""


@dataclass(frozen=True)
class SearchOptions:
    """How hard to try. Planners that do not search ignore it."""

    effort: float = 1.0
    """A multiple of the default counted work; 0 turns search off."""
    time_limit: float | None = None
    """Seconds to search instead of counting work, at the price of repeatable results."""
    budget: int | None = None
    """A peak in bytes that the caller most wants reached, or proved out of reach."""
    progress: Callable[[int, int], None] | None = None
    """Told the best peak and the best bound so far, now and then."""

    def __post_init__(self) -> None:
        _require_amount("effort", self.effort)
        if self.time_limit is not None:
            _require_amount("time limit", self.time_limit)


def _require_amount(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise InputError(f"the {name} is {value!r}", "Give a finite number, 0 or more.")


class Placement(NamedTuple):
    """A planner's answer, before anyone has checked it."""

    offsets: Ints
    bound: int = 0
    """A peak that the planner proved no safe layout can go below."""
    stop: Stop = "finished"


class Policy(NamedTuple):
    """A framework's own rules for sizes and lifetimes, which the pool applies for its planner."""

    pad_to: int = 1
    """Sizes are rounded up to a multiple of this."""
    alignment: int = 1
    """Offsets are a multiple of this too."""
    holds_inputs: bool = False
    """The graph's inputs are never freed."""
    holds_unread: bool = False
    """A tensor that an operator writes and none reads is never freed."""
    obeys_stored_plan: bool = False
    """Offsets of an offline plan inside a model file act as pins."""
    bodies_apart: bool = False
    """The tensors of branches and loops get memory of their own, by the problem's `depth`."""
    stored_by: tuple[str, ...] | None = None
    """The runtimes whose stored plans it obeys, with "" for a plain spec; None for all."""

    def obeys_plan_of(self, runtime: str) -> bool:
        return self.obeys_stored_plan and (self.stored_by is None or runtime in self.stored_by)


NO_POLICY = Policy()


@dataclass(frozen=True)
class Planner:
    """A named way to place buffers."""

    name: str
    place: Callable[[Problem, SearchOptions], Placement]
    summary: str = ""
    policy: Policy = NO_POLICY
    honours_pins: bool = True
    framework: str = ""
    """For a look-alike, the framework and the version whose rules it follows."""
    differences: tuple[str, ...] = ()
    """Where its layout can differ from that framework's."""
    uses_pieces: bool = False
    """It is given pieces and distances, and with them any base. Others see whole buffers only."""
    runs_apart: bool = False
    """It runs in another process, and its options say how long memplan waits for each answer."""
