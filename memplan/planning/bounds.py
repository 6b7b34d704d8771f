"""Peaks that no safe layout can go below."""

import numpy as np

from memplan.planning.problem import UNPINNED, Problem
from memplan.planning.sections import Ints, covering_max, covering_sum, distinct

_MOST_ALIGNMENTS = 8


def lower_bound(problem: Problem) -> int:
    """The most bytes live at one step with the padding they force, or the highest pinned top."""
    pinned_tops = (problem.pin + problem.size)[problem.pin != UNPINNED]
    bound = max(problem.live_bytes, int(pinned_tops.max(initial=0)))
    uneven = (problem.size % problem.alignment != 0).any()
    if uneven or (problem.alignment != problem.alignment[:1]).any():
        for alignment in distinct(problem.alignment)[:_MOST_ALIGNMENTS].tolist():
            bound = max(bound, int(_padded_load(problem, alignment).max(initial=0)))
    return bound


def _padded_load(problem: Problem, alignment: int) -> Ints:
    """Per section, the least height of a stack, given the buffers that start on `alignment`.

    Each of them leaves padding up to the next multiple. It is saved only by the topmost, and
    where one of the other buffers starts in it, which saves no more than that buffer's size.
    """
    step, load, lo, hi = problem.sections
    divisor = np.where(problem.pin == UNPINNED, problem.alignment, problem.pin)
    strict = (divisor % alignment == 0) & (problem.alignment >= alignment)
    padding = np.where(strict, -problem.size % alignment, 0)
    if not padding.any():
        return load
    widest = covering_max(lo, hi, padding, len(step))
    savings = np.where(strict, 0, np.minimum(problem.size, int(padding.max())))
    wasted = covering_sum(lo, hi, padding - savings, len(step)) - widest
    padded: Ints = load + np.maximum(wasted, 0)
    return padded
