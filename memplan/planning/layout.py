"""Running a planner, and checking its answer before anyone sees it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from memplan.core.errors import InputError, MemplanError, PlannerError
from memplan.core.text import counted, quoted
from memplan.planning.base import Shift
from memplan.planning.bounds import lower_bound
from memplan.planning.planner import Placement, Planner, RefusalError, SearchOptions, Stop
from memplan.planning.problem import UNPINNED, Problem, whole_numbers
from memplan.planning.sections import Ints
from memplan.planning.verifier import Verdict, verify, verify_pieces


@dataclass(frozen=True, eq=False)
class Layout:
    """Offsets for a problem's buffers, with the verifier's verdict on them."""

    problem: Problem
    offsets: Ints
    peak_bytes: int
    lower_bound_bytes: int
    stop: Stop
    verdict: Verdict
    whole_buffers: bool = False
    """The problem has pieces or distances, but neither its planner nor its pins use them."""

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
    verdict = _verdict(problem, checked)
    bound = max(bound, lower_bound(problem))
    return Layout(problem, checked, problem.peak_of(checked), bound, stop, verdict)


def _verdict(problem: Problem, offsets: Ints) -> Verdict:
    alignment, base = problem.alignment, problem.base
    if problem.is_plain:
        return verify(problem.first, problem.last, problem.size, alignment, offsets, base)
    return verify_pieces(problem.rectangles, problem.distances, alignment, offsets, base)


def pins_overlap(problem: Problem) -> bool:
    """Whether two pinned buffers overlap, in which case no layout is safe."""
    pinned = np.flatnonzero(problem.pin != UNPINNED)
    if len(pinned) < 2:
        return False
    return _verdict(problem.select(pinned), problem.pin[pinned]).overlap_count > 0


def run_planner(planner: Planner, problem: Problem, options: SearchOptions | None = None) -> Layout:
    """Plan and verify. An unsafe layout is returned as such; a malformed one is an error."""
    name, pinned = quoted(planner.name), problem.pin != UNPINNED
    if pinned.any() and not planner.honours_pins:
        raise RefusalError(
            f"planner {name} cannot honour pins ({counted(int(pinned.sum()), 'pinned tensor')})",
            "Remove the offsets, or use a planner that can, such as 'best'.",
        )
    if planner.uses_pieces or problem.is_plain:
        layout = check_layout(problem, *place_checked(planner, problem, options or SearchOptions()))
    else:
        layout = _run_on_whole_buffers(planner, problem, options or SearchOptions())
    if layout.valid and layout.peak_bytes < layout.lower_bound_bytes:
        raise PlannerError(
            f"planner {name} claims a lower bound above its own peak", "Report this to its authors."
        )
    return layout


def _run_on_whole_buffers(planner: Planner, problem: Problem, options: SearchOptions) -> Layout:
    """What the planner proves about whole buffers does not hold for the problem."""
    whole = problem.whole()
    if report := options.progress:
        bound = lower_bound(problem)
        options = replace(options, progress=lambda peak, _: report(peak, bound))
    refusal = None
    if pins_overlap(whole) and not pins_overlap(problem):
        refusal = RefusalError(
            f"planner {quoted(planner.name)} plans whole tensors, and some pinned ones share bytes",
            "Remove the offsets, or use a planner that knows gaps and distances, such as 'best'.",
        )
    try:
        offsets, _, stop = place_checked(planner, whole, options)
    except PlannerError as error:
        if refusal:
            raise refusal from error
        raise
    layout = check_layout(problem, offsets, 0, "finished" if stop == "optimal" else stop)
    if refusal and layout.verdict.overlap_count:
        raise refusal
    return replace(layout, whole_buffers=refusal is None)


def place_checked(planner: Planner, problem: Problem, options: SearchOptions) -> Placement:
    """The planner's answer, well formed and in offsets from the base."""
    name, shift = quoted(planner.name), Shift(problem, planner.honours_pins)
    seen = shift.problem
    offsets, bound, stop = planner.place(seen, shift.options(options))
    try:
        if np.ndim(offsets) == 0:
            raise InputError("it is not a list of offsets", "")
        offsets = whole_numbers("offsets", offsets, len(seen), 0)
        from_base = shift.offsets(offsets)
        if (from_base < 0).any():
            raise InputError(f"buffer {from_base.argmin()} lies below the base", "")
    except (MemplanError, ValueError) as error:
        cause = error.faults[0].cause if isinstance(error, MemplanError) else error
        raise PlannerError(
            f"planner {name} returned no layout for {counted(len(seen), 'buffer')}: {cause}",
            "A planner returns one offset of 0 or more for each buffer, in the order given.",
        ) from error
    if (offsets != seen.pin)[seen.pin != UNPINNED].any():
        raise PlannerError(
            f"planner {name} moved a pinned tensor",
            "A planner keeps buffer i at problem.pin[i] unless that is -1.",
        )
    if stop == "optimal" and not shift.exact:
        stop = "finished"
    return Placement(from_base, shift.bound(bound), stop)
