"""Peaks that no safe layout can go below."""

from memplan.planning.problem import UNPINNED, Problem


def lower_bound(problem: Problem) -> int:
    """The most bytes live at one step, or the top of the highest pinned buffer."""
    pinned_tops = (problem.pin + problem.size)[problem.pin != UNPINNED]
    return max(problem.live_bytes, int(pinned_tops.max(initial=0)))
