"""Running a planner, and checking its answer before anyone sees it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from memplan.core.errors import InputError, MemplanError, PlannerError
from memplan.core.text import counted, quoted
from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Planner, RefusalError, SearchOptions, Stop
from memplan.planning.problem import UNPINNED, Problem, whole_numbers
from memplan.planning.sections import Ints
from memplan.planning.verifier import Verdict, verify


@dataclass(frozen=True, eq=False)
class Layout:
    """Offsets for a problem's buffers, with the verifier's verdict on them."""

    problem: Problem
    offsets: Ints
    peak_bytes: int
    lower_bound_bytes: int
    stop: Stop
    verdict: Verdict

    @property
    def live_bytes(self) -> int:
        return self.problem.live_bytes

    @property
    def valid(self) -> bool:
        return self.verdict.safe

    @property
    def optimal(self) -> bool:
        return self.valid and self.peak_bytes == self.lower_bound_bytes


def check_layout(
    problem: Problem, offsets: ArrayLike, bound: int = 0, stop: Stop = "finished"
) -> Layout:
    """Verify offsets, wherever they came from. `bound` is a lower bound already proved."""
    checked = whole_numbers("offsets", offsets, len(problem), 0)
    verdict = verify(problem.first, problem.last, problem.size, problem.alignment, checked)
    bound = max(bound, lower_bound(problem))
    return Layout(problem, checked, problem.peak_of(checked), bound, stop, verdict)


def run_planner(planner: Planner, problem: Problem, options: SearchOptions | None = None) -> Layout:
    """Plan and verify. An unsafe layout is returned as such; a malformed one is an error."""
    name, pinned = quoted(planner.name), problem.pin != UNPINNED
    if pinned.any() and not planner.honours_pins:
        raise RefusalError(
            f"planner {name} cannot honour pins ({counted(int(pinned.sum()), 'pinned tensor')})",
            "Remove the offsets, or use a planner that can, such as 'best'.",
        )
    offsets, bound, stop = planner.place(problem, options or SearchOptions())
    try:
        if np.ndim(offsets) == 0:
            raise InputError("it is not a list of offsets", "")
        layout = check_layout(problem, offsets, bound, stop)
    except (MemplanError, ValueError) as error:
        cause = error.faults[0].cause if isinstance(error, MemplanError) else error
        raise PlannerError(
            f"planner {name} returned no layout for {counted(len(problem), 'buffer')}: {cause}",
            "A planner returns one offset of 0 or more for each buffer, in the order given.",
        ) from error
    if (layout.offsets != problem.pin)[pinned].any():
        raise PlannerError(
            f"planner {name} moved a pinned tensor",
            "A planner keeps buffer i at problem.pin[i] unless that is -1.",
        )
    if layout.valid and layout.peak_bytes < layout.lower_bound_bytes:
        raise PlannerError(
            f"planner {name} claims a lower bound above its own peak", "Report this to its authors."
        )
    return layout
